"""The rows that a prediction is for, and which of them the data determine."""

from dataclasses import replace
from typing import Any

import numpy as np

from covey.errors import NotEstimableWarning, warn
from covey.formula.new_rows import NewRows, new_rows
from covey.results.posterior import Posterior
from covey.runtime.workers import row_blocks, working
from covey.terms.term import Rows

# In root mean squares of the columns, how far rounding may take a row off an exact relation.
_ROUNDING = 1e-6


def rows_of(posterior: Posterior, newdata: Any, with_trials: bool = False) -> Rows:
    if newdata is None:
        return posterior.fitted_rows
    design, family = posterior.model.design, posterior.model.outcome.family
    options = with_trials, family.is_discrete, posterior.is_by_group
    with working(1):
        rows = as_rows(new_rows(design, newdata, posterior.columns, *options))
        outside = undetermined(posterior, rows)
    columns, is_blank = rows.columns, posterior.model.prior.is_default
    if outside.any():
        warn(
            f"The data do not determine {outside.sum():,} of the new rows, such as "
            f"{columns.row_name(int(outside.argmax()))}: they fall in an empty cell, or break "
            "an exact relation between columns. "
            + ("They get NaN." if is_blank else "Their predictions come from the prior."),
            NotEstimableWarning,
        )
    positions = np.arange(len(columns.index))[columns.positions(slice(None))]
    return replace(rows, blank=positions[outside & is_blank])


def as_rows(found: NewRows) -> Rows:
    repeats = found.layout.repeats(len(found.columns))
    given = found.columns, found.layout.matrix, repeats, found.offset, found.trials
    return Rows(*given, is_fitted=False, components=found.components)


def free_directions(posterior: Posterior) -> np.ndarray:
    """(coefficients, directions): those along which the data say nothing."""
    assert posterior.record.specification is not None
    return posterior.record.specification.undetermined.T


def undetermined(posterior: Posterior, rows: Rows) -> np.ndarray:
    """Whether each is a row that no combination of the fitted ones makes up."""
    directions, outside = free_directions(posterior), np.zeros(len(rows.columns), dtype=bool)
    for block in row_blocks(len(outside), len(directions)) if directions.size else []:
        matrix = rows.matrix(block).toarray()
        rounding = _ROUNDING * np.maximum(np.abs(matrix) @ np.abs(directions), 1)
        outside[block] = (np.abs(matrix @ directions) > rounding).any(axis=1)
    return outside
