"""The weighted kernel's eigendecomposition at one length scale, dense or through knots.

In both, the kernel is `basis.T @ diag(values) @ basis`. The basis is orthonormal under the rows'
`weights`, and spans the rows' design, whose coordinates in it are `design`.
"""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import linalg

from covey.gp.covariance import KnotCovariance
from covey.gp.dense import root_of
from covey.runtime.workers import slices

_VALUES_PER_BLOCK = 2**16
_LEAST_ROWS = 200
# As a share of the largest eigenvalue, what rounding can leave in a Gram matrix's smallest.
_ROUNDING = 1e-13

# From latent values (draws, rows) and which rows they are: the log likelihood, then any slopes.
Likelihood = Callable[[np.ndarray, slice], Sequence[np.ndarray]]


class DenseSpectrum:
    missed = 0.0

    def __init__(
        self,
        correlation: np.ndarray,
        design: np.ndarray,
        weights: np.ndarray,
        places: np.ndarray | None = None,
    ) -> None:
        """`correlation` is overwritten, since it is large. Rows may share one of the `places`."""
        self._row_design, self.weights = design, weights
        if places is None:
            self.values, self.basis = _decomposed(correlation, weights)
        else:
            self.values, self.basis = _decomposed_by_place(correlation, weights, places)
        self.design = self.basis @ (weights[:, None] * design)

    def shed(self) -> None:
        """Drop what sampling does not need."""

    def effects(self, coordinates: np.ndarray) -> np.ndarray:
        return coordinates @ self.basis

    def likelihood(
        self, b: np.ndarray, effects: np.ndarray, of_rows: Likelihood, with_slopes: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each draw's log likelihood, and if asked its slopes along the basis."""
        found = of_rows(effects + b @ self._row_design.T, slice(None))
        return found[0].sum(axis=1), found[1] @ self.basis.T if with_slopes else b[:, :0]

    def from_common(self, noise: np.ndarray) -> np.ndarray:
        """Rotate h's noise from coordinates that mean much the same at every length scale."""
        return (noise * np.sqrt(self.weights)) @ self.basis.T

    def to_common(self, noise: np.ndarray) -> np.ndarray:
        return noise @ self.basis * np.sqrt(self.weights)


class KnotSpectrum:
    """The basis ends with what the knots leave of the design, at eigenvalues of zero.

    Only fitting the sites needs it at the rows. Sampling makes the kernel again, block by block.
    """

    def __init__(
        self,
        covariance: KnotCovariance,
        points: np.ndarray,
        design: np.ndarray,
        weights: np.ndarray,
    ) -> None:
        self._covariance, self._points, self._row_design = covariance, points, design
        self.weights = weights
        rank, (rows, width) = len(covariance.knots), design.shape
        self.basis, gram = np.empty((rank + width, rows)), np.zeros((rank + width,) * 2)
        self.basis[rank:] = design.T
        for block in covariance.blocks(rows):
            self.basis[:rank, block] = covariance.features(points[block])
            weighted = self.basis[:, block] * np.sqrt(weights[block])
            gram += weighted @ weighted.T
        # The weighted sum of the variance that the knots miss, for a process of unit variance.
        self.missed = max(weights.sum() - np.trace(gram[:rank, :rank]), 0)

        values, self._vectors = _floored_eigh(gram[:rank, :rank], gram[:rank, :rank].trace())
        self._to_features = self._vectors.T / np.sqrt(values)[:, None]
        inside = self._to_features @ gram[:rank, rank:]
        of_design = gram[rank:, rank:]
        rest, turn = _floored_eigh(of_design - inside.T @ inside, of_design.trace())
        outside = turn.T / np.sqrt(rest)[:, None]
        across = -outside @ inside.T @ self._to_features
        self._mixing = np.block([[self._to_features, np.zeros((rank, width))], [across, outside]])
        for block in covariance.blocks(rows):
            self.basis[:, block] = self._mixing @ self.basis[:, block]
        self.values = np.append(values, np.zeros(width))
        self.design = np.vstack([inside, outside * rest[:, None]])

    def shed(self) -> None:
        self.basis, self.weights = np.zeros((0, 0)), np.zeros(0)

    def effects(self, coordinates: np.ndarray) -> np.ndarray:
        """h at the knots."""
        return coordinates[:, : len(self._vectors)] @ self._to_features @ self._covariance.root.T

    def likelihood(
        self, b: np.ndarray, effects: np.ndarray, of_rows: Likelihood, with_slopes: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        design, covariance, rank = self._row_design, self._covariance, len(self._vectors)
        weights = np.hstack([covariance.weights(effects), b])
        totals, slopes = np.zeros(len(b)), np.zeros(weights.shape)
        for rows in slices(len(design), max(_VALUES_PER_BLOCK // max(len(b), rank), 256)):
            columns = np.vstack([covariance.kernel(self._points[rows]), design[rows].T])
            found = of_rows(weights @ columns, rows)
            totals += found[0].sum(axis=1)
            if with_slopes:
                slopes += found[1] @ columns.T
        slopes[:, :rank] = slopes[:, :rank] @ covariance.whitening.T
        return totals, slopes @ self._mixing.T

    def from_common(self, noise: np.ndarray) -> np.ndarray:
        rank = len(self._vectors)
        return np.hstack([noise[:, :rank] @ self._vectors, noise[:, rank:]])

    def to_common(self, noise: np.ndarray) -> np.ndarray:
        rank = len(self._vectors)
        return np.hstack([noise[:, :rank] @ self._vectors.T, noise[:, rank:]])


def _decomposed(correlation: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    weighted, roots = correlation, np.sqrt(weights)
    if (root := _narrow_root(correlation)) is not None:
        # Its reflections complete the basis, with eigenvalues of zero.
        vectors, upper = linalg.qr(root * roots[:, None], check_finite=False)
        rank = root.shape[1]
        values, turn = np.linalg.eigh(upper[:rank] @ upper[:rank].T)
        vectors[:, :rank] = vectors[:, :rank] @ turn
        values = np.append(np.maximum(values, 0), np.zeros(len(roots) - rank))
        return values, np.divide(vectors.T, roots, out=weighted)
    weighted *= roots
    weighted *= roots[:, None]
    values, vectors = np.linalg.eigh(weighted)
    values = np.where(values > 4e-16 * values[-1], values, 0.0)
    return values, np.divide(vectors.T, roots, out=weighted)


def _narrow_root(correlation: np.ndarray) -> np.ndarray | None:
    """To rounding, if the kernel's numerical rank is low enough to save time."""
    if (rows := len(correlation)) < _LEAST_ROWS:
        return None
    # A part that has all but full rank tells, at little cost, that the whole has too much.
    if root_of(correlation[::3, ::3], _ROUNDING).shape[1] > 0.3 * rows:
        return None
    root = root_of(correlation, _ROUNDING)
    return root if root.shape[1] < 0.6 * rows else None


def _decomposed_by_place(
    correlation: np.ndarray, weights: np.ndarray, places: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The contrasts within each place come first, with eigenvalues of exactly 0.

    Heavy rows with opposite outcomes pull so hard that a rounded one would let h part them.
    """
    firsts, totals = np.unique(places, return_index=True)[1], np.bincount(places, weights)
    values, shared = _decomposed(correlation[np.ix_(firsts, firsts)], totals)
    basis, others = correlation, np.setdiff1d(np.arange(len(places)), firsts)
    np.take(shared, places, axis=1, out=basis[len(others) :], mode="clip")
    # A reflection swaps each place's first row with its mean, and its others with contrasts.
    mirror = np.sqrt(weights / totals[places])
    mirror[firsts] += 1
    for contrast, row in zip(basis, others, strict=False):
        contrast[:] = mirror * (places == places[row]) * (mirror[row] / mirror[firsts[places[row]]])
        contrast[row] -= 1
    basis[: len(others)] /= np.sqrt(weights)
    return np.append(np.zeros(len(others)), values), basis


def _floored_eigh(gram: np.ndarray, size: float) -> tuple[np.ndarray, np.ndarray]:
    """A raised eigenvalue only shortens its row of the basis, which leaves the kernel as it was."""
    values, vectors = np.linalg.eigh(gram)
    return np.maximum(values, _ROUNDING * size + 1e-300), vectors


Spectrum = DenseSpectrum | KnotSpectrum
