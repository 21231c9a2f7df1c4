"""New rows, coded exactly as the fitted ones were."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from covey.errors import listed
from covey.formula.coding import Layout, Values
from covey.formula.columns import Column, as_typed, normalise
from covey.formula.components import Component
from covey.formula.design import Design
from covey.formula.evaluation import Evaluator, Numbers
from covey.formula.functions import Levels
from covey.formula.groups import group_component, ids_of
from covey.formula.levels import with_levels, with_more_levels
from covey.formula.parts import Expression
from covey.formula.smooths import smooth_components
from covey.formula.table import Columns, Table


@dataclass(frozen=True)
class NewRows:
    """`columns` holds the complete rows, and knows where they stood among all.

    `components` are in the order of the design's, with None for group terms that were not asked
    for. A level that the fit did not have comes after all of those that it did.
    """

    columns: Columns
    layout: Layout
    offset: np.ndarray | None
    trials: np.ndarray | None
    components: list[Component | None]


def new_rows(
    design: Design,
    data: Any,
    required: list[str],
    with_trials: bool,
    counts_events: bool,
    with_groups: bool = True,
) -> NewRows:
    """Other columns of the model are read if they are there, and may have gaps."""
    formula, table, optional = design.formula, Table(data, "newdata"), list(design.extra_columns)
    if not with_groups:
        needed = {*formula.columns(groups=False), *optional}
        required = [name for name in required if name in needed]
    with_trials = with_trials and len(design.response.columns) == 2
    if with_trials:
        optional += formula.response.columns
    names = dict.fromkeys(required + [name for name in optional if name in table.names])
    columns = table.read(list(names), trim=False)
    columns = columns.complete(ignoring=set(optional) - set(required))[0]
    columns = replace(columns, values=columns.values | _as_fitted(columns, design, with_groups))
    check_row_by_row(design, with_groups)
    return coded(design, columns, with_trials, counts_events, with_groups)


def coded(
    design: Design, columns: Columns, with_trials: bool, counts_events: bool, with_groups: bool
) -> NewRows:
    """From complete columns that are already of the fitted ones' types."""
    formula = design.formula
    some = columns if len(columns) else design.columns.subset(np.arange(1))
    evaluate = Evaluator(some, design.transforms)
    factors = formula.factors(groups=with_groups)
    values = {factor.code: _fitted_coding(factor, evaluate, design) for factor in factors}
    trials = _trials(design, evaluate) if with_trials else None
    offset = evaluate.total(formula.offsets, may_be_log_of_zero=counts_events)
    found = _components(design, evaluate, values, with_groups)
    components = [own and own[: len(columns)] for own in found]
    return NewRows(columns, Layout(formula.terms, values), offset, trials, components)


def _components(
    design: Design, evaluate: Evaluator, values: Values, with_groups: bool
) -> list[Component | None]:
    formula = design.formula
    components: list[Component | None] = [None] * len(formula.groups)
    if with_groups:
        ids = {
            part.code: with_more_levels(ids_of(part, evaluate), design.ids[part.code])
            for part in formula.ids
        }
        pairs = zip(formula.groups, design.components, strict=False)
        components = [group_component(term, ids, values, fitted) for term, fitted in pairs]
    for smooth in formula.smooths:
        components += smooth_components(smooth, values, design.transforms)
    return components


def _as_fitted(columns: Columns, design: Design, with_groups: bool) -> dict[str, Column]:
    """The predictors, with the fit's own levels in its own order, and at its precision."""
    texts = (name for name, column in columns.values.items() if isinstance(column, pd.Categorical))
    found = {name: normalise(name, pd.Series(columns.values[name])) for name in texts}
    formula, computed = design.formula, design.formula.computed_columns()
    strict = formula.factors(groups=with_groups) + formula.offsets
    # Ids may be new, and are matched once they are evaluated. Only an order is needed before that.
    for expression in formula.ids if with_groups else []:
        for name in set(expression.columns) & computed:
            column, fitted = found.get(name, columns.values[name]), design.columns.values[name]
            if not isinstance(fitted, pd.Categorical):
                if not isinstance(column, pd.Categorical):
                    found[name] = _at_fitted_precision(column, fitted)
            elif fitted.ordered:
                found[name] = with_more_levels(
                    pd.Categorical(column), fitted.categories
                ).as_ordered()
    for expression in strict:
        for alias, variable in expression.variables.items():
            name = variable.column
            column, fitted = columns.values[name], design.columns.values[name]
            if isinstance(fitted, pd.Categorical):
                if f"{alias}.str." not in expression.code:  # Such a term can read any text.
                    found[name] = with_levels(name, column, fitted.dtype, columns)
            elif isinstance(column, pd.Categorical):
                if column.categories.dtype.kind in "biuf":
                    found[name] = np.asarray(column)
                elif not variable.as_stored and len(column):
                    raise ValueError(f"{name} held numbers in the fit, but now holds categories.")
            elif name in computed:
                found[name] = _at_fitted_precision(column, fitted)
    return found


