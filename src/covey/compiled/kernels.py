"""The Gaussian kernel with a rate for each dimension, between many points and some centres."""

import numpy as np

from covey.compiled import maths
from covey.compiled.building import compile_loop, inlined
from covey.compiled.simd import WIDTH, fill, if_less, load, store

# Smaller correlations would reach the subnormal numbers that slow BLAS.
_LEAST_LOG = -60.0


def padded(values: np.ndarray) -> np.ndarray:
    """A copy whose last axis is filled out with zeros to a multiple of WIDTH."""
    wider = np.zeros((*values.shape[:-1], values.shape[-1] + -values.shape[-1] % WIDTH))
    wider[..., : values.shape[-1]] = values
    return wider


@inlined
def fill_kernel(
    points: np.ndarray, factors: np.ndarray, centres: np.ndarray, rates: np.ndarray, out: np.ndarray
) -> None:
    """out[c, i] = factors[i] * exp(-sum of rates * (points[:, i] - centres[c])^2), all padded."""
    active, count = np.empty(len(rates), dtype=np.intp), 0
    for dimension in range(len(rates)):
        active[count] = dimension
        count += rates[dimension] > 0
    length = points.shape[1]
    for centre in range(len(centres)):
        for start in range(0, length, WIDTH):
            total = fill(0.0)
            for place in range(count):
                dimension = active[place]
                gap = load(points, dimension * length + start) - centres[centre, dimension]
                total = total - rates[dimension] * gap * gap
            total = if_less(total, _LEAST_LOG, _LEAST_LOG, total)
            store(out, centre * length + start, maths.exp_of_negative(total) * load(factors, start))


_fill_kernel = compile_loop(fill_kernel)


def kernel(
    centres: np.ndarray, points: np.ndarray, rates: np.ndarray, factors: np.ndarray | None = None
) -> np.ndarray:
    """(centres, points), each given by rows, with each point's column multiplied by its factor."""
    columns = padded(points.T)
    out = np.empty((len(centres), columns.shape[1]))
    scales = np.ones(columns.shape[1]) if factors is None else padded(factors)
    _fill_kernel(columns, scales, np.array(centres, order="C"), np.array(rates), out)
    return out[:, : len(points)]
