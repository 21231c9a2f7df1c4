"""The terms of a likelihood that depend on the extras alone. They stay on one CPU thread."""

from typing import Any

import numpy as np

from covey.backends.cpu import CpuLikelihood
from covey.compiled.rows import PackedRows
from covey.linalg.design_matrix import DesignMatrix
from covey.runtime.workers import Workers

# A sum of log Gammas is analytic within pi of the real axis of a log. Over this reach, a polynomial
# of this degree therefore errs by 1e-16 of it, which is less than rounding does.
_MOST_REACH, _DEGREE = 0.5, 15
_MANY_ROWS = 40


class Normalised:
    def __init__(
        self, of_rows: Any, normaliser: PackedRows, within: tuple[np.ndarray, np.ndarray] | None
    ) -> None:
        nothing = DesignMatrix.of(np.zeros((len(normaliser.shift), 0)))
        self._of_rows, self._extras = of_rows, slice(-normaliser.extras, None)
        self._rest: Any = CpuLikelihood(nothing, normaliser, Workers())
        if (
            within
            and normaliser.extras == 1
            and len(nothing) > _MANY_ROWS
            and 0 < within[1][0] < _MOST_REACH
        ):
            self._rest = _Interpolated(self._rest, within[0][0], within[1][0])
        self.name, self.cost = of_rows.name, of_rows.cost + self._rest.cost

    def values(self, coefficients: np.ndarray) -> np.ndarray:
        return self._of_rows.values(coefficients) + self._rest.values(coefficients[:, self._extras])

    def values_and_gradients(self, coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values, gradients = self._of_rows.values_and_gradients(coefficients)
        rest, slopes = self._rest.values_and_gradients(coefficients[:, self._extras])
        gradients[:, self._extras] += slopes
        return values + rest, gradients


class _Interpolated:
    """In one extra, for a table with thousands of distinct counts."""

    cost = float(_DEGREE)

    def __init__(self, exact: CpuLikelihood, centre: float, reach: float) -> None:
        domain = [centre - reach, centre + reach]
        self._series = np.polynomial.Chebyshev.interpolate(
            lambda at: exact.values(at[:, None]), _DEGREE, domain
        )

    def values(self, extras: np.ndarray) -> np.ndarray:
        return self._series(extras[:, 0])

    def values_and_gradients(self, extras: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.values(extras), self._series.deriv()(extras)
