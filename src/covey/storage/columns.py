"""The data's columns and index, as JSON that points to arrays."""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from covey.formula.columns import as_stored, from_arrow
from covey.formula.table import Columns
from covey.storage.netcdf import Arrays, Header
from covey.storage.values import decoded, encoded, zone_name

# Keeps an array, and returns its name.
Put = Callable[[np.ndarray], str]


def packed_columns(columns: Columns, put: Put) -> Header:
    index = columns.index
    levels = [index.get_level_values(level) for level in range(index.nlevels)]
    return {
        "columns": {
            name: _packed(as_stored(column), put) for name, column in columns.values.items()
        },
        "index": [_packed(level, put) | _extension(level.dtype) for level in levels],
        "index_names": [encoded(name) for name in index.names],
    }


def unpacked_columns(packed: Header, arrays: Arrays) -> Columns:
    levels = [_index(level, arrays) for level in packed["index"]]
    names = [decoded(name) for name in packed["index_names"]]
    index = pd.MultiIndex.from_arrays(levels) if len(levels) > 1 else levels[0]
    values = {name: _unpacked(column, arrays) for name, column in packed["columns"].items()}
    return Columns(values, index.rename(names if len(levels) > 1 else names[0]))


def _extension(dtype: Any) -> Header:
    is_own = isinstance(dtype, np.dtype | pd.CategoricalDtype | pd.DatetimeTZDtype)
    return {} if is_own else {"extension": str(dtype)}


def _index(packed: Header, arrays: Arrays) -> pd.Index:
    values = _unpacked(packed, arrays)
    index = pd.Index(values, dtype=values.dtype, tupleize_cols=False)
    if "extension" in packed:
        # The labels are the same without it, as when pyarrow is not installed here.
        with contextlib.suppress(ImportError, NotImplementedError, TypeError, ValueError):
            dtype = pd.api.types.pandas_dtype(packed["extension"])
            return index if isinstance(dtype, np.dtype) else index.astype(dtype)
    return index


def _packed(values: Any, put: Put) -> Header:
    if isinstance(values.dtype, pd.ArrowDtype):
        values = from_arrow(pd.Series(values))
    dtype = values.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        values = pd.Categorical(values)
        levels, codes = _packed(values.categories, put), put(values.codes)
        return {"kind": "levels", "codes": codes, "levels": levels, "ordered": values.ordered}
    if dtype.kind in "Mm":
        times = pd.Index(values)
        zone = zone_name(times) if dtype.kind == "M" else None
        name = str(times.dtype if zone is None else times.tz_localize(None).dtype)
        return {"kind": "times", "values": put(times.asi8), "dtype": name, "zone": zone}
    if dtype.kind in "biuf" and (isinstance(dtype, np.dtype) or not pd.isna(values).any()):
        numbers = np.asarray(values, dtype=getattr(dtype, "numpy_dtype", dtype))
        stored = numbers.astype(
            {"b": np.int8, "f": float}.get(dtype.kind, numbers.dtype), copy=False
        )
        return {"kind": "numbers", "values": put(stored), "dtype": numbers.dtype.name}
    return {"kind": "text", "values": [encoded(value) for value in values]}


def _unpacked(packed: Header, arrays: Arrays) -> Any:
    if packed["kind"] == "levels":
        levels = _index(packed["levels"], arrays)
        return pd.Categorical.from_codes(arrays[packed["codes"]], levels, packed["ordered"])
    if packed["kind"] == "text":
        return np.fromiter(map(decoded, packed["values"]), object)
    values, dtype = arrays[packed["values"]], np.dtype(packed["dtype"])
    if packed["kind"] == "numbers" and dtype.kind in "biuf":
        return values.astype(dtype, copy=False)
    if packed["kind"] == "times" and dtype.kind in "Mm":
        times = pd.array(values.view(dtype))
        return times.tz_localize("UTC").tz_convert(packed["zone"]) if packed["zone"] else times
    raise ValueError(f"No column is of the kind {packed['kind']!r} and the dtype {dtype}")
