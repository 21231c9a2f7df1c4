"""Each row's log likelihood to second order at the mode."""

from dataclasses import dataclass, replace

import numpy as np

from covey.backends.cpu import CpuLikelihood
from covey.families.base import Outcome
from covey.fixed_effects.laplace import Laplace
from covey.fixed_effects.model import Glm
from covey.linalg.design_matrix import Whitening
from covey.models.glm.posterior import Whitened
from covey.runtime.workers import Workers

# Tilts are left out where four times the square of the shift that they give z must be under this.
_LEAST_SHIFT = 0.01


@dataclass(frozen=True)
class Expansion:
    """By row: `eta`, the `curvatures` there, and the `norms` of eta's gradients in z.

    A row's slope is its own at the mode plus its `tilt`, which makes it the average as eta spreads.
    `slope` and `curvature` are the sums in z. All are at a scale of 1.
    """

    model: Glm
    laplace: Laplace
    whitening: Whitening
    eta: np.ndarray
    tilts: np.ndarray
    curvatures: np.ndarray
    norms: np.ndarray
    slope: np.ndarray
    curvature: np.ndarray

    @classmethod
    def of(cls, model: Glm, laplace: Laplace, workers: Workers) -> "Expansion":
        (rows, width), extras = model.matrix.shape, np.exp(laplace.extras)
        whitening = Whitening(model.matrix, laplace.basis)
        eta, curvatures, norms = np.empty(rows), np.empty(rows), np.empty(rows)
        # Zeros that are never written to take no memory.
        tilts = np.zeros(rows)

        def block_sums(block: slice) -> tuple[np.ndarray, np.ndarray]:
            outcome, whitened = model.outcome[block], whitening.rows(block)
            own = eta[block] = model.matrix[block].times(laplace.centre) + outcome.shift
            slopes, curvatures[block] = outcome.derivatives(own, *extras)
            sds = norms[block] = np.sqrt(whitening.squared_norms(whitened))
            if rows / len(sds) * (curvatures[block] @ sds**4) > _LEAST_SHIFT * laplace.scale**2:
                sds = np.minimum(sds, 1)
                below, above = (outcome.derivatives(own + side, *extras)[0] for side in (-sds, sds))
                tilts[block], slopes = (below + above) / 2 - slopes, (below + above) / 2
            return whitened.transposed_times(slopes), whitened.gram(curvatures[block])

        slope, curvature = np.zeros(width), np.zeros((width, width))
        for part in workers.map(block_sums, model.matrix.blocks()):
            slope += part[0]
            curvature += part[1]
        sums = whitening.in_basis(slope, curvature)
        return cls(model, laplace, whitening, eta, tilts, curvatures, norms, *sums)

    def at_mode(self, rows: np.ndarray) -> Outcome:
        """These rows, with the mode's whole linear predictor for their offset."""
        return replace(self.model.outcome[rows], offset=self.eta[rows])


class Surrogate:
    """The likelihood in z: its quadratic, and the remainders of some `rows`, so many times over."""

    name = "cpu"

    def __init__(
        self, expansion: Expansion, rows: np.ndarray, times: np.ndarray | None, workers: Workers
    ) -> None:
        model, laplace = expansion.model, expansion.laplace
        self._level, self._slope, self._curvature = (
            laplace.fit,
            expansion.slope,
            expansion.curvature,
        )
        self._exact, self.cost = None, float(len(laplace.centre) ** 2)
        if len(rows):
            outcome, whitened = model.outcome[rows], expansion.whitening.rows(rows)
            if times is not None:
                outcome = replace(outcome, weights=outcome.weighted(times))
            slopes, curvatures = outcome.derivatives(expansion.eta[rows])
            slopes = slopes + expansion.tilts[rows] * (1 if times is None else times)
            own = whitened.transposed_times(slopes), whitened.gram(curvatures)
            slope, curvature = expansion.whitening.in_basis(*own)
            self._slope, self._curvature = self._slope - slope, self._curvature - curvature
            exact = CpuLikelihood(model.matrix[rows], outcome.packed(), workers)
            self._level -= exact.values(laplace.centre[None])[0]
            self._exact = Whitened(exact, laplace)
            self.cost += self._exact.cost

    def values(self, z: np.ndarray) -> np.ndarray:
        values = self._quadratic(z)[0]
        return values if self._exact is None else values + self._exact.values(z)

    def values_and_gradients(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values, pull = self._quadratic(z)
        exact = (0.0, 0.0) if self._exact is None else self._exact.values_and_gradients(z)
        return values + exact[0], self._slope - pull + exact[1]

    def _quadratic(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        pull = z @ self._curvature
        return self._level + z @ self._slope - 0.5 * np.einsum("ij,ij->i", pull, z), pull
