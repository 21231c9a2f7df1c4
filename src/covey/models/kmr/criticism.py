"""`kmr`'s densities, refits and priors, for cross-validation and sensitivity."""

import numpy as np

from covey.families.base import Outcome
from covey.linalg.design_matrix import Positions
from covey.models.kmr.loo import improve, nugget_sds_of, under_normal
from covey.models.kmr.sampler import refitted
from covey.results.criticism import Criticism
from covey.results.posterior import Posterior
from covey.runtime.workers import Workers
from covey.storage.record import Record
from covey.terms.regression import Regression
from covey.terms.term import ByBlock

# Up to so many rows, a fit takes a second or two.
_QUICK_ROWS, _QUICK_REFITS = 300, 10


class KmrCriticism(Criticism):
    """Any nugget is integrated out."""

    def usual_refits(self, rows: int) -> int:
        return _QUICK_REFITS if rows <= _QUICK_ROWS else 0

    def refitted(
        self,
        table: Posterior,
        weights: np.ndarray,
        ess: int,
        rng: np.random.Generator,
        workers: Workers,
    ) -> tuple[Regression, Record]:
        return (model := table.model.faded(weights)), refitted(
            model, table.record, ess, rng, workers
        )

    def log_prior(self, table: Posterior) -> np.ndarray:
        record, prior, sds = table.record, table.model.prior, nugget_sds_of(table)
        logs = np.log(record.of("sigma2_h"))
        of_kernel = record.state.prior.log_density(logs, 0 if sds is None else sds[:, 0]) - logs
        return of_kernel + prior.exact_log_density(record.flat[:, : len(prior.mean)])

    def prior_draws(self, table: Posterior, count: int, rng: np.random.Generator) -> np.ndarray:
        state = table.record.state
        own = state.prior.draw(max(state.least_phi, state.prior.phi_lower), count, rng)
        return np.column_stack([table.model.prior.draw(count, rng), *own])

    def pointwise(self, table: Posterior, workers: Workers) -> np.ndarray:
        improve(table, values := super().pointwise(table, workers))
        return values

    def exported(self, table: Posterior, chosen: np.ndarray, workers: Workers) -> ByBlock:
        rows, integrated = improve(table, super().pointwise(table, workers))
        plain, places = self.log_densities(table, chosen, workers), np.full(len(table.index), -1)
        places[rows] = np.arange(len(rows))

        def of_block(block: Positions) -> np.ndarray:
            logs, own = plain(block), places[block]
            logs[:, own >= 0] = integrated[np.ix_(chosen, own[own >= 0])]
            return logs

        return of_block

    def _log_density(
        self,
        table: Posterior,
        outcome: Outcome,
        eta: np.ndarray,
        chosen: np.ndarray,
        extras: list[np.ndarray],
    ) -> np.ndarray:
        if (sds := nugget_sds_of(table)) is None:
            return super()._log_density(table, outcome, eta, chosen, extras)
        return under_normal(outcome, eta, sds[chosen])
