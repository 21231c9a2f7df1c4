"""Where the rows lie: the distances that set phi's range, and the knots of a low-rank model."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from covey.gp.dense import MOST_DENSE_ROWS, squared_distances
from covey.runtime.workers import slices

# As a share of the largest squared distance, what rounding can leave between identical rows.
_SAME_ROW = 1e-13
# Past the dense limit, distances are measured from this many rows.
_PROBES = 1000
_VALUES_PER_BLOCK = 2**21
# At this multiple of its distance from a row, phi lets a knot explain half of the row's variance.
_REACH = 1.7


@dataclass(frozen=True)
class Locations:
    """With `knots`, h is the process as far as its values at those determine it."""

    points: np.ndarray
    knots: np.ndarray | None = None

    @functools.cached_property
    def squares(self) -> np.ndarray:
        """The squared distances between all rows."""
        squares = squared_distances(self.points, self.points)
        np.fill_diagonal(squares, 0)
        return squares

    @functools.cached_property
    def gaps(self) -> tuple[np.ndarray, float]:
        """Rows' distances to their nearest distinct row, and the largest distance."""
        points, nearest, largest = self.points, [], 0.0
        probes = self._probes()
        for block in slices(len(probes), max(1, _VALUES_PER_BLOCK // len(points))):
            if self.knots is None:
                squares = self.squares[block]
            else:
                squares = squared_distances(probes[block], points)
            largest = max(largest, squares.max())
            distinct = squares > _SAME_ROW * largest
            nearest.append(squares.min(axis=1, where=distinct, initial=largest))
        return np.sqrt(np.concatenate(nearest)), math.sqrt(largest)

    @functools.cached_property
    def resolution(self) -> float:
        """Below this phi, h would vanish between the knots, and so pass for no effect at all."""
        if self.knots is None:
            return 0.0
        return _REACH * math.sqrt(squared_distances(self._probes(), self.knots).min(axis=1).mean())

    def _probes(self) -> np.ndarray:
        """All the rows, or an even sample from the most outlying to the most central."""
        points = self.points
        if len(points) <= MOST_DENSE_ROWS:
            return points
        order = np.argsort(-np.square(points - points.mean(axis=0)).sum(axis=1))
        return points[order[np.linspace(0, len(points) - 1, _PROBES).astype(int)]]
