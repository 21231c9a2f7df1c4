"""The figure of h."""

from typing import Any

import numpy as np
import pandas as pd

from covey.results.figures import BAND, GUIDE, INK, label_rows, panel, point_ranges

_MOST_LABELLED_ROWS = 40
_MOST_DRAWN_ROWS = 5000


def plot_h(table: pd.DataFrame, level: float, ax: Any) -> Any:
    table = table.sort_values("mean")
    label = f"h less its average (log odds), with {100 * level:g}% intervals"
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
