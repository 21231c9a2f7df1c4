"""The links between a mean and the linear predictor, and what their coefficients mean."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special


@dataclass(frozen=True)
class Link:
    """`predictor` is the link itself, and `mean` its inverse.

    A link that takes away the response's units has a `unit` of its own, and a `least_sd` for the
    default prior. With `gives_ratios`, exp of a coefficient is a ratio. A link that `has_pole` at
    0 has means of both signs, and is not increasing.
    """

    predictor: Callable[[np.ndarray], np.ndarray]
    mean: Callable[[np.ndarray], np.ndarray]
    unit: str | None = None
    least_sd: float | None = None
    gives_ratios: bool = False
    has_pole: bool = False


def _cloglog(mean: np.ndarray) -> np.ndarray:
    return np.log(-np.log1p(-mean))


def _inverse_cloglog(eta: np.ndarray) -> np.ndarray:
    return -np.expm1(-np.exp(np.minimum(eta, 300)))


LINKS = {
    "cloglog": Link(_cloglog, _inverse_cloglog, "log hazard", 2.0, gives_ratios=True),
    "identity": Link(np.asarray, np.positive),
    "inverse": Link(np.reciprocal, np.reciprocal, has_pole=True),
    "log": Link(np.log, np.exp, "log mean", 2.0, gives_ratios=True),
    "logit": Link(special.logit, special.expit, "log odds", 2.0, gives_ratios=True),
    "probit": Link(special.ndtri, special.ndtr, "probit", 1.25),
}
