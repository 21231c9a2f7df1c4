"""`kmr_mixture`: from a formula, data and exposures to a fit."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from covey import pipeline
from covey.errors import check_count
from covey.families.base import Family
from covey.families.registry import as_family
from covey.formula.design import tables_in
from covey.formula.weights import Weighting
from covey.gp.rank import checked_rank
from covey.models.mixture.exposures import Mixture, exposure_names
from covey.models.mixture.fit import MixtureFit
from covey.models.mixture.inputs import formula_and_id
from covey.models.mixture.priors import mixture_prior, selection_groups
from covey.models.mixture.sampler import MixtureSampler
from covey.priors import Distribution
from covey.priors.stated import PriorArguments
from covey.runtime.workers import Runtime
from covey.sampling.settings import Settings, checked_seed

_MOST_CHAINS = 15
_ADVICE = "The priors of r, lambda, lambda_id and inclusion are set by prior_override."


def kmr_mixture(
    formula: str,
    data: Any,
    exposures: Sequence[str],
    family: str | Family = "gaussian",
    *,
    varsel: bool | Sequence[str] = True,
    groups: Mapping[Any, Sequence[str]] | None = None,
    id: str | None = None,
    modifier: str | None = None,
    standardize: bool = True,
    rank: int | str | None = None,
    chains: int = 4,
    executor: Any = None,
    checkpoint: str | os.PathLike[str] | None = None,
    weights: str | None = None,
    survey_weights: str | None = None,
    prior: Distribution | Mapping[str, Distribution] | None = None,
    prior_only: bool = False,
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
    See :doc:`/docs/mixtures`.

    Parameters
    ----------
    formula, data
        As for `glm_cmcmc`. The formula has the outcome and the covariates, not the exposures.
    exposures
        The names of the exposures' columns; or expressions, as in a formula, such as "log(pb)".
    family
        "gaussian", "binomial" (the logit link), ``covey.binomial("probit")``, "poisson" or
        "negative_binomial".
    varsel
        Whether each exposure may drop out; or the names of those that may.
    groups
        Maps each group's name to its exposures. At most one member of a group is in at a time.
    id
        A column whose values each get a random intercept. ``(1 | g)`` in the formula is ``id="g"``.
    modifier
        A column of up to 8 levels, by which h may differ. It borrows strength across them.
    standardize
        Put the priors on exposures and an outcome of unit sd. Results keep the data's units.
    rank
        Approximate h through this many knots, or through enough of them with "auto".
    chains
        How many chains to run, from 2 to 15.
    executor
        A `concurrent.futures` executor for the chains, such as Dask's ``client.get_executor()``.
    checkpoint
        A file to save the run in as it goes. The same call resumes from it.
    prior_override
        Settings of the priors on r, lambda, sigma2 and inclusion; see :doc:`/docs/mixture-model`.
    weights, survey_weights, prior, prior_only
        As for `glm_cmcmc`. `prior` takes coefficients, "theta" and "sigma", which `prior_only`
        needs for a Gaussian outcome. The probit link takes no `survey_weights`.
    prior_mean, prior_var, ess, seed, threads, verbose, progress
        As for `glm_cmcmc`.

    Returns
    -------
    MixtureFit
        The draws, with inclusion probabilities and summaries of h.

    Examples
    --------
    >>> cohort = covey.datasets.mixture(50, 3)
    >>> fit = covey.kmr_mixture("outcome ~ age", cohort.data, cohort.exposures, seed=1)
    >>> list(fit.summary().index)
    ['Intercept', 'age', 'sigma2', 'lambda', 'r[z1]', 'r[z2]', 'r[z3]']
    """
    family, exposures = as_family(family), exposure_names(exposures)
    if not (family.is_linear or family.augmentation or family.counts_events):
        fits = "gaussian('identity'), poisson, negative_binomial, and binomial('logit' or 'probit')"
        raise ValueError(f"kmr_mixture fits {fits}, not {family}.")
    seed = None if seed is None else checked_seed(seed)
    settings = Settings(check_count("ess", ess), k=(chains := check_count("chains", chains, 2)))
    _check_options(id, modifier, chains, executor)
    formula, id = formula_and_id(formula, id)
    rank, members = checked_rank(rank), selection_groups(exposures, varsel, groups)
    own_prior = mixture_prior(prior_override, exposures, family.is_linear, bool(id), bool(members))
    names = None if groups is None else [str(name) for name in groups]
    mixture = Mixture(
        exposures, id, members, names, bool(standardize), own_prior, modifier and modifier.strip()
    )
    priors = PriorArguments(prior, prior_mean, prior_var, prior_only, _ADVICE)
    if "sigma" in priors.by_key and {"sigma2_shape", "sigma2_scale"} & set(prior_override or ()):
        raise ValueError("prior and prior_override both give sigma a prior. Keep one.")
    running = executor, checkpoint, bool(prior_only), tables_in(data)[0].names
    sampler = MixtureSampler(family, settings, seed, mixture, rank, *running)
    weighting, runtime = Weighting.checked(weights, survey_weights), Runtime(threads, progress)
    return pipeline.fit(MixtureFit, sampler, formula, data, priors, weighting, runtime, verbose)


def _check_options(id: Any, modifier: Any, chains: int, executor: Any) -> None:
    for argument, name in (("id", id), ("modifier", modifier)):
        if not (name is None or isinstance(name, str)):
            raise TypeError(f"{argument} must be the name of a column of the data.")
    if chains > _MOST_CHAINS:
        raise ValueError(f"chains must be at most {_MOST_CHAINS}, not {chains}.")
    is_executor = hasattr(executor, "submit") and not hasattr(executor, "get_executor")
    if executor is not None and not is_executor:
        raise TypeError(
            "executor must be a concurrent.futures executor. For Dask, pass client.get_executor()."
        )
