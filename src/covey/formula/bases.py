"""Polynomials, splines and bands of a number, as R makes them.

Each learns its `_state` from the fitted rows, and codes new rows by it.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import scipy  # Its interpolate loads on first use.
from formulaic.transforms import TRANSFORMS

from covey.errors import check_count
from covey.formula.limits import check_cells, check_width

_MOST_DEGREE = 50


@dataclass(frozen=True)
class Basis:
    """Columns by number. Those that add up to 1 `span_intercept`, as a factor's levels do."""

    columns: dict[Any, np.ndarray]
    spans_intercept: bool = False


def poly(x: Any, degree: int = 1, raw: bool = False, *, _state: dict[str, Any]) -> Basis:
    x, degree = np.asarray(x, dtype=float), _degree(degree)
    _check_size(x, degree)
    if raw:
        return Basis({power: x**power for power in range(1, degree + 1)})
    if not _state and (distinct := len(pd.unique(x))) <= degree:
        raise ValueError(f"its degree must be below its {distinct} distinct values")
    found = TRANSFORMS["poly"](x, degree, _state=_state)
    return Basis(dict(enumerate(np.asarray(found).T, start=1)))


def bs(
    x: Any,
    df: int | None = None,
    knots: Any = None,
    degree: int = 3,
    include_intercept: bool = False,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    extrapolation: str = "extend",
    *,
    intercept: bool = False,
    Boundary_knots: Any = None,
    _state: dict[str, Any],
) -> Basis:
    x, degree = np.asarray(x, dtype=float), _degree(degree, 0)
    whole = include_intercept or intercept
    bounds = (lower_bound, upper_bound) if Boundary_knots is None else Boundary_knots
    low, *inner, high = _knots(x, df, knots, bounds, degree + whole, _state)
    found = TRANSFORMS["bs"](x, None, inner, degree, whole, low, high, extrapolation)
    return Basis(dict(found), whole)


def ns(
    x: Any,
    df: int | None = None,
    knots: Any = None,
    intercept: bool = False,
    Boundary_knots: Any = (None, None),
    *,
    _state: dict[str, Any],
) -> Basis:
    """The cubic B-splines' combinations that are straight at and beyond the boundary knots."""
    x, first = np.asarray(x, dtype=float), 0 if intercept else 1
    knots = _knots(x, df, knots, Boundary_knots, 2 - first, _state)
    padded, size = np.pad(knots, 3, mode="edge"), len(knots) + 2
    if "mixing" not in _state:
        basis = scipy.interpolate.BSpline(padded, np.eye(size)[:, first:], 3)
        straight = np.linalg.qr(basis(padded[[0, -1]], nu=2).T, "complete")[0][:, 2:]
        _state["mixing"] = np.pad(straight, ((first, 0), (0, 0)))
    splines = scipy.interpolate.BSpline(padded, _state["mixing"], 3)
    inside = np.clip(x, knots[0], knots[-1])
    values = splines(inside) + (x - inside)[:, None] * splines(inside, 1)
    return Basis(dict(enumerate(values.T, start=1)), intercept)


def cubic(
    name: str, x: Any, df: int | None = None, knots: Any = None, *others: Any, **options: Any
) -> Basis:
    """mgcv's natural or cyclic cubic regression spline, which formulaic calls `name`."""
    _check_size(x, max(np.size(options["_state"].get("knots", knots)), df or 0))
    found = TRANSFORMS[name](x, df, None if knots is None else np.ravel(knots), *others, **options)
    return Basis(dict(found), options["_state"]["constraints"] is None)


def cut(
    x: Any,
    breaks: Any,
    labels: Any = None,
    include_lowest: bool = False,
    right: bool = True,
    ordered_result: bool = False,
    *,
    _state: dict[str, Any],
) -> Any:
    """`breaks` are the ends of the bands, or their number."""
    x = np.asarray(x, dtype=float)
    if "breaks" not in _state:
        _state["breaks"] = _band_ends(x, breaks)
    ends = _state["breaks"]
    if not (ends[1:] > ends[:-1]).all():
        raise ValueError("its breaks are not all different")
    codes = np.searchsorted(ends, x, "left" if right else "right") - 1
    if include_lowest:
        codes[x == ends[0 if right else -1]] = 0 if right else len(ends) - 2
    codes[codes == len(ends) - 1] = -1
    if labels is False:
        return np.where(codes < 0, np.nan, codes + 1.0)
    if labels is None:
        labels = _band_labels(ends, right, include_lowest)
    if len(labels) != len(ends) - 1:
        raise ValueError(f"it has {len(ends) - 1} bands, but {len(labels)} labels")
    return pd.Categorical.from_codes(codes, labels, ordered=True)


def _band_ends(x: np.ndarray, breaks: Any) -> np.ndarray:
    if np.size(breaks) != 1:
        return np.sort(np.asarray(breaks, dtype=float))
    check_width(count := check_count("breaks", np.ravel(breaks)[0], 2))
    ends = np.linspace(x.min(), x.max(), count + 1)
    ends[[0, -1]] += np.array([-1e-3, 1e-3]) * np.ptp(x)
    return ends


def _band_labels(ends: np.ndarray, right: bool, include_lowest: bool) -> list[str]:
    for digits in range(3, 18):
        texts = [f"{end:.{digits}g}".replace("inf", "Inf") for end in ends]
        if len(set(texts)) == len(texts):
            break
    opens, closes = ([bracket] * (len(ends) - 1) for bracket in ("(]" if right else "[)"))
    if include_lowest:
        opens[0], closes[-1] = "[]"
    return [f"{opens[at]}{texts[at]},{texts[at + 1]}{closes[at]}" for at in range(len(opens))]


def _knots(
    x: np.ndarray, df: int | None, knots: Any, bounds: Any, least_df: int, state: dict[str, Any]
) -> list[float]:
    """In order, from one boundary knot to the other."""
    if "knots" not in state:
        low = x.min() if bounds[0] is None else bounds[0]
        high = x.max() if bounds[1] is None else bounds[1]
        if not low < high:
            raise ValueError("a spline needs a range of values")
        if df is None:
            inner = np.sort(np.ravel([] if knots is None else knots).astype(float))
        elif knots is None:
            _check_size(x, df := check_count("df", df, least_df))
            levels = np.linspace(0, 1, df - least_df + 2)[1:-1]
            inner = np.unique(np.quantile(x[(low <= x) & (x <= high)], levels))
        else:
            raise ValueError("give df or knots, not both")
        if ((inner < low) | (inner > high)).any():
            raise ValueError(f"its knots must lie between {low:g} and {high:g}")
        # Tied values can put a knot on the boundary, where it would leave those rows no basis.
        state["knots"] = [float(low), *inner[(low < inner) & (inner < high)].tolist(), float(high)]
    _check_size(x, len(state["knots"]))
    return state["knots"]


def _degree(degree: Any, least: int = 1) -> int:
    if check_count("degree", degree, least) > _MOST_DEGREE:
        raise ValueError(f"its degree is past the limit of {_MOST_DEGREE}")
    return int(degree)


def _check_size(x: Any, columns: int) -> None:
    check_width(columns)
    check_cells(len(x), columns)
