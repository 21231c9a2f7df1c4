"""The R of the design's QR, found block by block."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg

from covey.linalg.design_matrix import DesignMatrix, Whitening, squared_norms
from covey.runtime.workers import Workers, row_blocks

# A residual this much smaller than its column is rounding error.
_COLLINEAR = 1e-12
# Under this product of two columns' relative residuals, cancellation may explain the later one.
_MAY_CANCEL = 1e-9
# Above this reciprocal condition, the Cholesky factor of X'X is an accurate R, and far quicker.
_WELL_CONDITIONED = 1e-4
# Past this many multiplications, Householder's QR costs more than setting up a second pass.
_DEAR = 1e7
# From a Gram matrix, a residual under this cannot be told from none.
_SEEMS_COLLINEAR = 1e-5
_RESIDUAL_ROUNDING = 100 * np.finfo(float).eps

# A matrix, further columns, and any weights of their rows.
_Weighted = tuple[DesignMatrix, list[np.ndarray], np.ndarray | None]


@dataclass(frozen=True)
class QR:
    """X = Q R. `factor` is R, (rank, columns), with a row for each independent column in `pivots`.

    `ones` is Q'1 and `response` is Q'y. `residual` is the norm of what X leaves of y. If rows have
    weights, all of these are of the rows times their roots, and `rows` is the total weight.
    """

    rows: float
    factor: np.ndarray
    pivots: np.ndarray
    ones: np.ndarray
    response: np.ndarray
    residual: float

    def solve(self, projection: np.ndarray) -> np.ndarray:
        """Least-squares coefficients, zero for columns that depend on earlier ones."""
        coefficients = np.zeros((self.factor.shape[1], *projection.shape[1:]))
        if projection.size:
            square = self.factor[:, self.pivots]
            coefficients[self.pivots] = linalg.lapack.dtrtrs(square, projection)[0]
        return coefficients

    @property
    def fits_exactly(self) -> bool:
        """Whether the residual is rounding error, though there are rows to spare."""
        size = np.abs(self.solve(self.response)) @ np.linalg.norm(self.factor, axis=0)
        return self.rows > len(self.pivots) and self.residual <= _RESIDUAL_ROUNDING * size

    @functools.cached_property
    def sizes(self) -> np.ndarray:
        """Each column's root mean square, or 1 for a column of zeros."""
        sizes = np.linalg.norm(self.factor, axis=0) / math.sqrt(self.rows)
        return np.where(sizes > 0, sizes, 1.0)

    def null_directions(self) -> np.ndarray:
        """Rows of coefficients that X takes to 0, each of length 1 on columns of unit size."""
        others = np.setdiff1d(np.arange(self.factor.shape[1]), self.pivots, assume_unique=True)
        directions = -self.solve(self.factor[:, others]).T
        directions[np.arange(len(others)), others] = 1
        return directions / np.linalg.norm(directions * self.sizes, axis=1, keepdims=True)

    def leverages(
        self, matrix: DesignMatrix, weights: np.ndarray | None, workers: Workers
    ) -> np.ndarray:
        """Of the rows that made this QR."""
        found = squared_norms(matrix, self.solve(np.eye(len(self.pivots))), workers)
        return found if weights is None else weights * found


def qr_of(
    matrix: DesignMatrix,
    has_intercept: bool,
    response: np.ndarray | None,
    weights: np.ndarray | None,
    workers: Workers,
) -> QR:
    """`has_intercept` says that the first column is all ones."""
    rows, width = len(matrix) if weights is None else float(weights.sum()), matrix.shape[1]
    extras = [] if response is None else [response]
    whole = _whole_factor(matrix, has_intercept, extras, weights, workers)
    whole, pivots = _echelon(whole, width)
    rank = len(pivots)
    projected = np.zeros(len(whole)) if response is None else whole[:, width]
    ones = whole[:rank, 0 if has_intercept else -1]
    residual = float(np.linalg.norm(projected[rank:]))
    return QR(rows, whole[:rank, :width], pivots, ones, projected[:rank], residual)


