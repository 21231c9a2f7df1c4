"""A record from a run, and the same record run on for longer."""

from dataclasses import replace
from typing import Any

from covey.errors import check_count
from covey.runtime.seeds import part_generator
from covey.runtime.workers import Workers
from covey.sampling.run import Run, Start, sample
from covey.sampling.settings import Settings
from covey.sampling.target import Recorded
from covey.storage.record import Record


def run_options(run: Run) -> dict[str, Any]:
    return {"move": run.move.name, "acceptance_rate": run.acceptance}


def extension_settings(record: Record, ess: int | None) -> Settings:
    wanted = 2 * record.convergence.ess if ess is None else check_count("ess", ess)
    settings = Settings(wanted, k=record.draws.shape[1], covit=record.options.get("covit", 10))
    settings.check_size(record.draws.shape[2], "auto")
    return settings


def run_on(
    record: Record, target: Recorded, start: Start, settings: Settings, workers: Workers
) -> Run:
    rng = part_generator(record.options["seed"], record.options["part"], record.iterations)
    return sample(target, start, settings, rng, workers, earlier=record.draws)


def extended(record: Record, run: Run) -> Record:
    return replace(
        record,
        draws=run.draws,
        iterations=run.iterations + record.iterations - len(record.draws),
        convergence=run.convergence,
        options=record.options | run_options(run),
    )
