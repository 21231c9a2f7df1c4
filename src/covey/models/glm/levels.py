"""The posterior of a GLM that is mostly one factor, at a cost that follows its terms.

Given the other coefficients, the factor's levels share no rows. So each takes one coordinate,
warped to its own skew, and only the others need a dense basis. It is only a change of coordinates.
"""

import numpy as np
from scipy import linalg

from covey.fixed_effects.laplace import Laplace
from covey.fixed_effects.model import Glm
from covey.fixed_effects.newton import ModeSearch
from covey.models.glm.posterior import Parts, Posterior
from covey.models.glm.skew import excess_slopes, warp_of

_LEAST_LEVELS = 100
# As a share of the geometric mean of two diagonal entries, what rounding can leave between them.
_ROUNDING = 1e-13


def widest_factor(model: Glm) -> int | None:
    """Its entry among the codes, if it has most of the columns, and too many to thin the rows."""
    matrix, (rows, width) = model.matrix, model.matrix.shape
    if model.outcome.family.has_plateau or matrix.is_dense:
        return None
    if width < _LEAST_LEVELS or width**3 < 2 * rows**1.5:
        return None
    spans = matrix.codes.max(axis=0) - matrix.codes.min(axis=0) + 1
    return int(spans.argmax()) if 0.7 * width < spans.max() < width else None


