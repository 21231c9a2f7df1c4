"""Under errors with heavy tails: where a few rows, as of a rare level, give a mode or a tail."""

import numpy as np

from covey.fixed_effects.model import Glm
from covey.linalg.design_matrix import squared_norms
from covey.models.glm.posterior import Posterior
from covey.runtime.workers import Workers
from covey.sampling.moves.line_jumps import Lines

# A row may have a mode of its own if it is so many scales out, and has this leverage.
_FAR, _LEAST_LEVERAGE, _LEAST_SAY = 2.0, 0.015, 0.15
# In log density, how far below the mode another is still worth jumping to.
_DEPTH = 12.0
# Under so many degrees of freedom, a row of about this leverage has a tail too long for HMC.
_LIGHT_TAILED, _HIGH_LEVERAGE = 12.0, 0.25
# A row goes along with another if it moves this much of the way.
_ALONG = 0.3


def outlier_lines(posterior: Posterior, model: Glm, workers: Workers) -> Lines | None:
    laplace, outcome, width = posterior.laplace, model.outcome, model.matrix.width
    (sigma2, nu), eta = laplace.values, model.matrix.times(laplace.centre) + outcome.shift
    residuals, variances = outcome.y - eta, squared_norms(model.matrix, laplace.basis, workers)
    leverages = outcome.weighted(variances / sigma2)
    # A mode within a few sds is no mode of its own.
    is_far = (residuals**2 > np.maximum(_FAR**2 * sigma2, 6 * variances)) & (
        leverages > _LEAST_LEVERAGE
    )
    gains = np.minimum(leverages[is_far], 1) * np.log1p(residuals[is_far] ** 2 / (nu * sigma2))
    far = np.flatnonzero(is_far)[np.argsort(-gains)[: 4 * width + 12]]
    # Rows that pull the same way must together have some of the say that the others now have.
    pulls = model.matrix[far].times(laplace.basis) * np.sign(residuals[far, None])
    weights = leverages[is_far] / variances[is_far]
    allies = model.matrix[is_far].times(laplace.basis @ pulls.T).T * np.sign(residuals[is_far])
    far = far[np.square(allies.clip(0)) @ weights > _LEAST_SAY * variances[far]]
    tailed = np.flatnonzero((leverages > _HIGH_LEVERAGE * (1 + nu / 4)) & (nu < _LIGHT_TAILED))
    if not len(rows := np.append(far, tailed)):
        return None
    loadings = model.matrix[rows].times(laplace.basis)
    sds = variances[rows] ** 0.5
    targets = residuals[rows]
    directions = _directions(posterior, model, outcome.derivatives(eta, sigma2, nu)[1], loadings)
    z = np.vstack([np.zeros(width), (directions * targets[:, None])[: len(far)]])
    heights = posterior.likelihood.values(np.hstack([z, np.tile(laplace.extras, (len(z), 1))]))
    heights += posterior.log_prior(z)
    is_kept = np.append(heights[1:] > heights[0] - _DEPTH, np.ones(len(tailed), dtype=bool))
    centres = np.column_stack([0 * targets, targets, targets / 2])
    scales = np.column_stack([sds, np.maximum(sds, sigma2**0.5), sds + np.abs(targets) / 2])
    return Lines(directions, loadings, centres, scales).only(is_kept)


def _directions(
    posterior: Posterior, model: Glm, curvatures: np.ndarray, loadings: np.ndarray
) -> np.ndarray:
    """Those that move each row and its fellows, and the other rows least.

    For a rare level that is its own coefficient alone, so a jump of any length disturbs no other.
    """
    basis, matrix, found = posterior.laplace.basis, model.matrix, np.empty(loadings.shape)
    whole = basis.T @ matrix.gram(curvatures) @ basis
    whole += np.diag(posterior.laplace.prior_precision + 1e-9)
    for at, own in enumerate(loadings):
        fellows = np.flatnonzero(np.abs(matrix.times(basis @ own)) > _ALONG * (own @ own))
        found[at] = own
        if len(fellows) < len(matrix) / 4 + 3:
            theirs = matrix[fellows].times(basis) * curvatures[fellows, None] ** 0.5
            found[at] = np.linalg.solve(whole - theirs.T @ theirs, own)
    return found / np.einsum("ij,ij->i", found, loadings)[:, None]
