"""How a formula uses one column, and the values to which that column is set to find its effect."""

import functools
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from covey.formula.columns import Column, as_stored
from covey.formula.design import Design
from covey.formula.evaluation import Evaluator, Numbers
from covey.formula.new_rows import new_rows
from covey.formula.parts import Expression
from covey.formula.table import Columns

# A slope is a difference over this many sds, or over shorter steps until it is so nearly settled.
_STEP, _SHORTER, _SHORTENINGS, _SETTLED = 1e-4, 16, 6, 1e-3
_POINTS, _ZOOMS, _MOST_ROWS, _MOST_STEPS = 257, 4, 10_000, 12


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

    @functools.cached_property
    def step(self) -> float | None:
        """Over which a difference is its slope. A power of two adds to a number without rounding.

        None if some term jumps with it, or rises without limit as a square root does from 0.
        """
        computed = [own for own in self._uses if not own.is_lookup]
        step = 2.0 ** math.floor(math.log2(_STEP * (self.column.astype(float).std() or 1.0)))
        try:
            if any(
                own.code in self.design.levels or self._jumps_between_rows(own) for own in computed
            ):
                return None
            for _ in range(_SHORTENINGS):
                if all(self._has_settled(own, step) for own in computed):
                    return step
                step /= _SHORTER
        except ValueError:  # A pole, or the end of a term's domain.
            pass
        return None

    def steps(self) -> np.ndarray | None:
        """If the terms that jump take few values, the middle one of its own for each of those."""
        ordered, keys = np.sort(self.column.astype(float)), []
        for own in self._uses:
            if not own.is_lookup:
                values = self._values(own, self.set_to(self._held(own, len(ordered)), ordered))
                keys += [values] * (len(np.unique(values, axis=0)) <= _MOST_STEPS)
        classes = (
            np.unique(np.hstack(keys), axis=0, return_inverse=True)[1].ravel()
            if keys
            else ordered * 0
        )
        if not 0 < classes.max() < _MOST_STEPS:
            return None
        return np.sort(
            [
                np.quantile(ordered[classes == one], 0.5, method="lower")
                for one in np.unique(classes)
            ]
        )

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

    def _values(self, expression: Expression, columns: Columns) -> np.ndarray:
        value = Evaluator(columns, self.design.transforms)(expression)
        if isinstance(value, Numbers):
            return np.column_stack([*value.columns.values()])
        return value.values.codes[:, None]

    def _held(self, expression: Expression, count: int) -> Columns:
        """Copies of a row in which the term's other columns do not make it 0."""
        columns = self.design.columns
        columns = replace(
            columns, values={name: columns.values[name] for name in expression.columns}
        )
        is_alone = len(columns.values) == 1
        row = 0 if is_alone else np.abs(self._values(expression, columns)).sum(axis=1).argmax()
        return columns.subset(np.full(count, row))

    def _has_settled(self, expression: Expression, step: float) -> bool:
        """Whether a much shorter step from the observed values gives the same slopes."""
        columns, column = self.design.columns, self.column.astype(float)
        if len(columns) > _MOST_ROWS:  # A sample, with the lowest and the highest.
            rows = np.append(
                np.arange(0, len(column), len(column) // _MOST_ROWS),
                [column.argmin(), column.argmax()],
            )
            columns, column = columns.subset(rows), column[rows]
        here, near, far = (
            self._values(expression, self.set_to(columns, column + own))
            for own in (0, step / _SHORTER, step)
        )
        gaps = np.abs(far - here - _SHORTER * (near - here)).sum(axis=0)
        return bool(
            (
                gaps <= _SETTLED * np.abs(far - here).sum(axis=0) + 1e-14 * np.abs(here).sum(axis=0)
            ).all()
        )

    def _jumps_between_rows(self, expression: Expression) -> bool:
        """Zooms in on the steepest place. Only a finite slope then stops growing."""
        held, sizes = self._held(expression, _POINTS), None
        low, high, jumps = float(self.column.min()), float(self.column.max()), [0.0]
        for _ in range(_ZOOMS):
            values = self._values(
                expression, self.set_to(held, grid := np.linspace(low, high, _POINTS))
            )
            sizes = np.ptp(values, axis=0) if sizes is None else sizes
            gaps = np.nan_to_num(np.abs(np.diff(values, axis=0)) / sizes).max(axis=1)
            low, high = grid[gaps.argmax() :][:2]
            jumps.append(gaps.max())
        return bool(jumps[-1] > 1e-7 and jumps[-1] * (_POINTS - 1) > 2 * jumps[-2])
