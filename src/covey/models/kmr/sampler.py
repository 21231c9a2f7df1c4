"""`kmr`'s part in the pipeline: its limits, and each table sampled or sampled further."""

import functools
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from covey.formula.design import Design
from covey.gp.dense import check_dense_size
from covey.gp.rank import MOST_FEATURES, MOST_RANK, error_notes
from covey.models.kmr import coordinates, prior_only
from covey.models.kmr.grid import build_grid
from covey.models.kmr.locations import Locations
from covey.models.kmr.model import (
    LEAST_SIGMA,
    KernelPrior,
    Kmr,
    KmrState,
    kernel_prior,
    residual_sd,
)
from covey.models.kmr.moves import warm_hmc_start, warm_start
from covey.models.kmr.posterior import KmrPosterior
from covey.models.kmr.rank import low_rank
from covey.models.kmr.stand_ins import with_fitted_stand_ins
from covey.pipeline import Sampler, extension_settings, recorded, run_on
from covey.runtime.seeds import part_generator
from covey.runtime.workers import Workers
from covey.sampling.run import sample
from covey.sampling.settings import Settings
from covey.storage.record import Record
from covey.terms.regression import Regression

_MOST_COEFFICIENTS = 200
_MOST_LOW_RANK_ROWS = 500_000
# The posterior leans on a bound if the nearest 5% of log phi's range holds this share of it.
_LEANING = 0.08


@dataclass
class KmrSampler(Sampler):
    seed: int
    z: Any
    z_kind: str
    nugget: bool | str
    rank: int | str | None
    prior_fields: dict[str, float]

    def __post_init__(self) -> None:
        self._names = ["sigma2_h", "phi", *(self.family.parameter_names or ["sigma2_nugget"])]
        self.reserved = ["iter", "chain", *self._names]
        self.extra_columns = coordinates.column_names(self.z)

    def check_size(self, design: Design) -> None:
        rows, width, rank = design.rows, len(design.names), self.rank
        if width > _MOST_COEFFICIENTS:
            raise ValueError(f"kmr takes up to {_MOST_COEFFICIENTS} coefficients, not {width:,}.")
        if rank is None:
            advice = (
                "For coordinates, pass rank='auto' for a low-rank approximation with a measured "
                "error. Or add up the counts of rows that share their Z and predictors."
            )
            check_dense_size(rows, advice)
        elif rows > _MOST_LOW_RANK_ROWS:
            raise ValueError(
                f"kmr takes up to {_MOST_LOW_RANK_ROWS:,} rows at low rank, not {rows:,}."
            )
        elif isinstance(rank, int) and rows * (rank + width) > MOST_FEATURES:
            raise ValueError(
                f"rows x (rank + coefficients) is limited to {MOST_FEATURES:,}. Give a lower rank."
            )
        effects = min(rows, MOST_RANK if isinstance(rank, str) else rank or rows)
        self.settings.check_size(effects + width + 3, "auto", design.imputations)

    def sample(self, tables: list[Regression], workers: Workers) -> list[Record]:
        has_counts = self.family.counts_events or any(t.outcome.has_counts for t in tables)
        sd = residual_sd(tables[0]) if self.family.is_linear else None
        if self.nugget != "auto" and self.nugget and not has_counts:
            why = (
                "a Gaussian outcome has sigma2"
                if sd
                else "in 0/1 rows it would only rescale the rest"
            )
            raise ValueError(f"A nugget needs counts: {why}.")
        records, prior, has_nugget = [], None, bool(sd or (self.nugget and has_counts))
        for table in tables:
            points, *z = coordinates.of_design(self.z, self.z_kind, table.design)
            if self.rank and z[1] == "coclustering":
                raise ValueError(
                    "rank is for coordinates. Co-clustering probabilities give a kernel of full "
                    "rank, so leave rank out."
                )
            locations = Locations(points, points[:0] if self.rank else None, table.outcome.weights)
            prior = prior or kernel_prior(self.prior_fields, locations, has_nugget, sd)
            task = functools.partial(self._sampled, table, locations, prior, z)
            records.append(workers.interruptibly(len(points), functools.partial(task, workers)))
        return records

    def _sampled(
        self,
        table: Regression,
        locations: Locations,
        prior: KernelPrior,
        z: list[Any],
        workers: Workers,
    ) -> Record:
        model = Kmr.of(table, locations, prior)
        rng, notes, error = part_generator(self.seed, table.number), [], 0.0
        target: KmrPosterior | prior_only.KmrPrior
        if table.prior_only:
            if self.rank:
                model, error = prior_only.with_knots(model, self.rank)
            target, notes = prior_only.KmrPrior(model, table.prior), error_notes(error)
            start = target.start(self.settings)
        else:
            if self.rank is None:
                model = with_fitted_stand_ins(model)
                grid = build_grid(model, self.settings.ess, workers)
            else:
                found = low_rank(model, self.rank, self.settings.ess, workers)
                model, grid, notes, error = found.model, found.grid, found.notes, found.error
            start = warm_start(target := KmrPosterior(model, grid), rng, workers)
            workers.progress.say(f"Move: {start.move.name}, on {len(grid.nodes)} values of phi.")
        run = sample(target, start, self.settings, rng, workers)
        phis, at = run.draws[:, :, len(table.design.names) + 1].ravel(), model.locations
        cut = model.least_phi * model.is_cut
        state = KmrState(at.points, z[0], z[1], at.knots, prior, target.node_phis(phis), error, cut)
        names = table.design.names + self._names[: 2 + (model.bands is not None)]
        record = recorded(run, names, self.seed, state)
        if not table.prior_only:
            notes = _leaning(phis, prior) + _noiseless(model, record) + notes
        return replace(record, notes=notes)


