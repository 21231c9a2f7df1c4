"""Effects from standard normal z through a sparse Cholesky factor, and gradients back again.

With a precision Q = L L' and a slope b, a = L^-1 b and the effects are e = L'^-1 (a + z). Each
particle has its own Q, so the loops work on WIDTH of them at a time. A `pattern` is that of
`elimination`. A diagonal slot holds the reciprocal of L's.

`sums` are the data's curvature by slot and slope by effect, then a fixed prior's by effect. A
particle's `inputs` are the entries of its own prior precision, then a multiplier of the data's
sums. Each row of `items` puts an input in a slot, at that row and column.
"""

from typing import Any

import numpy as np

from covey.compiled import maths
from covey.compiled.building import called, compile_loop, inlined
from covey.compiled.simd import WIDTH, fill, load, load_one, sqrt, store

Arrays = tuple[np.ndarray, ...]


@inlined
def _at(vectors: np.ndarray, place: int) -> Any:
    return load(vectors, place * WIDTH)


@inlined
def _put(vectors: np.ndarray, place: int, value: Any) -> None:
    store(vectors, place * WIDTH, value)


@inlined
def _take(vectors: np.ndarray, place: int, value: Any) -> None:
    store(vectors, place * WIDTH, load(vectors, place * WIDTH) - value)


@called
def _gather(points: np.ndarray, first: int, columns: np.ndarray, vectors: np.ndarray) -> None:
    """The last particle is repeated to fill the lanes."""
    for place in range(len(columns)):
        for lane in range(WIDTH):
            particle = np.uintp(min(first + lane, len(points) - 1))
            vectors[np.uintp(place * WIDTH + lane)] = points[particle, np.uintp(columns[place])]


@called
def _scatter(vectors: np.ndarray, first: int, columns: np.ndarray, points: np.ndarray) -> None:
    for place in range(len(columns)):
        for lane in range(min(WIDTH, len(points) - first)):
            value = vectors[np.uintp(place * WIDTH + lane)]
            points[np.uintp(first + lane), np.uintp(columns[place])] = value


@called
def _solve(pattern: Arrays, factor: np.ndarray, vectors: np.ndarray) -> None:
    starts, ends, rows, _ = pattern
    for column in range(len(ends)):
        own = _at(vectors, column) * _at(factor, starts[column])
        _put(vectors, column, own)
        for slot in range(starts[column] + 1, starts[column + 1]):
            _take(vectors, rows[np.uintp(slot)], _at(factor, slot) * own)


@called
def _solve_transposed(pattern: Arrays, factor: np.ndarray, vectors: np.ndarray) -> None:
    starts, ends, rows, _ = pattern
    for column in range(len(ends) - 1, -1, -1):
        own = _at(vectors, column)
        for slot in range(starts[column] + 1, starts[column + 1]):
            own = own - _at(factor, slot) * _at(vectors, rows[np.uintp(slot)])
        _put(vectors, column, own * _at(factor, starts[column]))


@called
def _factorise(pattern: Arrays, factor: np.ndarray) -> None:
    starts, ends, rows, targets = pattern
    count = 0
    for column in range(len(ends)):
        start, end, stop = starts[column], ends[column], starts[column + 1]
        reciprocal = 1.0 / sqrt(_at(factor, start))
        _put(factor, start, reciprocal)
        for slot in range(start + 1, stop):
            _put(factor, slot, _at(factor, slot) * reciprocal)
        for first in range(start + 1, stop):
            own, shift = _at(factor, first), starts[rows[np.uintp(first)] + 1] - stop
            for second in range(first, end):
                _take(factor, targets[np.uintp(count)], own * _at(factor, second))
                count += 1
            for second in range(max(first, end), stop):
                _take(factor, shift + second, own * _at(factor, second))


@called
def _factorise_backwards(
    pattern: Arrays, factor: np.ndarray, vectors: Arrays, slopes: np.ndarray
) -> None:
    """The `slopes` in Q's slots, from e, a, h = L^-1 (the slope in e) and f = L'^-1 h."""
    starts, ends, rows, targets = pattern
    effects, solved, once, twice = vectors
    count = len(targets)
    for column in range(len(ends) - 1, -1, -1):
        start, end, stop = starts[column], ends[column], starts[column + 1]
        for slot in range(start, stop):
            row = rows[np.uintp(slot)]
            own = _at(effects, row) * _at(once, column) + _at(twice, row) * _at(solved, column)
            _put(slopes, slot, 0.0 - own)
        count -= (end - start) * (end - start - 1) // 2
        at = count
        for first in range(start + 1, stop):
            own, total = _at(factor, first), fill(0.0)
            shift = starts[rows[np.uintp(first)] + 1] - stop
            for second in range(first, end):
                later = _at(slopes, targets[np.uintp(at)])
                total = total + later * _at(factor, second)
                _take(slopes, second, later * own)
                at += 1
            for second in range(max(first, end), stop):
                later = _at(slopes, shift + second)
                total = total + later * _at(factor, second)
                _take(slopes, second, later * own)
            _take(slopes, first, total)
        reciprocal = _at(factor, start)
        total = _at(slopes, start) - reciprocal  # The second is the Jacobian's.
        for slot in range(start + 1, stop):
            _put(slopes, slot, _at(slopes, slot) * reciprocal)
            total = total - _at(slopes, slot) * _at(factor, slot)
        _put(slopes, start, total * reciprocal * 0.5)


