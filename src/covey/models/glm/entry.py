"""`glm_cmcmc`: from a formula and data to a fit."""

from collections.abc import Mapping
from typing import Any

from covey import pipeline
from covey.backends.dispatch import check_backend
from covey.errors import PriorWarning, warn
from covey.families.base import Family
from covey.families.registry import as_family
from covey.formula.splitting import has_components
from covey.formula.weights import Weighting
from covey.models.glm.fit import GlmFit
from covey.models.glm.mixed.fit import MixedFit
from covey.models.glm.mixed.sampler import MixedSampler
from covey.models.glm.planning import check_move
from covey.models.glm.sampler import GlmSampler
from covey.priors import Distribution
from covey.priors.stated import PriorArguments
from covey.runtime.workers import Runtime
from covey.sampling.settings import Settings, checked_seed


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
    weights: str | None = None,
    survey_weights: str | None = None,
    prior: Distribution | Mapping[str, Distribution] | None = None,
    prior_only: bool = False,
    prior_mean: Any = None,
    prior_var: Any = None,
    prior_override: Mapping[str, Any] | None = None,
    ess: int | None = None,
    seed: int | None = None,
    threads: int | None = None,
    verbose: bool = False,
    progress: bool = True,
) -> GlmFit:
    """Draw from the exact posterior of a generalised linear model.

    :doc:`/docs/glm` has the families, :doc:`/docs/formulas` the syntax, and :doc:`/docs/mixed`
    group terms and smooths.

    Parameters
    ----------
    formula
        Such as ``"y ~ x + g + offset(log(t))"`` or ``"cbind(k, n - k) ~ s(x) + (1 | g)"``. It is
        evaluated as code, so take it only from a source that you trust.
    data
        A pandas or polars frame, or a dict of columns. Rows with missing values are dropped.
        A list of them is taken as multiple imputations, whose draws are pooled.
    family
        "gaussian", "student_t", "gamma", "beta", "binomial", "beta_binomial", "poisson",
        "negative_binomial" or "ordinal"; or, for another link, a family such as
        ``covey.binomial("probit")``.
    k
        The number of particles, which must be even. By default 128, or more for a random walk in
        many dimensions. A model with group terms or smooths takes fewer.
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
    weights
        A column of whole frequencies. The fit is that of each row repeated so many times.
    survey_weights
        A column of sampling weights, on any scale. See :doc:`/docs/weights`.
    prior
        A distribution of `covey.priors` for every slope; or a dict of them, by coefficient, term,
        "Intercept", "slopes", the family's parameter, "sd" or "cor". See :doc:`/docs/priors`.
    prior_only
        Draw from the prior, so that predictions and plots show what it implies.
    prior_mean, prior_var
        A normal prior on the raw coefficients: a number, a vector, a dict by coefficient name or,
        for `prior_var`, a covariance matrix. By default, a weak prior that is free of units,
        and whose scale is set from the data.
    prior_override
        The prior on sigma or the CV: ``{"sigma_prior": "uniform_sigma", "sigma_upper": 1}``.
    ess
        The bulk effective sample size that every parameter must reach. By default 4,000; or with
        group terms or smooths 1,000, which their effects must reach too.
    seed
        Makes the draws repeatable on one machine, whatever the number of threads.
    threads
        By default, one for each core. It holds for the fit's methods too, as does `progress`.
    verbose
        Print the back end and the move that were chosen.
    progress
        Show a progress bar once a run has taken a second.

    Returns
    -------
    GlmFit
        The draws, with methods to summarise, predict, check and save. With group terms or smooths
        it is a `MixedFit`.

    Warns
    -----
    ConvergenceWarning
        If the run ends short of its targets.
    MissingDataWarning
        If rows were dropped.
    PriorWarning
        If an explicit prior overrules the data.

    Examples
    --------
    >>> cohort = covey.datasets.mixture(200).data
    >>> fit = covey.glm_cmcmc("case ~ age + z1", cohort, "binomial", seed=1)
    >>> fit.converged
    True
    >>> list(fit.coef().index)
    ['Intercept', 'age', 'z1']
    """
    family, seed = as_family(family), checked_seed(seed)
    is_mixed = has_components(formula)
    kind, sampling, usual = (
        (MixedFit, MixedSampler, 1000) if is_mixed else (GlmFit, GlmSampler, 4000)
    )
    settings = Settings.checked(usual if ess is None else ess, k, it, covit, saved_iterations)
    check_move(move, family)
    check_backend(backend)
    sampler = sampling(family, settings, seed, backend, prior_override, move=move)
    priors = PriorArguments(prior, prior_mean, prior_var, prior_only)
    weighting, runtime = Weighting.checked(weights, survey_weights), Runtime(threads, progress)
    fit = pipeline.fit(kind, sampler, formula, data, priors, weighting, runtime, verbose)
    for note in fit._record.notes:
        warn(note, PriorWarning)
    return fit
