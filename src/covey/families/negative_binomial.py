"""The negative binomial family: counts whose variance is mu + mu^2 / theta."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from covey.compiled import maths
from covey.compiled.building import inlined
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
    """log Gamma(count + theta) - log Gamma(theta), less a constant.

    Both arguments are raised until Stirling's series holds. Its terms are then paired about the
    larger of theta and the count, since either may be so large that they would cancel.
    """
    theta, product, slope = maths.exp(log_theta), fill(1.0), fill(0.0)
    for step in range(maths.STIRLING_SHIFT):
        share = (theta + float(step)) / (theta + count + float(step))
        product = product * share
        slope = slope + count / (theta + count + float(step)) * theta / (theta + float(step))
    low = theta + float(maths.STIRLING_SHIFT)
    high, lesser = low + count, if_less(theta, count, theta, count)
    large = if_less(theta, count, count + float(maths.STIRLING_SHIFT), low)
    small = lesser + float(maths.STIRLING_SHIFT)
    value = (large - 0.5) * maths.log1p(lesser / large) + lesser * maths.log(high)
    value = value - (small - 0.5) * maths.log(small) + maths.log(product)
    value = value + maths.stirling_remainder(high) - maths.stirling_remainder(low)
    growth = if_less(count, low, maths.log1p(count / low), maths.log(high / low))
    slope = slope + theta * (growth + maths.digamma_remainder(high) - maths.digamma_remainder(low))
    return value, fill(1.0), fill(0.0), slope


class NegativeBinomial(Family):
    name, links, is_discrete = "negative_binomial", ("log",), True
    # The prior keeps some mass at the Poisson limit, so theta may have no mean.
    parameters = (Parameter("theta", scale="1/sqrt(theta)", power=-2, may_lack_mean=True),)
    variance = "mu + mu^2 / theta"

    def outcome(self, response: Response, offset: np.ndarray | None) -> Outcome:
        return Outcome(self, counts_of(response, self.name), None, offset)

    def constant_predictor(self, outcome: Outcome) -> float:
        return outcome.log_rate(outcome.total(outcome.y) + 0.5)

    def rows(self, outcome: Outcome) -> PackedRows:
        places, counts = pd.factorize(outcome.y)
        repeats = np.bincount(places, outcome.weights)
        each_count = RowLikelihood(negative_binomial_normaliser, extras=1)
        rows = PackedRows.of(
            RowLikelihood(negative_binomial_log, extras=1), outcome.shift, outcome.y
        )
        normaliser = replace(PackedRows.of(each_count, 0.0, counts), weights=1.0 * repeats)
        return replace(rows, normaliser=normaliser, normaliser_rows=places)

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

    def simulate(
        self, rng: np.random.Generator, eta: np.ndarray, trials: Any, *extras: np.ndarray
    ) -> np.ndarray:
        (theta,) = extras
        return poisson_draws(rng, rng.gamma(theta, np.exp(eta) / theta))
