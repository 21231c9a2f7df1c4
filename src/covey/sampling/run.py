"""Runs a tuned move until its draws meet their targets, or its effort reaches a cap."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from covey.runtime.workers import Workers
from covey.sampling.convergence import Convergence
from covey.sampling.diagnostics import Diagnostics, diagnose, ess_for_r_hat
from covey.sampling.settings import MOST_STORED_VALUES, Settings
from covey.sampling.target import Move, Recorded, Target

# The caps on effort, for each effective draw asked for.
PASSES_PER_ESS = 5_000
LEAST_DRAWS_PER_ESS = 500
DRAWS_PER_ESS_AND_DIMENSION = 50
_SHORTEST_RUN = 20
# A run whose rate of progress would leave it this many times short at the cap stops early.
_HOPELESS = 5
# A move that gives less than this share of its promised efficiency hands over to its fallback.
_DISAPPOINTING = 0.25


@dataclass(frozen=True)
class Start:
    """A tuned move and warm particles. `fallback` tunes a sturdier move.

    With more `patience`, the move may fall that many times further short before it hands over.
    """

    move: Move
    points: np.ndarray
    fallback: "Callable[[], Start] | None" = None
    patience: float = 1.0

    def changed(self, change: "Callable[[Start], Start]") -> "Start":
        """The fallback gets the same `change`, if it comes to be needed."""
        sturdier = self.fallback
        return replace(change(self), fallback=sturdier and (lambda: sturdier().changed(change)))

    def advanced(self, target: Target, iterations: int, rng: np.random.Generator) -> "Start":
        """After so many iterations of burn-in."""
        points = self.points
        for segment in self.move.advance(target, self.points, iterations, rng):
            points = segment.draws[-1]
        return replace(self, points=points)


@dataclass(frozen=True)
class Run:
    """`draws` holds the parameters of the last of `iterations`: (kept, particles, parameters).

    `judged` has all those that `convergence` is of.
    """

    draws: np.ndarray
    iterations: int
    convergence: Convergence
    acceptance: float
    move: Move
    judged: np.ndarray


class _Recorder:
    """`iterations` counts from the end of warm-up, and `made` includes any discarded since."""

    def __init__(
        self, target: Recorded, start: Start, settings: Settings, earlier: np.ndarray | None
    ) -> None:
        self.target, self.move, self.points = target, start.move, start.points
        self.shape = len(start.points), target.dimension
        self.window = settings.window(math.prod(self.shape))
        self.draws = np.empty((0, *self.shape)) if earlier is None else earlier
        self.iterations, self.made, self.accepted, self.passes = len(self.draws), 0, 0.0, 0.0

    def advance_to(self, total: int, rng: np.random.Generator, workers: Workers) -> None:
        added = total - self.iterations
        earlier, length = self.draws, min(len(self.draws) + added, self.window or total)
        if self.made and earlier.flags.owndata and length == len(earlier) + added:
            earlier.resize((length, *self.shape), refcheck=False)  # A copy would double the memory.
        else:
            self.draws = np.empty((length, *self.shape))
            self._write(earlier, end=length - added)
        del earlier
        for segment in self.move.advance(self.target, self.points, added, rng):
            steps, self.points = len(segment.draws), segment.draws[-1]
            self.iterations, self.made = self.iterations + steps, self.made + steps
            self.accepted += steps * segment.acceptance
            self.passes += segment.passes
            found = self.target.parameters(segment.draws.reshape(-1, self.points.shape[1]))
            self._write(found.reshape(steps, *self.shape), end=length - (total - self.iterations))
            note = f"{self.move.name}, acceptance {self.accepted / self.made:.2f}"
            workers.progress.update("Sampling", self.iterations / total, note)

    def _write(self, part: np.ndarray, end: int) -> None:
        if (kept := min(len(part), end)) > 0:
            self.draws[end - kept : end] = part[-kept:]

    def discard_early_half(self) -> None:
        self.draws = self.draws[len(self.draws) // 2 :]
        self.iterations = len(self.draws)


def _diagnose_thinned(draws: np.ndarray, every: int, workers: Workers, groups: int) -> Diagnostics:
    return diagnose(draws[::every], workers, groups)


def sample(
    target: Recorded,
    start: Start,
    settings: Settings,
    rng: np.random.Generator,
    workers: Workers,
    earlier: np.ndarray | None = None,
    diagnosis: Callable[[np.ndarray, int, Workers, int], Diagnostics] = _diagnose_thinned,
) -> Run:
    """`earlier` draws are continued, and none of them is discarded."""
    recorder, move = _Recorder(target, start, settings, earlier), start.move
    count = len(start.points)
    budget = max(settings.ess, ess_for_r_hat(count, target.dimension, settings.groups))
    most_draws = budget * max(LEAST_DRAWS_PER_ESS, DRAWS_PER_ESS_AND_DIMENSION * target.dimension)
    most_iterations = max(int(min(most_draws, MOST_STORED_VALUES / target.dimension) / count), 1)
    efficiency = move.efficiency
    planned = max(1.04 * budget / (count * efficiency), _SHORTEST_RUN)
    while True:
        total = max(min(2 * math.ceil(planned / 2), most_iterations), recorder.iterations + 2)
        total = settings.it or total
        recorder.advance_to(total, rng, workers)
        # Draws that are nearly alike add to the cost of a check, and nothing to its result.
        thinning = max(1, min(int(0.1 / efficiency), len(recorder.draws) // 100))
        found = diagnosis(recorder.draws, thinning, workers, settings.groups)
        convergence = Convergence(found, settings.ess)
        if convergence.is_reached:
            break
        efficiency = convergence.ess_reached / (len(recorder.draws) * count)
        is_stuck = efficiency * start.patience < _DISAPPOINTING * move.efficiency
        if start.fallback and earlier is None and is_stuck:
            workers.progress.say(f"The {move.name} move sticks in places, so Covey tunes another.")
            return sample(target, start.fallback(), settings, rng, workers, None, diagnosis)
        stored = max(recorder.made, recorder.iterations) / most_iterations
        spent = max(stored, recorder.passes / (PASSES_PER_ESS * budget))
        if settings.it or spent >= 1 or spent > max(0.1, _HOPELESS * convergence.share_of_ess):
            break
        least_growth = 1.15 if convergence.groups_agree else 1.5
        growth = float(np.clip(1.08 / convergence.share_of_ess, least_growth, 3))
        if convergence.is_drifting and earlier is None:
            recorder.discard_early_half()
        planned = min(total * growth, recorder.iterations + recorder.made * (1 / spent - 1) + 1)
    draws = recorder.draws
    kept = draws[-settings.saved_iterations :].copy() if settings.saved_iterations else draws
    acceptance = recorder.accepted / recorder.made
    return Run(kept, recorder.iterations, convergence, acceptance, move, draws)
