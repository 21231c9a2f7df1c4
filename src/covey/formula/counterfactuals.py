"""How a formula uses one column, and the values to which that column is set to find its effect."""

import functools
import math
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import pandas as pd

from covey.formula.columns import Column, as_stored
from covey.formula.design import Design
from covey.formula.evaluation import Evaluator, Numbers
from covey.formula.new_rows import new_rows
from covey.formula.parts import Expression
from covey.formula.table import Columns

# A slope is a difference over this many sds: short enough for a curve, long enough for rounding.
_STEP, _LEAST_STEP = 1e-4, 1e-9
_POINTS, _ZOOMS = 257, 4


@dataclass(frozen=True)
class Predictor:
    """A column of the data, which any number of the design's terms may be made from."""

    design: Design
    name: str

    @property
    def column(self) -> Column:
        return as_stored(self.design.columns.values[self.name])

    @property
    def is_factor(self) -> bool:
        """Or a 0/1 column."""
        column = self.column
        if column.dtype.kind not in "iuf" or self.design.formula.is_level(self.name):
            return True
        return bool(((column == 0) | (column == 1)).all())

    @functools.cached_property
    def levels(self) -> Column:
        """The baseline of the coefficients comes first."""
        levels = pd.Series(self.column).drop_duplicates().sort_values()
        for factor in self._uses:
            coded = self.design.levels.get(factor.code)
            if coded is not None and set(coded) == set(levels):
                levels = levels.iloc[np.argsort((levels != coded[0]).to_numpy(), kind="stable")]
                break
        return levels.array if isinstance(levels.array, pd.Categorical) else levels.to_numpy()

    @property
    def codes(self) -> np.ndarray:
        """Each row's place among the `levels`."""
        return pd.Index(self.levels).get_indexer(self.column)

    def span(self) -> Column:
        """An even grid over its numbers; or, as an array of pandas, its levels if it has few."""
        if self.is_factor or len(self.levels) <= 2:
            return pd.Series(self.levels).array
        return np.linspace(self.column.min(), self.column.max(), 100)

    @property
    def is_additive(self) -> bool:
        """Whether setting it to one value or another moves every row's predictor alike."""
        formula = self.design.formula
        parts = [*formula.terms, *(smooth.factors for smooth in formula.smooths)]
        parts += [(offset,) for offset in formula.offsets]
        shared = [{name for factor in part for name in factor.columns} for part in parts]
        of_groups = [part for term in formula.groups for part in (*term.factors, *term.ids)]
        is_alone = all(len(names) == 1 for names in shared if self.name in names)
        return is_alone and not any(self.name in part.columns for part in of_groups)

    @property
    def is_linear(self) -> bool:
        """Whether a step from any value moves every row's predictor alike."""
        smooths = (own for smooth in self.design.formula.smooths for own in smooth.factors)
        is_plain = all(expression.is_lookup for expression in self._uses)
        return (
            is_plain and self.is_additive and all(self.name not in own.columns for own in smooths)
        )

    @property
    def has_slope(self) -> bool:
        """Not if some term jumps with it, or rises without limit as a square root does from 0."""
        return all(own.is_lookup or self._is_smooth(own) for own in self._uses)

    def step(self, least: float = 0.0) -> float:
        """At least `least` sds. A power of two adds to a number without rounding."""
        column = self.column.astype(float)
        sd, lowest = column.std() or 1.0, column.min()
        # A log bends within a small part of its least value.
        step = min(_STEP * sd, 1e-3 * lowest) if lowest > 0 else _STEP * sd
        return 2.0 ** math.floor(math.log2(max(step, max(least, _LEAST_STEP) * sd)))

    def as_fitted(self, values: Any, columns: list[str], with_groups: bool) -> Column:
        """The user's values for it, or an error if the formula cannot take them."""
        fitted = self.design.columns
        table = {name: fitted.values[name][np.zeros(len(values), int)] for name in columns}
        table[self.name] = pd.Series(values, [f"at[{at}]" for at in range(len(values))])
        found = new_rows(self.design, table, columns, False, False, with_groups).columns
        if len(found) < len(values):
            raise ValueError("at must not have a missing value.")
        return found.values[self.name]

    def set_to(self, columns: Columns, values: Column) -> Columns:
        return replace(columns, values=columns.values | {self.name: values})

    @property
    def _uses(self) -> list[Expression]:
        expressions = self.design.formula.expressions(response=False)
        return [expression for expression in expressions if self.name in expression.columns]

    def _is_smooth(self, expression: Expression) -> bool:
        """Zooms in on the steepest place. Only a finite slope then stops growing."""

        def values_at(columns: Columns) -> np.ndarray:
            value = cast(Numbers, Evaluator(columns, self.design.transforms)(expression))
            return np.column_stack([*value.columns.values()])

        if expression.code in self.design.levels:
            return False
        observed = values_at(self.design.columns)
        # Any other column in it is held where it does not make the term 0.
        row = int(np.abs(observed).sum(axis=1).argmax())
        held, sizes = self.design.columns.subset(np.full(_POINTS, row)), np.ptp(observed, axis=0)
        low, high, jumps = float(self.column.min()), float(self.column.max()), [0.0]
        for _ in range(_ZOOMS):
            try:
                values = values_at(self.set_to(held, grid := np.linspace(low, high, _POINTS)))
            except ValueError:  # A pole between the observed values.
                return False
            gaps = np.nan_to_num(np.abs(np.diff(values, axis=0)) / sizes).max(axis=1)
            low, high = grid[gaps.argmax() :][:2]
            jumps.append(gaps.max())
        return bool(jumps[-1] < 1e-7 or jumps[-1] * (_POINTS - 1) < 2 * jumps[-2])
