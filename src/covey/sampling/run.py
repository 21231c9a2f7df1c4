"""Runs a tuned move until its draws meet their targets, or its effort reaches a cap."""

import collections
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from covey.runtime.workers import Workers
from covey.sampling.convergence import Convergence
from covey.sampling.diagnostics import diagnose
from covey.sampling.settings import MOST_STORED_VALUES, Settings
from covey.sampling.target import Move, Target

# The caps on effort, for each effective draw asked for.
PASSES_PER_ESS = 5_000
LEAST_DRAWS_PER_ESS = 250
DRAWS_PER_ESS_AND_DIMENSION = 20
_SHORTEST_RUN = 20
# R-hat over 16 groups needs about this ESS to fall under its target.
_ESS_FOR_R_HAT = 2_000
# A move that gives less than this share of its promised efficiency hands over to its fallback.
_DISAPPOINTING = 0.25


@dataclass(frozen=True)
class Start:
    """A tuned move and warm particles. `fallback` tunes a sturdier move from given particles."""

    move: Move
    points: np.ndarray
    fallback: "Callable[[np.ndarray], Start] | None" = None


@dataclass(frozen=True)
class Run:
    """`path` holds the parameters of the last of `iterations`: (kept, particles, parameters)."""

    path: np.ndarray
    iterations: int
    convergence: Convergence
    acceptance: float
    move: Move
    points: np.ndarray


class _Recorder:
    def __init__(self, target: Target, start: Start, settings: Settings) -> None:
        self.target, self.move, self.points = target, start.move, start.points
        self.window = settings.window(start.points.size)
        self.parts: collections.deque[np.ndarray] = collections.deque()
        self.iterations, self.held, self.made, self.accepted, self.passes = 0, 0, 0, 0.0, 0.0

    def advance_to(self, total: int, rng: np.random.Generator, workers: Workers) -> None:
        for stretch in self.move.advance(self.target, self.points, total - self.iterations, rng):
            steps, self.points = len(stretch.path), stretch.path[-1]
            found = self.target.parameters(stretch.path.reshape(-1, self.points.shape[1]))
            self.parts.append(found.reshape(steps, len(self.points), -1))
            self.iterations, self.held = self.iterations + steps, self.held + steps
            self.made, self.passes = self.made + steps, self.passes + stretch.passes
            self.accepted += steps * stretch.acceptance
            while self.window and self.held - len(self.parts[0]) >= self.window:
                self.held -= len(self.parts.popleft())
            note = f"{self.move.name}, acceptance {self.accepted / self.made:.2f}"
            workers.progress.update("Sampling", self.iterations / total, note)

    def path(self) -> np.ndarray:
        if len(self.parts) > 1:
            self.parts = collections.deque([np.concatenate(self.parts)])
        return self.parts[0]

    def discard_early_half(self) -> None:
        self.parts = collections.deque([self.path()[self.held // 2 :]])
        self.iterations = self.held = len(self.parts[0])


def sample(
    target: Target, start: Start, settings: Settings, rng: np.random.Generator, workers: Workers
) -> Run:
    recorder, move, count = _Recorder(target, start, settings), start.move, len(start.points)
    budget = max(settings.ess, _ESS_FOR_R_HAT)
    most_draws = budget * max(LEAST_DRAWS_PER_ESS, DRAWS_PER_ESS_AND_DIMENSION * target.dimension)
    most_iterations = max(min(most_draws, MOST_STORED_VALUES // target.dimension) // count, 1)
    # Draws that are nearly alike add to the cost of a check, and nothing to its result.
    stride = max(1, int(0.15 / move.efficiency))
    planned = max(1.04 * budget / (count * move.efficiency), _SHORTEST_RUN)
    while True:
        total = settings.it or min(2 * math.ceil(planned / 2), most_iterations)
        recorder.advance_to(total, rng, workers)
        path = recorder.path()
        judged = path[:: min(stride, max(1, len(path) // _SHORTEST_RUN))]
        convergence = Convergence(diagnose(judged, workers), settings.ess)
        if convergence.is_reached:
            break
        efficiency = convergence.share_of_ess * settings.ess / (len(path) * count)
        if start.fallback and efficiency < _DISAPPOINTING * move.efficiency:
            workers.progress.say(f"The {move.name} move sticks in places, so Covey tunes another.")
            return sample(target, start.fallback(recorder.points), settings, rng, workers)
        spare_passes = PASSES_PER_ESS * budget - recorder.passes
        if settings.it or recorder.made >= most_iterations or spare_passes <= 0:
            break
        planned = total * float(np.clip(1.08 / convergence.share_of_ess, 1.15, 3))
        if convergence.is_drifting:
            recorder.discard_early_half()
        elif convergence.share_of_ess >= 1:
            planned = 1.5 * total
        affordable = spare_passes * recorder.made / max(recorder.passes, 1)
        planned = min(planned, recorder.iterations + affordable + 1)
    kept = path[-settings.saved_iterations :].copy() if settings.saved_iterations else path
    acceptance = recorder.accepted / recorder.made
    return Run(kept, recorder.iterations, convergence, acceptance, move, recorder.points)
