"""The exact covariance at the cost of the kernel's numerical rank, with bounds on what that omits.

Let V = Q + R, where Q has the kernel's pivoted factor and R its weighted remainder. Since Q >= I,

    0 <= log det V - log det Q <= trace R,     0 <= y'Q⁻¹y - y'V⁻¹y <= a'Ra,     a = Q⁻¹y,

and a'Ra is at most the square of the remainder's `spread` under a. A Metropolis test needs more
than these bounds only if its uniform falls between them. The factor is then made `finer`.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import linalg

from covey.compiled.kernels import kernel
from covey.gp.cholesky import DenseFactor, Inputs, LowRankFactor, Responses
from covey.gp.dense import MOST_DENSE_ROWS
from covey.gp.pivoting import Pivoted, pivoted

MOST_EXACT_ROWS, MOST_EXACT_RANK = 20_000, 1500
# Of the remainder, in sds of the noise. This leaves about 0.05 between the bounds.
SPREAD, _FINER = 0.4, 30
# In sds of h, what a joint draw may leave out at a typical point.
_LEFT_SD = 1e-5
# Below so many rows, or past this share of them, the dense factor is the quicker.
_LEAST_ROWS, _MOST_SHARE = 200, 0.36


class TooRoughError(ValueError):
    """Not a LinAlgError, which would only get a proposal refused."""


def exact_factor(
    inputs: Inputs, theta: np.ndarray, responses: Responses, spread: float = SPREAD
) -> "PivotedFactor | DenseFactor":
    """Which kind, and its pivots, follow from theta alone."""
    rows, scales = len(inputs.points), np.sqrt(theta[-2] * inputs.precisions)
    if rows >= _LEAST_ROWS:
        has_dense = rows <= MOST_DENSE_ROWS
        most = int(_MOST_SHARE * rows) if has_dense else MOST_EXACT_RANK
        found = pivoted(inputs.points, theta[:-2], scales, spread, most, gives_up=has_dense)
        if found.spread(scales) <= spread or (not has_dense and len(found.pivots) < most):
            return PivotedFactor(inputs, theta, responses, found)
        if not has_dense:
            raise TooRoughError(
                f"h is too rough, or has too many exposures in it, for an exact fit of {rows:,} "
                f"rows: its kernel has a rank over {most:,}. Pass rank='auto' for a low-rank "
                "approximation with a measured error."
            )
    return DenseFactor(inputs, theta, responses)


def rough_factor(
    inputs: Inputs, theta: np.ndarray, responses: Responses, most: int
) -> "PivotedFactor":
    """With up to so many pivots, whatever those leave. It may guide, but must not decide."""
    scales = np.sqrt(theta[-2] * inputs.precisions)
    return PivotedFactor(
        inputs, theta, responses, pivoted(inputs.points, theta[:-2], scales, 10 * SPREAD, most)
    )


class PivotedFactor(LowRankFactor):
    def __init__(
        self, inputs: Inputs, theta: np.ndarray, responses: Responses, found: Pivoted
    ) -> None:
        self.pivoted, roots = found, responses.roots
        values = found.features if (roots == 1).all() else found.features * roots
        self._absorb(inputs, theta, responses, len(values), [(slice(None), values)], lean=False)

    def with_weights(self, responses: Responses) -> Self:
        return type(self)(self.inputs, self.theta, responses, self.pivoted)

    def slack(self, b: np.ndarray, sigma2: float) -> tuple[float, float]:
        """How far below and above its own the exact log likelihood may be.

        `b` must be the coefficients' posterior mean, if they are integrated out.
        """
        roots, variance = self.responses.roots, self.theta[-2]
        residuals = self.responses.scaled - roots * (self.inputs.design @ b)
        residuals -= self._knots_given(b, 0.0) @ self._kept[0][1]
        residuals -= roots * self._intercepts(residuals)
        of_fit = variance * self.pivoted.spread(roots * residuals) ** 2 / sigma2
        return variance * float(roots**2 @ self.pivoted.left) / 2, of_fit / 2

    def finer(self) -> "PivotedFactor | DenseFactor | None":
        """None, if only rounding is left."""
        inputs, found, scales = (
            self.inputs,
            self.pivoted,
            np.sqrt(self.theta[-2] * self.inputs.precisions),
        )
        has_dense = len(scales) <= MOST_DENSE_ROWS
        most = int(_MOST_SHARE * len(scales)) if has_dense else 2 * MOST_EXACT_RANK
        more = pivoted(
            inputs.points, self.theta[:-2], scales, found.spread(scales) / _FINER, most, found
        )
        if len(more.pivots) > len(found.pivots):
            return PivotedFactor(inputs, self.theta, self.responses, more)
        return DenseFactor(inputs, self.theta, self.responses) if has_dense else None

    def cavities(self, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """As the dense factor's."""
        inputs, roots, features = self.inputs, self.responses.roots, self.pivoted.features
        means = inputs.design @ b + self._knots_given(b, 0.0) @ features
        means += self._intercepts(self.responses.scaled - roots * means)
        variances = np.zeros(len(roots))
        if inputs.has_clusters:
            shrinkage = self._shrinkage[inputs.clusters]
            features = features - shrinkage * self._sums[inputs.clusters, : self.rank].T
            variances = variances + shrinkage
        whitened = linalg.solve_triangular(self._lower, features, lower=True, check_finite=False)
        variances = variances + np.einsum("ij,ij->j", whitened, whitened)
        others = np.maximum(1 - roots**2 * variances, 1e-12)
        means = (means - variances * roots * self.responses.scaled) / others
        return means, variances / others + self.theta[-2] * self.pivoted.left

    def conditional(self, b: np.ndarray) -> "PivotedConditional":
        found, rates = self.pivoted, self.theta[:-2]
        packed = np.tril(self._lower, -1) + np.triu(found.features[:, found.pivots])
        given = self.inputs.points[found.pivots], rates, float(self.theta[-2])
        return PivotedConditional(
            *given, self._knots_given(b, 0.0), packed, self._lower.diagonal().copy()
        )

    def _intercepts(self, residuals: np.ndarray) -> np.ndarray | float:
        """Their means at each row, given what the rest leaves of the scaled responses."""
        if not self.inputs.has_clusters:
            return 0.0
        clusters = self.inputs.clusters
        return (self._shrinkage * np.bincount(clusters, self.responses.roots * residuals))[clusters]


