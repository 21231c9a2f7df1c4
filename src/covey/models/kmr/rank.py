"""How many knots a low-rank model needs, and how far it falls short of the exact one."""

import math
from dataclasses import dataclass

import numpy as np
import scipy  # Its spatial loads on first use, so that a GLM does not wait for it.
from scipy import special

from covey.gp.covariance import KnotCovariance
from covey.gp.rank import MOST_FEATURES, MOST_RANK, RANK_ERROR_BOUND, error_notes, spread_knots
from covey.models.kmr.grid import PhiGrid, build_grid
from covey.models.kmr.model import Kmr
from covey.models.kmr.node import Node
from covey.models.kmr.stand_ins import with_fitted_stand_ins
from covey.runtime.workers import Workers

FIRST_RANK = 32
# The error grows as phi falls, so it is taken where this share of the posterior lies lower still.
_LOW_TAIL = 0.05
# The share of the posterior, for each unit of log phi, that may reach the knots' resolution.
_MOST_AT_RESOLUTION = 0.01
# Scores of a pattern in the residuals: one that is worth a look, and one that is beyond doubt.
_SUSPECT_SCORE, _CLEAR_SCORE = 2.0, 6.0
_KNOTS_PER_CELL = 4
# A look at finer values of phi takes at least the knots that this many multiplications allow. It
# steps through phi by this factor, and counts if it finds this share of the posterior.
_LOOK_COST, _LOOK_STEP, _LOOK_SHARE = 1e9, 1.6, 0.02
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
    altogether. So finer knots get a look, and so does a pattern in the residuals.
    """
    points = model.locations.points
    distinct, owners = np.unique(points, axis=0, return_inverse=True)
    most = min(MOST_RANK, MOST_FEATURES // len(points) - model.design.shape[1], len(distinct))
    count = FIRST_RANK if rank == "auto" else int(rank)
    knots = knots_among(distinct, count, model.prior.phi_upper)
    while True:
        model = with_fitted_stand_ins(model.with_knots(knots))
        grid = build_grid(model, ess, workers)
        (phi, variance, error), presses = _low_tail(grid), _presses_on_the_cut(model, grid)
        score, cells = _pattern(grid, distinct, owners.ravel()) if count < len(distinct) else (0, 0)
        workers.progress.say(f"{len(knots)} knots have an error of {error:.2g}.")
        may_grow = rank == "auto" and count < most
        if may_grow and (error > RANK_ERROR_BOUND or presses):
            weights = _best_fit(grid)[1] * variance
            least = min(math.ceil((2 if presses else 1.3) * count), most)
            counts = np.geomspace(least, min(4 * count, most), 5).round().astype(int)
            for count in np.unique(counts).tolist():
                knots = knots_among(distinct, count, phi)
                missed = KnotCovariance(knots, phi**-2).missed(points, weights)[-1]
                if missed < 0.3 * RANK_ERROR_BOUND:  # With a margin, since more knots let phi fall.
                    break
        else:
            # A small study's score is too weak to go by, but then a look is cheap.
            look = min(math.isqrt(int(_LOOK_COST / len(points))), most)
            if score > _SUSPECT_SCORE and cells <= most:
                look = max(look, min(_KNOTS_PER_CELL * cells, most))
            is_hidden = score > _CLEAR_SCORE
            if may_grow and count < look:
                count, knots = look, knots_among(distinct, look, phi)
                if _has_mass(model.with_knots(knots), model, grid, workers):
                    continue
                is_hidden = is_hidden and cells > most
            notes = error_notes(error) or [_FINER_NOTE] * (presses or is_hidden)
            return LowRank(model, grid, error, notes)


def _has_mass(finer: Kmr, model: Kmr, grid: PhiGrid, workers: Workers) -> bool:
    """Whether the values of phi that only the `finer` model resolves hold part of the posterior."""
    guess, step = grid.nodes[int(grid.masses.argmax())].fitted, math.log(_LOOK_STEP)
    best = max(node.peak for node in grid.nodes)
    highest = math.log(min(2 * model.least_phi, model.prior.phi_upper))
    log_phis = np.arange(highest, min(math.log(1.3 * finer.least_phi), highest - step), -step)
    masses = workers.map(lambda at: Node(finer, at, guess, best).log_mass, log_phis.tolist())
    found = special.logsumexp(list(masses)) + math.log(step)
    known = special.logsumexp(grid.log_masses, b=grid.weights * np.diff(grid.log_phis)[0])
    return bool(found > known + math.log(_LOOK_SHARE))


def knots_among(distinct: np.ndarray, count: int, phi: float) -> np.ndarray:
    if count >= len(distinct):
        return distinct
    return spread_knots(distinct, np.full(distinct.shape[1], phi**-2), count)


def _low_tail(grid: PhiGrid) -> tuple[float, float, float]:
    """A low phi, sigma2_h's mean there, and the error at those."""
    logs = []
    for node in grid.nodes:
        variance = node.expectation(lambda patch: np.exp(patch.middles)[:, None])
        missed = node.expectation(lambda p: np.exp(p.middles)[:, None] * p.spectrum.missed)
        logs.append([node.log_phi, *np.log([variance, missed + 1e-12])])
    below = np.cumsum(grid.masses) - grid.masses / 2
    phi, variance, error = (math.exp(np.interp(_LOW_TAIL, below, at)) for at in np.transpose(logs))
    return phi, variance, error


def _presses_on_the_cut(model: Kmr, grid: PhiGrid) -> bool:
    least, (first, second) = model.least_phi, grid.log_phis[:2]
    reaches = model.is_cut and first < math.log(least) + 1e-9
    density = grid.masses[0] / grid.weights[0]
    return bool(reaches and density > _MOST_AT_RESOLUTION * (second - first))


def _best_fit(grid: PhiGrid) -> tuple[np.ndarray, np.ndarray]:
    """Each row's residual and its variance, near the posterior's mode."""
    fitted = grid.nodes[int(grid.masses.argmax())].fitted
    return fitted.slopes[fitted.best], fitted.curvatures[fitted.best]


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
