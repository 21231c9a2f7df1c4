"""The links between a mean and the linear predictor, and what their coefficients mean."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from covey.compiled import maths
from covey.compiled.building import inlined
from covey.compiled.simd import Vector, if_less, negative_size
from covey.compiled.summaries import MANY_VALUES, mapping_loop


@dataclass(frozen=True)
class Link:
    """`predictor` is the link itself, and `inverse` has a `compiled` twin.

    A link that takes away the response's units has a `unit` of its own, and a `least_sd` for the
    default prior. With `gives_ratios`, exp of a coefficient is a ratio. A link that `has_pole` at
    0 has means of both signs, and is not increasing. Under one that `is_collapsible`, adding to
    every row's predictor adds as much to the link of their average.
    """

    predictor: Callable[[np.ndarray], np.ndarray]
    inverse: Callable[[np.ndarray], np.ndarray]
    compiled: Any
    unit: str | None = None
    least_sd: float | None = None
    gives_ratios: bool = False
    has_pole: bool = False
    is_collapsible: bool = False
    # A compiled inverse that takes exp(eta), so that one exp serves many shifts of it.
    of_exp: Any = None

    @property
    def keeps_units(self) -> bool:
        """Whether the linear predictor has those of the response."""
        return not (self.unit or self.has_pole)

    def mean(self, eta: np.ndarray) -> np.ndarray:
        if not self.unit or type(eta) is not np.ndarray or eta.size < MANY_VALUES:
            return self.inverse(eta)
        eta = np.require(eta, float, ["W", "F" if eta.flags.f_contiguous else "C"])
        means = np.empty_like(eta)
        mapping_loop(self.compiled)(eta.ravel("K"), means.ravel("K"))
        return means


@inlined
def _same(eta: Vector) -> Vector:
    return eta


@inlined
def _reciprocal(eta: Vector) -> Vector:
    return 1.0 / eta


@inlined
def _exp(eta: Vector) -> Vector:
    """With exactly 0 for no exposure."""
    mean = if_less(maths.EXP_LIMIT, eta, math.inf, maths.exp(eta))
    return if_less(eta, -maths.EXP_LIMIT, 0.0, mean)


@inlined
def bounded_exp(eta: Vector) -> Vector:
    """It stays finite when multiplied by up to exp(100)."""
    return _exp(if_less(eta, 600.0, eta, 600.0))


@inlined
def _logistic(eta: Vector) -> Vector:
    return 1.0 / (1.0 + _exp(0.0 - eta))


@inlined
def _share_of_odds(odds: Vector) -> Vector:
    return odds / (1.0 + odds)


@inlined
def _normal_cdf(eta: Vector) -> Vector:
    tail = _exp(-0.5 * eta * eta) * maths.scaled_normal_tail(negative_size(eta))
    return if_less(eta, 0.0, tail, 1.0 - tail)


@inlined
def _gumbel_cdf(eta: Vector) -> Vector:
    return 0.0 - maths.expm1(0.0 - _exp(eta))


def _cloglog(mean: np.ndarray) -> np.ndarray:
    return np.log(-np.log1p(-mean))


def _inverse_cloglog(eta: np.ndarray) -> np.ndarray:
    return -np.expm1(-np.exp(np.minimum(eta, 300)))


LINKS = {
    "cloglog": Link(_cloglog, _inverse_cloglog, _gumbel_cdf, "log hazard", 2.0, gives_ratios=True),
    "identity": Link(np.asarray, np.positive, _same, is_collapsible=True),
    "inverse": Link(np.reciprocal, np.reciprocal, _reciprocal, has_pole=True),
    "log": Link(np.log, np.exp, _exp, "log mean", 2.0, gives_ratios=True, is_collapsible=True),
    "logit": Link(
        special.logit,
        special.expit,
        _logistic,
        "log odds",
        2.0,
        gives_ratios=True,
        of_exp=_share_of_odds,
    ),
    "probit": Link(special.ndtri, special.ndtr, _normal_cdf, "probit", 1.25),
}
