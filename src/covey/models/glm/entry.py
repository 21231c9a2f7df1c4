"""`glm_cmcmc`: from a formula and data to a fit."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from covey.backends.dispatch import check_backend
from covey.errors import PriorWarning, warn
from covey.families.family import Family, as_family
from covey.fixed_effects.laplace import Laplace
from covey.fixed_effects.model import Glm
from covey.formula.design import build_design
from covey.models.glm.conflict import prior_conflicts
from covey.models.glm.dispersion import overdispersion
from covey.models.glm.fit import GlmFit
from covey.models.glm.planning import check_move, likelihood_for, plan
from covey.models.glm.settling import glm_of, settle
from covey.results.describing import outcome_of, regression_fields
from covey.results.extending import run_options
from covey.results.fit import warn_unless_converged
from covey.results.pooling import pooled
from covey.runtime.seeds import part_generator
from covey.runtime.workers import Runtime, Workers
from covey.sampling.run import Run, sample
from covey.sampling.settings import Settings, checked_seed
from covey.storage.record import Record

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
        for `prior_var`, a covariance matrix. By default, a weak prior that is free of units,
        and whose scale is set from the data.
    prior_override
        The prior on sigma or the CV: ``{"sigma_prior": "uniform_sigma", "sigma_upper": 1}``.
    ess
        The bulk effective sample size that every parameter must reach.
    seed
        Makes the draws repeatable on one machine, whatever the number of threads.
    threads
        By default, one for each core. It holds for the fit's methods too, as does `progress`.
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
    runtime, scale_names = Runtime(threads, progress), _SCALE_NAMES.get(family.name, [])
    with runtime.working(verbose) as workers:
        reserved = ["iter", "particle", *scale_names]
        design = build_design(
            formula, data, workers, reserved=reserved, counts_events=family.counts_events
        )
        settings.check_size((len(design.names) + len(scale_names)), move, design.imputations)

        def records() -> list[Record]:
            outcome = outcome_of(design, family)
            model, mode = settle(design, outcome, prior_mean, prior_var, prior_override, workers)
            options, arrays = regression_fields(design, family, model.qr, model.prior)
            options |= {"seed": seed, "asked_move": move, "covit": settings.covit}
            options["scale_prior"], found = model.scale and asdict(model.scale.prior), []
            for number, part in enumerate(design.parts()):
                if design.imputations > 1:
                    priors, mode = (model.prior, model.scale.prior if model.scale else None), None
                    model = glm_of(part, outcome_of(part, family), *priors, workers)
                own = options | {"part": number}
                run, own = _sampled(model, mode, design.names, backend, settings, own, workers)
                names = design.names + scale_names
                found.append(
                    Record("glm", run.draws, run.iterations, names, run.convergence, own, arrays)
                )
            return found

        record = pooled(workers.interruptibly(len(design.names), records), design)
    fit = GlmFit(record, runtime, design=design)
    for note in record.options["notes"]:
        warn(note, PriorWarning)
    warn_unless_converged(fit, settings.it, move)
    return fit


def _sampled(
    model: Glm,
    mode: Laplace | None,
    names: list[str],
    backend: str,
    settings: Settings,
    options: dict[str, Any],
    workers: Workers,
) -> tuple[Run, dict[str, Any]]:
    """Also the `options`, with those that come of sampling."""
    move, rng = options["asked_move"], part_generator(options["seed"], options["part"])
    likelihood = likelihood_for(model, backend, move, workers)
    planned = plan(model, likelihood, move, settings, rng, workers, mode)
    start, laplace = planned.start, planned.posterior.laplace
    workers.progress.say(f"Move: {start.move.name}, with {len(start.points)} particles.")
    run = sample(planned.posterior, start, settings, rng, workers)
    return run, options | run_options(run) | {
        "backend": likelihood.name,
        "notes": prior_conflicts(model, laplace, names),
        "overdispersion": overdispersion(model, laplace.centre),
    }
