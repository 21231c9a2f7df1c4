"""A GLM's posterior as a target for the samplers, in coordinates that are near standard normal."""

import copy
from dataclasses import replace
from typing import Self

import numpy as np

from covey.backends.dispatch import Likelihood
from covey.fixed_effects.laplace import Laplace
from covey.fixed_effects.model import Glm
from covey.priors.coefficients import NormalPrior
from covey.sampling.location_scale import LocationScale
from covey.sampling.warp import Warp

# The likelihood's arguments, the precisions that it is multiplied by, and the rest of the density.
Parts = tuple[np.ndarray, np.ndarray, np.ndarray]


class Whitened:
    """A likelihood as a function of the z of `Laplace`, followed by any extras."""

    def __init__(self, likelihood: Likelihood, laplace: Laplace) -> None:
        self._likelihood, self._laplace, self._width = likelihood, laplace, len(laplace.centre)
        self.name, self.cost = likelihood.name, likelihood.cost + laplace.basis.size

    def values(self, z: np.ndarray) -> np.ndarray:
        return self._likelihood.values(self._arguments(z))

    def values_and_gradients(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        fits, slopes = self._likelihood.values_and_gradients(self._arguments(z))
        slopes[:, : self._width] = slopes[:, : self._width] @ self._laplace.basis
        return fits, slopes

    def _arguments(self, z: np.ndarray) -> np.ndarray:
        own = self._laplace.coefficients(z[:, : self._width])
        return np.hstack([own, z[:, self._width :]]) if len(self._laplace.extras) else own


class Posterior:
    """For families with no scale parameter. A point is the z of `Laplace`."""

    def __init__(self, likelihood: Likelihood, laplace: Laplace, prior: NormalPrior) -> None:
        self.likelihood: Likelihood = Whitened(likelihood, laplace)
        self.prior = prior
        assert laplace.sums is None, "The prior is read from a diagonalised basis."
        self.laplace, self.dimension, self.cost = laplace, len(laplace.centre), self.likelihood.cost

    def with_likelihood(self, in_z: Likelihood) -> Self:
        other = copy.copy(self)
        other.likelihood, other.cost = in_z, in_z.cost
        return other

    def rigid(self) -> Self:
        """Under a shaped prior: with z linear in a point, whatever the scale or the extras."""
        other, ones = copy.copy(self), np.ones(len(self.laplace.centre))
        other.laplace = replace(self.laplace, prior_precision=ones, data_precision=0 * ones)
        return other

    @property
    def directions(self) -> np.ndarray:
        directions, width = np.eye(self.dimension), len(self.laplace.centre)
        directions[:width, :width] = self.laplace.basis
        return directions

    def parameters(self, points: np.ndarray) -> np.ndarray:
        return self.laplace.coefficients(points)

    def points_of(self, parameters: np.ndarray) -> np.ndarray:
        return np.linalg.solve(self.laplace.basis, (parameters - self.laplace.centre).T).T

    def straightened(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The points' z, and its slope in each of their first coordinates."""
        return points, np.ones(points.shape)

    def parts(self, points: np.ndarray) -> Parts:
        return points, np.ones(len(points)), self.log_prior(points)

    def log_density(self, points: np.ndarray) -> np.ndarray:
        arguments, precisions, rest = self.parts(points)
        return self.likelihood.values(arguments) * precisions + rest

    def with_gradient(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        fits, slopes = self.likelihood.values_and_gradients(points)
        return fits + self.log_prior(points), slopes + self.prior_slope(points)

    def log_prior(self, z: np.ndarray) -> np.ndarray:
        if self.prior.shaped:
            return self.prior.exact_log_density(self.laplace.coefficients(z))
        return z @ self.laplace.prior_slope - 0.5 * np.square(z) @ self.laplace.prior_precision

    def prior_slope(self, z: np.ndarray) -> np.ndarray:
        if self.prior.shaped:
            return self.prior.exact_slope(self.laplace.coefficients(z)) @ self.laplace.basis
        return self.laplace.prior_slope - z * self.laplace.prior_precision


class ScaledPosterior(Posterior):
    """A point's last coordinate is the scale, standardised on its prior's axis.

    The others are z, standardised by its approximate mean and sd at that scale, which straightens
    the funnel between them.
    """

    def __init__(self, likelihood: Likelihood, laplace: Laplace, model: Glm) -> None:
        super().__init__(likelihood, laplace, model.prior)
        assert model.scale is not None
        self.scale, self.dimension = model.scale, self.dimension + 1

    def parameters(self, points: np.ndarray) -> np.ndarray:
        _, scale, z, _ = self._unpack(points)
        return np.column_stack([self.laplace.coefficients(z), scale**self.scale.parameter.power])

    def points_of(self, parameters: np.ndarray) -> np.ndarray:
        scale = parameters[:, -1] ** (1 / self.scale.parameter.power)
        means, sds = self._conditional(scale)
        last = (self.scale.prior.axis(scale) - self.laplace.axis) / self.laplace.axis_sd
        return np.column_stack([(super().points_of(parameters[:, :-1]) - means) / sds, last])

    def shape_of(self, z: LocationScale, axis: float, axis_sd: float) -> LocationScale:
        """About the shape, in these coordinates, of a region given in z and on the scale's axis."""
        means, sds = self._conditional(self.scale.prior.scale(np.array([axis])))
        root = np.eye(self.dimension) * axis_sd / self.laplace.axis_sd
        root[:-1, :-1] = z.root / sds.T
        last = (axis - self.laplace.axis) / self.laplace.axis_sd
        return LocationScale(np.append((z.centre - means) / sds, last), root)

    def straightened(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._unpack(points)[2:]

    def parts(self, points: np.ndarray) -> Parts:
        axis, scale, z, sds = self._unpack(points)
        return z, scale**-2.0, self._rest(axis, scale, z, sds)

    def with_gradient(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        (axis, scale, z, sds), prior = self._unpack(points), self.scale.prior
        fits, slopes = self.likelihood.values_and_gradients(z)
        z_slopes = slopes / scale[:, None] ** 2 + self.prior_slope(z)
        scale_slopes = self.scale.rows * self.scale.dispersion.slope(scale) - 2 * fits / scale**2
        ratio = np.square(self.laplace.scale / scale)
        scale_slopes -= 2 * self.laplace.log_ratio_slope(ratio, points[:, :-1], z_slopes)
        axis_slopes = scale_slopes * prior.log_scale_slope(axis) + prior.log_density_slope(axis)
        gradients = np.column_stack([z_slopes * sds, axis_slopes * self.laplace.axis_sd])
        return fits / scale**2 + self._rest(axis, scale, z, sds), gradients

    def _conditional(self, scale: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.laplace.conditional(np.square(self.laplace.scale / scale))

    def _unpack(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        axis = self.laplace.axis + self.laplace.axis_sd * points[:, -1]
        scale = self.scale.prior.scale(axis)
        means, sds = self._conditional(scale)
        return axis, scale, means + sds * points[:, :-1], sds

    def _rest(
        self, axis: np.ndarray, scale: np.ndarray, z: np.ndarray, sds: np.ndarray
    ) -> np.ndarray:
        scale_terms = self.scale.normaliser(scale) + self.scale.prior.log_density(axis)
        return scale_terms + self.log_prior(z) + np.log(sds).sum(axis=1)


class Warped(Posterior):
    """A posterior whose z is `centre + root @ y`, where the first of y come through any `warp`."""

    def __init__(
        self, inner: Posterior, centre: np.ndarray, root: np.ndarray, warp: Warp | None
    ) -> None:
        self.inner, self.warp, self.laplace = inner, warp, inner.laplace
        self.likelihood, self.dimension = inner.likelihood, inner.dimension
        self._shape, self.cost = LocationScale.standard(inner.dimension), inner.cost + root.size
        self._shape.centre[: len(root)], self._shape.root[: len(root), : len(root)] = centre, root

    def with_likelihood(self, in_z: Likelihood) -> Self:
        other = super().with_likelihood(in_z)
        other.inner = self.inner.with_likelihood(in_z)
        return other

    def without_warp(self) -> Self:
        other = copy.copy(self)
        other.warp = None
        return other

    @property
    def directions(self) -> np.ndarray:
        return self.inner.directions @ self._shape.root

    def parameters(self, points: np.ndarray) -> np.ndarray:
        return self.inner.parameters(self._unwarped(points)[0])

    def points_of(self, parameters: np.ndarray) -> np.ndarray:
        return self.bent(self.inner.points_of(parameters))

    def unbent(self, points: np.ndarray) -> np.ndarray:
        return self._unwarped(points)[0]

    def bent(self, inner: np.ndarray) -> np.ndarray:
        points = self._shape.standardise(inner)
        return self.warp.inverse(points) if self.warp else points

    def parts(self, points: np.ndarray) -> Parts:
        inner, slopes, _ = self._unwarped(points)
        arguments, precisions, rest = self.inner.parts(inner)
        return arguments, precisions, rest + np.log(slopes).sum(axis=1)

    def with_gradient(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        inner, slopes, curvatures = self._unwarped(points)
        values, gradients = self.inner.with_gradient(inner)
        gradients, own = gradients @ self._shape.root, slice(slopes.shape[1])
        gradients[:, own] = gradients[:, own] * slopes + curvatures / slopes
        return values + np.log(slopes).sum(axis=1), gradients

    def _unwarped(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        none = points[:, :0]
        points, slopes, curvatures = self.warp(points) if self.warp else (points, none, none)
        return self._shape.place(points), slopes, curvatures
