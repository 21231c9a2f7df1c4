"""Multiply imputed tables, stacked so that they share one coding, scaling and default prior."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from covey.formula.columns import Column, normalise
from covey.formula.table import Columns

MOST_IMPUTATIONS = 200


def stacked(tables: Sequence[Columns]) -> Columns:
    if len(tables) == 1:
        return tables[0]
    if len({len(table) for table in tables}) > 1:
        sizes = ", ".join(f"{len(table):,}" for table in tables)
        raise ValueError(f"Imputed tables must have the same rows, but their lengths are {sizes}.")
    first = tables[0].index
    for number, table in enumerate(tables):
        if not table.index.equals(first) and table.index.isin(first).all():
            raise ValueError(
                f"Imputed table {number} has table 0's rows in another order. Sort them alike."
            )
    declared = tables[0].declared
    parts = {name: [table.values[name] for table in tables] for name in tables[0].values}
    values = {name: _joined(name, own, name in declared) for name, own in parts.items()}
    index = first.take(np.tile(np.arange(len(first)), len(tables)))
    return Columns(values, index, declared=declared)


def _joined(name: str, parts: Sequence[Column], is_declared: bool) -> Column:
    if len({isinstance(part, pd.Categorical) for part in parts}) > 1:
        raise ValueError(f"Column {name!r} holds categories in only some of the imputed tables.")
    if not isinstance(parts[0], pd.Categorical):
        return normalise(name, pd.concat(map(pd.Series, parts), ignore_index=True))
    if not is_declared:
        return normalise(name, pd.Series(np.concatenate([np.asarray(part) for part in parts])))
    # The longest declaration sets the order, in case a level is absent from some tables.
    declared = sorted((part.categories for part in parts), key=len, reverse=True)
    levels = declared[0].append(declared[1:]).unique()
    codes = np.concatenate([part.set_categories(levels).codes for part in parts])
    return pd.Categorical.from_codes(codes, levels, parts[0].ordered)


def complete_in_all(columns: Columns, count: int) -> tuple[Columns, dict[str, int]]:
    """As `Columns.complete`, but a row with a gap in one table is dropped from them all."""
    complete, missing = columns.complete()
    if count == 1 or complete.kept is None:
        return complete, missing
    rows = len(columns) // count
    usable = np.bincount(complete.kept % rows, minlength=rows) == count
    return columns.subset(np.flatnonzero(np.tile(usable, count))), missing


def one_of(columns: Columns, number: int, count: int) -> Columns:
    rows, whole = len(columns) // count, len(columns.index) // count
    own = slice(number * rows, (number + 1) * rows)
    values = {name: column[own] for name, column in columns.values.items()}
    kept = None if columns.kept is None else columns.kept[:rows]
    return Columns(values, columns.index[:whole], kept)
