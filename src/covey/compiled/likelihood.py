"""The fused loop: linear predictor, likelihood and gradient for a tile of rows at a time."""

import functools
from collections.abc import Callable

import numpy as np

from covey.compiled import maths
from covey.compiled.building import compile_loop, inlined
from covey.compiled.rows import Row, RowLikelihood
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
    codes: np.ndarray, values: np.ndarray, first: int, vectors: np.ndarray, out: np.ndarray
) -> None:
    """The coded columns' vectors start at the `first`."""
    for row in range(len(codes)):
        total = load(out, row * WIDTH)
        for entry in range(codes.shape[1]):
            total = total + load(vectors, (first + codes[row, entry]) * WIDTH) * values[row, entry]
        store(out, row * WIDTH, total)


@inlined
def _add_coded_transposed_product(
    codes: np.ndarray, values: np.ndarray, first: int, vectors: np.ndarray, out: np.ndarray
) -> None:
    for row in range(len(codes)):
        vector = load(vectors, row * WIDTH)
        for entry in range(codes.shape[1]):
            place = (first + codes[row, entry]) * WIDTH
            store(out, place, load(out, place) + vector * values[row, entry])


@inlined
def add_extra_slopes(found: Row, slopes: np.ndarray, start: int, stride: int) -> None:
    for extra in range(len(found) - 3):
        place = start + extra * stride
        store(slopes, place, load(slopes, place) + found[3 + extra])


@functools.cache
def likelihood_loop(kind: RowLikelihood, with_gradient: bool, coded: bool) -> Callable[..., None]:
    """The loop for one kind of row, compiled when it is first called.

    It takes a `DesignMatrix`'s three arrays, each row's shift of the linear predictor and two
    response numbers, and the coefficients `for_loops` of blocks of WIDTH particles (blocks,
    any * WIDTH), which end with any extras. It adds to `totals` (blocks, WIDTH) and, if asked for,
    their `gradients`.
    """
    row_likelihood, factor_sign, extras = kind.function, kind.factor_sign, kind.extras

    def loop(
        design: np.ndarray,
        codes: np.ndarray,
        values: np.ndarray,
        shift: np.ndarray,
        first: np.ndarray,
        second: np.ndarray,
        coefficients: np.ndarray,
        totals: np.ndarray,
        gradients: np.ndarray,
        tile: np.ndarray,
    ) -> None:
        width, first_extra = design.shape[1], coefficients.shape[1] - extras * WIDTH
        for top in range(0, len(shift), TILE_ROWS):
            rows = min(TILE_ROWS, len(shift) - top)
            part = slice(top, top + rows)
            for block in range(len(coefficients)):
                own = coefficients[block]
                for row in range(rows):
                    store(tile, row * WIDTH, load_one(shift, top + row))
                _add_product(design, (top * width, width, 1), (rows, width), own, tile)
                if coded:
                    _add_coded_product(codes[part], values[part], width, own, tile)
                total, product = fill(0.0), fill(1.0)
                parameters = load_several(own, first_extra, WIDTH, extras)
                for row in range(rows):
                    eta, at = load(tile, row * WIDTH), top + row
                    found = row_likelihood(
                        eta, load_one(first, at), load_one(second, at), *parameters
                    )
                    total, product = total + found[0], product * found[1]
                    if with_gradient:
                        store(tile, row * WIDTH, found[2])
                        add_extra_slopes(found, gradients, block * len(own) + first_extra, WIDTH)
                if factor_sign:
                    total = total + factor_sign * maths.log(product)
                store(totals, block * WIDTH, load(totals, block * WIDTH) + total)
                if with_gradient:
                    slopes = gradients[block]
                    _add_product(design, (top * width, 1, width), (width, rows), tile, slopes)
                    if coded:
                        _add_coded_transposed_product(
                            codes[part], values[part], width, tile, slopes
                        )

    # Loops with one name would share a cache index, which parallel processes can corrupt.
    loop.__qualname__ = f"{kind.name}{'_gradient' * with_gradient}{'_coded' * coded}"
    return compile_loop(loop, kind.file.parent)
