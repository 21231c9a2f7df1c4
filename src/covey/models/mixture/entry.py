"""`kmr_mixture`: from a formula, data and exposures to a fit."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from covey.errors import check_count
from covey.families.family import Family, as_family
from covey.formula.design import build_design
from covey.gp.dense import check_dense_size
from covey.gp.rank import MOST_FEATURES, MOST_RANK, checked_rank
from covey.models.mixture.chains import Chains, record_of
from covey.models.mixture.checkpoint import Checkpoint
from covey.models.mixture.fit import MixtureFit
from covey.models.mixture.inputs import check_inputs, exposure_matrix, exposure_names, model_of
from covey.models.mixture.model import Units
from covey.models.mixture.priors import prior_fields, selection_groups
from covey.models.mixture.running import run_chains
from covey.results.describing import outcome_of, prior_without_h, regression_fields
from covey.results.fit import warn_unless_converged
from covey.results.pooling import pooled
from covey.runtime.workers import Runtime
from covey.sampling.settings import Settings, checked_seed

_MOST_COEFFICIENTS = 500
_MOST_CHAINS = 15


def kmr_mixture(
    formula: str,
    data: Any,
    exposures: Sequence[str],
    family: str | Family = "gaussian",
    *,
    varsel: bool | Sequence[str] = True,
    groups: Mapping[Any, Sequence[str]] | None = None,
    id: str | None = None,
    standardize: bool = True,
    rank: int | str | None = None,
    chains: int = 4,
    executor: Any = None,
    checkpoint: str | os.PathLike[str] | None = None,
    prior_mean: Any = None,
    prior_var: Any = None,
    prior_override: Mapping[str, Any] | None = None,
    ess: int = 400,
    seed: int | None = None,
    threads: int | None = None,
    verbose: bool = False,
    progress: bool = True,
) -> MixtureFit:
    """Bayesian kernel machine regression: outcome = covariates + h(exposures) + noise.

    h is a Gaussian process with the covariance ``sigma2 * lambda * exp(-sum(r * (z - z')**2))``.

    Parameters
    ----------
    formula, data
        As for `glm_cmcmc`. The formula has the outcome and the covariates, not the exposures.
    exposures
        The names of the exposures' columns.
    family
        "gaussian", "binomial" (the logit link) or ``covey.binomial("probit")``.
    varsel
        Whether each exposure may drop out; or the names of those that may.
    groups
        Maps each group's name to its exposures. At most one member of a group is in at a time.
    id
        A column whose values each get a random intercept.
    standardize
        Put the priors on exposures and an outcome of unit sd. Results keep the data's units.
    rank
        Approximate h through this many knots, or through enough of them with "auto".
    chains
        How many chains to run.
    executor
        A `concurrent.futures` executor for the chains, such as Dask's ``client.get_executor()``.
    checkpoint
        A file to save the run in as it goes. The same call resumes from it.
    prior_override
        Settings of the priors on r, lambda, sigma2 and inclusion; the manual lists them.
    prior_mean, prior_var, ess, seed, threads, verbose, progress
        As for `glm_cmcmc`.
    """
    family, exposures, given_seed = as_family(family), exposure_names(exposures), seed
    if family.link not in ("identity", "logit", "probit"):
        raise ValueError(
            f"kmr_mixture fits gaussian('identity') and binomial outcomes, not {family}."
        )
    seed, ess = checked_seed(seed), check_count("ess", ess)
    chains = check_count("chains", chains, 2)
    _check_options(id, chains, executor)
    rank = checked_rank(rank)
    members, is_gaussian = selection_groups(exposures, varsel, groups), family.name == "gaussian"
    options: dict[str, Any] = {
        "exposures": exposures,
        "id": id,
        "groups": members,
        "standardize": bool(standardize),
    }
    options["group_names"] = None if groups is None else [str(name) for name in groups]
    mixture_prior = prior_fields(prior_override, exposures, is_gaussian, bool(id), bool(members))
    options["mixture_prior"] = mixture_prior
    names = ["sigma2"] * is_gaussian + ["lambda"] + ["lambda_id"] * bool(id)
    names += [f"r[{name}]" for name in exposures]
    runtime = Runtime(threads, progress)
    with runtime.working(verbose) as workers:
        extra_columns = exposures + ([id] if id else [])
        design = build_design(
            formula,
            data,
            workers,
            reserved=["iter", "chain", *names],
            extra_columns=extra_columns,
            counts_events=family.counts_events,
        )
        rows = len(design.matrix) // design.imputations
        _check_size(rows, len(design.names), rank, is_gaussian, Settings(ess, k=chains))
        outcome = outcome_of(design, family)
        for part in design.parts():
            check_inputs(part, outcome_of(part, family), exposures, id)
        prior, qr = prior_without_h(design, outcome, prior_mean, prior_var, workers)
        saved = None
        if checkpoint is not None:
            identity = options | {"formula": design.formula.text, "family": repr(family)}
            identity |= {"ess": ess, "rank": rank, "chains": chains}
            identity["seed"] = None if given_seed is None else seed
            saved = Checkpoint(checkpoint, design.columns, identity, prior)
            prior = saved.prior
        units = Units(np.ones(len(exposures)), 1.0)
        if standardize:
            spread = np.std(outcome.y - outcome.shift) if is_gaussian else 1
            units = Units(exposure_matrix(design.columns, exposures).std(axis=0), float(spread))
        if prior_var is None and not is_gaussian:
            points = exposure_matrix(design.columns, exposures) / units.exposures
            options["widening"] = points.var(axis=0).tolist()
        fields, arrays = regression_fields(design, family, qr, prior)
        options |= fields
        models = [model_of(p, outcome_of(p, family), prior, options, units) for p in design.parts()]
        runs = saved and saved.runs(models)
        runs = runs or [Chains.new(m, ess, rank, chains, seed, n) for n, m in enumerate(models)]
        run_chains(runs, executor, saved, workers)
        steps, knots = runs[0].tuning.steps, len(runs[0].tuning.surrogate_knots) or "no"
        workers.progress.say(f"Move: {steps} steps an iteration, on {knots} surrogate knots.")
        records = [record_of(run, design.names + names, options, arrays, workers) for run in runs]
    fit = MixtureFit(pooled(records, design), runtime, design=design)
    warn_unless_converged(fit)
    return fit


def _check_options(id: Any, chains: int, executor: Any) -> None:
    if not (id is None or isinstance(id, str)):
        raise TypeError("id must be the name of a column of the data.")
    if chains > _MOST_CHAINS:
        raise ValueError(f"chains must be at most {_MOST_CHAINS}, not {chains}.")
    is_executor = hasattr(executor, "submit") and not hasattr(executor, "get_executor")
    if executor is not None and not is_executor:
        raise TypeError(
            "executor must be a concurrent.futures executor. For Dask, pass client.get_executor()."
        )


def _check_size(rows: int, width: int, rank: Any, is_gaussian: bool, settings: Settings) -> None:
    if rank is None:
        advice = "Pass rank='auto' for a low-rank approximation with a measured error."
        check_dense_size(rows, advice)
    elif not is_gaussian and rows * (MOST_RANK // 4 if rank == "auto" else rank) > MOST_FEATURES:
        raise ValueError(
            f"For binary outcomes, rows x rank is limited to {MOST_FEATURES:,}. Give a lower rank."
        )
    if width > _MOST_COEFFICIENTS:
        raise ValueError(
            f"kmr_mixture takes up to {_MOST_COEFFICIENTS} coefficients, not {width:,}."
        )
    settings.check_size(width + (MOST_RANK if rank else rows * (not is_gaussian)), "auto")
