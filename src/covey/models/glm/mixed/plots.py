"""The caterpillar plot, and the group for which a predictor's effect is drawn."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from covey.formula.components import Component
from covey.models.glm.mixed.ranef import Group
from covey.results.figures import BAND, GUIDE, INK, label_rows, panels, plain, point_ranges
from covey.terms.term import Rows

_MOST_LABELS, _MOST_LINES, _MOST_COLUMNS, _MOST_PANELS = 60, 400, 4, 32


def caterpillar(group: Group, table: pd.DataFrame, level: float, ax: Any) -> Any:
    """A panel for each term. Named levels keep the first term's order, so they read across."""
    count, width = group.columns.shape
    if width > _MOST_PANELS:
        raise ValueError(f"This plot takes up to {_MOST_PANELS} terms, not {width}. Use ranef.")
    by_term = [table.iloc[at::width] for at in range(width)]
    orders = [np.argsort(-own["mean"].to_numpy(), kind="stable") for own in by_term]
    is_named, columns = count <= _MOST_LABELS, min(width, _MOST_COLUMNS)
    labels = group.levels[orders[0][:_MOST_LABELS]].tolist()
    margin = 0.085 * max(len(plain(label)) for label in labels) if is_named else 0.5
    size = (5.0 if width == 1 else 3.0) + margin / columns, 1.4 + 0.19 * count if is_named else 4.5
    axes = panels(ax, width, columns, size)
    for at, (one, term, own) in enumerate(zip(axes, group.terms, by_term, strict=True)):
        one.axvline(0, color=GUIDE, linewidth=0.8, linestyle="--")
        if is_named:
            point_ranges(one, range(count), own.iloc[orders[0]], across=True)
            label_rows(one, labels)
            one.tick_params(labelleft=at % columns == 0)
        else:
            _ranked(one, own.iloc[orders[at]])
        one.set_title(plain(term), fontsize=10)
        one.set_xlabel(f"Effect, with {100 * level:g}% interval")
        one.locator_params(axis="x", nbins=5)
        if at % columns == 0:
            one.set_ylabel(plain(group.name) + ("" if is_named else f": rank of {count:,} levels"))
    return axes[0] if width == 1 else axes


def _ranked(ax: Any, table: pd.DataFrame) -> None:
    """More lines than pixels would be slow and hide the short ones, so some stand for all."""
    shown = np.unique(np.linspace(0, len(table) - 1, _MOST_LINES).round().astype(int))
    some = table.iloc[shown]
    ax.hlines(shown + 1, some["lower"], some["upper"], color=BAND, linewidth=1.0, zorder=1)
    ax.plot(some["mean"], shown + 1, color=INK)
    ax.set_ylim(1.01 * len(table), -0.01 * len(table))
    ax.yaxis.set_major_formatter("{x:,.0f}")


def in_one_group(rows: Rows, fitted: Sequence[Component], is_new: bool) -> Rows:
    """A grid's rows, moved to a new level of each group, or else to its commonest one.

    Each column's typical value need not make a level that occurs. A group that changes along the
    grid is what the plot is of, and is left so.
    """
    groups = [own for own in fitted if own.kind != "smooth"]
    # One row of the data, so that nested levels belong together.
    sizes = [np.bincount(own.codes)[own.codes] for own in groups]
    row = np.lexsort(sizes[::-1])[-1] if sizes else 0

    def moved(own: Component | None, known: Component) -> Component | None:
        if own is None or own.kind == "smooth":
            return own
        if is_new:
            count = len(known.levels)
            levels = pd.RangeIndex(count + len(own.levels))
            return replace(own, levels=levels, codes=own.codes + count)
        if np.ptp(own.codes):
            return own
        return replace(own, codes=np.full(len(own.codes), known.codes[row]))

    return replace(rows, components=[*map(moved, rows.components, fitted)])
