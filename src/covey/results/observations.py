"""What ArviZ needs of each row: its outcome, its log likelihood, and outcomes simulated for it."""

import numpy as np

from covey.compiled.simd import WIDTH
from covey.results.criticism import Criticism
from covey.results.export import ByRow
from covey.results.pooling import across_tables
from covey.results.posterior import Posterior
from covey.results.prediction import MOST_SIMULATED_VALUES
from covey.runtime.seeds import EXPECTED, generator
from covey.runtime.workers import Runtime

USUAL_EXPORTED_VALUES = 25_000_000


def observations(
    posterior: Posterior, criticism: Criticism, is_demanded: bool, runtime: Runtime
) -> ByRow | None:
    """A row with a frequency comes that many times, since ArviZ knows nothing of weights."""
    model, chosen, record = posterior.tables[0].model, posterior.usual_draws, posterior.record
    outcome, family, units = model.outcome, model.outcome.family, np.arange(model.design.rows)
    most = MOST_SIMULATED_VALUES if is_demanded else USUAL_EXPORTED_VALUES
    if len(chosen) * model.design.units > most or len(chosen) < WIDTH * len(posterior.tables):
        if is_demanded:
            raise ValueError(
                f"by_row needs at least {WIDTH} draws for each table, and at most {most:,} values, "
                f"not {len(chosen):,} draws of {model.design.units:,} rows."
            )
        return None
    if outcome.weights is not None and not model.is_survey:
        units = units.repeat(outcome.weights.astype(np.intp))
    logs, simulated = np.empty((2, len(chosen), len(units)))
    rng, extras, outcome = (
        generator(record.seed, EXPECTED),
        posterior.extras(chosen),
        outcome[units],
    )
    with runtime.working() as workers:

        def fill() -> None:
            density = across_tables(
                record,
                chosen,
                lambda at, own: criticism.exported(posterior.tables[at], own, workers),
            )
            eta = posterior.predictor(posterior.fitted_rows, chosen, rng)(
                slice(0, model.design.rows)
            )
            for block in posterior.blocks(len(units), len(chosen)):
                logs[:, block] = density(units[block])
                simulated[:, block] = family.simulate(
                    rng, eta[:, units[block]], outcome[block].trials, *extras
                )
                workers.progress.update("Simulating", block.stop / len(units))

        workers.interruptibly(posterior.order, fill)
    if model.is_survey:
        logs = outcome.weighted(logs)
    y, labels = outcome.y, posterior.index[units]
    if family.labelled(y).dtype == float:  # Levels that are text stay as their positions.
        y, simulated = family.labelled(y), family.labelled(simulated)
    if (
        family.is_discrete
        and not (y % 1).any()
        and not (simulated % 1).any()
        and simulated.max() < 2**62
    ):
        y, simulated = y.astype(np.int64), simulated.astype(np.int64)
    is_plain = labels.is_unique and labels.nlevels == 1
    chains, name = record.draws.shape[1], model.design.response.label
    return ByRow(
        name,
        labels.tolist() if is_plain else range(len(y)),
        y,
        chosen[::chains] // chains,
        logs,
        simulated,
    )