def weighted_factor(
    matrix: DesignMatrix, has_intercept: bool, weights: np.ndarray, workers: Workers
) -> tuple[np.ndarray, np.ndarray]:
    """R and Q'1, where Q spans the constant too and no column is judged to be collinear."""
    whole = _whole_factor(matrix, has_intercept, [], weights, workers)
    return whole[:, : matrix.shape[1]], whole[:, 0 if has_intercept else -1]


def upper_factor(matrix: np.ndarray) -> np.ndarray:
    return np.asarray(np.linalg.qr(matrix, mode="r"))


def stacked_factor(top: np.ndarray, bottom: np.ndarray, *columns: np.ndarray) -> np.ndarray:
    """R of one matrix above another, with further columns. It copies them only once."""
    height, width = len(top) + len(bottom), top.shape[1]
    whole = np.empty((height, width + len(columns)), order="F")
    whole[: len(top), :width], whole[len(top) :, :width] = top, bottom
    for at, column in enumerate(columns, start=width):
        whole[:, at] = column
    whole = linalg.lapack.dgeqrf(whole, 32 * whole.shape[1], overwrite_a=True)[0]
    return np.triu(whole[: whole.shape[1]])


def _whole_factor(
    matrix: DesignMatrix,
    has_intercept: bool,
    extras: list[np.ndarray],
    weights: np.ndarray | None,
    workers: Workers,
) -> np.ndarray:
    """Of the matrix, then the `extras`, then the constant if the matrix lacks it."""
    extras = extras if has_intercept else [*extras, np.ones(len(matrix))]

    weighted = matrix, extras, weights
    whole = _by_gram(weighted, workers)
    return _by_householder(weighted, workers) if whole is None else whole


def _by_gram(weighted: _Weighted, workers: Workers) -> np.ndarray | None:
    matrix, extras, weights = weighted

    def gram(rows: slice) -> np.ndarray:
        block, own, width = matrix[rows], None if weights is None else weights[rows], matrix.width
        product = np.zeros((width + len(extras),) * 2)
        product[:width, :width] = block.gram(own)
        for at, extra in enumerate(extras, start=width):
            scaled = extra[rows] if own is None else own * extra[rows]
            product[:width, at] = block.transposed_times(scaled)
            product[width:, at] = [other[rows] @ scaled for other in extras]
        return product

    total = sum(workers.map(gram, matrix.blocks()), np.zeros(1))
    sizes = np.sqrt(np.diag(total))
    if not np.isfinite(total).all():
        return None
    sizes = np.where(sizes > 0, sizes, 1)
    total /= np.outer(sizes, sizes)
    factor = _accurate_cholesky(total)
    if factor is None and matrix.width**2 * len(matrix) > _DEAR:
        factor = _by_second_pass(weighted, total, sizes, workers)
    return None if factor is None else factor * sizes


def _accurate_cholesky(gram: np.ndarray) -> np.ndarray | None:
    factor, failed = linalg.lapack.dpotrf(gram)
    is_poor = failed or linalg.lapack.dtrcon(factor)[0] < _WELL_CONDITIONED / len(gram) ** 0.5
    return None if is_poor else factor


