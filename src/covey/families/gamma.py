"""The Gamma family: positive outcomes whose sd is a constant share of their mean."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import special

from covey.compiled import maths
from covey.compiled.building import inlined
from covey.compiled.rows import PackedRows, Row, RowLikelihood
from covey.compiled.simd import Vector, fill
from covey.families.base import Dispersion, Family, Outcome, Pair
from covey.families.response import Response
from covey.linalg.repeats import Repeats
from covey.priors.scale import Parameter

# Past this shape the exact terms cancel, and Stirling's series is the more accurate.
_LARGE_SHAPE = 200.0


def gamma(link: str = "log") -> Family:
    r"""Positive outcomes, whose variance is :math:`\mu^2 / \alpha`.

    The draws have the shape, `alpha`.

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
    >>> data = {"y": [1.2, 2.1, 3.9, 2.8, 5.5, 7.3], "x": [0, 1, 2, 3, 4, 5]}
    >>> fit = covey.glm_cmcmc("y ~ x", data, covey.gamma(), seed=1)
    >>> list(fit.summary().index)
    ['Intercept', 'x', 'alpha']
    """
    return Gamma(link)


@inlined
def gamma_log(gap: Vector, unused: Vector, also_unused: Vector) -> Row:
    """`gap` is eta - log(y)."""
    excess = maths.expm1(0.0 - gap)
    return (0.0 - gap) - excess, fill(1.0), excess


def _normaliser(cv: np.ndarray) -> np.ndarray:
    shape = cv**-2.0
    exact = shape * np.log(shape) - shape - special.gammaln(shape)
    series = 0.5 * np.log(shape / (2 * np.pi)) - 1 / (12 * shape) + 1 / (360 * shape**3)
    return np.where(shape < _LARGE_SHAPE, exact, series)


def _normaliser_slope(cv: np.ndarray) -> np.ndarray:
    shape = cv**-2.0
    exact = shape * (np.log(shape) - special.digamma(shape))
    series = 0.5 + 1 / (12 * shape) - 1 / (120 * shape**3)
    return -2 * np.where(shape < _LARGE_SHAPE, exact, series)


class Gamma(Family):
    name, links, is_positive = "gamma", ("log",), True
    parameters = (Parameter("alpha", scale="CV", power=-2),)
    dispersion = Dispersion(_normaliser, _normaliser_slope)

    def outcome(self, response: Response, offset: np.ndarray | None) -> Outcome:
        y = response.numbers(self.name)
        response.require(self.name, y, y > 0, "a positive response")
        return Outcome(self, y, None, offset)

    def constant_predictor(self, outcome: Outcome) -> float:
        return outcome.log_total(np.log(outcome.y) - outcome.shift) - math.log(outcome.total())

    def rows(self, outcome: Outcome) -> PackedRows:
        return PackedRows.of(RowLikelihood(gamma_log), outcome.shift - np.log(outcome.y), outcome.y)

    def derivatives(self, outcome: Outcome, eta: np.ndarray, *extras: Any) -> Pair:
        ratio = np.exp(np.minimum(np.log(outcome.y) - eta, 300))
        return ratio - 1, ratio

    def log_density(self, outcome: Outcome, eta: np.ndarray, *extras: np.ndarray) -> np.ndarray:
        (shape,), log_ratio = extras, np.log(outcome.y) - eta
        kernel = np.log(shape) + log_ratio - np.exp(log_ratio)
        return shape * kernel - special.gammaln(shape) - np.log(outcome.y)

    def cdf(self, outcome: Outcome, eta: np.ndarray, *extras: np.ndarray) -> np.ndarray:
        (shape,) = extras
        return special.gammainc(shape, shape * outcome.y * np.exp(-eta))

    def simulate(
        self, rng: np.random.Generator, eta: np.ndarray, trials: Any, *extras: np.ndarray
    ) -> np.ndarray:
        (shape,) = extras
        return rng.gamma(shape, np.exp(eta) / shape)

    def merged(self, outcome: Outcome, repeats: Repeats, one_each: Outcome) -> Outcome:
        means = repeats.sums(outcome.y) / repeats.sums()
        ratios = outcome.y / means[repeats.places]
        return replace(one_each, y=means, leftover=outcome.total(np.log(ratios) - (ratios - 1)))

    def third_derivative_bound(
        self, outcome: Outcome, eta: np.ndarray, curvatures: np.ndarray, reach: np.ndarray
    ) -> np.ndarray:
        return curvatures * np.exp(reach)
