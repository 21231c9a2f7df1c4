"""The posterior of a GLM whose rows take extra parameters, such as theta or the cuts."""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from covey.fixed_effects.joint_newton import JointSearch
from covey.fixed_effects.laplace import Laplace
from covey.models.glm.posterior import Parts, Posterior
from covey.sampling.grid import Grid
from covey.sampling.warp import NODES, Warp, piecewise_linear

# In sds, where the marginal of an axis is tabulated. One with a smaller sd is about normal.
_PROFILE, _LEAST_SKEWED_SD = 2 * np.sinh(np.linspace(-3.4, 3.4, 32)), 0.05
# A prior with under this share of the precision has no say in how the extras spread z.
_WEAK = 0.03


class Axes(NamedTuple):
    """The extras' coordinates. `root` correlates them, and `warp` takes them to their axes.

    Between the two they are `at_mode` there, and move the coefficients by their `drift`.
    """

    root: np.ndarray
    warp: Warp
    at_mode: np.ndarray
    drift: np.ndarray

    @classmethod
    def of(cls, search: JointSearch, mode: Laplace) -> "Axes":
        assert mode.joint is not None
        covariance = mode.joint.root @ mode.joint.root.T
        sds = np.sqrt(covariance.diagonal())
        logs = np.tile(-0.5 * _PROFILE**2, (len(sds), 1))
        if len(skewed := np.flatnonzero(sds > _LEAST_SKEWED_SD)):
            logs[skewed] = _profiles(search, mode, covariance[skewed] / sds[skewed, None])
        warp = Warp.to(Grid(_PROFILE, logs)) if len(sds) else Warp(*np.zeros((2, 0, len(NODES))))
        warp = Warp(mode.axes[:, None] + sds[:, None] * warp.values, sds[:, None] * warp.slopes)
        at_mode = warp.inverse(mode.axes[None])[0].clip(-2, 2)
        return cls(mode.joint.root / sds[:, None], warp, at_mode, sds[:, None] * mode.joint.drift)


def _profiles(search: JointSearch, mode: Laplace, directions: np.ndarray) -> np.ndarray:
    """About the log marginal along each direction, with all else following as it does at first."""
    assert mode.joint is not None
    shifts = (directions[:, None] * _PROFILE[:, None]).reshape(-1, len(mode.axes))
    logs = search.log_densities(mode.centre + shifts @ mode.joint.drift, mode.axes + shifts)[0]
    if mode.sums is None:
        logs += mode.log_volume(np.exp(search.log_ratios(mode, mode.axes + shifts)))
    logs = np.fmax(logs, -1e300).reshape(len(directions), -1)
    return np.maximum(logs - logs.max(axis=1, keepdims=True), -700)


class _Unpacked(NamedTuple):
    """`jacobian` is a log. `ratio` is of the data's precision on z to its own at the mode.

    The rest are by point and axis: the warp's slope, the slope of that, and that of the log ratio.
    """

    z: np.ndarray
    axes: np.ndarray
    jacobian: np.ndarray
    sds: np.ndarray
    ratio: np.ndarray
    stretch: np.ndarray
    curvature: np.ndarray
    ratio_slopes: np.ndarray


