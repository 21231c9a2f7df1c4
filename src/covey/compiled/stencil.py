"""A compiled row's slopes, and their differences, which are its second derivatives."""

import functools
from typing import Any

import numpy as np

from covey.compiled.building import Loop, compile_loop
from covey.compiled.rows import PackedRows, RowLikelihood
from covey.compiled.simd import WIDTH, load, load_one, load_several, store

# For eta and each extra, its steps in the lanes: none, and then up and down in each in turn.
_STENCIL = np.array([np.eye(WIDTH)[2 * at + 1] - np.eye(WIDTH)[2 * at + 2] for at in range(3)])


def row_derivatives(
    rows: PackedRows, extras: np.ndarray, steps: np.ndarray, extra_steps: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Unweighted, at an eta of 0, in eta and the row's own extras: (rows, any), (rows, any, any).

    The second are downward curvatures, over each row's step in eta and each extra's step.
    """
    size, count = 1 + rows.likelihood.extras, len(rows.shift)
    stencil = _STENCIL[1 + np.arange(len(extras)) % (size - 1)]
    spread, slopes = extras[:, None] + extra_steps[:, None] * stencil, np.empty((count, size))
    curvatures, scratch = np.empty((count, size, size)), np.empty(WIDTH)
    arrays = rows.of_block(slice(None)), (steps, extra_steps, _STENCIL[0].copy()), spread
    _stencil_loop(rows.likelihood)(*arrays, slopes, curvatures, scratch)
    return slopes, curvatures


@functools.cache
def _stencil_loop(kind: RowLikelihood) -> Loop:
    row_likelihood, count, is_indexed = kind.function, kind.extras, kind.is_indexed

    def loop(
        response: Any, given: Any, extras: np.ndarray, slopes: Any, curvatures: Any, lanes: Any
    ) -> None:
        (shift, first, second, _), (steps, extra_steps, stencil) = response, given
        for row in range(len(shift)):
            place = len(extras) + (int(first[row]) if is_indexed else -count)
            eta = load_one(shift, row) + load(stencil, 0) * load_one(steps, row)
            own = load_several(extras, place * WIDTH, WIDTH, count)
            found = row_likelihood(eta, load_one(first, row), load_one(second, row), *own)
            for one in range(count + 1):
                store(lanes, 0, found[2 + one])
                slopes[row, one] = lanes[0]
                for other in range(one + 1):
                    step = extra_steps[place + other - 1] if other else steps[row]
                    fall = (lanes[2 * other + 2] - lanes[2 * other + 1]) / (2 * step)
                    curvatures[row, one, other] = curvatures[row, other, one] = fall

    loop.__qualname__ = f"{kind.name}_stencil"
    return compile_loop(loop, kind.file.parent)