def extended(
    table: Regression, record: Record[KmrState], ess: int | None, workers: Workers
) -> Record[KmrState]:
    """The decompositions are too large to keep, so they are made again."""
    state, settings = record.state, extension_settings(record, ess)
    model = _model_of(table, state)
    target: KmrPosterior | prior_only.KmrPrior
    if table.prior_only:
        target = prior_only.KmrPrior(model, table.prior)
        start = target.start(settings)
    else:
        model = with_fitted_stand_ins(model)
        target = KmrPosterior(model, build_grid(model, settings.ess, workers))
        rng = part_generator(record.seed, table.number, record.iterations, 1)
        if record.move == "hmc":
            start = warm_hmc_start(target, rng, workers)
        else:
            start = warm_start(target, rng, workers, may_change=False)
    longer = run_on(record, table.number, target, start, settings, workers)
    added = target.node_phis(longer.of("phi")[len(record.flat) :])
    return replace(longer, state=replace(state, node_phis=np.append(state.node_phis, added)))


def refitted(
    table: Regression,
    record: Record[KmrState],
    ess: int,
    rng: np.random.Generator,
    workers: Workers,
) -> Record[KmrState]:
    model = with_fitted_stand_ins(_model_of(table, record.state))
    target = KmrPosterior(model, build_grid(model, ess, workers))
    run = sample(target, warm_start(target, rng, workers), Settings(ess, k=4), rng, workers)
    found = recorded(run, record.names, record.seed, record.state)
    return replace(found, state=replace(record.state, node_phis=target.node_phis(found.of("phi"))))


def _model_of(table: Regression, state: KmrState) -> Kmr:
    return Kmr.of(table, Locations(state.points, state.knots, table.outcome.weights), state.prior)


def _noiseless(model: Kmr, record: Record) -> list[str]:
    """Exact repeats have a likelihood with no bound as sigma falls, and so no posterior."""
    outcome, least = model.outcome, 10 * LEAST_SIGMA * model.unit
    if not outcome.family.is_linear or np.median(record.of("sigma2")) > least**2:
        return []
    distinct = np.unique(np.column_stack([model.locations.points, outcome.y]), axis=0)
    if outcome.total() > len(distinct) + 0.5:
        raise ValueError(
            "sigma falls to 0, since some rows repeat both their Z and their outcome exactly, or "
            "have frequency weights that say so, and a rough h can pass through them all. Drop "
            "duplicate rows, give sampling weights as survey_weights, or keep h smooth by a higher "
            "phi_lower in prior_override."
        )
    return ["sigma is near its least value, so h passes through every outcome."]


def _leaning(phi: np.ndarray, prior: KernelPrior) -> list[str]:
    low, high = prior.phi_lower or phi.min(), prior.phi_upper
    places = np.log(phi / low) / np.log(high / low)
    ends = [("upper", high, places > 0.95), ("lower", prior.phi_lower, places < 0.05)]
    return [
        f"phi leans on its {side} bound of {bound:.3g}, which so acts as prior information. "
        f"Try another phi_{side} to see whether it matters."
        for side, bound, near in ends
        if bound and near.mean() > _LEANING
    ]