@dataclass(frozen=True)
class PivotedConditional:
    """h given the responses and b, for a sigma2 of 1. It keeps nothing for each row.

    The upper triangle of `packed` is the pivots' features. Below it, and in `diagonal`, is the root
    of the precision of the features' coefficients, whose mean is `centre`.
    """

    points: np.ndarray
    rates: np.ndarray
    variance: float
    centre: np.ndarray
    packed: np.ndarray
    diagonal: np.ndarray

    def features(self, points: np.ndarray) -> np.ndarray:
        across = kernel(self.points, points, self.rates)
        return linalg.solve_triangular(self.packed, across, trans=1, check_finite=False)

    def whitened(self, features: np.ndarray) -> np.ndarray:
        """Their product with their transpose is what the data leave of the features' covariance."""
        lower = self.packed.copy()
        np.fill_diagonal(lower, self.diagonal)
        return linalg.solve_triangular(lower, features, lower=True, check_finite=False)

    def marginal(self, points: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """(draws, points), right for each point alone. `noise` is (draws, 1), with sigma's sd."""
        features = self.features(points)
        variances = self.variance * Pivoted.after(features).left + np.square(
            self.whitened(features)
        ).sum(axis=0)
        return self.centre @ features + noise * np.sqrt(variances)

    def joint(
        self, points: np.ndarray, sigma: float, count: int, rng: np.random.Generator
    ) -> np.ndarray:
        """(count, points). The data say nothing of what the pivots leave, so it has its prior."""
        lower, features = self.packed.copy(), self.features(points)
        np.fill_diagonal(lower, self.diagonal)
        noise = linalg.solve_triangular(
            lower, rng.standard_normal((len(lower), count)), trans=1, lower=True, check_finite=False
        )
        most = len(lower) + min(len(points), MOST_DENSE_ROWS)
        rest = pivoted(
            points,
            self.rates,
            np.ones(len(points)),
            _LEFT_SD * len(points),
            most,
            Pivoted.after(features),
        ).features[len(lower) :]
        left = sigma * math.sqrt(self.variance) * rng.standard_normal((count, len(rest))) @ rest
        return (self.centre + sigma * noise.T) @ features + left
