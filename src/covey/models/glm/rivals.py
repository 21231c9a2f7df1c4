"""Where a posterior with extras may lie, besides its first mode.

If an explicit prior and the data conflict, a second mode lets an extra absorb the data, or leave
its own prior. Errors with heavy tails have a mode for each way to tell the outliers from the rest.
"""

from dataclasses import replace

import numpy as np

from covey.fixed_effects.joint_newton import JointSearch
from covey.fixed_effects.laplace import Laplace
from covey.models.glm.modes import is_strained
from covey.models.glm.outlier_lines import split_starts
from covey.models.glm.outliers import check_proper, robust_starts
from covey.priors.scale import scale_priors

# In logs, how far to each side of its first scale a rival mode is sought from.
_RIVAL_STARTS = (-5.0, 2.0)
# A prior with less than this share of the precision in every direction holds nothing back.
_WEAK_PRIOR = 0.01
# The furthest from the first mode that an axis is started, and how many splits are followed.
_FURTHEST, _MOST_SPLITS = 20.0, 10


def other_modes(search: JointSearch, first: Laplace) -> list[Laplace]:
    """Diagonalised, as `first` must be."""

    def climbed(starts: list[Laplace]) -> list[Laplace]:
        return [search.diagonalised(search.mode(start)) for start in starts]

    model, best = search.model, first
    found = climbed(_absorbing_starts(search, first) + _starts_by_own_priors(search, first))
    if not model.outcome.family.resists_outliers:
        return found
    for centre, scale in robust_starts(model, first):
        narrow = search.with_axes(first, search.extras.inside(np.array([scale**2, 2.0])))
        found += climbed([replace(narrow, centre=centre)])
    for mode in [first, *found]:
        check_proper(model, mode)
    # Each level that splits in two is a choice of its own, so the best so far is tried again.
    for number in range(_MOST_SPLITS):
        better = max([best, *found], key=lambda mode: log_mass(search, mode)) if found else best
        if number and (better is best or log_mass(search, better) < log_mass(search, best) + 1):
            break
        best = better
        found += climbed([replace(best, centre=centre) for centre in split_starts(search, best)])
    return found


def log_mass(search: JointSearch, mode: Laplace) -> float:
    assert mode.joint is not None
    volume = np.log(mode.prior_precision).sum() / 2 + np.linalg.slogdet(mode.joint.root)[1]
    return float(search.log_densities(mode.centre[None], mode.axes[None])[0][0] + volume)


def _absorbing_starts(search: JointSearch, first: Laplace) -> list[Laplace]:
    extras, prior, starts = search.extras, search.model.prior, []
    may_conflict = is_strained(prior, first) or first.prior_precision.max() > _WEAK_PRIOR
    if may_conflict and extras.family.parameters and not prior.is_default:
        for shift in _RIVAL_STARTS:
            values = extras.values(extras.start[None])[0]
            values[0] *= np.exp(extras.family.parameters[0].power * shift)
            starts.append(search.with_extras_held(search.with_axes(first, extras.inside(values))))
    return starts


def _starts_by_own_priors(search: JointSearch, first: Laplace) -> list[Laplace]:
    """An extra may lie at the peak of a stated prior, or where the data alone would put it."""
    assert first.joint is not None
    model, family, starts, is_held = search.model, search.extras.family, [], False
    sds = np.linalg.norm(first.joint.root, axis=1)
    for at, prior in enumerate(model.scale_priors):
        if prior.is_default:
            continue
        lowest, low, high, highest = prior.axis(prior.quantile(np.array([0.02, 0.16, 0.84, 0.98])))
        is_held |= sds[at] > 0.1 * (high - low)
        if not lowest < first.axes[at] < highest:
            axes = first.axes.copy()
            axes[at] += np.clip(prior.axis_centre - axes[at], -_FURTHEST, _FURTHEST)
            starts.append(search.with_extras_held(search.with_axes(first, axes)))
    if is_held:
        defaults = scale_priors(
            family.name, family.parameters, None, family.typical_scales(model.original)
        )
        free = JointSearch(
            replace(model, scale_priors=defaults), search.likelihood, search.workers
        ).first_mode()
        starts.append(
            replace(search.with_axes(first, search.extras.inside(free.values)), centre=free.centre)
        )
    return starts
