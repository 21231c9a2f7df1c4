"""The fused loop: linear predictor, likelihood and gradient for a tile of rows at a time."""

import functools
from collections.abc import Callable

import numpy as np

from covey.compiled import maths
from covey.compiled.building import compile_loop, inlined, source_checksum
from covey.compiled.rows import ROWS
from covey.compiled.simd import WIDTH, fill, load, load_one, store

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
def _add_sparse_product(
    values: np.ndarray,
    starts: np.ndarray,
    columns: np.ndarray,
    vectors: np.ndarray,
    out: np.ndarray,
) -> None:
    for row in range(len(starts) - 1):
        total = load(out, row * WIDTH)
        for entry in range(starts[row], starts[row + 1]):
            total = total + load(vectors, columns[entry] * WIDTH) * load_one(values, entry)
        store(out, row * WIDTH, total)


@inlined
def _add_sparse_transposed_product(
    values: np.ndarray,
    starts: np.ndarray,
    columns: np.ndarray,
    vectors: np.ndarray,
    out: np.ndarray,
) -> None:
    for row in range(len(starts) - 1):
        vector = load(vectors, row * WIDTH)
        for entry in range(starts[row], starts[row + 1]):
            place = columns[entry] * WIDTH
            store(out, place, load(out, place) + vector * load_one(values, entry))


@functools.cache
def likelihood_loop(kind: str, with_gradient: bool, sparse: bool) -> Callable[..., None]:
    """The loop for one entry of `ROWS`, compiled when it is first called.

    It takes the design (n * p, flat; or, if `sparse`, the values, row starts and columns of its
    compressed rows), each row's shift of the linear predictor and two response numbers (n each),
    and the coefficients of blocks of WIDTH particles (blocks, p * WIDTH). It
    adds to `values` (blocks, WIDTH) and, if asked for, `gradients` (blocks, p * WIDTH).
    """
    row_likelihood, factor_sign = ROWS[kind]
    checksum = source_checksum()

    def loop(
        design: np.ndarray,
        starts: np.ndarray,
        columns: np.ndarray,
        shift: np.ndarray,
        first: np.ndarray,
        second: np.ndarray,
        coefficients: np.ndarray,
        values: np.ndarray,
        gradients: np.ndarray,
        tile: np.ndarray,
    ) -> None:
        _ = checksum
        width = coefficients.shape[1] // WIDTH
        for top in range(0, len(shift), TILE_ROWS):
            rows = min(TILE_ROWS, len(shift) - top)
            for block in range(len(coefficients)):
                for row in range(rows):
                    store(tile, row * WIDTH, load_one(shift, top + row))
                if sparse:
                    _add_sparse_product(
                        design, starts[top : top + rows + 1], columns, coefficients[block], tile
                    )
                else:
                    _add_product(
                        design, (top * width, width, 1), (rows, width), coefficients[block], tile
                    )
                total, product = fill(0.0), fill(1.0)
                for row in range(rows):
                    value, factor, slope = row_likelihood(
                        load(tile, row * WIDTH),
                        load_one(first, top + row),
                        load_one(second, top + row),
                    )
                    total, product = total + value, product * factor
                    if with_gradient:
                        store(tile, row * WIDTH, slope)
                if factor_sign:
                    total = total + factor_sign * maths.log(product)
                store(values, block * WIDTH, load(values, block * WIDTH) + total)
                if with_gradient and sparse:
                    _add_sparse_transposed_product(
                        design, starts[top : top + rows + 1], columns, tile, gradients[block]
                    )
                elif with_gradient:
                    _add_product(
                        design, (top * width, 1, width), (width, rows), tile, gradients[block]
                    )

    # Loops with one name would share a cache index, which parallel processes can corrupt.
    loop.__qualname__ = f"{kind}_{'gradient' if with_gradient else 'value'}{'_sparse' * sparse}"
    return compile_loop(loop)
