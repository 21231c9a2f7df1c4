"""`glm_cmcmc`: from a formula and data to a fit."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from covey.backends.selection import check_backend
from covey.errors import PriorWarning, warn
from covey.families.family import Family, as_family
from covey.formula.design import build_design
from covey.models.glm.conflict import prior_conflicts
from covey.models.glm.fit import GlmFit
from covey.models.glm.model import glm_of, settle
from covey.models.glm.planning import check_move, likelihood_for, plan
from covey.results.describing import outcome_of, prior_arrays, regression_options
from covey.results.extending import run_options
from covey.results.fit import warn_unless_converged
from covey.results.pooling import pooled
from covey.results.record import Record
from covey.runtime.seeds import part_generator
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
        A list of them is taken as multiple imputations, whose draws are pooled.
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
        "auto", "cpu" or "cuda". "auto" takes a GPU if one is usable and the work repays it.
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
        settings.check_size((len(design.names) + len(scale_names)), move, design.imputations)
        outcome = outcome_of(design, family)
        model = settle(design, outcome, prior_mean, prior_var, prior_override, workers)
        fields = regression_options(design, family, model.prior)
        fields |= {"seed": seed, "asked_move": move, "covit": settings.covit}
        fields["scale_prior"], records = model.scale and asdict(model.scale.prior), []
        for number, part in enumerate(design.parts()):
            if design.imputations > 1:
                model = glm_of(
                    part,
                    outcome_of(part, family),
                    model.prior,
                    model.scale.prior if model.scale else None,
                    workers,
                )
            likelihood, rng = (
                likelihood_for(model, backend, move, workers),
                part_generator(seed, number),
            )
            planned = plan(model, likelihood, move, settings, rng, workers, may_widen=number == 0)
            model, start = planned.model, planned.start
            workers.progress.say(f"Move: {start.move.name}, with {len(start.points)} particles.")
            run = sample(planned.posterior, start, settings, rng, workers)
            notes = prior_conflicts(model, planned.posterior.laplace, design.names)
            options = (
                fields
                | run_options(run)
                | {"backend": likelihood.name, "notes": notes, "part": number}
            )
            names, arrays = design.names + scale_names, prior_arrays(model.prior)
            records.append(
                Record("glm", run.path, run.iterations, names, run.convergence, options, arrays)
            )
    fit = GlmFit(record := pooled(records, design.columns), design=design)
    for note in record.options["notes"]:
        warn(note, PriorWarning)
    warn_unless_converged(fit, settings.it, move)
    return fit
