"""Sums and order statistics along the rows of a matrix whose columns are many draws."""

import functools
import math
from typing import Any

import numpy as np
from scipy import special

from covey.compiled import maths
from covey.compiled.building import Loop, compile_loop, inlined
from covey.compiled.likelihood import row_value
from covey.compiled.rows import RowLikelihood
from covey.compiled.simd import (
    WIDTH,
    Vector,
    append_less,
    fill,
    if_less,
    load,
    load_one,
    load_several,
    store,
)

# Fewer values than this would not repay loading a loop.
MANY_VALUES = 2**16
_MOST_TRIES = 24
_LANES = np.arange(float(WIDTH))


@inlined
def _at(values: np.ndarray, row: int, step: int, filler: Any) -> Vector:
    """The vector from `step` along a row. The last one overlaps, and has `filler` where it does."""
    start = min(step, values.shape[1] - WIDTH)
    found = load(values, row * values.shape[1] + start)
    return found if start == step else if_less(load(_LANES, 0), float(step - start), filler, found)


@inlined
def _total(vector: Vector, scratch: np.ndarray) -> float:
    store(scratch, 0, vector)
    total = 0.0
    for lane in range(WIDTH):
        total += scratch[lane]
    return total


@compile_loop
def _fill_moments(values: np.ndarray, out: np.ndarray, scratch: np.ndarray) -> None:
    count = values.shape[1]
    for row in range(len(values)):
        first, sums, squares = values[row, 0], fill(0.0), fill(0.0)
        for step in range(0, count, WIDTH):
            gaps = _at(values, row, step, first) - first
            sums, squares = sums + gaps, squares + gaps * gaps
        gap = _total(sums, scratch) / count
        variance = (_total(squares, scratch) - count * gap * gap) / (count - 1)
        out[0, row], out[1, row] = first + gap, math.sqrt(abs(variance))


def moments(values: np.ndarray) -> np.ndarray:
    """Each row's mean and sd: (2, rows)."""
    out = np.empty((2, len(values)))
    _fill_moments(values, out, np.empty(WIDTH))
    if not (is_finite := np.isfinite(out).all(axis=0)).all():
        out[:, ~is_finite] = values[~is_finite].mean(axis=1), values[~is_finite].std(axis=1, ddof=1)
    return out


@compile_loop
def _gather_lowest(
    values: np.ndarray, sign: float, guides: np.ndarray, least: int, out: np.ndarray, scratch: Any
) -> None:
    """Each row's lowest values of `sign * values`: at least `least`, and no more than `out` holds.

    `guides` are their means and sds, and then the first guess at the limit, in sds. A row for which
    no limit is found, as with many ties, is left as it is.
    """
    guess = guides[2, 0]
    for row in range(len(values)):
        low, high, trial = -math.inf, math.inf, guess
        for _ in range(_MOST_TRIES):
            limit, count = sign * guides[0, row] + trial * guides[1, row], 0
            for step in range(0, values.shape[1], WIDTH):
                own = sign * _at(values, row, step, sign * math.inf)
                count += append_less(scratch, count, own, limit)
            if least <= count <= out.shape[1]:
                for place in range(count):
                    out[row, place] = scratch[place]
                guess = trial
                break
            low, high = (trial, high) if count < least else (low, trial)
            step_size = 0.3 * math.log((least + out.shape[1]) / (2 * count + 2))
            trial = (low + high) / 2 if high - low < math.inf else trial + step_size


