"""What the samplers see of a model, and what they ask of a move."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np


class Recorded(Protocol):
    """`parameters` gives points as the user knows them: (particles, dimension)."""

    dimension: int

    def parameters(self, points: np.ndarray) -> np.ndarray: ...


class Density(Protocol):
    def log_density(self, points: np.ndarray) -> np.ndarray: ...


class Target(Recorded, Density, Protocol):
    """A log density, up to a constant, for points of shape (particles, dimension).

    NaN counts as minus infinity. `cost` is about the multiplications that one point takes.
    """

    cost: float

    def with_gradient(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]: ...


@dataclass(frozen=True)
class Segment:
    """Some iterations: `draws` is (iterations, particles, dimension).

    `acceptance` is the share of proposals accepted, and `passes` counts evaluations of the density.
    """

    draws: np.ndarray
    acceptance: float
    passes: float


class Move(Protocol):
    """A fixed transition that leaves the target invariant.

    `efficiency` is a guess at the effective draws in each draw, which only plans a run's length.
    """

    @property
    def name(self) -> str: ...

    @property
    def efficiency(self) -> float: ...

    def advance(
        self, target: Any, points: np.ndarray, iterations: int, rng: np.random.Generator
    ) -> Iterator[Segment]: ...


def arrays_of(points: Any) -> Any:
    """NumPy, or CuPy for points on a GPU. Only making a new array needs to know which."""
    return sys.modules[type(points).__module__.partition(".")[0]]


def nan_as_impossible(log_densities: np.ndarray) -> np.ndarray:
    return np.fmax(log_densities, -np.inf)


def log_uniform(rng: np.random.Generator, shape: int | tuple[int, ...]) -> np.ndarray:
    return -rng.standard_exponential(shape)


def gather(segments: Iterator[Segment]) -> Segment:
    parts = list(segments)
    lengths = [len(part.draws) for part in parts]
    acceptance = float(np.average([part.acceptance for part in parts], weights=lengths))
    draws = np.concatenate([part.draws for part in parts])
    return Segment(draws, acceptance, sum(part.passes for part in parts))