def _at_fitted_precision(column: Column, fitted: Column) -> Column:
    """A float32 that was widened, as by `to_dict`, is the decimal that it was in the fit."""
    if column.dtype.kind != "f" or fitted.dtype.kind != "f":
        return as_typed(column)
    short = column.astype(np.float32)
    if fitted.dtype == np.float32:
        return short
    if column.dtype != float:
        return as_typed(column)
    decimals = np.where(short == column, as_typed(short), column)
    if np.array_equal(decimals, column):
        return column
    return np.where(np.isin(decimals, fitted) & ~np.isin(column, fitted), decimals, column)


def _fitted_coding(factor: Expression, evaluate: Evaluator, design: Design) -> Numbers | Levels:
    value, levels = evaluate(factor), design.levels.get(factor.code)
    if levels is None:
        if isinstance(value, Levels):
            raise ValueError(f"{factor.label} held numbers in the fit, but now holds categories.")
        return value
    if isinstance(value, Numbers):
        value = Levels(pd.Categorical(next(iter(value.columns.values()))))
    dtype = pd.CategoricalDtype(levels)
    return replace(value, values=with_levels(factor.label, value.values, dtype, evaluate.columns))


def check_row_by_row(design: Design, with_groups: bool) -> None:
    """A term such as a rank or a running total has no meaning for rows outside the fit."""
    formula, rows = design.formula, np.arange(len(design.columns))
    samples = [rows[:5], rows[:-6:-1], *rows[:: 1 + len(rows) // 7, None]]

    def evaluated(expression: Expression, some: np.ndarray | None = None) -> np.ndarray:
        columns = design.columns if some is None else design.columns.subset(some)
        value = Evaluator(columns, design.transforms)(expression)
        if isinstance(value, Levels):
            return np.asarray(value.values, dtype=object)
        return np.column_stack(list(value.columns.values()))

    for expression in formula.expressions(response=False, groups=with_groups):
        if expression.is_lookup:
            continue
        whole = evaluated(expression)
        same = np.allclose if whole.dtype == float else np.array_equal
        try:
            agree = all(same(whole[some], evaluated(expression, some)) for some in samples)
        except ValueError:
            agree = False
        if not agree:
            raise ValueError(
                f"{expression.label} depends on other rows, so it cannot be computed for new ones. "
                "Make it a column of the data, and fit again."
            )


def _trials(design: Design, evaluate: Evaluator) -> np.ndarray:
    """Counts that the new rows lack may cancel, as `y` does in `cbind(y, n - y)`."""
    response, columns, totals = design.formula.response, evaluate.columns, []
    names = sorted(set(response.columns))
    for guess in (0.0, 1.0):
        values = dict(columns.values)
        for name in names:
            given = pd.Series(values.get(name, np.full(len(columns), np.nan)))
            values[name] = given.astype(float).fillna(guess).to_numpy()
        parts = Evaluator(replace(columns, values=values), evaluate.transforms).raw(response)
        totals.append(sum(evaluate.numbers(response.label, part) for part in parts))
    trials = np.rint(totals[0])
    valid = np.isclose(totals[0], totals[1]) & (totals[0] >= 0) & np.isclose(totals[0], trials)
    if not valid.all():
        raise ValueError(
            f"newdata needs {listed(names)} to give a whole number of trials for {response.label}, "
            f"and does not in {columns.row_name(int(valid.argmin()))}."
        )
    return trials
