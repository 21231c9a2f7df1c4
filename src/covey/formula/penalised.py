"""A natural cubic spline's bends, in a basis where its penalty is a sum of squares.

A spline with many knots is cut down to its principal components over the distinct values. That is
all but mgcv's default thin plate spline, which puts its freedom where the penalty would use it.
With only k knots, at quantiles, it is exactly mgcv's "cr", which is stiff in a long tail.
"""

from typing import NamedTuple

import numpy as np

from covey.runtime.workers import row_blocks

# Values that are closer than this share of the range differ only by rounding.
_ROUNDING = 1e-12
_SPARE_KNOTS = 50


class PenalisedSpline(NamedTuple):
    """Each column's `heights` and second derivatives at the knots, were their range 1.

    Any combination's integrated squared second derivative is in proportion to the sum of its
    squared coefficients.
    """

    knots: np.ndarray
    heights: np.ndarray
    bends: np.ndarray

    @classmethod
    def of(cls, label: str, x: np.ndarray, k: int, at_quantiles: bool) -> "PenalisedSpline":
        """With k - 2 columns, or fewer if `x` has fewer than k distinct values."""
        points = _distinct(label, x)
        ranks, most = np.linspace(0, 1, len(points)), k if at_quantiles else 2 * k + _SPARE_KNOTS
        # Half by rank and half by distance, so that neither a crowd nor a tail goes short.
        places = ranks if at_quantiles else (ranks + (points - points[0]) / np.ptp(points)) / 2
        knots = (
            points if len(points) <= most else np.interp(np.linspace(0, 1, most), places, points)
        )
        gaps = np.diff(knots) / np.ptp(knots)
        # The second derivative is linear between knots, so this form in it is the exact penalty.
        beside = np.diag(gaps[1:-1] / 6, 1)
        root = np.linalg.cholesky(np.diag(gaps[:-1] + gaps[1:]) / 3 + beside + beside.T)
        bends, heights = np.zeros((2, len(knots), len(knots) - 2))
        bends[1:-1] = np.linalg.inv(root).T
        # The penalty's matrix takes the bends to the changes in slope from one chord to the next.
        heights[2:] = np.cumsum(gaps[1:, None] * np.cumsum(root, axis=0), axis=0)
        spline = cls(knots, heights, bends)
        return spline if len(knots) <= k else spline._principal(points, k - 2)

    def standardised(self, x: np.ndarray, shares: np.ndarray) -> "PenalisedSpline":
        """In sums over `x` by its `shares`: orthogonal to a line, with squares that add up to 1."""
        points, places = np.unique(x, return_inverse=True)
        columns, shares = self.at(points), np.bincount(places, shares)
        heights = self.heights - self._remove_line(columns, points, shares)
        size = np.sqrt(np.einsum("i,ij,ij", shares, columns, columns))
        return self._replace(heights=heights / size, bends=self.bends / size)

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

    def _principal(self, points: np.ndarray, count: int) -> "PenalisedSpline":
        """The combinations that vary most about a line. A point counts at the knots beside it."""
        size, heights = len(self.knots), self.heights.copy()
        places = np.interp(points, self.knots, np.arange(size))
        left = np.minimum(places.astype(np.intp), size - 2)
        along = places - left
        shares = np.bincount(left, 1 - along, size) + np.bincount(left + 1, along, size)
        self._remove_line(heights, self.knots, shares)
        turn = np.linalg.svd(np.sqrt(shares)[:, None] * heights, full_matrices=False)[2][:count].T
        turn *= np.where(heights[0] @ turn < 0, -1, 1)  # Rounding would choose the signs.
        return self._replace(heights=heights @ turn, bends=self.bends @ turn)

    def _remove_line(self, columns: np.ndarray, x: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """Takes each column's least squares line from it, and gives those lines at the knots."""
        centre, lines = shares @ x / shares.sum(), np.zeros(self.heights.shape)
        for power in (0, 1):
            term, at_knots = (((own - centre) / np.ptp(x)) ** power for own in (x, self.knots))
            slopes = (shares * term) @ columns / (shares @ term**2)
            columns -= np.outer(term, slopes)
            lines += np.outer(at_knots, slopes)
        return lines


def _distinct(label: str, x: np.ndarray) -> np.ndarray:
    points = np.unique(x)
    if len(points):
        points = points[np.diff(points, prepend=-np.inf) > _ROUNDING * np.ptp(points)]
    if len(points) < 3:
        raise ValueError(
            f"{label} needs at least 3 distinct values to bend, but has {len(points)}. "
            "Write a plain term in its place."
        )
    return points
