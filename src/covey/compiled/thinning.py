"""The correction of the `thinning` move, over a few rows that a block of particles shares."""

import functools

import numpy as np

from covey.compiled import maths
from covey.compiled.building import Loop, compile_loop
from covey.compiled.likelihood import TILE_ROWS, add_predictors, row_value
from covey.compiled.rows import RowLikelihood
from covey.compiled.simd import WIDTH, any_less, fill, if_less, load, load_one, negative_size, store

# As a share of a row's log likelihood, what rounding may add to its remainder.
_ROUNDING = 1e-11
# Rates are this much over their bounds, so no factor is so small that a tile's product underflows.
MARGIN = 1.001


@functools.cache
def thinning_loop(kind: RowLikelihood) -> Loop:
    """The loop for one kind of row. docs/thinning.md has the method.

    `design` and `response` are the visited rows', whose shifts hold the mode's linear predictor.
    `rows` has each one's tilt and curvature, its weight over its rate and WIDTH uniform numbers;
    and where each group's rows start. For each group of particles, and then for each step of its
    proposals, `changes` has a block of the coefficients less the mode's. The log of each one's
    product of factors is added to `totals`, which like `precisions` is (groups, steps, WIDTH).
    `broken` gets one more than the index of a row that broke its bound.
    """
    row_likelihood, factor_sign = kind.function, kind.factor_sign

    def loop(
        design: tuple[np.ndarray, ...],
        response: tuple[np.ndarray, ...],
        rows: tuple[np.ndarray, ...],
        changes: np.ndarray,
        precisions: np.ndarray,
        totals: np.ndarray,
        broken: np.ndarray,
        scratch: np.ndarray,
    ) -> None:
        (shift, first, second, _), (tilts, curvatures, scales, uniforms, starts) = response, rows
        tile, kept, levels, slopes = scratch[0], scratch[1], scratch[2], scratch[3]
        steps = totals.shape[1]
        for group in range(len(totals)):
            for top in range(starts[group], starts[group + 1], TILE_ROWS):
                count = min(TILE_ROWS, starts[group + 1] - top)
                for row in range(top, top + count):
                    found = row_likelihood(
                        load_one(shift, row), load_one(first, row), load_one(second, row)
                    )
                    level = row_value(found, factor_sign)
                    store(levels, (row - top) * WIDTH, level)
                    store(slopes, (row - top) * WIDTH, found[2] + load_one(tilts, row))
                for block in range(group * steps, (group + 1) * steps):
                    for row in range(count):
                        store(tile, row * WIDTH, fill(0.0))
                    add_predictors(design, top, count, changes[block], tile)
                    precision, product = load(precisions, block * WIDTH), fill(1.0)
                    for row in range(top, top + count):
                        at, eta = (row - top) * WIDTH, load_one(shift, row)
                        change, level, slope = load(tile, at), load(levels, at), load(slopes, at)
                        found = row_likelihood(
                            eta + change, load_one(first, row), load_one(second, row)
                        )
                        value = row_value(found, factor_sign)
                        quadratic = change * (slope - 0.5 * load_one(curvatures, row) * change)
                        scale = precision * load_one(scales, row)
                        share = scale * ((value - level) - quadratic)
                        if any_less(negative_size(share), -1 / MARGIN):
                            size = 1.0 - negative_size(level) - negative_size(slope)
                            size = (size + load_one(curvatures, row)) * (1.0 - negative_size(eta))
                            if any_less(
                                negative_size(share), -1 / MARGIN - _ROUNDING * size * scale
                            ):
                                broken[0] = row + 1
                            share = if_less(share, -1 / MARGIN, -1 / MARGIN, share)
                            share = if_less(1 / MARGIN, share, 1 / MARGIN, share)
                        if block == group * steps:
                            is_kept = if_less(
                                2.0 * load(uniforms, row * WIDTH), 1.0 + share, 1.0, 0.0
                            )
                            store(kept, at, is_kept)
                        product = product + product * (load(kept, at) * share)
                    store(totals, block * WIDTH, load(totals, block * WIDTH) + maths.log(product))

    loop.__qualname__ = f"{kind.name}_thinning"
    return compile_loop(loop, kind.file.parent)
