"""How many knots a low-rank model needs, and how far it falls short of the exact one."""

import math
from dataclasses import dataclass, replace

import numpy as np
import scipy  # Its spatial loads on first use, so that a GLM does not wait for it.
from scipy import special

from covey.gp.knots import MOST_FEATURES, MOST_RANK, RANK_ERROR_BOUND, choose_knots, error_notes
from covey.models.kmr.grid import PhiGrid, build_grid
from covey.models.kmr.model import Kmr
from covey.models.kmr.node import Node
from covey.models.kmr.places import Places
from covey.models.kmr.spectrum import KnotSpectrum
from covey.runtime.workers import Workers

_FIRST_RANK = 32
# The error grows as phi falls, so it is taken where this share of the posterior lies lower still.
_LOW_TAIL = 0.05
# The share of the posterior, for each unit of log phi, that may reach the knots' resolution.
_MOST_AT_RESOLUTION = 0.01
# Scores of a pattern in the residuals: one that is worth a look, and one that is beyond doubt.
_SUSPECT_SCORE, _CLEAR_SCORE = 2.0, 6.0
_KNOTS_PER_CELL = 4
# A look tries these multiples of its knots' resolution, for a log mass this near the best.
_LOOKS, _NEAR_BEST = (1.5, 2.2, 3.3), 4.5
_FINER_NOTE = (
    "The data vary on a finer scale than this fit follows, so the exact model might put phi lower. "
    "Check a higher rank for changes."
)


@dataclass(frozen=True)
class LowRank:
    """`error` is the variance of h that is left out, summed over rows in units of their noise."""

    model: Kmr
    grid: PhiGrid
    error: float
    notes: list[str]


def low_rank(model: Kmr, rank: int | str, ess: int, workers: Workers) -> LowRank:
    """The model with its knots. For "auto", they are added to until they fall short no more.

    The error is measured at the fitted phi, so it cannot show detail that the knots hide
    altogether. That shows as phi pressing on their resolution, or as a pattern in the residuals.
    """
    points = model.places.points
    distinct, owners = np.unique(points, axis=0, return_inverse=True)
    most = min(MOST_RANK, MOST_FEATURES // len(points) - model.design.shape[1], len(distinct))
    count = _FIRST_RANK if rank == "auto" else int(rank)
    knots = _spread_knots(distinct, count, model.prior.phi_upper)
    while True:
        model = replace(model, places=Places(points, knots))
        grid = build_grid(model, ess, workers)
        (phi, variance, error), is_cut = _low_tail(grid), _is_cut(model, grid)
        score, cells = _pattern(grid, distinct, owners.ravel()) if count < len(distinct) else (0, 0)
        workers.progress.say(f"{len(knots)} knots have an error of {error:.2g}.")
        may_grow, detailed = rank == "auto" and count < most, min(_KNOTS_PER_CELL * cells, most)
        if may_grow and (error > RANK_ERROR_BOUND or is_cut):
            weights = _best_fit(grid)[1] * variance
            least = min(math.ceil((2 if is_cut else 1.3) * count), most)
            counts = np.geomspace(least, min(4 * count, most), 5).round().astype(int)
            for count in np.unique(counts).tolist():
                knots = _spread_knots(distinct, count, phi)
                missed = Places(points, knots).features(phi**-2).missed(points, weights)[-1]
                if missed < 0.3 * RANK_ERROR_BOUND:  # With a margin, since more knots let phi fall.
                    break
        else:
            is_hidden = score > _CLEAR_SCORE
            if may_grow and score > _SUSPECT_SCORE and cells <= most and count < detailed:
                count, knots, is_hidden = detailed, _spread_knots(distinct, detailed, phi), False
                if _has_mass(replace(model, places=Places(points, knots)), grid, workers):
                    continue
            notes = error_notes(error) or [_FINER_NOTE] * (is_cut or is_hidden)
            return LowRank(model, grid, error, notes)


def _has_mass(model: Kmr, grid: PhiGrid, workers: Workers) -> bool:
    """Whether the finest values of phi that this model resolves compete with those of `grid`."""
    guess = grid.nodes[int(grid.masses.argmax())].fitted
    phis = [min(times * model.least_phi, model.prior.phi_upper) for times in _LOOKS]
    masses = workers.map(lambda phi: Node(model, math.log(phi), guess).log_masses, phis)
    return max(map(special.logsumexp, masses)) > grid.log_masses.max() - _NEAR_BEST


def _spread_knots(distinct: np.ndarray, count: int, phi: float) -> np.ndarray:
    """Chosen for the largest phi, up to this one, at which none of them is redundant."""
    if count >= len(distinct):
        return distinct
    for halvings in range(80):
        knots = choose_knots(distinct, np.full(distinct.shape[1], 2.0**halvings / phi**2), count)
        if len(knots) == count:
            break
    return knots


def _low_tail(grid: PhiGrid) -> tuple[float, float, float]:
    """A low phi, sigma2_h's mean there, and the error at those."""
    logs = []
    for node in grid.nodes:
        assert isinstance(node.spectrum, KnotSpectrum)
        variance = special.softmax(node.log_masses) @ np.exp(node.middles)
        logs.append([node.log_phi, *np.log([variance, variance * node.spectrum.missed + 1e-12])])
    below = np.cumsum(grid.masses) - grid.masses / 2
    phi, variance, error = (math.exp(np.interp(_LOW_TAIL, below, at)) for at in np.transpose(logs))
    return phi, variance, error


def _is_cut(model: Kmr, grid: PhiGrid) -> bool:
    least, (first, second) = model.least_phi, grid.log_phis[:2]
    reaches = least > model.prior_least_phi and first < math.log(least) + 1e-9
    return bool(
        reaches and grid.masses[0] / grid.weights[0] > _MOST_AT_RESOLUTION * (second - first)
    )


def _best_fit(grid: PhiGrid) -> tuple[np.ndarray, np.ndarray]:
    """Each row's residual and its variance, near the posterior's mode."""
    fitted = grid.nodes[int(grid.masses.argmax())].fitted
    best = fitted.bounds.argmax()
    return fitted.slopes[best], fitted.curvatures[best]


def _pattern(grid: PhiGrid, distinct: np.ndarray, owners: np.ndarray) -> tuple[float, int]:
    """The highest score for an effect of each region, as regions are halved; and their number."""
    order = scipy.spatial.KDTree(distinct, leafsize=1).indices
    residuals, variances = (np.bincount(owners, values)[order] for values in _best_fit(grid))
    scores = []
    for level in range(1, len(distinct).bit_length() + 1):
        cells = min(2**level, len(distinct))
        starts = np.arange(cells) * len(distinct) // cells
        sums, expected = np.add.reduceat(residuals, starts), np.add.reduceat(variances, starts)
        spread = np.sum((2 * expected**2 + expected) / (expected + 1) ** 2) ** 0.5
        scores.append((float(np.sum((sums**2 - expected) / (expected + 1)) / spread), cells))
    return max(scores)
