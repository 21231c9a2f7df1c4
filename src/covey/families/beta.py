"""The beta family: shares strictly between 0 and 1."""

from typing import Any

import numpy as np
from scipy import special

from covey.compiled import maths
from covey.compiled.building import inlined
from covey.compiled.gamma_functions import stirling_remainder
from covey.compiled.logistic import softplus_and_logistic
from covey.compiled.rows import PackedRows, Row, RowLikelihood
from covey.compiled.simd import Vector, fill, if_less, negative_size
from covey.families.base import Family, Outcome, Pair
from covey.families.response import Response
from covey.priors.scale import Parameter

KAPPA = Parameter("kappa", scale="1/sqrt(kappa)", power=-2, may_lack_mean=True)
_INSIDE = float(np.nextafter(0, 1)), float(np.nextafter(1, 0))


def beta(link: str = "logit") -> Family:
    r"""Shares between 0 and 1, whose variance is :math:`\mu (1 - \mu) / (1 + \kappa)`.

    The shapes are :math:`\mu \kappa` and :math:`(1 - \mu) \kappa`. The draws have `kappa`, which is
    betareg's phi. The prior on :math:`1 / \sqrt{\kappa}` is exponential with mean 1.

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
    >>> data = {"y": [0.12, 0.31, 0.25, 0.58, 0.49, 0.77], "x": [0, 1, 2, 3, 4, 5]}
    >>> fit = covey.glm_cmcmc("y ~ x", data, covey.beta(), seed=1)
    >>> list(fit.summary().index)
    ['Intercept', 'x', 'kappa']
    """
    return Beta(link)


@inlined
def shares_and_logs(eta: Vector) -> tuple[Vector, Vector, Vector, Vector]:
    """mu, 1 - mu, and their logs."""
    odds = maths.exp_of_negative(negative_size(eta))
    likelier, softplus = 1.0 / (1.0 + odds), maths.log1p(odds)
    up, down = if_less(eta, 0.0, odds, 1.0) * likelier, if_less(eta, 0.0, 1.0, odds) * likelier
    return (
        up,
        down,
        if_less(eta, 0.0, eta, 0.0) - softplus,
        if_less(eta, 0.0, 0.0, 0.0 - eta) - softplus,
    )


@inlined
def beta_logit(eta: Vector, log_y: Vector, log_rest: Vector, log_kappa: Vector) -> Row:
    """By Stirling's formula, since the log Gammas themselves cancel where kappa is large."""
    (up, down, log_up, log_down), kappa = shares_and_logs(eta), maths.exp(log_kappa)
    first, second = kappa * up, kappa * down
    loss = first * (log_up - log_y) + second * (log_down - log_rest)
    of_first = stirling_remainder(first, log_kappa + log_up)
    of_second = stirling_remainder(second, log_kappa + log_down)
    value = 0.5 * (log_kappa + log_up + log_down) - loss - of_first[0] - of_second[0]
    slope = (0.5 - of_first[2]) * down - (0.5 - of_second[2]) * up
    slope = slope - first * down * (eta - (log_y - log_rest))
    return value, of_first[1] * of_second[1], slope, 0.5 - loss - of_first[2] - of_second[2]


@inlined
def beta_normaliser(eta: Vector, unused: Vector, also_unused: Vector, log_kappa: Vector) -> Row:
    value, factor, slope = stirling_remainder(maths.exp(log_kappa), log_kappa)
    return value, factor, fill(0.0), slope


_ROW = RowLikelihood(beta_logit, 1.0, extras=1, surcharge=80)


