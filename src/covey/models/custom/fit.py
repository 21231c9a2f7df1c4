"""The result of `cmcmc` and `inca`, and the run that makes it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from covey.backends.cuda import usable_cupy
from covey.backends.selection import check_backend
from covey.models.custom.planning import plan
from covey.models.custom.target import FromHost, UserTarget
from covey.results.extending import extended, extension_settings
from covey.results.fit import Fit, warn_unless_converged
from covey.results.record import Record
from covey.runtime.seeds import generator
from covey.runtime.workers import Workers, working
from covey.sampling.device import OnDevice
from covey.sampling.funnels import with_funnels
from covey.sampling.moves.jump_and_walk import JumpAndWalk, WithJumps
from covey.sampling.run import Start
from covey.sampling.target import Target
from covey.sampling.warmup import WarmUp

Function = Callable[[Any], Any]


class Sampler:
    """A user's functions on their back end. `options` are those of the record."""

    def __init__(
        self, density: Function, gradient: Function | None, dimension: int, options: dict[str, Any]
    ) -> None:
        self._options, on_gpu = options, options["backend"] == "cuda"
        self._own = UserTarget(density, gradient, dimension, usable_cupy() if on_gpu else np, 1e5)
        self.target: Target = FromHost(self._own) if on_gpu else self._own

    def warm(self, points: np.ndarray, rng: np.random.Generator, workers: Workers) -> Start:
        options, directions = self._options, np.eye(self.target.dimension)
        pooled = options["sampler"] == "inca"
        warm_up = WarmUp(
            self.target, directions, len(points), options["covit"], rng, workers, pooled
        )
        start = plan(warm_up, points, options["asked_move"], self._own.gradient is not None)
        return with_funnels(self._placed(start), self.target, rng)

    def _placed(self, start: Start) -> Start:
        if self.target is self._own or isinstance(start.move, JumpAndWalk | WithJumps):
            return start
        sturdier = start.fallback
        fallback = (lambda: self._placed(sturdier())) if sturdier else None
        return Start(OnDevice(start.move, self._own, self._own.arrays), start.points, fallback)


class CustomFit(Fit):
    """Draws from a log density of the user's."""

    def __init__(
        self,
        record: Record,
        trusted: bool = True,
        functions: tuple[Function, Function | None] | None = None,
    ) -> None:
        super().__init__(record)
        self._functions = functions
        self.backend: str = self._options["backend"]

    def extend(
        self,
        ess: int | None = None,
        *,
        log_density: Function | None = None,
        gradient: Function | None = None,
        progress: bool = True,
    ) -> "CustomFit":
        """A new fit: this one's draws, continued to `ess`. By default, twice the last target.

        A saved or pickled fit does not hold its functions, so pass them again.
        """
        functions = self._functions if log_density is None else (log_density, gradient)
        if functions is None:
            raise ValueError("A saved fit holds no code. Pass it again: extend(log_density=...).")
        if self.move == "hmc" and functions[1] is None:
            raise ValueError("This fit's move needs its gradient too: extend(gradient=...).")
        record, settings = self._record, extension_settings(self._record, ess)
        check_backend(self.backend)
        with working(progress=progress) as workers:
            options = self._options | {"asked_move": self.move}
            sampler = Sampler(*functions, record.path.shape[2], options)
            start = sampler.warm(
                record.path[-1], generator(self.seed, record.iterations, 1), workers
            )
            record = extended(
                record, sampler.target, replace(start, points=record.path[-1]), settings, workers
            )
        fit = CustomFit(record, functions=functions)
        warn_unless_converged(fit)
        return fit

    def _variables(self) -> dict[str, tuple[slice, str | None, Sequence[Any]]]:
        return {"theta": (slice(None), "parameter", self._record.names)}

    def _describe(self) -> tuple[str, list[tuple[str, str]]]:
        return f"Draws from a log density, by {self._options['sampler']}", []