class LevelPosterior(Posterior):
    """A point has a coordinate for each of the factor's columns, and then those of the others."""

    def __init__(self, search: ModeSearch, laplace: Laplace, entry: int) -> None:
        model, likelihood, workers = search.model, search.likelihood, search.workers
        matrix, prior = model.matrix, model.prior
        self.likelihood, self.laplace, self.dimension = likelihood, laplace, matrix.width
        self.prior = prior
        codes, values = matrix.codes[:, entry], matrix.values[:, entry]
        self._own = own = slice(codes.min(), codes.max() + 1)
        self._others = others = np.delete(np.arange(matrix.width), own)
        self._count = count = own.stop - own.start
        self.cost = likelihood.cost + 3 * matrix.width * len(others)
        # How all the coefficients follow the others' coordinates, under the normal approximation.
        self._across = laplace.basis @ np.linalg.qr(laplace.basis[others].T)[0]
        eta = matrix.times(laplace.centre) + model.outcome.shift
        curvatures, owners = model.outcome.derivatives(eta, *laplace.values)[1], codes - own.start
        data = np.bincount(owners, curvatures * values**2, count)
        self._sds = (data / laplace.scale**2 + prior.precision.diagonal()[own]) ** -0.5
        slices = owners, values * self._sds[owners], count
        self._warp = warp_of(
            excess_slopes(model, laplace, slice(None), eta, curvatures, *slices, workers)
        )
        # Through the root, since the precision cancels beside a column that is far from zero.
        gap = prior.root @ (laplace.centre - prior.mean)
        pulls = prior.root.T @ np.column_stack([gap, rooted := prior.root @ self._across])
        self._prior_pull = np.append(pulls[own, 0] * self._sds, gap @ rooted)
        self._prior_border = np.vstack([pulls[own, 1:] * self._sds[:, None], rooted.T @ rooted])
        self._prior_own = prior.precision[own, own]
        self._split = _diagonal_and_rank_one(self._prior_own)

    @property
    def directions(self) -> np.ndarray:
        directions, width = np.eye(self.dimension), len(self._across)
        directions[:width, : self._count], directions[:width, self._count : width] = 0, self._across
        directions[self._own, : self._count] = np.diag(self._sds)
        return directions

    @property
    def doubtful_directions(self) -> np.ndarray:
        """All but those of the levels with most information, which are the nearest to normal."""
        levels = self._own.start + np.argsort(-self._sds)[:_LEAST_LEVELS]
        return self.directions[np.r_[levels, self._others, len(self._across) : self.dimension]]

    def parameters(self, points: np.ndarray) -> np.ndarray:
        return self._placed(self._warp(points)[0])

    def points_of(self, parameters: np.ndarray) -> np.ndarray:
        return self._warp.inverse(self._unplaced(parameters - self.laplace.centre))

    def parts(self, points: np.ndarray) -> Parts:
        warped, slopes, _ = self._warp(points)
        rest = self._log_prior(warped, placed := self._placed(warped)) + np.log(slopes).sum(axis=1)
        return placed, np.ones(len(points)), rest

    def with_gradient(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        warped, slopes, curvatures = self._warp(points)
        fits, along = self.likelihood.values_and_gradients(placed := self._placed(warped))
        log_prior, gradients = self._with_prior(warped, placed, along)
        return fits + log_prior + np.log(slopes).sum(axis=1), self._through_warp(
            gradients, slopes, curvatures
        )

    def _log_prior(self, warped: np.ndarray, placed: np.ndarray) -> np.ndarray:
        prior = self.prior
        return prior.exact_log_density(placed) if prior.shaped else self._prior_at(warped)[0]

    def _with_prior(
        self, warped: np.ndarray, placed: np.ndarray, along: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The log prior; and its gradient in `warped`, added to one `along` the coefficients."""
        if self.prior.shaped:
            log_prior, pulls = self.prior.exact_log_density(placed), np.zeros(1)
            along = along + self.prior.exact_slope(placed)
        else:
            log_prior, pulls = self._prior_at(warped)
        return log_prior, np.hstack([along[:, self._own] * self._sds, along @ self._across]) - pulls

    def _through_warp(
        self, gradients: np.ndarray, slopes: np.ndarray, curvatures: np.ndarray
    ) -> np.ndarray:
        gradients[:, : self._count] = gradients[:, : self._count] * slopes + curvatures / slopes
        return gradients

    def _unplaced(self, gaps: np.ndarray) -> np.ndarray:
        rest = linalg.solve(self._across[self._others], gaps[:, self._others].T).T
        return np.hstack(
            [(gaps[:, self._own] - rest @ self._across[self._own].T) / self._sds, rest]
        )

    def _placed(self, warped: np.ndarray) -> np.ndarray:
        coefficients = warped[:, self._count :] @ self._across.T
        coefficients += self.laplace.centre
        coefficients[:, self._own] += warped[:, : self._count] * self._sds
        return coefficients

    def _prior_at(self, warped: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The log prior up to a constant, and minus its gradient."""
        count, own = self._count, warped[:, : self._count] * self._sds
        if self._split is None:
            of_own = own @ self._prior_own
        else:
            diagonal, vector, sign = self._split
            of_own = own * diagonal + np.outer(own @ vector, sign * vector)
        pulls = warped[:, count:] @ self._prior_border.T + self._prior_pull
        pulls[:, :count] += of_own * self._sds
        pulls[:, count:] += warped[:, :count] @ self._prior_border[:count]
        return -0.5 * (np.einsum("ij,ij->i", pulls, warped) + warped @ self._prior_pull), pulls


def _diagonal_and_rank_one(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray, float] | None:
    """d, v and a sign that make it diag(d) + sign v v', as the usual priors' on a factor are."""
    off, diagonal = matrix - np.diag(matrix.diagonal()), matrix.diagonal()
    a, b, c = np.argsort(-np.abs(off).sum(axis=1))[:3]
    vector, sign = np.zeros(len(matrix)), float(np.sign(off[a, b] * off[a, c] * off[b, c]))
    if sign:
        first = (sign * off[a, b] * off[a, c] / off[b, c]) ** 0.5
        vector = sign * off[a] / first
        vector[a] = first
    errors = np.abs(off - sign * np.outer(vector, vector)) / np.sqrt(np.outer(diagonal, diagonal))
    np.fill_diagonal(errors, 0)
    return (diagonal - sign * vector**2, vector, sign) if errors.max() < _ROUNDING else None
