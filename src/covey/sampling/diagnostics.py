"""Effective sample sizes, nested R-hat and drift, for paths of shape (iterations, particles, any).

ESS follows Vehtari et al. (2021), "Rank-normalization, folding, and localization", and nested
R-hat follows Margossian et al. (2024), "Nested R-hat".
"""

import functools
import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from covey.compiled.ranks import score_ranks
from covey.runtime.workers import Workers, slices

LEAST_ITERATIONS = 8
MOST_GROUPS = 16
_VALUES_PER_TASK = 2**16
_DIRECT_LAGS = (6, 16, 48)
_DRIFT_FALSE_ALARM_RATE = 1e-4


@dataclass(frozen=True)
class Diagnostics:
    """One entry for each parameter. `drift` is above 1 where early and late means differ."""

    ess: np.ndarray
    tail_ess: np.ndarray
    r_hat: np.ndarray
    drift: np.ndarray


def groups_of(particles: int, most: int = MOST_GROUPS) -> np.ndarray:
    """The group of each particle. A group starts at one point, which nested R-hat relies on."""
    return np.arange(particles) * min(particles, most) // particles


def ess_for_r_hat(particles: int, parameters: int, most: int = MOST_GROUPS) -> float:
    """About the ESS at which the largest R-hat of a stationary run falls under 1.01."""
    groups = 2 * particles if particles < most else most
    return float(groups * special.chdtri(groups - 1, 0.3 / parameters) / (groups - 1) / 0.0201)


