"""The negative binomial family: counts whose variance is mu + mu^2 / theta."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import special

from covey.compiled import maths
from covey.compiled.building import inlined
from covey.compiled.gamma_functions import log_rising
from covey.compiled.rows import PackedRows, Row, RowLikelihood
from covey.compiled.simd import Vector, fill, if_less, negative_size
from covey.families.base import Family, Outcome, Pair
from covey.families.poisson import counts_of, poisson_draws
from covey.families.response import Response
from covey.priors.scale import Parameter


def negative_binomial(link: str = "log") -> Family:
    r"""Overdispersed counts, whose variance is :math:`\mu + \mu^2 / \theta`.

    The draws have `theta`, which is R's theta and 1 / alpha of statsmodels. The prior on :math:`1 /
    \sqrt{\theta}` is exponential with mean 1. Where the counts may be Poisson, a summary gives
    theta only its quantiles.

    Parameters
    ----------
    link
        Only "log".

    Returns
    -------
    Family
        For a model's `family`.

    Examples
    --------
    >>> data = {"y": [3, 0, 14, 2, 31, 9], "x": [0, 1, 2, 3, 4, 5]}
    >>> fit = covey.glm_cmcmc("y ~ x", data, covey.negative_binomial(), seed=1)
    >>> list(fit.summary().index)
    ['Intercept', 'x', 'theta']
    """
    return NegativeBinomial(link)


@inlined
def negative_binomial_log(eta: Vector, count: Vector, unused: Vector, log_theta: Vector) -> Row:
    """As for `count` successes and theta failures, at odds of mu / theta. No term cancels."""
    theta, log_odds = maths.exp(log_theta), eta - log_theta
    odds = maths.exp_of_negative(negative_size(log_odds))
    softplus = maths.log1p(odds)
    of_successes = count * (if_less(log_odds, 0.0, log_odds, 0.0) - softplus)
    of_failures = theta * (if_less(log_odds, 0.0, 0.0, 0.0 - log_odds) - softplus)
    slope = if_less(log_odds, 0.0, count - theta * odds, count * odds - theta) / (1.0 + odds)
    return of_successes + of_failures, fill(1.0), slope, of_failures - slope


@inlined
def negative_binomial_normaliser(
    eta: Vector, count: Vector, unused: Vector, log_theta: Vector
) -> Row:
    value, slope = log_rising(log_theta, count)
    return value, fill(1.0), fill(0.0), slope


class NegativeBinomial(Family):
    name, links, is_discrete = "negative_binomial", ("log",), True
    counts_events = True
    # The prior keeps some mass at the Poisson limit, so theta may have no mean.
    parameters = (Parameter("theta", scale="1/sqrt(theta)", power=-2, may_lack_mean=True),)
    variance = "mu + mu^2 / theta"

    def outcome(self, response: Response, offset: np.ndarray | None) -> Outcome:
        return Outcome(self, counts_of(response, self.name), None, offset)

    def constant_predictor(self, outcome: Outcome) -> float:
        return outcome.log_rate(outcome.total(outcome.y) + 0.5)

    def rows(self, outcome: Outcome) -> PackedRows:
        each = RowLikelihood(negative_binomial_log, extras=1)
        rows = PackedRows.of(each, outcome.shift, outcome.y)
        of_counts = negative_binomial_normaliser
        return rows.normalised(replace(each, function=of_counts), outcome.y, outcome.weights)

    def derivatives(self, outcome: Outcome, eta: np.ndarray, *extras: Any) -> Pair:
        (theta,), y = extras, outcome.y
        odds = np.exp(np.minimum(eta, 300)) / theta
        failure = 1 / (1 + odds)
        success = odds * failure
        return y * failure - theta * success, (y + theta) * success * failure

    def log_density(self, outcome: Outcome, eta: np.ndarray, *extras: np.ndarray) -> np.ndarray:
        (theta,), y = extras, outcome.y
        (counts, places), log_odds = np.unique(y, return_inverse=True), eta - np.log(theta)
        choices = -np.log(counts + theta) - special.betaln(counts + 1, theta)
        kernel = y * special.log_expit(log_odds) + theta * special.log_expit(-log_odds)
        return choices[..., places] + kernel

    def cdf(self, outcome: Outcome, eta: np.ndarray, *extras: np.ndarray) -> np.ndarray:
        (theta,) = extras
        return special.betaincc(outcome.y + 1, theta, special.expit(eta - np.log(theta)))

    def simulate(
        self, rng: np.random.Generator, eta: np.ndarray, trials: Any, *extras: np.ndarray
    ) -> np.ndarray:
        (theta,) = extras
        return poisson_draws(rng, rng.gamma(theta, np.exp(eta) / theta))

    def joint_derivative_bound(
        self, outcome: Outcome, eta: np.ndarray, reach: np.ndarray, extras: Any, reaches: Any
    ) -> np.ndarray:
        (log_theta,), (b,) = extras, reaches
        log_odds, d = eta - log_theta, reach + b
        # Of softplus at the log odds: its value, its slope, and its next two derivatives.
        odds, bend = np.exp(log_odds + d), np.minimum(np.exp(d - np.abs(log_odds)), 0.25)
        of_theta = b * (3 * bend * d * d + b * (3 * d * odds / (1 + odds) + b * np.log1p(odds)))
        third, theta = np.minimum(bend, 1 / (6 * 3**0.5)) * d * d * d, np.exp(log_theta + b)
        return (outcome.y + theta) * third + theta * of_theta