@compile_loop
def place(
    pattern: Arrays,
    sums: Arrays,
    items: np.ndarray,
    columns: Arrays,
    particles: Arrays,
    lanes: tuple[int, int],
    is_inverse: bool,
    work: Arrays,
) -> None:
    """Write the effects of z; or the reverse. `work` keeps what `pull_back` needs, if it has room.

    `particles` are their inputs, what other effects take from the data's slope, z, effects, and two
    values: the log Jacobian less half the prior's squares; and the same with z integrated out.
    `columns` are those of the inputs, of z and of the effects, and a pair for the values.
    """
    starts, ends, rows, _ = pattern
    curvature, slope, prior_curvature, prior_slope = sums
    of_inputs, of_z, of_effects, of_values = columns
    inputs, pulls, points, placed, values = particles
    for block in range(lanes[0], lanes[1]):
        first, room = block * WIDTH, block % len(work[0])
        own, factor, solved, effects = work[0][room], work[1][room], work[2][room], work[3][room]
        _gather(inputs, first, of_inputs, own)
        _gather(pulls, first, of_z[: pulls.shape[1]], solved)
        multiplier = _at(own, len(of_inputs) - 1)
        for slot in range(len(curvature)):
            _put(factor, slot, multiplier * load_one(curvature, slot))
        for column in range(len(ends)):
            _take(factor, starts[column], 0.0 - load_one(prior_curvature, column))
            left = load_one(slope, column)
            if pulls.shape[1]:
                left = left - _at(solved, column)
            _put(solved, column, multiplier * left + load_one(prior_slope, column))
        for item in range(len(items)):
            _take(factor, items[item, 0], 0.0 - _at(own, items[item, 1]))
        _factorise(pattern, factor)
        _solve(pattern, factor, solved)
        if is_inverse:
            _gather(placed, first, of_effects, effects)
            for column in range(len(ends)):
                z = _at(effects, column) / _at(factor, starts[column]) - _at(solved, column)
                for slot in range(starts[column] + 1, starts[column + 1]):
                    z = z + _at(factor, slot) * _at(effects, rows[slot])
                _put(effects, column, z)
            _scatter(effects, first, of_z, points)
            continue
        _gather(points, first, of_z[: points.shape[1]], effects)
        volume, squares, explained = fill(0.0), fill(0.0), fill(0.0)
        for column in range(len(ends)):
            volume = volume + maths.log(_at(factor, starts[column]))
            explained = explained + _at(solved, column) * _at(solved, column)
        if points.shape[1]:
            for column in range(len(ends)):
                _take(effects, column, 0.0 - _at(solved, column))
            _solve_transposed(pattern, factor, effects)
            for item in range(len(items)):
                row, column = items[item, 2], items[item, 3]
                product = _at(own, items[item, 1]) * _at(effects, row) * _at(effects, column)
                squares = squares + product * (0.5 if row == column else 1.0)
            _scatter(effects, first, of_effects, placed)
        _put(work[4][room], 0, volume - squares)
        _put(work[4][room], 1, volume + 0.5 * explained)
        _scatter(work[4][room], first, of_values, values)


@compile_loop
def pull_back(
    pattern: Arrays,
    sums: Arrays,
    items: np.ndarray,
    columns: Arrays,
    particles: Arrays,
    lanes: tuple[int, int],
    work: Arrays,
    spare: Arrays,
) -> None:
    """The gradient of `place`'s first value plus a function of the effects, in z and the inputs.

    `particles` are the pulls, that function's slopes, and room for those two gradients and for
    that in the pulls, if it is wanted.
    """
    curvature, slope, _, _ = sums
    of_inputs, of_z, of_effects, _ = columns
    pulls, scores, in_z, in_inputs, in_pulls = particles
    own_slopes, slopes, once, twice = spare
    for block in range(lanes[0], lanes[1]):
        first = block * WIDTH
        own, factor, solved, effects = (
            work[0][block],
            work[1][block],
            work[2][block],
            work[3][block],
        )
        _gather(scores, first, of_effects, once)
        for entry in range(len(of_inputs)):
            _put(own_slopes, entry, fill(0.0))
        for item in range(len(items)):
            entry, row, column = items[item, 1], items[item, 2], items[item, 3]
            _take(once, row, _at(own, entry) * _at(effects, column))
            if row != column:
                _take(once, column, _at(own, entry) * _at(effects, row))
            product = _at(effects, row) * _at(effects, column)
            _take(own_slopes, entry, product * (0.5 if row == column else 1.0))
        _solve(pattern, factor, once)
        _scatter(once, first, of_z, in_z)
        for column in range(len(slope)):
            _put(twice, column, _at(once, column))
        _solve_transposed(pattern, factor, twice)
        _factorise_backwards(pattern, factor, (effects, solved, once, twice), slopes)
        for item in range(len(items)):
            _take(own_slopes, items[item, 1], 0.0 - _at(slopes, items[item, 0]))
        total = fill(0.0)
        for slot in range(len(curvature)):
            total = total + _at(slopes, slot) * load_one(curvature, slot)
        _gather(pulls, first, of_z[: pulls.shape[1]], once)
        for column in range(len(slope)):
            left = load_one(slope, column)
            if pulls.shape[1]:
                left = left - _at(once, column)
            total = total + _at(twice, column) * left
        _put(own_slopes, len(of_inputs) - 1, total)
        _scatter(own_slopes, first, of_inputs, in_inputs)
        for column in range(in_pulls.shape[1]):
            _put(twice, column, 0.0 - _at(own, len(of_inputs) - 1) * _at(twice, column))
        _scatter(twice, first, of_z[: in_pulls.shape[1]], in_pulls)
