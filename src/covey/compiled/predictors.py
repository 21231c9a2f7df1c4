"""The likelihood from ready-made linear predictors, for designs so wide that BLAS makes those."""

import functools

import numpy as np

from covey.compiled.building import Loop, compile_loop
from covey.compiled.likelihood import TILE_ROWS, tile_sum
from covey.compiled.rows import RowLikelihood
from covey.compiled.simd import WIDTH, load, store


@functools.cache
def predictor_loop(kind: RowLikelihood, weighted: bool) -> Loop:
    """The loop adds to `values` (particles), and turns `eta` (rows, particles) into slopes.

    It adds to `extra_slopes` too, which like `extras` is (any, particles). The number of
    particles is a multiple of WIDTH.
    """
    function, sign, count, indexed = kind.function, kind.factor_sign, kind.extras, kind.is_indexed

    def loop(
        eta: np.ndarray,
        response: tuple[np.ndarray, ...],
        extras: np.ndarray,
        values: np.ndarray,
        extra_slopes: np.ndarray,
    ) -> None:
        size = len(values)
        for top in range(0, len(eta), TILE_ROWS):
            rows = min(TILE_ROWS, len(eta) - top)
            for lane in range(0, size, WIDTH):
                tile = (eta, top * size + lane, size)
                given = (extras, extra_slopes, extras.size + lane, size)
                total = tile_sum(
                    function, sign, True, weighted, count, indexed, response, top, rows, tile, given
                )
                store(values, lane, load(values, lane) + total)

    loop.__qualname__ = f"{kind.name}_from_predictors{'_weighted' * weighted}"
    return compile_loop(loop, kind.file.parent)
