"""What cross-validation and sensitivity need of a model. Each method takes one imputed table."""

import abc

import numpy as np

from covey.families.base import Outcome
from covey.linalg.design_matrix import Positions
from covey.results.pareto import smoothed
from covey.results.pointwise import log_likelihoods
from covey.results.posterior import Posterior
from covey.runtime.workers import Workers
from covey.storage.record import Record
from covey.terms.regression import Regression
from covey.terms.term import ByBlock

_MOST_REFITS, _LEAST_REFITS, _REFITTED_ROWS = 50, 3, 1_000_000


class Criticism(abc.ABC):
    # Whether `log_densities` are given all that a row depends on, so that a power of them is the
    # row at a fraction of its weight.
    is_conditional = True

    def usual_refits(self, rows: int) -> int:
        """How many rows `loo` may refit unasked, if all the tables have so many."""
        return min(max(_REFITTED_ROWS // rows, _LEAST_REFITS), _MOST_REFITS)

    @abc.abstractmethod
    def refitted(
        self,
        table: Posterior,
        weights: np.ndarray,
        ess: int,
        rng: np.random.Generator,
        workers: Workers,
    ) -> tuple[Regression, Record]:
        """Under the same prior, with these weights. The model that comes back has every row."""

    @abc.abstractmethod
    def log_prior(self, table: Posterior) -> np.ndarray:
        """At each draw: the priors that the printout lists, and not those of h or of levels."""

    @abc.abstractmethod
    def prior_draws(self, table: Posterior, count: int, rng: np.random.Generator) -> np.ndarray:
        """(count, parameters)."""

    def quantities(self, record: Record) -> dict[str, np.ndarray]:
        """The draws of those whose sensitivity is reported."""
        return dict(zip(record.names, record.flat.T, strict=False))

    def log_densities(
        self, table: Posterior, chosen: np.ndarray, workers: Workers, is_further: bool = False
    ) -> ByBlock:
        """Of one unit of each fitted row: one that the fit had, or a further one like it."""
        eta, extras = table.predictor(table.fitted_rows, chosen), table.extras(chosen)
        outcome = table.model.outcome
        return lambda block: self._log_density(table, outcome[block], eta(block), chosen, extras)

    def exported(self, table: Posterior, chosen: np.ndarray, workers: Workers) -> ByBlock:
        """The log densities from which importance sampling gives `pointwise`."""
        return self.log_densities(table, chosen, workers)

    def pointwise(self, table: Posterior, workers: Workers) -> np.ndarray:
        """Each row's elpd, p_loo and Pareto k."""
        outcome, efficiency = table.model.outcome, table.efficiency
        logs = self.log_densities(table, table.usual_draws, workers)
        # One unit of a frequency is left out, but the whole of a sampled row.
        powers = outcome.weights if table.model.is_survey else None

        def of_block(block: Positions) -> np.ndarray:
            return smoothed(logs(block), efficiency, None if powers is None else powers[block])

        keys = outcome.y, outcome.trials, powers
        return table.by_row(table.fitted_rows, of_block, keys, "Leaving rows out", workers)

    def log_likelihood(
        self, table: Posterior, chosen: np.ndarray, rng: np.random.Generator, workers: Workers
    ) -> np.ndarray:
        """Of all the rows at each draw, given h and the levels' effects."""
        outcome, rows, extras = table.model.outcome, table.fitted_rows, table.extras(chosen)
        weights, places = outcome.weighted(np.ones(len(outcome.y))), np.arange(len(outcome.y))
        if repeats := table.repeats(rows, (outcome.y, outcome.trials)):
            weights, places = repeats.sums(weights), repeats.chosen
        eta, total = table.expected(rows, chosen, rng), np.zeros(len(chosen))

        def of_block(block: slice) -> np.ndarray:
            own = places[block]
            return self._log_density(table, outcome[own], eta(own), chosen, extras) @ weights[block]

        blocks = table.blocks(len(places), len(chosen))
        for block, found in zip(blocks, workers.map(of_block, blocks), strict=True):
            total += found
            workers.progress.update("Weighing the draws", block.stop / len(places))
        return total

    def _log_density(
        self,
        table: Posterior,
        outcome: Outcome,
        eta: np.ndarray,
        chosen: np.ndarray,
        extras: list[np.ndarray],
    ) -> np.ndarray:
        return log_likelihoods(outcome, eta, *extras)