def diagnose(draws: np.ndarray, workers: Workers, groups: int = MOST_GROUPS) -> Diagnostics:
    iterations, particles, parameters = draws.shape
    if iterations < LEAST_ITERATIONS:
        return Diagnostics(*np.full((4, parameters), np.nan))
    table = _normal_scores(iterations // 2 * 2 * particles)
    blocks = slices(parameters, max(1, _VALUES_PER_TASK // (iterations * particles)))
    parts = workers.map(lambda block: _diagnose(_split(draws[:, :, block]), table, groups), blocks)
    return Diagnostics(*np.concatenate(list(parts), axis=1))


def mean_ess(draws: np.ndarray, unbiased: bool = False) -> np.ndarray:
    """The ESS that sets the Monte Carlo error of a mean.

    The usual estimate centres each particle on its own mean, which makes it about a tenth too high
    on 40 iterations. The `unbiased` one centres all on their common mean.
    """
    if len(draws) < LEAST_ITERATIONS:
        return np.full(draws.shape[2], np.nan)
    blocks = slices(draws.shape[2], max(1, _VALUES_PER_TASK // draws[..., 0].size))
    return np.concatenate([_ess(_split(draws[:, :, block]), unbiased) for block in blocks])


def _split(draws: np.ndarray) -> np.ndarray:
    """(parameters, half the iterations, 2 * particles): early halves, then late ones."""
    half, particles = len(draws) // 2, draws.shape[1]
    series = np.empty((draws.shape[2], half, 2 * particles))
    series[:, :, :particles] = draws[:half].transpose(2, 0, 1)
    series[:, :, particles:] = draws[-half:].transpose(2, 0, 1)
    return series


@functools.lru_cache(maxsize=2)
def _normal_scores(count: int) -> np.ndarray:
    lower = special.ndtri((1 + np.arange(count) / 2 - 3 / 8) / (count + 1 / 4))
    return np.concatenate([lower, -lower[-2::-1]])


def _diagnose(series: np.ndarray, table: np.ndarray, groups: int) -> np.ndarray:
    flat = series.reshape(len(series), -1)
    order, scores = _sorting_order(flat), np.empty_like(series)
    score_ranks(flat, order, table, scores.reshape(flat.shape))
    ranks = [int(level * (flat.shape[1] - 1)) for level in (0.05, 0.95)]
    low, high = np.take_along_axis(flat, order[:, ranks], axis=1).T[:, :, None, None]
    stacked = np.concatenate([scores, series <= low, series <= high])
    bulk, lower, upper = _ess(stacked).reshape(3, -1)
    r_hat = _nested_r_hat(np.concatenate([scores, np.abs(scores)]), groups).reshape(2, -1)
    bulk[flat.min(axis=1) == flat.max(axis=1)] = 1  # Draws that never move must not pass.
    return np.array([bulk, np.minimum(lower, upper), np.fmax(*r_hat), _drift(scores)])


def _sorting_order(flat: np.ndarray) -> np.ndarray:
    """As argsort, but three times as fast: each draw carries its index in its last bits."""
    index_bits = (1 << flat.shape[1].bit_length()) - 1
    keys = flat - flat[:, :1]
    bits = keys.view(np.int64)
    bits &= ~index_bits
    bits |= np.arange(flat.shape[1])
    keys.sort(axis=1)
    return bits & index_bits


def _chain_means(series: np.ndarray) -> np.ndarray:
    return np.full(series.shape[1], 1 / series.shape[1]) @ series


def _ess(series: np.ndarray, unbiased: bool = False) -> np.ndarray:
    """Geyer's initial monotone sequence, on as few lags as each series needs."""
    count, length, chains = series.shape
    means = _chain_means(series)
    if unbiased:
        means[:] = means.mean(axis=1, keepdims=True)
    centred, between = series - means[:, None, :], means.var(axis=1, ddof=1)
    times, unfinished = np.ones(count), np.arange(count)
    usable = (length - 1) // 2 * 2
    for lags in (*(lags for lags in _DIRECT_LAGS if lags < usable), usable):
        covariance = _autocovariance(centred, lags)
        variance = covariance[:, :1] + between[unfinished, None]
        within = covariance[:, :1] * length / (length - 1)
        if unbiased:
            within, covariance = variance, covariance * length / (length - np.arange(lags))
        correlation = 1 - (within - covariance) / np.where(variance > 0, variance, np.nan)
        correlation[:, 0] = 1
        pairs = correlation[:, ::2] + correlation[:, 1::2]
        ended = ~(pairs > 0)
        finished = ended.any(axis=1)
        ended[:, -1] = True
        end = ended.argmax(axis=1)
        counted = np.arange(pairs.shape[1]) < end[:, None]
        total = np.minimum.accumulate(pairs, axis=1).sum(axis=1, where=counted)
        last = correlation[np.arange(len(end)), 2 * end]
        times[unfinished] = np.where(variance[:, 0] > 0, 2 * total - 1 + np.maximum(last, 0), 1)
        if finished.all():
            break
        centred, unfinished = centred[~finished], unfinished[~finished]
    return length * chains / np.maximum(times, 1 / math.log10(length * chains))


def _autocovariance(centred: np.ndarray, lags: int) -> np.ndarray:
    count, length, chains = centred.shape
    if lags <= _DIRECT_LAGS[-1]:
        flat = centred.reshape(count, -1)
        shifts = range(0, lags * chains, chains)
        sums = [np.vecdot(flat[:, shift:], flat[:, : flat.shape[1] - shift]) for shift in shifts]
        return np.stack(sums, axis=1) / (length * chains)
    size = 1 << (2 * length - 1).bit_length()
    power = np.square(np.abs(np.fft.rfft(centred, size, axis=1))).mean(axis=2)
    return np.fft.irfft(power, size)[:, :lags] / length


def _nested_r_hat(series: np.ndarray, most: int = MOST_GROUPS) -> np.ndarray:
    count, length, chains = series.shape
    means = _chain_means(series)
    if chains < 2 * most:  # Few long chains: each half is a group, as in split R-hat.
        groups = np.arange(chains)
    else:
        groups, length = groups_of(chains // 2, most), 2 * length
        means = means.reshape(count, 2, -1).mean(axis=1)
    sizes = np.bincount(groups)
    averaging = (groups[:, None] == np.arange(len(sizes))) / sizes
    flat = series.reshape(count, -1)
    within_particles = np.vecdot(flat, flat) / flat.shape[1] - np.square(means).mean(axis=1)
    group_means = means @ averaging
    spreads = (np.square(means) @ averaging - group_means**2) * sizes / np.maximum(sizes - 1, 1)
    within = spreads.mean(axis=1) + within_particles * length / (length - 1)
    return np.sqrt(1 + group_means.var(axis=1, ddof=1) / np.maximum(within, 1e-20))


def _drift(scores: np.ndarray) -> np.ndarray:
    """A paired t statistic over particles, as a share of its critical value."""
    early, late = np.split(_chain_means(scores), 2, axis=1)
    change, particles = late - early, early.shape[1]
    statistic = np.abs(change.mean(axis=1)) / (change.std(axis=1, ddof=1) / math.sqrt(particles))
    return statistic / special.stdtrit(particles - 1, 1 - _DRIFT_FALSE_ALARM_RATE / 2)
