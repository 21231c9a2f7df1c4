"""A pivoted Cholesky factor of the Gaussian kernel, which makes only the columns that it needs.

The kernel is `features.T @ features` plus a positive semi-definite remainder, whose diagonal is
`left`. Pivots come a batch at a time, so that nearly all the work is in matrix products.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from covey.compiled.kernels import kernel

# What is left of a variance below this is rounding.
ROUNDING = 1e-13
_CANDIDATES, _MOST_IN_BATCH = 96, 48
# A batch ends once its candidates' variances have fallen this far, since others' have not.
_FALL = 1e-4


@dataclass(frozen=True)
class Pivoted:
    """`features` is (pivots, points). Its columns at the `pivots` make an upper triangle."""

    pivots: np.ndarray
    features: np.ndarray
    left: np.ndarray

    @classmethod
    def after(cls, features: np.ndarray) -> "Pivoted":
        """With no pivots of its own, but these features from elsewhere."""
        left = np.maximum(1 - np.einsum("ij,ij->j", features, features), 0)
        return cls(np.zeros(0, dtype=np.intp), features, left)

    def spread(self, scales: np.ndarray) -> float:
        """The most that the remainder's sd can be, for a sum of the points with these factors."""
        return float(np.abs(scales) @ np.sqrt(self.left))


def pivoted(
    points: np.ndarray,
    rates: np.ndarray,
    scales: np.ndarray,
    spread: float,
    most: int,
    start: Pivoted | None = None,
    gives_up: bool = False,
) -> Pivoted:
    """Until its `spread` under the `scales` is as small as asked, or it has the `most` features.

    If it `gives_up`, it stops as soon as its progress shows that those would be too few.
    """
    points, rates = points[:, rates > 0], rates[rates > 0]
    start = start or Pivoted.after(np.zeros((0, len(points))))
    pivots, left, rank = [start.pivots], start.left.copy(), len(start.features)
    # Pages that are never written cost nothing.
    features, before = np.empty((max(most, rank), len(points))), math.inf
    features[:rank], added = start.features, 0
    while rank < most and (now := (shares := np.cumsum(scales * np.sqrt(left)))[-1]) > spread:
        # Progress only slows, so this rank is an underestimate.
        if gives_up and added * math.log(now / spread) > (most - rank) * math.log(before / now) > 0:
            break
        places = np.searchsorted(shares, (np.arange(_CANDIDATES) + 0.5) * (now / _CANDIDATES))
        rows = np.unique(np.append(places, (scales**2 * left).argmax()))
        known = features[:rank, rows]
        among = kernel(points[rows], points[rows], rates) - known.T @ known
        if (largest := among.diagonal().max()) <= ROUNDING:
            break
        # Nor does the last batch go much further than it must.
        tolerance = max(largest * max(_FALL, 0.02 * (spread / now) ** 2), ROUNDING)
        root, order, added, _ = linalg.lapack.dpstrf(among, tol=tolerance, lower=1)
        added, before = min(added, _MOST_IN_BATCH, most - rank), now
        order, new = order[:added] - 1, features[rank : rank + added]
        np.matmul(known[:, order].T, features[:rank], out=new)
        np.subtract(kernel(points[rows[order]], points, rates), new, out=new)
        linalg.blas.dtrsm(
            1.0, root[:added, :added], new.T, side=1, lower=1, trans_a=1, overwrite_b=1
        )
        left = np.maximum(left - np.einsum("ij,ij->j", new, new), 0)
        left[rows[order]], rank = 0, rank + added
        pivots.append(rows[order])
    return Pivoted(np.concatenate(pivots), features[:rank], left)
