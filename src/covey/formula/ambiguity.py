"""Labels that may not mean what they would be taken for. A fit refuses them, and says why."""

import numbers
import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from covey.errors import listed
from covey.formula.columns import dates_message, quoted

_DIGITS = r"[.,]?\d(?:[\d.,'\u2019\s]*\d)?\.?"
_CURRENCY = r"(?:(?:US|R)?[$]|[€£¥₹]|USD|EUR|GBP)"
_NUMBER = re.compile(
    rf"""[<>≤≥=~'(]*\s*[-+\u2212]?\s*{_CURRENCY}?\s*[-+\u2212]?{_DIGITS}"""
    r"(?:[eE][-+]?\d+)?\s*[-+%$€£¥)*]*"
)
_WITH_UNIT = re.compile(
    rf"[<>≤≥~]?\s*[-+\u2212]?{_DIGITS}\s*(?!(?:st|nd|rd|th)$)((?:[^\W\d_]|°)[\w /°%.]{{0,15}})"
)
_END = r"[$€£¥]?\d[\d.,]*%?"
_BAND = re.compile(
    rf"""{_END}\s*\+ | (?:[<>]=?|[≤≥]|under|over|less\ than|more\ than)\s*{_END}
    | {_END}\s*(?:[-\u2013]|to)\s*{_END} | {_END}\s+(?:or|and)\s+\w+""",
    re.VERBOSE | re.IGNORECASE,
)
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_DATE = re.compile(
    rf"""(?:[a-z]{{3,9}},?\ )?
    (?: \d{{4}}([-/.])\w{{1,3}}\1\d\d? | \d\d?([-/. ])\w{{1,9}}\2\d{{2,4}}
      | {_MONTH}[- ]{_DAY}(?:,?\ |-)\d{{2,4}} | {_DAY}\ ?(?:of\ )?{_MONTH},?\ ?\d{{2,4}}
    )(?:,?[T ].*)?""",
    re.VERBOSE | re.IGNORECASE,
)
_TIME = re.compile(r"(?:\d+ days? )?\d+:\d\d(?::[\d.]+)?(?: ?[AP]M)?", re.IGNORECASE)
# What R, SAS, Stata, databases and spreadsheets write for a missing value.
_MARKS = {"NA", "N/A", "n/a", "<NA>", "#N/A", "NaN", "nan", "NaT", "NULL", "null", "\\N", ".", "?"}
_MARKS |= {"#VALUE!", "#DIV/0!", "#NULL!", "#NUM!", "#REF!"}
# More labels than this are measurements, if they hold numbers.
_FEW = 12
_FAILURES = {"no", "n", "false", "0", "0.0", "negative", "absent", "control", "failure", "none"}
_SUCCESSES = {"yes", "y", "true", "1", "1.0", "positive", "present", "case", "success", "event"}


def check_labels(name: str, values: pd.Categorical, is_declared: bool) -> None:
    """For a column that the formula does not itself mark as a factor."""
    counts = np.bincount(values.codes, minlength=len(values.categories))
    levels, counts = values.categories[counts > 0].tolist(), counts[counts > 0]
    if not is_declared:
        patterns = [_DATE, _TIME] if len(levels) > _FEW else [_DATE]
        if any(_mostly(_matching(pattern, levels), counts) for pattern in patterns):
            raise ValueError(dates_message(name))
        _check_numbers(name, levels, counts)
        check_marks(name, levels)
        check_spellings(name, levels)
    elif len({isinstance(level, numbers.Real) for level in levels}) == 2:
        # Stata and SPSS label some of a number's codes, such as 99 for a refusal.
        _check_numbers(name, [str(level) for level in levels], counts)


def check_marks(name: str, levels: Sequence[Any], may_be_level: bool = True) -> None:
    if marks := [level for level in levels if level in _MARKS]:
        otherwise = "; or, if it is a real level, declare the column as categorical" * may_be_level
        raise ValueError(
            f"Column {name!r} has the text {listed(marks)}, which may mean a missing value. Read "
            f"it as missing{otherwise}."
        )


def check_success(name: str, values: pd.Categorical) -> None:
    """Arrow and polars list levels as they appear, so an unordered pair may be in either order."""
    levels = values.categories.tolist()
    first, second = (str(level).casefold() for level in levels)
    if first in _FAILURES or second in _SUCCESSES:
        return
    if second in _FAILURES or first in _SUCCESSES or (first > second and values.codes[0] == 0):
        raise ValueError(
            f"Column {name!r} lists its levels as {listed(levels)}, but is not ordered, so it is "
            f"unclear whether {levels[1]!r} is the success. Write {quoted(name)} == {levels[0]!r} "
            f"or {quoted(name)} == {levels[1]!r} as the response, or make the column ordered."
        )


def _matching(pattern: re.Pattern[str], levels: list[str]) -> np.ndarray:
    return np.array([bool(pattern.fullmatch(level)) for level in levels])


def _mostly(found: np.ndarray, counts: np.ndarray) -> bool:
    """Of the levels, or of the rows."""
    return bool(2 * found.sum() > len(found) or 2 * (counts @ found) > counts.sum())


def _check_numbers(name: str, levels: list[str], counts: np.ndarray) -> None:
    are_numbers = _matching(_NUMBER, levels)
    if len(levels) > _FEW or (len(levels) > _FEW // 2 and np.median(counts) == 1):
        matches = map(_WITH_UNIT.fullmatch, levels)
        units = [match and match[1].casefold().rstrip("s") for match in matches]
        if commonest := pd.Series(units, dtype=object).mode().tolist():
            are_numbers |= [unit == commonest[0] for unit in units]
    if not _mostly(are_numbers, counts):
        return
    bands = [level for level in levels if _BAND.fullmatch(level)]
    rest = [level for level in levels if level not in bands]
    if bands and len(levels) <= _FEW:
        with_counts = counts.min() > 1 and all(re.fullmatch(r"-?\d+(\.0)?", one) for one in rest)
        with_words = len(bands) > 1 and not any(map(_NUMBER.fullmatch, set(rest) - {"0"}))
        if with_counts or with_words:
            return
    odd = np.array(levels, dtype=object)[pd.isna(pd.to_numeric(levels, errors="coerce"))]
    detail = f"; these are not plain numbers: {listed(odd)}" if len(odd) else ""
    raise ValueError(
        f"Column {name!r} holds labels, but most of it reads as numbers{detail}. Convert it to "
        f"numbers, or write C({quoted(name)}) if its values are categories."
    )


def check_spellings(name: str, levels: list[str]) -> None:
    """Refuses labels that a person would take for the same."""
    spellings: dict[str, list[str]] = {}
    for level in levels:
        words = unicodedata.normalize("NFKC", level).casefold().split()
        as_read = "".join(filter(str.isprintable, " ".join(words)))
        spellings.setdefault(as_read, []).append(level)
    if alike := [level for group in spellings.values() if len(group) > 1 for level in group]:
        raise ValueError(
            f"Column {name!r} has levels that differ only in case, spaces or encoding: "
            f"{listed(alike)}. Spell them alike, or write C({quoted(name)}) to keep them apart."
        )
