"""New rows, coded exactly as the fitted ones were."""

import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from covey.errors import listed
from covey.formula.coding import Layout
from covey.formula.design import Design, total_offset
from covey.formula.evaluation import Evaluator, Numbers
from covey.formula.functions import Levels
from covey.formula.parsing import Expression
from covey.formula.table import Columns, Table


@dataclass(frozen=True)
class NewRows:
    """`columns` holds the complete rows, and knows where they stood among all."""

    columns: Columns
    layout: Layout
    offset: np.ndarray | None
    trials: np.ndarray | None


def new_rows(design: Design, data: Any, required: list[str], with_trials: bool) -> NewRows:
    """Other columns of the model are read if they are there, and may have gaps."""
    formula, table, optional = design.formula, Table(data, "newdata"), list(design.also)
    with_trials = with_trials and len(design.response.columns) == 2
    if with_trials:
        optional += [variable.column for variable in formula.response.variables.values()]
    names = dict.fromkeys(required + [name for name in optional if name in table.names])
    columns = table.read(list(names)).complete(ignoring=set(optional) - set(required))[0]
    columns = replace(columns, values={n: _as_fitted(n, columns, design) for n in columns.values})
    _check_row_by_row(design)
    evaluate = Evaluator(columns, copy.deepcopy(design.state))
    if len(columns) == 0:
        evaluate = Evaluator(design.columns.subset(np.arange(1)), evaluate.state)
    values = {factor.code: _fitted_coding(factor, evaluate, design) for factor in formula.factors}
    trials = _trials(design, evaluate) if with_trials else None
    return NewRows(columns, Layout(formula.terms, values), total_offset(formula, evaluate), trials)


def _as_fitted(name: str, columns: Columns, design: Design) -> Any:
    column = columns.values[name]
    was_categorical = isinstance(design.columns.values[name], pd.Categorical)
    # Marked as declared, since a few rows of a text column can look like numbers by chance.
    return column.as_ordered() if was_categorical and isinstance(column, pd.Categorical) else column


def _fitted_coding(factor: Expression, evaluate: Evaluator, design: Design) -> Numbers | Levels:
    value, levels = evaluate(factor), design.levels.get(factor.code)
    if levels is None:
        if isinstance(value, Levels):
            raise ValueError(f"{factor.label} held numbers in the fit, but now holds categories.")
        return value
    if isinstance(value, Numbers):
        value = Levels(pd.Categorical(next(iter(value.columns.values()))))
    given = value.values.categories
    is_text = all(isinstance(level, str) for level in levels)
    recoded = levels.get_indexer([str(level) for level in given] if is_text else given)
    codes = recoded[value.values.codes]
    if (codes < 0).any():
        row = int(codes.argmin())
        raise ValueError(
            f"{factor.label} has the level {given.tolist()[value.values.codes[row]]!r} in "
            f"{evaluate.columns.row_name(row)}, which the fit did not have. Its levels are "
            f"{listed(levels.tolist())}."
        )
    return replace(value, values=pd.Categorical.from_codes(codes, levels))


def _check_row_by_row(design: Design) -> None:
    """A term such as a rank or a running total has no meaning for rows outside the fit."""
    formula, rows = design.formula, np.arange(len(design.columns))
    samples = [rows[:5], rows[:-6:-1], *rows[:: 1 + len(rows) // 7, None]]

    def evaluated(expression: Expression, columns: Columns) -> np.ndarray:
        return _as_array(Evaluator(columns, copy.deepcopy(design.state))(expression))

    for expression in [*formula.factors, *formula.offsets]:
        if expression.is_lookup:
            continue
        whole = evaluated(expression, design.columns)
        same = np.allclose if whole.dtype == float else np.array_equal
        try:
            agree = all(
                same(whole[s], evaluated(expression, design.columns.subset(s))) for s in samples
            )
        except ValueError:
            agree = False
        if not agree:
            raise ValueError(
                f"{expression.label} depends on other rows, so it cannot be computed for new ones. "
                "Make it a column of the data, and fit again."
            )


def _as_array(value: Numbers | Levels) -> np.ndarray:
    if isinstance(value, Levels):
        return np.asarray(value.values, dtype=object)
    return np.column_stack(list(value.columns.values()))


def _trials(design: Design, evaluate: Evaluator) -> np.ndarray:
    """Counts that the new rows lack may cancel, as `y` does in `cbind(y, n - y)`."""
    response, columns, totals = design.formula.response, evaluate.columns, []
    names = sorted({variable.column for variable in response.variables.values()})
    for guess in (0.0, 1.0):
        values = dict(columns.values)
        for name in names:
            given = pd.Series(values.get(name, np.full(len(columns), np.nan)))
            values[name] = given.astype(float).fillna(guess).to_numpy()
        parts = Evaluator(replace(columns, values=values), evaluate.state).raw(response)
        totals.append(
            sum(evaluate.numbers(response.label, part) for part in parts) + np.zeros(len(columns))
        )
    valid = (
        np.isclose(totals[0], totals[1])
        & (totals[0] >= 0)
        & np.isclose(totals[0], np.rint(totals[0]))
    )
    if not valid.all():
        raise ValueError(
            f"newdata needs {listed(names)} to give a whole number of trials for {response.label}, "
            f"and does not in {columns.row_name(int(valid.argmin()))}."
        )
    return np.rint(totals[0])
