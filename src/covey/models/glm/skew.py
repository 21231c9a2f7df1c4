"""Finds the directions in which rare levels or rare events skew a posterior, and warps them.

A level with few events has rows whose linear predictors all move along about one direction of z,
and those of different levels are about orthogonal. The posterior is then near a product of its
slices along them. This only changes coordinates, so every move stays exact.
"""

import math
from dataclasses import replace

import numpy as np
from scipy import linalg

from covey.backends.cpu import CpuLikelihood
from covey.fixed_effects.laplace import Laplace
from covey.fixed_effects.model import Glm
from covey.linalg.design_matrix import DesignMatrix, Positions
from covey.models.glm.expansion import Expansion
from covey.models.glm.posterior import Posterior, Warped
from covey.runtime.workers import Workers, slices
from covey.sampling.grid import Grid
from covey.sampling.pilot import PROBE_DISTANCE, compass
from covey.sampling.warp import Warp

# A direction of skewness k adds k^2 / 6 to the variance of log weights. One is left as it is if
# k^2 is under this, over the number of coefficients.
_TOLERATED = 0.4
_CANDIDATES_PER_COEFFICIENT = 6
# In log density, over a standard normal's.
_MOST_EXCESS = 4.0
# In sds, where each slice is taken. The middle one is 0.
_SLICE = 2 * np.sinh(np.linspace(-3.6, 3.6, 63))


def unskewed(posterior: Posterior, expansion: Expansion, workers: Workers) -> Warped:
    laplace, width = expansion.laplace, len(expansion.slope)
    # The expansion is a more exact last step of the search for the mode.
    precision = expansion.curvature / laplace.scale**2 + np.diag(laplace.prior_precision)
    factor, failed = linalg.lapack.dpotrf(precision)
    root = np.eye(width) if failed else linalg.lapack.dtrtri(factor)[0]
    least = _TOLERATED / width
    rows = np.flatnonzero(expansion.norms > math.sqrt(least))
    directions = _directions(expansion, rows, laplace.basis @ root, least)
    warp, turn, slope = None, root, expansion.slope
    if directions.size:
        to_loadings = laplace.basis @ (root @ directions)
        rows, owners, loadings = _assigned(expansion, rows, to_loadings, workers)
        at_mode = expansion.model, laplace, rows, expansion.eta, expansion.curvatures
        excess = excess_slopes(*at_mode, owners, loadings, len(directions.T), workers)
        is_skewed = np.abs(excess[:, np.abs(_SLICE) < 2.1]).max(axis=1) > 2 * math.sqrt(least)
        if is_skewed.any():
            # A warp takes over its own rows' tilts, as far as they spread along it.
            tilts = expansion.tilts[rows] * np.square(loadings / expansion.norms[rows])
            own = expansion.model.matrix[rows].transposed_times(tilts * is_skewed[owners])
            slope = slope - own @ laplace.basis
            warp, turn = warp_of(excess[is_skewed]), root @ _completed(directions[:, is_skewed])
    centre = root @ ((slope / laplace.scale**2 + laplace.prior_slope) @ root)
    return Warped(posterior, centre, turn, warp)


def unless_a_wedge(posterior: Warped) -> Warped:
    """Without a warp that leaves far too much mass far out.

    A wedge is narrow at its mode and wide elsewhere. Its slices there would push the wide part many
    sds away, where warm-up does not reach.
    """
    if posterior.warp is None:
        return posterior
    values = posterior.log_density(compass(posterior.dimension))
    is_wedge = (values[1:] - values[0] + PROBE_DISTANCE**2 / 2 > _MOST_EXCESS).any()
    return posterior.without_warp() if is_wedge else posterior


