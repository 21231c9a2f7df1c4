"""The columns of a new fit: read, rid of rows that cannot be used, and checked for ambiguity."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from covey.errors import MissingDataWarning, warn
from covey.formula.ambiguity import check_labels, check_marks, check_spellings, check_success
from covey.formula.columns import as_typed
from covey.formula.evaluation import Evaluator, Transforms
from covey.formula.imputations import complete_in_all, stacked
from covey.formula.parts import Formula
from covey.formula.table import Columns, Table
from covey.formula.totals import check_no_totals


def complete_rows(names: Sequence[str], tables: Sequence[Table]) -> Columns:
    names = list(dict.fromkeys(names))
    columns = _complete_rows(stacked([table.read(names) for table in tables]), len(tables))
    check_no_totals(columns, len(tables))
    return columns


def checked(formula: Formula, columns: Columns, extra_columns: Sequence[str]) -> Columns:
    values, computed = dict(columns.values), formula.computed_columns()
    variables = (used for part in formula.expressions() for used in part.variables.values())
    unmarked = {used.column for used in variables if not used.as_stored}
    ids = {part.columns[0] for part in formula.ids if part.is_lookup}
    for name, column in values.items():
        if name in computed:
            values[name] = as_typed(column)
        if isinstance(column, pd.Categorical):
            if name in unmarked:
                check_labels(name, column, name in columns.declared)
            elif (name in extra_columns or name in ids) and name not in columns.declared:
                check_marks(name, labels := used_levels(column).categories.tolist())
                if name in ids:
                    check_spellings(name, labels)
            if name == _response_column(formula):
                values[name] = _with_success(name, column, name in columns.declared)
    return replace(columns, values=values)


def without_unexposed(formula: Formula, columns: Columns, tables: int) -> Columns:
    """No events in no exposure have a likelihood of exactly 1, though their offset is log(0)."""
    evaluate = Evaluator(columns, Transforms())
    unexposed = np.isneginf(evaluate.total(formula.offsets, may_be_log_of_zero=True))
    if not unexposed.any() or unexposed.all():
        return columns
    events = evaluate.raw(formula.response)
    unexposed &= np.asarray(events[0] if isinstance(events, tuple) else events) == 0
    in_all = unexposed.reshape(tables, -1).all(axis=0)
    return columns.subset(np.flatnonzero(~np.tile(in_all, tables)))


def without_unused_levels(formula: Formula, columns: Columns) -> Columns:
    """A fit keeps no label of a dropped row. A declared scale stays whole if a term reads it."""
    whole = columns.declared & formula.computed_columns(besides_factors=True)
    values = dict(columns.values)
    for name, column in values.items():
        if isinstance(column, pd.Categorical) and name not in whole:
            is_outcome = name == _response_column(formula) and len(column.categories) == 2
            values[name] = column if is_outcome else used_levels(column)
    return replace(columns, values=values)


def used_levels(values: pd.Categorical) -> pd.Categorical:
    levels = len(values.categories)
    # Most columns show every level in their first rows.
    for codes in (values.codes[: 50 * levels], values.codes):
        if (used := np.bincount(codes, minlength=levels) > 0).all():
            return values
    return values.set_categories(values.categories[used])


def _complete_rows(columns: Columns, tables: int) -> Columns:
    if len(columns) == 0:
        raise ValueError("The data have no rows.")
    complete, missing = complete_in_all(columns, tables)
    counts = ", ".join(f"{name!r} ({count:,})" for name, count in missing.items())
    if len(complete) == 0:
        raise ValueError(f"No rows are left once those with missing values are dropped: {counts}.")
    if missing:
        rows, dropped = len(columns) // tables, (len(columns) - len(complete)) // tables
        message = f"Dropped {dropped:,} of {rows:,} rows for missing values in {counts}."
        warn(message, MissingDataWarning)
    return complete


def _response_column(formula: Formula) -> str | None:
    """The column whose own levels the response takes, if any."""
    response = formula.response
    found = re.fullmatch(r"(?:\w+\()*(\w+)\)*", response.code)
    return response.variables[found[1]].column if found and found[1] in response.variables else None


def _with_success(name: str, column: pd.Categorical, is_declared: bool) -> pd.Categorical:
    """Ordered, if its declared order says which level is the success."""
    if len(column.categories) != 2:
        column = used_levels(column)
    if len(column.categories) != 2 or column.ordered:
        return column
    check_marks(name, column.categories.tolist(), may_be_level=False)
    if not is_declared:
        return column
    check_success(name, column)
    return column.as_ordered()
