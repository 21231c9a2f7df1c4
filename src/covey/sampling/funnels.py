"""Follows each parameter that sets the scale of others down its neck.

A neck can hold mass that no move tuned to the bulk would enter, and no diagnostic would notice.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from covey.sampling.location_scale import LocationScale
from covey.sampling.moves.rescale import Funnel, WithRescaling
from covey.sampling.necks import curvature_changes, suspects_in
from covey.sampling.optimise import maximise, maximise_from
from covey.sampling.run import Start
from covey.sampling.target import Target, gather

# Following a neck takes the square of this many evaluations at each level.
_MOST_DIMENSIONS = 100
_MOST_FUNNELS = 8
# In log scale: the most change between levels, and the least over them all that makes a funnel.
_MOST_STRETCH, _LEAST_NARROWING = 0.5, 2.3
# In log mass, how far below the best level the neck is followed.
_DEPTH = 10.0
_MOST_TRIES = 120
_LOOKS, _BURN_IN = 3, 16


def with_funnels(start: Start, target: Target, rng: np.random.Generator) -> tuple[Start, set[int]]:
    """The same start, with a move along each funnel that its particles are in.

    Also the parameters that were followed to their ends, whether or not they made a funnel.
    """
    followed: set[int] = set()
    if not 2 <= target.dimension <= _MOST_DIMENSIONS:
        return start, followed
    iterations = 4 + 256 // len(start.points)
    draws = gather(start.move.advance(target, start.points, iterations, rng)).draws
    funnels: dict[int, Funnel] = {}
    # Warm-up may have sunk deep into a neck, so look again once the particles are out of it.
    for _ in range(_LOOKS):
        found = _funnels(target, draws.reshape(-1, target.dimension), rng)
        followed |= {funnel.axis for funnel in found if _is_whole(funnel)}
        for funnel in found:
            if _stretch(funnel.roots[0], funnel.roots[-1]) > _LEAST_NARROWING:
                funnels[funnel.axis] = funnel
        if not funnels:
            return replace(start, points=draws[-1]), followed
        move = WithRescaling(start.move, list(funnels.values()))
        draws = gather(move.advance(target, draws[-1], _BURN_IN, rng)).draws[_BURN_IN // 2 :]

    def joined(start: Start) -> Start:
        move = WithRescaling(start.move, list(funnels.values()))
        return Start(move, start.points).advanced(target, _BURN_IN, rng)

    return replace(start, points=draws[-1]).changed(joined), followed


def _funnels(target: Target, points: np.ndarray, rng: np.random.Generator) -> list[Funnel]:
    low, middle, high = np.quantile(points, [0.16, 0.5, 0.84], axis=0)
    sds = (high - low) / 2
    suspects = suspects_in(curvature_changes(target, points, rng))[:_MOST_FUNNELS]
    found = []
    for axis in suspects:
        # The others have no mode while another funnel's parameter is free to sink.
        for held in ([axis], suspects):
            section = _Section(target, middle, np.setdiff1d(np.arange(len(middle)), held))
            if section.dimension and (maximum := maximise(section, middle[section.free])).is_smooth:
                found.append(_followed(section, int(axis), maximum.shape, sds[axis]))
                break
    return found


@dataclass(frozen=True)
class _Section:
    """The target in its `free` parameters, with the rest as they are in `point`."""

    target: Target
    point: np.ndarray
    free: np.ndarray

    @property
    def dimension(self) -> int:
        return len(self.free)

    def log_density(self, points: np.ndarray) -> np.ndarray:
        whole = np.tile(self.point, (len(points), 1))
        whole[:, self.free] = points
        return self.target.log_density(whole)

    def at(self, axis: int, level: float) -> "_Section":
        return replace(self, point=np.where(np.arange(len(self.point)) == axis, level, self.point))

    def log_mass(self, shape: LocationScale) -> float:
        return float(self.log_density(shape.centre[None])[0]) + shape.log_volume


def _followed(section: _Section, axis: int, first: LocationScale, sd: float) -> Funnel:
    """Step both ways for as long as Laplace's method finds mass, in steps that suit the neck."""
    middle = float(section.point[axis])
    found = {middle: (first, section.log_mass(first))}
    for step in (-sd / 3, sd / 3):
        level, shape = middle, first
        for _ in range(_MOST_TRIES):
            there = section.at(axis, level + step)
            maximum = maximise_from(there, shape)
            stretch = _stretch(shape.root, maximum.shape.root) if maximum.is_smooth else math.inf
            if stretch > _MOST_STRETCH:
                step /= 2
                if abs(step) < 1e-6 * sd:
                    break
                continue
            level, shape, log_mass = level + step, maximum.shape, there.log_mass(maximum.shape)
            found[level] = shape, log_mass
            if log_mass + math.log(3 * abs(step) / sd) < max(v for _, v in found.values()) - _DEPTH:
                break
            step *= 1.5 if stretch < _MOST_STRETCH / 2 and abs(step) < sd / 2 else 1
    levels = sorted(found)
    shapes, log_masses = zip(*(found[level] for level in levels), strict=True)
    centres, roots = [shape.centre for shape in shapes], [_lower(shape.root) for shape in shapes]
    return Funnel(axis, section.free, *map(np.array, (levels, centres, roots, log_masses)))


def _lower(root: np.ndarray) -> np.ndarray:
    """The Cholesky factor of the same covariance, without squaring its condition number."""
    lower = np.linalg.qr(root.T)[1].T
    return lower * np.sign(lower.diagonal())


def _stretch(root: np.ndarray, other: np.ndarray) -> float:
    """The largest change of log scale in any direction."""
    scales = np.linalg.svd(np.linalg.solve(root, other), compute_uv=False)
    return float(np.abs(np.log(scales)).max())


def _is_whole(funnel: Funnel) -> bool:
    """Whether the mass has run out at both ends, rather than the search."""
    widths = np.gradient(funnel.levels) if len(funnel.levels) > 1 else 1
    masses = funnel.log_densities + np.log(widths)
    return bool(masses[[0, -1]].max() < masses.max() - _DEPTH / 2)
