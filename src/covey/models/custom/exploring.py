"""Lets a population find the shape of its own basin, where there is no smooth mode to go by."""

import math

import numpy as np

from covey.sampling.location_scale import LocationScale
from covey.sampling.moves.random_walk import RandomWalk
from covey.sampling.target import gather
from covey.sampling.warmup import WarmUp, has_settled

_MOST_ROUNDS = 60


def explore(
    warm_up: WarmUp, shape: LocationScale, points: np.ndarray
) -> tuple[LocationScale, np.ndarray]:
    """Walk, refit the shape, and call in stragglers, until the population has settled."""
    target, rng, dimension = warm_up.target, warm_up.rng, warm_up.target.dimension
    stride, scale, level = max(dimension, 10), 1.0, -math.inf
    for round_number in range(_MOST_ROUNDS):
        warm_up.workers.progress.update("Finding the target", 1 - 0.8**round_number)
        visited = [points]
        for _ in range(6):
            walk = RandomWalk(shape, stride, scale)
            segment = gather(walk.advance(target, visited[-1], stride, rng))
            visited.append(segment.draws[-1].copy())
            scale = min(scale * ((segment.acceptance + 0.01) / 0.25) ** 0.7, 1.5)
        points, values = visited[-1], target.log_density(visited[-1])
        rise, level = np.median(values) - level, np.median(values)
        straggling = values < np.quantile(values, 0.75) - 15 - 5 * math.sqrt(dimension)
        is_level = not straggling.any() and rise < 0.5 * math.sqrt(dimension)
        if is_level and has_settled(visited[0], points, least_forgetting=0.0):
            return shape.fitted(np.concatenate(visited[1:]), dimension), points
        points[straggling] = rng.choice(points[~straggling], straggling.sum())
        shape = shape.fitted(points if straggling.any() else np.concatenate(visited[3:]), 1.0)
    return shape, points
