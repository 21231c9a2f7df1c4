"""Each row's log likelihood to second order at the mode, with a bound on what is left over.

Rows whose bound is large are heavy: they are kept exactly. docs/thinning.md has the derivation.
"""

import math
from dataclasses import dataclass

import numpy as np

from covey.backends.cpu import CpuLikelihood
from covey.fixed_effects.laplace import Laplace
from covey.fixed_effects.model import Glm
from covey.linalg.design_matrix import Whitening
from covey.models.glm.posterior import Whitened
from covey.runtime.workers import Workers

# A row drawn this often for each proposal is cheaper to evaluate every time, in the fused loop.
_MOST_DRAWS_OF_A_ROW = 0.02


@dataclass(frozen=True)
class Expansion:
    """For |z| up to `radius`, a light row's remainder is at most its bound times |z|^3.

    `slope` and `curvature` are the light rows' sums, in z. `curvatures` is -1 for a heavy row, and
    `cumulative` is the running total of the bounds. The sum of the remainders, at the precision
    of the mode, is at most `total_bound` times |z|^3.
    """

    radius: float
    slope: np.ndarray
    curvature: np.ndarray
    curvatures: np.ndarray
    cumulative: np.ndarray
    total_bound: float

    @property
    def heavy(self) -> np.ndarray:
        return np.flatnonzero(self.curvatures < 0)


def expand(
    model: Glm, laplace: Laplace, radius: float, most_leverage: float, workers: Workers
) -> Expansion:
    """A row is also heavy if a unit step in z can move its predictor by over `most_leverage`."""
    rows, width = model.matrix.shape
    curvatures, bounds = np.empty(rows), np.empty(rows)
    whitening = Whitening(model.matrix, laplace.basis)
    most_bound = _MOST_DRAWS_OF_A_ROW * laplace.scale**2 / (2 * (width + 1) ** 1.5)

    def block_sums(block: slice) -> tuple[np.ndarray, np.ndarray, float]:
        outcome, whitened = model.outcome[block], whitening.rows(block)
        eta = model.matrix[block].times(laplace.centre) + outcome.shift
        slopes, weights = outcome.derivatives(eta)
        norms = np.sqrt(whitening.squared_norms(whitened))
        third = outcome.family.third_derivative_bound(outcome, eta, weights, radius * norms)
        steepness = third * norms / 6
        found = steepness * norms**2
        light = (found < most_bound) & (norms < most_leverage)
        if not light.all():
            for values in (found, slopes, weights, steepness):
                values[~light] = 0
        bounds[block], curvatures[block] = found, weights - ~light
        steepest = float((steepness / (weights + 1e-300)).max())
        return whitened.transposed_times(slopes), whitened.gram(weights), steepest

    slope, curvature, steepest = np.zeros(width), np.zeros((width, width)), 0.0
    for part in workers.map(block_sums, model.matrix.blocks()):
        slope, curvature, steepest = slope + part[0], curvature + part[1], max(steepest, part[2])
    slope, curvature = slope @ whitening.back, whitening.back.T @ curvature @ whitening.back
    cumulative = np.cumsum(bounds, out=bounds)
    # The second bound uses that the rows' curvatures add up to about the identity in z.
    total_bound = min(cumulative[-1] / laplace.scale**2, steepest)
    return Expansion(radius, slope, curvature, curvatures, cumulative, total_bound)


class Surrogate:
    """The likelihood in z, with the light rows replaced by their quadratic."""

    name = "cpu"

    def __init__(
        self, model: Glm, laplace: Laplace, expansion: Expansion, workers: Workers
    ) -> None:
        self._expansion, self._level, self._heavy = expansion, laplace.fit, None
        self.cost = float(len(laplace.centre) ** 2)
        if len(heavy := expansion.heavy):
            rows = model.outcome.family.rows(model.outcome[heavy])
            exact = CpuLikelihood(model.matrix[heavy], rows, workers)
            self._heavy = Whitened(exact, laplace)
            self._level -= exact.values(laplace.centre[None])[0]
            self.cost += exact.cost

    def values(self, z: np.ndarray) -> np.ndarray:
        values = self._quadratic(z)[0]
        return values if self._heavy is None else values + self._heavy.values(z)

    def values_and_gradients(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values, pull = self._quadratic(z)
        heavy = (0.0, 0.0) if self._heavy is None else self._heavy.values_and_gradients(z)
        return values + heavy[0], self._expansion.slope - pull + heavy[1]

    def _quadratic(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        pull = z @ self._expansion.curvature
        return self._level + z @ self._expansion.slope - 0.5 * np.einsum("ij,ij->i", pull, z), pull


def usual_radius(width: int) -> float:
    """A standard normal vector is longer than this less than once in a million draws."""
    return math.sqrt(width) + 4.3
