"""From a design and the user's arguments to a GLM with its priors."""

from dataclasses import replace
from typing import Any

import numpy as np

from covey.families.outcome import Outcome
from covey.fixed_effects.default_prior import under_default_prior
from covey.fixed_effects.laplace import Laplace
from covey.fixed_effects.model import Glm, on_link_scale, qr_for
from covey.fixed_effects.scale import Scale
from covey.formula.design import Design
from covey.priors.coefficients import NormalPrior, explicit_prior
from covey.priors.scale import ScalePrior, check_override, scale_prior
from covey.runtime.workers import Workers


def settle(
    design: Design,
    outcome: Outcome,
    prior_mean: Any,
    prior_var: Any,
    prior_override: Any,
    workers: Workers,
) -> tuple[Glm, Laplace | None]:
    """Also the mode, if settling the prior has found it."""
    label, family = design.response.label, outcome.family
    prior = explicit_prior(prior_mean, prior_var, design.names)
    scale = _scale(outcome, prior_override)
    if scale and (prior is None or scale.prior.is_default) and np.ptp(outcome.y) == 0:
        raise ValueError(f"The response {label} is constant, so it has no spread to estimate.")
    qr = qr_for(design, outcome, workers)
    if scale and scale.prior.lower == 0 and on_link_scale(outcome) is not None and qr.fits_exactly:
        stem = "sigma" if family.name == "gaussian" else "cv"
        raise ValueError(
            f"The predictors fit {label} exactly, so the posterior is improper: it piles up at no "
            "noise. Remove duplicate rows or the predictor that repeats the response, or set a "
            "floor with "
            f"prior_override={{'{stem}_prior': 'uniform_{stem}', '{stem}_lower': ..., "
            f"'{stem}_upper': ...}}."
        )
    spare = len(outcome.y) - len(qr.pivots)
    if (
        scale
        and family.link == "identity"
        and spare
        and qr.residual > scale.prior.size * spare**0.5
        and scale.prior.is_default
    ):
        # Without an intercept, or with an offset, sigma can be far above the response's own sd.
        scale = replace(scale, prior=scale_prior("sigma", prior_override, qr.residual / spare**0.5))
    if prior is None:
        return under_default_prior(design, outcome, qr, scale, workers)
    return Glm(design.matrix, outcome, qr, prior, scale), None


def glm_of(
    design: Design,
    outcome: Outcome,
    prior: NormalPrior,
    scale_prior: ScalePrior | None,
    workers: Workers,
) -> Glm:
    """With priors that were settled earlier."""
    scale = Scale(outcome.family.name, len(outcome.y), scale_prior) if scale_prior else None
    return Glm(design.matrix, outcome, qr_for(design, outcome, workers), prior, scale)


def _scale(outcome: Outcome, override: Any) -> Scale | None:
    name, rows = outcome.family.name, len(outcome.y)
    if name == "gamma":
        return Scale(name, rows, scale_prior("cv", override, 1.0))
    if name == "gaussian":
        spread = float(outcome.y.std(ddof=min(1, rows - 1)))
        return Scale(name, rows, scale_prior("sigma", override, spread))
    check_override(override, (), f"the {name} family")
    return None
