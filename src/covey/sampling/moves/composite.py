"""A move that follows other steps, each of which leaves the target invariant too."""

import abc
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from covey.sampling.target import Move, Segment, Target, gather

Jumped = tuple[np.ndarray, float]


@dataclass(frozen=True)
class Composite(abc.ABC):
    local: Move

    @property
    def name(self) -> str:
        return self.local.name

    @property
    def efficiency(self) -> float:
        return self.local.efficiency

    @abc.abstractmethod
    def jump(self, target: Target, points: np.ndarray, rng: np.random.Generator) -> Jumped:
        """The steps before each iteration of `local`: the new points, and the passes taken."""

    def advance(
        self, target: Target, points: np.ndarray, iterations: int, rng: np.random.Generator
    ) -> Iterator[Segment]:
        for _ in range(iterations):
            points, passes = self.jump(target, points, rng)
            stepped = gather(self.local.advance(target, points, 1, rng))
            points = stepped.draws[-1]
            yield Segment(stepped.draws, stepped.acceptance, stepped.passes + passes)
