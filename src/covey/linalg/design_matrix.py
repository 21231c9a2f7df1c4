"""A design matrix that keeps its factors as codes, so that a row costs its terms, not its width."""

import functools
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from covey.compiled.coded import add_coded_gram, add_coded_squares
from covey.runtime.workers import Workers, row_blocks, slices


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

    def __getitem__(self, rows: slice | np.ndarray) -> "DesignMatrix":
        parts = self.dense, self.codes, self.values
        dense, codes, values = (np.ascontiguousarray(part[rows]) for part in parts)
        return DesignMatrix(self.width, dense, self.dense_columns, codes, values)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.width

    @property
    def is_dense(self) -> bool:
        return not self.codes.shape[1]

    def blocks(self) -> list[slice]:
        """Of rows: to fit in cache, and yet repay a Gram matrix of their own."""
        if self.is_dense:
            return row_blocks(*self.shape)
        return slices(len(self), max(4096, self.width**2 // 8))

    def times(self, coefficients: np.ndarray) -> np.ndarray:
        """By a vector, or a matrix with a row for each column."""
        if self.is_dense:
            return self.dense @ coefficients
        return self.dense @ coefficients[self.dense_columns] + self._sparse @ coefficients

    def transposed_times(self, slopes: np.ndarray) -> np.ndarray:
        if self.is_dense:
            return slopes @ self.dense
        total = self._sparse.T @ slopes
        total[self.dense_columns] += slopes @ self.dense
        return total

    def gram(self, weights: np.ndarray | None = None) -> np.ndarray:
        weighted = self.dense if weights is None else self.dense * np.sqrt(weights)[:, None]
        if self.is_dense:
            return weighted.T @ weighted
        total, across = np.zeros((self.width,) * 2), np.zeros((self.width, self.dense.shape[1]))
        weights = np.ones(len(self)) if weights is None else np.require(weights, float, ["C", "W"])
        add_coded_gram(self.dense, self.codes, self.values, weights, total, across)
        total[:, self.dense_columns] += across
        total[self.dense_columns] += across.T
        total[np.ix_(self.dense_columns, self.dense_columns)] += weighted.T @ weighted
        return total

    def column(self, number: int) -> np.ndarray:
        """A view, if it is dense."""
        if len(found := np.flatnonzero(self.dense_columns == number)):
            return self.dense[:, found[0]]
        return np.where(self.codes == number, self.values, 0).sum(axis=1)

    def toarray(self) -> np.ndarray:
        if self.is_dense:
            return self.dense
        whole = self._sparse.toarray()
        whole[:, self.dense_columns] += self.dense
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

    def for_loops(self, coefficients: np.ndarray) -> np.ndarray:
        """Those of the dense columns, in a run; then, if there are codes, all of them again."""
        if self.is_dense:
            return coefficients
        return np.concatenate([coefficients[..., self.dense_columns], coefficients], axis=-1)

    def from_loops(self, gradients: np.ndarray) -> np.ndarray:
        if not self.is_dense:
            of_dense, gradients = np.split(gradients, [len(self.dense_columns)], axis=1)
            gradients[:, self.dense_columns] += of_dense
        return gradients

    @functools.cached_property
    def _sparse(self) -> Any:
        starts = np.arange(len(self) + 1, dtype=np.int32) * self.codes.shape[1]
        return sparse.csr_array((self.values.ravel(), self.codes.ravel(), starts), self.shape)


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

    def rows(self, block: slice) -> DesignMatrix:
        rows = self._matrix[block]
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
