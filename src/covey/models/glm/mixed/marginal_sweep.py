"""Gibbs blocks of a linear model: each one's variances from their marginal, then its effects."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from covey.models.glm.mixed.block import Block
from covey.models.glm.mixed.climbing import Summit
from covey.models.glm.mixed.marginal import FREEDOM, Marginal
from covey.models.glm.mixed.model import Population
from covey.models.glm.mixed.tuning import LEAST_PARTICLES, has_settled
from covey.sampling.location_scale import Student
from covey.sampling.run import Start
from covey.sampling.target import Segment, log_uniform

_REPEATS, _WINDOW, _MOST_WINDOWS = 3, 4, 8
_LEAST_ACCEPTANCE = 0.3


@dataclass(frozen=True)
class MarginalSweep:
    blocks: Sequence[Block]
    proposals: Sequence[Student]
    efficiency = 0.6
    name = "independence"

    def advance(
        self, target: object, points: np.ndarray, iterations: int, rng: np.random.Generator
    ) -> Iterator[Segment]:
        model = self.blocks[0].model
        population = model.population_of(points)
        for _ in range(iterations):
            population, acceptance = self.sweep(population, rng)
            yield Segment(
                model.draws_of(population)[None], acceptance, len(self.blocks) * len(points)
            )

    def sweep(self, population: Population, rng: np.random.Generator) -> tuple[Population, float]:
        """Also the least of the blocks' acceptances."""
        shares, count = np.zeros(len(self.blocks)), len(population.values)
        for at, (block, proposal) in enumerate(zip(self.blocks, self.proposals, strict=True)):
            marginal = Marginal(block := block.given(population))
            tails = block.tails()
            weights = marginal.log_density(tails) - proposal.log_density(tails)
            for _ in range(_REPEATS):
                new, log_proposal = proposal.draw(count, rng)
                new_weights = marginal.log_density(new) - log_proposal
                accepted = new_weights - weights > log_uniform(rng, count)
                tails[accepted], weights[accepted] = new[accepted], new_weights[accepted]
                shares[at] += accepted.mean() / _REPEATS
            z = rng.standard_normal((count, block.whitening.size))
            population = block.population(np.hstack([z, tails]))
        return population, float(shares.min())


def marginal_sweep_start(
    blocks: Sequence[Block], summit: Summit, particles: int, rng: np.random.Generator
) -> Start | None:
    """Unless the proposals, which are fitted to the particles in windows, are seldom accepted."""
    shapes, count = summit.shapes(blocks), max(particles, LEAST_PARTICLES)
    population = summit.population[np.arange(count) % len(summit.population.values)]
    for window in range(_MOST_WINDOWS):
        move = MarginalSweep(blocks, [Student(shape, FREEDOM) for shape in shapes])
        before, seen = population, []
        for _ in range(_WINDOW + window):
            population, acceptance = move.sweep(population, rng)
            seen.append(Population(population.effects[:, :0], population.values, population.axes))
        if window and has_settled(before, population):
            break
        pooled = Population.joined(seen[1:])
        shapes = [
            shape.fitted(block.tails_of(pooled), 0.1 * len(pooled.values))
            for block, shape in zip(blocks, shapes, strict=True)
        ]
    if acceptance < _LEAST_ACCEPTANCE:
        return None
    return Start(move, blocks[0].model.draws_of(population[:particles]))
