"""`by`: the columns whose values put rows in groups."""

from typing import Any

import numpy as np
import pandas as pd

from covey.errors import listed, suggestion
from covey.formula.columns import as_stored, as_typed
from covey.formula.table import Columns, Table

_MOST_COLUMNS = 8


def read_by(by: Any, rows: Columns, tables: int, newdata: Any = None) -> pd.DataFrame:
    """The values of each of `rows`, which may be of several stacked tables.

    A column of the model or of `newdata` is given by its name, and any other as a Series.
    """
    found, is_list = {}, isinstance(by, list | tuple)
    if is_list and len(by) > _MOST_COLUMNS and all(map(np.isscalar, by)):
        raise ValueError("by takes names, or a Series or array of values, but not a list of them.")
    for one in by if is_list else [] if by is None else [by]:
        name = one.strip() if isinstance(one, str) else str(getattr(one, "name", None) or "by")
        if name in found:
            raise ValueError(f"by has {name!r} twice.")
        if not isinstance(one, str):
            column = _aligned(name, one, rows, tables)
        elif newdata is not None:
            table = Table(newdata, "newdata")
            _check_known(name, table.names, "newdata", "")
            column = table.read([name]).values[name][rows.positions(slice(None))]
        else:
            advice = f" A fit keeps no others, so pass the column itself: by=data[{name!r}]."
            _check_known(name, list(rows.values), "the model", advice)
            column = rows.values[name]
        if (missing := pd.isna(column)).any():
            raise ValueError(
                f"by needs {name}, which {rows.row_name(int(missing.argmax()))} lacks."
            )
        found[name] = as_typed(as_stored(column))
    return pd.DataFrame(found, pd.RangeIndex(len(rows)))


def grouped(values: pd.DataFrame) -> tuple[np.ndarray, pd.DataFrame]:
    """Each row's group, and the groups' values, in order."""
    if not len(values.columns):
        return np.zeros(len(values), dtype=np.intp), values[:1]
    codes = values.groupby(list(values), observed=True).ngroup().to_numpy(np.intp)
    rows = np.empty(codes.max() + 1, dtype=np.intp)
    rows[codes] = np.arange(len(codes))
    return codes, values.iloc[rows].reset_index(drop=True)


def _check_known(name: str, known: list[str], owner: str, advice: str) -> None:
    if name not in known:
        hint = suggestion(name, known) or f" They are {listed(known, 20)}."
        raise ValueError(f"by names {name!r}, which is not a column of {owner}.{hint}{advice}")


def _aligned(name: str, values: Any, rows: Columns, tables: int) -> Any:
    """A pandas Series is matched by its labels, and anything else by position."""
    if np.ndim(values) != 1:
        raise TypeError("by must be a column's name, a Series or an array, or a list of those.")
    given, count = Table({name: values}).read([name]), len(rows) // tables
    whole, used, is_labelled = (
        rows.index[: len(rows.index) // tables],
        rows.used_index[:count],
        isinstance(values, pd.Series),
    )
    places = np.array([-1])
    if given.index.equals(whole) if is_labelled else len(given) == len(whole):
        places = np.arange(len(rows.index))[rows.positions(slice(None))][:count]
    elif given.index.equals(used) if is_labelled else len(given) == count:
        places = np.arange(count)
    elif is_labelled and given.index.is_unique:
        places = given.index.get_indexer(used)
    if places.min() < 0:
        raise ValueError(
            f"by has {len(given):,} values of {name}, which cannot be matched to the {count:,} "
            "rows used. Pass one for each of those, or a pandas Series that has their labels once."
        )
    return given.values[name][np.tile(places, tables)]
