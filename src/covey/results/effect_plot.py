"""The effect of one predictor, on the scale of the outcome."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from covey.errors import listed, suggestion
from covey.results.figures import band, label_rows, panel, panels, plain, point_ranges
from covey.results.posterior import Posterior
from covey.results.prediction import predict, rows_of
from covey.runtime.workers import Runtime
from covey.terms.term import Rows

_MOST_PANELS = 30


def effect(
    posterior: Posterior,
    runtime: Runtime,
    ax: Any,
    predictor: str | None = None,
    level: float = 0.95,
    place: Callable[[Rows], Rows] = lambda rows: rows,
) -> Any:
    """With the other columns at their medians or commonest levels. An ordinal level has a panel.

    `place` puts the rows of the grid in their groups.
    """
    names, design, outcome = posterior.columns, posterior.model.design, posterior.model.outcome
    if predictor not in names:
        hint = suggestion(str(predictor), names) or f" The model uses {listed(names)}."
        raise ValueError(f"predictor must name a column of the model, not {predictor!r}.{hint}")
    values = design.columns.span(predictor, design.formula.is_level(predictor))
    grid = {name: design.columns.typical(name, len(values), outcome.weights) for name in names} | {
        predictor: values
    }
    table = predict(posterior, place(rows_of(posterior, grid)), "response", level, runtime)
    label = design.response.label
    if outcome.family.counts_successes:
        label = f"P({design.response.success})" if outcome.trials is None else "Probability"
    height = 4.0 if isinstance(values, np.ndarray) else min(1.4 + 0.25 * len(values), 100)
    if not outcome.family.has_cuts:
        return _drawn(panel(ax, 6, height), values, table, predictor, label)
    levels = table.index.unique(-1)
    if len(levels) > _MOST_PANELS:
        raise ValueError(
            f"This plot takes up to {_MOST_PANELS} levels, not {len(levels)}. Use predict."
        )
    axes = panels(
        ax, len(levels), size=(3.2, 2.4 if isinstance(values, np.ndarray) else height + 0.3)
    )
    for at, (one, name) in enumerate(zip(axes, levels, strict=True)):
        _drawn(one, values, table.iloc[at :: len(levels)], predictor, "Probability")
        one.set_title(plain(f"{label} = {name}"), fontsize=10)
        limits = 0, min(1.05 * table["upper"].max(), 1)
        one.set(**{"ylim" if isinstance(values, np.ndarray) else "xlim": limits})
    return axes


def _drawn(ax: Any, values: Any, table: pd.DataFrame, predictor: str, label: str) -> Any:
    if isinstance(values, np.ndarray):
        band(ax, values, table)
        ax.set(xlabel=plain(predictor), ylabel=plain(label))
    else:
        point_ranges(ax, range(len(values)), table, across=True)
        label_rows(ax, list(values))
        ax.set(xlabel=plain(label), ylabel=plain(predictor))
    return ax
