"""A factor's levels: settled by the fitted rows, and matched in new ones."""

import functools
import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from covey.errors import listed
from covey.formula.columns import Column, as_stored
from covey.formula.evaluation import Evaluator, Numbers
from covey.formula.functions import Levels
from covey.formula.parts import Expression
from covey.formula.preparing import used_levels
from covey.formula.table import Columns


def fitted_factor(factor: Expression, evaluate: Evaluator) -> Numbers | Levels:
    raw = evaluate.raw(factor)
    value = evaluate.classify(factor, raw)
    if isinstance(value, Numbers):
        if evaluate.is_strict and not factor.is_lookup:
            compares = re.search(r"[=!]=|[<>]| in ", factor.code)
            if np.isscalar(raw) or (compares and not any(map(np.ptp, value.columns.values()))):
                raise ValueError(
                    f"{factor.label} is the same in every row. Check what it computes."
                )
        return value
    value = with_used_levels(factor.label, value)
    if len(value.values.categories) == 1:
        raise ValueError(
            f"{factor.label} has the one level {value.values.categories.tolist()[0]!r} in the "
            "rows used, so it has no effect to estimate. Take it out of the formula."
        )
    return value


def with_used_levels(label: str, value: Levels) -> Levels:
    values = used_levels(value.values)
    if value.baseline is not None:
        levels = values.categories.tolist()
        matches = [level for level in levels if value.baseline in (level, str(level))]
        if not matches:
            raise ValueError(f"{label} has no level {value.baseline!r}, only {listed(levels)}.")
        levels.remove(matches[0])
        values = values.reorder_categories([matches[0], *levels])
    return replace(value, values=values)


def with_levels(
    label: str, values: Column, fitted: pd.CategoricalDtype, columns: Columns
) -> pd.Categorical:
    given = pd.Categorical(as_stored(values))
    levels = fitted.categories
    reads_text = levels.dtype.kind in "MOUT"
    codes = np.append(_places(given.categories, levels, reads_text), -1)[given.codes]
    if (codes < 0).any():
        row = int(codes.argmin())
        raise ValueError(
            f"{label} has the level {given.categories.tolist()[given.codes[row]]!r} in "
            f"{columns.row_name(row)}, which the fit did not have. Its levels are "
            f"{listed(levels.tolist())}."
        )
    return pd.Categorical.from_codes(codes, dtype=fitted)


def with_more_levels(given: pd.Categorical, levels: pd.Index) -> pd.Categorical:
    """Those that the fit did not have follow its own."""
    # An unseen level is no error here, so the text "7" must not pass for one beside the id 7.
    places = _places(given.categories, levels, reads_text=True)
    if len(unseen := given.categories[places < 0]):
        places[places < 0] = len(levels) + np.arange(len(unseen))
        if unseen.dtype != levels.dtype:
            levels, unseen = levels.astype(object), unseen.astype(object)
        levels = pd.Index(levels.append(unseen), dtype=levels.dtype, tupleize_cols=False)
    return pd.Categorical.from_codes(places[given.codes], levels)


def _places(given: pd.Index, fitted: pd.Index, reads_text: bool) -> np.ndarray:
    """Of each among the fitted levels, or -1."""
    # True equals 1 here, as in a formula. Failing that, a value is matched as it would be written.
    places = {level: place for place, level in enumerate(fitted.tolist())}

    @functools.cache
    def as_written() -> dict[str, int]:
        return {written(level): place for level, place in places.items()}

    def place_of(value: Any) -> int:
        if value in places:
            return places[value]
        if isinstance(value, str) and str(value.encode()) in places:
            return places[str(value.encode())]  # Files before format 4 hold bytes as "b'F'".
        may_differ = reads_text or not isinstance(value, str)
        return as_written().get(written(value), -1) if may_differ else -1

    return np.array([*map(place_of, given.tolist())], dtype=np.intp)


def written(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, float) and value == np.float32(value).item():
        return str(np.float32(value))
    return str(value).strip().removesuffix(" 00:00:00")
