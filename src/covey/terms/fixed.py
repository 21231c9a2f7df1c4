"""The formula's coefficients, and its offset."""

from collections.abc import Sequence

import numpy as np

from covey.linalg.design_matrix import Positions
from covey.terms.term import ByBlock, Rows, Term


class Fixed(Term):
    is_of_design = True

    def __init__(self, columns: Sequence[str], coefficients: np.ndarray) -> None:
        self.columns, self.order, self._coefficients = columns, coefficients.shape[1], coefficients

    def effect(self, rows: Rows, chosen: np.ndarray, rng: np.random.Generator | None) -> ByBlock:
        coefficients = np.ascontiguousarray(self._coefficients[chosen].T)

        def of_block(block: Positions) -> np.ndarray:
            eta = rows.matrix(block).times(coefficients).T
            return eta if rows.offset is None else np.add(eta, rows.offset[block], out=eta)

        return of_block
