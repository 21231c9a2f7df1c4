"""The functions and constants that a formula may use: formulaic's, and R's usual ones."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS
from scipy import special

from covey.errors import check_count, listed
from covey.formula import bases
from covey.formula.limits import check_width

_STATEFUL = "__is_stateful_transform__"


@dataclass(frozen=True)
class Levels:
    """Values that the formula marks as categorical, with how it wants them coded."""

    values: pd.Categorical
    contrasts: Any = None
    baseline: Any = None


def _categorical(values: Any, contrasts: Any = None, *, levels: Any = None) -> Levels:
    if isinstance(values, Levels):
        recoded = _categorical(values.values, contrasts, levels=levels)
        return replace(recoded, baseline=values.baseline)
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


def _summary(function: Callable[..., Any]) -> Callable[..., Any]:
    """It takes R's na.rm, which has nothing left to remove."""
    return lambda *given, na_rm=False, **named: function(*given, **named)


def _extreme(pairwise: np.ufunc, is_strict: bool = True) -> Callable[..., Any]:
    def extreme(*parts: Any) -> Any:
        if is_strict and len({np.ndim(part) for part in parts}) > 1:
            name = pairwise.__name__[:3]
            raise ValueError(
                f"{name}() gives one number for all the rows. For each row's own, write p{name}()"
            )
        return pairwise.reduce([pairwise.reduce(np.ravel(part)) for part in parts])

    return _summary(extreme)


def _interaction(*parts: Any, sep: str = ".", drop: bool = True) -> Levels:
    """One level for each combination in use. As in R, the first part's change fastest."""
    factors = [_categorical(part).values for part in parts]
    codes = np.column_stack([factor.codes for factor in factors[::-1]])
    used, combined = np.unique(codes, axis=0, return_inverse=True)
    labels = [
        sep.join(_as_text(f.categories[code]) for f, code in zip(factors, row[::-1], strict=True))
        for row in used
    ]
    if len(set(labels)) < len(labels):
        raise ValueError(f"two combinations have the same label. Give another sep than {sep!r}")
    whole = (codes >= 0).all(axis=1)
    return Levels(pd.Categorical.from_codes(np.where(whole, combined.ravel(), -1), labels))


def _as_text(level: Any) -> str:
    """Alike for 1, 1.0 and True, since new rows may hold any of them."""
    return f"{level:.15g}" if isinstance(level, float | np.number | np.bool_ | int) else str(level)


def _seq(from_: float, to: float, by: float | None = None, length_out: int | None = None) -> Any:
    if length_out is not None:
        if by is not None:
            raise ValueError("give by or length.out, not both")
        check_width(count := check_count("length.out", length_out))
        return np.linspace(from_, to, count)
    if by is None:
        by = 1 if to >= from_ else -1
    if by == 0 or (to - from_) / by < 0:
        raise ValueError(f"steps of {by:g} do not lead from {from_:g} to {to:g}")
    check_width(count := int((to - from_) / by + 1 + 1e-10))
    return from_ + by * np.arange(count)


def _stateful(function: Callable[..., Any]) -> Callable[..., Any]:
    """Marked as formulaic marks its own transforms, which take a `_state`."""
    setattr(function, _STATEFUL, True)
    return function


def is_stateful(function: Any) -> bool:
    return getattr(function, _STATEFUL, False) is True


def _formulaics_basis(name: str) -> Callable[..., bases.Basis]:
    def basis(*given: Any, **named: Any) -> bases.Basis:
        sizes = [v for v in (*given[1:], *named.values()) if isinstance(v, int | float)]
        check_width(int(named.get("df") or named.get("degree") or max(sizes[:1], default=0)))
        found = TRANSFORMS[name](*given, **named)
        if isinstance(found, dict):
            return bases.Basis(dict(found))
        # Raw powers were numbered from 0.
        return bases.Basis(dict(enumerate(np.asarray(found).T, start=1 if named["_state"] else 0)))

    return _stateful(basis)


def _combine(*values: Any) -> Sequence[Any]:
    return [one for value in values for one in (value if np.ndim(value) else [value])]


# Their first argument is taken as it is stored, not as float64.
LEVEL_FUNCTIONS = ("C", "factor", "as_factor", "relevel")
R_SPELLINGS = {f"as.{kind}": f"as_{kind}" for kind in ("factor", "numeric", "integer")}

# Of formulaic's, `lag` makes missing values after rows are dropped and `hashed` merges levels.
NAMESPACE: dict[str, Any] = {
    **{name: value for name, value in TRANSFORMS.items() if name not in ("lag", "hashed", "Q")},
    **{name: getattr(np, name) for name in ("sqrt", "log1p", "expm1", "abs", "floor", "trunc")},
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "tanh", "sign", "pi")},
    **{name: _summary(getattr(np, name)) for name in ("mean", "median", "sum")},
    "C": _categorical,
    "factor": _factor,
    "as_factor": _factor,
    "relevel": _relevel,
    "as_numeric": _as_numeric,
    "as_integer": lambda values: np.trunc(_as_numeric(values)),
    "interaction": _interaction,
    **{name: _stateful(getattr(bases, name)) for name in ("poly", "bs", "ns", "cut")},
    **{name: _stateful(functools.partial(bases.cubic, name)) for name in ("cr", "cs", "cc")},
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
    "sd": _summary(lambda values: np.std(values, ddof=1)),
    "quantile": _summary(lambda values, probs=(0, 0.25, 0.5, 0.75, 1): np.quantile(values, probs)),
    "seq": _seq,
    "Inf": np.inf,
    "ifelse": np.where,
    "cbind": lambda *columns: columns,
    "c": _combine,
    "TRUE": True,
    "FALSE": False,
    "T": True,
    "F": False,
}

# What the formulas of fits saved before format 4 meant.
NAMESPACE_BEFORE_FORMAT_4 = NAMESPACE | {
    **{name: _formulaics_basis(name) for name in ("poly", "bs", "cr", "cs", "cc")},
    "min": _extreme(np.minimum, is_strict=False),
    "max": _extreme(np.maximum, is_strict=False),
}
