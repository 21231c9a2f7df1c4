"""A GLM's part in the pipeline: its priors settled, and each table sampled or sampled further."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from covey.families.base import Outcome
from covey.fixed_effects.collapsing import Collapsed, collapsed, on_link_scale
from covey.fixed_effects.default_prior import under_default_prior
from covey.fixed_effects.model import Glm
from covey.fixed_effects.stated_prior import coefficient_prior, link_unit
from covey.formula.design import Design
from covey.linalg.qr import QR
from covey.models.glm.conflict import prior_conflicts
from covey.models.glm.dispersion import overdispersion
from covey.models.glm.planning import likelihood_for, plan
from covey.pipeline import Sampler, extension_settings, recorded, run_on
from covey.priors.coefficients import NormalPrior
from covey.priors.scale import ScalePrior, scale_priors
from covey.priors.stated import StatedPriors
from covey.runtime.seeds import part_generator
from covey.runtime.workers import Workers
from covey.sampling.run import Start, sample
from covey.storage.record import Record
from covey.terms.regression import Regression


@dataclass(frozen=True)
class GlmState:
    """There is one of `scale_priors` for each of the family's own parameters."""

    asked_move: str
    covit: int
    backend: str
    scale_priors: list[ScalePrior]
    overdispersion: float | None


@dataclass
class GlmSampler(Sampler):
    seed: int
    backend: str
    override: Any

    def __post_init__(self) -> None:
        self._own_names = [parameter.name for parameter in self.family.parameters]
        self.reserved = ["iter", "particle", *self._own_names]
        self.prior_keys = [parameter.key for parameter in self.family.parameters]

    def check_size(self, design: Design) -> None:
        dimension = len(design.names) + len(self._own_names)
        self.settings.check_size(dimension, self.move, design.imputations)

    def prior(
        self, design: Design, data: Collapsed, given: StatedPriors, workers: Workers
    ) -> NormalPrior:
        """Keeps the model, and its mode if settling the prior has found it."""
        priors = _scale_priors(data.original, design.response.label, data.qr, given, self.override)
        default, mode = None, None
        if given.needs_default:
            model, mode = under_default_prior(design, data, priors, workers)
            default = model.prior
        prior = coefficient_prior(design, data.original, given, default)
        self._settled = Glm.of(data, prior, priors), mode if prior is default else None
        return self._settled[0].prior

    def sample(self, tables: list[Regression], workers: Workers) -> list[Record]:
        def of_table(table: Regression) -> Record[GlmState]:
            model, mode = self._settled
            if len(tables) > 1:
                model, mode = _glm_of(table, model.scale_priors, workers), None
            rng, names = part_generator(self.seed, table.number), table.design.names
            likelihood = likelihood_for(model, self.backend, self.move, workers)
            posterior, start = plan(model, likelihood, self.move, self.settings, rng, workers, mode)
            workers.progress.say(f"Move: {start.move.name}, with {len(start.points)} particles.")
            run = sample(posterior, start, self.settings, rng, workers)
            how = self.move, self.settings.covit, likelihood.name, list(model.scale_priors)
            state = GlmState(*how, overdispersion(table.design, model, posterior.laplace.centre))
            record = recorded(run, names + self._own_names, self.seed, state)
            return replace(record, notes=prior_conflicts(model, posterior.laplace, names))

        return workers.interruptibly(len(tables[0].design.names), lambda: [*map(of_table, tables)])


def extended(
    table: Regression, record: Record[GlmState], ess: int | None, workers: Workers
) -> Record[GlmState]:
    """The move is made again from the seed, and the particles go on from their last draws."""
    state, rng = record.state, part_generator(record.seed, table.number)
    settings = extension_settings(record, ess, state.covit)
    model = _glm_of(table, state.scale_priors, workers)
    likelihood = likelihood_for(model, "auto", state.asked_move, workers)
    posterior, start = plan(model, likelihood, state.asked_move, settings, rng, workers)
    while start.move.name != record.move and start.fallback:
        start = start.fallback()
    start = Start(start.move, posterior.points_of(record.draws[-1]))
    record = replace(record, state=replace(state, backend=likelihood.name))
    return run_on(record, table.number, posterior, start, settings, workers)


def _glm_of(table: Regression, priors: Sequence[ScalePrior], workers: Workers) -> Glm:
    return Glm.of(collapsed(table.design, table.outcome, workers), table.prior, priors)


def _scale_priors(
    outcome: Outcome, label: str, qr: QR, given: StatedPriors, override: Any
) -> list[ScalePrior]:
    family, spare = outcome.family, outcome.total() - len(qr.pivots)
    means, unit = family.typical_scales(outcome), link_unit(outcome)
    priors = scale_priors(family.name, family.parameters, override, means, given.others, unit)
    if not family.dispersion:
        return priors
    (prior,), stem = priors, family.parameters[0].scale.lower()
    if (given.needs_default or prior.is_default) and np.ptp(outcome.y) == 0:
        raise ValueError(f"The response {label} is constant, so it has no spread to estimate.")
    if prior.lower == 0 and on_link_scale(outcome) is not None and qr.fits_exactly:
        raise ValueError(
            f"The predictors fit {label} exactly, so the posterior is improper: it piles up at no "
            "noise. Remove duplicate rows or the predictor that repeats the response, or set a "
            f"floor with prior_override={{'{stem}_prior': 'uniform_{stem}', '{stem}_lower': ..., "
            f"'{stem}_upper': ...}}."
        )
    if family.is_linear and prior.is_default and spare > 0 and qr.residual > means[0] * spare**0.5:
        # Without an intercept, or with an offset, sigma can be far above the response's own sd.
        return scale_priors(family.name, family.parameters, override, [qr.residual / spare**0.5])
    return priors
