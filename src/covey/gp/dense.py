"""Dense matrices: their limit, distances, the Gaussian kernel of those, and a root."""

import numpy as np
from scipy import linalg

MOST_DENSE_ROWS = 5_000
# Smaller correlations are as good as zero, and would reach the subnormal numbers that slow LAPACK.
_LEAST_LOG_CORRELATION = -60.0
# A point whose variance given the others is below this adds only rounding error.
REDUNDANT = 1e-10


def check_dense_size(rows: int, advice: str) -> None:
    if rows > MOST_DENSE_ROWS:
        raise ValueError(
            f"{rows:,} rows are past the limit of {MOST_DENSE_ROWS:,} for a dense Gaussian "
            f"process, whose memory grows as their square. {advice}"
        )


def squared_distances(points: np.ndarray, others: np.ndarray) -> np.ndarray:
    """(points, others). Centring first keeps a far origin from costing accuracy."""
    centre = others.mean(axis=0)
    left, right = points - centre, others - centre
    squares = left @ (-2 * right.T)
    squares += np.einsum("ij,ij->i", left, left)[:, None]
    squares += np.einsum("ij,ij->i", right, right)
    return np.maximum(squares, 0, out=squares)


def correlations(squares: np.ndarray, rate: float) -> np.ndarray:
    """exp(-rate * squares)."""
    logs = squares * -rate
    return np.exp(np.maximum(logs, _LEAST_LOG_CORRELATION, out=logs), out=logs)


def root_of(covariance: np.ndarray, redundant: float = REDUNDANT) -> np.ndarray:
    """R with R R' equal to a covariance that may be singular: (points, rank)."""
    tolerance = redundant * max(covariance.diagonal().max(), 1e-300)
    factor, pivots, rank, _ = linalg.lapack.dpstrf(covariance, tol=tolerance, lower=1)
    return np.tril(factor[:, :rank])[np.argsort(pivots)]
