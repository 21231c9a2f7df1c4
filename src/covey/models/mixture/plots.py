"""The figures of a mixture analysis. Each draws one of the fit's tables.

`are_ratios` asks for a log scale, on which no effect is 1.
"""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from covey.errors import check_choice
from covey.formula.levels import written
from covey.results import figures
from covey.results.figures import (
    BAND,
    COLOURS,
    GUIDE,
    INK,
    MARKERS,
    panel,
    plain,
    point_ranges,
    ratio_axis,
)

_SHADES = ("white", GUIDE, INK, BAND)
_NO_EFFECT = {"color": GUIDE, "linewidth": 0.8, "linestyle": "--"}

# Each exposure's values in the data.
Observed = dict[str, np.ndarray]
# Each level of the modifier, or None, with its part of a table.
Strata = list[tuple[Any, pd.DataFrame]]
_MOST_IN_PAIRS = 8


def scale_labels(h_label: str, is_of_counts: bool) -> dict[str, str]:
    return {
        "link": h_label,
        "difference": "Difference in the expected count" if is_of_counts else "Risk difference",
        "ratio": f"Median {'rate' if is_of_counts else 'risk'} ratio",
        "odds_ratio": "Median odds ratio",
    }


def of_summary(
    summary: Callable[..., pd.DataFrame],
    draw: Callable[..., Any],
    labels: dict[str, str],
    modifier: str | None,
    overlays: bool = False,
    **fixed: Any,
) -> Callable[..., Any]:
    """A plot that takes the summary's options, and draws its table.

    Each level of a modifier has a panel, unless `draw` `overlays` them itself.
    """

    def plot(ax: Any, scale: str = "link", stratum: Any = None, **options: Any) -> Any:
        table, are_ratios = summary(scale=scale, **(fixed | options), draws=False), "ratio" in scale
        label = labels[scale]
        table = table.assign(mean=table["median"]) if are_ratios else table
        strata = [(None, table)]
        if modifier:
            groups = table.groupby(modifier, sort=False)
            strata = [(name, rows.drop(columns=modifier)) for name, rows in groups]
        if stratum is not None:
            names = [str(name) for name, _ in strata if name]
            strata = [strata[names.index(check_choice("stratum", written(stratum), names))]]
        if overlays:
            return draw(strata, modifier, label, are_ratios, ax)
        if len(strata) == 1:
            return draw(strata[0][1], label, are_ratios, ax)
        height = 2.2 + 0.1 * len(strata[0][1]) if "exposure" in table else 4
        axes = figures.panels(ax, len(strata), size=(5, max(height, 3.5)))
        for one, (name, rows) in zip(axes, strata, strict=True):
            draw(rows, label, are_ratios, one)
            one.set_title(plain(f"{modifier} = {name}"), fontsize=10, loc="left")
        figures.share_limits(axes)
        return axes

    return plot


def all_slices(
    slices: Callable[..., Any], names: list[str], has_modifier: bool, ax: Any, **options: Any
) -> np.ndarray:
    """Each exposure along a column, with each other one at its quantiles in a row."""
    if not 2 <= len(names) <= _MOST_IN_PAIRS:
        raise ValueError(
            f"Slices of all pairs take 2 to {_MOST_IN_PAIRS} exposures, not {len(names)}."
        )
    if has_modifier and options.get("stratum") is None:
        raise ValueError(
            "Slices of all pairs are of one level of the modifier. Name it by stratum=."
        )
    axes = figures.panels(ax, len(names) ** 2, len(names), (2.6, 2.1)).reshape(len(names), -1)
    for (row, b), (column, a) in itertools.product(enumerate(names), repeat=2):
        one = axes[row, column]
        if a == b:
            one.set_axis_off()
            continue
        legend = slices(one, a=a, b=b, **({"points": 20} | options)).get_legend()
        # The row's legend stands in its empty panel.
        texts, title = (
            [text.get_text() for text in legend.get_texts()],
            legend.get_title().get_text(),
        )
        axes[row, row].legend(
            legend.legend_handles, texts, title=title, frameon=False, loc="center"
        )
        legend.remove()
        if column != (row == 0):
            one.set_ylabel("")
    figures.share_limits(axes[~np.eye(len(names), dtype=bool)], "y")
    return axes


def _style(number: int, name: str | None) -> dict[str, Any]:
    return {"color": COLOURS[number], "marker": MARKERS[number % 4], "label": name and plain(name)}


def _shift(number: int, count: int) -> float:
    """Of points that would stand on each other, as a share of the room that they have."""
    return (number - (count - 1) / 2) / count


def _percentile(quantile: float) -> str:
    return f"{100 * quantile:g}%"


