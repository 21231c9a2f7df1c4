"""Predictive densities from fits that leave rows out: one at a time, or in folds."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy import special

from covey.compiled.summaries import log_means, moments
from covey.results.criticism import Criticism
from covey.results.posterior import Posterior
from covey.runtime.seeds import REFIT, generator
from covey.runtime.workers import Workers
from covey.storage.record import Record
from covey.terms.regression import Regression

_FOLD_ESS, _MOST_ROW_ESS = 1000, 4000
# Many rows are first judged on so few draws, which serve for those whose log density has so small
# an sd. The sum's error is then a fifth of what other folds would change it by.
_MANY_ROWS, _FEW_DRAWS, _STEADY = 2000, 256, 0.1
# A mean that rests on fewer draws is bridged, for a share of the rows that `loo` would refit.
_LEAST_DRAWS, _REFITS_PER_BRIDGE = 8, 10
# Two fits are bridged if so many draws could be from either. Otherwise a fit goes between them,
# with a power that moves the log weights by so many sds; up to so many times.
_LEAST_OVERLAP, _STEP, _MOST_RUNGS = 30, 3.0, 12


@dataclass(frozen=True)
class Refitter:
    """For one imputed table. `posterior_of` gives a model and its record their terms."""

    table: Posterior
    criticism: Criticism
    posterior_of: Callable[[Regression, Record], Posterior]
    workers: Workers

    @property
    def weights(self) -> np.ndarray:
        outcome = self.table.model.outcome
        return outcome.weighted(np.ones(len(outcome.y)))

    def without_rows(self, rows: np.ndarray) -> Iterator[tuple[float, bool]]:
        """Each one's elpd, and whether that is reliable."""
        if not len(rows):
            return
        table = self.table
        fitted = self.criticism.log_densities(table, table.usual_draws, self.workers)(rows)
        for at, row in enumerate(rows.tolist()):
            weights = self.weights
            weights[row] = 0 if table.model.is_survey else weights[row] - 1
            with self.workers.progress.held("Refitting without influential rows", at / len(rows)):
                yield self._bridged(
                    weights, row, None, None if table.model.is_survey else fitted[:, at]
                )

    def by_folds(
        self, folds: Iterator[np.ndarray], count: int, seed: int
    ) -> tuple[np.ndarray, np.ndarray, int]:
        """From each fold's weights: the rows' elpd and p_loo, if they are sound; and failures."""
        weights, table, failures = self.weights, self.table, 0
        outcome, total, is_sound = (
            table.model.outcome,
            np.zeros(len(weights)),
            np.ones(len(weights), dtype=bool),
        )
        repeats = table.repeats(table.fitted_rows, (outcome.y, outcome.trials))
        are_many = len(repeats.chosen if repeats else weights) > _MANY_ROWS and table.is_of_design
        bridges = self.criticism.usual_refits(len(weights)) // _REFITS_PER_BRIDGE

        def densities(fit: Posterior, rows: np.ndarray, few: int) -> np.ndarray:
            places: np.ndarray | slice = slice(None)
            if repeats:
                kinds = repeats.places[rows]
                is_used = np.bincount(kinds, minlength=len(repeats.chosen)) > 0
                rows, places = repeats.chosen[is_used], (is_used.cumsum() - 1)[kinds]
            found = self._log_means(fit, rows, few if are_many else None)
            if are_many and (unsteady := ~(found[1] < _STEADY)).any():
                found[:, unsteady] = self._log_means(fit, rows[unsteady], None)
            return found[:, places]

        for number, held in enumerate(folds):
            if not len(rows := np.flatnonzero(held)):
                continue
            with self.workers.progress.held("Refitting by folds", number / count):
                rng = generator(seed, REFIT, table.model.number, number)
                fit = self._fitted(weights - held, _FOLD_ESS, rng)
                logs, _, draws = densities(fit, rows, _FEW_DRAWS)
                is_weak = ~(draws >= _LEAST_DRAWS)
                for at in np.flatnonzero(is_weak)[np.argsort(logs[is_weak])[:bridges]].tolist():
                    logs[at], is_reliable = self._bridged(weights - held, int(rows[at]), fit, None)
                    is_weak[at], bridges = not is_reliable, bridges - 1
            total[rows] += held[rows] * logs
            is_sound[rows[is_weak]] = False
            failures += not fit.record.convergence.is_reached
        elpd, fitted = total / weights, densities(table, np.arange(len(total)), _FEW_DRAWS // 4)[0]
        return np.column_stack([elpd, fitted - elpd]), is_sound, failures

    def _log_means(self, fit: Posterior, rows: np.ndarray, draws: int | None) -> np.ndarray:
        """Of the density of a further unit of each row; its log's sd; and the draws that count."""
        chosen = fit.usual_draws
        if draws and draws < len(chosen):
            chosen = np.random.default_rng(0).choice(chosen, draws, replace=False)
        logs = self.criticism.log_densities(fit, chosen, self.workers, is_further=True)

        def of_block(block: slice) -> np.ndarray:
            values = np.require(logs(rows[block]).T, float, ["C", "W"])
            means, sds, draws = (
                log_means(values),
                moments(values)[1],
                np.full(len(values), 1.0 * len(chosen)),
            )
            if (varied := ~(sds < 1)).any():
                draws[varied] *= np.exp(2 * means[varied] - log_means(2 * values[varied]))
            return np.array([means, sds, draws])

        return np.hstack([*self.workers.map(of_block, fit.blocks(len(rows), len(chosen)))])

    def _fitted(self, weights: np.ndarray, most_ess: int, rng: np.random.Generator) -> Posterior:
        if not weights.any():
            raise ValueError("There are too few rows to leave any out.")
        ess = min(max(self.table.record.convergence.ess, 400), most_ess)
        return self.posterior_of(
            *self.criticism.refitted(self.table, weights, ess, rng, self.workers)
        )

    def _bridged(
        self, others: np.ndarray, row: int, without: Posterior | None, fitted: np.ndarray | None
    ) -> tuple[float, bool]:
        """The density of a row given the `others`' weights: its evidence over that without it.

        An outlier's would come of a few draws in the tail of the fit `without` it. So the ratio is
        bridged from the draws of both fits, and of any between that have a power of the row.
        `fitted` is its log density at the draws of the fit with it. Either is made if not given.
        """
        table, converged = self.table, []
        rng = generator(table.record.seed, REFIT, table.model.number, row)

        def logs_at(power: float, fit: Posterior | None = None) -> np.ndarray:
            weights = others.copy()
            weights[row] += power
            fit = fit or self._fitted(weights, _MOST_ROW_ESS, rng)
            converged.append(fit.record.convergence.is_reached)
            is_further = power < 1
            return self.criticism.log_densities(fit, fit.usual_draws, self.workers, is_further)(
                np.array([row])
            )[:, 0]

        logs, power, elpd = logs_at(0, without), 0.0, 0.0
        fitted = logs_at(1) if fitted is None else fitted
        for _ in range(_MOST_RUNGS if self.criticism.is_conditional else 0):
            if bridged((1 - power) * logs, (1 - power) * fitted)[1] >= _LEAST_OVERLAP:
                break
            spread = np.ptp(np.quantile(logs.clip(-1e300), [0.16, 0.84])) / 2
            step = min(_STEP / spread, (1 - power) / 2)
            # Even steps as long as the last could be would be too many.
            if (1 - power) * fitted.std() > _STEP * _MOST_RUNGS:
                break
            higher = logs_at(power := power + step)
            gain, overlap = bridged(step * logs, step * higher)
            converged.append(overlap >= _LEAST_OVERLAP / 3)
            logs, elpd = higher, elpd + gain
        gain, overlap = bridged((1 - power) * logs, (1 - power) * fitted)
        return elpd + gain, all(converged) and overlap >= _LEAST_OVERLAP


def bridged(lower: np.ndarray, upper: np.ndarray) -> tuple[float, float]:
    """The log ratio of two posteriors' evidence, by Bennett's (1976) method; and their overlap.

    Each has, at its own draws, the log of the factor by which the upper one exceeds the lower.
    """
    from scipy.optimize import brentq

    if np.isnan(lower).any() or not np.isfinite(upper).all():
        return np.nan, 0.0
    odds = np.log(len(upper) / len(lower))

    def shares(ratio: float) -> tuple[float, float]:
        """The logs of how many of each one's draws would be taken for the other's."""
        sides = lower - ratio + odds, ratio - upper - odds
        first, second = (special.logsumexp(special.log_expit(side)) for side in sides)
        return first, second

    finite = np.concatenate([lower.clip(-1e300), upper])
    ends = finite.min() - 50, finite.max() + 50
    if shares(ends[0])[0] <= shares(ends[0])[1]:
        return -np.inf, 0.0
    # Found on a scale that takes a few steps to cross a range of 1e300.
    place = brentq(lambda at: np.subtract(*shares(np.sinh(at))), *np.arcsinh(ends), xtol=1e-14)
    return float(np.sinh(place)), float(np.exp(shares(np.sinh(place))[0]))
