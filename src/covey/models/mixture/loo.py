"""Each row's predictive density in a mixture model, with its own h and intercept integrated out."""

import functools

import numpy as np
from scipy import special

from covey.families.base import Outcome
from covey.models.mixture.surface import Surface
from covey.results.pareto import smoothed
from covey.runtime.workers import Workers, slices

_POINTS, _WEIGHTS = np.polynomial.hermite_e.hermegauss(21)
_ROWS_PER_BLOCK = 250


def pointwise(
    surface: Surface, outcome: Outcome, chosen: np.ndarray, efficiency: float, workers: Workers
) -> np.ndarray:
    """Each row's elpd, p_loo and Pareto k, for an exact model or a low-rank one with clusters."""
    model, units, rows = surface.model, surface.model.units, len(outcome.y)
    outcome, values = outcome[model.order], np.empty((rows, 3))
    if not len(surface.knots):
        found = workers.map(functools.partial(_dense, surface, outcome), chosen.tolist())
        values[model.order] = smoothed(np.array(list(found)), efficiency)
        return values
    b, sigma2, theta, _ = map(np.array, zip(*map(surface.parts, chosen), strict=True))
    sigma2, clusters = sigma2[:, None] * units.outcome**2, len(model.starts) - 1
    variances = sigma2 * theta[:, -1:]
    for part in slices(clusters, max(1, _ROWS_PER_BLOCK * clusters // rows)):
        block = slice(model.starts[part.start], model.starts[part.stop])
        eta = surface.sample(model.points[block] * units.exposures, chosen, Workers(), fitted=True)
        eta += (model.shift[block] + b @ model.design[block].T) * units.outcome
        logs = _clustered(outcome[block], eta, sigma2, variances, model.clusters[block])
        values[model.order[block]] = smoothed(logs, efficiency)
        workers.progress.update("Leaving rows out", block.stop / rows)
    return values


def _dense(surface: Surface, outcome: Outcome, number: int) -> np.ndarray:
    """In the model's order of rows, for one draw. It is exact, given the other rows' latents."""
    model, factor = surface.model, surface.factor(number)
    b, sigma2, _, _ = surface.parts(number)
    inverse, roots = factor.whiten(np.eye(len(model.shift))), factor.responses.roots
    precisions, has_data = np.einsum("ij,ij->j", inverse, inverse), roots > 0
    roots = np.where(has_data, roots, 1)
    left_out = factor.whiten(factor.residuals(b)) @ inverse / precisions
    if not model.latents:
        variances = sigma2 / precisions
        logs = -0.5 * (left_out**2 / variances + np.log(2 * np.pi * variances))
        return logs - np.log(model.units.outcome)
    means = model.shift + (factor.responses.scaled - left_out) / roots
    variances = np.maximum(1 / precisions - 1, 1e-12) / roots**2
    return model.latents.log_density(outcome, means, np.sqrt(variances))


def _clustered(
    outcome: Outcome,
    eta: np.ndarray,
    sigma2: np.ndarray,
    variances: np.ndarray,
    clusters: np.ndarray,
) -> np.ndarray:
    """(draws, rows) given h, for whole sorted clusters with intercepts of these variances."""
    starts = np.flatnonzero(np.diff(clusters, prepend=-1))
    members = np.cumsum(np.diff(clusters, prepend=clusters[0]) > 0)

    def totals(values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, starts, axis=-1)[..., members]

    mode, is_linear = np.zeros_like(eta), outcome.family.is_linear
    for _ in range(1 if is_linear else 8):
        slopes, curvatures = outcome.derivatives(eta + mode)
        curvature = totals(curvatures) / sigma2 + 1 / variances
        step = (totals(slopes) / sigma2 - mode / variances) / curvature
        mode = mode + (step if is_linear else np.clip(step, -1.5, 1.5))
    if is_linear:
        others = curvature - 1 / sigma2
        centre = (totals(slopes) - slopes) / (sigma2 * others)
        return outcome.family.log_density(outcome, eta + centre, sigma2 + 1 / others)
    # Widened, since it must also serve the cluster with one row left out.
    points = mode + _POINTS[:, None, None] * np.sqrt(1.3 / curvature)
    own = outcome.family.log_density(outcome, eta + points)
    log_weights = np.log(_WEIGHTS) + _POINTS**2 / 2
    whole = totals(own) - points**2 / (2 * variances) + log_weights[:, None, None]
    return special.logsumexp(whole, axis=0) - special.logsumexp(whole - own, axis=0)
