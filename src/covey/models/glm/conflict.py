"""Finds explicit priors that hold the posterior far from where the data alone would put it."""

from collections.abc import Sequence

import numpy as np

from covey.errors import listed
from covey.fixed_effects.laplace import Laplace
from covey.fixed_effects.model import Glm

_MOST_STANDARD_ERRORS = 2.0
_MOST_LOG_LIKELIHOOD_LOST = 4.5


def coefficient_conflicts(model: Glm, laplace: Laplace, names: Sequence[str]) -> list[str]:
    notes = []
    if not model.prior.is_default:
        informed = np.maximum(laplace.data_precision, 1e-30)
        steps = np.where(laplace.data_precision > 0, laplace.prior_slope / informed, 0)
        errors = np.sqrt(np.square(laplace.basis) @ (1 / informed))
        shifts = np.abs(laplace.basis @ steps) / errors
        shifts = shifts[len(shifts) - len(names) :]  # An ordinal model has no intercept to name.
        if held := [names[at] for at in np.argsort(-shifts) if shifts[at] > _MOST_STANDARD_ERRORS]:
            notes.append(
                f"The prior overrules the data on {listed(held, 4)}, by up to about "
                f"{shifts.max():,.0f} standard errors. Check prior, or prior_mean and prior_var, "
                "against the units of the data, or leave them out."
            )
    return notes


def prior_conflicts(model: Glm, laplace: Laplace, names: Sequence[str]) -> list[str]:
    notes, scale = coefficient_conflicts(model, laplace, names), model.scale
    if scale is not None and not scale.prior.is_default:
        used = laplace.data_precision.sum()
        rough = np.sqrt(-2 * laplace.fit / scale.rows) + 1e-6 * laplace.scale
        tried = np.append(laplace.scale, rough * np.exp(np.linspace(-4, 4, 801)))
        values = scale.normaliser(tried) + laplace.fit / tried**2 + used * np.log(tried)
        if values.max() - values[0] > _MOST_LOG_LIKELIHOOD_LOST:
            name = scale.parameter.scale
            notes.append(
                f"The prior holds {name} near {laplace.scale:.3g}, where the data alone would put "
                f"it near {tried[values.argmax()]:.2g}. Check prior or prior_override."
            )
    return notes
