"""From a starting population of any quality to warm particles and a tuned move."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from covey.sampling.climbing import climb
from covey.sampling.diagnostics import groups_of
from covey.sampling.ellipsoid import Ellipsoid, Student
from covey.sampling.moves.random_walk import RandomWalk
from covey.sampling.pilot import Pilot
from covey.sampling.run import Start
from covey.sampling.target import Target, gather
from covey.sampling.warmup import WarmUp, has_settled

_MOST_ROUNDS = 60
# A starting point with this much more log weight than the proposal's own may be in another mode.
_SUSPICIOUS_WEIGHT = 5.0
# A mixture of t's needs more points than the particles can give it in higher dimensions.
_MOST_MIXTURE_DIMENSIONS = 16


def finite_population(
    target: Target, init: np.ndarray, spread: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """`init` is a population or a point. Impossible particles are drawn in to possible ones."""
    if init.ndim == 2:
        points = candidates = init.copy()
    else:
        points = init + spread * rng.standard_normal((count, len(init)))
        candidates = np.vstack([init, points])
    anchors = candidates[np.isfinite(target.log_density(candidates))]
    if not len(anchors):
        tried = (
            "at every row of init" if init.ndim == 2 else f"at init and {count} points around it"
        )
        raise ValueError(f"log_density is -inf {tried}. Start where it is finite.")
    return _drawn_in(target, points, anchors[rng.integers(len(anchors), size=count)])


def _drawn_in(target: Target, points: np.ndarray, anchors: np.ndarray) -> np.ndarray:
    for _ in range(40):
        outside = ~np.isfinite(target.log_density(points))
        if not outside.any():
            return points
        points = np.where(outside[:, None], anchors + (points - anchors) / 3, points)
    return np.where(outside[:, None], anchors, points)


def plan(warm_up: WarmUp, points: np.ndarray, move: str, has_gradient: bool) -> Start:
    target, rng = warm_up.target, warm_up.rng
    warm_up.workers.progress.update("Finding the target", 0)
    values = target.log_density(points)
    summit = climb(target, points[values.argmax()])
    local = "random_walk" if move == "random_walk" or not has_gradient else move
    explorers = np.resize(points, (max(len(points), 64, 4 * target.dimension), target.dimension))

    def tried(shape: Ellipsoid, witnesses: np.ndarray) -> tuple[Pilot, bool]:
        """Also whether the proposal covers every place where particles have been."""
        pilot = Pilot.drawn(target, Student(shape, max(30.0, 6.0 * target.dimension)), 256, rng)
        weights = target.log_density(witnesses) - pilot.proposal.log_density(witnesses)
        return pilot, bool(weights.max() < pilot.weights.max() + _SUSPICIOUS_WEIGHT)

    def unless_independent(pilot: Pilot, covers: bool, otherwise: Callable[[], Start]) -> Start:
        if (
            move in ("auto", "independence")
            and covers
            and pilot.is_promising(target, warm_up.directions)
        ):
            return Start(*pilot.independence(target, warm_up.particles, rng), otherwise)
        return otherwise()

    def explored(shape: Ellipsoid, starts: np.ndarray) -> Start:
        found = starts
        # Near a smooth mode, HMC's own warm-up finds the target's shape far sooner than a walk.
        if local == "random_walk" or move == "independence" or not (summit.is_mode and covers):
            shape, found = _explore(warm_up, shape, starts)

        def by_mixture() -> Start:
            return warm_up.rugged([shape], "independence", found)

        def locally() -> Start:
            starts = rng.permutation(found)[groups_of(warm_up.particles)]
            start = warm_up.locally(shape, starts, local)
            may_mix = move == "auto" and target.dimension <= _MOST_MIXTURE_DIMENSIONS
            return replace(start, fallback=by_mixture if may_mix else None)

        return unless_independent(
            *tried(shape, found), by_mixture if move == "independence" else locally
        )

    pilot, covers = tried(summit.shape, points)
    if not summit.is_mode:
        return explored(summit.shape, explorers)
    near = summit.shape.place(rng.standard_normal((len(explorers), target.dimension)))
    near = _drawn_in(target, near, summit.shape.centre)
    if not covers:
        near[::2] = explorers[::2]
    return unless_independent(pilot, covers, lambda: explored(summit.shape, near))


def _explore(warm_up: WarmUp, shape: Ellipsoid, points: np.ndarray) -> tuple[Ellipsoid, np.ndarray]:
    """Walk, refit the shape, and call in stragglers, until the population has settled."""
    target, rng, dimension = warm_up.target, warm_up.rng, warm_up.target.dimension
    stride, scale, level = max(dimension, 10), 1.0, -math.inf
    for round_number in range(_MOST_ROUNDS):
        warm_up.workers.progress.update("Finding the target", 1 - 0.8**round_number)
        visited = [points]
        for _ in range(6):
            walk = RandomWalk(shape, stride, scale)
            stretch = gather(walk.advance(target, visited[-1], stride, rng))
            visited.append(stretch.path[-1].copy())
            scale = min(scale * ((stretch.acceptance + 0.01) / 0.25) ** 0.7, 1.5)
        points, values = visited[-1], target.log_density(visited[-1])
        rise, level = np.median(values) - level, np.median(values)
        straggling = values < np.quantile(values, 0.75) - 15 - 5 * math.sqrt(dimension)
        is_level = not straggling.any() and rise < 0.5 * math.sqrt(dimension)
        if is_level and has_settled(visited[0], points, least_forgetting=0.0):
            return shape.fitted(np.concatenate(visited[1:]), dimension), points
        points[straggling] = rng.choice(points[~straggling], straggling.sum())
        shape = shape.fitted(points if straggling.any() else np.concatenate(visited[3:]), 1.0)
    return shape, points
