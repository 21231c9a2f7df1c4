"""CMCMC: each half of the particles walks with the covariance of the other half.

The other half holds still meanwhile, so the proposal is fixed and symmetric, and the move exact.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from covey.runtime.workers import slices
from covey.sampling.location_scale import LocationScale
from covey.sampling.target import Segment, Target, arrays_of, log_uniform, nan_as_impossible

# Roberts, Gelman and Gilks (1997): the best scale, and its efficiency, times the dimension.
_BEST_SCALE = 2.38
_BEST_EFFICIENCY = 0.3


@dataclass(frozen=True)
class RandomWalk:
    """A half takes `covit` steps at a turn. Its covariance is shrunk towards `shape`.

    If `frozen`, as for INCA (Craiu, Rosenthal and Yang 2009), all particles use `shape` itself.
    """

    shape: LocationScale
    covit: int
    scale: float = 1.0
    frozen: bool = False
    name = "random_walk"

    @property
    def efficiency(self) -> float:
        return _BEST_EFFICIENCY / (len(self.shape.centre) + 0.3)

    def advance(
        self, target: Target, points: np.ndarray, iterations: int, rng: np.random.Generator
    ) -> Iterator[Segment]:
        points, values = points.copy(), nan_as_impossible(target.log_density(points))
        count, dimension = points.shape
        first, second = slice(0, count // 2), slice(count // 2, count)
        turns = [(slice(None), first)] if self.frozen else [(first, second), (second, first)]
        for turn in slices(iterations, self.covit):
            draws, accepted = arrays_of(points).empty((turn.stop - turn.start, count, dimension)), 0
            for half, other in turns:
                shape = self.shape
                if not self.frozen:
                    shape = shape.fitted(points[other], 2 * dimension)
                root = shape.root * (self.scale * _BEST_SCALE / math.sqrt(dimension))
                accepted += walk(target, points[half], values[half], root, draws[:, half], rng)
            yield Segment(draws, accepted / (len(draws) * count), len(draws) * count)


def walk(
    target: Target,
    points: np.ndarray,
    values: np.ndarray,
    root: np.ndarray,
    draws: np.ndarray,
    rng: np.random.Generator,
) -> int:
    """Fill `draws` with Metropolis steps, updating `points` and `values`; count those accepted."""
    jumps = (rng.standard_normal((draws[..., 0].size, len(root))) @ root.T).reshape(draws.shape)
    thresholds = log_uniform(rng, draws.shape[:2])
    accepted = arrays_of(points).empty(thresholds.shape, dtype=bool)
    for step, proposed in enumerate(jumps):
        proposed += points
        new_values = target.log_density(proposed)
        np.greater(new_values - values, thresholds[step], out=accepted[step])
        np.copyto(points, proposed, where=accepted[step, :, None])
        np.copyto(values, new_values, where=accepted[step])
        draws[step] = points
    return int(accepted.sum())
