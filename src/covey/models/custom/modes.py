"""Finds the modes that a starting population reaches, so that warm-up loses none of them."""

import math
from dataclasses import dataclass

import numpy as np

from covey.models.custom.exploring import explore
from covey.sampling.location_scale import LocationScale
from covey.sampling.optimise import Mode, maximise
from covey.sampling.target import Density
from covey.sampling.warmup import WarmUp

# The dip in log density, on the straight way between two points, that parts their basins.
_VALLEY = 1.0
_SHARES = np.array([0, 0.02, 0.07, *np.linspace(0.15, 0.85, 8), 0.93, 0.98, 1])
# In log mass: a mode this far below the best is not worth a visit.
_NEGLIGIBLE = 14.0
# The search ends when so many starts in a row have led to nothing new.
_MOST_MISSES, _MOST_MODES = 4, 40
_LEAST_ON_PLATEAU = 4


@dataclass(frozen=True)
class Basin:
    shape: LocationScale
    log_mass: float
    points: np.ndarray


def modes_reached(warm_up: WarmUp, points: np.ndarray, first: Mode) -> tuple[list[Basin], bool]:
    """Those with mass, best first, unless all reach the `first`; and whether the search ended."""
    target = warm_up.target
    points = points[np.argsort(-target.log_density(points))]
    joined = _are_joined(target, points, first.shape.centre)
    plateau = _plateau(warm_up, first.shape, points[joined])
    if joined.all() and not plateau:
        return [], True
    modes = [_mode(warm_up, first, points[joined & _are_near(first.shape, points)]), *plateau]
    points, misses = points[~joined], 0
    while len(points) and misses < _MOST_MISSES and len(modes) < _MOST_MODES:
        maximum = maximise(target, points[0])
        joined = _are_joined(target, points, maximum.shape.centre)
        joined[0] = True
        mode, points = _mode(warm_up, maximum, points[joined]), points[~joined]
        is_new = not any(_are_alike(mode.shape, known.shape) for known in modes)
        counts = is_new and mode.log_mass > max(known.log_mass for known in modes) - _NEGLIGIBLE
        modes, misses = [*modes, mode] if is_new else modes, 0 if counts else misses + 1
        points = np.roll(points, -len(points) // 2, axis=0) if misses else points
    modes.sort(key=lambda mode: -mode.log_mass)
    modes = [mode for mode in modes if mode.log_mass > modes[0].log_mass - _NEGLIGIBLE]
    return modes, len(modes) < _MOST_MODES


def _mode(warm_up: WarmUp, maximum: Mode, members: np.ndarray) -> Basin:
    """By Laplace's method; or, with no smooth mode, from particles that settle about it."""
    target, shape, dimension = warm_up.target, maximum.shape, warm_up.target.dimension
    if maximum.is_smooth:
        height = target.log_density(shape.centre[None])[0]
        return Basin(shape, height + shape.log_volume, shape.centre[None])
    members = members if len(members) else shape.centre[None]
    shape, points = explore(warm_up, shape, np.resize(members, (max(64, 4 * dimension), dimension)))
    height = target.log_density(points).mean() + dimension / 2
    return Basin(shape, height + shape.log_volume, points)


def _plateau(warm_up: WarmUp, peak: LocationScale, members: np.ndarray) -> list[Basin]:
    """Any mass on which a narrow peak stands: no valley parts them, yet no walk joins them."""
    target, dimension = warm_up.target, warm_up.target.dimension
    far = members[~_are_near(peak, members)]
    if len(far) < _LEAST_ON_PLATEAU:
        return []
    sds = np.hypot(far.std(axis=0), np.linalg.norm(peak.root, axis=1))
    wide = LocationScale(far.mean(axis=0), np.diag(sds))
    height = target.log_density(peak.centre[None])[0]
    weights = target.log_density(far) + np.square(wide.standardise(far)).sum(axis=1) / 2
    # Starts that are merely poor have next to no weight, and are let off at no cost.
    if weights.max() + wide.log_volume < height + peak.log_volume - _NEGLIGIBLE / 2:
        return []
    mode = _mode(warm_up, Mode(wide, False), far)
    foot = height - dimension / 2 - 2 * math.sqrt(dimension) - 3
    return [mode] if np.quantile(target.log_density(mode.points), 0.75) < foot else []


def _are_near(shape: LocationScale, points: np.ndarray) -> np.ndarray:
    return np.linalg.norm(shape.standardise(points), axis=1) < 6 + 3 * math.sqrt(points.shape[1])


def _are_alike(one: LocationScale, other: LocationScale) -> bool:
    gaps = np.linalg.norm([one.standardise(other.centre), other.standardise(one.centre)], axis=1)
    spread = 1 + math.sqrt(len(one.centre)) / 4
    return bool(max(gaps) < spread and abs(one.log_volume - other.log_volume) < len(one.centre))


def _are_joined(target: Density, points: np.ndarray, top: np.ndarray) -> np.ndarray:
    """Whether each point reaches `top` with no valley on the way."""
    values = np.array([target.log_density(points + share * (top - points)) for share in _SHARES])
    before, after = np.maximum.accumulate(values), np.maximum.accumulate(values[::-1])[::-1]
    return (np.minimum(before, after) - _VALLEY > values).sum(axis=0) == 0
