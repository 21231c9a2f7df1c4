"""The column that weights the rows: as whole frequencies, or as a survey's sampling weights."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from covey.formula.columns import as_numbers
from covey.formula.evaluation import Evaluator, Transforms
from covey.formula.parts import Formula
from covey.formula.table import Columns

# Past this many rows, rounding in the log likelihood would show in the posterior.
MOST_REPEATED_ROWS = 10**12
_MOST_TEACHING_ROWS = 10**7


@dataclass(frozen=True)
class Weighting:
    column: str
    is_survey: bool

    @classmethod
    def checked(cls, weights: Any, survey_weights: Any) -> "Weighting | None":
        if weights is not None and survey_weights is not None:
            raise ValueError("Give weights or survey_weights, not both.")
        if weights is None and survey_weights is None:
            return None
        found = cls(survey_weights if weights is None else weights, weights is None)
        if not isinstance(found.column, str):
            raise TypeError(
                f"{found.argument} must be the name of a column of the data, not "
                f"{type(found.column).__name__}."
            )
        return replace(found, column=found.column.strip())

    @property
    def argument(self) -> str:
        return "survey_weights" if self.is_survey else "weights"

    def description(self, columns: Columns, tables: int) -> str:
        total = self.of(columns, tables).sum() / tables
        if self.is_survey:
            return (
                f"{self.column}, as sampling weights, scaled to add up to {total:,.1f}: Kish's "
                "effective number of rows"
            )
        return f"{self.column}, as frequencies, which stand for {total:,.0f} rows"

    def without_zeros(self, columns: Columns, tables: int) -> Columns:
        """Or an error that names the first row whose weight cannot be."""
        values = as_numbers(self.argument, self.column, columns.values[self.column])

        def require(valid: np.ndarray, rule: str, advice: str) -> None:
            if not valid.all():
                row = int(valid.argmin())
                raise ValueError(
                    f"{self.argument} must be {rule}, but {self.column} is {values[row]:.12g} in "
                    f"{columns.row_name(row)}. {advice}"
                )

        advice = "Correct it, or set it to 0 to leave the row out."
        require(np.isfinite(values) & (values >= 0), "finite and not negative", advice)
        kept = values > 0
        if not self.is_survey:
            advice = "For sampling or inverse-probability weights, use survey_weights."
            require(np.abs(values - np.rint(values)) < 1e-7, "whole frequencies", advice)
            kept = values > 0.5
            if values.sum() > MOST_REPEATED_ROWS * tables:
                raise ValueError(
                    f"weights add up to over the limit of {MOST_REPEATED_ROWS:,} rows."
                )
        if not kept.any():
            raise ValueError(f"{self.argument} {self.column!r} is 0 in every row.")
        by_table = kept.reshape(tables, -1)
        rule = "0 in all the imputed tables or in none"
        require((by_table | ~by_table.any(axis=0)).ravel(), rule, "Drop that row from them all.")
        return columns if kept.all() else columns.subset(np.flatnonzero(kept))

    def of(self, columns: Columns, tables: int) -> np.ndarray:
        """What the rows' log likelihoods are multiplied by."""
        values = as_numbers(self.argument, self.column, columns.values[self.column])
        if not self.is_survey:
            return np.rint(values)
        relative = values.reshape(tables, -1)
        relative = np.maximum(relative / relative.max(axis=1, keepdims=True), 1e-100)
        # In each table they then add up to Kish's effective number of rows.
        return (
            relative * (relative.sum(axis=1) / np.square(relative).sum(axis=1))[:, None]
        ).ravel()


def taught_by_repeats(formula: Formula, columns: Columns, frequencies: np.ndarray) -> Transforms:
    """The knots and centres that the repeated rows would give; if very many, in proportion."""

    def taught(rows: Columns) -> Transforms:
        evaluate = Evaluator(rows, Transforms(), teaches=True)
        for expression in formula.expressions():
            evaluate.raw(expression)
        return evaluate.transforms

    if not any((transforms := taught(columns)).states.values()):
        return transforms
    repeats = np.ceil(frequencies * min(1, _MOST_TEACHING_ROWS / frequencies.sum())).astype(int)
    return taught(columns.subset(np.repeat(np.arange(len(columns)), repeats)))
