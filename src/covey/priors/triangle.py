"""The R of the design's QR, found block by block."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from covey.runtime.workers import Workers, row_blocks

# A residual this much smaller than its column is rounding error.
_COLLINEAR = 1e-12
# Above this reciprocal condition, the Cholesky factor of X'X is an accurate R, and far quicker.
_WELL_CONDITIONED = 1e-4
_RESIDUAL_ROUNDING = 100 * np.finfo(float).eps


@dataclass(frozen=True)
class Triangle:
    """X = Q R. `factor` is R, (rank, columns), with a row for each independent column in `pivots`.

    `ones` is Q'1 and `response` is Q'y. `residual` is the norm of what X leaves of y.
    """

    rows: int
    factor: np.ndarray
    pivots: np.ndarray
    ones: np.ndarray
    response: np.ndarray
    residual: float

    def solve(self, projection: np.ndarray) -> np.ndarray:
        """Least-squares coefficients, zero for columns that depend on earlier ones."""
        coefficients = np.zeros(self.factor.shape[1])
        coefficients[self.pivots] = linalg.solve_triangular(self.factor[:, self.pivots], projection)
        return coefficients

    @property
    def fits_exactly(self) -> bool:
        """Whether the residual is rounding error, though there are rows to spare."""
        size = np.abs(self.solve(self.response)) @ np.linalg.norm(self.factor, axis=0)
        return self.rows > len(self.pivots) and self.residual <= _RESIDUAL_ROUNDING * size

    def units(self, steps: np.ndarray) -> np.ndarray:
        """Each column's step if it has one; or the size of its residual; or else its own spread."""
        size = np.linalg.norm(self.factor, axis=0) / math.sqrt(self.rows)
        spread = np.sqrt(np.maximum(size**2 - (self.ones @ self.factor / self.rows) ** 2, 0))
        units = np.where(spread > 1e-6 * size, spread, np.where(size > 0, size, 1.0))
        residuals = self.factor[np.arange(len(self.pivots)), self.pivots]
        units[self.pivots] = np.abs(residuals) / math.sqrt(self.rows)
        return np.where(steps > 0, steps, units)


def triangle_of(
    matrix: np.ndarray, has_intercept: bool, response: np.ndarray | None, workers: Workers
) -> Triangle:
    """`has_intercept` says that the first column is all ones."""
    rows, width = matrix.shape
    extras = [] if response is None else [response]
    if not has_intercept:
        extras.append(np.ones(rows))
    whole = _by_gram(matrix, extras, workers)
    if whole is None:
        whole = _by_householder(matrix, extras, workers)
    whole, pivots = _echelon(whole, width)
    rank = len(pivots)
    projected = np.zeros(len(whole)) if response is None else whole[:, width]
    ones = whole[:rank, 0 if has_intercept else -1]
    residual = float(np.linalg.norm(projected[rank:]))
    return Triangle(rows, whole[:rank, :width], pivots, ones, projected[:rank], residual)


def upper_factor(matrix: np.ndarray) -> np.ndarray:
    return np.asarray(np.linalg.qr(matrix, mode="r"))


def _by_gram(matrix: np.ndarray, extras: list[np.ndarray], workers: Workers) -> np.ndarray | None:
    width = matrix.shape[1]

    def gram(rows: slice) -> np.ndarray:
        block, product = matrix[rows], np.zeros((width + len(extras),) * 2)
        product[:width, :width] = block.T @ block
        for at, extra in enumerate(extras, start=width):
            product[:width, at] = extra[rows] @ block
            product[width:, at] = [other[rows] @ extra[rows] for other in extras]
        return product

    total = sum(workers.map(gram, row_blocks(*matrix.shape)), np.zeros(1))
    sizes = np.sqrt(np.diag(total))
    if not (np.isfinite(total).all() and sizes.all()):
        return None
    factor, failed = linalg.lapack.dpotrf(total / np.outer(sizes, sizes))
    if failed or linalg.lapack.dtrcon(factor)[0] < _WELL_CONDITIONED / len(sizes) ** 0.5:
        return None
    return factor * sizes


def _by_householder(matrix: np.ndarray, extras: list[np.ndarray], workers: Workers) -> np.ndarray:
    def reduced(rows: slice) -> np.ndarray:
        return upper_factor(np.column_stack([matrix[rows], *(extra[rows] for extra in extras)]))

    # Merged in pairs, as in a tree, so that rounding error hardly grows with the number of rows.
    pending: list[np.ndarray] = []
    for count, part in enumerate(workers.map(reduced, row_blocks(*matrix.shape)), start=1):
        pending.append(part)
        for _ in range((count & -count).bit_length() - 1):
            pending.append(upper_factor(np.vstack([pending.pop(), pending.pop()])))
    return pending[0] if len(pending) == 1 else upper_factor(np.vstack(pending))


def _echelon(whole: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Rotate R so that each of the first `width` columns has a row only if it is independent."""
    sizes = np.linalg.norm(whole[:, :width], axis=0)
    if len(whole) >= width and (np.abs(np.diag(whole)[:width]) > _COLLINEAR * sizes).all():
        return whole, np.arange(width)
    whole, pivots = whole.copy(), list[int]()
    for column in range(width):
        rest = whole[len(pivots) : column + 1, column:]
        size = np.linalg.norm(rest[:, 0])
        if size <= _COLLINEAR * sizes[column]:
            rest[:, 0] = 0
            continue
        mirror = rest[:, 0].copy()
        mirror[0] += math.copysign(size, mirror[0])
        mirror /= np.linalg.norm(mirror)
        rest -= 2 * np.outer(mirror, mirror @ rest)
        rest[1:, 0] = 0
        pivots.append(column)
    return whole, np.array(pivots, dtype=int)
