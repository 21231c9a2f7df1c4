"""Piecewise quadratic maps, one for each of the first columns of some points."""

import numpy as np

from covey.compiled.building import compile_loop


@compile_loop
def warp_columns(
    points: np.ndarray, nodes: np.ndarray, values: np.ndarray, slopes: np.ndarray, out: np.ndarray
) -> None:
    """In place. `out` gets each one's slope, and the slope of that: (2, points, maps)."""
    first, step, last = nodes[0], nodes[1] - nodes[0], len(nodes) - 1
    for point in range(len(points)):
        for column in range(len(values)):
            standard = points[point, column]
            place = (standard - first) / step
            place = min(place, last) if place > 0 else 0.0
            below = np.uintp(min(int(place), last - 1))
            low, part = slopes[column, below], place - below
            rise = slopes[column, below + np.uintp(1)] - low
            slope, inside = (
                low + part * rise,
                values[column, below] + part * step * (low + part * rise / 2),
            )
            points[point, column] = inside + (standard - (first + place * step)) * slope
            out[0, point, column] = slope
            out[1, point, column] = rise / step * (0 < place < last)
