"""Keeps the default prior weak where some rows are saturated.

A dose of 1,000 at which everyone dies says nothing about the slope, yet it would set the unit of
the default prior. Where that unit matters, rows count by their information instead.
"""

from dataclasses import replace

import numpy as np

from covey.models.glm.laplace import Laplace
from covey.models.glm.newton import ModeSearch
from covey.priors.coefficients import DEFAULT_SD, NormalPrior, prior_in_units
from covey.priors.triangle import triangle_of

# A prior matters if it moves a coefficient by this many standard errors, or may hide that it does.
_NOTICEABLE_SHIFT = 0.1
_NOTICEABLE_SHARE = 0.004
_WIDENING = 1e6
# Separation gives estimates far below two standard errors, however large they are.
_CLEAR_EFFECT = 2.0


def unsaturated_prior(search: ModeSearch, mode: Laplace) -> NormalPrior | None:
    """A replacement for the default prior, or None if it does not hold any clear slope back."""
    model, prior = search.model, search.model.prior
    slopes = np.isnan(model.steps)
    shares = np.square(prior.root @ mode.basis).sum(axis=1)
    shifts = np.abs(prior.root @ (mode.centre - prior.mean)) * np.sqrt(shares)
    matters = (shares > _NOTICEABLE_SHARE) | (shifts > _NOTICEABLE_SHIFT)
    if not (matters & slopes).any() or len(model.triangle.pivots) == len(model.matrix):
        return None

    vague = replace(model, prior=replace(prior, root=prior.root / _WIDENING))
    best = ModeSearch(vague, search.likelihood, search.workers).mode(mode)
    weights = model.outcome.derivatives(model.matrix @ best.centre + model.outcome.shift)[1]
    roots = np.sqrt(weights + 1e-12 * weights.mean())
    weighted = triangle_of(model.matrix * roots[:, None], True, None, search.workers)
    if not np.array_equal(weighted.pivots, model.triangle.pivots):
        return None
    pivots, units = weighted.pivots, model.triangle.units(model.steps)
    sizes = np.abs(weighted.factor[np.arange(len(pivots)), pivots])
    effects = np.abs(weighted.factor @ (best.centre - prior.mean)) / best.scale
    errors = best.scale / sizes * np.abs(prior.root[pivots, pivots])
    held = slopes[pivots] & (effects > _CLEAR_EFFECT) & (effects * errors**2 > _NOTICEABLE_SHIFT)
    if not held.any():
        return None
    response_unit = units[0] / (DEFAULT_SD * prior.root[0, 0])
    units[pivots[held]] = np.minimum(units[pivots], sizes / np.linalg.norm(roots))[held]
    return prior_in_units(weighted, units / response_unit, prior.mean)
