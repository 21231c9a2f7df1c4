"""The expected outcome along one predictor, with the data behind it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from covey.formula.columns import Column
from covey.formula.counterfactuals import Predictor
from covey.formula.levels import written
from covey.results import figures
from covey.results.adjusting import Observations, observed_along
from covey.results.contrast_plot import expected_label
from covey.results.effects import check_column
from covey.results.figures import COLOURS, MARKERS, panel, panels, plain
from covey.results.posterior import Posterior
from covey.results.prediction import predict
from covey.results.rows import rows_of
from covey.runtime.workers import Runtime
from covey.terms.term import Rows

_MOST_PANELS, _MOST_POINTS = 30, 1500
_BY_QUANTILES, _FEW_VALUES = (0.1, 0.5, 0.9), 4


def effect(
    posterior: Posterior,
    runtime: Runtime,
    ax: Any,
    predictor: str | None = None,
    by: str | None = None,
    level: float = 0.95,
    data: str | None = "adjusted",
    place: Callable[[Rows], Rows] = lambda rows: rows,
) -> Any:
    """With the other columns at their medians or commonest levels. An ordinal level has a panel.

    `place` puts the rows of the grid in their groups.
    """
    model, first = posterior.model, posterior.tables[0].model
    along, family = (
        Predictor(model.design, check_column("predictor", predictor, posterior)),
        model.outcome.family,
    )
    if data is not None and not (isinstance(data, str) and data in ("adjusted", "raw")):
        raise ValueError("data must be 'adjusted', 'raw' or None. The plot shows the fitted rows.")
    if by is not None and check_column("by", by, posterior) == predictor:
        raise ValueError("by must be another column than predictor.")
    values = along.span()
    lines, line_of = _lines(posterior, by)
    is_curve, count = isinstance(values, np.ndarray), len(values) * max(len(lines), 1)
    grid = {
        name: model.design.columns.typical(name, count, model.outcome.weights)
        for name in posterior.columns
    }
    grid[along.name] = values[np.arange(count) % len(values)]
    grid |= {by: lines[np.arange(count) // len(values)]} if by else {}
    table = predict(posterior, place(rows_of(posterior, grid)), "response", level, runtime)
    outcomes = table.index.unique(-1) if family.has_cuts else [None]
    if len(outcomes) > _MOST_PANELS:
        raise ValueError(
            f"This plot takes up to {_MOST_PANELS} levels, not {len(outcomes)}. Use predict."
        )
    height = 4.0 if is_curve else min(1.4 + len(values) * (0.15 + 0.12 * max(len(lines), 1)), 100)
    margin = 0 if is_curve else 0.07 * max(len(plain(value)) for value in values)
    label = expected_label(model)
    label = label.capitalize() if label == "probability" else label
    axes = (
        panels(ax, len(outcomes), size=(3.2 + margin, 2.4 if is_curve else height + 0.3))
        if family.has_cuts
        else [
            panel(
                ax,
                6
                + margin
                + (0.8 + 0.07 * max(len(plain(name)) for name in (by, *lines))) * bool(by),
                height,
            )
        ]
    )
    observed = (
        observed_along(posterior, runtime, along, is_curve, data == "adjusted") if data else []
    )
    is_raw = (
        not family.is_discrete
        and first.design.rows <= _MOST_POINTS
        and first.outcome.weights is None
    )
    for at, (one, name) in enumerate(zip(axes, outcomes, strict=True)):
        for line in range(max(len(lines), 1)):
            own = table.iloc[at :: len(outcomes)].iloc[line * len(values) :][: len(values)]
            style = _Style(line, max(len(lines), 1), plain(written(lines[line])) if by else None)
            places = values if is_curve else np.arange(len(values))
            behind = observed[at].beside(places, own["mean"], line_of == line) if observed else None
            if is_curve:
                _curve(one, values, own, behind, is_raw, style)
            else:
                _levels(one, values, own, behind, style)
        names = plain(along.name), plain(label)
        one.set(**dict(zip(("xlabel", "ylabel"), names if is_curve else names[::-1], strict=True)))
        if family.has_cuts:
            one.set_title(plain(f"{model.design.response.label} = {name}"), fontsize=10)
    if family.has_cuts:
        which = "y" if is_curve else "x"
        top = min(max(getattr(one, f"get_{which}lim")()[1] for one in axes), 1.02)
        for one in axes:
            one.set(**{f"{which}lim": (-0.02 * top, top)})
    has_others = {*posterior.columns} - {predictor, by} or not posterior.is_of_design
    if data == "adjusted" and has_others and not family.has_cuts:
        axes[0].set_title("With the data, adjusted for the other terms", fontsize=10)
    if by:
        figures.legend(axes[-1], plain(by))
    return axes if family.has_cuts else axes[0]


@dataclass(frozen=True)
class _Style:
    """Of line `number`, among `count`."""

    number: int
    count: int
    label: str | None

    @property
    def colour(self) -> str:
        return COLOURS[self.number]

    @property
    def marker(self) -> str:
        return MARKERS[self.number % len(MARKERS)]

    def hollow(self, ax: Any, x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> None:
        """Observed means, whose areas show their numbers of rows."""
        areas = 8 + 30 * weights / weights.max(initial=1e-300)
        ax.scatter(
            x,
            y,
            areas,
            marker=self.marker,
            facecolors="none",
            edgecolors=self.colour,
            linewidths=0.7,
            alpha=0.7,
        )


def _curve(
    ax: Any, grid: Any, table: pd.DataFrame, data: Observations | None, is_raw: bool, style: _Style
) -> None:
    figures.band(ax, grid, table, style.number, style.label)
    if data is None or not len(data.places):
        return
    if is_raw:
        ax.scatter(
            data.places,
            data.values,
            9,
            marker=style.marker,
            color=style.colour,
            alpha=0.3,
            linewidths=0,
        )
    else:
        style.hollow(ax, (means := data.binned()).places, means.values, means.weights)


def _levels(
    ax: Any, levels: Any, table: pd.DataFrame, data: Observations | None, style: _Style
) -> None:
    shift = 0.8 * ((style.number + 0.5) / style.count - 0.5)
    figures.point_ranges(
        ax,
        np.arange(len(levels)) + shift,
        table,
        across=True,
        color=style.colour,
        marker=style.marker,
        label=style.label,
    )
    figures.label_rows(ax, list(levels))
    if data is not None:
        means = data.means(data.places.astype(np.intp))
        style.hollow(ax, means.values, means.places + shift, means.weights)


def _lines(posterior: Posterior, by: str | None) -> tuple[Column, np.ndarray]:
    """The value of `by` on each line, and the line that each row is nearest to."""
    design = posterior.model.design
    if by is None:
        return np.zeros(0), np.zeros(len(design.columns), dtype=int)
    column = Predictor(design, check_column("by", by, posterior))
    if column.is_factor or len(column.levels) <= _FEW_VALUES:
        if len(column.levels) > len(COLOURS):
            raise ValueError(
                f"by takes up to {len(COLOURS)} levels, but {by} has {len(column.levels):,}."
            )
        return column.levels, column.codes
    values = column.column.astype(float)
    lines = np.array([posterior.model.outcome.quantile(values, level) for level in _BY_QUANTILES])
    places = 2 - int(np.floor(np.log10(np.ptp(lines) or np.ptp(values)))) - 1
    lines = np.unique(lines.round(places).clip(values.min(), values.max()))
    return lines, np.abs(values[:, None] - lines).argmin(axis=1)