def _directions(
    expansion: Expansion, rows: np.ndarray, basis: np.ndarray, least: float
) -> np.ndarray:
    """Orthonormal columns: those of the least certain rows, less what earlier ones explain."""
    norms, width = expansion.norms[rows], len(basis)
    # A level's rows add up to about its skewness, so an even sample by these finds every level.
    totals = np.cumsum(expansion.curvatures[rows] * norms**3) / expansion.laplace.scale**2
    found = np.zeros((width, 0))
    if not len(rows) or not least < totals[-1] ** 2 < np.inf:
        return found
    count = math.ceil(min(4 * totals[-1] / least**0.5, _CANDIDATES_PER_COEFFICIENT * width))
    levels = np.random.default_rng(0).random(count) + np.arange(count)
    picked = np.unique(np.searchsorted(totals, levels * (totals[-1] / count)))
    picked = picked[np.argsort(-norms[picked])]
    for block in slices(len(picked), max(width // 2, 128)):
        own = expansion.model.matrix[rows[picked[block]]].times(basis)
        own -= own @ found @ found.T
        gram, tolerance = own @ own.T, max(least, 0.4 * norms[picked[block.stop - 1]] ** 2)
        if gram.diagonal().max() > tolerance:
            factor, pivots, rank, _ = linalg.lapack.dpstrf(gram, tol=tolerance)
            new = linalg.lapack.dtrtri(np.triu(factor[:rank, :rank]))[0]
            found = np.hstack([found, own[pivots[:rank] - 1].T @ new])
    return found[:, :width]


def _assigned(
    expansion: Expansion, rows: np.ndarray, to_loadings: np.ndarray, workers: Workers
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows that move mostly along one direction; that direction; and by how much."""

    def of_block(block: slice) -> tuple[np.ndarray, np.ndarray]:
        loadings = expansion.model.matrix[rows[block]].times(to_loadings)
        owners = np.abs(loadings).argmax(axis=1)
        return owners, loadings[np.arange(len(owners)), owners]

    found = workers.map(of_block, slices(len(rows), 1 + 2**16 // len(to_loadings.T)))
    owners, loadings = map(np.concatenate, zip(*found, strict=True))
    is_own = np.abs(loadings) > 0.6 * expansion.norms[rows]
    return rows[is_own], owners[is_own], loadings[is_own]


def excess_slopes(
    model: Glm,
    laplace: Laplace,
    rows: Positions,
    eta: np.ndarray,
    curvatures: np.ndarray,
    owners: np.ndarray,
    loadings: np.ndarray,
    count: int,
    workers: Workers,
) -> np.ndarray:
    """Along each slice, its own rows' slope less their quadratic's: (directions, nodes).

    One dense column moves every row along its slice, and each direction's coded one sums slopes.
    """
    outcome, column = replace(model.outcome[rows], offset=eta[rows]), loadings[:, None]
    matrix = DesignMatrix(
        count + 1, column, np.array([count]), owners[:, None].astype(np.int32), column
    )
    points = np.zeros((len(_SLICE), count + 1 + len(laplace.extras)))
    points[:, count], points[:, count + 1 :] = _SLICE, laplace.extras
    likelihood = CpuLikelihood(matrix, outcome.packed(), workers)
    slopes = likelihood.values_and_gradients(points)[1].T[:count]
    curvatures = np.bincount(owners, curvatures[rows] * loadings**2, count)
    excess = slopes - slopes[:, [len(_SLICE) // 2]] + np.outer(curvatures, _SLICE)
    return np.nan_to_num(excess / laplace.scale**2).clip(-1e6, 1e6)


def warp_of(excess: np.ndarray) -> Warp:
    slopes, middle = excess - _SLICE, len(_SLICE) // 2
    logs = np.cumsum(np.diff(_SLICE) * (slopes[:, 1:] + slopes[:, :-1]) / 2, axis=1)
    logs = np.pad(logs, ((0, 0), (1, 0))) - logs[:, [middle - 1]]
    return Warp.to(Grid(_SLICE, logs.clip(-700, 0)))


def _completed(directions: np.ndarray) -> np.ndarray:
    """An orthogonal matrix that starts with these columns."""
    if len(directions.T) == len(directions):
        return directions
    rest = np.linalg.qr(directions, mode="complete")[0][:, len(directions.T) :]
    return np.hstack([directions, rest])
