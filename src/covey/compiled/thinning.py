"""The accept step of the `thinning` move, which looks at a few rows drawn by their bounds."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from covey.compiled import maths
from covey.compiled.building import compile_loop, inlined
from covey.compiled.rows import RowLikelihood
from covey.compiled.simd import WIDTH, load, load_one, store

# As a share of a row's log likelihood, what rounding may add to its remainder.
_ROUNDING = 1e-11


@inlined
def _row_at(cumulative: np.ndarray, position: float) -> int:
    """A binary search with no branch to mispredict."""
    low, count = 0, len(cumulative)
    while count > 1:
        half = count >> 1
        low += half * (cumulative[np.uintp(low + half - 1)] <= position)
        count -= half
    return low


@functools.cache
def thinning_loop(kind: RowLikelihood) -> Callable[..., None]:
    """The loop for one kind of row. It offers each particle its proposals in turn.

    `rows` is the design's three arrays, the centre, and for each row its shift, two response
    numbers, its curvature (negative if the surrogate has it exactly) and the running total of the
    bounds. Coefficients are as `DesignMatrix.for_loops` gives them.
    `offers` has, for the particles and then their proposals: the coefficients less the centre, the
    precision, the size by which bounds are multiplied (infinite where they do not hold), the log
    weight under the surrogate, and the bar that the old weight must be under.
    `held` (steps, particles) gets the index of each particle's point. `row_counts` gets the number
    of rows looked at, and one more than the index of a row that broke its bound.
    """
    row_likelihood, factor_sign = kind.function, kind.factor_sign

    @inlined
    def rise(rows: Any, offers: Any, row: int, old: int, new: int, tile: np.ndarray) -> Any:
        """The change in a row's remainder, and how much of that may be rounding."""
        (design, codes, values), centre, shift, first, second, curvatures, _ = rows
        changes, precisions = offers[0], offers[1]
        eta, before, after = shift[row], 0.0, 0.0
        for column in range(design.shape[1]):
            eta += design[row, column] * centre[column]
            before += design[row, column] * changes[old, column]
            after += design[row, column] * changes[new, column]
        for entry in range(codes.shape[1]):
            place = np.uintp(design.shape[1] + codes[row, entry])
            eta += values[row, entry] * centre[place]
            before += values[row, entry] * changes[old, place]
            after += values[row, entry] * changes[new, place]
        tile[0], tile[1], tile[2] = eta, eta + before, eta + after
        value, factor, slope = row_likelihood(
            load(tile, 0), load_one(first, row), load_one(second, row)
        )
        store(tile, WIDTH, value + factor_sign * maths.log(factor))
        store(tile, 2 * WIDTH, slope)
        level, gradient, half_curvature = tile[WIDTH], tile[2 * WIDTH], 0.5 * curvatures[row]
        old_remainder = level + before * (gradient - half_curvature * before) - tile[WIDTH + 1]
        new_remainder = level + after * (gradient - half_curvature * after) - tile[WIDTH + 2]
        size = 1 + abs(level) + abs(gradient) + math.sqrt(half_curvature)
        rounding = _ROUNDING * size * (1 + abs(eta))
        change = precisions[new] * new_remainder - precisions[old] * old_remainder
        return change, rounding * (precisions[new] + precisions[old])

    def loop(
        rows: Any,
        offers: Any,
        rng: np.random.Generator,
        held: np.ndarray,
        row_counts: np.ndarray,
        tile: np.ndarray,
    ) -> None:
        curvatures, cumulative = rows[5], rows[6]
        sizes, weights, bars = offers[2], offers[3], offers[4]
        steps, particles = held.shape
        for particle in range(particles):
            old = particle
            for step in range(steps):
                new = (step + 1) * particles + particle
                accepted, size = bars[new] > weights[old], sizes[old] + sizes[new]
                whole_pass, total, position, row = size == math.inf, 0.0, 0.0, -1
                while accepted:
                    if whole_pass:
                        row += 1
                        if row == len(cumulative):
                            accepted = total < -math.log(1 - rng.random())
                            break
                        if curvatures[row] < 0:
                            continue
                    else:  # A Poisson process of rate `size` along the rows' bounds.
                        position -= math.log(1 - rng.random()) / size
                        if not position < cumulative[-1]:
                            break
                        row = _row_at(cumulative, position)
                    change, rounding = rise(rows, offers, row, old, new, tile)
                    total += change
                    row_counts[0] += 1
                    if not whole_pass:
                        bound = size * (cumulative[row] - (cumulative[row - 1] if row else 0.0))
                        if not abs(change) <= bound + rounding:
                            row_counts[1] = row + 1
                            return
                        accepted = rng.random() * bound >= change
                if accepted:
                    old = new
                held[step, particle] = old

    loop.__qualname__ = f"{kind.name}_thinning"
    return compile_loop(loop, kind.file.parent)
