"""The beta-binomial family: successes out of trials, which vary more than a binomial's."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import special

from covey.compiled.building import inlined
from covey.compiled.gamma_functions import log_rising
from covey.compiled.rows import PackedRows, Row, RowLikelihood
from covey.compiled.simd import Vector, fill
from covey.families.base import Family, Outcome, Pair, log_choose
from covey.families.beta import KAPPA, beta_draws, shares_and_logs
from covey.families.binomial import binomial, successes_of
from covey.families.response import Response


def beta_binomial(link: str = "logit") -> Family:
    r"""Overdispersed successes out of trials: each row's probability has a beta distribution.

    The response is ``cbind(successes, failures)``. With n trials, the variance is the binomial's
    times :math:`1 + (n - 1) / (1 + \kappa)`. The draws have `kappa`, with the prior of `beta`.

    Parameters
    ----------
    link
        Only "logit".

    Returns
    -------
    Family
        For a model's `family`.

    Examples
    --------
    >>> litters = {"dose": [0, 0, 1, 1, 2, 2], "dead": [0, 4, 1, 9, 3, 12], "n": [12] * 6}
    >>> fit = covey.glm_cmcmc("cbind(dead, n - dead) ~ dose", litters, "beta_binomial", seed=1)
    >>> list(fit.summary().index)
    ['Intercept', 'dose', 'kappa']
    """
    return BetaBinomial(link)


@inlined
def beta_binomial_logit(eta: Vector, successes: Vector, failures: Vector, log_kappa: Vector) -> Row:
    up, down, log_up, log_down = shares_and_logs(eta)
    first = log_rising(log_kappa + log_up, successes)
    second = log_rising(log_kappa + log_down, failures)
    return first[0] + second[0], fill(1.0), first[1] * down - second[1] * up, first[1] + second[1]


@inlined
def beta_binomial_normaliser(eta: Vector, trials: Vector, unused: Vector, log_kappa: Vector) -> Row:
    value, slope = log_rising(log_kappa, trials)
    return 0.0 - value, fill(1.0), fill(0.0), 0.0 - slope


class BetaBinomial(Family):
    name, links, is_log_concave = "beta_binomial", ("logit",), False
    is_discrete = counts_successes = True
    parameters, variance = (KAPPA,), "n mu (1 - mu) (1 + (n - 1) / (1 + kappa))"

    def outcome(self, response: Response, offset: np.ndarray | None) -> Outcome:
        if not (outcome := successes_of(self, response, offset)).has_counts:
            raise ValueError(
                f"The {self.name} family needs cbind(successes, failures), with more than one "
                f"trial in some row, but {response.label} has one at most. Use family='binomial'."
            )
        return outcome

    def constant_predictor(self, outcome: Outcome) -> float:
        return binomial(self.link).constant_predictor(outcome)

    def rows(self, outcome: Outcome) -> PackedRows:
        each = RowLikelihood(beta_binomial_logit, extras=1, surcharge=150)
        trials = outcome.trials_or_ones
        rows = PackedRows.of(each, outcome.shift, outcome.y, trials - outcome.y)
        return rows.normalised(
            replace(each, function=beta_binomial_normaliser), trials, outcome.weights
        )

    def derivatives(self, outcome: Outcome, eta: np.ndarray, *extras: Any) -> Pair:
        (kappa,), y, trials = extras, outcome.y, outcome.trials_or_ones
        up, down = special.expit(eta), special.expit(-eta)
        slopes = _rising_slope(kappa * up, y) * down - _rising_slope(kappa * down, trials - y) * up
        return slopes, trials * up * down / (1 + np.maximum(trials - 1, 0) / (1 + kappa))

    def log_density(self, outcome: Outcome, eta: np.ndarray, *extras: np.ndarray) -> np.ndarray:
        log_kappa, y, trials = np.log(*extras), outcome.y, outcome.trials_or_ones
        first = _log_rising(log_kappa + special.log_expit(eta), y)
        second = _log_rising(log_kappa + special.log_expit(-eta), trials - y)
        return log_choose(trials, y) + first + second - _log_rising(log_kappa, trials)

    def cdf(self, outcome: Outcome, eta: np.ndarray, *extras: np.ndarray) -> np.ndarray:
        """It has no closed form, so each count's probability comes from the last one's."""
        (kappa,), order = extras, np.argsort(-outcome.y)
        y, trials, eta = outcome.y[order], outcome.trials_or_ones[order], eta[:, order]
        first, second = kappa * special.expit(eta), kappa * special.expit(-eta)
        logs = self.log_density(Outcome(self, 0 * y, trials), eta, kappa)
        total = np.exp(logs)
        for count, rows in enumerate(np.searchsorted(-y, -np.arange(y[0])).tolist()):
            left = trials[:rows] - count
            odds = (first[:, :rows] + count) / (second[:, :rows] + left - 1)
            logs[:, :rows] += np.log(odds * left / (count + 1))
            total[:, :rows] += np.exp(logs[:, :rows])
        return total[:, np.argsort(order)]

    def simulate(
        self, rng: np.random.Generator, eta: np.ndarray, trials: Any, *extras: np.ndarray
    ) -> np.ndarray:
        counts = 1 if trials is None else trials.astype(np.int64)
        return rng.binomial(counts, beta_draws(rng, eta, *extras))


def _log_rising(log_x: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The log of x (x + 1) ... (x + count - 1)."""
    others = np.maximum(counts - 1, 1)
    of_others = special.gammaln(others) - special.betaln(np.exp(log_x) + 1, others)
    return (counts > 0) * log_x + (counts > 1) * of_others


def _rising_slope(x: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Of that, in log x. For a huge x the digammas cancel, and their difference is near a log's."""
    others = np.maximum(counts - 1, 0)
    gaps = special.digamma(x + 1 + others) - special.digamma(x + 1)
    return (counts > 0) + x * np.where(x < 1e5, gaps, np.log1p(others / (x + 0.5)))
