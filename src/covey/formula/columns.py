"""What a column holds, whatever its dtype: numbers, truth values, levels or dates."""

import datetime
import decimal
import numbers
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from covey.errors import listed

_DATES = (datetime.date, datetime.time, datetime.timedelta, pd.Period, np.datetime64)
_NUMBERS = (numbers.Real, decimal.Decimal, np.bool_)

# A NumPy array or a pandas extension array: a Series would cost more than a small fit's sampling.
Column = Any


def from_arrow(column: pd.Series) -> pd.Series:
    """Arrow's times and ordered dictionaries as pandas' own, which keep their zone and order."""
    dtype = column.dtype
    is_ordered = getattr(getattr(dtype, "pyarrow_dtype", None), "ordered", False)
    if isinstance(dtype, pd.ArrowDtype) and (dtype.kind in "Mm" or is_ordered):
        return column.array.__arrow_array__().to_pandas()
    return column


def normalise(name: str, column: pd.Series, trim: bool = True) -> Column:
    """The column by position, as numbers, truth values, dates or levels.

    Text becomes levels in sorted order. Blank text is missing, and `trim` strips the rest.
    """
    dtype = column.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        declared = dtype.categories.tolist()
        labels = [_label(name, level, trim) for level in declared]
        if labels == declared:
            return column.array
        levels = [label for label in dict.fromkeys(labels) if label is not None]
        # pandas sorts text as it stands, so a stray space would choose the baseline or the success.
        is_text = dtype.categories.inferred_type in ("string", "bytes")
        if is_text and not dtype.ordered and declared == sorted(declared):
            levels.sort()
        return _recoded(column.array.codes, labels, levels, dtype.ordered)
    if isinstance(dtype, np.dtype) and dtype.kind in "biufMm":
        return column.to_numpy()
    if types.is_complex_dtype(dtype):
        raise TypeError(f"Column {name!r} holds complex numbers.")
    if types.is_bool_dtype(dtype):
        return pd.array(column.to_numpy(dtype=object, na_value=None), dtype="boolean")
    if types.is_integer_dtype(dtype):
        return column.astype("Int64").array
    if types.is_float_dtype(dtype):
        return column.to_numpy(dtype=getattr(dtype, "numpy_dtype", float), na_value=np.nan)
    if dtype.kind in "Mm":
        return column.array
    return _from_objects(name, column, trim)


def _from_objects(name: str, column: pd.Series, trim: bool) -> Column:
    try:
        codes, found = pd.factorize(column)
    except (TypeError, NotImplementedError) as error:
        raise TypeError(f"Column {name!r} must hold one number or label in each row.") from error
    distinct = [_label(name, value, trim) for value in found]
    present = [value for value in distinct if value is not None]
    if all(isinstance(value, _NUMBERS) for value in present):
        if all(isinstance(value, bool | np.bool_) for value in present):
            values = pd.array(distinct, dtype="boolean")
        elif all(isinstance(v, numbers.Integral) and abs(int(v)) < 2**63 for v in present):
            values = pd.array([v if v is None else int(v) for v in distinct], dtype="Int64")
        else:
            values = np.array([np.nan if value is None else float(value) for value in distinct])
        return pd.api.extensions.take(values, codes, allow_fill=True)
    if all(isinstance(value, _DATES) for value in present):
        return np.array([*distinct, None], dtype=object)[codes]
    labels = [None if value is None else str(value) for value in distinct]
    return _recoded(codes, labels, sorted({label for label in labels if label is not None}), False)


def _label(name: str, value: Any, trim: bool) -> Any:
    """None for a blank. SAS files and HDF5 tables hold their text as bytes."""
    if isinstance(value, bytes):
        try:
            value = value.decode()
        except UnicodeDecodeError:
            raise ValueError(
                f"Column {name!r} holds bytes that are not UTF-8, such as {value!r}. Decode it."
            ) from None
    if not isinstance(value, str):
        return value
    return (value.strip() if trim else value) if value.strip() else None


def _recoded(
    codes: np.ndarray, labels: Sequence[Any], levels: Sequence[Any], ordered: bool
) -> pd.Categorical:
    positions = {level: position for position, level in enumerate(levels)}
    recoded = np.array([positions.get(label, -1) for label in labels] + [-1])
    return pd.Categorical.from_codes(recoded[codes], pd.Index(levels, dtype=object), ordered)


def as_typed(column: Column) -> Column:
    """Short floats as the decimals that they stand for, so that float32's 0.7 is not under 0.7."""
    if not (isinstance(column, np.ndarray) and column.dtype in (np.float16, np.float32)):
        return column
    values = column.astype(float)
    places = np.finfo(column.dtype).precision - np.floor(np.log10(np.abs(values)))
    for digits in (places, places - 1):
        up, down = 10 ** np.maximum(digits, 0), 10 ** np.maximum(-digits, 0)
        rounded = np.rint(column * up / down) / up * down
        np.copyto(values, rounded, where=rounded.astype(column.dtype) == column)
    return values


def as_stored(column: Column) -> Column:
    """A complete column with its own type of value, so that its levels print as they were typed."""
    if isinstance(column.dtype, pd.BooleanDtype | pd.Int64Dtype):
        return column.to_numpy(dtype=column.dtype.numpy_dtype)
    return column


def as_variable(name: str, column: Column) -> Column:
    """A complete column as float64, or as levels."""
    if isinstance(column, pd.Categorical):
        return column
    if column.dtype.kind in "biuf":
        return np.asarray(as_stored(column), dtype=float)
    raise ValueError(dates_message(name))


def as_numbers(role: str, name: str, column: Column) -> np.ndarray:
    if not isinstance(column, pd.Categorical):
        return as_variable(name, column)
    labels = column.categories.astype(object)
    odd = labels[pd.isna(pd.to_numeric(labels, errors="coerce"))]
    such_as = f" such as {listed(odd, 4)}" if len(odd) else ""
    raise ValueError(f"{role} {name!r} must hold numbers, not categories or text{such_as}.")


def dates_message(name: str) -> str:
    return (
        f"Column {name!r} holds dates or durations, whose unit and origin Covey will not guess. "
        f"Convert it to a number, such as elapsed days, or write C({quoted(name)}) for one "
        "level for each value."
    )


def quoted(name: str) -> str:
    """A column's name as a formula must spell it."""
    return name if re.fullmatch(r"[^\W\d][\w.]*", name) else f"`{name}`"
