"""The figures of h."""

from typing import Any

import numpy as np
import pandas as pd

from covey.results.figures import BAND, GUIDE, INK, label_rows, panel, plain, point_ranges

_MOST_LABELLED_ROWS = 40
_MOST_DRAWN_ROWS = 5000


def plot_h(table: pd.DataFrame, h_label: str, level: float, ax: Any) -> Any:
    table = table.sort_values("mean")
    label = f"{plain(h_label)}, with {100 * level:g}% intervals"
    if len(table) <= _MOST_LABELLED_ROWS:
        ax = panel(ax, 6.5, 1.2 + 0.22 * len(table))
        ax.axvline(0, color=GUIDE, linewidth=0.8, linestyle="--")
        point_ranges(ax, range(len(table)), table, across=True)
        label_rows(ax, table.index)
        ax.set_xlabel(label)
        return ax
    ranks = np.linspace(1, len(table), min(len(table), _MOST_DRAWN_ROWS)).round().astype(int)
    ax, table = panel(ax, 7, 4.2), table.iloc[ranks - 1]
    width = np.clip(250 / len(table), 0.6, 2)
    ax.vlines(ranks, table["lower"], table["upper"], color=BAND, linewidth=width)
    ax.axhline(0, color=GUIDE, linewidth=0.8, linestyle="--")
    ax.plot(ranks, table["mean"], ".", color=INK, markersize=4)
    ax.set(xlabel="Rows, in order of their effect", ylabel=label)
    return ax


def plot_map(
    table: pd.DataFrame, points: np.ndarray, names: list[str], h_label: str, ax: Any
) -> Any:
    """Each row at its place. A ring marks those whose interval leaves out the average, if few."""
    ax, reach = panel(ax, 6.4, 5), float(table["mean"].abs().max()) or 1.0
    area = float(np.clip(30_000 / len(table), 1, 60))
    is_clear = (table["lower"] > 0) | (table["upper"] < 0)
    rings = {"edgecolors": np.where(is_clear, "black", "0.75"), "linewidths": 0.6}
    marks = ax.scatter(
        *points.T,
        area,
        table["mean"],
        cmap="RdBu_r",
        vmin=-reach,
        vmax=reach,
        rasterized=len(table) > _MOST_DRAWN_ROWS,
        **(rings if area > 15 else {"linewidths": 0}),
    )
    ax.figure.colorbar(marks, ax=ax, label=plain(h_label))
    x, y = names or ("Z[0]", "Z[1]")
    ax.set(
        xlabel=plain(x),
        ylabel=plain(y),
        aspect="equal" if np.ptp(np.log(np.ptp(points, axis=0) + 1e-300)) < 2 else "auto",
    )
    return ax