def _is_binary(values: np.ndarray) -> bool:
    return len(np.unique(values)) == 2


def _two_values(ax: Any, which: str, values: np.ndarray) -> None:
    """The axis of a binary exposure marks its two values, and nothing between."""
    low, high = values.min(), values.max()
    half = (high - low) / 2
    ax.set(**{f"{which}ticks": [low, high], f"{which}lim": (low - half, high + half)})


def pips(table: pd.DataFrame, ax: Any) -> Any:
    keys = ["group_pip", "group", "pip"] if "group" in table else "pip"
    table = table.sort_values(keys, ascending=False)
    ax, places = panel(ax, 6, 1.5 + 0.24 * len(table)), range(len(table))
    ax.barh(places, table["pip"], 0.7, color=BAND, edgecolor=INK, linewidth=0.6)
    errors = 2 * table["mcse"]
    ax.errorbar(table["pip"], places, xerr=errors, linestyle="none", color=INK, linewidth=0.8)
    ax.plot(table["prior"], places, "|", color="black", markersize=11, label="Prior")
    labels = list(table.index)
    if "group" in table:
        style = {"color": INK, "markersize": 4, "clip_on": False}
        ax.plot(table["group_pip"], places, "D", label="Its group", **style)
        groups = table["group"].items()
        labels = [name if pd.isna(group) else f"{name} ({group})" for name, group in groups]
    figures.label_rows(ax, labels)
    ax.set(xlim=(0, 1), xlabel="Posterior inclusion probability")
    ax.legend(frameon=False, ncols=2, loc="lower right", bbox_to_anchor=(1, 1))
    return ax


def overall(strata: Strata, modifier: str | None, label: str, are_ratios: bool, ax: Any) -> Any:
    ax, quantiles = panel(ax, 7 if modifier else 6), np.unique(strata[0][1]["quantile"])
    ax.axhline(float(are_ratios), **_NO_EFFECT)
    room = 0.5 * np.diff(quantiles).min(initial=0.05)
    for number, (name, table) in enumerate(strata):
        point_ranges(
            ax,
            table["quantile"] + room * _shift(number, len(strata)),
            table,
            **_style(number, name),
        )
    if modifier:
        figures.legend(ax, plain(modifier))
    ax.set(xlabel="Quantile of the exposures", ylabel=plain(label))
    if are_ratios:
        ratio_axis(ax, "y")
    return ax


def single(table: pd.DataFrame, label: str, are_ratios: bool, ax: Any) -> Any:
    names = table["exposure"].unique()
    parts = list(table.groupby("quantile", sort=False)) if "quantile" in table else [(None, table)]
    ax = panel(ax, 6.5, 1.6 + (0.14 + 0.1 * len(parts)) * len(names))
    ax.axvline(float(are_ratios), **_NO_EFFECT)
    for number, (quantile, part) in enumerate(parts):
        places = np.arange(len(part)) + 0.7 * _shift(number, len(parts))
        style = {"marker": MARKERS[number % 4], "markerfacecolor": _SHADES[number % 4]}
        name = None if quantile is None else _percentile(quantile)
        point_ranges(ax, places, part, True, **style, label=name)
    if "quantile" in table:
        ax.legend(
            title="Others at", frameon=False, ncols=4, loc="lower center", bbox_to_anchor=(0.5, 1)
        )
    figures.label_rows(ax, names)
    figures.note_rows(ax, np.flatnonzero(parts[0][1]["mean"].isna()), "not estimable")
    ax.set_xlabel(plain(label))
    if are_ratios:
        ratio_axis(ax, "x")
    return ax


def interactions(table: pd.DataFrame, label: str, are_ratios: bool, ax: Any) -> Any:
    ax = single(table, label, are_ratios, ax)
    ax.set_xlabel(f"{plain(label)}: others high against others low")
    return ax