class JointPosterior(Posterior):
    """A point ends with a coordinate for each extra, in which its marginal is near normal.

    The others are z, standardised by its approximate mean and sd at those extras.
    """

    def __init__(self, search: JointSearch, laplace: Laplace) -> None:
        super().__init__(search.likelihood, laplace, search.model.prior)
        self._width = self.dimension
        self.dimension = search.model.dimension
        self._extras = search.extras
        self._axes = axes = Axes.of(search, laplace)
        self._drift = np.linalg.solve(laplace.basis, axes.drift.T).T
        self._spread = laplace
        if laplace.prior_precision.max() < _WEAK and np.abs(laplace.prior_slope).max() < 10 * _WEAK:
            # One sd then serves for every z, which is several times quicker.
            none, whole = np.zeros(1), np.ones(1)
            self._spread = replace(
                laplace, prior_precision=none, data_precision=whole, prior_slope=none
            )
        self._log_ratios = np.zeros((0, len(NODES)))
        if self._extras.sets_precision:
            moved = np.tile(laplace.axes, (len(axes.root), len(NODES), 1))
            for at, values in enumerate(axes.warp.values):
                moved[at, :, at] = values
            self._log_ratios = search.log_ratios(laplace, np.vstack([*moved])).reshape(
                len(moved), -1
            )

    def rigid(self) -> Self:
        other = super().rigid()
        other._spread = other.laplace
        return other

    @property
    def directions(self) -> np.ndarray:
        directions, width = super().directions, self._width
        directions[:, width:] = (
            np.vstack([self._axes.drift.T, np.eye(len(self._drift))]) @ self._axes.root
        )
        return directions

    def parameters(self, points: np.ndarray) -> np.ndarray:
        found = self._unpack(points)
        return self._extras.parameters(self.laplace.coefficients(found.z), found.axes)

    def points_of(self, parameters: np.ndarray) -> np.ndarray:
        (coefficients, axes), points = self._extras.split(parameters), np.zeros(parameters.shape)
        points[:, self._width :] = np.linalg.solve(
            self._axes.root, self._axes.warp.inverse(axes).T
        ).T
        found = self._unpack(points)
        points[:, : self._width] = (super().points_of(coefficients) - found.z) / found.sds
        return points

    def straightened(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        found = self._unpack(points)
        return found.z, found.sds

    def parts(self, points: np.ndarray) -> Parts:
        found = self._unpack(points)
        arguments, rest = self._arguments_and_rest(found, self.laplace.coefficients(found.z))
        return arguments, np.ones(len(points)), rest

    def with_gradient(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        found, width, extras = self._unpack(points), self._width, self._extras
        coefficients = self.laplace.coefficients(found.z)
        arguments, rest = self._arguments_and_rest(found, coefficients)
        fits, slopes = self.likelihood.values_and_gradients(arguments)
        on_axes, pulls = extras.prior_slopes(found.axes, coefficients)
        on_axes += extras.pulled_back(found.axes, slopes[:, width:])
        in_z = slopes[:, :width] + self.prior_slope(found.z) + pulls @ self.laplace.basis
        last = on_axes * found.stretch + found.curvature / found.stretch + in_z @ self._drift.T
        if extras.sets_precision:
            by_ratio = self._spread.log_ratio_slope(found.ratio, points[:, :width], in_z)
            last += by_ratio[:, None] * found.ratio_slopes
        return fits + rest, np.hstack([in_z * found.sds, last @ self._axes.root])

    def _arguments_and_rest(
        self, found: _Unpacked, coefficients: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        log_prior = self.log_prior(found.z) + self._extras.log_prior(found.axes, coefficients)
        return np.hstack([found.z, self._extras.arguments(found.axes)]), log_prior + found.jacobian

    def _unpack(self, points: np.ndarray) -> _Unpacked:
        standard = points[:, self._width :] @ self._axes.root.T
        (axes, stretch, curvature), log_ratio = self._axes.warp(standard), np.zeros(len(points))
        slopes, z = np.zeros(standard.shape), (standard - self._axes.at_mode) @ self._drift
        for at, log_ratios in enumerate(self._log_ratios):
            own, slopes[:, at] = piecewise_linear(standard[:, at], log_ratios)
            log_ratio += own
        ratio = np.exp(log_ratio if self._extras.sets_precision else log_ratio[:1])
        means, sds = self._spread.conditional(ratio)
        z += means + sds * points[:, : self._width]
        jacobian = np.log(stretch).sum(axis=1) + self._width * np.log(sds).mean(axis=1)
        return _Unpacked(z, axes, jacobian, sds, ratio, stretch, curvature, slopes)
