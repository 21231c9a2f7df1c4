"""Where a posterior with a scale parameter may lie, besides its first mode.

If prior and data conflict, a second mode lets the scale absorb the data. The Gaussian log and
inverse links also level off as a mean goes to zero, can fit one part of the data or another, and
the inverse link can have a mode on each side of its pole.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from covey.families.base import Outcome
from covey.fixed_effects.laplace import Laplace
from covey.fixed_effects.model import Glm
from covey.fixed_effects.newton import Derivatives, ModeSearch
from covey.fixed_effects.scale import Scale
from covey.linalg.design_matrix import squared_norms
from covey.models.glm.posterior import ScaledPosterior
from covey.priors.coefficients import NormalPrior
from covey.sampling.grid import Grid
from covey.sampling.location_scale import LocationScale

# In log mass: a region this far below the best mode is not worth a visit.
NEGLIGIBLE = 14.0
_MOST_ROW_DIRECTIONS = 6
# A mode that costs this much log prior, or leaves this share of the squares, may have a rival.
_STRAINED_PRIOR = 4.0
_POOR_FIT = 0.1


# A shape in z, and the centre and sd of the scale on its axis.
_Region = tuple[LocationScale, float, float]


def other_modes(search: ModeSearch, first: Laplace) -> list[Laplace]:
    return [search.diagonalised(search.mode(start)) for start in _other_starts(search, first)]


def other_shapes(search: ModeSearch, posterior: ScaledPosterior) -> list[LocationScale]:
    """Of the places that are no mode of the coefficients: plateaus, and the scale's own modes."""
    model, best, scale, shapes = search.model, posterior.laplace, posterior.scale, []
    if not scale.prior.is_default and (grid := search.scale_grid(best)).valleys().size:
        shapes = shapes_between_valleys(grid, best)
    if model.outcome.family.has_plateau and not model.outcome.family.is_linear:
        regions = _plateau(search, scale, best, log_mass(model, best)) + _partial_plateaus(
            search, best
        )
        shapes += [posterior.shape_of(*region) for region in regions]
    return shapes


def shapes_between_valleys(grid: Grid, laplace: Laplace) -> list[LocationScale]:
    """In the coordinates of a `ScaledPosterior`, for each mode of the scale's marginal."""
    shapes = []
    for bounds in itertools.pairwise([0, *grid.valleys(), 1]):
        axes = (grid.quantile(np.linspace(*bounds, 50)[1:-1]) - laplace.axis) / laplace.axis_sd
        shapes.append(LocationScale.standard(len(laplace.centre) + 1))
        shapes[-1].centre[-1], shapes[-1].root[-1, -1] = axes.mean(), axes.std()
    return shapes


def is_strained(prior: NormalPrior, mode: Laplace) -> bool:
    return bool(prior.log_density(mode.centre) < -_STRAINED_PRIOR)


def _other_starts(search: ModeSearch, first: Laplace) -> Iterator[Laplace]:
    outcome, prior = search.model.original, search.model.prior
    if is_strained(prior, first):
        yield search.best_of(prior.mean[None], np.linalg.inv(prior.root), from_the_data=True)
    if outcome.family.is_linear or not outcome.family.has_plateau:
        return
    yield search.after_one_step(first, _about_the_response(outcome, leftovers=False))
    if -2 * first.fit > _POOR_FIT * outcome.total(outcome.y**2):
        yield search.after_one_step(first, _about_the_response(outcome, leftovers=True))
    if outcome.family.link_function.has_pole:
        yield search.starting_point(sign=-1.0)


def _about_the_response(outcome: Outcome, leftovers: bool) -> Derivatives:
    """Expands each row's likelihood at a mean near its response, or what a fit leaves of that."""
    least, link = 0.05 * np.abs(outcome.y).mean() or 1.0, outcome.family.link_function

    def derivatives(rows: Outcome, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if leftovers:
            rows = replace(rows, y=rows.y - rows.family.mean(eta))
        signs = np.copysign(1, rows.y) if link.has_pole else 1
        near = link.predictor(signs * np.maximum(signs * rows.y, least))
        slopes, weights = rows.derivatives(near)
        return slopes + weights * (near - eta), weights

    return derivatives


def _scale_terms(scale: Scale, fit: float, axis: float, axis_sd: float) -> float:
    value = scale.prior.scale(np.array(axis))
    density = fit / value**2 + scale.normaliser(value) + scale.prior.log_density(np.array(axis))
    return float(density + np.log(axis_sd))


def log_mass(model: Glm, mode: Laplace) -> float:
    log_prior = float(
        model.prior.log_density(mode.centre) + 0.5 * np.log(mode.prior_precision).sum()
    )
    if model.scale is None:
        return log_prior + mode.fit
    return log_prior + _scale_terms(model.scale, mode.fit, mode.axis, mode.axis_sd)


def _plateau(search: ModeSearch, scale: Scale, best: Laplace, best_mass: float) -> list[_Region]:
    """Every mean near zero: the coefficients follow their prior, and sigma absorbs the data."""
    fit = -0.5 * search.model.original.total(search.model.original.y**2)
    axis, axis_sd = scale.grid(lambda value: fit / value**2, tolerance=0.03).centre_and_spread()
    if _scale_terms(scale, fit, axis, axis_sd) < best_mass - NEGLIGIBLE:
        return []
    sds = best.prior_precision**-0.5
    centre = best.prior_slope * sds**2
    # From the prior itself, by way of narrower shapes, to the mode.
    shapes = [LocationScale(centre * share**2, np.diag(sds**share)) for share in (1, 0.7, 0.35)]
    return [(shape, axis, axis_sd) for shape in shapes]


def _partial_plateaus(search: ModeSearch, best: Laplace) -> list[_Region]:
    """Some means near zero: the mode, drawn out along the rows whose means are least sure."""
    model = search.model
    width = model.matrix.width
    etas = model.matrix.times(best.centre) + model.outcome.shift
    sds = np.sqrt(squared_norms(model.matrix, best.basis, search.workers))
    relative = sds / np.abs(etas) if model.outcome.family.link_function.has_pole else sds
    spare = max(model.count - best.data_precision.sum(), 1.0)
    depths = spare / 2 * np.log1p(1 / (spare * relative**2))
    guesses, taken = [], np.zeros((0, width))
    for row in np.argsort(depths)[:1000]:
        direction = model.matrix[row : row + 1].times(best.basis)[0] / sds[row]
        reach = float(np.square(direction) @ best.prior_precision) ** -0.5
        if not depths[row] < NEGLIGIBLE + math.log(reach) or len(taken) == _MOST_ROW_DIRECTIONS:
            break
        if (np.abs(taken @ direction) > 0.95).any():
            continue
        taken = np.vstack([taken, direction])
        for stretch in (reach**0.5, reach):
            root = np.eye(width) + (stretch - 1) * np.outer(direction, direction)
            shift = math.log1p(1 / (spare * relative[row] ** 2)) / 2 if spare > 1 else 0.0
            shape = LocationScale(np.zeros(width), root)
            guesses.append((shape, best.axis + shift, 1.5 * best.axis_sd))
    return guesses
