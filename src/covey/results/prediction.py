"""The expected outcome and its interval, for the fitted rows or new ones."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import pandas as pd

from covey.errors import check_choice
from covey.families.ordinal import Ordinal
from covey.linalg.design_matrix import Positions
from covey.results.pooling import tables_of
from covey.results.posterior import Posterior
from covey.results.tables import (
    INTERVAL_COLUMNS,
    interval_table,
    interval_values,
    share_values,
    tail_levels,
)
from covey.runtime.workers import Runtime
from covey.terms.term import Rows

MOST_SIMULATED_VALUES = 100_000_000


def check_h_size(draws: int, rows: int, instead: str) -> None:
    if draws * rows > MOST_SIMULATED_VALUES:
        limit = f"{MOST_SIMULATED_VALUES:,} values"
        raise ValueError(f"h would be past the limit of {limit}. Use {instead}.")


def predict(
    posterior: Posterior, rows: Rows, scale: str, level: float, runtime: Runtime
) -> pd.DataFrame:
    check_choice("scale", scale, ("response", "link"))
    tail_levels(level)
    columns, chosen, family = rows.columns, posterior.usual_draws, posterior.model.outcome.family
    tables, link = tables_of(posterior.record, chosen), family.link_function
    ordinal = cast(Ordinal, family) if family.has_cuts and scale == "response" else None
    levels, cuts = (len(ordinal.levels), posterior.extras(chosen)) if ordinal else (1, [])
    if levels * len(columns.index) > MOST_SIMULATED_VALUES and ordinal:
        limit = f"the limit of {MOST_SIMULATED_VALUES:,}"
        raise ValueError(f"rows x levels is past {limit}. Predict for fewer rows at a time.")
    table = np.full((len(columns.index), levels * len(INTERVAL_COLUMNS)), np.nan)
    with runtime.working() as workers:
        eta = workers.interruptibly(posterior.order, lambda: posterior.predictor(rows, chosen))

        def summarise(block: Positions) -> np.ndarray:
            if scale == "link":
                return interval_values(eta(block), level, tables)
            if ordinal:
                each = ordinal.probabilities(eta(block), *cuts)
                return np.hstack([share_values(shares, level, tables) for shares in each])
            if link.has_pole:
                return interval_values(link.mean(eta(block)), level, tables)
            return interval_values(eta(block), level, tables, link.mean)

        if len(columns):
            found = posterior.by_row(rows, summarise, (), "Predicting", workers)
            table[columns.positions(slice(None))] = found
    table[rows.blank] = np.nan
    if not ordinal:
        return interval_table(table, columns.index)
    index = _by_level(columns.index, ordinal.levels, posterior.model.design.response.label)
    return interval_table(table.reshape(-1, len(INTERVAL_COLUMNS)), index)


def _by_level(index: pd.Index, levels: Sequence[Any], name: str) -> pd.MultiIndex:
    """Each row once for each level, which keep their order through `unstack`."""
    rows = index if isinstance(index, pd.MultiIndex) else pd.MultiIndex.from_arrays([index])
    rows, codes = rows.repeat(len(levels)), np.tile(np.arange(len(levels)), len(index))
    labels = pd.Index(levels, tupleize_cols=False)
    return pd.MultiIndex([*rows.levels, labels], [*rows.codes, codes], names=[*rows.names, name])
