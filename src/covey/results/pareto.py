"""Pareto-smoothed importance sampling for leaving one row out (Vehtari et al. 2024).

The tail is fitted by the method of Zhang and Stephens (2009). Everything stays in logs, so a row
whose weights span more than float64 can still gets an estimate, with a k of infinity.
"""

import math

import numpy as np
from scipy import special

from covey.compiled.summaries import log_products, lowest, moments, weight_sums

# A tail whose log weights vary less than this has nothing to smooth.
_FLAT = 1e-6


def highest_k(draws: int) -> float:
    """Above this Pareto k, so many draws cannot give a reliable estimate."""
    return min(1 - 1 / math.log10(draws), 0.7)


def smoothed(
    log_likelihood: np.ndarray, efficiency: float, powers: np.ndarray | None = None
) -> np.ndarray:
    """Each row's elpd, p_loo and Pareto k, from draws by rows.

    The posterior may have had each row's likelihood to one of these `powers`.
    """
    draws = len(log_likelihood)
    size = math.ceil(min(draws / 5, 3 * math.sqrt(draws / efficiency)))
    # The least likely draws have the largest weights. They come first, and then the cutoff.
    values = np.require(log_likelihood.T, float, ["C", "W"])
    if powers is not None:
        plain, values = values, values * powers[:, None]
    tail, cutoff = np.split(lowest(values, size + 1, moments(values)), [size], axis=1)
    least = tail[:, :1]
    log_weights, shapes = least - tail, np.zeros(len(values))
    if len(rows := np.flatnonzero(cutoff - least > _FLAT)):
        log_weights[rows], shapes[rows] = _fitted(log_weights[rows], (least - cutoff)[rows])
    rest, count, likelihood = weight_sums(values, least[:, 0], cutoff[:, 0])
    rest += (draws - size - count) * np.exp(least - cutoff)[:, 0]
    if powers is None:  # Outside the tail, each weight times its likelihood is the same.
        outside = least[:, 0] + math.log(draws - size)
    else:
        others, tail = np.partition(plain, size, axis=1)[:, size:], tail / powers[:, None]
        outside = least[:, 0] + _log_sum((1 - powers[:, None]) * others)
        likelihood = _log_sum(plain)
    products = np.logaddexp(_log_sum(log_weights + tail), outside)
    elpd = products - np.logaddexp(_log_sum(log_weights), np.log(rest))
    elpd[np.isnan(likelihood)] = np.nan  # The sums above would take a NaN for a tie.
    shapes[~np.isfinite(elpd)] = np.inf
    return np.column_stack([elpd, likelihood - math.log(draws) - elpd, shapes])


def _log_sum(logs: np.ndarray) -> np.ndarray:
    top = logs.max(axis=1)
    return top + np.log(np.exp(logs - top[:, None]).sum(axis=1))


def _fitted(log_weights: np.ndarray, log_cutoff: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Smoothed log weights and k, from log weights that fall from 0 along each row."""
    size, cutoff = log_weights.shape[1], np.exp(log_cutoff)
    excess = np.exp(log_weights) - cutoff
    # A particle that stays put repeats its weight, which may be the cutoff's.
    counts = np.count_nonzero(log_weights > log_cutoff, axis=1, keepdims=True)
    place = np.minimum(counts - (counts + 2) // 4, counts - 1)
    quartile = np.take_along_axis(excess, place, axis=1)
    tried = 30 + math.isqrt(size)
    rates = 1 / excess[:, :1] + (1 - np.sqrt(tried / (np.arange(tried) + 0.5))) / (3 * quartile)
    shapes = log_products(rates, excess) / counts
    profile = counts * (np.log(-rates / shapes) - shapes - 1)
    rate = (special.softmax(profile, axis=1) * rates).sum(axis=1, keepdims=True)
    shape = np.log1p(-rate * excess).sum(axis=1, keepdims=True) / counts
    scale, shape = -shape / rate, (counts * shape + 5) / (counts + 10)
    above = np.minimum((np.arange(size) + 0.5) / counts, 1)
    quantiles = np.log(cutoff + scale * np.expm1(-shape * np.log(above)) / shape)
    is_fitted = np.isfinite(shape) & (counts > 4)
    log_weights = np.where(is_fitted, np.minimum(quantiles, 0), log_weights)
    return log_weights, np.where(is_fitted, shape, np.inf)[:, 0]
