"""The result of `cmcmc` and `inca`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from covey.backends.dispatch import check_backend
from covey.models.custom.sampler import CustomState, Function, Sampler
from covey.pipeline import extension_settings, run_on
from covey.results.fit import Fit
from covey.runtime.seeds import generator
from covey.runtime.workers import Runtime
from covey.sampling.run import Run
from covey.storage.record import Record

# An extension is tuned on this many earlier draws, so that it knows of a mode with little mass.
_EARLIER_DRAWS = 2048


class CustomFit(Fit[CustomState]):
    """Draws from your own log density, by `cmcmc` or `inca`.

    Print it for a report. Every parameter counts as a coefficient.

    Examples
    --------
    >>> def log_density(points):
    ...     return -0.5 * (points**2).sum(axis=1)
    >>> fit = covey.cmcmc(log_density, {"a": 0, "b": 0}, seed=1)
    >>> list(fit.coef().index)
    ['a', 'b']
    """

    _MODEL, _STATE = "custom", CustomState

    def __init__(
        self,
        record: Record[CustomState],
        runtime: Runtime,
        trusted: bool = True,
        functions: tuple[Function, Function | None] | None = None,
    ) -> None:
        super().__init__(record, runtime)
        self._functions = functions
        #: "cuda" if the functions got CuPy arrays, and otherwise "cpu".
        self.backend = record.state.backend

    def extend(
        self,
        ess: int | None = None,
        *,
        log_density: Function | None = None,
        gradient: Function | None = None,
        progress: bool | None = None,
    ) -> "CustomFit":
        """Continue the run, and leave this fit as it is.

        Parameters
        ----------
        ess
            The effective sample size to reach. By default, twice the last target.
        log_density, gradient
            As for `cmcmc`. A saved or pickled fit does not hold its functions, so pass them again.
        progress
            As for `glm_cmcmc`. By default, this fit's.

        Returns
        -------
        CustomFit
            A new fit, with this one's draws first.

        Examples
        --------
        >>> def log_density(points):
        ...     return -0.5 * (points**2).sum(axis=1)
        >>> fit = covey.cmcmc(log_density, {"a": 0, "b": 0}, seed=1)
        >>> len(fit.extend(ess=20_000).draws) > len(fit.draws)
        True
        """
        functions = self._functions if log_density is None else (log_density, gradient)
        if functions is None:
            raise ValueError("A saved fit holds no code. Pass it again: extend(log_density=...).")
        if self.move == "hmc" and functions[1] is None:
            raise ValueError("This fit's move needs its gradient too: extend(gradient=...).")
        record = self._record
        settings = extension_settings(record, ess, record.state.covit)
        check_backend(self.backend)
        runtime = self._runtime.unless(None, progress)
        with runtime.working() as workers:
            state = replace(record.state, asked_move=self.move)
            rng = generator(self.seed, record.iterations, 1)
            sampler = Sampler(functions, record.names, state, rng, workers)
            start = sampler.warm(rng.choice(record.flat, _EARLIER_DRAWS), record.draws.shape[1])
            if state.reaches_for_tails:
                start = sampler.reaching(record.draws)
            start = replace(start, points=record.draws[-1])

            def judged(run: Run) -> Run:
                return replace(run, convergence=sampler.judged(run)[0])

            record = run_on(record, 0, sampler.target, start, settings, workers, judged)
        return CustomFit(record, runtime, functions=functions)._with_warning()

    def _variables(self) -> dict[str, tuple[slice, str | None, Sequence[Any]]]:
        return {"theta": (slice(None), "parameter", self._record.names)}

    def _describe(self) -> tuple[str, list[tuple[str, str]]]:
        return f"Draws from a log density, by {self._record.state.sampler}", []
