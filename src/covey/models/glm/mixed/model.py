"""A mixed model with its priors settled: everything that defines the posterior.

A *draw* has the GLM's parameters, the values of its `Variances`, and then the levels' effects, of
the centred columns. Inside, the *effects* are the levels' and then the z of the GLM's `Laplace`.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from covey.backends.dispatch import Likelihood, cpu_likelihood
from covey.families.base import Outcome
from covey.fixed_effects.extras import Extras
from covey.fixed_effects.laplace import Laplace
from covey.fixed_effects.model import Glm
from covey.formula.components import Component
from covey.linalg.design_matrix import DesignMatrix
from covey.models.glm.mixed.bent_coefficients import BentCoefficients
from covey.models.glm.mixed.component_priors import effect_unit
from covey.models.glm.mixed.state import ComponentPrior
from covey.models.glm.mixed.variances import Variances
from covey.models.glm.posterior import Posterior
from covey.runtime.workers import Workers


@dataclass(frozen=True)
class Population:
    """Each array has a row for each particle. `axes` are those of the family's parameters."""

    effects: np.ndarray
    values: np.ndarray
    axes: np.ndarray

    def __getitem__(self, particles: np.ndarray | slice) -> "Population":
        return Population(self.effects[particles], self.values[particles], self.axes[particles])

    @classmethod
    def joined(cls, parts: Sequence["Population"]) -> "Population":
        return cls(*map(np.concatenate, zip(*(vars(own).values() for own in parts), strict=True)))


class MixedGlm:
    """`glm` has the fixed part, whose `laplace` only gives that part its coordinates."""

    def __init__(
        self,
        glm: Glm,
        laplace: Laplace,
        fixed: DesignMatrix,
        components: Sequence[Component],
        priors: Sequence[ComponentPrior],
        workers: Workers,
    ) -> None:
        self.glm, self.fixed, self.workers = glm, fixed, workers
        self.outcome: Outcome = glm.original
        levels = min((len(own.levels) for own in components if own.kind != "smooth"), default=10)
        self.bent = BentCoefficients(
            glm.prior, laplace, max(self.outcome.total() / levels, 1) ** 0.5
        )
        self.laplace, self.unbent = self.bent.laplace, fixed.width - self.bent.count
        self.components = [
            replace(own, values=own.values - prior.centres) if prior.centres.any() else own
            for own, prior in zip(components, priors, strict=True)
        ]
        self.variances = Variances(self.components, priors)
        self.firsts = np.cumsum([0, *(own.size for own in components)])
        self.random, self.size = int(self.firsts[-1]), int(self.firsts[-1]) + fixed.width
        self.matrix = _joined(self.components, fixed)
        self.extras = Extras(self.outcome, glm.scale_priors) if glm.scale else glm.extras
        self.count, self.unit = self.outcome.total(), effect_unit(self.outcome)

    @functools.cached_property
    def likelihood(self) -> Likelihood:
        return cpu_likelihood(self.matrix, self.outcome.packed(), self.workers)

    @functools.cached_property
    def _fixed_prior(self) -> Posterior:
        return Posterior(self.likelihood, self.laplace, self.glm.prior)

    def arguments(self, axes: np.ndarray) -> np.ndarray:
        """The family's parameters as the rows take them, with any precision's log first."""
        return self.extras.arguments(axes) if self.extras else axes

    def coefficients(self, effects: np.ndarray, arguments: np.ndarray | None = None) -> np.ndarray:
        """Of `matrix`, followed by any `arguments`."""
        fixed = self.laplace.coefficients(effects[:, self.random :])
        others = [] if arguments is None else [arguments]
        return np.concatenate([effects[:, : self.random], fixed, *others], axis=1)

    def with_slopes(
        self, effects: np.ndarray, axes: np.ndarray, arguments: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        """The log likelihood, with the priors of the coefficients and the family's parameters.

        Its slopes follow: in the effects, in the arguments, and what the prior adds on the axes.
        """
        scale, own, z = self.glm.scale, slice(self.random, self.size), effects[:, self.random :]
        coefficients = self.coefficients(effects, None if scale else arguments)
        values, slopes = self.likelihood.values_and_gradients(coefficients)
        in_arguments, on_axes = slopes[:, self.size :], axes
        if scale:
            power = scale.parameter.power
            sizes = np.exp(arguments[:, 0] / power)
            values, slopes = values / sizes**2, slopes / sizes[:, None] ** 2
            in_arguments = (self.count * scale.dispersion.slope(sizes) - 2 * values)[
                :, None
            ] / power
            values += scale.normaliser(sizes)
        if self.extras:
            values += self.extras.log_prior(axes, coefficients[:, own])
            on_axes, pulls = self.extras.prior_slopes(axes, coefficients[:, own])
            slopes[:, own] += pulls
        slopes[:, own] = slopes[:, own] @ self.laplace.basis + self._fixed_prior.prior_slope(z)
        return values + self._fixed_prior.log_prior(z), slopes, in_arguments, on_axes

    def draws_of(self, population: Population) -> np.ndarray:
        own = self.laplace.coefficients(population.effects[:, self.random :])
        own = self.extras.parameters(own, population.axes) if self.extras else own
        return np.hstack([own, population.values, population.effects[:, : self.random]])

    def population_of(self, draws: np.ndarray) -> Population:
        cuts = [-self.random - self.variances.dimension, -self.random]
        own, values, effects = np.split(draws, cuts, axis=1)
        own, axes = self.extras.split(own) if self.extras else (own, own[:, :0])
        return Population(
            np.hstack([effects, self._fixed_prior.points_of(own)]), values.copy(), axes
        )


def _joined(components: Sequence[Component], fixed: DesignMatrix) -> DesignMatrix:
    """The components' columns, and then the fixed ones."""
    dense, places, codes, values, first = [], [], [], [], 0
    for own in components:
        columns = first + np.arange(len(own.names))
        if len(own.levels) == 1:
            dense.append(own.values)
            places.append(columns)
        else:
            codes.append(own.codes[:, None] * len(columns) + columns)
            values.append(own.values)
        first += own.size
    return DesignMatrix(
        first + fixed.width,
        np.ascontiguousarray(np.hstack([*dense, fixed.dense])),
        np.concatenate([*places, first + fixed.dense_columns]),
        np.ascontiguousarray(np.hstack([*codes, first + fixed.codes]), dtype=np.int32),
        np.ascontiguousarray(np.hstack([*values, fixed.values])),
    )
