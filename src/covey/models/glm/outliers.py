"""Under errors with heavy tails: other fits, which take other rows for the outliers."""

import numpy as np

from covey.fixed_effects.laplace import Laplace
from covey.fixed_effects.model import Glm

_LEAST_ROWS, _ROWS_PER_COEFFICIENT = 200, 6
# Starts are as many as this many multiplications a round allow.
_WORK, _MOST_STARTS, _ROUNDS = 3e8, 32, 6
_MOST_RIVALS = 4


def robust_starts(model: Glm, first: Laplace) -> list[tuple[np.ndarray, float]]:
    """The coefficients and scale of the best fits to a majority of rows that are unlike the first.

    Each starts from a few rows, as in Rousseeuw and Van Driessen's (2006) trimmed squares, and is
    reweighted as for Cauchy errors.
    """
    rng, width, sigma = np.random.default_rng(0), model.matrix.width, first.values[0] ** 0.5
    chosen = _sample(model, rng)
    outcome, matrix, share = model.outcome[chosen], model.matrix[chosen], len(chosen) / model.count
    residuals = outcome.y - outcome.shift - matrix.times(first.centre)
    count = int(min(_WORK / (len(chosen) * width**2), _MOST_STARTS))
    loadings = matrix.times(first.basis) if count else np.zeros((len(chosen), 1))
    subsets, shifts = _subsets(residuals, loadings, outcome.y, rng)[:count], np.zeros((1, width))
    # The median of the rows that a fit cannot simply pass through.
    middle = min((len(chosen) + len(model.qr.pivots)) // 2, len(chosen) - 1)
    precisions, gaps = (subsets + 1e-6) / (sigma**2 + 1e-3 * residuals**2), residuals[None]
    columns, diagonal = np.ascontiguousarray(loadings.T), np.arange(width)
    for _ in range(_ROUNDS + 1):
        if count:
            weighted = (precisions[:, None] * columns).reshape(-1, len(chosen))
            curvatures = (weighted @ loadings).reshape(-1, width, width)
            curvatures[:, diagonal, diagonal] *= 1 + 1e-12
            curvatures[:, diagonal, diagonal] += share * first.prior_precision
            slopes = precisions * residuals @ loadings + share * first.prior_slope
            shifts = np.linalg.solve(curvatures, slopes[:, :, None])[:, :, 0]
            gaps = residuals - shifts @ columns
        scales = np.maximum(np.partition(np.abs(gaps), middle)[:, [middle]], 1e-14 * sigma)
        precisions = 2 / (0.5 * scales**2 + gaps**2)
    fits, scales = np.log(precisions * scales).sum(axis=1), scales[:, 0]
    is_left = fits > fits.max() - 20 - 0.15 * len(chosen)
    if sigma < 3 * scales.min():
        is_left &= _are_unlike(gaps, scales, residuals, np.median(np.abs(residuals)))
    starts = list[tuple[np.ndarray, float]]()
    while is_left.any() and len(starts) < _MOST_RIVALS:
        best = np.where(is_left, fits, -np.inf).argmax()
        starts.append((first.coefficients(shifts[best]), float(scales[best])))
        is_left &= _are_unlike(gaps, scales, gaps[best], scales[best])
    return starts


def _sample(model: Glm, rng: np.random.Generator) -> np.ndarray:
    """Rows, each about as often as its weight warrants."""
    (rows, width), outcome = model.matrix.shape, model.outcome
    size = min(max(_LEAST_ROWS, _ROWS_PER_COEFFICIENT * width), max(round(model.count), rows))
    ends = np.cumsum(outcome.weighted(np.ones(rows)))
    return np.searchsorted(ends, (np.arange(size) + rng.random(size)) * (ends[-1] / size))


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


def _are_unlike(
    gaps: np.ndarray, scales: np.ndarray, other: np.ndarray, scale: float
) -> np.ndarray:
    """Whether each fit differs from another by twice their scale, in a good share of the rows."""
    return (np.abs(gaps - other) > 2 * np.minimum(scales, scale)[:, None]).mean(axis=1) > 0.1


def check_proper(model: Glm, mode: Laplace) -> None:
    """A majority that is fitted exactly gains more from a narrow scale than outliers lose."""
    outcome, (of_scale, of_freedom) = model.outcome, model.scale_priors
    y = outcome.y - outcome.shift
    gaps, spreads = np.abs(y - model.matrix.times(mode.centre)), np.abs(y - np.median(y))
    rounding = 1e-9 * np.median(spreads[spreads > 0]) + 1e-13 * np.abs(y)
    exact = outcome.total(1.0 * (gaps <= rounding))
    if not of_scale.lower and exact - len(model.qr.pivots) - 1 >= of_freedom.lower * (
        model.count - exact
    ):
        raise ValueError(
            f"The predictors fit {exact / model.count:.0%} of the responses exactly, as when most "
            "are 0. The posterior is then improper: it piles up at no noise, with the rest as "
            "outliers. "
            "Choose another family, or set a floor with prior={'sigma': uniform(lower, upper)}."
        )
