"""A GLM's refits and priors, for cross-validation and sensitivity."""

from collections.abc import Callable

import numpy as np

from covey.models.glm.prior_only import PriorAlone
from covey.models.glm.sampler import refitted
from covey.results.criticism import Criticism
from covey.results.posterior import Posterior
from covey.runtime.workers import Workers
from covey.storage.record import Record
from covey.terms.regression import Regression


class GlmCriticism(Criticism):
    _refitted: Callable[..., Record] = staticmethod(refitted)

    def refitted(
        self,
        table: Posterior,
        weights: np.ndarray,
        ess: int,
        rng: np.random.Generator,
        workers: Workers,
    ) -> tuple[Regression, Record]:
        return table.model, self._refitted(
            table.model.reweighted(weights), table.record, ess, rng, workers
        )

    def log_prior(self, table: Posterior) -> np.ndarray:
        return _prior_of(table).log_density(table.record.flat)

    def prior_draws(self, table: Posterior, count: int, rng: np.random.Generator) -> np.ndarray:
        return _prior_of(table).draw(count, rng)


def _prior_of(table: Posterior) -> PriorAlone:
    model, state = table.model, table.record.state
    return PriorAlone(model.outcome.family, model.prior, state.scale_priors, state.cut_prior)
