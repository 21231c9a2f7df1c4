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
    """With `knots`, h is the process as far as its values at those determine it.

    Rows with `weights` count as that many.
    """

    points: np.ndarray
    knots: np.ndarray | None = None
    weights: np.ndarray | None = None

    @functools.cached_property
    def squares(self) -> np.ndarray:
        """The squared distances between all rows."""
        squares = squared_distances(self.points, self.points)
        np.fill_diagonal(squares, 0)
        return squares

    @functools.cached_property
    def places(self) -> np.ndarray | None:
        """Each row's number among the distinct points; None if no two rows share one."""
        numbers = np.unique(self.points, axis=0, return_inverse=True)[1].ravel()
        return numbers if numbers.max() + 1 < len(numbers) else None

    @functools.cached_property
    def gaps(self) -> tuple[np.ndarray, float]:
        """Rows' distances to their nearest distinct row, and the largest distance."""
        points, nearest, largest = self.points, [], 0.0
        probes = self._probes()[0]
        for block in slices(len(probes), max(1, _VALUES_PER_BLOCK // len(points))):
            if self.knots is None:
                squares = self.squares[block]
            else:
                squares = squared_distances(probes[block], points)
            largest = max(largest, squares.max())
            distinct = squares > _SAME_ROW * largest
            nearest.append(squares.min(axis=1, where=distinct, initial=largest))
        return np.sqrt(np.concatenate(nearest)), math.sqrt(largest)

    @property
    def usual_gap(self) -> float:
        """The median distance to the nearest distinct row."""
        nearest, weights = self.gaps[0], self._probes()[1]
        if weights is None:
            return float(np.median(nearest))
        order = np.argsort(nearest)
        ends = np.cumsum(weights[order])
        middles = [np.searchsorted(ends, ends[-1] / 2, side) for side in ("left", "right")]
        return float(nearest[order[middles]].mean())

    @functools.cached_property
    def resolution(self) -> float:
        """Below this phi, h would vanish between the knots, and so pass for no effect at all."""
        if self.knots is None:
            return 0.0
        probes, weights = self._probes()
        squares = squared_distances(probes, self.knots).min(axis=1)
        return _REACH * math.sqrt(np.average(squares, weights=weights))

    def _probes(self) -> tuple[np.ndarray, np.ndarray | None]:
        """The rows and weights; or an even sample, from the most outlying to the most central."""
        points, weights = self.points, self.weights
        if len(points) <= MOST_DENSE_ROWS:
            return points, weights
        order = np.argsort(-np.square(points - np.average(points, 0, weights)).sum(axis=1))
        ends = np.arange(len(points)) + 1 if weights is None else np.cumsum(weights[order])
        places = np.searchsorted(ends[:-1], np.linspace(0, ends[-1] - 1, _PROBES), "right")
        return points[order[places]], None
