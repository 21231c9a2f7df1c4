"""The covariance of a unit-variance process, exact or through knots, and h at new points.

h at some points is `known @ features`, plus an independent part that the features miss. `known` is
what has been seen of the process, whitened. `features` is (entries of `known`, points).
"""

import numpy as np
from scipy import linalg

from covey.compiled.kernels import kernel
from covey.gp.dense import REDUNDANT, root_of
from covey.runtime.workers import slices

JITTER = 1e-9
_PANEL = 48
_VALUES_PER_BLOCK = 2**18


class ExactCovariance:
    """At points whose correlations may be singular. The `pivots` among them determine the rest."""

    def __init__(self, correlation: np.ndarray) -> None:
        factor, pivots, rank, _ = linalg.lapack.dpstrf(correlation, tol=REDUNDANT, lower=1)
        self.pivots, self._root = pivots[:rank] - 1, factor[:rank, :rank]

    def whiten(self, at_pivots: np.ndarray) -> np.ndarray:
        """Rows of h become `known`, and rows of new points' correlations their features."""
        return linalg.solve_triangular(self._root, at_pivots.T, lower=True, check_finite=False).T


class KnotCovariance:
    """The process as far as its values at the knots determine it, for one rate or one a column."""

    def __init__(self, knots: np.ndarray, rates: np.ndarray | float) -> None:
        self.knots, self.rates = knots, np.full(knots.shape[1], rates)
        self.root = np.linalg.cholesky(self.kernel(knots) + JITTER * np.eye(len(knots)))
        self.whitening = linalg.lapack.dtrtri(self.root, lower=1)[0]

    def kernel(self, points: np.ndarray, factors: np.ndarray | None = None) -> np.ndarray:
        return kernel(self.knots, points, self.rates, factors)

    def weights(self, at_knots: np.ndarray) -> np.ndarray:
        """For rows of h at the knots, what multiplies `kernel` to give h elsewhere."""
        return at_knots @ self.whitening.T @ self.whitening

    def features(self, points: np.ndarray, factors: np.ndarray | None = None) -> np.ndarray:
        """(knots, points). The whitening is triangular, so panels skip most of its zeros."""
        values = self.kernel(points, factors)
        for panel in slices(len(values), _PANEL)[::-1]:
            values[panel] = self.whitening[panel, : panel.stop] @ values[: panel.stop]
        return values

    def blocks(self, rows: int) -> list[slice]:
        return slices(rows, max(_VALUES_PER_BLOCK // len(self.knots), 512))

    def missed(self, points: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The weighted sum of the variance that the first 1, 2, ... knots leave unexplained."""
        blocks = self.blocks(len(points))
        explained = sum(np.square(self.features(points[b])) @ weights[b] for b in blocks)
        return np.maximum(weights.sum() - np.cumsum(explained), 0)


def marginal_draws(known: np.ndarray, features: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """(draws, points), right for each point alone. `noise` is normal, with the process's sd."""
    missed = np.maximum(1 - np.einsum("ij,ij->j", features, features), 0)
    return known @ features + noise * np.sqrt(missed)


def joint_draws(
    known: np.ndarray,
    features: np.ndarray,
    correlation: np.ndarray,
    sds: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """(draws, points), for points with this prior correlation. `sds` is (draws, 1)."""
    root = root_of(correlation - features.T @ features)
    return known @ features + sds * (rng.standard_normal((len(sds), root.shape[1])) @ root.T)
