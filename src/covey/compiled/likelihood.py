"""The fused loop: linear predictor, likelihood and gradient for a tile of rows at a time."""

import functools
from typing import Any

import numpy as np

from covey.compiled import maths
from covey.compiled.building import Loop, compile_loop, inlined, pasted
from covey.compiled.rows import RowLikelihood
from covey.compiled.simd import WIDTH, fill, load, load_one, load_several, store

# Few enough rows that the product of their factors stays in range, and the tile in cache.
TILE_ROWS = 48


@inlined
def _add_product(
    matrix: np.ndarray,
    layout: tuple[int, int, int],
    shape: tuple[int, int],
    vectors: np.ndarray,
    out: np.ndarray,
) -> None:
    """Add to `out` the product of a part of `matrix` with `vectors`, both (any, WIDTH) and flat.

    `layout` is where the part starts, and its strides between rows and along a row. Three rows at
    a time keep the multipliers busy; past the end, the last row is simply computed again.
    """
    start, between, along = layout
    rows, length = shape
    for first in range(0, rows, 3):
        second, third = min(first + 1, rows - 1), min(first + 2, rows - 1)
        total_1 = load(out, first * WIDTH)
        total_2 = load(out, second * WIDTH)
        total_3 = load(out, third * WIDTH)
        for step in range(length):
            vector = load(vectors, step * WIDTH)
            position = start + step * along
            total_1 = total_1 + vector * load_one(matrix, position + first * between)
            total_2 = total_2 + vector * load_one(matrix, position + second * between)
            total_3 = total_3 + vector * load_one(matrix, position + third * between)
        store(out, first * WIDTH, total_1)
        store(out, second * WIDTH, total_2)
        store(out, third * WIDTH, total_3)


@inlined
def _add_coded_product(
    codes: np.ndarray, values: np.ndarray, top: int, rows: int, first: int, vectors: Any, out: Any
) -> None:
    """The coded columns' vectors start at the `first`."""
    entries = codes.shape[1]
    for entry in range(entries):
        for row in range(rows):
            at = (top + row) * entries + entry
            vector = load(vectors, (first + codes[np.uintp(top + row), np.uintp(entry)]) * WIDTH)
            store(out, row * WIDTH, load(out, row * WIDTH) + vector * load_one(values, at))


@inlined
def _add_coded_transposed_product(
    codes: np.ndarray, values: np.ndarray, top: int, rows: int, first: int, vectors: Any, out: Any
) -> None:
    entries = codes.shape[1]
    for row in range(rows * (entries > 0)):
        vector = load(vectors, row * WIDTH)
        for entry in range(entries):
            place = (first + codes[np.uintp(top + row), np.uintp(entry)]) * WIDTH
            value = load_one(values, (top + row) * entries + entry)
            store(out, place, load(out, place) + vector * value)


@pasted
def add_predictors(
    design: tuple[np.ndarray, ...], top: int, rows: int, coefficients: np.ndarray, tile: np.ndarray
) -> None:
    """Of some rows of a `DesignMatrix`'s three arrays, at one block of its `loop_columns`."""
    dense, codes, values = design
    width = dense.shape[1]
    _add_product(dense, (top * width, width, 1), (rows, width), coefficients, tile)
    _add_coded_product(codes, values, top, rows, width, coefficients, tile)


@pasted
def row_value(found: Any, factor_sign: float) -> Any:
    """One row's log likelihood, from what its `RowLikelihood` returned."""
    return found[0] + factor_sign * maths.log(found[1]) if factor_sign else found[0]


@pasted
def tile_sum(
    row_likelihood: Any,
    factor_sign: float,
    with_gradient: bool,
    weighted: bool,
    count: int,
    is_indexed: bool,
    response: Any,
    top: int,
    rows: int,
    eta: Any,
    given: Any,
) -> Any:
    """The log likelihood of some rows from the `top`.

    `eta` is an array, where their predictors start in it, and their stride; they are overwritten
    with their slopes. `given` has the extras, an array that their slopes are added to, where both
    end, and their stride.
    """
    (shift, first, second, weights), (tile, start, stride) = response, eta
    all_extras, extra_slopes, end, between = given
    total, product, begin = fill(0.0), fill(1.0), end - count * between
    extras = load_several(all_extras, begin, between, count)
    for row in range(top, top + rows):
        if is_indexed:
            begin = end + int(first[row]) * between
            extras = load_several(all_extras, begin, between, count)
        place = start + (row - top) * stride
        own, weight = load(tile, place) + load_one(shift, row), fill(1.0)
        found = row_likelihood(own, load_one(first, row), load_one(second, row), *extras)
        if weighted:
            weight = load_one(weights, row)
            if factor_sign:
                total = total + weight * (factor_sign * maths.log(found[1]))
        else:
            product = product * found[1]
        total = total + weight * found[0]
        if with_gradient:
            store(tile, place, weight * found[2])
            for extra in range(len(found) - 3):
                at = begin + extra * between
                store(extra_slopes, at, load(extra_slopes, at) + weight * found[3 + extra])
    return total + factor_sign * maths.log(product) if factor_sign else total


@functools.cache
def likelihood_loop(kind: RowLikelihood, with_gradient: bool, weighted: bool) -> Loop:
    """The loop for one kind of row, compiled when it is first called.

    It takes a `DesignMatrix`'s three arrays, `PackedRows.of_block`, and the `loop_columns`
    of blocks of WIDTH particles (blocks, any * WIDTH), which end with any extras. It
    adds to `totals` (blocks, WIDTH) and, if asked for, their `gradients`.
    """
    function, sign, count, indexed = kind.function, kind.factor_sign, kind.extras, kind.is_indexed

    def loop(
        design: tuple[np.ndarray, ...],
        response: tuple[np.ndarray, ...],
        coefficients: np.ndarray,
        totals: np.ndarray,
        gradients: np.ndarray,
        tile: np.ndarray,
    ) -> None:
        (dense, codes, values), size = design, coefficients.shape[1]
        width = dense.shape[1]
        for top in range(0, len(dense), TILE_ROWS):
            rows = min(TILE_ROWS, len(dense) - top)
            for block in range(len(coefficients)):
                for row in range(rows):
                    store(tile, row * WIDTH, fill(0.0))
                add_predictors(design, top, rows, coefficients[block], tile)
                eta, given = (tile, 0, WIDTH), (coefficients, gradients, (block + 1) * size, WIDTH)
                total = tile_sum(
                    function,
                    sign,
                    with_gradient,
                    weighted,
                    count,
                    indexed,
                    response,
                    top,
                    rows,
                    eta,
                    given,
                )
                store(totals, block * WIDTH, load(totals, block * WIDTH) + total)
                if with_gradient:
                    slopes = gradients[block]
                    _add_product(dense, (top * width, 1, width), (width, rows), tile, slopes)
                    _add_coded_transposed_product(codes, values, top, rows, width, tile, slopes)

    # Loops with one name would share a cache index, which parallel processes can corrupt.
    loop.__qualname__ = f"{kind.name}{'_gradient' * with_gradient}{'_weighted' * weighted}"
    return compile_loop(loop, kind.file.parent)
