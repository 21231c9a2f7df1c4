"""A design matrix that keeps its factors as codes, so that a row costs its terms, not its width."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from covey.compiled.coded import (
    add_coded_product,
    add_coded_squares,
    add_coded_sums,
    add_gram,
)
from covey.compiled.simd import WIDTH, aligned_zeros
from covey.runtime.workers import Workers, row_blocks, slices

_FEW_ROWS = 3000

Positions = slice | np.ndarray


@dataclass(frozen=True)
class DesignMatrix:
    """`dense` has the `dense_columns`. In the others, a row is 0 but for a few entries.

    For each row and entry, `codes` has its column and `values` its value. A factor takes one entry.
    """

    width: int
    dense: np.ndarray
    dense_columns: np.ndarray
    codes: np.ndarray
    values: np.ndarray

    @classmethod
    def of(cls, dense: np.ndarray) -> "DesignMatrix":
        rows, width = dense.shape
        return cls(
            width, dense, np.arange(width), np.zeros((rows, 0), np.int32), np.zeros((rows, 0))
        )

    def __len__(self) -> int:
        return len(self.dense)

    def __getitem__(self, rows: Positions) -> "DesignMatrix":
        if isinstance(rows, slice):
            dense, codes, values = map(np.ascontiguousarray, self.arrays(rows))
        else:  # Several times quicker than indexing.
            places = np.flatnonzero(rows) if rows.dtype == bool else rows
            dense, codes, values = (part.take(places, axis=0) for part in self.arrays())
        return DesignMatrix(self.width, dense, self.dense_columns, codes, values)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.width

    @property
    def is_dense(self) -> bool:
        return not self.codes.shape[1]

    @property
    def row_cost(self) -> int:
        """About the multiplications that a row's likelihood takes in the fused loop."""
        return self.dense.shape[1] + 3 * self.codes.shape[1] + 12

    def blocks(self) -> list[slice]:
        """Of rows: to fit in cache, and yet repay a Gram matrix of their own."""
        if self.is_dense:
            return row_blocks(*self.shape)
        return slices(len(self), max(2**15, self.width**2 // 2))

    def arrays(self, rows: slice = slice(None)) -> tuple[np.ndarray, ...]:
        return self.dense[rows], self.codes[rows], self.values[rows]

    def times(self, coefficients: np.ndarray) -> np.ndarray:
        """By a vector, or a matrix with a row for each column."""
        if self.is_dense:
            return self.dense @ coefficients
        total = self.dense @ coefficients[self.dense_columns]
        columns = np.require(coefficients.reshape(self.width, -1), float, ["C", "W"])
        add_coded_product(
            self.codes, self.values, columns, total.reshape(len(self), len(columns.T))
        )
        return total

    def transposed_times(self, slopes: np.ndarray) -> np.ndarray:
        if self.is_dense:
            return np.dot(slopes, self.dense)
        total = np.zeros(self.width)
        add_coded_sums(self.codes, self.values, np.require(slopes, float, ["C", "W"]), total)
        total[self.dense_columns] += np.dot(slopes, self.dense)
        return total

    def gram(self, weights: np.ndarray | None = None) -> np.ndarray:
        size = self.dense.shape[1]
        # BLAS is slow on a few columns, but a small table would not repay loading a loop.
        is_narrow = size <= WIDTH and (len(self) > _FEW_ROWS or not self.is_dense)
        if not is_narrow:
            weighted = self.dense if weights is None else self.dense * np.sqrt(weights)[:, None]
            of_dense = np.dot(weighted.T, weighted)  # `@` holds the GIL for a small result.
            if self.is_dense:
                return of_dense
        total = np.zeros((self.width,) * 2)
        across = aligned_zeros(self.width + size * is_narrow, size + -size % WIDTH)
        weights = np.ones(len(self)) if weights is None else np.require(weights, float, ["C", "W"])
        add_gram(self.arrays(), weights, total, across, np.zeros(WIDTH))
        total[:, self.dense_columns] += across[: self.width, :size]
        of_dense = across[self.width :, :size] if is_narrow else of_dense
        total[self.dense_columns[:, None], self.dense_columns] += of_dense / 2
        return total + total.T

    def with_columns(self, columns: Sequence[np.ndarray]) -> "DesignMatrix":
        if not columns:
            return self
        places = np.append(self.dense_columns, self.width + np.arange(len(columns)))
        dense = np.column_stack([self.dense, *columns])
        return DesignMatrix(self.width + len(columns), dense, places, self.codes, self.values)

    def column(self, number: int) -> np.ndarray:
        """A view, if it is dense."""
        if len(found := np.flatnonzero(self.dense_columns == number)):
            return self.dense[:, found[0]]
        return np.where(self.codes == number, self.values, 0).sum(axis=1)

    def largest(self) -> np.ndarray:
        """Each column's largest size."""
        sizes = np.zeros(self.width)
        sizes[self.dense_columns] = np.maximum(self.dense.max(axis=0), -self.dense.min(axis=0))
        np.maximum.at(sizes, self.codes, np.abs(self.values))
        return sizes

    def moments(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each column's mean and sd, were each row repeated as often as its weight."""
        total = weights.sum()
        means, values = self.transposed_times(weights) / total, weights[:, None] * self.values**2
        squares = np.bincount(self.codes.ravel(), values.ravel(), self.width) - total * means**2
        squares[self.dense_columns] = sum(
            weights[rows] @ np.square(self.dense[rows] - means[self.dense_columns])
            for rows in self.blocks()
        )
        # What is left of a constant is rounding.
        squares[squares < 1e-26 * total * means**2] = 0
        return means, np.sqrt(squares / (total - 1 if total > 1 else 1))

    def toarray(self) -> np.ndarray:
        if self.is_dense:
            return self.dense
        whole, rows = np.zeros(self.shape), np.arange(len(self))
        whole[:, self.dense_columns] = self.dense
        for codes, values in zip(self.codes.T, self.values.T, strict=True):
            whole[rows, codes] += values
        return whole

    def compressed(self) -> "DesignMatrix":
        """With codes for dense columns that are mostly 0, as a user's own indicators are."""
        sample = self.dense[:: 1 + len(self) // 500]
        if sample.shape[1] < 24 or np.count_nonzero(sample) > 0.2 * sample.size:
            return self
        is_rare = np.count_nonzero(sample, axis=0) < 0.2 * len(sample)
        blocks = row_blocks(*self.dense.shape)
        rare = sparse.vstack([sparse.csr_array(self.dense[b] * is_rare) for b in blocks], "csr")
        filled = np.arange(np.diff(rare.indptr).max()) < np.diff(rare.indptr)[:, None]
        if not 0 < 3 * filled.shape[1] < is_rare.sum():
            return self
        codes, values = np.zeros(filled.shape, np.int32), np.zeros(filled.shape)
        codes[filled], values[filled] = self.dense_columns[rare.indices], rare.data
        dense = self.dense.compress(~is_rare, axis=1), self.dense_columns[~is_rare]
        coded = np.hstack([self.codes, codes]), np.hstack([self.values, values])
        return DesignMatrix(self.width, *dense, *coded)

    def loop_columns(self, count: int) -> np.ndarray:
        """As the loops take `count` coefficients: the dense columns', in a run, and then all."""
        columns = np.arange(count)
        return columns if self.is_dense else np.concatenate([self.dense_columns, columns])

    def from_loops(self, gradients: np.ndarray) -> np.ndarray:
        if not self.is_dense:
            count = len(self.dense_columns)
            of_dense, gradients = gradients[:, :count], gradients[:, count:]
            gradients[:, self.dense_columns] += of_dense
        return gradients


class Whitening:
    """`matrix @ basis`, as `rows(block) @ back`, where the rows keep their codes.

    Only the dense columns are multiplied out. They alone can be so far from their origin, or so
    alike, that sums over the raw rows would cancel.
    """

    def __init__(self, matrix: DesignMatrix, basis: np.ndarray) -> None:
        self._matrix, self._to_dense, self.back = matrix, basis, np.eye(basis.shape[1])
        if not matrix.is_dense:
            dense, coded = matrix.dense_columns, np.ones(matrix.width, dtype=bool)
            coded[dense] = False
            turn = np.linalg.qr(basis[dense].T)[0]
            turn = np.pad(turn, ((0, 0), (0, len(dense) - turn.shape[1])))
            self._to_dense = basis @ turn
            self.back = (basis - self._to_dense @ turn.T) * coded[:, None]
            self._products = self.back @ self.back.T
            self.back[dense] = turn.T

    def in_basis(self, slope: np.ndarray, gram: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """From sums over `rows`."""
        return (
            (slope, gram)
            if self._matrix.is_dense
            else (slope @ self.back, self.back.T @ gram @ self.back)
        )

    def rows(self, block: Positions) -> DesignMatrix:
        return self.of(self._matrix[block])

    def of(self, rows: DesignMatrix) -> DesignMatrix:
        dense = rows.times(self._to_dense)
        return DesignMatrix.of(dense) if rows.is_dense else replace(rows, dense=dense)

    def squared_norms(self, rows: DesignMatrix) -> np.ndarray:
        """Of `rows @ back`."""
        squares = np.einsum("ij,ij->i", rows.dense, rows.dense)
        if not rows.is_dense:
            add_coded_squares(rows.codes, rows.values, self._products, squares)
        return squares


def squared_norms(matrix: DesignMatrix, basis: np.ndarray, workers: Workers) -> np.ndarray:
    """Of the rows of `matrix @ basis`."""
    whitening = Whitening(matrix, basis)
    found = workers.map(lambda rows: whitening.squared_norms(whitening.rows(rows)), matrix.blocks())
    return np.concatenate(list(found))
