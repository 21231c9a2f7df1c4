"""Measures the mass in a tail apart from the run, since no diagnostic can see what was not drawn.

This is multilevel splitting (Au and Beck 2001). Particles are held where a score is past a
threshold, so that a move can be tuned to the tail alone. The threshold then rises past all but a
third of them, again and again.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from covey.sampling.box import Box
from covey.sampling.location_scale import LocationScale
from covey.sampling.mixture import Mixture
from covey.sampling.moves.jump_and_walk import JumpAndWalk
from covey.sampling.moves.rescale import Funnel, WithRescaling
from covey.sampling.moves.scaling import WithScaling
from covey.sampling.target import Target, gather

# How far into a tail each of some points is.
Score = Callable[[np.ndarray], np.ndarray]

# Beyond this, a mixture is too poor a guide to a tail.
_MOST_DIMENSIONS = 100
_FIRST_SHARE, _KEPT_SHARE = 0.05, 1 / 3
_JUDGED_LEVELS, _LEVELS = 3, 6
_PARTICLES, _PARTS, _ROUNDS = 256, 4, 2
_MOST_DIRECTIONS, _MOST_DRAWS, _HELD_OUT_STRIDE = 3, 20_000, 6
# A direction is followed if its 99.5% point is this much further out than a normal's would be.
_HEAVY = 1.2
# In log mass: the error of splitting itself, and how many of the run's errors are allowed too.
_SLACK, _ERRORS = 0.3, 2.2
# A run that should have fewer effective draws than this in a place may miss it by chance.
_LEAST_EXPECTED = 5


@dataclass(frozen=True)
class Level:
    """About `mass` lies past the `threshold`. `points` are there, and `shapes` just before it."""

    threshold: float
    mass: float
    points: np.ndarray
    shapes: list[LocationScale]


@dataclass(frozen=True)
class Tail:
    """It lies mostly along parameter `axis`. The run has `drawn` where it should have `mass`."""

    axis: int
    levels: list[Level]
    mass: float
    drawn: float

    @property
    def is_missed(self) -> bool:
        return self.drawn < self.mass


@dataclass
class _Truncated:
    target: Target
    score: Score
    threshold: float
    box: Box

    def __post_init__(self) -> None:
        self.dimension, self.cost = self.target.dimension, self.target.cost

    def log_density(self, points: np.ndarray) -> np.ndarray:
        values, inside = np.full(len(points), -np.inf), self.box.holds(points)
        inside[inside] = self.score(points[inside]) >= self.threshold
        values[inside] = self.target.log_density(points[inside])
        return values


def tails_of(
    target: Target,
    draws: np.ndarray,
    narrowing: Sequence[np.ndarray],
    funnels: Sequence[Funnel],
    ess: float,
    rng: np.random.Generator,
    deeply: bool = False,
) -> list[Tail]:
    """The heaviest tails of the draws, and those in the `narrowing` directions.

    If any is missed, or `deeply`, all are followed far enough to tune a move to.
    """
    if target.dimension > _MOST_DIMENSIONS:
        return []
    # The fit is to other particles, or else it would find fault with mere chance gaps in these.
    held_out = _some(draws[:, ::_HELD_OUT_STRIDE], _MOST_DRAWS // 4, rng)
    some = _some(np.delete(draws, np.s_[::_HELD_OUT_STRIDE], axis=1), _MOST_DRAWS, rng)
    shape, found = shape_of(some), []
    directions = [*narrowing[:_MOST_DIRECTIONS], *_heavy_directions(some, shape)]
    # A funnel's tails are wide across any one direction, where splitting would be too noisy.
    scores = [] if funnels else [_along(direction) for direction in directions]
    for score in [*scores, _log_ratio(target, held_out, shape, rng)] if directions else []:
        splitting = _split(target, some, shape, score, funnels, rng)
        levels, places = list(itertools.islice(splitting, _JUDGED_LEVELS)), score(some)
        shares = [(level.mass, float(np.mean(places > level.threshold))) for level in levels]
        mass, drawn = max((pair for pair in shares if _falls_short(*pair, ess)), default=(0, 0))
        gaps = np.abs(levels[-1].points - shape.centre).mean(axis=0)
        axis = int((gaps / np.linalg.norm(shape.root, axis=1)).argmax())
        found.append((Tail(axis, levels, mass, drawn), splitting))
    if deeply or any(tail.is_missed for tail, _ in found):
        for tail, splitting in found:
            tail.levels.extend(itertools.islice(splitting, _LEVELS - _JUDGED_LEVELS))
    return [tail for tail, _ in found]


def shape_of(points: np.ndarray) -> LocationScale:
    """Of their bulk: a few far ones would decide the covariance of a heavy tail."""
    low, middle, high = np.quantile(points, [0.16, 0.5, 0.84], axis=0)
    scales = np.maximum((high - low) / 2, 1e-12 * np.abs(middle) + 1e-150)
    clipped = np.clip(points, middle - 4 * scales, middle + 4 * scales)
    return LocationScale(middle, np.diag(scales)).fitted(clipped, 1.0)


def _some(draws: np.ndarray, most: int, rng: np.random.Generator) -> np.ndarray:
    flat = draws.reshape(-1, draws.shape[2])
    return flat[rng.permutation(len(flat))[:most]]


def _falls_short(mass: float, drawn: float, ess: float) -> bool:
    least = mass * np.exp(-_SLACK - _ERRORS / np.sqrt(mass * ess))
    return mass * ess > _LEAST_EXPECTED and drawn < least


def _along(direction: np.ndarray) -> Score:
    return lambda points: points @ direction


def _log_ratio(
    target: Target, draws: np.ndarray, shape: LocationScale, rng: np.random.Generator
) -> Score:
    """How far the target exceeds a fit to the draws. Unlike a direction, it follows a curve."""
    fit = Mixture.even([shape]).fitted(draws, 10, rng)
    return lambda points: target.log_density(points) - fit.log_density(points)


def _heavy_directions(draws: np.ndarray, shape: LocationScale) -> Iterator[np.ndarray]:
    """Among the parameters, and the directions of the furthest draws."""
    standard = shape.standardise(draws)
    furthest = standard[np.argsort(-np.square(standard).sum(axis=1))[:12]]
    # One draw's direction is mostly noise, which the mean of the tail that it points to is not.
    for _ in range(3):
        places = furthest @ standard.T
        furthest = (places >= np.quantile(places, 1 - _FIRST_SHARE, axis=1)[:, None]) @ standard
    candidates = np.vstack([shape.root, -shape.root, furthest])
    candidates /= np.linalg.norm(candidates, axis=1, keepdims=True)
    middle, near, far = np.quantile(candidates @ standard.T, [0.5, 0.84, 0.995], axis=1)
    heaviness, taken = (far - middle) / (near - middle) / 2.59, np.zeros((0, draws.shape[1]))
    for at in np.argsort(-heaviness):
        if not heaviness[at] > _HEAVY or len(taken) == _MOST_DIRECTIONS:
            return
        if not (taken @ candidates[at] > 0.8).any():
            taken = np.vstack([taken, candidates[at]])
            yield candidates[at] @ shape.inverse_root


def _split(
    target: Target,
    draws: np.ndarray,
    shape: LocationScale,
    score: Score,
    funnels: Sequence[Funnel],
    rng: np.random.Generator,
) -> Iterator[Level]:
    mass, dimension, box = _FIRST_SHARE, target.dimension, Box.around(shape.centre, draws)
    threshold = np.quantile(places := score(draws), 1 - mass)
    pooled = draws[places >= threshold]
    while True:
        beyond = _Truncated(target, score, threshold, box)
        points = pooled[rng.integers(len(pooled), size=max(_PARTICLES, 4 * dimension))]
        mixture = Mixture.even([shape := shape.fitted(pooled, 1.0)])
        for _ in range(_ROUNDS):
            mixture = mixture.fitted(pooled, _PARTS, rng)
            move = WithRescaling(WithScaling(JumpAndWalk(mixture, repeats=3), box), funnels)
            moved = gather(move.advance(beyond, points, 4, rng)).draws  # type: ignore[arg-type]
            points, pooled = moved[-1], moved[1:].reshape(-1, dimension)
        threshold = np.quantile(places := score(pooled), 1 - _KEPT_SHARE)
        mass *= _KEPT_SHARE
        pooled = pooled[places >= threshold]
        box = box.widened(pooled, trimmed=0.25)
        shapes = [part.shape for part in mixture.parts]
        yield Level(threshold, mass, rng.permutation(pooled), shapes)
