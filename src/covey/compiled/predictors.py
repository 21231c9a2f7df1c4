"""The likelihood from ready-made linear predictors, for designs so wide that BLAS makes those."""

import functools
from collections.abc import Callable

import numpy as np

from covey.compiled import maths
from covey.compiled.building import compile_loop
from covey.compiled.likelihood import TILE_ROWS, add_extra_slopes
from covey.compiled.rows import RowLikelihood
from covey.compiled.simd import WIDTH, fill, load, load_one, load_several, store


@functools.cache
def predictor_loop(kind: RowLikelihood) -> Callable[..., None]:
    """The loop adds to `values` (particles), and turns `eta` (rows * particles) into slopes.

    It adds to `extra_slopes` too, which like `extras` is (any, particles). The number of
    particles is a multiple of WIDTH.
    """
    row_likelihood, factor_sign, count = kind.function, kind.factor_sign, kind.extras

    def loop(
        eta: np.ndarray,
        shift: np.ndarray,
        first: np.ndarray,
        second: np.ndarray,
        extras: np.ndarray,
        values: np.ndarray,
        extra_slopes: np.ndarray,
    ) -> None:
        for top in range(0, len(shift), TILE_ROWS):
            for lane in range(0, len(values), WIDTH):
                total, product = load(values, lane), fill(1.0)
                parameters = load_several(extras, lane, len(values), count)
                for row in range(top, min(top + TILE_ROWS, len(shift))):
                    place = row * len(values) + lane
                    own = load(eta, place) + load_one(shift, row)
                    found = row_likelihood(
                        own, load_one(first, row), load_one(second, row), *parameters
                    )
                    total, product = total + found[0], product * found[1]
                    store(eta, place, found[2])
                    add_extra_slopes(found, extra_slopes, lane, len(values))
                store(values, lane, total + factor_sign * maths.log(product))

    loop.__qualname__ = f"{kind.name}_from_predictors"
    return compile_loop(loop, kind.file.parent)
