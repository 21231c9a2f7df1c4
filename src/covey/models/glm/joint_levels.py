"""The coordinates of one wide factor, for a family with parameters of its own.

So many rows settle those closely, so their axes need no warp.
"""

from typing import NamedTuple

import numpy as np

from covey.backends.dispatch import Likelihood
from covey.fixed_effects.extras import Extras
from covey.fixed_effects.joint_newton import JointSearch
from covey.fixed_effects.laplace import Joint, Laplace
from covey.fixed_effects.newton import ModeSearch
from covey.fixed_effects.scale import Scale
from covey.models.glm.levels import LevelPosterior
from covey.models.glm.posterior import Parts


class _Unpacked(NamedTuple):
    """`jacobian` is a log. The last two are the warp's."""

    warped: np.ndarray
    axes: np.ndarray
    jacobian: np.ndarray
    slopes: np.ndarray
    curvatures: np.ndarray


class JointLevelPosterior(LevelPosterior):
    """A point ends with a coordinate for each of those parameters.

    After their warp, the others are stretched and shifted as those make the coefficients.
    """

    def __init__(self, search: ModeSearch, laplace: Laplace, entry: int) -> None:
        super().__init__(search, laplace, entry)
        model, self._width, self._origin = search.model, self.dimension, laplace.axes
        self._extras = model.extras or Extras(model.original, model.scale_priors)
        joint = laplace.joint or Joint(np.array([[laplace.axis_sd]]), np.zeros((1, self._width)))
        self._root, self._drift = joint.root, self._unplaced(joint.root.T @ joint.drift)
        if model.scale:
            self.likelihood = _Scaled(self.likelihood, model.scale)
            self._origin = np.array([laplace.axis])
            self._growth = model.scale.prior.log_scale_slope(self._origin) * laplace.axis_sd
        elif isinstance(search, JointSearch):
            self._growth = -0.5 * search.log_ratios(laplace, laplace.axes + joint.root.T)
        self.dimension = model.dimension

    def parameters(self, points: np.ndarray) -> np.ndarray:
        found = self._unpack(points)
        return self._extras.parameters(self._placed(found.warped), found.axes)

    def points_of(self, parameters: np.ndarray) -> np.ndarray:
        coefficients, axes = self._extras.split(parameters)
        own = np.linalg.solve(self._root, (axes - self._origin).T).T
        warped = self._unplaced(coefficients - self.laplace.centre) - own @ self._drift
        return np.hstack([self._warp.inverse(warped * np.exp(-own @ self._growth)[:, None]), own])

    def parts(self, points: np.ndarray) -> Parts:
        placed = self._placed((found := self._unpack(points)).warped)
        rest = self._log_prior(found.warped, placed) + self._extras.log_prior(found.axes, placed)
        arguments = np.hstack([placed, self._extras.arguments(found.axes)])
        return arguments, np.ones(len(points)), rest + found.jacobian

    def with_gradient(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        warped, axes, jacobian, slopes, curvatures = self._unpack(points)
        placed, extras, width = self._placed(warped), self._extras, self._width
        fits, along = self.likelihood.values_and_gradients(
            np.hstack([placed, extras.arguments(axes)])
        )
        on_axes, pulls = extras.prior_slopes(axes, placed)
        log_prior, gradients = self._with_prior(warped, placed, along[:, :width] + pulls)
        last = (on_axes + extras.pulled_back(axes, along[:, width:])) @ self._root
        stretching = np.einsum("ij,ij->i", gradients, warped - points[:, width:] @ self._drift)
        last += gradients @ self._drift.T + np.outer(stretching + width, self._growth)
        gradients *= np.exp(points[:, width:] @ self._growth)[:, None]
        values = fits + log_prior + extras.log_prior(axes, placed) + jacobian
        return values, np.hstack([self._through_warp(gradients, slopes, curvatures), last])

    def _unpack(self, points: np.ndarray) -> _Unpacked:
        warped, slopes, curvatures = self._warp(points[:, : self._width])
        own = points[:, self._width :]
        warped *= np.exp(logs := own @ self._growth)[:, None]
        warped += own @ self._drift
        jacobian = np.log(slopes).sum(axis=1) + self._width * logs
        return _Unpacked(warped, self._origin + own @ self._root.T, jacobian, slopes, curvatures)


class _Scaled:
    """The whole likelihood of a family with a dispersion, which takes its parameter's log last."""

    def __init__(self, likelihood: Likelihood, scale: Scale) -> None:
        self._likelihood, self._scale = likelihood, scale
        self.name, self.cost = likelihood.name, likelihood.cost

    def values(self, coefficients: np.ndarray) -> np.ndarray:
        scale = np.exp(coefficients[:, -1] / self._scale.parameter.power)
        return self._likelihood.values(coefficients[:, :-1]) / scale**2 + self._scale.normaliser(
            scale
        )

    def values_and_gradients(self, coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        own, power = self._scale, self._scale.parameter.power
        scale = np.exp(coefficients[:, -1] / power)
        fits, slopes = self._likelihood.values_and_gradients(coefficients[:, :-1])
        last = (own.rows * own.dispersion.slope(scale) - 2 * fits / scale**2) / power
        return fits / scale**2 + own.normaliser(scale), np.column_stack(
            [slopes / scale[:, None] ** 2, last]
        )
