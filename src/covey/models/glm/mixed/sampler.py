"""A mixed model's part in the pipeline: each table sampled, or sampled further."""

from dataclasses import dataclass, replace

import numpy as np

from covey.errors import check_choice
from covey.fixed_effects.collapsing import Collapsed
from covey.fixed_effects.laplace import Laplace
from covey.fixed_effects.model import Glm
from covey.formula.design import Design
from covey.formula.identifiability import check_components
from covey.models.glm.mixed.component_priors import component_prior, prior_keys
from covey.models.glm.mixed.keeping import Keeper, Keeping, Reported
from covey.models.glm.mixed.planning import MOVES, plan, usual_particles
from covey.models.glm.mixed.state import MixedState
from covey.models.glm.mixed.tuning import GROUPS
from covey.models.glm.mixed.variances import Variances
from covey.models.glm.prior_only import PriorAlone
from covey.models.glm.sampler import GlmSampler, check_finite, glm_of
from covey.pipeline import coefficient_names, extension_settings, recorded
from covey.priors.coefficients import NormalPrior
from covey.priors.stated import StatedPriors
from covey.runtime.seeds import part_generator
from covey.runtime.workers import Workers
from covey.sampling.moves.direct import Direct
from covey.sampling.run import Run, Start, sample
from covey.sampling.settings import Settings
from covey.storage.record import Record
from covey.terms.regression import Regression


@dataclass
class MixedSampler(GlmSampler):
    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("With group terms or smooths, move", self.move, MOVES)
        check_choice("With group terms or smooths, backend", self.backend, ("auto", "cpu"))

    def check_size(self, design: Design) -> None:
        self._notes = check_components(design, self.family)
        self.prior_keys = [*self.prior_keys, *prior_keys(design.components)]
        self.settings = replace(
            self.settings,
            k=self.settings.k or usual_particles(design, self.family.is_linear),
            groups=GROUPS,
        )
        super().check_size(design)

    def prior(
        self, design: Design, data: Collapsed, given: StatedPriors, workers: Workers
    ) -> NormalPrior:
        self._priors = [component_prior(c, data.original, given.others) for c in design.components]
        return super().prior(design, data, given, workers)

    def sample(self, tables: list[Regression], workers: Workers) -> list[Record]:
        def of_table(table: Regression) -> Record[MixedState]:
            (glm, mode), rng, none = (
                self._settled,
                part_generator(self.seed, table.number),
                np.zeros(0),
            )
            asked = self.move, self.settings.covit, "cpu", list(glm.scale_priors), glm.cut_prior
            state = MixedState(*asked, None, self._priors, none, none, none, none)
            if len(tables) > 1:
                glm, mode = glm_of(table, state, workers), None
            found = _sampled(table, glm, mode, state, self.settings, self.seed, rng, workers)
            return replace(found, notes=[] if table.prior_only else self._notes + found.notes)

        return workers.interruptibly(len(tables[0].design.names), lambda: [*map(of_table, tables)])


def refitted(
    table: Regression,
    record: Record[MixedState],
    ess: int,
    rng: np.random.Generator,
    workers: Workers,
) -> Record[MixedState]:
    """Only the draws that have their effects. A level with no rows left draws from its prior."""
    state, particles = (
        replace(record.state, asked_move="auto"),
        usual_particles(table.design, table.outcome.family.is_linear),
    )
    settings, glm = Settings(ess, particles, groups=GROUPS), glm_of(table, state, workers)
    found = _sampled(table, glm, None, state, settings, record.seed, rng, workers)
    return replace(found, draws=found.draws[found.state.kept])


def extended(
    table: Regression, record: Record[MixedState], ess: int | None, workers: Workers
) -> Record[MixedState]:
    """The move is made again from the seed, and the particles go on from their last draws."""
    state, rng = record.state, part_generator(record.seed, table.number)
    settings = replace(extension_settings(record, ess, state.covit), groups=GROUPS)
    glm = glm_of(table, state, workers)
    reported, start, _ = _planned(table, glm, None, state, settings, rng, workers)
    while start.move.name != record.move and start.fallback:
        start = start.fallback()
    effects = dict(zip(state.kept.tolist(), state.effects, strict=True))
    stride = int(np.diff(state.kept).max(initial=1))
    keeper = Keeper(reported, len(record.draws), effects, stride)
    judged = state.judged if state.judged.size else state.effects[..., reported.judged]
    rng = part_generator(record.seed, table.number, record.iterations)
    earlier = np.concatenate([record.draws, judged], axis=2)
    start = Start(Keeping(start.move, keeper), state.last)
    run = sample(reported, start, settings, rng, workers, earlier, keeper.diagnose)
    longer = _recorded(run, keeper, record.names, record.seed, state)
    iterations = run.iterations + record.iterations - len(record.draws)
    return replace(longer, iterations=iterations, notes=record.notes)


def _sampled(
    table: Regression,
    glm: Glm,
    mode: Laplace | None,
    state: MixedState,
    settings: Settings,
    seed: int,
    rng: np.random.Generator,
    workers: Workers,
) -> Record[MixedState]:
    reported, start, notes = _planned(table, glm, mode, state, settings, rng, workers)
    workers.progress.say(f"Move: {start.move.name}, with {len(start.points)} particles.")
    keeper = Keeper(reported)
    run = sample(
        reported, start.changed(keeper.afresh), settings, rng, workers, None, keeper.diagnose
    )
    return replace(_recorded(run, keeper, _names(table), seed, state), notes=notes)


def _names(table: Regression) -> list[str]:
    design, family = table.design, table.outcome.family
    own = [name for part in design.components for name in (*part.sd_names, *part.cor_names)]
    return [*coefficient_names(design, family), *family.parameter_names, *own]


def _planned(
    table: Regression,
    glm: Glm,
    mode: Laplace | None,
    state: MixedState,
    settings: Settings,
    rng: np.random.Generator,
    workers: Workers,
) -> tuple[Reported, Start, list[str]]:
    design, priors = table.design, state.component_priors
    variances, particles = Variances(design.components, priors), settings.k or 0
    reported = Reported(variances, len(_names(table)) - variances.dimension)
    settings.check_size(reported.dimension, state.asked_move)
    if not table.prior_only:
        return reported, *plan(glm, mode, design, priors, state.asked_move, particles, rng, workers)

    def draw(count: int, rng: np.random.Generator) -> np.ndarray:
        return np.hstack([PriorAlone.of(glm).draw(count, rng), variances.draw(count, rng)])

    return reported, Start(Direct(draw), np.zeros((particles, reported.count + reported.size))), []


def _recorded(
    run: Run, keeper: Keeper, names: list[str], seed: int, state: MixedState
) -> Record[MixedState]:
    reported = keeper.reported
    draws, judged = np.split(run.draws, [reported.count], axis=2)
    check_finite(draws, names)
    effects, kept = keeper.of_the_last(len(draws))
    judged = (judged if len(kept) < len(draws) else judged[:0]).astype(reported.dtype)
    state = replace(state, effects=effects, kept=kept, judged=judged, last=keeper.last)
    return recorded(replace(run, draws=draws.copy()), names, seed, state)
