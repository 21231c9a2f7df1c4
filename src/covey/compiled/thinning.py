"""The correction of the `thinning` move, over a few rows that a block of particles shares."""

import functools
from typing import Any

import numpy as np

from covey.compiled import maths
from covey.compiled.building import Loop, compile_loop, inlined
from covey.compiled.likelihood import TILE_ROWS, add_predictors, row_value
from covey.compiled.rows import RowLikelihood
from covey.compiled.simd import (
    WIDTH,
    Vector,
    any_less,
    fill,
    if_less,
    load,
    load_one,
    load_several,
    negative_size,
    store,
)

# As a share of a row's log likelihood, what rounding may add to its remainder.
_ROUNDING = 1e-11
# Rates are this much over their bounds, so no factor is so small that a tile's product underflows.
MARGIN = 1.001


@inlined
def _quadratic(point: Any, mode: Any, slopes: Any, at: int, curvatures: Any, row: int) -> Vector:
    """A row's, in the tuple of its eta and extras. Their `slopes` are a tile apart."""
    total, size = fill(0.0), len(point)
    for one in range(size):
        slope = load(slopes, one * TILE_ROWS * WIDTH + at)
        for other in range(size):
            curvature = load_one(curvatures, (row * size + one) * size + other)
            slope = slope - 0.5 * curvature * (point[other] - mode[other])
        total = total + slope * (point[one] - mode[one])
    return total


@functools.cache
def thinning_loop(kind: RowLikelihood) -> Loop:
    """The loop for one kind of row. docs/thinning.md has the method.

    `design` and `response` are the visited rows', whose shifts hold the mode's linear predictor.
    `rows` has each one's tilt and curvatures, its weight over its rate and WIDTH uniform numbers;
    and where each group's rows start. For each group of particles, and then for each step of its
    proposals, `changes` has a block of the coefficients less the mode's, and then of any extras,
    which are a block `at_mode` there. The log of each one's
    product of factors is added to `totals`, which like `precisions` is (groups, steps, WIDTH).
    `broken` gets one more than the index of a row that broke its bound.
    """
    row_likelihood, factor_sign = kind.function, kind.factor_sign
    extras, is_indexed = kind.extras, kind.is_indexed

    def loop(
        design: tuple[np.ndarray, ...],
        response: tuple[np.ndarray, ...],
        rows: tuple[np.ndarray, ...],
        at_mode: np.ndarray,
        changes: np.ndarray,
        precisions: np.ndarray,
        totals: np.ndarray,
        broken: np.ndarray,
        scratch: np.ndarray,
    ) -> None:
        (shift, first, second, _), (tilts, curvatures, scales, uniforms, starts) = response, rows
        tile, kept, levels, slopes = scratch[0], scratch[1], scratch[2], scratch[3:]
        size = changes.shape[1]
        steps = totals.shape[1]
        for group in range(len(totals)):
            for top in range(starts[group], starts[group + 1], TILE_ROWS):
                count = min(TILE_ROWS, starts[group + 1] - top)
                for row in range(top, top + count):
                    back = WIDTH * (int(first[row]) if is_indexed else -extras)
                    mode = load_several(at_mode, len(at_mode) + back, WIDTH, extras)
                    a, b = load_one(first, row), load_one(second, row)
                    found = row_likelihood(load_one(shift, row), a, b, *mode)
                    level = row_value(found, factor_sign)
                    store(levels, (row - top) * WIDTH, level)
                    store(slopes, (row - top) * WIDTH, found[2] + load_one(tilts, row))
                    for extra in range(1, extras + 1):
                        store(slopes, (extra * TILE_ROWS + row - top) * WIDTH, found[2 + extra])
                for block in range(group * steps, (group + 1) * steps):
                    for row in range(count):
                        store(tile, row * WIDTH, fill(0.0))
                    add_predictors(design, top, count, changes[block], tile)
                    precision, product = load(precisions, block * WIDTH), fill(1.0)
                    for row in range(top, top + count):
                        at, eta = (row - top) * WIDTH, load_one(shift, row)
                        change, level, slope = load(tile, at), load(levels, at), load(slopes, at)
                        back = WIDTH * (int(first[row]) if is_indexed else -extras)
                        own = load_several(changes, (block + 1) * size + back, WIDTH, extras)
                        mode = load_several(at_mode, len(at_mode) + back, WIDTH, extras)
                        a, b = load_one(first, row), load_one(second, row)
                        value = row_value(row_likelihood(eta + change, a, b, *own), factor_sign)
                        ends = (change, *own), (fill(0.0), *mode)
                        quadratic = _quadratic(ends[0], ends[1], slopes, at, curvatures, row)
                        scale = precision * load_one(scales, row)
                        share = scale * ((value - level) - quadratic)
                        if any_less(negative_size(share), -1 / MARGIN):
                            terms = 1.0 - negative_size(level) - negative_size(slope)
                            terms = (terms + abs(curvatures[row, 0, 0])) * (
                                1.0 - negative_size(eta)
                            )
                            if any_less(
                                negative_size(share), -1 / MARGIN - _ROUNDING * terms * scale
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
