"""For heavy tails: multiplies a particle's distance from a fixed centre by a random factor.

A step of any fixed size takes ever longer to cross a polynomial tail. This crosses a decade in a
few tries, however far out it is.
"""

from dataclasses import dataclass

import numpy as np

from covey.sampling.box import Box
from covey.sampling.location_scale import LocationScale
from covey.sampling.moves.composite import Composite, Jumped
from covey.sampling.target import Target, log_uniform, nan_as_impossible

_MOST_SINGLE_STEPS = 10
# The longest step, in log distance.
_REACH = 1.6
# Where the mass beyond a distance falls more slowly than this power of it, a tail is polynomial.
_MOST_POWER = 4.5


@dataclass(frozen=True)
class WithScaling(Composite):
    """Another move, after scaling all the coordinates and then single ones, within `box`."""

    box: Box

    def jump(self, target: Target, points: np.ndarray, rng: np.random.Generator) -> Jumped:
        count, dimension = points.shape
        steps = 1 + min(dimension, _MOST_SINGLE_STEPS)
        values = nan_as_impossible(target.log_density(points))
        for step in range(steps):
            proposed, log_jacobians = scaled(points, self.box.centre, step == 0, rng)
            # Both ends must be inside, so that the step is reversible.
            is_allowed = self.box.holds(points) & self.box.holds(proposed)
            proposed = np.where(is_allowed[:, None], proposed, points)
            new_values = target.log_density(proposed)
            taken = new_values - values + log_jacobians > log_uniform(rng, count)
            points = np.where(taken[:, None], proposed, points)
            values = np.where(taken, new_values, values)
        return points, (1 + steps) * count


def scaled(
    points: np.ndarray, centre: np.ndarray, whole: bool, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """In all coordinates if `whole`, or else in a random one. Also the log Jacobians."""
    count, dimension = points.shape
    logs = rng.uniform(-_REACH, _REACH, (count, 1)) * 0.2 ** (whole * rng.random((count, 1)))
    logs = logs * ((np.arange(dimension) == rng.integers(dimension, size=(count, 1))) | whole)
    return points + (points - centre) * np.expm1(logs), logs.sum(axis=1)


def has_polynomial_tail(target: Target, bulk: LocationScale, points: np.ndarray) -> bool:
    """Along a coordinate, or the way to one of `points`. A ray is left as soon as it falls fast."""
    axes, some = np.diag(np.linalg.norm(bulk.root, axis=1)), points[:16] - bulk.centre
    rays = np.vstack([3 * axes, -3 * axes, some])
    dimensions = np.append(np.ones(2 * len(axes)), np.full(len(some), len(axes)))
    values = target.log_density(bulk.centre + rays)
    for _ in range(4):
        rays, before = 3 * rays, values
        values = target.log_density(bulk.centre + rays)
        are_slow = (values < before) & ((before - values) / np.log(3) - dimensions < _MOST_POWER)
        rays, values, dimensions = rays[are_slow], values[are_slow], dimensions[are_slow]
    return len(rays) > 0
