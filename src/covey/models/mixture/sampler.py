"""`kmr_mixture`'s part in the pipeline: its limits, its units, and its chains run or run on."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from covey.families.base import Outcome
from covey.fixed_effects.collapsing import Collapsed
from covey.fixed_effects.stated_prior import link_unit
from covey.formula.design import Design
from covey.gp.certified import MOST_EXACT_ROWS
from covey.gp.rank import MOST_FEATURES, MOST_RANK, error_notes
from covey.models.mixture.chains import SAMPLING, Chains, Progress, reported_draws
from covey.models.mixture.checkpoint import Checkpoint
from covey.models.mixture.exposures import Mixture, kernel_matrix, modifier_levels
from covey.models.mixture.inputs import (
    check_inputs,
    model_of,
    variances_of,
)
from covey.models.mixture.metropolis import FAILURES
from covey.models.mixture.model import Units
from covey.models.mixture.prior_only import check_drawable
from covey.models.mixture.running import run_chains
from covey.pipeline import Sampler
from covey.priors.coefficients import NormalPrior
from covey.priors.scale import scale_priors, stated_prior
from covey.priors.stated import StatedPriors
from covey.runtime.workers import Workers
from covey.sampling.settings import Settings, checked_seed
from covey.storage.record import Record
from covey.terms.regression import Regression

_MOST_COEFFICIENTS = 500
# Past this sum, an exact covariance's rounding could fit the outcomes, and so would raise lambda.
_MOST_SQUARED_WEIGHTS = 1e13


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
    prior_only: bool
    known_columns: list[str]

    def __post_init__(self) -> None:
        self.mixture.check_names(self.known_columns)
        mixture, self.computed = self.mixture, self.mixture.computed(self.known_columns)
        names = [*mixture.exposures, mixture.id, mixture.modifier]
        self.extra_columns = [
            name for name in dict.fromkeys(names) if name and name not in self.computed
        ]
        self.reserved = ["iter", "chain", *self._names]
        self.prior_keys = [parameter.key for parameter in self.family.parameters]
        self._checkpoint: Checkpoint | None = None

    @property
    def _names(self) -> list[str]:
        variances = ["lambda", *["lambda_id"] * bool(self.mixture.id)]
        return [
            *self.family.parameter_names,
            *variances,
            *(f"r[{name}]" for name in self.mixture.columns),
        ]

    def check_size(self, design: Design) -> None:
        if modifier := self.mixture.modifier:
            self.mixture = replace(self.mixture, levels=modifier_levels(design, modifier))
        rows, width, rank = design.rows, len(design.names), self.rank
        latents = 0 if self.family.is_linear else rows
        if rank is None:
            advice = "Pass rank='auto' for a low-rank approximation with a measured error."
            if rows > MOST_EXACT_ROWS:
                raise ValueError(
                    f"{rows:,} rows are past the limit of {MOST_EXACT_ROWS:,} for an exact fit. "
                    f"{advice}"
                )
            weights, most = design.weights, _MOST_SQUARED_WEIGHTS
            if weights is not None and weights @ weights > most * design.imputations:
                limit = f"The squares of the weights add up to over {most:g}"
                raise ValueError(f"{limit}, where rounding would show in an exact fit. {advice}")
        elif latents * (MOST_RANK // 4 if isinstance(rank, str) else rank) > MOST_FEATURES:
            limit = f"rows x rank is limited to {MOST_FEATURES:,}"
            raise ValueError(f"For binary outcomes and counts, {limit}. Give a lower rank.")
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
        asked, self._units = self.mixture, self._units_of(design, data.original, given)
        if self.family.parameters and not self.family.is_linear:
            means = self.family.typical_scales(data.original)
            (own,) = scale_priors(
                self.family.name, self.family.parameters, None, means, given.others
            )
            self.mixture = replace(
                asked, mixture_prior=replace(asked.mixture_prior, dispersion=own)
            )
        elif distribution := given.others.get("sigma"):
            sigma = stated_prior(self.family.parameters[0], distribution, link_unit(data.original))
            stated = replace(asked.mixture_prior, sigma2_shape=None, sigma2_scale=None, sigma=sigma)
            self.mixture = replace(asked, mixture_prior=stated)
        if self.prior_only:
            check_drawable(self.mixture.mixture_prior)
        prior = super().prior(design, data, given, workers)
        if self.checkpoint_path is None:
            return prior
        call = {"formula": design.formula.text, "family": repr(self.family), "rank": self.rank}
        call |= {"ess": self.settings.ess, "chains": self.settings.k, "seed": self.seed}
        call |= {design.weighting.argument: design.weighting.column} if design.weighting else {}
        call |= {"prior_only": True} if self.prior_only else {}
        self._checkpoint = Checkpoint(
            self.checkpoint_path, design.columns, asked, call, given, prior
        )
        return self._checkpoint.prior

    def _units_of(self, design: Design, outcome: Outcome, given: StatedPriors) -> Units:
        points, weights = kernel_matrix(design, design.columns, self.mixture), outcome.weights
        scales, spread, stated = np.ones(points.shape[1]), 1.0, np.zeros(0, dtype=np.int64)
        if self.mixture.standardize:
            scales = np.sqrt(variances_of(points, weights))
            if self.family.is_linear:
                spread = math.sqrt(variances_of(outcome.y - outcome.shift, weights))
        # Any two levels are then 2 apart, as those of an evenly split 0/1 exposure would be.
        marks = self.mixture.marks.shape[1]
        scales[:marks] = (min(marks, 2) / 4) ** 0.5
        if not (given.needs_default and self.family.augmentation):
            return Units(scales, spread, scales[:0], stated)
        stated = np.concatenate([stated, *(columns for _, columns in given.named.values())])
        return Units(scales, spread, variances_of(points / scales, weights), stated)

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


def refitted(
    table: Regression,
    record: Record[MixtureState],
    ess: int,
    rng: np.random.Generator,
    workers: Workers,
) -> Record[MixtureState]:
    state, seed = record.state, int(rng.integers(2**63))
    model, settings = (
        model_of(table, state.mixture, state.units),
        Settings(ess, record.draws.shape[1]),
    )
    runs = [Chains.new(model, settings, state.progress.rank, seed, table.number)]
    run_chains(runs, None, None, workers)
    return _record(runs[0], record.names, state.mixture, workers)


def _record(run: Chains, names: list[str], mixture: Mixture, workers: Workers) -> Record:
    error = run.rank_error() if len(run.tuning.model_knots) else 0.0
    notes, failures = error_notes(error), int(run.acceptance_counts[FAILURES, 0])
    singular = f"{failures:,} proposals were rejected for a numerically singular covariance."
    draws = np.concatenate([reported_draws(run.model, run.draws), run.draws], axis=2)
    progress = replace(run.progress(), draws=np.zeros((0, 0, 0)))
    state = MixtureState(mixture, run.model.units, progress, error)
    move = "direct" if run.model.prior_only else run.tuning.move
    how = run.states[0].key[0], move, run.acceptance, state
    notes = [singular] * bool(failures) + notes
    return Record(draws, len(draws), names, run.convergence(workers), *how, notes)
