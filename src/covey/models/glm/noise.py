"""The priors on a family's own parameters, once the data are known to leave some noise."""

from typing import Any

import numpy as np

from covey.fixed_effects.collapsing import Collapsed, on_link_scale
from covey.fixed_effects.stated_prior import link_unit
from covey.priors.scale import ScalePrior, scale_priors
from covey.priors.stated import StatedPriors


def noise_priors(
    data: Collapsed, label: str, given: StatedPriors, override: Any
) -> list[ScalePrior]:
    outcome, qr, family = data.original, data.qr, data.original.family
    means, spare = family.typical_scales(outcome), outcome.total() - len(qr.pivots)
    if family.link_function.keeps_units and spare > 0:
        # Without an intercept, or with an offset, sigma can be far above the response's own sd.
        means[0] = max(means[0], qr.residual / spare**0.5)
    priors = scale_priors(
        family.name, family.parameters, override, means, given.others, link_unit(outcome)
    )
    if family.is_discrete:
        return priors
    prior, key = priors[0], family.parameters[0].key
    if (given.needs_default or prior.is_default) and np.ptp(outcome.y) == 0:
        raise ValueError(f"The response {label} is constant, so it has no spread to estimate.")
    # A prior on a precision has no noise at infinity, which only a polynomial tail reaches.
    allows_none = prior.lower == 0 if prior.power > 0 else prior.distribution.kind == "t"
    if (
        allows_none
        and not given.is_alone
        and on_link_scale(outcome) is not None
        and qr.fits_exactly
    ):
        raise ValueError(
            f"The predictors fit {label} exactly, so the posterior is improper: it piles up at no "
            "noise. Remove duplicate rows or the predictor that repeats the response, or bound "
            f"{key} with prior={{{key!r}: uniform(lower, upper)}}."
        )
    return priors
