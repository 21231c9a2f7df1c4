"""A mixture's densities, refits and priors, for cross-validation and sensitivity."""

import numpy as np

from covey.compiled.spike_slab import widened
from covey.models.mixture import loo
from covey.models.mixture.chains import reported_draws
from covey.models.mixture.effect import surface_of
from covey.models.mixture.prior_only import prior_draw
from covey.models.mixture.priors import stated_log_density
from covey.models.mixture.sampler import refitted
from covey.results.criticism import Criticism
from covey.results.posterior import Posterior
from covey.runtime.workers import Workers
from covey.storage.record import Record
from covey.terms.regression import Regression
from covey.terms.term import ByBlock

_MOST_PRIOR_DRAWS = 8000


class MixtureCriticism(Criticism):
    """A row's own h and intercept are integrated out, but for an h that many rows share."""

    is_conditional = False

    def usual_refits(self, rows: int) -> int:
        """Even a small one takes seconds."""
        return 0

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
        surface = surface_of(table)
        model, normal = surface.model, surface.model.normal_width
        b, sigma2, theta, _ = map(
            np.array, zip(*map(surface.parts, range(len(surface.draws))), strict=True)
        )
        squares = np.square(b[:, :normal])
        squares[:, : model.widening.columns] /= [[widened(model.widening, own)] for own in theta]
        total = stated_log_density(model.prior, theta) - squares.sum(axis=1) / 2
        if len(model.held):
            total += model.held.log_densities(model.held.inside(b[:, normal:])).sum(axis=1)
        if model.dispersion_prior:
            (parameter,) = model.outcome.family.parameters
            scales = table.record.of(parameter.name) ** (1 / parameter.power)
            return total + model.dispersion_prior.stated_log_density(scales)
        if model.sigma_prior:
            return total + model.sigma_prior.stated_log_density(sigma2**0.5 * model.units.outcome)
        shape, scale = model.noise
        return total - (shape + 1) * np.log(sigma2) - scale / sigma2

    def prior_draws(self, table: Posterior, count: int, rng: np.random.Generator) -> np.ndarray:
        model = surface_of(table).model
        draws = [prior_draw(model, rng) for _ in range(min(count, _MOST_PRIOR_DRAWS))]
        return reported_draws(model, np.array([draws]))[0]

    def quantities(self, record: Record) -> dict[str, np.ndarray]:
        """r has no mean, so it is taken on the log scale where it is large. Then come the PIPs."""
        found, mixture = super().quantities(record), record.state.mixture
        for name in mixture.columns:
            rates = found[f"r[{name}]"]
            found[f"r[{name}]"] = np.log1p(
                rates / (np.median(rates[rates > 0]) if rates.any() else 1)
            )
            if any(name in members for members in mixture.groups):
                found[f"pip[{name}]"] = 1.0 * (rates > 0)
        return found

    def pointwise(self, table: Posterior, workers: Workers) -> np.ndarray:
        if _is_given_h(table):
            return super().pointwise(table, workers)
        chosen, model = table.usual_draws, table.model
        efficiency = min(1.0, table.efficiency * len(table.record.flat) / len(chosen))
        return loo.pointwise(
            surface_of(table), model.outcome, model.is_survey, chosen, efficiency, workers
        )

    def log_densities(
        self, table: Posterior, chosen: np.ndarray, workers: Workers, is_further: bool = False
    ) -> ByBlock:
        if _is_given_h(table):
            return super().log_densities(table, chosen, workers)
        model, logs = table.model, np.empty((len(chosen), len(table.index)))
        for rows, _, own in loo.densities(
            surface_of(table), model.outcome, model.is_survey, chosen, workers, is_further
        ):
            logs[:, rows] = own
        return lambda block: logs[:, block]

    def log_likelihood(
        self, table: Posterior, chosen: np.ndarray, rng: np.random.Generator, workers: Workers
    ) -> np.ndarray:
        surface = surface_of(table)
        if not (model := surface.model).has_clusters:
            return super().log_likelihood(table, chosen, rng, workers)
        outcome, total = table.model.outcome[model.order], np.zeros(len(chosen))
        for block, eta, sigma2, variances in loo.cluster_blocks(surface, chosen, workers):
            total += loo.log_evidence(outcome[block], eta, sigma2, variances, model.clusters[block])
        return total


def _is_given_h(table: Posterior) -> bool:
    surface = surface_of(table)
    return bool(len(surface.knots)) and not surface.model.has_clusters
