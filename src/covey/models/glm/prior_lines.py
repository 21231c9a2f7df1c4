"""Finds where a shaped prior gives the posterior a second mode, a polynomial tail or a wall."""

from typing import NamedTuple

import numpy as np

from covey.fixed_effects.stand_ins import loadings_of, margins_of
from covey.models.glm.posterior import Posterior
from covey.sampling.moves.line_jumps import Cone, Lines

# Mass past so many sds is out of the usual moves' reach, and this much of it matters.
_REACH, _LEAST_MASS = 4.5, 1e-4
# A prior that changes less than this within three sds cannot be what holds the posterior in.
_FLAT = 0.4
# So many sds out, a tail is heavy if its log density has not fallen by this much.
_PROBE, _LEAST_FALL = 25.0, 17.0
_MOST_CONES = 16


class Awkward(NamedTuple):
    """Which of the prior's `shaped_columns` are so, and the jumps that they need.

    Tails of rare levels alone are better served by the usual warps than by bends.
    """

    columns: np.ndarray
    jumps: list[Lines | Cone]
    needs_bends: bool


def awkward_priors(posterior: Posterior) -> Awkward | None:
    laplace, prior = posterior.laplace, posterior.prior
    if not prior.shaped:
        return None
    margins, loadings = margins_of(prior, laplace), loadings_of(prior, laplace)[1]
    means, sds, (nodes, masses) = margins.means, margins.sds, margins.tilted(prior)
    is_awkward = (masses * (np.abs(nodes - means) > _REACH * sds)).sum(axis=0) > _LEAST_MASS
    around = prior.shaped_log_densities(means + sds * np.array([[-2.5], [-1], [1], [2.5]]))
    is_awkward |= np.isinf(around).any(axis=0)
    is_walled = np.isinf(around).any()
    is_suspect = is_awkward | (np.ptp(around, axis=0) > _FLAT)
    if not is_suspect.any():
        return None
    low, middle, high = np.hstack([p.quantile(np.c_[[0.25, 0.5, 0.75]]) for p in prior.shaped])
    whole = _cone(posterior, middle - means)
    # One coefficient moves alone, or all the others follow it.
    ways = [
        np.linalg.inv(prior.centred(laplace.basis.T))[prior.shaped_columns],
        loadings / sds[:, None] ** 2,
    ]
    probes = [side * _PROBE * (way * sds[:, None])[is_suspect] for way in ways for side in (-1, 1)]
    is_awkward[is_suspect] |= (
        _falls(posterior, np.vstack(probes)).reshape(4, -1).min(axis=0) < _LEAST_FALL
    )
    cones = _open(posterior, whole) if any(p.distribution.kind == "t" for p in prior.shaped) else []
    if not (is_awkward := is_suspect if cones else is_awkward).any():
        return None
    needs_bends = bool(
        cones
        or is_walled
        or (is_awkward & (high - low < sds) & (np.abs(means - middle) < 6 * sds)).any()
    )
    # Or all follow but the other awkward ones, which a spike or a wall would hold back.
    ways = [way[is_awkward] for way in ways] + [np.linalg.pinv(loadings[is_awkward]).T]
    centres = np.column_stack([0 * means, middle - means, margins.cavity_means - means])
    scales = np.column_stack([sds, (high - low) / 2, np.minimum(margins.cavity_sds, 10 * sds)])
    repeated = (np.tile(part[is_awkward], (len(ways), 1)) for part in (loadings, centres, scales))
    return Awkward(is_awkward, [Lines(np.vstack(ways), *repeated), *cones], needs_bends)


def _cone(posterior: Posterior, shaped_apex: np.ndarray) -> Cone:
    """Of all the coefficients, about 0 or a shaped prior's middle, from the one furthest in sds.

    The first, which is the intercept if there is one, leads. It is taken where the others leave it
    alone, as at the rows that divide the outcomes.
    """
    laplace, prior = posterior.laplace, posterior.prior
    loadings, apex = laplace.basis.copy(), -laplace.centre
    apex[prior.shaped_columns] = np.where(prior.shaped_columns > 0, shaped_apex, apex[0])
    inverse = np.linalg.inv(loadings)
    row = inverse[:, 0] @ inverse / (inverse[:, 0] @ inverse[:, 0])
    loadings[0], apex[0] = row @ loadings, row @ apex
    distances = np.abs(apex) / np.linalg.norm(loadings, axis=1)
    order = np.append(0, 1 + np.argsort(-distances[1:]))
    return Cone(
        np.linalg.inv(loadings).T[order], loadings[order], apex[order], np.array([len(apex)])
    )


def _open(posterior: Posterior, cone: Cone) -> list[Cone]:
    """With those numbers of its first coefficients that can grow together, as under separation."""
    sizes = np.unique(np.geomspace(1, len(cone.apex), 2 * _MOST_CONES).round().astype(int))
    ends = np.cumsum(-6 * cone.apex[:, None] * cone.directions, axis=0)[sizes - 1]
    is_open = (_falls(posterior, ends) < _LEAST_FALL) & (np.linalg.norm(ends, axis=1) > 2 * _REACH)
    return [cone._replace(sizes=sizes[is_open])] if is_open.any() else []


def _falls(posterior: Posterior, shifts: np.ndarray) -> np.ndarray:
    """Of the log density, from about the mode to each of these z."""
    points = np.zeros((1 + len(shifts), posterior.dimension))
    z, sds = posterior.straightened(points[:1])
    points[:, : z.shape[1]] = (np.vstack([0 * z, shifts]) - z) / sds
    values = posterior.log_density(points)
    return np.nan_to_num(values[0] - values[1:], nan=np.inf)
