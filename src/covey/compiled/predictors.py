"""The likelihood from ready-made linear predictors, for designs so wide that BLAS makes those."""

import functools
from collections.abc import Callable

import numpy as np

from covey.compiled import maths
from covey.compiled.building import compile_loop
from covey.compiled.likelihood import TILE_ROWS
from covey.compiled.rows import RowLikelihood
from covey.compiled.simd import WIDTH, fill, load, load_one, store


@functools.cache
def predictor_loop(kind: RowLikelihood) -> Callable[..., None]:
    """The loop adds to `values` (particles), and turns `eta` (rows * particles) into slopes.

    The number of particles is a multiple of WIDTH.
    """
    row_likelihood, factor_sign = kind.function, kind.factor_sign

    def loop(
        eta: np.ndarray,
        shift: np.ndarray,
        first: np.ndarray,
        second: np.ndarray,
        values: np.ndarray,
    ) -> None:
        for top in range(0, len(shift), TILE_ROWS):
            for lane in range(0, len(values), WIDTH):
                total, product = load(values, lane), fill(1.0)
                for row in range(top, min(top + TILE_ROWS, len(shift))):
                    place = row * len(values) + lane
                    value, factor, slope = row_likelihood(
                        load(eta, place) + load_one(shift, row),
                        load_one(first, row),
                        load_one(second, row),
                    )
                    total, product = total + value, product * factor
                    store(eta, place, slope)
                store(values, lane, total + factor_sign * maths.log(product))

    loop.__qualname__ = f"{kind.name}_from_predictors"
    return compile_loop(loop, kind.file.parent)
