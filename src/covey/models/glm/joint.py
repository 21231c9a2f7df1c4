"""The posterior of a GLM whose rows take extra parameters, such as theta."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from covey.backends.dispatch import Likelihood
from covey.fixed_effects.laplace import Laplace
from covey.fixed_effects.model import Glm
from covey.fixed_effects.newton import ModeSearch
from covey.models.glm.modes import NEGLIGIBLE
from covey.models.glm.posterior import Parts, Posterior
from covey.sampling.location_scale import LocationScale
from covey.sampling.warp import piecewise_linear

# On the extras' axes, how far to each side of their priors' middles rival modes are sought from.
_RIVAL_STARTS = (-5.0, 2.0)


class _Unpacked(NamedTuple):
    """The likelihood's `arguments` are z and the extras; `rest` is all of the density but that.

    By point and extra: the slopes in its coordinate of the extra, of the log `ratio` of the data's
    precision to its own at the mode, and of the extra's prior and Jacobian.
    """

    arguments: np.ndarray
    rest: np.ndarray
    sds: np.ndarray
    ratio: np.ndarray
    extra_slopes: np.ndarray
    ratio_slopes: np.ndarray
    own_slopes: np.ndarray


class JointPosterior(Posterior):
    """A point ends with a coordinate for each extra, in which its marginal is near normal.

    The others are z, standardised by its approximate mean and sd at those extras.
    """

    def __init__(self, model: Glm, likelihood: Likelihood, laplace: Laplace) -> None:
        super().__init__(likelihood, laplace)
        self._width, self.dimension = self.dimension, model.dimension
        powers = [parameter.power for parameter in model.outcome.family.parameters]
        self._extras = list(zip(powers, model.scale_priors, laplace.marginals, strict=True))

    def parameters(self, points: np.ndarray) -> np.ndarray:
        z, extras = np.split(self._unpack(points).arguments, [self._width], axis=1)
        return np.hstack([self.laplace.coefficients(z), np.exp(extras)])

    def points_of(self, parameters: np.ndarray) -> np.ndarray:
        points, width = np.zeros(parameters.shape), self._width
        for at, (power, prior, marginal) in enumerate(self._extras, start=width):
            points[:, at] = marginal.warp.inverse(prior.axis(parameters[:, [at]] ** (1 / power)))[
                :, 0
            ]
        means, sds = self.laplace.conditional(self._unpack(points).ratio)
        points[:, :width] = (super().points_of(parameters[:, :width]) - means) / sds
        return points

    def parts(self, points: np.ndarray) -> Parts:
        found = self._unpack(points)
        return found.arguments, np.ones(len(points)), found.rest

    def with_gradient(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        found, width = self._unpack(points), self._width
        fits, slopes = self.likelihood.values_and_gradients(found.arguments)
        z_slopes = slopes[:, :width] + self.prior_slope(found.arguments[:, :width])
        by_ratio = self.laplace.log_ratio_slope(found.ratio, points[:, :width], z_slopes)
        last = slopes[:, width:] * found.extra_slopes + by_ratio[:, None] * found.ratio_slopes
        return fits + found.rest, np.hstack([z_slopes * found.sds, last + found.own_slopes])

    def _unpack(self, points: np.ndarray) -> _Unpacked:
        arguments, width = np.empty(points.shape), self._width
        rest, log_ratio = np.zeros((2, len(points)))
        slopes = np.empty((3, len(points), len(self._extras)))
        for at, (power, prior, marginal) in enumerate(self._extras):
            axis, stretch, curvature = np.array(marginal.warp(points[:, [width + at]]))[:, :, 0]
            own, slopes[1, :, at] = piecewise_linear(points[:, width + at], marginal.log_ratios)
            arguments[:, width + at] = power * np.log(prior.scale(axis))
            rest, log_ratio = rest + prior.log_density(axis) + np.log(stretch), log_ratio + own
            slopes[0, :, at] = power * prior.log_scale_slope(axis) * stretch
            slopes[2, :, at] = prior.log_density_slope(axis) * stretch + curvature / stretch
        means, sds = self.laplace.conditional(ratio := np.exp(log_ratio))
        z = arguments[:, :width] = means + sds * points[:, :width]
        rest += self.log_prior(z) + np.log(sds).sum(axis=1)
        return _Unpacked(arguments, rest, sds, ratio, *slopes)


def joint_posterior(
    search: ModeSearch, first: Laplace
) -> tuple[JointPosterior, list[LocationScale]]:
    """About its best mode; and, unless that is all, the shape of each.

    If an explicit prior and the data conflict, a second mode lets an extra absorb the data.
    """
    model, modes = search.model, [first]
    if not model.prior.is_default:
        powers = np.array([parameter.power for parameter in model.outcome.family.parameters])
        for shift in _RIVAL_STARTS:
            start = replace(first, extras=model.first_extras + powers * shift)
            modes.append(search.mode(search.mode(start, holds_extras=True)))
    masses = np.fmax([_log_mass(model, mode) for mode in modes], -np.inf)
    posterior = JointPosterior(model, search.likelihood, modes[int(masses.argmax())])
    shapes = [LocationScale.standard(model.dimension)]
    for mode, mass in zip(modes, masses, strict=True):
        if mass > masses.max() - NEGLIGIBLE and mode is not posterior.laplace:
            steps = np.eye(model.dimension + 1, model.dimension, -1)
            own = JointPosterior(model, search.likelihood, mode).parameters(steps)
            centre, *others = posterior.points_of(own)
            if np.linalg.norm(centre) > 1:
                shapes.append(LocationScale(centre, (np.array(others) - centre).T))
    return posterior, shapes if len(shapes) > 1 else []


def _log_mass(model: Glm, mode: Laplace) -> float:
    total = mode.fit + model.prior.log_density(mode.centre) + np.log(mode.prior_precision).sum() / 2
    for prior, marginal in zip(model.scale_priors, mode.marginals, strict=True):
        axis, stretch, _ = marginal.warp(np.zeros((1, 1)))
        total += (prior.log_density(axis) + np.log(stretch)).item()
    return float(total)
