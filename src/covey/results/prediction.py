"""Predictions and simulated outcomes, for the fitted rows or new ones."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np
import pandas as pd
from scipy import special

from covey.errors import NotEstimableWarning, check_choice, check_count, warn
from covey.families.ordinal import Ordinal
from covey.formula.new_rows import new_rows
from covey.linalg.design_matrix import Positions
from covey.results.pooling import tables_of
from covey.results.posterior import Posterior
from covey.results.tables import INTERVAL_COLUMNS, interval_table, interval_values, tail_levels
from covey.runtime.seeds import generator
from covey.runtime.workers import Runtime, Workers, row_blocks, working
from covey.sampling.settings import checked_seed
from covey.terms.term import Rows

MOST_SIMULATED_VALUES = 100_000_000
# In root mean squares of the columns, how far rounding may take a row off an exact relation.
_ROUNDING = 1e-6


def rows_of(posterior: Posterior, newdata: Any, with_trials: bool = False) -> Rows:
    if newdata is None:
        return posterior.fitted_rows
    design, family = posterior.model.design, posterior.model.outcome.family
    required, with_groups = posterior.columns, any(term.is_by_group for term in posterior.terms)
    with working(1):
        found = new_rows(design, newdata, required, with_trials, family.is_discrete, with_groups)
        repeats = found.layout.repeats(len(found.columns))
        rows = Rows(found.columns, found.layout.matrix, repeats, found.offset, found.trials, False)
        return replace(rows, blank=_blank_rows(posterior, rows), components=found.components)


def _blank_rows(posterior: Posterior, rows: Rows) -> np.ndarray:
    """The positions of rows that no combination of the fitted ones makes up."""
    assert posterior.record.specification is not None
    directions, columns = posterior.record.specification.undetermined.T, rows.columns
    outside, is_blank = np.zeros(len(columns), dtype=bool), posterior.model.prior.is_default
    for block in row_blocks(len(columns), len(directions)) if directions.size else []:
        matrix = rows.matrix(block).toarray()
        rounding = _ROUNDING * np.maximum(np.abs(matrix) @ np.abs(directions), 1)
        outside[block] = (np.abs(matrix @ directions) > rounding).any(axis=1)
    if outside.any():
        warn(
            f"The data do not determine {outside.sum():,} of the new rows, such as "
            f"{columns.row_name(int(outside.argmax()))}: they fall in an empty cell, or break "
            "an exact relation between columns. "
            + ("They get NaN." if is_blank else "Their predictions come from the prior."),
            NotEstimableWarning,
        )
    return np.arange(len(columns.index))[columns.positions(slice(None))][outside & is_blank]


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
                return np.hstack([_share_values(shares, level, tables) for shares in each])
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


def _share_values(shares: np.ndarray, level: float, tables: np.ndarray | None) -> np.ndarray:
    """Limits that are widened for imputation must stay between 0 and 1."""
    if tables is None:
        return interval_values(shares, level)
    logits = special.logit(shares.clip(1e-300, 1 - 1e-16))
    return interval_values(logits, level, tables, special.expit)


def _by_level(index: pd.Index, levels: Sequence[Any], name: str) -> pd.MultiIndex:
    """Each row once for each level, which keep their order through `unstack`."""
    rows = index if isinstance(index, pd.MultiIndex) else pd.MultiIndex.from_arrays([index])
    rows, codes = rows.repeat(len(levels)), np.tile(np.arange(len(levels)), len(index))
    labels = pd.Index(levels, tupleize_cols=False)
    return pd.MultiIndex([*rows.levels, labels], [*rows.codes, codes], names=[*rows.names, name])


def simulate(
    posterior: Posterior, rows: Rows, draws: int | None, seed: int | None, runtime: Runtime
) -> np.ndarray:
    columns, chosen, family = rows.columns, posterior.usual_draws, posterior.model.outcome.family
    draws = len(chosen) if draws is None else check_count("draws", draws)
    if draws * len(columns.index) > MOST_SIMULATED_VALUES:
        raise ValueError(
            f"{draws:,} draws of {len(columns.index):,} rows are past the limit of "
            f"{MOST_SIMULATED_VALUES:,} values. Pass draws="
            f"{MOST_SIMULATED_VALUES // len(columns.index)} or fewer."
        )
    rng = np.random.default_rng(seed := checked_seed(seed))
    if draws != len(chosen):
        chosen = np.resize(rng.permutation(len(posterior.record.flat)), draws)
    # Rows by draws, so that each block writes one run of memory.
    outcomes = np.empty((len(columns.index), draws), family.labelled(np.zeros(1)).dtype)
    extras = posterior.extras(chosen)
    if columns.kept is not None:
        outcomes[np.setdiff1d(np.arange(len(outcomes)), columns.kept, assume_unique=True)] = np.nan
    with runtime.working() as workers:
        eta = workers.interruptibly(posterior.order, lambda: posterior.predictor(rows, chosen, rng))

        def fill(block: slice) -> None:
            trials = None if rows.trials is None else rows.trials[block]
            found = family.simulate(generator(seed, block.start), eta(block), trials, *extras)
            outcomes[columns.positions(block)] = family.labelled(found).T

        # Other terms draw from the one stream, in order.
        threads = workers if posterior.is_of_design else Workers(1, workers.progress)
        blocks = posterior.blocks(len(columns), draws)
        for block, _ in zip(blocks, threads.map(fill, blocks), strict=True):
            workers.progress.update("Simulating", block.stop / len(columns))
    outcomes[rows.blank] = np.nan
    return outcomes.T