def _by_second_pass(
    weighted: _Weighted, gram: np.ndarray, sizes: np.ndarray, workers: Workers
) -> np.ndarray | None:
    """For columns of unit size. A rough factor whitens the rows, whose Gram matrix corrects it.

    Columns that seem to depend on earlier ones must be shown to, by their residuals.
    """
    matrix, extras, weights = weighted
    rough, failed = linalg.lapack.dpotrf(gram + 1e-13 * np.eye(len(gram)))
    is_own = np.diag(rough) > _SEEMS_COLLINEAR
    if failed or not is_own[matrix.width :].all() or not is_own.any():
        return None
    rough, failed = linalg.lapack.dpotrf(gram[np.ix_(is_own, is_own)])
    if failed:
        return None

    def summed(of_block: Callable[[DesignMatrix, np.ndarray], np.ndarray]) -> np.ndarray:
        def task(rows: slice) -> np.ndarray:
            block = matrix[rows].with_columns([extra[rows] for extra in extras])
            return of_block(block, np.ones(len(block)) if weights is None else weights[rows])

        return sum(workers.map(task, matrix.blocks()), np.zeros(1))

    basis = np.zeros((len(gram), len(rough)))
    basis[is_own] = linalg.lapack.dtrtri(rough)[0] / sizes[is_own, None]
    whitening = Whitening(matrix[:1].with_columns([extra[:1] for extra in extras]), basis)
    second = summed(lambda block, own: whitening.of(block).gram(own))
    correction = _accurate_cholesky(whitening.in_basis(np.zeros(len(second)), second)[1])
    if correction is None:
        return None
    factor, own_factor = np.zeros(gram.shape), correction @ rough
    factor[np.ix_(is_own, is_own)] = own_factor
    for column in np.flatnonzero(~is_own & (np.diag(gram) > 0)).tolist():
        null, slopes = np.eye(1, len(gram), column)[0], gram[:, column]

        def residual_sums(block: DesignMatrix, own: np.ndarray, null: Any = null) -> np.ndarray:
            residuals = block.times(null / sizes)
            return np.append(block.transposed_times(own * residuals) / sizes, own @ residuals**2)

        for _ in range(3):
            null[is_own] -= linalg.cho_solve((own_factor, False), slopes[: len(gram)][is_own])
            if (slopes := summed(residual_sums))[-1] < (_COLLINEAR / 10) ** 2:
                break
        else:
            return None
        factor[is_own, column] = -own_factor @ null[is_own]
    return None if np.abs(np.tril(factor, -1)).max() > _COLLINEAR else np.triu(factor)


def _by_householder(weighted: _Weighted, workers: Workers) -> np.ndarray:
    (matrix, extras, weights), blocks = weighted, row_blocks(*weighted[0].shape)

    def reduced(rows: slice) -> np.ndarray:
        block = np.column_stack([matrix[rows].toarray(), *(extra[rows] for extra in extras)])
        return upper_factor(block if weights is None else block * np.sqrt(weights[rows, None]))

    # Merged in pairs, as in a tree, so that rounding error hardly grows with the number of rows.
    pending: list[np.ndarray] = []
    for count, part in enumerate(workers.map(reduced, blocks), start=1):
        pending.append(part)
        for _ in range((count & -count).bit_length() - 1):
            pending.append(upper_factor(np.vstack([pending.pop(), pending.pop()])))
    return pending[0] if len(pending) == 1 else upper_factor(np.vstack(pending))


def _echelon(whole: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Rotate R so that each of the first `width` columns has a row only if it is independent."""
    sizes = np.linalg.norm(whole[:, :width], axis=0)
    shares = np.abs(np.diag(whole)[:width])
    if len(whole) >= width and (shares > _COLLINEAR * sizes).all():
        shares /= sizes
        if (shares[1:] * np.minimum.accumulate(shares)[:-1] > _MAY_CANCEL).all():
            return whole, np.arange(width)
    whole, pivots, least_share = whole.copy(), list[int](), 1.0
    for column in range(width):
        rest = whole[len(pivots) : column + 1, column:]
        size, rounding = np.linalg.norm(rest[:, 0]), _COLLINEAR * sizes[column]
        if pivots and rounding < size < _MAY_CANCEL * sizes[column] / least_share:
            # A year's indicator may be the difference of large multiples of the year and of 1.
            above = whole[: len(pivots)]
            multiples = linalg.solve_triangular(above[:, pivots], above[:, column])
            rounding = _RESIDUAL_ROUNDING * np.abs(multiples) @ sizes[pivots]
        if size <= rounding:
            rest[:, 0] = 0
            continue
        least_share = min(least_share, size / sizes[column])
        mirror = rest[:, 0].copy()
        mirror[0] += math.copysign(size, mirror[0])
        mirror /= np.linalg.norm(mirror)
        rest -= 2 * np.outer(mirror, mirror @ rest)
        rest[1:, 0] = 0
        pivots.append(column)
    return whole, np.array(pivots, dtype=int)
