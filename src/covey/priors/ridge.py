"""What the default prior adds where rows are too few, or columns too alike, to settle everything.

It bounds the variance that each block of columns gives to the linear predictor. A block is all the
columns made from the same variables, less what a constant and its own lower-order blocks explain,
so neither origins nor the coding of a factor matter. docs/default-prior.md has the definition.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from covey.linalg.qr import QR, upper_factor

# On columns of unit size, what is left of a direction that is nil but for rounding.
_NIL = 1e-11


@dataclass(frozen=True)
class Ridge:
    """Its arrays act on the coefficients of columns scaled to a root mean square of 1."""

    qr: QR
    sources: Sequence[frozenset[str]]

    def root(self, crowding: float, strength: float = 1.0) -> np.ndarray:
        """Rows to stack under a prior's root. With no `crowding`, only for aliased columns."""
        sizes = self.qr.sizes
        if not crowding and len(self.qr.pivots) == len(sizes):
            return np.zeros((0, len(sizes)))
        rows = [(1 - crowding) ** 0.5 * self._split[0].T @ self._contributions]
        rows += [crowding**0.5 * self._contributions] if crowding else []
        weight = strength * len(sizes) ** 0.5
        return np.vstack([weight * np.vstack(rows), self._split[1]]) * sizes

    @property
    def free(self) -> np.ndarray:
        """The null directions that change no block's part, as an empty cell's: (any, columns)."""
        return self._split[1] / self.qr.sizes

    @functools.cached_property
    def _contributions(self) -> np.ndarray:
        """F such that |F b|^2 is the sum of the blocks' mean squares."""
        qr = self.qr
        ones = qr.ones / qr.rows**0.5
        columns = qr.factor / (qr.sizes * qr.rows**0.5)
        means, outside = ones @ columns, 1 - ones @ ones
        # The constant may have a part that the columns do not span.
        centred = np.vstack(
            [columns - np.outer(ones, means), means * (outside > 1e-13) * abs(outside) ** 0.5]
        )
        blocks: dict[frozenset[str], list[int]] = {}
        for column, source in enumerate(self.sources):
            blocks.setdefault(source, []).append(column)
        rewriting, rows = np.eye(len(means)), []
        for source in sorted(blocks, key=len, reverse=True):
            own = blocks[source]
            residual = centred[:, own]
            is_product = len(source) > 1
            lower = [c for b in blocks if b and b < source for c in blocks[b]] if is_product else []
            if lower:
                slopes = np.linalg.pinv(centred[:, lower], _NIL) @ residual
                residual = residual - centred[:, lower] @ slopes
                rewriting[lower] += slopes @ rewriting[own]
            rows.append(upper_factor(residual) @ rewriting[own])
        return np.vstack(rows)

    @functools.cached_property
    def _split(self) -> tuple[np.ndarray, np.ndarray]:
        """Orthonormal bases of F's image of the null space, and of the directions it misses."""
        null = np.linalg.qr((self.qr.null_directions() * self.qr.sizes).T)[0]
        if not null.size:
            return np.zeros((len(self._contributions), 0)), null.T
        image = self._contributions @ null
        image = np.pad(image, ((0, max(0, null.shape[1] - len(image))), (0, 0)))
        left, values, right = linalg.svd(image, full_matrices=False, lapack_driver="gesvd")
        seen = values > _NIL
        return left[: len(self._contributions), seen], right[~seen] @ null.T
