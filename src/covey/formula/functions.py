"""The functions and constants that a formula may use: formulaic's, and R's usual ones."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS
from scipy import special

from covey.errors import listed


@dataclass(frozen=True)
class Levels:
    """Values that the formula marks as categorical, with how it wants them coded."""

    values: pd.Categorical
    contrasts: Any = None
    baseline: Any = None


def _categorical(values: Any, contrasts: Any = None, *, levels: Any = None) -> Levels:
    if isinstance(values, Levels):
        return replace(
            _categorical(values.values, contrasts, levels=levels), baseline=values.baseline
        )
    found = pd.Categorical(values)
    if levels is not None:
        levels = list(levels)
        if unlisted := [value for value in found.dropna().unique().tolist() if value not in levels]:
            raise ValueError(f"levels= leaves out {listed(unlisted)}")
        found = pd.Categorical(np.asarray(found), categories=levels, ordered=True)
    return Levels(found, contrasts)


def _factor(values: Any, levels: Any = None) -> Levels:
    return _categorical(values, levels=levels)


def _relevel(values: Any, ref: Any) -> Levels:
    return replace(values if isinstance(values, Levels) else _categorical(values), baseline=ref)


def _log(values: Any, base: float | None = None) -> Any:
    return np.log(values) if base is None else np.log(values) / np.log(base)


def _as_numeric(values: Any) -> Any:
    if isinstance(values, Levels) or np.asarray(values).dtype.kind not in "biuf":
        raise ValueError("it holds categories; convert the column to numbers in the data")
    return np.asarray(values, dtype=float)


def _extreme(pairwise: np.ufunc) -> Callable[..., Any]:
    return lambda *parts: pairwise.reduce([pairwise.reduce(np.ravel(part)) for part in parts])


def _cbind(*columns: Any) -> tuple[Any, ...]:
    return columns


def _combine(*values: Any) -> Sequence[Any]:
    return list(values)


# Their first argument is taken as it is stored, not as float64.
LEVEL_FUNCTIONS = ("C", "factor", "as_factor", "relevel")
R_SPELLINGS = {"as.factor": "as_factor", "as.numeric": "as_numeric"}

# Of formulaic's, `lag` makes missing values after rows are dropped and `hashed` merges levels.
NAMESPACE: dict[str, Any] = {
    **{name: value for name, value in TRANSFORMS.items() if name not in ("lag", "hashed", "Q")},
    **{name: getattr(np, name) for name in ("sqrt", "log1p", "expm1", "abs", "floor")},
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "tanh", "sign", "pi")},
    **{name: getattr(np, name) for name in ("mean", "median", "sum")},
    "C": _categorical,
    "factor": _factor,
    "as_factor": _factor,
    "relevel": _relevel,
    "as_numeric": _as_numeric,
    "log": _log,
    "exp10": special.exp10,
    "ceiling": np.ceil,
    "qlogis": special.logit,
    "plogis": special.expit,
    "round": lambda values, digits=0: np.round(values, digits),
    "min": _extreme(np.minimum),
    "max": _extreme(np.maximum),
    "pmin": lambda *parts: functools.reduce(np.minimum, parts),
    "pmax": lambda *parts: functools.reduce(np.maximum, parts),
    "sd": lambda values: np.std(values, ddof=1),
    "ifelse": np.where,
    "cbind": _cbind,
    "c": _combine,
    "TRUE": True,
    "FALSE": False,
    "T": True,
    "F": False,
}
