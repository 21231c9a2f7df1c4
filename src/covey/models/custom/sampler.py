"""A run on a user's functions: warm-up, sampling, and a search for mass that the draws missed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from covey.backends.cuda import usable_cupy
from covey.models.custom.planning import move_with_jumps, plan
from covey.models.custom.target import FromHost, UserTarget
from covey.runtime.workers import Workers
from covey.sampling.box import Box
from covey.sampling.convergence import Convergence
from covey.sampling.device import OnDevice
from covey.sampling.diagnostics import mean_ess
from covey.sampling.funnels import with_funnels
from covey.sampling.location_scale import LocationScale
from covey.sampling.moves.independence import Independence
from covey.sampling.moves.jump_and_walk import JumpAndWalk, WithJumps
from covey.sampling.moves.rescale import WithRescaling
from covey.sampling.moves.scaling import WithScaling, has_polynomial_tail
from covey.sampling.necks import necks_of
from covey.sampling.run import Run, Start, sample
from covey.sampling.settings import Settings
from covey.sampling.tails import Tail, shape_of, tails_of
from covey.sampling.target import Target
from covey.sampling.warmup import WarmUp

Function = Callable[[Any], Any]

_MOST_RUNS = 3
# Every parameter can mix while the log density does not. It must have this share of their target.
_LEAST_SHARE_OF_ESS = 0.15


@dataclass(frozen=True)
class CustomState:
    """`sampler` is "cmcmc" or "inca"."""

    sampler: str
    asked_move: str
    covit: int
    backend: str
    reaches_for_tails: bool = False


class Sampler:
    """A user's functions on their back end."""

    def __init__(
        self,
        functions: tuple[Function, Function | None],
        names: Sequence[str],
        state: CustomState,
        rng: np.random.Generator,
        workers: Workers,
    ) -> None:
        self._names, self._state, self._rng, self._workers = names, state, rng, workers
        on_gpu = state.backend == "cuda"
        self._own = UserTarget(*functions, len(names), usable_cupy() if on_gpu else np, 1e5)
        self.target: Target = FromHost(self._own) if on_gpu else self._own
        lenient = replace(self._own, is_strict=False)
        self._searched: Target = FromHost(lenient) if on_gpu else lenient
        self._modes: list[LocationScale] = []
        self._followed: set[int] = set()
        self._doubt, self._has_polynomial_tail = "", False
        self.reaches_for_tails = False

    def warm(self, points: np.ndarray, particles: int) -> Start:
        move, has_gradient = self._state.asked_move, self._own.gradient is not None
        start, self._modes, is_complete = plan(self._warm_up(particles), points, move, has_gradient)
        self._doubt = "" if is_complete else "the starting particles reach too many modes to weigh"
        start, bulk = start.changed(self._placed), shape_of(start.points)
        self._has_polynomial_tail = has_polynomial_tail(self._searched, bulk, start.points)
        if self._has_polynomial_tail:
            start = self._with_scaling(start, Box.unbounded(bulk.centre))
        return self._with_funnels(start)

    def run(self, start: Start, settings: Settings) -> Run:
        """If the draws have missed a tail, they are made again with a move that is tuned to it."""
        run = self._sampled(start, settings)
        convergence, tails = self.judged(run)
        for _ in range(_MOST_RUNS - 1):
            if tails is None:
                break
            self._workers.progress.say(f"Sampling again, since {convergence.doubt}.")
            box = Box.around(run.draws[-1].mean(axis=0), run.judged.reshape(-1, len(self._names)))
            run = self._sampled(self.reaching(run.judged, tails), settings)
            if box.holds(run.draws[-1]).mean() < 0.5:
                doubt = "a second run went far from the first, where log_density may be imprecise"
                return replace(run, convergence=replace(run.convergence, doubt=doubt))
            convergence, tails = self.judged(run)
        return replace(run, convergence=convergence)

    def judged(self, run: Run) -> tuple[Convergence, list[Tail] | None]:
        """Also its tails, if a move that is tuned to them might remove a doubt."""
        move = run.move.move if isinstance(run.move, OnDevice) else run.move
        target, ess, doubt = self._searched, run.convergence.ess_reached, self._doubt
        # Its pilot has already looked far out along every parameter.
        if isinstance(move, Independence) or not ess > 50:
            return replace(run.convergence, doubt=doubt), None
        self._workers.progress.update("Checking the tails", 0)
        draws = run.judged.reshape(-1, target.dimension)
        # Curvature also changes from one mode to the next, which makes no neck.
        necks = [] if self._modes else necks_of(target, draws, self._rng)
        necks = [neck for neck in necks if neck.axis not in self._followed]
        for neck in necks:
            if neck.is_deep:
                doubt = (
                    f"{self._names[neck.axis]} sets the scale of other parameters, in a funnel "
                    "that could not be followed"
                )
        directions = [neck.direction for neck in necks]
        funnels = move.funnels if isinstance(move, WithRescaling) else []
        tails = tails_of(target, run.judged, directions, funnels, ess, self._rng)
        missed = self._missed(tails) or self._unmixed(run)
        return replace(run.convergence, doubt=missed or doubt), tails if missed else None

    def _missed(self, tails: list[Tail]) -> str:
        for tail in tails:
            if tail.is_missed:
                return (
                    f"a tail of {self._names[tail.axis]} holds about {tail.mass:.2%} of the "
                    f"target, but {tail.drawn:.2%} of the draws"
                )
        return ""

    def _unmixed(self, run: Run) -> str:
        if not run.convergence.is_reached:
            return ""
        draws = run.judged[:: max(1, len(run.judged) // 200)]
        values = self._searched.log_density(draws.reshape(-1, self.target.dimension))
        ess = mean_ess(values.reshape(*draws.shape[:2], 1))[0]
        least = _LEAST_SHARE_OF_ESS * min(run.convergence.ess, values.size / 2)
        return f"the log density has an ESS of only {int(ess):,}" if ess < least else ""

    def _sampled(self, start: Start, settings: Settings) -> Run:
        self._workers.progress.say(f"Move: {start.move.name}, with {len(start.points)} particles.")
        return sample(self.target, start, settings, self._rng, self._workers)

    def reaching(self, draws: np.ndarray, tails: list[Tail] | None = None) -> Start:
        """Jumps between the bulk of these draws and their tails, and scaling about their centre."""
        flat, rng = draws.reshape(-1, self.target.dimension), self._rng
        some = flat[rng.integers(len(flat), size=4000)]
        tails = tails or tails_of(self._searched, draws, [], [], 1, rng, deeply=True)
        levels, bulk = [level for tail in tails for level in tail.levels], shape_of(some)
        guesses = [bulk, *self._modes, *(shape for level in levels for shape in level.shapes)]
        known = rng.permutation(np.vstack([some, *(level.points[:30] for level in levels)]))
        move = move_with_jumps(self._state.asked_move, self._own.gradient is not None)
        start = self._warm_up(draws.shape[1]).multimodal(guesses, move, known)
        self.reaches_for_tails = True
        centre = bulk.centre
        box = Box.unbounded(centre) if self._has_polynomial_tail else Box.around(centre, known)
        return self._with_funnels(self._with_scaling(start, box))

    def _warm_up(self, particles: int) -> WarmUp:
        target, directions = self._searched, np.eye(self.target.dimension)
        covit, pooled = self._state.covit, self._state.sampler == "inca"
        return WarmUp(target, directions, particles, covit, self._rng, self._workers, pooled)

    def _with_scaling(self, start: Start, box: Box) -> Start:
        def scaled(start: Start) -> Start:
            move = WithScaling(start.move, box)
            return Start(move, start.points).advanced(self._searched, 30, self._rng)

        return start.changed(scaled)

    def _with_funnels(self, start: Start) -> Start:
        start, self._followed = with_funnels(start, self._searched, self._rng)
        return start

    def _placed(self, start: Start) -> Start:
        if self.target is self._own or isinstance(start.move, JumpAndWalk | WithJumps):
            return start
        return Start(OnDevice(start.move, self._own, self._own.arrays), start.points)
