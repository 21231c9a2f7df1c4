"""Some components, the fixed effects and the family's parameters as a target, given the rest.

A point is the z of a `Whitening`, and then the axes of the variances, of the family and of any
bent coefficients. The density has the true likelihood and the map's Jacobian, so poor sites cost
time and never accuracy.
"""

import copy
from collections.abc import Sequence
from typing import Self

import numpy as np

from covey.models.glm.mixed.model import Population
from covey.models.glm.mixed.variances import Matrices, SdAxes, is_folded
from covey.models.glm.mixed.whitening import Whitening


class Block:
    """It needs its `knees` set, and then to be `given` the particles."""

    def __init__(self, whitening: Whitening, numbers: Sequence[int]) -> None:
        self.whitening, self.model = whitening, (model := whitening.model)
        self.variances, whole = whitening.variances, model.variances
        sds = np.cumsum([0, *(len(own.sd_names) for own in whole.components)])
        cors = sds[-1] + np.cumsum([0, *(len(own.cor_names) for own in whole.components)])
        # Where its variances' values are among the model's.
        self.places = np.concatenate(
            [np.arange(*firsts[at : at + 2]) for firsts in (sds, cors) for at in numbers]
        )
        first, last = whitening.size, whitening.size + self.variances.dimension
        self.sds = slice(first, first + self.variances.sds)
        self.cors = slice(self.sds.stop, last)
        self.axes = slice(last, last + (len(model.extras.start) if model.extras else 0))
        self.dimension = self.axes.stop + model.bent.count
        # Where the bent coefficients are in a point, and among the effects.
        self._bent_axes = slice(self.axes.stop, None)
        self._bent_effects = slice(model.random + model.unbent, model.size)
        self.folded = first + np.flatnonzero([*map(is_folded, self.variances.sd_priors)])
        self.cost = model.likelihood.cost + 3 * whitening.cost

    def set_knees(self, axes: np.ndarray) -> None:
        """Each at the standard error of a typical effect, at these axes of the family."""
        multiplier = self.whitening.sites.multipliers(self.model.arguments(axes[None]))
        knees = (multiplier * self.whitening.information()) ** -0.5
        self.sd_axes = SdAxes(self.variances.sd_priors, knees)

    def given(self, population: Population) -> Self:
        other = copy.copy(self)
        other.particles, other.pulls = population, self.whitening.pulls(population.effects)
        return other

    particles: Population
    pulls: np.ndarray

    def tails(self) -> np.ndarray:
        return self.tails_of(self.particles)

    def tails_of(self, population: Population) -> np.ndarray:
        """Its points, less their z."""
        values = population.values[:, self.places]
        values[:, : self.variances.sds] = self.sd_axes.axes_of(values[:, : self.variances.sds])
        bent = self.model.bent.axes_of(population.effects[:, self._bent_effects])
        return np.hstack([values, population.axes, bent])

    def points(self) -> np.ndarray:
        effects = np.ascontiguousarray(self.particles.effects)
        points = np.hstack([np.empty((len(effects), self.whitening.size)), self.tails()])
        inputs = self.matrices(points[:, self.sds.start :])[0].precisions
        self.whitening.place(inputs, self._held(points)[1], points, effects, is_inverse=True)
        return points

    def population(self, points: np.ndarray) -> Population:
        matrices, (effects, pulls) = (
            self.matrices(points[:, self.sds.start :])[0],
            self._held(points),
        )
        self.whitening.place(matrices.precisions, pulls, points, effects)
        values = np.resize(self.particles.values, (len(points), self.model.variances.dimension))
        values[:, self.places] = np.hstack([matrices.parameters[0], points[:, self.cors]])
        return Population(effects, values, points[:, self.axes].copy())

    def parameters(self, points: np.ndarray) -> np.ndarray:
        return self.model.draws_of(self.population(points))

    def is_mirrored(self, tails: np.ndarray) -> np.ndarray:
        """Whether some sd's axis is on the negative side of its fold."""
        return tails[:, self.folded - self.sds.start].min(axis=1, initial=0) < 0

    def variances_at(self, tails: np.ndarray) -> tuple[Matrices, np.ndarray, np.ndarray]:
        """As `matrices`, and then their prior with the effects' normalising constant."""
        matrices, arguments = self.matrices(tails)
        of_sds = self.sd_axes.log_prior(tails[:, : self.variances.sds], matrices.parameters[0])
        return matrices, arguments, matrices.log_density() + of_sds

    def matrices(self, tails: np.ndarray) -> tuple[Matrices, np.ndarray]:
        """With the sites' multiplier after the precisions; and the family's arguments."""
        own = self.variances
        matrices = own.at(self.sd_axes.sds(tails[:, : own.sds]), tails[:, own.sds : own.dimension])
        arguments = self.model.arguments(tails[:, own.dimension : self.axes.stop - self.sds.start])
        matrices.precisions[:, -1] = self.whitening.sites.multipliers(arguments)
        return matrices, arguments

    def log_density(self, points: np.ndarray) -> np.ndarray:
        return self.with_gradient(points)[0]

    def with_gradient(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        model, whitening, (effects, pulls) = self.model, self.whitening, self._held(points)
        matrices, arguments, rest = self.variances_at(points[:, self.sds.start :])
        inputs, sds, axes = matrices.precisions, matrices.parameters[0], points[:, self.axes]
        placed = whitening.place(inputs, pulls, points, effects, for_gradient=True)
        values, scores, in_arguments, on_axes = model.with_slopes(effects, axes, arguments)
        values += placed[:, 0] + rest
        gradients = np.empty(points.shape)
        in_inputs, in_pulls = whitening.pull_back(pulls, scores, gradients)
        gradients[:, self.sds.start : self.cors.stop] = matrices.pulled_back(in_inputs)
        on_sds = self.sd_axes.pulled_back(points[:, self.sds], sds, gradients[:, self.sds])
        gradients[:, self.sds] = on_sds
        if model.extras:
            in_arguments[:, 0] += in_inputs[:, -1] * whitening.sites.multiplier_slopes(
                inputs[:, -1]
            )
            gradients[:, self.axes] = on_axes + model.extras.pulled_back(axes, in_arguments)
        if model.bent.count:
            in_z = scores[:, self._bent_effects] + in_pulls @ whitening.bent_pulls.T
            jacobians, gradients[:, self._bent_axes] = model.bent.pulled_back(
                points[:, self._bent_axes], in_z
            )
            values += jacobians
        return values, gradients

    def _held(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Room for the effects, with those in place that are not whitened here; and their pulls."""
        has_others = len(self.whitening.others) > 0
        shape = len(points), self.model.size
        effects = self.particles.effects.copy() if has_others else np.empty(shape)
        if not self.model.bent.count:
            return effects, self.pulls
        effects[:, self._bent_effects] = z = self.model.bent.z_at(points[:, self._bent_axes])
        return effects, z @ self.whitening.bent_pulls + (self.pulls if has_others else 0)
