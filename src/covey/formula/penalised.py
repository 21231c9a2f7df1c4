"""A natural cubic spline's bends, in a basis where its penalty is a sum of squares.

The spline is that of Green and Silverman (1994, chapter 2), with knots where mgcv's "cr" has them.
"""

from typing import NamedTuple

import numpy as np

from covey.runtime.workers import row_blocks

# Values that are closer than this share of the range differ only by rounding.
_ROUNDING = 1e-12


class PenalisedSpline(NamedTuple):
    """Each column's `heights` and second derivatives at the knots, were their range 1.

    Any combination's integrated squared second derivative is in proportion to the sum of its
    squared coefficients.
    """

    knots: np.ndarray
    heights: np.ndarray
    bends: np.ndarray

    @classmethod
    def of(
        cls, label: str, x: np.ndarray, multiplier: np.ndarray, weights: np.ndarray, most_knots: int
    ) -> "PenalisedSpline":
        """Times `multiplier`, its columns are orthogonal to a line; their mean squares sum to 1."""
        points, places = np.unique(x, return_inverse=True)
        knots = _knots(label, points, most_knots)
        gaps = np.diff(knots) / (knots[-1] - knots[0])
        # The second derivative is linear between knots, so this form in it is the exact penalty.
        beside = np.diag(gaps[1:-1] / 6, 1)
        root = np.linalg.cholesky(np.diag(gaps[:-1] + gaps[1:]) / 3 + beside + beside.T)
        bends, heights = np.zeros((2, len(knots), len(knots) - 2))
        bends[1:-1] = np.linalg.inv(root).T
        # The penalty's matrix takes the bends to the changes in slope from one chord to the next.
        heights[2:] = np.cumsum(gaps[1:, None] * np.cumsum(root, axis=0), axis=0)

        shares = np.bincount(places, weights * multiplier**2) / weights.sum()
        columns, centre = cls(knots, heights, bends).at(points), shares @ points / shares.sum()
        line, at_knots = ((own - centre) / (knots[-1] - knots[0]) for own in (points, knots))
        for on_points, on_knots in ((np.ones(len(points)), np.ones(len(knots))), (line, at_knots)):
            slopes = (shares * on_points) @ columns / (shares @ on_points**2)
            columns -= np.outer(on_points, slopes)
            heights -= np.outer(on_knots, slopes)
        size = np.sqrt(np.einsum("i,ij,ij", shares, columns, columns))
        return cls(knots, heights / size, bends / size)

    def at(self, x: np.ndarray) -> np.ndarray:
        """Rows by columns. They are straight beyond the outer knots."""
        knots, found = self.knots, np.empty((len(x), self.heights.shape[1]))
        for rows in row_blocks(*found.shape):
            left = np.searchsorted(knots[1:-1], x[rows])
            gaps = (knots[left + 1] - knots[left])[:, None]
            along = (x[rows] - knots[left])[:, None] / gaps
            scale = np.square(gaps / (knots[-1] - knots[0])) / 6
            found[rows] = sum(
                share * self.heights[knot]
                + scale * (share.clip(0, 1) ** 3 - share) * self.bends[knot]
                for share, knot in ((1 - along, left), (along, left + 1))
            )
        return found


def _knots(label: str, points: np.ndarray, most: int) -> np.ndarray:
    """At quantiles of the distinct values, which `points` has in order."""
    if len(points):
        points = points[np.diff(points, prepend=-np.inf) > _ROUNDING * np.ptp(points)]
    if len(points) < 3:
        raise ValueError(
            f"{label} needs at least 3 distinct values to bend, but has {len(points)}. "
            "Write a plain term in its place."
        )
    ranks = np.linspace(0, len(points) - 1, min(most, len(points)))
    return np.interp(ranks, np.arange(len(points)), points)
