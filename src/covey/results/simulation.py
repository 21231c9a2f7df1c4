"""Draws for each row: of its expected outcome, or of a new outcome; and that outcome's interval."""

import functools
from collections.abc import Callable
from typing import cast

import numpy as np
import pandas as pd

from covey.errors import check_choice, check_count
from covey.families.ordinal import Ordinal
from covey.results.posterior import Posterior
from covey.results.prediction import MOST_SIMULATED_VALUES
from covey.results.tables import INTERVAL_COLUMNS, interval_table, tail_levels
from covey.runtime.seeds import EXPECTED, generator
from covey.runtime.workers import Runtime, Workers
from covey.sampling.settings import checked_seed
from covey.terms.term import ByBlock, Rows

_LEAST_OUTCOMES = 4000

# From a block of rows and its linear predictor to its results, with the rows on the second axis.
_OfBlock = Callable[[slice, np.ndarray], np.ndarray]


def simulate(
    posterior: Posterior, rows: Rows, draws: int | None, seed: int | None, runtime: Runtime
) -> np.ndarray:
    family, rng = posterior.model.outcome.family, np.random.default_rng(seed := checked_seed(seed))
    chosen = _chosen(posterior, rows, draws, rng)
    outcomes = _simulator(posterior, rows, chosen, seed)
    out = np.empty((len(rows.columns.index), len(chosen)), family.labelled(np.zeros(1)).dtype)

    def of_block(block: slice, eta: np.ndarray) -> np.ndarray:
        return family.labelled(outcomes(block, eta))

    eta = functools.partial(posterior.predictor, rows, chosen, rng)
    return _filled(out, posterior, rows, eta, of_block, len(chosen), runtime).T


def expected_draws(
    posterior: Posterior,
    rows: Rows,
    scale: str,
    draws: int | None,
    seed: int | None,
    runtime: Runtime,
) -> np.ndarray:
    """An ordinal fit's have a last axis for its levels."""
    check_choice("scale", scale, ("response", "link"))
    family = posterior.model.outcome.family
    rng = generator(posterior.record.seed if seed is None else checked_seed(seed), EXPECTED)
    ordinal = cast(Ordinal, family) if family.has_cuts and scale == "response" else None
    levels = [len(ordinal.levels)] if ordinal else []
    cuts = posterior.extras(chosen := _chosen(posterior, rows, draws, rng, *levels))

    def of_block(block: slice, eta: np.ndarray) -> np.ndarray:
        if ordinal:
            return np.stack([*ordinal.probabilities(eta, *cuts)], axis=-1)
        return eta if scale == "link" else family.mean(eta)

    out = np.empty((len(rows.columns.index), len(chosen), *levels))
    eta = functools.partial(posterior.expected, rows, chosen, rng)
    return _filled(out, posterior, rows, eta, of_block, out[:1].size, runtime).swapaxes(0, 1)


def predict_outcomes(
    posterior: Posterior, rows: Rows, level: float, runtime: Runtime
) -> pd.DataFrame:
    """Limits are outcomes that were simulated, so those of a count are whole."""
    family, usual, tails = posterior.model.outcome.family, posterior.usual_draws, tail_levels(level)
    chosen, seed = np.tile(usual, -(-_LEAST_OUTCOMES // len(usual))), posterior.record.seed
    outcomes, index = _simulator(posterior, rows, chosen, seed), rows.columns.index
    places = np.ceil(np.array(tails) * len(chosen) - 1e-9).astype(int).clip(1) - 1
    are_numbers = family.labelled(np.zeros(1)).dtype == float

    def of_block(block: slice, eta: np.ndarray) -> np.ndarray:
        found = np.require(outcomes(block, eta).T, float, "C")
        values = family.labelled(found) if are_numbers else np.full((len(found), 2), np.nan)
        mean, sd = values.mean(axis=1), values.std(axis=1, ddof=1)
        if not family.has_cuts:  # This has none of the outcomes' own noise.
            mean = family.mean(eta).mean(axis=0) * (
                1 if rows.trials is None else rows.trials[block]
            )
        found.sort(axis=1)
        return np.vstack([mean, sd, found[:, places].T])

    eta = functools.partial(posterior.predictor, rows, chosen, generator(seed, EXPECTED))
    out = np.empty((len(index), len(INTERVAL_COLUMNS)))
    table = interval_table(
        _filled(out, posterior, rows, eta, of_block, len(chosen), runtime), index
    )
    for limit in ("lower", "upper") * family.has_cuts:
        labels = family.labelled(table[limit].fillna(0).to_numpy())
        table[limit] = np.where(table[limit].isna(), np.nan, labels)
    return table


def _chosen(
    posterior: Posterior, rows: Rows, draws: int | None, rng: np.random.Generator, levels: int = 1
) -> np.ndarray:
    chosen, count = posterior.usual_draws, len(rows.columns.index)
    draws = len(chosen) if draws is None else check_count("draws", draws)
    if draws * count * levels > MOST_SIMULATED_VALUES:
        raise ValueError(
            f"{draws:,} draws of {count:,} rows are past the limit of {MOST_SIMULATED_VALUES:,} "
            f"values. Pass draws={MOST_SIMULATED_VALUES // (count * levels)} or fewer."
        )
    if draws == len(chosen):
        return chosen
    return np.resize(rng.permutation(len(posterior.record.flat)), draws)


def _simulator(posterior: Posterior, rows: Rows, chosen: np.ndarray, seed: int) -> _OfBlock:
    family, extras = posterior.model.outcome.family, posterior.extras(chosen)

    def outcomes(block: slice, eta: np.ndarray) -> np.ndarray:
        trials = None if rows.trials is None else rows.trials[block]
        return family.simulate(generator(seed, block.start), eta, trials, *extras)

    return outcomes


def _filled(
    out: np.ndarray,
    posterior: Posterior,
    rows: Rows,
    predictor: Callable[[], ByBlock],
    of_block: _OfBlock,
    values_per_row: int,
    runtime: Runtime,
) -> np.ndarray:
    """The first axis of `out` is the rows, so that each block writes one run of memory."""
    columns = rows.columns
    if columns.kept is not None:
        out[np.setdiff1d(np.arange(len(out)), columns.kept, assume_unique=True)] = np.nan
    with runtime.working() as workers:
        eta = workers.interruptibly(posterior.order, predictor)

        def fill(block: slice) -> None:
            out[columns.positions(block)] = of_block(block, eta(block)).swapaxes(0, 1)

        # Other terms draw from the one stream, in order.
        threads = workers if posterior.is_of_design else Workers(1, workers.progress)
        blocks = posterior.blocks(len(columns), values_per_row)
        for block, _ in zip(blocks, threads.map(fill, blocks), strict=True):
            workers.progress.update("Simulating", block.stop / len(columns))
    out[rows.blank] = np.nan
    return out
