"""The Gaussian identity model, where the coefficients integrate out and draws are independent."""

import functools
import math
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from covey.fixed_effects.laplace import Laplace
from covey.fixed_effects.model import Glm
from covey.fixed_effects.scale import Scale
from covey.runtime.workers import slices
from covey.sampling.grid import Grid

# The largest error in sigma's log density, far below any Monte Carlo error.
_TOLERANCE = 1e-4


@dataclass(frozen=True)
class LinearPosterior:
    """Coefficients are `prior mean + basis @ z`, where prior and data are both diagonal in z.

    At a sigma of `reference`, z has the prior precision `prior_share`, and the data say that
    `data_root * z` is `projected`, give or take 1.
    """

    model: Glm
    scale: Scale
    reference: float
    basis: np.ndarray
    prior_share: np.ndarray
    data_root: np.ndarray
    projected: np.ndarray

    @classmethod
    def of(cls, model: Glm) -> "LinearPosterior":
        qr, scale = model.qr, model.scale
        assert scale is not None
        spare = model.count - len(qr.pivots)
        guess = qr.residual / math.sqrt(spare) if spare > 0 else 0.0
        found = cls._about(model, scale, guess or float(scale.prior.quantile(np.array(0.6))))
        # The basis is accurate only for a sigma within some orders of magnitude of its reference.
        middle = float(scale.prior.scale(found.grid.quantile(np.array(0.5))))
        return found if 1e-2 < middle / found.reference < 1e2 else cls._about(model, scale, middle)

    @classmethod
    def _about(cls, model: Glm, scale: Scale, sigma: float) -> "LinearPosterior":
        """A QR before the SVD makes it blind to the sizes of the columns."""
        qr, prior = model.qr, model.prior
        rank, width = qr.factor.shape
        stacked = np.vstack([qr.factor / sigma, prior.root])
        orthogonal, factor = np.linalg.qr(stacked)
        left, values, right = np.linalg.svd(orthogonal[:rank])
        data_root, projected = np.zeros((2, width))
        data_root[:rank] = values
        projected[:rank] = (qr.response - qr.factor @ prior.mean) @ left / sigma
        basis = linalg.solve_triangular(factor, right.T)
        prior_share = np.square(prior.root @ basis).sum(axis=0)
        return cls(model, scale, sigma, basis, prior_share, data_root, projected)

    @functools.cached_property
    def grid(self) -> Grid:
        def log_marginal(sigma: np.ndarray) -> np.ndarray:
            ratio, precision = self._precision(sigma)
            misfit = (ratio * self.prior_share / precision) @ self.projected**2
            misfit += (self.model.qr.residual / sigma) ** 2
            return -0.5 * (misfit + np.log(precision).sum(axis=1))

        def in_blocks(sigma: np.ndarray) -> np.ndarray:
            return np.concatenate([log_marginal(sigma[part]) for part in slices(len(sigma), 1024)])

        return self.scale.grid(in_blocks, _TOLERANCE, dense=True)

    def laplace(self) -> Laplace:
        """The exact normal given the middle of sigma's marginal."""
        axis, axis_sd = self.grid.centre_and_spread()
        sigma = self.scale.prior.scale(np.array([axis]))
        ratio, precision = (values[0] for values in self._precision(sigma))
        z = ratio * self.data_root * self.projected / precision
        squares = np.square(self.projected - self.data_root * z).sum() * self.reference**2
        return Laplace(
            centre=self.model.prior.mean + self.basis @ z,
            basis=self.basis / np.sqrt(precision),
            prior_precision=self.prior_share / precision,
            data_precision=ratio * self.data_root**2 / precision,
            prior_slope=-self.prior_share * z / np.sqrt(precision),
            fit=-0.5 * (squares + self.model.qr.residual**2),
            scale=float(sigma[0]),
            axis=axis,
            axis_sd=axis_sd,
        )

    def draw_points(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Independent draws, in the coordinates of a `ScaledPosterior` on `laplace()`.

        Here those standardise the coefficients exactly.
        """
        centre, spread = self.grid.centre_and_spread()
        points = rng.standard_normal((count, len(self.basis) + 1))
        points[:, -1] = (self.grid.quantile(rng.random(count)) - centre) / spread
        return points

    def _precision(self, sigma: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        ratio = np.square(self.reference / sigma)[:, None]
        return ratio, self.prior_share + ratio * self.data_root**2
