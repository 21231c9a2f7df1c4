"""`kmr`: from a formula, data and coordinates to a fit."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from covey import pipeline
from covey.errors import check_choice, check_count
from covey.families.base import Family
from covey.families.registry import as_family
from covey.formula.splitting import summands
from covey.formula.weights import Weighting
from covey.gp.rank import checked_rank
from covey.models.kmr import coordinates
from covey.models.kmr.fit import KmrFit
from covey.models.kmr.model import kernel_fields
from covey.models.kmr.sampler import KmrSampler
from covey.priors import Distribution
from covey.priors.stated import PriorArguments
from covey.runtime.workers import Runtime
from covey.sampling.settings import Settings, checked_seed

_ADVICE = "The priors of sigma2_h, phi, sigma and the nugget are set by prior_override."


def kmr(
    formula: str,
    data: Any,
    Z: Any,
    family: str | Family = "binomial",
    *,
    nugget: bool | str = "auto",
    z_kind: str = "auto",
    rank: int | str | None = None,
    weights: str | None = None,
    survey_weights: str | None = None,
    prior: Distribution | Mapping[str, Distribution] | None = None,
    prior_only: bool = False,
    prior_mean: Any = None,
    prior_var: Any = None,
    prior_override: Mapping[str, Any] | None = None,
    ess: int = 1000,
    seed: int | None = None,
    threads: int | None = None,
    verbose: bool = False,
    progress: bool = True,
) -> KmrFit:
    """Kernel machine regression: link(mean) = X beta + h(Z) + nugget, for a Gaussian process h.

    h has the covariance ``sigma2_h * exp(-d**2 / phi**2)`` at a distance d between rows of `Z`.
    See :doc:`/docs/kmr`.

    Parameters
    ----------
    formula, data
        As for `glm_cmcmc`.
    Z
        An array or frame with a row for each row of `data`, or a list of its column names.
    family
        "binomial" (the logit link), "poisson" or "gaussian" (the identity link).
    nugget
        Whether each row also has an independent normal effect, of variance `sigma2_nugget`, so that
        overdispersion is not taken for a rough h. "auto" gives one to counts, but not to 0/1 rows
        or a Gaussian outcome.
    z_kind
        "coclustering" gives an n x (n-1) matrix of probabilities its unit diagonal back;
        "coordinates" takes `Z` as it stands; "auto" tells them apart.
    rank
        For coordinates: approximate h through this many knots, or through enough with "auto".
    prior_override
        Any of `sigma2_h_shape` (2), `sigma2_h_scale` (1), `phi_lower`, `phi_upper` and
        `nugget_sd_mean` (0.5); or for a Gaussian outcome, `sigma_mean`.
    weights, survey_weights, prior, prior_only
        As for `glm_cmcmc`.
    prior_mean, prior_var, ess, seed, threads, verbose, progress
        As for `glm_cmcmc`. h must reach `ess` too, at each row or knot.

    Returns
    -------
    KmrFit
        The draws of the coefficients, the kernel's parameters and h.

    Examples
    --------
    >>> schools = covey.datasets.schools(30)
    >>> fit = covey.kmr("cbind(obese, healthy) ~ poverty", schools.data, schools.Z, seed=1)
    >>> list(fit.summary().index)
    ['Intercept', 'poverty', 'sigma2_h', 'phi', 'sigma2_nugget']
    """
    family, seed = as_family(family), checked_seed(seed)
    if not (family.is_linear or (family.integrated_likelihood and family.is_discrete)):
        raise ValueError(
            f"kmr fits binomial('logit'), poisson and gaussian('identity'), not {family}."
        )
    if others := summands(formula):
        raise ValueError(
            f"kmr takes no group term or smooth, such as {others[0].text}. For an effect of each "
            "row, pass nugget=True; for a curve, write ns(x, df=4); or use glm_cmcmc."
        )
    settings, fields = (
        Settings(check_count("ess", ess), k=4),
        kernel_fields(prior_override, family.is_linear),
    )
    check_choice("z_kind", z_kind, coordinates.Z_KINDS)
    if not isinstance(nugget, bool | np.bool_) and nugget != "auto":
        raise ValueError(f"nugget must be True, False or 'auto', not {nugget!r}.")
    sampler = KmrSampler(family, settings, seed, Z, z_kind, nugget, checked_rank(rank), fields)
    priors = PriorArguments(prior, prior_mean, prior_var, prior_only, _ADVICE)
    weighting, runtime = Weighting.checked(weights, survey_weights), Runtime(threads, progress)
    return pipeline.fit(KmrFit, sampler, formula, data, priors, weighting, runtime, verbose)
