"""A mixed model's refits and priors, for cross-validation and sensitivity."""

import numpy as np

from covey.models.glm.criticism import GlmCriticism
from covey.models.glm.mixed.sampler import refitted
from covey.models.glm.mixed.terms import population_of
from covey.models.glm.mixed.variances import Variances
from covey.results.posterior import Posterior


class MixedCriticism(GlmCriticism):
    _refitted = staticmethod(refitted)

    def log_prior(self, table: Posterior) -> np.ndarray:
        total, record = super().log_prior(table), table.record
        for own, prior in zip(
            table.model.design.components, record.state.component_priors, strict=True
        ):
            roots = population_of(own, record, ()).roots(np.arange(len(total))).transpose(2, 0, 1)
            if prior.centres.any():  # The priors are of the centred columns.
                roots[:, 0] += prior.centres @ roots
            sds = np.linalg.norm(roots, axis=2)
            total += sum(
                one.stated_log_density(sd) for one, sd in zip(prior.sds, sds.T, strict=True)
            )
            if prior.cor:
                logs = np.linalg.slogdet(roots / sds[:, :, None])[1].clip(-40)
                total += 2 * (prior.cor.shapes[0] - 1) * logs
        return total

    def prior_draws(self, table: Posterior, count: int, rng: np.random.Generator) -> np.ndarray:
        variances = Variances(table.model.design.components, table.record.state.component_priors)
        own = variances.reported(variances.prior_values(count, rng))
        return np.hstack([super().prior_draws(table, count, rng), own])
