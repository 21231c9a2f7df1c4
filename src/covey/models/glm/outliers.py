"""Under errors with heavy tails: other fits, which take other rows for the outliers."""

import numpy as np

from covey.fixed_effects.laplace import Laplace
from covey.fixed_effects.model import Glm
from covey.linalg.design_matrix import squared_norms
from covey.models.glm.posterior import Posterior
from covey.runtime.workers import Workers
from covey.sampling.moves.line_jumps import Lines

_LEAST_ROWS, _ROWS_PER_COEFFICIENT = 256, 6
# Starts are as many as this many multiplications a round allow.
_WORK, _MOST_STARTS, _ROUNDS = 3e8, 48, 7
_MOST_RIVALS = 4
# A row is suspected of a mode of its own past this many scales, or of a tail past this leverage.
_FAR, _HIGH_LEVERAGE = 2.0, 0.25
_CLIMBS = 5
# In log density, how far below the mode a rival is still worth jumping to.
_DEPTH = 11.0
# A t with more degrees of freedom than this has tails that the usual moves cross.
_LIGHT_TAILED = 12.0


def robust_starts(model: Glm, first: Laplace) -> list[tuple[np.ndarray, float]]:
    """The coefficients and scale of the best fits to a majority of rows that are unlike the first.

    Each starts from a few rows, as in Rousseeuw and Van Driessen's (2006) trimmed squares, and is
    reweighted as for Cauchy errors.
    """
    rng, (rows, width), weights = (
        np.random.default_rng(0),
        model.matrix.shape,
        model.outcome.weights,
    )
    size, chosen = max(_LEAST_ROWS, _ROWS_PER_COEFFICIENT * width), np.arange(rows)
    if weights is not None or rows > size:
        size, ends = (
            min(size, max(round(model.count), rows)),
            np.cumsum(model.outcome.weighted(np.ones(rows))),
        )
        chosen = np.searchsorted(ends, (np.arange(size) + rng.random(size)) * (ends[-1] / size))
    outcome, matrix, sigma = model.outcome[chosen], model.matrix[chosen], first.values[0] ** 0.5
    residuals, loadings = (
        outcome.y - outcome.shift - matrix.times(first.centre),
        matrix.times(first.basis),
    )
    count, share = (
        int(min(_WORK / (len(chosen) * width**2), _MOST_STARTS)),
        len(chosen) / model.count,
    )
    subsets, shifts = _subsets(residuals, loadings, outcome.y, rng)[:count], np.zeros((1, width))
    # The median of the rows that a fit cannot simply pass through.
    middle = min((len(chosen) + len(model.qr.pivots)) // 2, len(chosen) - 1)
    precisions, gaps = (subsets + 1e-6) / (sigma**2 + 1e-3 * residuals**2), residuals[None]
    for _ in range(_ROUNDS + 1):
        if count:
            weighted = precisions[:, None] * loadings.T
            curvatures = weighted @ loadings + share * np.diag(first.prior_precision)
            curvatures += 1e-12 * curvatures * np.eye(width)
            slopes = weighted @ residuals + share * first.prior_slope
            shifts = np.linalg.solve(curvatures, slopes[:, :, None])[:, :, 0]
            gaps = residuals - shifts @ loadings.T
        scales = np.maximum(np.partition(np.abs(gaps), middle)[:, [middle]], 1e-14 * sigma)
        precisions = 2 / (0.5 * scales**2 + gaps**2)
    fits = np.log(precisions * scales).sum(axis=1)
    kept = [(residuals, np.median(np.abs(residuals)) if sigma < 3 * scales.min() else np.inf)]
    starts = list[tuple[np.ndarray, float]]()
    for at in np.argsort(-fits):
        if len(starts) == _MOST_RIVALS or not fits[at] > fits.max() - 20 - 0.15 * len(chosen):
            break
        scale = float(scales[at, 0])
        if all(_are_unlike(gaps[at], scale, *other) for other in kept):
            kept.append((gaps[at], scale))
            starts.append((first.coefficients(shifts[at]), scale))
    return starts


def _subsets(
    residuals: np.ndarray, loadings: np.ndarray, y: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Rows to start from: (starts, rows). The likeliest to serve come first."""
    leverages, width = np.square(loadings).sum(axis=1), loadings.shape[1]
    central = [leverages <= limit for limit in np.quantile(leverages, [0.5, 0.8])]
    near = [gap <= np.median(gap) for gap in (np.abs(residuals), np.abs(y - np.median(y)))]
    ranks = rng.random((_MOST_STARTS, len(y)))
    few = ranks <= np.sort(ranks)[:, [min(width, len(y) - 1)]]
    return np.vstack([*central, *near, residuals > 0, residuals < 0, few])


def _are_unlike(gaps: np.ndarray, scale: float, other_gaps: np.ndarray, other_scale: float) -> bool:
    return other_scale == np.inf or bool(
        np.quantile(np.abs(gaps - other_gaps), 0.8) > min(scale, other_scale)
    )


def check_proper(model: Glm, mode: Laplace) -> None:
    """A majority that is fitted exactly gains more from a narrow scale than outliers lose."""
    outcome, (of_scale, of_freedom) = model.outcome, model.scale_priors
    y = outcome.y - outcome.shift
    gaps, spreads = np.abs(y - model.matrix.times(mode.centre)), np.abs(y - np.median(y))
    rounding = 1e-9 * np.median(spreads[spreads > 0]) + 1e-13 * np.abs(y)
    exact = outcome.total(1.0 * (gaps <= rounding))
    if not of_scale.lower and exact - len(model.qr.pivots) - 1 > of_freedom.lower * (
        model.count - exact
    ):
        raise ValueError(
            f"The predictors fit {exact / model.count:.0%} of the responses exactly, as when most "
            "are 0. The posterior is then improper: it piles up at no noise, with the rest as "
            "outliers. "
            "Choose another family, or set a floor with prior={'sigma': uniform(lower, upper)}."
        )


def outlier_lines(posterior: Posterior, model: Glm, workers: Workers) -> Lines | None:
    """Along which a few rows, as of a rare level, give the posterior another mode or a tail."""
    laplace, outcome, width = posterior.laplace, model.outcome, model.matrix.width
    (sigma2, nu), eta = laplace.values, model.matrix.times(laplace.centre) + outcome.shift
    residuals, variances = outcome.y - eta, squared_norms(model.matrix, laplace.basis, workers)
    leverages = outcome.weighted(variances / sigma2)
    scores = (
        np.minimum(leverages, 1)
        * np.log1p(residuals**2 / (nu * sigma2))
        * (residuals**2 > _FAR**2 * sigma2)
    )
    rows = np.argsort(-scores)[: min(np.count_nonzero(scores), 4 * width + 12)]
    # A mode within a few sds is no mode of its own.
    rows = rows[residuals[rows] ** 2 > 6 * variances[rows]]
    tailed = (
        np.flatnonzero(leverages > _HIGH_LEVERAGE * (1 + nu / 4))
        if nu < _LIGHT_TAILED
        else rows[:0]
    )
    rows, count = np.append(rows, tailed), len(rows)
    if not len(rows):
        return None
    loadings, sds = model.matrix[rows].times(laplace.basis), np.sqrt(variances[rows])
    directions, targets = loadings / variances[rows, None], residuals[rows]
    at_mode = np.append(np.zeros(width), laplace.extras)
    z = directions[:count] * targets[:count, None]
    for _ in range(_CLIMBS * (count > 0)):
        fits, slopes = posterior.likelihood.values_and_gradients(
            np.hstack([z, np.tile(laplace.extras, (count, 1))])
        )
        heights, slopes = (
            fits + posterior.log_prior(z),
            slopes[:, :width] + posterior.prior_slope(z),
        )
        # The row stays fitted, while the other coefficients make room.
        z = z + slopes - directions[:count] * (slopes * loadings[:count]).sum(axis=1, keepdims=True)
    is_kept = np.ones(len(rows), dtype=bool)
    if count:
        level = posterior.likelihood.values(at_mode[None]) + posterior.log_prior(
            at_mode[None, :width]
        )
        is_kept[:count], directions[:count] = heights > level - _DEPTH, z / targets[:count, None]
    centres = np.column_stack([0 * targets, targets, targets / 2])
    scales = np.column_stack([sds, np.maximum(sds, sigma2**0.5), sds + np.abs(targets) / 2])
    return Lines(directions, loadings, centres, scales).only(is_kept)
