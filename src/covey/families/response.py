"""The response as the formula gives it, and the checks that families make of it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from covey.errors import listed

# Squares of numbers past this leave float64 too little room.
_LARGEST_SIZE = 1e100


@dataclass(frozen=True)
class Response:
    """One column, or two from `cbind`. A response with `levels` holds its codes, from 0.

    Each check takes the name of the family that asks, and names the first row that fails.
    """

    label: str
    row_name: Callable[[int], str]
    columns: tuple[np.ndarray, ...]
    levels: list[Any] | None = None
    is_logical: bool = False
    is_ordered: bool = False

    @property
    def success(self) -> str:
        """What counts as a success, for a family that counts those."""
        if len(self.columns) == 2:
            return f"the first part of {self.label}"
        value = self.levels[1] if self.levels else True if self.is_logical else 1
        return f"{self.label} = {value!r}"

    def require(
        self, family: str, values: np.ndarray, valid: np.ndarray, rule: str, advice: str = ""
    ) -> np.ndarray:
        if not valid.all():
            row = int(valid.argmin())
            raise ValueError(
                f"The {family} family needs {rule}, but {self.label} is {values[row]:.12g} in "
                f"{self.row_name(row)}.{advice}"
            )
        return values

    def numbers(self, family: str) -> np.ndarray:
        if self.levels is not None or len(self.columns) == 2:
            held = "two columns" if self.levels is None else f"the categories {listed(self.levels)}"
            raise ValueError(
                f"The response {self.label} has {held}, but the {family} family needs one column "
                "of numbers. For successes and failures, use family='binomial'."
            )
        y = self.columns[0]
        return self.require(family, y, np.abs(y) < _LARGEST_SIZE, f"values below {_LARGEST_SIZE:g}")

    def whole(self, family: str, values: np.ndarray, noun: str, advice: str = "") -> np.ndarray:
        whole = np.rint(values)  # Counts computed as a proportion times a total are a little off.
        valid = (whole >= 0) & (np.abs(values - whole) < 1e-7)
        self.require(family, values, valid, f"{noun} that are whole numbers from 0", advice)
        return whole
