"""From a starting population of any quality to warm particles and a tuned move."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from covey.models.custom.exploring import explore
from covey.models.custom.modes import modes_reached
from covey.sampling.diagnostics import groups_of
from covey.sampling.location_scale import LocationScale
from covey.sampling.optimise import Mode, maximise
from covey.sampling.pilot import Pilot
from covey.sampling.run import Start
from covey.sampling.target import Target
from covey.sampling.warmup import WarmUp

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
        tried = "every row of init" if init.ndim == 2 else f"init and {count} points around it"
        raise ValueError(f"log_density is -inf at {tried}. Start where it is finite.")
    return _drawn_in(target, points, anchors[rng.integers(len(anchors), size=count)])


def _drawn_in(target: Target, points: np.ndarray, anchors: np.ndarray) -> np.ndarray:
    for _ in range(40):
        outside = ~np.isfinite(target.log_density(points))
        if not outside.any():
            return points
        points = np.where(outside[:, None], anchors + (points - anchors) / 3, points)
    return np.where(outside[:, None], anchors, points)


def plan(
    warm_up: WarmUp, points: np.ndarray, move: str, has_gradient: bool
) -> tuple[Start, list[LocationScale], bool]:
    """Also the shapes of the modes, if there are several, and whether all of those were found."""
    target, rng = warm_up.target, warm_up.rng
    warm_up.workers.progress.update("Finding the target", 0)
    maximum = maximise(target, points[target.log_density(points).argmax()])
    modes, is_complete = modes_reached(warm_up, points, maximum)
    if len(modes) > 1:
        # Each gets as many explorers, so that R-hat tells if jumps fail to move them between modes.
        each = [rng.choice(mode.points, 1024 // len(modes) + 1) for mode in modes]
        known = np.stack(each, axis=1).reshape(-1, target.dimension)
        shapes = [mode.shape for mode in modes]
        start = warm_up.multimodal(shapes, move_with_jumps(move, has_gradient), known)
        return start, shapes, is_complete
    if modes and len(modes[0].points) == 1:
        maximum = Mode(modes[0].shape, True)
    elif modes:
        maximum, points = Mode(modes[0].shape, False), modes[0].points
    return _near(warm_up, maximum, points, move, has_gradient), [], is_complete


def move_with_jumps(move: str, has_gradient: bool) -> str:
    """Beside jumps "auto" may add HMC, which needs a gradient."""
    return "independence" if move == "auto" and not has_gradient else move


def _near(
    warm_up: WarmUp, maximum: Mode, points: np.ndarray, move: str, has_gradient: bool
) -> Start:
    target, rng = warm_up.target, warm_up.rng
    local = "random_walk" if move == "random_walk" or not has_gradient else move
    count = max(min(len(points), warm_up.particles), 64, 4 * target.dimension)
    explorers = np.resize(points, (count, target.dimension))

    def tried(shape: LocationScale, visited: np.ndarray) -> tuple[Pilot, bool]:
        """Also whether the proposal covers every place where particles have been."""
        pilot = Pilot.around(target, shape, rng)
        weights = target.log_density(visited) - pilot.proposal.log_density(visited)
        return pilot, bool(weights.max() < pilot.weights.max() + _SUSPICIOUS_WEIGHT)

    def unless_independent(pilot: Pilot, covers: bool, otherwise: Callable[[], Start]) -> Start:
        is_allowed = move in ("auto", "independence")
        if is_allowed and covers and pilot.is_promising(target, warm_up.directions):
            return Start(*pilot.independence(target, warm_up.particles, rng), otherwise)
        return otherwise()

    def explored(shape: LocationScale, starts: np.ndarray) -> Start:
        found = starts
        # Near a smooth mode, HMC's own warm-up finds the target's shape far sooner than a walk.
        if local == "random_walk" or move == "independence" or not (maximum.is_smooth and covers):
            shape, found = explore(warm_up, shape, starts)

        def by_mixture() -> Start:
            return warm_up.multimodal([shape], "independence", found)

        def locally() -> Start:
            starts = rng.permutation(found)[groups_of(warm_up.particles)]
            start = warm_up.locally(shape, starts, local)
            may_mix = move == "auto" and target.dimension <= _MOST_MIXTURE_DIMENSIONS
            return replace(start, fallback=by_mixture if may_mix else None)

        otherwise = by_mixture if move == "independence" else locally
        return unless_independent(*tried(shape, found), otherwise)

    pilot, covers = tried(maximum.shape, points)
    if not maximum.is_smooth:
        return explored(maximum.shape, explorers)
    near = maximum.shape.place(rng.standard_normal((len(explorers), target.dimension)))
    near = _drawn_in(target, near, maximum.shape.centre)
    if not covers:
        near[::2] = explorers[::2]
    return unless_independent(pilot, covers, lambda: explored(maximum.shape, near))