def _rug(values: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """All the values, or their percentiles if they are many."""
    levels = np.linspace(0, 1, min(len(values), 101))
    if weights is None or len(levels) == len(values):
        return np.quantile(values, levels, method="nearest")
    ends = np.cumsum(weights[order := np.argsort(values)])
    return values[order[np.searchsorted(ends, levels * ends[-1])]]


def curves(
    observed: Observed,
    weights: np.ndarray | None,
    strata: Strata,
    modifier: str | None,
    label: str,
    are_ratios: bool,
    ax: Any,
) -> np.ndarray:
    table = pd.concat([rows for _, rows in strata])
    names = table["exposure"].unique()
    axes = figures.panels(ax, len(names), size=(3.0 if modifier else 2.7, 2.2))
    limits = np.array([table["lower"].min(), table["upper"].max()])
    limits = np.log(limits) if are_ratios else limits
    limits += np.array([-1, 1]) * (0.06 * np.ptp(limits) or 1)
    for one, name in zip(axes, names, strict=True):
        one.axhline(float(are_ratios), **_NO_EFFECT)
        is_binary = _is_binary(values := observed[name])
        for number, (level, rows) in enumerate(strata):
            part = rows[rows["exposure"] == name]
            if is_binary:
                shift = 0.3 * np.ptp(values) * _shift(number, len(strata))
                point_ranges(one, part["value"] + shift, part, **_style(number, level))
            else:
                figures.band(one, part["value"], part, number, level and plain(level))
        if is_binary:
            _two_values(one, "x", values)
        else:
            rug = _rug(values, weights)
            rug = rug[(rug >= part["value"].min()) & (rug <= part["value"].max())]
            one.plot(rug, 0 * rug, "|", color=INK, alpha=0.5, transform=one.get_xaxis_transform())
        one.set(xlabel=plain(name), ylim=np.exp(limits) if are_ratios else limits)
        if are_ratios:
            ratio_axis(one, "y")
        if not one.get_subplotspec() or one.get_subplotspec().is_first_col():
            one.set_ylabel(plain(label))
    if modifier:
        figures.legend(axes[-1], plain(modifier))
    return axes


def surface(observed: Observed, table: pd.DataFrame, label: str, are_ratios: bool, ax: Any) -> Any:
    """Contours; or cells, if an exposure is binary and so has no values between its two."""
    a, b = table.columns[:2]
    grid = table["mean"].where(table["near_data"]).to_numpy().reshape(table[b].nunique(), -1)
    ax, axes = panel(ax, 6, 4.6), (table[a].unique(), table[b].unique())
    low, high, null = np.nanmin(grid), np.nanmax(grid), float(are_ratios)
    colours: dict[str, Any] = {"cmap": "cividis"}
    if are_ratios:  # The median is 1 throughout if both exposures are mostly out.
        bounds = min(low, 0.99), max(high, 1.02)
        colours |= {"norm": "log", "vmin": bounds[0], "vmax": bounds[1]}
    binary = {which: name for which, name in (("x", a), ("y", b)) if _is_binary(observed[name])}
    if binary:
        filled = ax.pcolormesh(*axes, grid, shading="nearest", **colours)
    else:
        levels = np.geomspace(*bounds, 11) if are_ratios else 10
        filled = ax.contourf(*axes, grid, levels, **colours)
        ax.contour(filled, colors="black", linewidths=0.3, linestyles="solid")
        if low < null < high:
            ax.contour(*axes, grid, [null], colors="white", linewidths=1.2, linestyles="dashed")
    for which, name in binary.items():
        _two_values(ax, which, values := observed[name])
        divide = ax.axvline if which == "x" else ax.axhline
        divide((values.min() + values.max()) / 2, color="white", linewidth=3)
    bar = ax.figure.colorbar(filled, ax=ax, label=plain(label))
    if are_ratios:
        figures.label_ratios(bar.ax.yaxis, *bounds)
    ax.set(xlabel=plain(a), ylabel=plain(b))
    return ax


def slices(observed: Observed, table: pd.DataFrame, label: str, are_ratios: bool, ax: Any) -> Any:
    """Quantiles of b that are tied share one slice, which would else read as no interaction."""
    (a, b), ax = table.columns[:2], panel(ax)
    ax.axhline(float(are_ratios), color=GUIDE, linewidth=0.8)
    parts = list(table.groupby(b, sort=False))
    for number, (value, tied) in enumerate(parts):
        part, name = tied.drop_duplicates(a), ", ".join(map(_percentile, tied["quantile"].unique()))
        if _is_binary(observed[b]):
            name = f"{value:g}"
        elif len(part) < len(tied):
            name += " (tied)"
        if _is_binary(observed[a]):
            shift = 0.3 * np.ptp(observed[a]) * _shift(number, len(parts))
            style = {"marker": MARKERS[number % 4], "markerfacecolor": _SHADES[number % 4]}
            point_ranges(ax, part[a] + shift, part, False, **style, label=name)
            _two_values(ax, "x", observed[a])
        else:
            limits = part["lower"], part["upper"]
            ax.fill_between(part[a], *limits, color=BAND, alpha=0.35, linewidth=0)
            line = figures.LINE_STYLES[number % 4]
            ax.plot(part[a], part["mean"], line, color=INK, label=name)
    ax.legend(title=f"{plain(b)} at", frameon=False)
    ax.set(xlabel=plain(a), ylabel=plain(label))
    if are_ratios:
        ratio_axis(ax, "y")
    return ax
