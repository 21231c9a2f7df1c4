"""`kmr_mixture`'s part in the pipeline: its limits, its units, and its chains run or run on."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from covey.fixed_effects.collapsing import Collapsed
from covey.formula.design import Design
from covey.gp.dense import check_dense_size
from covey.gp.rank import MOST_FEATURES, MOST_RANK, error_notes
from covey.models.mixture.chains import SAMPLING, Chains, Progress, reported_draws
from covey.models.mixture.checkpoint import Checkpoint
from covey.models.mixture.inputs import Mixture, check_inputs, exposure_matrix, model_of
from covey.models.mixture.metropolis import FAILURES
from covey.models.mixture.model import Units
from covey.models.mixture.running import run_chains
from covey.pipeline import Sampler
from covey.priors.coefficients import NormalPrior
from covey.priors.stated import StatedPriors
from covey.runtime.workers import Workers
from covey.sampling.settings import checked_seed
from covey.storage.record import Record
from covey.terms.regression import Regression

_MOST_COEFFICIENTS = 500


@dataclass(frozen=True)
class MixtureState:
    """The chains' own draws are not in `progress`: they follow the reported ones in the record."""

    mixture: Mixture
    units: Units
    progress: Progress
    rank_error: float


@dataclass
class MixtureSampler(Sampler):
    seed: int | None
    mixture: Mixture
    rank: int | str | None
    executor: Any
    checkpoint_path: Any

    def __post_init__(self) -> None:
        id, exposures = [self.mixture.id] if self.mixture.id else [], self.mixture.exposures
        self._names = [parameter.name for parameter in self.family.parameters]
        self._names += ["lambda", *["lambda_id"] * len(id), *(f"r[{name}]" for name in exposures)]
        self.reserved, self.extra_columns = ["iter", "chain", *self._names], exposures + id
        self._checkpoint: Checkpoint | None = None

    def check_size(self, design: Design) -> None:
        rows, width, rank = design.rows, len(design.names), self.rank
        latents = rows if self.family.augmentation else 0
        if rank is None:
            advice = "Pass rank='auto' for a low-rank approximation with a measured error."
            check_dense_size(rows, advice)
        elif latents * (MOST_RANK // 4 if isinstance(rank, str) else rank) > MOST_FEATURES:
            limit = f"rows x rank is limited to {MOST_FEATURES:,}"
            raise ValueError(f"For binary outcomes, {limit}. Give a lower rank.")
        if width > _MOST_COEFFICIENTS:
            limit = f"up to {_MOST_COEFFICIENTS} coefficients"
            raise ValueError(f"kmr_mixture takes {limit}, not {width:,}.")
        self.settings.check_size(width + (MOST_RANK if rank else latents), "auto")
        for part in design.parts():
            check_inputs(part, part.outcome(self.family), self.mixture)

    def prior(
        self, design: Design, data: Collapsed, given: StatedPriors, workers: Workers
    ) -> NormalPrior:
        """A resumed run keeps the one that it began with. The units are set from all tables too."""
        points, scales, spread = exposure_matrix(design.columns, self.mixture.exposures), None, 1.0
        if self.mixture.standardize:
            scales = points.std(axis=0)
            outcome = data.original
            spread = float(np.std(outcome.y - outcome.shift)) if self.family.is_linear else 1.0
        scales = np.ones(points.shape[1]) if scales is None else scales
        widens = given.is_default and self.family.augmentation
        self._units = Units(scales, spread, (points / scales).var(axis=0) if widens else scales[:0])
        prior = super().prior(design, data, given, workers)
        if self.checkpoint_path is None:
            return prior
        call = {"formula": design.formula.text, "family": repr(self.family), "rank": self.rank}
        call |= {"ess": self.settings.ess, "chains": self.settings.k, "seed": self.seed}
        self._checkpoint = Checkpoint(
            self.checkpoint_path, design.columns, self.mixture, call, prior
        )
        return self._checkpoint.prior

    def sample(self, tables: list[Regression], workers: Workers) -> list[Record]:
        models = [model_of(table, self.mixture, self._units) for table in tables]
        runs, seed = self._checkpoint and self._checkpoint.runs(models), checked_seed(self.seed)
        runs = runs or [
            Chains.new(m, self.settings, self.rank, seed, n) for n, m in enumerate(models)
        ]
        run_chains(runs, self.executor, self._checkpoint, workers)
        steps, knots = runs[0].tuning.steps, len(runs[0].tuning.surrogate_knots) or "no"
        workers.progress.say(f"Move: {steps} steps an iteration, on {knots} surrogate knots.")
        names = tables[0].design.names + self._names
        return [_record(run, names, self.mixture, workers) for run in runs]


def extended(
    tables: list[Regression],
    records: list[Record[MixtureState]],
    workers: Workers,
    ess: int,
    executor: Any,
) -> list[Record]:
    runs = []
    for table, record in zip(tables, records, strict=True):
        state, draws = record.state, record.draws[:, :, len(record.names) :]
        target = math.ceil(len(draws) * np.clip(ess / record.convergence.ess_reached, 1.02, 3))
        run = Chains(**vars(state.progress), model=model_of(table, state.mixture, state.units))
        runs.append(
            replace(run, draws=draws, ess=ess, stage=SAMPLING, target=target, may_discard=False)
        )
    run_chains(runs, executor, None, workers)
    return [_record(run, record.names, state.mixture, workers) for run in runs]


def _record(run: Chains, names: list[str], mixture: Mixture, workers: Workers) -> Record:
    error = run.rank_error() if len(run.tuning.model_knots) else 0.0
    notes, failures = error_notes(error), int(run.acceptance_counts[FAILURES, 0])
    singular = f"{failures:,} proposals were rejected for a numerically singular covariance."
    draws = np.concatenate([reported_draws(run.model, run.draws), run.draws], axis=2)
    progress = replace(run.progress(), draws=np.zeros((0, 0, 0)))
    state = MixtureState(mixture, run.model.units, progress, error)
    how = run.states[0].key[0], run.tuning.move, run.acceptance, state
    notes = [singular] * bool(failures) + notes
    return Record(draws, len(draws), names, run.convergence(workers), *how, notes)
