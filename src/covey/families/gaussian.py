"""The Gaussian family: normal errors of one variance."""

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


def gaussian(link: str = "identity") -> Family:
    """Normal errors, whose variance is `sigma2` in the draws.

    Parameters
    ----------
    link
        "identity", "log" or "inverse".

    Returns
    -------
    Family
        For a model's `family`.

    Examples
    --------
    >>> data = {"y": [0.3, 1.4, 1.6, 3.5, 3.7, 5.2], "x": [0, 1, 2, 3, 4, 5]}
    >>> fit = covey.glm_cmcmc("y ~ x", data, covey.gaussian(), seed=1)
    >>> list(fit.summary().index)
    ['Intercept', 'x', 'sigma2']
    """
    return Gaussian(link)


@inlined
def gaussian_identity(gap: Vector, unused: Vector, also_unused: Vector) -> Row:
    """`gap` is eta - y."""
    return -0.5 * gap * gap, fill(1.0), 0.0 - gap


@inlined
def gaussian_log(eta: Vector, y: Vector, unused: Vector) -> Row:
    mean = maths.exp(eta)
    residual = y - mean
    return -0.5 * residual * residual, fill(1.0), residual * mean


@inlined
def gaussian_inverse(eta: Vector, y: Vector, unused: Vector) -> Row:
    mean = 1.0 / eta
    residual = mean - y
    return -0.5 * residual * residual, fill(1.0), residual * mean * mean


_ROWS = {"identity": gaussian_identity, "log": gaussian_log, "inverse": gaussian_inverse}


class Gaussian(Family):
    name, links, has_plateau = "gaussian", tuple(_ROWS), True
    parameters = (Parameter("sigma2", scale="sigma", power=2),)
    dispersion = Dispersion(lambda sigma: -np.log(sigma), lambda sigma: -np.ones_like(sigma))

    @property
    def is_log_concave(self) -> bool:  # type: ignore[override]
        return self.is_linear

    @property
    def is_linear(self) -> bool:
        return self.link == "identity"

    def outcome(self, response: Response, offset: np.ndarray | None) -> Outcome:
        return Outcome(self, response.numbers(self.name), None, offset)

    def typical_scales(self, outcome: Outcome) -> list[float]:
        return [outcome.sd(outcome.y)]

    def constant_predictor(self, outcome: Outcome) -> float:
        if self.link == "log":
            return outcome.log_rate(outcome.total(np.abs(outcome.y)) or 1.0)
        level = outcome.average(outcome.y)
        if not self.is_linear:
            level = math.copysign(1 / (outcome.average(np.abs(outcome.y)) or 1), level)
        return level - outcome.average(outcome.shift)

    def rows(self, outcome: Outcome) -> PackedRows:
        shift = outcome.shift - outcome.y if self.is_linear else outcome.shift
        return PackedRows.of(RowLikelihood(_ROWS[self.link]), shift, outcome.y)

    def derivatives(self, outcome: Outcome, eta: np.ndarray, *extras: Any) -> Pair:
        if self.is_linear:
            return outcome.y - eta, np.ones_like(eta)
        mean = np.exp(np.minimum(eta, 300)) if self.link == "log" else 1 / eta
        growth = mean if self.link == "log" else -(mean**2)
        return (outcome.y - mean) * growth, growth**2

    def log_density(self, outcome: Outcome, eta: np.ndarray, *extras: np.ndarray) -> np.ndarray:
        (sigma2,) = extras
        return -0.5 * ((outcome.y - self.mean(eta)) ** 2 / sigma2 + np.log(2 * np.pi * sigma2))

    def cdf(self, outcome: Outcome, eta: np.ndarray, *extras: np.ndarray) -> np.ndarray:
        return special.ndtr((outcome.y - self.mean(eta)) / np.sqrt(*extras))

    def simulate(
        self, rng: np.random.Generator, eta: np.ndarray, trials: Any, *extras: np.ndarray
    ) -> np.ndarray:
        return rng.normal(self.mean(eta), np.sqrt(*extras))

    def merged(self, outcome: Outcome, repeats: Repeats, one_each: Outcome) -> Outcome:
        means = repeats.means(outcome.y)
        residuals = outcome.y - means[repeats.places]
        return replace(one_each, y=means, leftover=-0.5 * outcome.total(residuals**2))

    def integrated_likelihood(
        self, outcome: Outcome, eta: np.ndarray, sds: np.ndarray, derivatives: int
    ) -> list[np.ndarray]:
        slopes = (gaps := outcome.y - eta) / sds**2
        found = [-0.5 * gaps * slopes - np.log(sds), slopes, np.broadcast_to(sds**-2, slopes.shape)]
        return found[: derivatives + 1]

    def log_normaliser(self, outcome: Outcome) -> np.ndarray:
        return np.full(len(outcome.y), -0.5 * math.log(2 * math.pi))

    def first_guess(self, outcome: Outcome) -> tuple[np.ndarray, ...]:
        return outcome.y, *self.derivatives(outcome, outcome.y)
