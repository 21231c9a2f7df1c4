"""For modes and polynomial tails that lie along known lines: Metropolis jumps along those.

A jump ignores where on its line a particle is, and leaves all else as it was. A tail that widens
as a cone is crossed by scaling several lines' positions at once.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from covey.sampling.moves.composite import Composite, Jumped
from covey.sampling.target import Target, log_uniform, nan_as_impossible

_LEAST_STEPS, _MOST_STEPS = 3, 12
# The longest step of a scaling, in log distance.
_REACH = 3.0


class Straight(Target, Protocol):
    def straightened(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The points' z, and its slope in each of their first coordinates, where it is linear."""


class Lines(NamedTuple):
    """A step of 1 along a row of `directions` adds 1 to the position `loadings @ z`.

    Positions are proposed from an even mixture of Cauchys, with these `centres` and `scales`.
    """

    directions: np.ndarray
    loadings: np.ndarray
    centres: np.ndarray
    scales: np.ndarray

    @property
    def steps(self) -> int:
        return int(np.clip(len(self.centres), _LEAST_STEPS, _MOST_STEPS))

    def only(self, are_kept: np.ndarray) -> "Lines | None":
        return Lines(*(part[are_kept] for part in self)) if are_kept.any() else None

    def proposed(self, z: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Each particle's step along a random line, and the log of its Hastings ratio."""
        lines, parts = (rng.integers(size, size=len(z)) for size in self.centres.shape)
        old = np.einsum("ij,ij->i", z, self.loadings[lines])
        new = self.centres[lines, parts] + self.scales[lines, parts] * rng.standard_cauchy(len(z))
        scales = self.scales[lines]
        gaps = np.array([old, new])[:, :, None] - self.centres[lines]
        densities = (scales / (scales**2 + gaps**2)).sum(axis=2)
        return self.directions[lines] * (new - old)[:, None], np.log(densities[0] / densities[1])


class Cone(NamedTuple):
    """So many of its first positions as one of the `sizes` are scaled about the `apex`.

    Each direction moves its own position alone.
    """

    directions: np.ndarray
    loadings: np.ndarray
    apex: np.ndarray
    sizes: np.ndarray

    @property
    def steps(self) -> int:
        return _MOST_STEPS

    def radii(self, z: np.ndarray) -> np.ndarray:
        """From the apex, in z."""
        return np.linalg.norm(z - self.apex @ self.directions, axis=1)

    def proposed(self, z: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        logs = rng.uniform(-_REACH, _REACH, len(z)) * 0.2 ** rng.random(len(z))
        sizes = rng.choice(self.sizes, len(z))
        growth = np.expm1(logs)[:, None] * (np.arange(len(self.apex)) < sizes[:, None])
        return (z @ self.loadings.T - self.apex) * growth @ self.directions, sizes * logs


@dataclass(frozen=True)
class WithLineJumps(Composite):
    jumps: Sequence[Lines | Cone]

    @property
    def efficiency(self) -> float:
        return min(self.local.efficiency, 0.5)

    def straightened(self, target: Any, points: np.ndarray) -> np.ndarray:
        return target.straightened(points)[0]

    def tuned(self, target: Any, points: np.ndarray, rng: np.random.Generator) -> Self:
        """A cone keeps only the sizes that move these particles about as far as any does."""

        def mean_square_step(cone: Cone, size: int) -> float:
            alone = replace(self, jumps=[cone._replace(sizes=np.array([size]))])
            jumped = alone._jumped(target, points, rng, most_steps=3)[0]
            before, after = (cone.radii(self.straightened(target, at)) for at in (points, jumped))
            return float(np.square(np.log(after / before)).mean())

        def best_of(cone: Cone) -> Cone:
            shares = np.array([mean_square_step(cone, size) for size in cone.sizes])
            return cone._replace(sizes=cone.sizes[shares >= 0.7 * shares.max()])

        return replace(
            self, jumps=[best_of(own) if isinstance(own, Cone) else own for own in self.jumps]
        )

    def jump(self, target: Any, points: np.ndarray, rng: np.random.Generator) -> Jumped:
        return self._jumped(target, points, rng, _MOST_STEPS)

    def _jumped(
        self, target: Any, points: np.ndarray, rng: np.random.Generator, most_steps: int
    ) -> Jumped:
        steps = [step for step in self.jumps for _ in range(min(step.steps, most_steps))]
        values = nan_as_impossible(target.log_density(points))
        z, sds = target.straightened(points)
        for step in steps:
            (shifts, ratio), proposed = step.proposed(z, rng), points.copy()
            proposed[:, : z.shape[1]] += shifts / sds
            new_values = target.log_density(proposed)
            taken = new_values - values + ratio > log_uniform(rng, len(points))
            points, z = np.where(taken[:, None], proposed, points), z + shifts * taken[:, None]
            values = np.where(taken, new_values, values)
        return points, (1 + len(steps)) * len(points)
