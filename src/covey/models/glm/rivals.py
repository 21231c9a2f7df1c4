"""Where a posterior with extras may lie, besides its first mode.

If an explicit prior and the data conflict, a second mode lets an extra absorb the data. Errors with
heavy tails have a mode for each way to tell the outliers from the rest.
"""

from dataclasses import replace

import numpy as np

from covey.fixed_effects.joint_newton import JointSearch
from covey.fixed_effects.laplace import Laplace
from covey.models.glm.joint import JointPosterior
from covey.models.glm.modes import NEGLIGIBLE, is_strained
from covey.models.glm.outliers import check_proper, robust_starts
from covey.sampling.location_scale import LocationScale

# In logs, how far to each side of its first scale a rival mode is sought from.
_RIVAL_STARTS = (-5.0, 2.0)
# A prior with less than this share of the precision in every direction holds nothing back.
_WEAK_PRIOR = 0.01


def joint_posterior(
    search: JointSearch, first: Laplace
) -> tuple[JointPosterior, list[LocationScale]]:
    """About its best mode; and, unless that is all, the shape of each."""
    model = search.model
    modes = [first, *(search.diagonalised(search.mode(at)) for at in _other_starts(search, first))]
    if model.outcome.family.resists_outliers:
        for mode in modes:
            check_proper(model, mode)
    masses = (
        np.fmax([_log_mass(search, mode) for mode in modes], -np.inf) if modes[1:] else np.zeros(1)
    )
    best, *others = (
        modes[at] for at in np.argsort(-masses) if masses[at] >= masses.max() - NEGLIGIBLE
    )
    posterior, shapes = JointPosterior(search, best), [LocationScale.standard(model.dimension)]
    for mode in others:
        centre = posterior.points_of(search.extras.parameters(mode.centre[None], mode.axes[None]))[
            0
        ]
        if all(np.linalg.norm(shape.standardise(centre)) > 1.5 for shape in shapes):
            steps = np.eye(model.dimension + 1, model.dimension, -1)
            centre, *ends = posterior.points_of(JointPosterior(search, mode).parameters(steps))
            shapes.append(LocationScale(centre, (np.array(ends) - centre).T))
    return posterior, shapes if len(shapes) > 1 else []


def _other_starts(search: JointSearch, first: Laplace) -> list[Laplace]:
    model, extras, starts = search.model, search.extras, []
    family, prior = model.outcome.family, model.prior
    may_conflict = is_strained(prior, first) or first.prior_precision.max() > _WEAK_PRIOR
    if may_conflict and family.parameters and not prior.is_default:
        for shift in _RIVAL_STARTS:
            values = extras.values(extras.start[None])
            values[0, 0] *= np.exp(family.parameters[0].power * shift)
            starts.append(search.with_extras_held(search.with_axes(first, _inside(search, values))))
    if family.resists_outliers:
        for centre, scale in robust_starts(model, first):
            narrow = search.with_axes(first, _inside(search, np.array([[scale**2, 2.0]])))
            starts.append(replace(narrow, centre=centre))
    return starts


def _inside(search: JointSearch, values: np.ndarray) -> np.ndarray:
    """Their axes; but a value past its prior's bound is left well within it."""
    axes = search.extras.axes_of(values)
    is_inside = np.isclose(search.extras.values(axes), values, atol=0)
    return np.where(is_inside, axes, search.extras.start)[0]


def _log_mass(search: JointSearch, mode: Laplace) -> float:
    assert mode.joint is not None
    volume = np.log(mode.prior_precision).sum() / 2 + np.linalg.slogdet(mode.joint.root)[1]
    return float(search.log_densities(mode.centre[None], mode.axes[None])[0][0] + volume)
