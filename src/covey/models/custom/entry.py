"""`cmcmc` and `inca`: from a log density to draws."""

import collections
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from covey.backends.dispatch import check_backend
from covey.errors import check_choice, check_count
from covey.models.custom.fit import CustomFit
from covey.models.custom.planning import finite_population
from covey.models.custom.sampler import CustomState, Function, Sampler
from covey.pipeline import recorded
from covey.runtime.seeds import generator
from covey.runtime.workers import Runtime
from covey.sampling.settings import Settings, checked_seed
from covey.sampling.target import Target

_MOVES = ("auto", "independence", "hmc", "random_walk")
_MOST_DIMENSIONS = 1000
_SHARED_DOCS = """

    See :doc:`/docs/custom-targets`.

    Parameters
    ----------
    log_density
        Takes any number of points, as an array of shape (points, D), and returns a value for each,
        up to a constant. Minus infinity rejects a point.
    init
        A population of shape (k, D), or one point, which is scattered by `initial_sd`. A dict,
        Series or frame also gives the names.
    gradient
        Takes the same points and returns (points, D). With it, Covey can use HMC.
    move
        "auto", "independence", "hmc" or "random_walk".
    burnin
        Further iterations to discard after the automatic warm-up.
    initial_sd
        The sd of the scatter about one point: a number, or one for each parameter.
    names
        The parameters' names. By default x1, x2 and so on.
    backend
        With "cuda" the functions get CuPy arrays; otherwise NumPy's.
    k, it, covit, saved_iterations, ess, seed, threads, verbose, progress
        As for `glm_cmcmc`. The functions are called from one thread.

    Returns
    -------
    CustomFit
        The draws.

    Examples
    --------
    >>> def log_density(points):
    ...     return -0.5 * (points**2).sum(axis=1)
    >>> fit = covey.NAME(log_density, {"a": 0, "b": 0}, seed=1)
    >>> list(fit.draws)
    ['iter', 'particle', 'a', 'b']
    """


def _sampler(name: str, summary: str) -> Callable[..., CustomFit]:
    def run(
        log_density: Function,
        init: Any,
        *,
        gradient: Function | None = None,
        move: str = "auto",
        k: int | None = None,
        it: int | None = None,
        covit: int = 10,
        burnin: int = 0,
        saved_iterations: int = 0,
        initial_sd: Any = 1,
        names: Sequence[str] | None = None,
        backend: str = "auto",
        ess: int = 4000,
        seed: int | None = None,
        threads: int | None = None,
        verbose: bool = False,
        progress: bool = True,
    ) -> CustomFit:
        if not callable(log_density) or not (gradient is None or callable(gradient)):
            raise TypeError("log_density and gradient must be functions of an array of points.")
        if check_choice("move", move, _MOVES) == "hmc" and gradient is None:
            raise ValueError("move='hmc' needs a gradient.")
        init, names = _checked_init(init, names)
        if init.ndim == 2 and k not in (None, len(init)):
            raise ValueError(f"k is {k}, but init has {len(init)} rows.")
        k = len(init) if init.ndim == 2 else k
        settings, seed = Settings.checked(ess, k, it, covit, saved_iterations), checked_seed(seed)
        burnin, spread = check_count("burnin", burnin, 0), _checked_spread(initial_sd, len(names))
        settings.check_size(len(names), move)
        check_backend(backend)
        state = CustomState(name, move, settings.covit, "cuda" if backend == "cuda" else "cpu")
        runtime, functions = Runtime(threads, progress), (log_density, gradient)
        with runtime.working(verbose) as workers:
            reason = "as asked" if backend != "auto" else "since only 'cuda' passes CuPy arrays"
            workers.progress.say(f"Back end: {state.backend}, {reason}.")
            rng = generator(seed)
            count = settings.particles(len(names), move if gradient else "random_walk")
            sampler = Sampler(functions, names, state, rng, workers)
            points = finite_population(sampler.target, init, spread, count, rng)
            start = sampler.warm(points, count).advanced(sampler.target, burnin, rng)
            if gradient is not None:
                _check_gradient(sampler.target, start.points, names)
            found = sampler.run(start, settings)
        state = replace(state, reaches_for_tails=sampler.reaches_for_tails)
        record = recorded(found, names, seed, state)
        return CustomFit(record, runtime, True, functions)._with_warning(settings.it, move)

    run.__name__ = run.__qualname__ = name
    run.__doc__ = summary + _SHARED_DOCS.replace("NAME", name)
    return run


cmcmc = _sampler("cmcmc", "Sample a log density; a random walk takes the other half's covariance.")
inca = _sampler("inca", "Sample a log density; a random walk pools the warm-up of all particles.")


def _checked_init(init: Any, names: Sequence[str] | None) -> tuple[np.ndarray, list[str]]:
    labelled = pd.Series(init) if isinstance(init, Mapping) else init
    if names is None and isinstance(labelled, pd.Series | pd.DataFrame):
        names = None if labelled.axes[-1].dtype.kind == "i" else list(labelled.axes[-1])
    try:
        on_host = labelled.get() if hasattr(labelled, "__cuda_array_interface__") else labelled
        values = np.array(on_host, dtype=float, ndmin=1)
    except (TypeError, ValueError):
        raise TypeError("init must be a point or a population of numbers.") from None
    if values.ndim > 2 or not values.size or not np.isfinite(values).all():
        raise ValueError("init must be finite, and have the shape (D,) or (k, D).")
    dimension = values.shape[-1]
    if dimension > _MOST_DIMENSIONS:
        raise ValueError(
            f"init has {dimension:,} parameters, past the limit of {_MOST_DIMENSIONS:,}."
        )
    if names is None:
        return values, [f"x{number}" for number in range(1, dimension + 1)]
    names = [names] if isinstance(names, str) else [str(name) for name in names]
    if len(names) != dimension:
        raise ValueError(f"names has {len(names)} entries, but init has {dimension} parameters.")
    name, times = collections.Counter([*names, "iter", "particle"]).most_common(1)[0]
    if times > 1:
        raise ValueError(f"The name {name!r} would stand for two columns of the draws.")
    return values, names


def _checked_spread(initial_sd: Any, dimension: int) -> np.ndarray:
    spread = np.asarray(initial_sd)
    is_numbers = spread.dtype.kind in "iuf" and spread.shape in ((), (dimension,))
    if not (is_numbers and (np.isfinite(spread) & (spread > 0)).all()):
        raise ValueError("initial_sd must be a positive number, or one for each parameter.")
    return spread


def _check_gradient(target: Target, points: np.ndarray, names: Sequence[str]) -> None:
    """A wrong gradient leaves the draws exact, but would silently make them slow."""
    points, steps = points[:16], np.diag(1e-4 * points.std(axis=0))
    gradients = target.with_gradient(points)[1]
    for name, step, claimed in zip(names, steps, gradients.T, strict=True):
        changes = (target.log_density(points + step) - target.log_density(points - step)) / 2
        errors = np.abs(changes - claimed * step.sum())
        rounding = 1e-6 + 1e-14 * np.abs(target.log_density(points))
        if np.mean(~(errors < 0.05 * np.abs(changes) + rounding) & np.isfinite(changes)) > 0.5:
            raise ValueError(f"gradient does not match log_density for the parameter {name!r}.")
