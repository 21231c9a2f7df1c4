"""Exact draws of the latent values that make a binary likelihood Gaussian.

Polya-Gamma draws use Devroye's method (Polson, Scott and Windle 2013) for each whole count, and
the distribution's jumps for any fraction.
"""

import math
from typing import Any

import numpy as np

from covey.compiled.building import called, compile_loop

_SPLIT = 0.64
# Just over the largest value of `_excess(x) / x`, which is 1.58.
_MOST_EXCESS = 1.6


@called
def _series_term(index: int, x: float) -> float:
    half = index + 0.5
    if x > _SPLIT:
        return math.pi * half * math.exp(-0.5 * x * (math.pi * half) ** 2)
    return math.pi * half * (2 / (math.pi * x)) ** 1.5 * math.exp(-2 * half * half / x)


@called
def _left_piece(tilt: float, rng: Any) -> float:
    """An inverse Gaussian of mean 1 / tilt and shape 1, cut off at the split."""
    while tilt * _SPLIT < 1:
        first, second = rng.standard_exponential(), rng.standard_exponential()
        x = _SPLIT / (1 + _SPLIT * first) ** 2
        is_in_tail = first * first * _SPLIT <= 2 * second
        if is_in_tail and rng.random() <= math.exp(-0.5 * tilt * tilt * x):
            return x
    while True:
        square = rng.standard_normal() ** 2 / tilt
        ratio = 1 + square / 2 + math.sqrt(square + square * square / 4)
        x = (ratio if rng.random() * (1 + ratio) < 1 else 1 / ratio) / tilt
        if x <= _SPLIT:
            return x


@called
def _excess(x: float) -> float:
    """By what share jumps of this size are commoner than the inverse Gaussian's in `_fraction`."""
    total = 0.0
    if x > _SPLIT:
        for index in range(5):
            total += math.exp(-0.5 * math.pi**2 * index * (index + 1) * x)
        return math.sqrt(2 * math.pi * x) * total - 1
    for index in range(1, 5):
        total += (1 - 2 * (index % 2)) * 2 * math.exp(-2 * index * index / x)
    return math.expm1(math.pi**2 * x / 8) * (1 + total) + total


@called
def _fraction(count: float, tilt: float, rng: Any) -> float:
    """Four times a PG(count, 2 tilt), for a small count.

    That is a sum of jumps x, at the rate count * sum_k exp(-((k - 1/2)^2 pi^2 + tilt^2) x / 2) / x.
    An inverse Gaussian has all but finitely many of them, and the rest are found by thinning.
    """
    root = math.hypot(tilt, math.pi / 2)
    square = rng.standard_normal() ** 2 / (count * root)
    ratio = 1 + square / 2 + math.sqrt(square) * math.sqrt(1 + square / 4)
    total = (ratio if rng.random() * (1 + ratio) < 1 else 1 / ratio) * count / root
    left = count * _MOST_EXCESS / root - rng.standard_exponential()
    while left > 0:
        x = (rng.standard_normal() / root) ** 2
        if rng.random() * _MOST_EXCESS * x < _excess(x):
            total += x
        left -= rng.standard_exponential()
    return total


@compile_loop
def draw_polya_gamma(counts: np.ndarray, eta: np.ndarray, rng: Any, out: np.ndarray) -> None:
    """A PG(count, eta) for each row, summed from counts of at most 1. `eta` must be finite."""
    for row in range(len(counts)):
        tilt, total, right_share = abs(eta[row]) / 2, 0.0, 0.0
        rate = math.pi**2 / 8 + tilt * tilt / 2
        if tilt < 30:
            right = math.pi / (2 * rate) * math.exp(-rate * _SPLIT)
            left = math.exp(-tilt) * math.erfc((1 - _SPLIT * tilt) / math.sqrt(2 * _SPLIT))
            left += math.exp(tilt) * math.erfc((1 + _SPLIT * tilt) / math.sqrt(2 * _SPLIT))
            right_share = right / (right + left)
        remaining = math.floor(counts[row])
        if counts[row] > remaining:
            total = _fraction(counts[row] - remaining, tilt, rng) / 4
        while remaining > 0:
            if rng.random() < right_share:
                x = _SPLIT + rng.standard_exponential() / rate
            else:
                x = _left_piece(tilt, rng)
            partial, index = _series_term(0, x), 0
            threshold = rng.random() * partial
            while True:
                partial -= _series_term(index + 1, x)
                if threshold <= partial:
                    total, remaining = total + x / 4, remaining - 1
                    break
                index += 2
                partial += _series_term(index, x)
                if threshold > partial:
                    break
        out[row] = total


@compile_loop
def draw_utilities(y: np.ndarray, eta: np.ndarray, rng: Any, out: np.ndarray) -> None:
    """A N(eta, 1) for each row, positive if y is 1 and else negative. `eta` must be finite."""
    for row in range(len(y)):
        sign = 2 * y[row] - 1
        mean = sign * eta[row]
        if mean > 0.4:
            value = 0.0
            while value <= 0:
                value = mean + rng.standard_normal()
        else:
            # In the tail an exponential proposes.
            rate = (math.hypot(mean, 2.0) - mean) / 2
            value = rng.standard_exponential() / rate
            while (value - mean - rate) ** 2 > 2 * rng.standard_exponential():
                value = rng.standard_exponential() / rate
        out[row] = sign * value
