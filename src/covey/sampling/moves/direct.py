"""Independent draws from a target that can be sampled outright."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from covey.runtime.workers import slices
from covey.sampling.target import Segment, Target

_VALUES_PER_BATCH = 2**18


@dataclass(frozen=True)
class Direct:
    draw: Callable[[int, np.random.Generator], np.ndarray]
    efficiency = 0.93  # Estimates of ESS scatter, and the least of them must reach the target.
    name = "direct"

    def advance(
        self, target: Target, points: np.ndarray, iterations: int, rng: np.random.Generator
    ) -> Iterator[Segment]:
        for batch in slices(iterations, max(1, _VALUES_PER_BATCH // points.size)):
            drawn = self.draw((batch.stop - batch.start) * len(points), rng)
            yield Segment(drawn.reshape(-1, *points.shape), 1.0, 0)