def lowest(values: np.ndarray, count: int, spread: np.ndarray, sign: float = 1.0) -> np.ndarray:
    """The `count` lowest of each row of `sign * values`, in order. `spread` has their `moments`."""
    room = min(count + max(count // 2, 40), values.shape[1])
    out = np.full((len(values), room), np.inf)
    guess = np.full(len(values), special.ndtri((count + room) / (2 * values.shape[1] + 2)))
    scratch = np.empty(values.shape[1] + WIDTH)
    _gather_lowest(values, sign, np.vstack([spread, guess]), count, out, scratch)
    if (missed := out[:, 0] == np.inf).any():
        out[missed] = np.partition(sign * values[missed], room - 1, axis=1)[:, :room]
    out.sort(axis=1)
    return out[:, :count]


@compile_loop
def _fill_weight_sums(values: np.ndarray, tail: np.ndarray, out: np.ndarray, scratch: Any) -> None:
    for row in range(len(values)):
        least, cutoff, tops = tail[0, row], tail[1, row], fill(-math.inf)
        for step in range(0, values.shape[1], WIDTH):
            own = _at(values, row, step, -math.inf)
            tops = if_less(tops, own, own, tops)
        store(scratch, 0, tops)
        top, weights, counts, likelihoods = scratch.max(), fill(0.0), fill(0.0), fill(0.0)
        for step in range(0, values.shape[1], WIDTH):
            own = _at(values, row, step, -math.inf)
            likelihoods = likelihoods + maths.exp_of_negative(own - top)
            weights = weights + if_less(cutoff, own, maths.exp(least - own), 0.0)
            counts = counts + if_less(cutoff, own, 1.0, 0.0)
        out[0, row], out[1, row] = _total(weights, scratch), _total(counts, scratch)
        out[2, row] = top + math.log(_total(likelihoods, scratch))


def weight_sums(values: np.ndarray, least: np.ndarray, cutoff: np.ndarray) -> np.ndarray:
    """By row of log likelihoods: of those above the `cutoff`, the sum of exp(least - value), and
    their number; and the log of the sum of all the likelihoods."""
    out = np.empty((3, len(values)))
    _fill_weight_sums(values, np.array([least, cutoff]), out, np.empty(WIDTH))
    return out


def log_means(values: np.ndarray) -> np.ndarray:
    """Of the exps along each row."""
    return weight_sums(values, *np.zeros((2, len(values))))[2] - math.log(values.shape[1])


@compile_loop
def _fill_log_products(rates: np.ndarray, excess: np.ndarray, runs: np.ndarray, out: Any) -> None:
    for row in range(len(rates)):
        for step in range(0, rates.shape[1], WIDTH):
            at = row * rates.shape[1] + min(step, rates.shape[1] - WIDTH)
            own, total = load(rates, at), fill(0.0)
            for first in range(0, excess.shape[1], runs[row]):
                product = fill(1.0)
                for place in range(first, min(first + runs[row], excess.shape[1])):
                    product = product * (
                        1.0 - own * load_one(excess, row * excess.shape[1] + place)
                    )
                total = total + maths.log(product)
            store(out, at, total)


def log_products(rates: np.ndarray, excess: np.ndarray) -> np.ndarray:
    """For each row's rates, the sum of log(1 - rate * excess). The first excess is the largest."""
    # One log serves as many factors as stay in range.
    widest = np.abs(np.log1p(-rates[:, [0, -1]] * excess[:, :1])).max(axis=1)
    runs, out = np.fmax(600 / (1 + widest), 1).astype(np.int64), np.empty(rates.shape)
    _fill_log_products(rates, np.ascontiguousarray(excess), runs, out)
    return out


@functools.cache
def mapping_loop(function: Any) -> Loop:
    """Applies an inlined function of a vector to at least WIDTH `values`, flat."""

    def loop(values: np.ndarray, out: np.ndarray) -> None:
        for step in range(0, len(values), WIDTH):
            start = min(step, len(values) - WIDTH)
            store(out, start, function(load(values, start)))

    loop.__qualname__ = function.__name__
    return compile_loop(loop, RowLikelihood(function).file.parent)


@functools.cache
def totals_loop(function: Any, are_factors: bool) -> Loop:
    """Adds each row's weighted `function(eta + shift)` to `out`: (groups, shifts, draws).

    If they `are_factors`, the two are multiplied. The draws are a multiple of WIDTH.
    """

    def loop(eta: np.ndarray, weights: Any, groups: Any, shifts: np.ndarray, out: Any) -> None:
        size = eta.shape[1]
        for shift in range(len(shifts)):
            for row in range(len(eta)):
                weight, first = load_one(weights, row), (groups[row] * len(shifts) + shift) * size
                for step in range(0, size, WIDTH):
                    own, change = load(eta, row * size + step), load(shifts, shift * size + step)
                    value = function(own * change if are_factors else own + change)
                    store(out, first + step, load(out, first + step) + weight * value)

    loop.__qualname__ = f"{function.__name__}_totals"
    return compile_loop(loop, RowLikelihood(function).file.parent)


@functools.cache
def pointwise_loop(kind: RowLikelihood) -> Loop:
    """`out` gets each row's log likelihood at each draw of `eta`, times its precision, plus its
    normaliser. `draws` has those two, and then the extras."""
    row_likelihood, factor_sign, count = kind.function, kind.factor_sign, kind.extras
    is_indexed = kind.is_indexed

    def loop(eta: np.ndarray, response: Any, draws: np.ndarray, out: np.ndarray) -> None:
        (shift, first, second, _), size = response, eta.shape[1]
        for row in range(len(eta)):
            a, b = load_one(first, row), load_one(second, row)
            begin = draws.size + size * (int(first[row]) if is_indexed else -count)
            for step in range(0, size, WIDTH):
                at = min(step, size - WIDTH)
                own = load(eta, row * size + at) + load_one(shift, row)
                found = row_likelihood(own, a, b, *load_several(draws, begin + at, size, count))
                value = row_value(found, factor_sign)
                store(out, row * size + at, value * load(draws, at) + load(draws, size + at))

    loop.__qualname__ = f"{kind.name}_pointwise"
    return compile_loop(loop, kind.file.parent)
