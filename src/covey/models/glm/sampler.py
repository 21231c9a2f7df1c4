"""A GLM's part in the pipeline: its priors settled, and each table sampled or sampled further."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from covey.backends.dispatch import cpu_likelihood
from covey.fixed_effects.collapsing import Collapsed, collapsed
from covey.fixed_effects.cuts import CutPrior
from covey.fixed_effects.default_prior import under_default_prior
from covey.fixed_effects.joint_newton import search_for
from covey.fixed_effects.laplace import Laplace
from covey.fixed_effects.model import Glm
from covey.fixed_effects.stated_prior import coefficient_prior
from covey.formula.design import Design
from covey.models.glm.conflict import prior_conflicts
from covey.models.glm.dispersion import overdispersion
from covey.models.glm.noise import noise_priors
from covey.models.glm.planning import likelihood_for, plan
from covey.models.glm.prior_only import PriorAlone
from covey.pipeline import Sampler, coefficient_names, extension_settings, recorded, run_on
from covey.priors.coefficients import NormalPrior
from covey.priors.scale import ScalePrior
from covey.priors.stated import StatedPriors
from covey.runtime.seeds import part_generator
from covey.runtime.workers import Workers
from covey.sampling.moves.direct import Direct
from covey.sampling.run import Start, sample
from covey.sampling.settings import Settings
from covey.storage.record import Record
from covey.terms.regression import Regression


@dataclass(frozen=True)
class GlmState:
    """There is one of `scale_priors` for each of the family's own parameters, but for cuts."""

    asked_move: str
    covit: int
    backend: str
    scale_priors: list[ScalePrior]
    cut_prior: CutPrior | None
    overdispersion: float | None


@dataclass
class GlmSampler(Sampler):
    seed: int
    backend: str
    override: Any

    def __post_init__(self) -> None:
        family = self.family
        self.reserved = ["iter", "particle", *family.parameter_names]
        self.prior_keys = [own.key for own in family.parameters] + ["cut"] * family.has_cuts

    def check_size(self, design: Design) -> None:
        family = design.outcome(self.family).family if self.family.has_cuts else self.family
        dimension = len(coefficient_names(design, family)) + len(family.parameter_names)
        self.settings.check_size(dimension, self.move, design.imputations)

    def prior(
        self, design: Design, data: Collapsed, given: StatedPriors, workers: Workers
    ) -> NormalPrior:
        """Keeps the model, and its mode if settling the prior has found it."""
        outcome, default, mode = data.original, None, None
        scales = noise_priors(data, design.response.label, given, self.override)
        cuts = (
            CutPrior.of(design, outcome, given.others.get("cut")) if self.family.has_cuts else None
        )
        if given.needs_default:
            model, mode = under_default_prior(design, data, scales, workers, cuts)
            default = model.prior
        if (prior := coefficient_prior(design, outcome, given, default)) is not default:
            model = Glm.of(data, cuts.completed(prior) if cuts else prior, scales, cuts)
            if mode is not None:
                likelihood = cpu_likelihood(model.matrix, model.rows, workers)
                mode = search_for(model, likelihood, workers).under_new_prior(mode)
        self._settled: tuple[Glm, Laplace | None] = model, mode
        return model.prior

    def sample(self, tables: list[Regression], workers: Workers) -> list[Record]:
        def of_table(table: Regression) -> Record[GlmState]:
            (model, mode), rng = self._settled, part_generator(self.seed, table.number)
            priors = list(model.scale_priors), model.cut_prior
            state = GlmState(self.move, self.settings.covit, self.backend, *priors, None)
            if len(tables) > 1:
                model, mode = glm_of(table, state, workers), None
            target, start, backend = _planned(
                table, model, state, self.settings, rng, workers, mode
            )
            workers.progress.say(f"Move: {start.move.name}, with {len(start.points)} particles.")
            run, family = sample(target, start, self.settings, rng, workers), table.outcome.family
            names = coefficient_names(table.design, family)
            state = replace(state, backend=backend)
            notes = []
            check_finite(run.draws, names + family.parameter_names)
            if not table.prior_only:
                state = replace(
                    state, overdispersion=overdispersion(table.design, model, target.laplace.centre)
                )
                notes = prior_conflicts(model, target.laplace, names)
            return replace(
                recorded(run, names + family.parameter_names, self.seed, state), notes=notes
            )

        return workers.interruptibly(len(tables[0].design.names), lambda: [*map(of_table, tables)])


def extended(
    table: Regression, record: Record[GlmState], ess: int | None, workers: Workers
) -> Record[GlmState]:
    """The move is made again from the seed, and the particles go on from their last draws."""
    state, rng = replace(record.state, backend="auto"), part_generator(record.seed, table.number)
    settings, model = extension_settings(record, ess, state.covit), glm_of(table, state, workers)
    target, start, backend = _planned(table, model, state, settings, rng, workers)
    while start.move.name != record.move and start.fallback:
        start = start.fallback()
    start = Start(start.move, target.points_of(record.draws[-1]))
    record = replace(record, state=replace(state, backend=backend))
    return run_on(record, table.number, target, start, settings, workers)


def refitted(
    table: Regression,
    record: Record[GlmState],
    ess: int,
    rng: np.random.Generator,
    workers: Workers,
) -> Record[GlmState]:
    state, settings = replace(record.state, asked_move="auto", backend="auto"), Settings(ess)
    target, start, _ = _planned(table, glm_of(table, state, workers), state, settings, rng, workers)
    return recorded(sample(target, start, settings, rng, workers), record.names, record.seed, state)


def check_finite(draws: np.ndarray, names: list[str]) -> None:
    if not (are_finite := np.isfinite(draws.sum(axis=(0, 1)))).all():
        name = names[are_finite.argmin()]
        raise ValueError(f"The draws of {name} overflow. Give it a less vague prior.")


def _planned(
    table: Regression,
    model: Glm,
    asked: GlmState,
    settings: Settings,
    rng: np.random.Generator,
    workers: Workers,
    mode: Laplace | None = None,
) -> tuple[Any, Start, str]:
    """The target, its start, and the name of the back end."""
    move = asked.asked_move
    if table.prior_only:
        target, count = PriorAlone.of(model), settings.particles(model.dimension, move)
        return target, Start(Direct(target.draw), np.zeros((count, model.dimension))), "cpu"
    if model.outcome.family.is_linear and model.prior.shaped:
        model = model.compact()
    likelihood = likelihood_for(model, asked.backend, move, workers)
    return *plan(model, likelihood, move, settings, rng, workers, mode), likelihood.name


def glm_of(table: Regression, state: GlmState, workers: Workers) -> Glm:
    data = collapsed(table.design, table.outcome, workers)
    return Glm.of(data, table.prior, state.scale_priors, state.cut_prior)
