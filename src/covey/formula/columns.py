"""What a column holds, whatever its dtype: numbers, truth values, levels or dates."""

import datetime
import decimal
import numbers
import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from covey.errors import listed

_NUMBER_LIKE = re.compile(
    r"""[<>≤≥=~'(]*\s*[-+\u2212]?\s*[$€£¥]?\s*[-+\u2212]?
    [.,]?\d(?:[\d.,'\u2019\s]*\d)?\.?(?:[eE][-+]?\d+)?\s*[-%$€£¥)*]*""",
    re.VERBOSE,
)
_DATE_LIKE = re.compile(r"(\d{4}([-/.])\d\d?\2\d\d?|\d\d?([-/. ])\w{1,9}\3\d{2,4})([T ]\d.*)?")
_DATES = (datetime.date, datetime.time, datetime.timedelta, pd.Period, np.datetime64)
_NUMBERS = (numbers.Real, decimal.Decimal, np.bool_)


# A NumPy array or a pandas extension array: a Series would cost more than a small fit's sampling.
Column = Any


def normalise(name: str, column: pd.Series) -> Column:
    """The column by position, as numbers, truth values, dates, declared levels or text.

    Declared levels become an ordered categorical and text an unordered one, in sorted order.
    Blank text is missing.
    """
    dtype = column.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        return _without_blanks(column.array).as_ordered()
    if isinstance(dtype, np.dtype) and dtype.kind in "biufMm":
        return column.to_numpy()
    if types.is_complex_dtype(dtype):
        raise TypeError(f"Column {name!r} holds complex numbers.")
    if types.is_bool_dtype(dtype):
        return pd.array(column.to_numpy(dtype=object, na_value=None), dtype="boolean")
    if types.is_integer_dtype(dtype):
        return column.astype("Int64").array
    if types.is_float_dtype(dtype):
        return column.to_numpy(dtype=float, na_value=np.nan)
    if dtype.kind in "Mm":
        return column.array
    return _from_objects(name, column)


def _from_objects(name: str, column: pd.Series) -> Column:
    try:
        codes, found = pd.factorize(column)
    except (TypeError, NotImplementedError) as error:
        raise TypeError(f"Column {name!r} must hold one number or label in each row.") from error
    distinct = [None if _is_blank(value) else value for value in found]
    present = [value for value in distinct if value is not None]
    if all(isinstance(value, _NUMBERS) for value in present):
        if all(isinstance(value, bool | np.bool_) for value in present):
            values = pd.array(distinct, dtype="boolean")
        elif all(
            isinstance(value, numbers.Integral) and abs(int(value)) < 2**63 for value in present
        ):
            values = pd.array([v if v is None else int(v) for v in distinct], dtype="Int64")
        else:
            values = np.array([np.nan if value is None else float(value) for value in distinct])
        return pd.api.extensions.take(values, codes, allow_fill=True)
    if all(isinstance(value, _DATES) for value in present):
        return np.array([*distinct, None], dtype=object)[codes]
    labels = [None if value is None else str(value) for value in distinct]
    written = {label for label in labels if label is not None}
    if len({label.strip() for label in written}) == len(written):
        labels = [label and label.strip() for label in labels]
    levels = sorted({label for label in labels if label is not None})
    positions = {level: position for position, level in enumerate(levels)}
    recoded = np.array([-1 if label is None else positions[label] for label in labels] + [-1])
    return pd.Categorical.from_codes(recoded[codes], pd.Index(levels, dtype=object))


def _is_blank(value: Any) -> bool:
    return isinstance(value, str) and not value.strip()


def _without_blanks(values: pd.Categorical) -> pd.Categorical:
    blanks = [level for level in values.categories if _is_blank(level)]
    return values.remove_categories(blanks) if blanks else values


def as_stored(column: Column) -> Column:
    """A complete column with its own type of value, so that its levels print as they were typed."""
    if isinstance(column.dtype, pd.BooleanDtype | pd.Int64Dtype):
        return column.to_numpy(dtype=column.dtype.numpy_dtype)
    return column


def as_variable(name: str, column: Column) -> Column:
    """A complete column as float64, or as levels that are surely meant as levels."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        if not column.dtype.ordered:
            _check_text(name, column)
        return column
    if column.dtype.kind in "biuf":
        return np.asarray(as_stored(column), dtype=float)
    raise ValueError(_dates_message(name))


def _dates_message(name: str) -> str:
    return (
        f"Column {name!r} holds dates or durations, whose unit and origin Covey will not guess. "
        f"Convert it to a number, such as elapsed days, or write C({quoted(name)}) for one "
        "level for each value."
    )


def _check_text(name: str, values: pd.Categorical) -> None:
    counts = np.bincount(values.codes, minlength=len(values.categories))
    levels = values.categories[counts > 0].tolist()
    counts = counts[counts > 0]

    def mostly(matches: Sequence[bool]) -> bool:
        return bool(2 * sum(matches) > len(levels) or 2 * (counts @ matches) > counts.sum())

    if mostly([bool(_DATE_LIKE.fullmatch(level.strip())) for level in levels]):
        raise ValueError(_dates_message(name))
    if mostly([bool(_NUMBER_LIKE.fullmatch(level.strip())) for level in levels]):
        odd = np.array(levels, dtype=object)[pd.isna(pd.to_numeric(levels, errors="coerce"))]
        detail = f"; these are not plain numbers: {listed(odd)}" if len(odd) else ""
        raise ValueError(
            f"Column {name!r} is text, but most of it reads as numbers{detail}. Convert it to "
            f"numbers, or write C({quoted(name)}) if its values are categories."
        )
    spellings: dict[str, list[str]] = {}
    for level in levels:
        spellings.setdefault(_as_read(level), []).append(level)
    if alike := [level for group in spellings.values() if len(group) > 1 for level in group]:
        raise ValueError(
            f"Column {name!r} has levels that differ only in case, spaces or encoding: "
            f"{listed(alike)}. Spell them alike, or write C({quoted(name)}) to keep them apart."
        )


def _as_read(level: str) -> str:
    """The same for labels that a person would take for the same."""
    words = unicodedata.normalize("NFKC", level).casefold().split()
    return "".join(filter(str.isprintable, " ".join(words)))


def quoted(name: str) -> str:
    """A column's name as a formula must spell it."""
    return name if re.fullmatch(r"[^\W\d][\w.]*", name) else f"`{name}`"
