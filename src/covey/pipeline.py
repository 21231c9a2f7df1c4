"""The one way from a formula and data to a fit, and from a fit to a longer one."""

import abc
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from covey.errors import check_count
from covey.families.base import Family
from covey.fixed_effects.collapsing import Collapsed, collapsed
from covey.fixed_effects.default_prior import under_default_prior
from covey.fixed_effects.stated_prior import coefficient_prior
from covey.formula.design import Design, build_design
from covey.formula.weights import Weighting
from covey.linalg.qr import QR
from covey.priors.coefficients import NormalPrior
from covey.priors.ridge import Ridge
from covey.priors.scale import scale_priors
from covey.priors.stated import PriorArguments, StatedPriors
from covey.results.pooling import pooled
from covey.results.regression import RegressionFit
from covey.runtime.seeds import part_generator
from covey.runtime.workers import Runtime, Workers
from covey.sampling.run import Run, Start, sample
from covey.sampling.settings import Settings
from covey.sampling.target import Recorded
from covey.storage.record import Record, Specification, State
from covey.terms.regression import Regression

AnyFit = TypeVar("AnyFit", bound=RegressionFit)
# From all the tables and their records to longer records.
Extension = Callable[[list[Regression], list[Record], Workers], list[Record]]


@dataclass
class Sampler(abc.ABC):
    """A model's own part in one fit. Its methods are called once each, in this order."""

    family: Family
    settings: Settings
    move: str = field(default="auto", kw_only=True)
    # No coefficient may take a `reserved` name, and rows must be complete in `extra_columns`.
    reserved: Sequence[str] = field(init=False)
    extra_columns: Sequence[str] = field(init=False, default=())
    # Expressions that it needs, besides the formula's.
    computed: Sequence[str] = field(init=False, default=())
    # The keys of `prior` besides the coefficients'.
    prior_keys: Sequence[str] = field(init=False, default=())

    @abc.abstractmethod
    def check_size(self, design: Design) -> None: ...

    def prior(
        self, design: Design, data: Collapsed, given: StatedPriors, workers: Workers
    ) -> NormalPrior:
        """Of the coefficients: by default, that of a GLM with no other term."""
        default = None
        if given.needs_default:
            family, means = self.family, self.family.typical_scales(data.original)
            scales = (
                []
                if family.is_linear
                else scale_priors(family.name, family.parameters, None, means)
            )
            default = under_default_prior(design, data, scales, workers)[0].prior
        return coefficient_prior(design, data.original, given, default)

    @abc.abstractmethod
    def sample(self, tables: list[Regression], workers: Workers) -> list[Record]:
        """It takes all the imputed tables, since they may share an executor and a checkpoint."""


def fit(
    kind: type[AnyFit],
    sampler: Sampler,
    formula: str,
    data: Any,
    priors: PriorArguments,
    weighting: Weighting | None,
    runtime: Runtime,
    verbose: bool,
) -> AnyFit:
    family, reserved, extra = sampler.family, sampler.reserved, sampler.extra_columns
    with runtime.working(verbose) as workers:
        design = build_design(
            formula, data, workers, reserved, extra, family.is_discrete, weighting, sampler.computed
        )
        sampler.check_size(design)
        outcome = design.outcome(family)
        given = StatedPriors.of(
            priors, design.names, design.terms, sampler.prior_keys, family.has_cuts
        )

        def specified() -> Specification:
            merged = collapsed(design, outcome, workers)
            prior = sampler.prior(design, merged, given, workers)
            return _specification(design, family, merged.qr, prior, given.is_alone)

        specification = workers.interruptibly(len(design.names), specified)
        model = Regression(design, outcome, specification.prior, specification.prior_only)
        record = pooled(sampler.sample(model.parts(), workers), specification)
    return kind(record, runtime, model=model)._with_warning(sampler.settings.it, sampler.move)


def coefficient_names(design: Design, family: Family) -> list[str]:
    """Those that the draws have. An ordinal model codes its factors as if it had an intercept."""
    if family.has_cuts and not design.has_intercept:
        raise ValueError(
            f"The {family.name} family's cuts take the intercept's place, so the formula must not "
            "remove it. Leave out its '0 +' or '- 1'."
        )
    return design.names[family.has_cuts :]


def _specification(
    design: Design, family: Family, qr: QR, prior: NormalPrior, prior_only: bool
) -> Specification:
    width, pivots = len(design.names), set(qr.pivots.tolist())
    undetermined = np.zeros((0, width))
    if width <= design.units:
        undetermined = qr.null_directions()
    elif prior.is_default:  # With more columns than rows, predicting from the prior is the point.
        undetermined = Ridge(qr, design.sources).free
    return Specification(
        formula=design.formula.text,
        known_columns=design.formula.mentioned,
        extra_columns=list(design.extra_columns),
        family=family.name,
        link=family.link,
        response=design.response.label,
        success=design.response.success if family.counts_successes else None,
        coefficients=len(coefficient_names(design, family)),
        n_dropped=design.rows_dropped,
        n_unexposed=design.rows_unexposed,
        prior=prior,
        aliased=[name for at, name in enumerate(design.names) if at not in pivots],
        undetermined=undetermined,
        columns=design.columns.only_used(),
        transforms=design.transforms,
        weighting=design.weighting,
        n_weightless=design.rows_weightless,
        prior_only=prior_only,
    )


def extend(earlier: AnyFit, extension: Extension, runtime: Runtime, move: str = "auto") -> AnyFit:
    model, records = earlier._model, earlier._record.tables
    with runtime.working() as workers:
        longer = workers.interruptibly(
            earlier._posterior.order, lambda: extension(model.parts(), records, workers)
        )
    record = pooled(longer, earlier._specification)
    return type(earlier)(record, runtime, earlier._trusted, model)._with_warning(move=move)


def one_by_one(extended: Callable[..., Record], ess: int | None) -> Extension:
    return lambda tables, records, workers: [
        extended(table, record, ess, workers) for table, record in zip(tables, records, strict=True)
    ]


def recorded(run: Run, names: list[str], seed: int, state: State) -> Record[State]:
    measured = run.draws, run.iterations, names, run.convergence
    return Record(*measured, seed, run.move.name, run.acceptance, state)


def extension_settings(record: Record, ess: int | None, covit: int = 10) -> Settings:
    wanted = 2 * record.convergence.ess if ess is None else check_count("ess", ess)
    settings = Settings(wanted, k=record.draws.shape[1], covit=covit)
    settings.check_size(record.draws.shape[2], "auto")
    return settings


def run_on(
    record: Record[State],
    number: int,
    target: Recorded,
    start: Start,
    settings: Settings,
    workers: Workers,
    judge: Callable[[Run], Run] = lambda run: run,
) -> Record[State]:
    """Table `number`'s record, continued on a fresh random stream."""
    rng = part_generator(record.seed, number, record.iterations)
    run = judge(sample(target, start, settings, rng, workers, earlier=record.draws))
    iterations = run.iterations + record.iterations - len(record.draws)
    longer = recorded(run, record.names, record.seed, record.state)
    return replace(longer, iterations=iterations, notes=record.notes)
