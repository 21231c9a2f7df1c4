"""`glm_cmcmc`: from a formula and data to a fit."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from covey.backends.cpu import CpuLikelihood
from covey.backends.selection import check_backend
from covey.errors import ConvergenceWarning, PriorWarning, warn
from covey.families import Family, as_family, check_outcome
from covey.formula.design import build_design
from covey.models.glm.conflict import prior_conflicts
from covey.models.glm.fit import GlmFit
from covey.models.glm.model import settle
from covey.models.glm.planning import check_move, plan
from covey.runtime.workers import working
from covey.sampling.run import sample
from covey.sampling.settings import Settings, checked_seed

_SCALE_NAMES = {"gaussian": ["sigma2"], "gamma": ["alpha"]}


def glm_cmcmc(
    formula: str,
    data: Any,
    family: str | Family = "gaussian",
    *,
    k: int | None = None,
    it: int | None = None,
    covit: int = 10,
    saved_iterations: int = 0,
    move: str = "auto",
    backend: str = "auto",
    prior_mean: Any = None,
    prior_var: Any = None,
    prior_override: Mapping[str, Any] | None = None,
    ess: int = 4000,
    seed: int | None = None,
    threads: int | None = None,
    verbose: bool = False,
    progress: bool = True,
) -> GlmFit:
    """Draw from the exact posterior of a generalised linear model.

    Parameters
    ----------
    formula
        Such as ``"y ~ x + g + offset(log(t))"`` or ``"cbind(successes, failures) ~ x"``. It is
        evaluated as code, so take it only from a source that you trust.
    data
        A pandas or polars frame, or a dict of columns. Rows with missing values are dropped.
    family
        "gaussian", "binomial", "poisson" or "gamma"; or, for another link, a family such as
        ``covey.binomial("probit")``.
    k
        The number of particles, which must be even. By default 128, or more for a random walk in
        many dimensions.
    it
        The number of iterations after warm-up. By default, as many as `ess` needs.
    covit
        The random walk's steps between updates of its covariance.
    saved_iterations
        Keep only this many of the last iterations; 0 keeps all.
    move
        "auto", "direct", "thinning", "independence", "hmc" or "random_walk". All are exact.
    backend
        "auto" or "cpu".
    prior_mean, prior_var
        A normal prior on the raw coefficients: a number, a vector, a dict by coefficient name or,
        for `prior_var`, a covariance matrix. By default, a weak prior that is free of units.
    prior_override
        The prior on sigma or the CV: ``{"sigma_prior": "uniform_sigma", "sigma_upper": 1}``.
    ess
        The bulk effective sample size that every parameter must reach.
    seed
        Makes the draws repeatable on one machine, whatever the number of threads.
    threads
        By default, one for each core.
    verbose
        Print the back end and the move that were chosen.
    progress
        Show a progress bar once a run has taken a second.

    Warns
    -----
    ConvergenceWarning
        If the run ends short of its targets.
    MissingDataWarning
        If rows were dropped.
    PriorWarning
        If an explicit prior overrules the data.
    """
    family, seed = as_family(family), checked_seed(seed)
    settings = Settings.checked(ess, k, it, covit, saved_iterations)
    check_move(move, family)
    check_backend(backend)
    with working(threads, progress=progress, verbose=verbose) as workers:
        scale_names = _SCALE_NAMES.get(family.name, [])
        design = build_design(formula, data, workers, reserved=["iter", "particle", *scale_names])
        settings.check_size(len(design.names) + len(scale_names), move)
        response = design.response
        outcome = check_outcome(
            family,
            response.label,
            response.columns,
            response.levels,
            design.offset,
            design.columns.row_name,
        )
        model = settle(design, outcome, prior_mean, prior_var, prior_override, workers)
        likelihood = CpuLikelihood(model.compact, model.rows, workers)
        workers.progress.say(f"Back end: {likelihood.name}, with up to {workers.threads} threads.")
        rng = np.random.Generator(np.random.SFC64(seed))
        planned = plan(model, likelihood, move, settings, rng, workers)
        workers.progress.say(
            f"Move: {planned.start.move.name}, with {len(planned.start.points)} particles."
        )
        run = sample(planned.posterior, planned.start, settings, rng, workers)
        notes = prior_conflicts(model, planned.posterior.laplace, design.names)
    fit = GlmFit(design, model, run, likelihood.name, seed, notes)
    for note in notes:
        warn(note, PriorWarning)
    if not fit.converged:
        warn(f"{fit.verdict} {_advice(settings, move)}", ConvergenceWarning)
    return fit


def _advice(settings: Settings, move: str) -> str:
    if settings.it:
        return "Raise `it`, or leave it out so that the run goes on until it converges."
    if move != "auto":
        return "The run reached its cap on effort. Try move='auto'."
    return (
        "The run reached its cap on effort. A tighter prior or a simpler model usually helps; "
        "or give a large `it` to run for longer."
    )