class Beta(Family):
    name, links, is_log_concave = "beta", ("logit",), False
    parameters, variance = (KAPPA,), "mu (1 - mu) / (1 + kappa)"

    def outcome(self, response: Response, offset: np.ndarray | None) -> Outcome:
        y = response.numbers(self.name)
        if not (valid := (y > 0) & (y < 1)).all():
            advice = (
                f" {(~valid).sum():,} of {len(y):,} rows break that rule. For a proportion "
                "of counts, write cbind(successes, failures) with family='binomial' or "
                "'beta_binomial'."
            )
            if y.min() >= 0 and 1 < y.max() <= 100:
                advice += " For a percentage, divide by 100."
            elif np.isin(y[~valid], (0, 1)).all():
                advice += " Do not nudge them inward: the answer would depend on the nudge."
            response.require(self.name, y, valid, "a response strictly between 0 and 1", advice)
        return Outcome(self, y, None, offset)

    def constant_predictor(self, outcome: Outcome) -> float:
        level = np.log(outcome.total(outcome.y) / outcome.total(1 - outcome.y))
        return float(level - outcome.average(outcome.shift))

    def rows(self, outcome: Outcome) -> PackedRows:
        rows = PackedRows.of(_ROW, outcome.shift, np.log(outcome.y), np.log1p(-outcome.y))
        return rows.normalised(RowLikelihood(beta_normaliser, -1.0, 1), None, outcome.weights)

    def derivatives(self, outcome: Outcome, eta: np.ndarray, *extras: Any) -> Pair:
        (kappa,), up, down = extras, special.expit(eta), special.expit(-eta)
        # digamma(x) = digamma(x + 1) - 1 / x, and likewise its slope: tiny shapes do no harm.
        shapes, spread = (kappa * up + 1, kappa * down + 1), kappa * up * down
        gap = special.logit(outcome.y) - special.digamma(shapes[0]) + special.digamma(shapes[1])
        trigammas = sum((x - 0.5) / ((x - 0.5) ** 2 + 0.054) for x in shapes)
        return spread * gap + down - up, spread**2 * trigammas + up**2 + down**2

    def log_density(self, outcome: Outcome, eta: np.ndarray, *extras: np.ndarray) -> np.ndarray:
        (kappa,), y = extras, outcome.y
        logs = np.log(kappa) + special.log_expit(eta), np.log(kappa) + special.log_expit(-eta)
        first, second = np.exp(logs)
        normaliser = sum(logs) - np.log(kappa * (kappa + 1)) - special.betaln(first + 1, second + 1)
        return normaliser + (first - 1) * np.log(y) + (second - 1) * np.log1p(-y)

    def cdf(self, outcome: Outcome, eta: np.ndarray, *extras: np.ndarray) -> np.ndarray:
        (kappa,) = extras
        return special.betainc(kappa * special.expit(eta), kappa * special.expit(-eta), outcome.y)

    def simulate(
        self, rng: np.random.Generator, eta: np.ndarray, trials: Any, *extras: np.ndarray
    ) -> np.ndarray:
        return np.clip(beta_draws(rng, eta, *extras), *_INSIDE)

    def joint_derivative_bound(
        self, outcome: Outcome, eta: np.ndarray, reach: np.ndarray, extras: Any, reaches: Any
    ) -> np.ndarray:
        (log_kappa,), (b,), a, y = extras, reaches, reach, outcome.y
        (softplus, up), logit, growth = softplus_and_logistic(eta), np.log(y / (1 - y)), np.exp(a)
        down, gap = np.exp(-softplus), np.abs(eta - logit) + a
        spread = np.minimum(up * down * growth, 0.25)
        # The row is -kappa times this divergence of y from mu, and terms that hold no y.
        loss = np.abs(up * (eta - logit) - softplus - np.log1p(-y)) + a * spread * gap
        of_loss = a * spread * (a * a * (2 + gap) + 3 * a * b * (1 + gap) + 3 * b * b * gap)
        least = 12 * np.exp(log_kappa - b) / growth
        of_stirling = 1 / np.maximum(least * up, 2) + 1 / np.maximum(least * down, 2)
        of_stirling *= (a + b) * ((a + b) ** 2 + 4 * spread * a * a)
        return np.exp(log_kappa + b) * (of_loss + b**3 * loss) + of_stirling + spread * a * a * a


def beta_draws(rng: np.random.Generator, eta: np.ndarray, kappa: np.ndarray) -> np.ndarray:
    first, second = (np.maximum(kappa * special.expit(side), 1e-300) for side in (eta, -eta))
    return rng.beta(first, second)
