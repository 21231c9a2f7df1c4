"""Hamiltonian Monte Carlo (Neal 2011), with all particles stepping together.

The leapfrog's kick is tan(step / 2) and its drift sin(step). That is still reversible and keeps
volume, and for a target equal to `shape` it makes no error, so steps stay long in high dimension.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from covey.sampling.location_scale import LocationScale
from covey.sampling.target import Segment, Target, log_uniform, nan_as_impossible

LONGEST_STEP = 1.65
MOST_LEAPS = 64
# Some particles take short steps, which get them out of corners that the usual step cannot leave.
_SHARE_OF_SHORT_STEPS = 0.08


@dataclass(frozen=True)
class State:
    points: np.ndarray
    values: np.ndarray
    gradients: np.ndarray

    @classmethod
    def at(cls, target: Target, points: np.ndarray) -> "State":
        values, gradients = target.with_gradient(points)
        return cls(points, nan_as_impossible(values), gradients)

    def where(self, accepted: np.ndarray, new: "State") -> "State":
        return State(
            np.where(accepted[:, None], new.points, self.points),
            np.where(accepted, new.values, self.values),
            np.where(accepted[:, None], new.gradients, self.gradients),
        )


@dataclass(frozen=True)
class Hmc:
    """`step` and `length`, the mean time of a trajectory, are in the units of `shape`."""

    shape: LocationScale
    step: float
    length: float
    efficiency: float = 0.7
    name = "hmc"

    def advance(
        self, target: Target, points: np.ndarray, iterations: int, rng: np.random.Generator
    ) -> Iterator[Segment]:
        state = State.at(target, points)
        for _ in range(iterations):
            state, segment = self.transition(target, state, rng)
            yield segment

    def transition(
        self, target: Target, state: State, rng: np.random.Generator
    ) -> tuple[State, Segment]:
        count, shape = len(state.points), self.shape
        leaps = min(self.length / self.step, MOST_LEAPS) * rng.uniform(0.75, 1.25)
        leaps = max(1, int(leaps + rng.random()))
        jitter, short = rng.random((2, count, 1))
        is_short = short < _SHARE_OF_SHORT_STEPS
        steps = self.step * np.where(is_short, 0.05**jitter, 0.8 + 0.3 * jitter)
        kick, drift = np.tan(steps / 2), np.sin(steps)

        momentum = rng.standard_normal(state.points.shape)
        energy = 0.5 * np.einsum("ij,ij->i", momentum, momentum) - state.values
        points, push = state.points, shape.pulled_back(kick * state.gradients)
        for _ in range(leaps):
            momentum += push
            points = points + shape.stretched(drift * momentum)
            values, gradients = target.with_gradient(points)
            push = shape.pulled_back(kick * gradients)
            momentum += push
        new_energy = 0.5 * np.einsum("ij,ij->i", momentum, momentum) - values

        accepted = energy - new_energy > log_uniform(rng, count)
        state = state.where(accepted, State(points, values, gradients))
        return state, Segment(state.points[None], float(accepted.mean()), 2 * leaps * count)
