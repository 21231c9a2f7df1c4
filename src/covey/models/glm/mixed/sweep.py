"""An HMC step in each Gibbs block in turn. Its points are a model's draws."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from covey.models.glm.mixed.block import Block
from covey.models.glm.mixed.level_jumps import LevelJumps
from covey.models.glm.mixed.model import Population
from covey.runtime.workers import slices
from covey.sampling.mixture import Mixture
from covey.sampling.moves.hmc import Hmc, State
from covey.sampling.target import Segment, log_uniform

_WORK_PER_BATCH = 5e7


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

    def step(self, target: Block, state: State, rng: np.random.Generator) -> tuple[State, Segment]:
        if self.jumps:
            state = _jumped(target, state, self.jumps, rng)
        moved, segment = self.hmc.transition(target, state, rng)
        if (axes := moved.points[:, target.folded]).min(initial=0) < 0:
            signs = np.copysign(1, axes)
            is_refused = moved.points[:, self.walled].min(axis=1, initial=0) < 0
            moved.points[:, target.folded] *= signs
            moved.gradients[:, target.folded] *= signs
            moved = moved.where(is_refused, state) if is_refused.any() else moved
        return moved, segment


def _jumped(target: Block, state: State, jumps: Mixture, rng: np.random.Generator) -> State:
    z, tails = np.split(state.points, [target.whitening.size], axis=1)
    proposed, log_proposal = jumps.draw(len(z), rng)
    new = State.at(target, np.hstack([z, proposed]))
    gains = new.values - log_proposal - state.values + jumps.log_density(tails)
    return state.where((gains > log_uniform(rng, len(z))) & ~target.is_mirrored(proposed), new)


class Sweeper:
    """Particles, which each block's move takes in turn. A move's step may change between sweeps."""

    def __init__(self, moves: Sequence[BlockMove], population: Population) -> None:
        self.moves, self._population = list(moves), population
        self._jumps = LevelJumps.of(moves[0].block.model)
        # The last block to move and its state, which is the particles' until another needs them.
        self.held: tuple[Block, State] | None = None
        self.is_lone = len(moves) == 1 and not self._jumps

    @property
    def population(self) -> Population:
        return self.held[0].population(self.held[1].points) if self.held else self._population

    def sweep(self, rng: np.random.Generator) -> list[tuple[State, Segment]]:
        steps = []
        for jump in self._jumps:
            self._population, self.held = jump(self.population, rng), None
        for move in self.moves:
            if not (self.is_lone and self.held):
                target = move.block.given(self.population)
                self.held = target, State.at(target, target.points())
            steps.append(move.step(*self.held, rng))
            self.held = self.held[0], steps[-1][0]
        return steps


@dataclass(frozen=True)
class Sweep:
    moves: Sequence[BlockMove]
    efficiency: float
    name = "hmc"

    def advance(
        self, target: object, points: np.ndarray, iterations: int, rng: np.random.Generator
    ) -> Iterator[Segment]:
        block = self.moves[0].block
        sweeper = Sweeper(self.moves, block.model.population_of(points))
        # A lone block's points become draws many iterations at a time, if it is small.
        size = max(int(_WORK_PER_BATCH / (block.cost * len(points))), 1) if sweeper.is_lone else 1
        for batch in slices(iterations, size):
            steps = [step for _ in range(batch.stop - batch.start) for step in sweeper.sweep(rng)]
            assert sweeper.held is not None
            last = steps if sweeper.is_lone else steps[-1:]
            draws = sweeper.held[0].parameters(np.concatenate([state.points for state, _ in last]))
            acceptance = sum(segment.acceptance for _, segment in steps) / len(steps)
            passes = sum(segment.passes for _, segment in steps)
            yield Segment(draws.reshape(-1, *points.shape), acceptance, passes)
