"""One view of a pandas frame, a polars frame or a dict of columns, read a column at a time."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from covey.errors import listed
from covey.formula.columns import Column, as_stored, from_arrow, normalise

_PADDING = " \t\r\n\xa0\ufeff"


class Table:
    """The user's data, which is neither copied nor changed."""

    def __init__(self, data: Any, argument: str = "data") -> None:
        self._from_polars = type(data).__module__.partition(".")[0] == "polars"
        if self._from_polars and hasattr(data, "collect_schema"):
            keys = data.collect_schema().names()
        elif isinstance(data, pd.DataFrame | Mapping):
            keys = list(data.keys())
        else:
            raise TypeError(
                f"{argument} must be a pandas or polars data frame, or a dict of columns, "
                f"not {type(data).__name__}."
            )
        self._data = data
        self._keys: dict[str, list[Any]] = {}
        for key in keys:
            self._keys.setdefault(str(key).strip(_PADDING), []).append(key)

    @property
    def names(self) -> list[str]:
        return list(self._keys)

    def read(self, names: Sequence[str], trim: bool = True) -> "Columns":
        for name in names:
            if name not in self._keys:
                raise ValueError(f"The data have no column {name!r}.")
            if len(self._keys[name]) > 1:
                raise ValueError(f"The data have {len(self._keys[name])} columns named {name!r}.")
        # A model with no variables, such as an intercept for new rows, still needs their number.
        keys = {name: self._keys[name][0] for name in names or self.names[:1]}
        if self._from_polars:
            frame = self._data.lazy().select(list(keys.values())).collect()
            found = {name: _from_polars(frame[key]) for name, key in keys.items()}
            index = pd.RangeIndex(frame.height)
        elif isinstance(self._data, pd.DataFrame):
            found, index = {name: self._data[key] for name, key in keys.items()}, self._data.index
        else:
            found, index = _from_mapping({name: self._data[key] for name, key in keys.items()})
        found = {name: from_arrow(found[name]) for name in names}
        declared = (name for name in names if isinstance(found[name].dtype, pd.CategoricalDtype))
        values = {name: normalise(name, found[name], trim) for name in names}
        return Columns(values, index, declared=frozenset(declared))


@dataclass(frozen=True)
class Columns:
    """Normalised columns, indexed by position, and the rows that they came from.

    The `declared` ones came as categories, not as text.
    """

    values: dict[str, Column]
    index: pd.Index
    kept: np.ndarray | None = None
    declared: frozenset[str] = frozenset()

    def __len__(self) -> int:
        return len(self.index if self.kept is None else self.kept)

    def row_name(self, row: int) -> str:
        """A row as the user would look it up in the data."""
        position = int(row if self.kept is None else self.kept[row])
        label = self.index[position : position + 1].tolist()[0]
        if isinstance(label, int) and label == position:
            return f"row {position}"
        return f"row {label!r} (position {position})"

    @property
    def used_index(self) -> pd.Index:
        return self.index if self.kept is None else self.index[self.kept]

    def positions(self, block: slice) -> slice | np.ndarray:
        """Where a block of these rows stood in the table."""
        return block if self.kept is None else self.kept[block]

    def whole(self) -> "Columns":
        """Names for all the table's rows, with no values."""
        return Columns({}, self.index)

    def subset(self, rows: np.ndarray) -> "Columns":
        values = {name: column[rows] for name, column in self.values.items()}
        return replace(self, values=values, kept=rows if self.kept is None else self.kept[rows])

    def only_used(self) -> "Columns":
        """With no trace of the table's other rows."""
        return Columns(self.values, _without_unused_labels(self.used_index))

    def typical(self, name: str, count: int, weights: np.ndarray | None = None) -> Column:
        """`count` copies of a column's middle number, or its commonest level."""
        column = as_stored(self.values[name])
        if column.dtype.kind in "iuf":
            order = np.argsort(column)
            ends = np.cumsum(np.ones(len(order)) if weights is None else weights[order])
            row = order[np.searchsorted(ends, ends[-1] / 2, side="right")]
        else:
            codes = pd.factorize(column)[0]
            row = np.argmax(codes == np.bincount(codes, weights).argmax())
        return column[np.full(count, row)]

    def complete(self, ignoring: Collection[str] = ()) -> tuple["Columns", dict[str, int]]:
        """The rows with nothing missing, and how many values each column was missing."""
        incomplete = np.zeros(len(self), dtype=bool)
        counts = {}
        for name, column in self.values.items():
            missing = pd.isna(column)
            if missing.any() and name not in ignoring:
                counts[name] = int(missing.sum())
                incomplete |= missing
        if not counts:
            return self, counts
        return self.subset(np.flatnonzero(~incomplete)), counts


def _without_unused_labels(index: pd.Index) -> pd.Index:
    if isinstance(index, pd.MultiIndex):
        index = index.remove_unused_levels()
        return index.set_levels([*map(_without_unused_labels, index.levels)])
    return index.remove_unused_categories() if isinstance(index, pd.CategoricalIndex) else index


def _from_polars(column: Any) -> pd.Series:
    """Converted without pyarrow, which polars does not require."""
    if type(column.dtype).__name__ == "Enum":
        codes = column.to_physical().cast(int).fill_null(-1).to_numpy()
        return pd.Series(pd.Categorical.from_codes(codes, column.dtype.categories.to_list(), True))
    if column.dtype.is_integer() and column.null_count():
        whole = column.fill_null(0).to_numpy()
        return pd.Series(pd.arrays.IntegerArray(whole, column.is_null().to_numpy()))
    return pd.Series(column.to_numpy(), copy=False)


def _from_mapping(columns: dict[str, Any]) -> tuple[dict[str, pd.Series], pd.Index]:
    found = {}
    for name, column in columns.items():
        is_sequence = pd.api.types.is_list_like(column, allow_sets=False)
        if type(column).__module__.partition(".")[0] == "polars":
            found[name] = _from_polars(column)
        elif isinstance(column, Mapping) or (is_sequence and getattr(column, "ndim", 1) == 1):
            found[name] = pd.Series(column, copy=False)
        else:
            raise TypeError(f"Column {name!r} must be a one-dimensional sequence of values.")
    lengths = {name: len(column) for name, column in found.items()}
    if len(set(lengths.values())) > 1:
        sizes = ", ".join(f"{name!r} has {length:,}" for name, length in lengths.items())
        raise ValueError(f"The columns differ in length: {sizes}.")
    labelled = [name for name in found if isinstance(columns[name], pd.Series | Mapping)]
    if not labelled:
        return found, pd.RangeIndex(max(lengths.values(), default=0))
    index = found[labelled[0]].index
    if not all(found[name].index.equals(index) for name in labelled):
        raise ValueError(
            f"The columns {listed(labelled)} have different indexes, so it is unclear which "
            "rows belong together. Put them in one data frame."
        )
    return found, index
