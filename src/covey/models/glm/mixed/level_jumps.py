"""Under errors with heavy tails, a level's intercept may have a mode at each of its rows."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from covey.models.glm.mixed.model import MixedGlm, Population
from covey.sampling.target import log_uniform


@dataclass(frozen=True)
class LevelJumps:
    """Metropolis steps for one component's intercepts, which are independent given the rest.

    Each picks two of its level's rows, and gives the second the residual that the first has.
    Picking them in the other order undoes that. The prior counts as a row whose response is 0.
    """

    model: MixedGlm
    number: int
    members: sparse.csr_array

    @classmethod
    def of(cls, model: MixedGlm) -> list["LevelJumps"]:
        found, rows = [], np.arange(len(model.matrix))
        for number, own in enumerate(model.components):
            if model.outcome.family.resists_outliers and own.names[0] == "Intercept":
                weights = model.outcome.weighted(np.ones(len(rows)))
                members = sparse.csr_array(
                    (weights, (own.codes, rows)), (len(own.levels), len(rows))
                )
                found.append(cls(model, number, members))
        return found

    def __call__(self, population: Population, rng: np.random.Generator) -> Population:
        model, members, effects = self.model, self.members, population.effects.copy()
        own, places = model.components[self.number], slice(*model.firsts[self.number :][:2])
        levels = effects[:, places].reshape(len(effects), len(own.levels), -1)
        eta = model.matrix.times(model.coefficients(effects).T).T + model.outcome.shift
        residuals = np.hstack([model.outcome.y - eta, -levels[:, :, 0]])
        sizes, starts = np.diff(members.indptr), members.indptr[:-1]
        picks = rng.integers(sizes + 1, size=(2, *levels.shape[:2]))
        of_data = members.indices.take(starts + picks, mode="clip")
        rows = np.where(picks < sizes, of_data, eta.shape[1] + np.arange(len(sizes)))
        first, second = (np.take_along_axis(residuals, each, axis=1) for each in rows)
        shifts = second - first

        assert model.extras is not None
        family, extras = model.outcome.family, model.extras.values(population.axes).T[:, :, None]
        gains = family.log_density(model.outcome, eta + shifts[:, own.codes], *extras)
        gains = (members @ (gains - family.log_density(model.outcome, eta, *extras)).T).T
        inverse = np.linalg.inv(model.variances.roots(population.values)[self.number])
        precision = np.einsum("ij,ijk->ik", inverse[:, :, 0], inverse)
        gains -= shifts * (
            np.einsum("ijk,ik->ij", levels, precision) + shifts * precision[:, :1] / 2
        )
        shifts *= gains > log_uniform(rng, gains.shape)
        effects[:, places][:, :: len(own.names)] += shifts
        return Population(effects, population.values, population.axes)
