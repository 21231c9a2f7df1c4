"""Bayesian R²: in each draw, the variance of the fit over that and the residuals' together."""

from typing import cast

import numpy as np
import pandas as pd

from covey.families.ordinal import Ordinal
from covey.results.pooling import by_table, tables_of
from covey.results.posterior import Posterior
from covey.results.tables import INTERVAL_COLUMNS, share_values, tail_levels
from covey.runtime.seeds import EXPECTED, generator
from covey.runtime.workers import Runtime, Workers


def r2(posterior: Posterior, level: float, runtime: Runtime) -> pd.Series:
    tail_levels(level)
    draws = np.empty(len(chosen := posterior.usual_draws))
    with runtime.working() as workers:
        for number, members, own in by_table(posterior.record, chosen):
            draws[members] = _of_table(posterior.tables[number], own, workers)
        values = share_values(draws[:, None], level, tables_of(posterior.record, chosen))
    return pd.Series(values[0], INTERVAL_COLUMNS, name="r2")


def _of_table(table: Posterior, chosen: np.ndarray, workers: Workers) -> np.ndarray:
    """Counts of successes are taken as shares. An ordinal outcome is taken on its latent scale."""
    outcome, rows, family = table.model.outcome, table.fitted_rows, table.model.outcome.family
    weights = outcome.weighted(outcome.trials_or_ones)
    weights, y = weights / weights.sum(), outcome.y / np.maximum(outcome.trials_or_ones, 1)
    y = y - (centre := weights @ y)
    of_outcome, sums, places = weights @ y**2, np.array([weights, weights * y]), np.arange(len(y))
    if repeats := table.repeats(rows):
        sums, places = np.array([*map(repeats.sums, sums)]), repeats.chosen
    rng = generator(table.record.seed, EXPECTED, table.model.number)
    eta = workers.interruptibly(table.order, lambda: table.expected(rows, chosen, rng))
    origin = eta(places[:1]) if family.has_cuts else centre

    def of_block(block: slice) -> np.ndarray:
        values = eta(places[block])
        values = ((values if family.has_cuts else family.mean(values)) - origin).T
        return np.vstack([sums[:, block] @ values, sums[0, block] @ np.square(values, out=values)])

    blocks, totals = table.blocks(len(places), len(chosen)), np.zeros((3, len(chosen)))
    for block, found in zip(blocks, workers.map(of_block, blocks), strict=True):
        totals += found
        workers.progress.update("Predicting", block.stop / len(places))
    of_fit = np.maximum(totals[2] - totals[0] ** 2, 0)
    left = np.maximum(of_outcome - 2 * totals[1] + of_fit, 0)
    return of_fit / (of_fit + (cast(Ordinal, family).noise_variance if family.has_cuts else left))
