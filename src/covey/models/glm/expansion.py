"""Each row's log likelihood to second order at the mode."""

from dataclasses import dataclass, replace

import numpy as np

from covey.backends.cpu import CpuLikelihood
from covey.backends.dispatch import Likelihood, with_normaliser
from covey.compiled.stencil import row_derivatives
from covey.families.base import Outcome
from covey.fixed_effects.laplace import Laplace
from covey.fixed_effects.model import Glm
from covey.linalg.design_matrix import Positions, Whitening
from covey.models.glm.posterior import Whitened
from covey.runtime.workers import Workers

# Tilts are left out where four times the square of the shift that they give z must be under this.
_LEAST_SHIFT = 0.01
_DIFFERENCE = 1e-4


@dataclass(frozen=True)
class Expansion:
    """By row: `eta`, the `curvatures` there, and the `norms` of eta's gradients in z.

    A row's slope is its own at the mode plus its `tilt`, which makes it the average as eta spreads.
    `slope` and `curvature` are the sums in z. All are at a scale of 1.

    `with_extras` expands in those too. `slope` and `curvature` then cover them, and each row has
    its `joint` slopes and curvatures, unweighted, in eta and the extras that it takes.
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
    joint: tuple[np.ndarray, np.ndarray] | None = None

    @classmethod
    def of(cls, model: Glm, laplace: Laplace, workers: Workers) -> "Expansion":
        (rows, width), extras = model.matrix.shape, laplace.values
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

    def with_extras(self, reaches: np.ndarray, workers: Workers) -> "Expansion":
        """Differences are over so little of each reach that the bounds' margin covers them."""
        steps = _DIFFERENCE * np.where(reaches > 0, reaches, 1)

        def of_block(block: slice) -> tuple[np.ndarray, np.ndarray]:
            own = _DIFFERENCE * np.where(self.norms[block] > 0, self.norms[block], 1)
            return row_derivatives(self.at_mode(block).packed(), self.laplace.extras, own, steps)

        blocks = self.model.matrix.blocks()
        slopes, curvatures = map(np.concatenate, zip(*workers.map(of_block, blocks), strict=True))
        joint = replace(self, joint=(slopes, curvatures))
        slope, curvature = map(sum, zip(*workers.map(joint.sums, blocks), strict=True))
        return replace(joint, slope=slope, curvature=curvature)  # type: ignore[arg-type]

    def sums(
        self, rows: Positions, times: np.ndarray | float = 1.0
    ) -> tuple[np.ndarray, np.ndarray]:
        """The `slope` and `curvature` of some rows alone, each so many times over."""
        outcome, whitened = self.model.outcome[rows], self.whitening.rows(rows)
        tilts = times * self.tilts[rows]
        if self.joint is None:
            slopes, curvatures = outcome.derivatives(self.eta[rows])
            sums = (
                whitened.transposed_times(times * slopes + tilts),
                whitened.gram(times * curvatures),
            )
            return self.whitening.in_basis(*sums)
        weights, size = times * outcome.weighted(np.ones(len(tilts))), len(self.laplace.extras)
        slopes, curvatures = (part[rows].T * weights for part in self.joint)
        of_eta = curvatures[0, 0]
        gram = whitened.gram(np.maximum(of_eta, 0))
        if (is_convex := of_eta < 0).any():
            gram -= whitened[is_convex].gram(-of_eta[is_convex])
        across, own_slope, own = np.zeros((size, whitened.width)), np.zeros(size), np.zeros(size**2)
        places = [np.resize(place, len(tilts)) for place in outcome.packed().extra_places]
        for one, place in enumerate(places, start=1):
            own_slope += np.bincount(place, slopes[one], size)
            for extra in np.flatnonzero(np.bincount(place)):
                across[extra] += whitened.transposed_times(curvatures[0, one] * (place == extra))
            for other, partner in enumerate(places, start=1):
                own += np.bincount(place * size + partner, curvatures[one, other], size**2)
        rising = np.vstack([whitened.transposed_times(slopes[0] + tilts), across])
        rising, gram = self.whitening.in_basis(rising, gram)
        curvature = np.block([[gram, rising[1:].T], [rising[1:], own.reshape(size, size)]])
        return np.append(rising[0], own_slope), curvature

    def row_curvatures(self, rows: np.ndarray) -> np.ndarray:
        """Unweighted: (rows, any, any)."""
        if self.joint is not None:
            return self.joint[1].take(rows, axis=0)
        weights = self.model.outcome.weights
        return (self.curvatures[rows] / (1 if weights is None else weights[rows]))[:, None, None]

    def at_mode(self, rows: Positions) -> Outcome:
        """These rows, with the mode's whole linear predictor for their offset."""
        return replace(self.model.outcome[rows], offset=self.eta[rows])


class Surrogate:
    """The rows' likelihood in z and any extras: its quadratic, and the remainders of some `rows`,
    so many times over. `surrogate_of` adds any normaliser."""

    name = "cpu"

    def __init__(
        self, expansion: Expansion, rows: np.ndarray, times: np.ndarray | None, workers: Workers
    ) -> None:
        model, laplace = expansion.model, expansion.laplace
        self._slope, self._curvature = expansion.slope, expansion.curvature
        self._origin = np.append(np.zeros(len(laplace.centre)), laplace.extras)
        self._level, self._exact, self.cost = 0.0, None, float(len(self._origin) ** 2)
        if len(rows):
            outcome = model.outcome[rows]
            if times is not None:
                outcome = replace(outcome, weights=outcome.weighted(times))
            slope, curvature = expansion.sums(rows, 1.0 if times is None else times)
            self._slope, self._curvature = self._slope - slope, self._curvature - curvature
            exact = CpuLikelihood(model.matrix[rows], outcome.packed(), workers)
            self._exact = Whitened(exact, laplace)
            self.cost += self._exact.cost
        self._level = laplace.fit - with_normaliser(self, model.rows).values(self._origin[None])[0]

    def values(self, z: np.ndarray) -> np.ndarray:
        values = self._quadratic(z)[0]
        return values if self._exact is None else values + self._exact.values(z)

    def values_and_gradients(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values, pull = self._quadratic(z)
        exact = (0.0, 0.0) if self._exact is None else self._exact.values_and_gradients(z)
        return values + exact[0], self._slope - pull + exact[1]

    def _quadratic(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        z = z - self._origin if self._origin.any() else z
        pull = z @ self._curvature
        return self._level + z @ self._slope - 0.5 * np.einsum("ij,ij->i", pull, z), pull


def surrogate_of(
    expansion: Expansion,
    rows: np.ndarray,
    times: np.ndarray | None,
    reaches: np.ndarray,
    workers: Workers,
) -> Likelihood:
    """It need hold only where each extra is within its reach of the mode's."""
    surrogate, rows_of_model = Surrogate(expansion, rows, times, workers), expansion.model.rows
    return with_normaliser(surrogate, rows_of_model, (expansion.laplace.extras, reaches))
