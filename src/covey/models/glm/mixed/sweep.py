"""An HMC step in each Gibbs block in turn. Its points are a model's draws."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from covey.models.glm.mixed.block import Block
from covey.models.glm.mixed.level_jumps import LevelJumps
from covey.models.glm.mixed.model import Population
from covey.sampling.mixture import Mixture
from covey.sampling.moves.hmc import Hmc, State
from covey.sampling.target import Segment, log_uniform


@dataclass(frozen=True)
class BlockMove:
    """Particles keep to the positive side of each `folded` coordinate, about which all is even.

    A trajectory that ends on the other side is mirrored back. That is valid only if the metric is
    even too, so where it is not, the coordinate is `walled` and the trajectory refused.
    """

    block: Block
    hmc: Hmc
    walled: np.ndarray
    # For variances with several modes: proposals of all but z, which stays as it is.
    jumps: Mixture | None = None

    @property
    def folded(self) -> np.ndarray:
        return self.block.sds.start + np.flatnonzero(self.block.sd_axes.folded)

    def step(self, target: Block, state: State, rng: np.random.Generator) -> tuple[State, Segment]:
        if self.jumps:
            state = _jumped(target, state, self.jumps, rng)
        moved, segment = self.hmc.transition(target, state, rng)
        if (crossed := moved.points[:, self.walled].min(axis=1, initial=0) < 0).any():
            moved = moved.where(crossed, state)
        signs = np.copysign(1, moved.points[:, self.folded])
        moved.points[:, self.folded] *= signs
        moved.gradients[:, self.folded] *= signs
        return moved, segment


def _jumped(target: Block, state: State, jumps: Mixture, rng: np.random.Generator) -> State:
    z, tails = np.split(state.points, [target.whitening.size], axis=1)
    proposed, log_proposal = jumps.draw(len(z), rng)
    new = State.at(target, np.hstack([z, proposed]))
    gains = new.values - log_proposal - state.values + jumps.log_density(tails)
    return state.where((gains > log_uniform(rng, len(z))) & ~target.is_mirrored(proposed), new)


def sweeps(
    moves: list[BlockMove], population: Population, rng: np.random.Generator
) -> Iterator[tuple[Population, list[tuple[State, Segment]]]]:
    """Without end. The caller may change a move's step between sweeps."""
    steps, jumps = list[tuple[State, Segment]](), LevelJumps.of(moves[0].block.model)
    while True:
        # A lone block's state still holds, unless jumps change the effects.
        before, steps = [] if jumps else steps, []
        for jump in jumps:
            population = jump(population, rng)
        for move in moves:
            target = move.block.given(population)
            state = before[0][0] if len(before) == 1 else State.at(target, target.points())
            steps.append(move.step(target, state, rng))
            population = target.population(steps[-1][0].points)
        yield population, steps


@dataclass(frozen=True)
class Sweep:
    moves: Sequence[BlockMove]
    efficiency: float
    name = "hmc"

    def advance(
        self, target: object, points: np.ndarray, iterations: int, rng: np.random.Generator
    ) -> Iterator[Segment]:
        model = self.moves[0].block.model
        each = sweeps(list(self.moves), model.population_of(points), rng)
        for _, (population, steps) in zip(range(iterations), each, strict=False):
            acceptance = sum(segment.acceptance for _, segment in steps) / len(steps)
            passes = sum(segment.passes for _, segment in steps)
            yield Segment(model.draws_of(population)[None], acceptance, passes)
