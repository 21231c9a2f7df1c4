"""Finds where a shaped prior gives the posterior a second mode, a polynomial tail or a wall."""

import numpy as np

from covey.fixed_effects.stand_ins import Margins, loadings_of
from covey.models.glm.posterior import Posterior
from covey.priors.coefficients import NormalPrior
from covey.sampling.moves.line_jumps import Cone, Lines

# Mass past so many sds is out of the usual moves' reach, and this much of it matters.
_REACH, _LEAST_MASS = 4.5, 1e-4
# A prior that changes less than this over an sd of the posterior cannot be what holds it in.
_FLAT = 0.1
# So many sds out, a tail is heavy if its log density has not fallen by this much.
_PROBE, _LEAST_FALL = 25.0, 17.0


def prior_jumps(posterior: Posterior) -> tuple[list[Lines], list[Cone]]:
    laplace, prior, columns = posterior.laplace, posterior.prior, posterior.prior.shaped_columns
    means, loadings = loadings_of(prior, laplace)
    margins = Margins.of(prior, means, np.square(loadings).sum(axis=1))
    sds, (nodes, masses) = margins.sds, margins.tilted(prior)
    is_awkward = (masses * (np.abs(nodes - means) > _REACH * sds)).sum(axis=0) > _LEAST_MASS
    around = prior.shaped_log_densities(means + sds * np.array([[-3], [-1], [1], [3]]))
    is_awkward |= np.isinf(around).any(axis=0)
    is_suspect = is_awkward | (np.ptp(around, axis=0) > 4 * _FLAT)
    if not is_suspect.any():
        return [], []
    # One coefficient moves alone, or the others follow it; or all are scaled together.
    all_loadings = prior.centred(laplace.basis.T).T
    alone = np.linalg.inv(all_loadings).T
    ways = alone[columns], loadings / sds[:, None] ** 2
    low, middle, high = np.hstack(
        [p.quantile(np.array([[0.25], [0.5], [0.75]])) for p in prior.shaped]
    )
    apex = prior.centred(prior.mean) - prior.centred(laplace.centre)
    apex[columns] = middle - means
    cones = [
        Cone(alone[at], all_loadings[at], apex[at]) for at in (columns[is_suspect], slice(None))
    ]
    probes = [side * _PROBE * (way * sds[:, None])[is_suspect] for way in ways for side in (-1, 1)]
    falls = _falls(
        posterior, np.vstack([*probes, *(-6 * cone.apex @ cone.directions for cone in cones)])
    )
    is_awkward[is_suspect] |= falls[:-2].reshape(4, -1).min(axis=0) < _LEAST_FALL
    are_open = [
        fall < _LEAST_FALL + 2 * len(cone.apex) and np.linalg.norm(cone.apex @ cone.directions) > 1
        for fall, cone in zip(falls[-2:], cones, strict=True)
    ]
    cones = [
        cone
        for cone, is_open in zip(cones, are_open, strict=True)
        if is_open and _has_heavy_tails(prior)
    ]
    is_awkward |= is_suspect & bool(cones)
    centres = np.column_stack([0 * means, middle - means, margins.cavity_means - means])
    scales = np.column_stack([sds, (high - low) / 2, np.minimum(margins.cavity_sds, 10 * sds)])
    lines = (Lines(way, loadings, centres, scales).only(is_awkward) for way in ways)
    return [own for own in lines if own], cones


def _has_heavy_tails(prior: NormalPrior) -> bool:
    return any(part.distribution.kind == "t" for part in prior.shaped)


def _falls(posterior: Posterior, shifts: np.ndarray) -> np.ndarray:
    """Of the log density, from about the mode to each of these z."""
    points = np.zeros((1 + len(shifts), posterior.dimension))
    z, sds = posterior.straightened(points[:1])
    points[:, : z.shape[1]] = (np.vstack([0 * z, shifts]) - z) / sds
    values = posterior.log_density(points)
    return np.nan_to_num(values[0] - values[1:], nan=np.inf)
