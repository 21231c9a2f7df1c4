"""Tries a Student t near a mode as an independent proposal, and improves it."""

import itertools
from dataclasses import dataclass

import numpy as np

from covey.runtime.workers import slices
from covey.sampling.diagnostics import groups_of
from covey.sampling.location_scale import LocationScale, Student
from covey.sampling.moves.independence import Independence, efficiency_of, scan
from covey.sampling.target import Target, nan_as_impossible

_GOOD_ENOUGH = 0.9
_LEAST_EFFICIENCY = 0.6
_MOST_REFINEMENTS = 3
# Past the first dimension, refining a fair proposal costs more than it saves. Past the second,
# refining a poor one costs as much as warming HMC up.
_NARROW, _WIDE = 32, 100
PROBE_DISTANCE = 4.0
# A tail with more log weight than this would be proposed too rarely for a run to notice it.
MOST_TAIL_EXCESS = 2.2
_PROBES_AT_ONCE = 127
_MOST_AXES, _MOST_PAIRED = 11, 4
_BURN_IN = 6


@dataclass(frozen=True)
class Pilot:
    """Points drawn from `proposal`, with their log weights."""

    proposal: Student
    points: np.ndarray
    weights: np.ndarray

    @classmethod
    def drawn(
        cls, target: Target, proposal: Student, count: int, rng: np.random.Generator
    ) -> "Pilot":
        points, log_proposal = proposal.draw(count, rng)
        return cls(proposal, points, nan_as_impossible(target.log_density(points) - log_proposal))

    @classmethod
    def around(cls, target: Target, shape: LocationScale, rng: np.random.Generator) -> "Pilot":
        return cls.drawn(target, Student(shape, max(30.0, 6.0 * target.dimension)), 256, rng)

    @property
    def efficiency(self) -> float:
        return efficiency_of_weights(self.weights)

    def is_promising(self, target: Target, directions: np.ndarray) -> bool:
        """Whether its weights are even, and stay so far out along each row of `directions`.

        Those of correlated parameters are nearly one line, so it looks across them too.
        """
        if not self.efficiency >= _LEAST_EFFICIENCY:
            return False
        freedom = self.proposal.freedom
        proposal_drop = (freedom + 1) / 2 * np.log1p(PROBE_DISTANCE**2 / freedom)
        shape = self.proposal.shape
        each = (probes(shape, directions[own]) for own in slices(len(directions), _PROBES_AT_ONCE))
        for points in itertools.chain([shape.place(compass(target.dimension))], each):
            values = target.log_density(points)
            if (values[1:] - values[0] + proposal_drop > MOST_TAIL_EXCESS).any():
                return False
        return True

    def group_starts(self, particles: int, rng: np.random.Generator) -> np.ndarray:
        """For each particle, the index of its group's point: distinct ones, drawn by weight."""
        ranked = np.argsort(-(self.weights + rng.gumbel(size=len(self.weights))))
        return ranked[groups_of(particles) % np.isfinite(self.weights).sum()]

    def independence(
        self, target: Target, particles: int, rng: np.random.Generator
    ) -> tuple[Independence, np.ndarray]:
        """The move, and particles that have forgotten their groups' starts."""
        starts = self.group_starts(particles, rng)
        points, weights = self.points[starts], self.weights[starts]
        steps = _BURN_IN // 2 if self.efficiency > _GOOD_ENOUGH else _BURN_IN
        more = Pilot.drawn(target, self.proposal, steps * particles, rng)
        segment, _ = scan(points, weights, more.points, more.weights, rng)
        return Independence(self.proposal, efficiency_of(segment.acceptance)), segment.draws[-1]


def efficiency_of_weights(logs: np.ndarray) -> float:
    weights = np.exp(logs - logs.max())
    return float(weights.mean() ** 2 / np.square(weights).mean())


def probes(shape: LocationScale, directions: np.ndarray) -> np.ndarray:
    """The centre, then the points where each direction's parameter is far out on either side."""
    standard = directions.copy() if shape.is_unturned else directions @ shape.root
    standard *= PROBE_DISTANCE / np.linalg.norm(standard, axis=1, keepdims=True)
    return shape.place(np.vstack([0 * standard[:1], standard, -standard]))


def compass(dimension: int) -> np.ndarray:
    """Standard probes on the leading axes, which are the most skewed, and between pairs of them."""
    axes = np.eye(min(dimension, _MOST_AXES), dimension)
    pairs = itertools.combinations(axes[:_MOST_PAIRED], 2)
    lines = np.vstack([axes, *((a + sign * b) / 2**0.5 for a, b in pairs for sign in (1, -1))])
    return PROBE_DISTANCE * np.vstack([0 * axes[:1], lines, -lines])


def best_pilot(target: Target, shape: LocationScale, rng: np.random.Generator) -> Pilot:
    """Start from `shape`, and move towards the closest normal for as long as that helps."""
    best = Pilot.around(target, shape, rng)
    for _ in range(_MOST_REFINEMENTS):
        enough = _GOOD_ENOUGH if target.dimension < _NARROW else _LEAST_EFFICIENCY
        if best.efficiency > enough or (target.dimension > _WIDE and best.efficiency < 0.15):
            break
        refined = _refined(target, best.proposal.shape, rng)
        if refined is None:
            break
        trial = Pilot.around(target, refined, rng)
        gain = trial.weights.mean() - best.weights.mean()
        best = trial if gain > 0 else best
        if not gain > 0.1 or best.efficiency > _LEAST_EFFICIENCY:
            break
    return best


def _refined(
    target: Target, shape: LocationScale, rng: np.random.Generator
) -> LocationScale | None:
    """One Newton step of a normal variational fit, by regressing gradients on mirrored points."""
    standard = rng.standard_normal((max(96, 3 * target.dimension), target.dimension))
    _, gradients = target.with_gradient(shape.place(np.vstack([standard, -standard])))
    ahead, behind = np.split(gradients @ shape.root, 2)
    if not np.isfinite(gradients).all():
        return None
    precision = np.linalg.solve(standard.T @ standard, standard.T @ (behind - ahead) / 2)
    try:
        factor = np.linalg.cholesky((precision + precision.T) / 2)
    except np.linalg.LinAlgError:
        return None
    root = np.linalg.inv(factor).T
    step = root @ (root.T @ (ahead + behind).mean(axis=0) / 2)
    return LocationScale(shape.place(step), shape.root @ root)
