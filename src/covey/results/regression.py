"""Checks of a regression against its own data: leave-one-out, and plots of its outcomes."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from covey.errors import LooWarning, listed, suggestion, warn
from covey.families import predictive
from covey.families.outcome import Outcome
from covey.results import outcome_plots
from covey.results.loo import Loo
from covey.results.pareto import highest_k, smoothed
from covey.results.prediction import PredictingFit
from covey.runtime.workers import Workers

_LEAST_LOO_DRAWS = 100


class RegressionFit(PredictingFit):
    """The posterior of a regression.

    Attributes
    ----------
    formula, family
        The model.
    n_rows, n_dropped
        The rows used, and those dropped for missing values.
    n_imputations
        The number of imputed tables that are pooled, or 1.
    """

    def loo(self) -> Loo:
        """Leave-one-out cross-validation, by Pareto-smoothed importance sampling."""
        if self._loo.n_unreliable:
            warn(self._loo.verdict, LooWarning)
        return Loo(self._loo.pointwise.copy(), self._loo.highest_k)

    @functools.cached_property
    def _loo(self) -> Loo:
        if len(self._flat) < _LEAST_LOO_DRAWS:
            raise ValueError(f"loo() needs at least {_LEAST_LOO_DRAWS} draws.")
        parts = self._parts
        with self._runtime.working() as workers:
            found = np.array(
                workers.interruptibly(self._order, lambda: [p._pointwise(workers) for p in parts])
            )
        values = np.column_stack([found[:, :, :2].mean(axis=0), found[:, :, 2].max(axis=0)])
        bar = highest_k(min(len(part._usual_draws()) for part in parts))
        return Loo(pd.DataFrame(values, self._index, ["elpd", "p_loo", "pareto_k"]), bar)

    @property
    def _efficiency(self) -> float:
        drawn = self._record.iterations * self._record.draws.shape[1]
        share = np.median(self._record.convergence.diagnostics.ess) / drawn
        return float(np.clip(np.nan_to_num(share, nan=1), 0.05, 1))

    def _pointwise(self, workers: Workers) -> np.ndarray:
        chosen, outcome, efficiency = self._usual_draws(), self._outcome, self._efficiency
        predictor, values = self._linear_predictor(self._rows(None), chosen), []

        def of_block(block: slice) -> np.ndarray:
            return smoothed(self._log_density(outcome[block], predictor(block), chosen), efficiency)

        blocks = self._blocks(self.n_rows, len(chosen))
        for block, found in zip(blocks, workers.map(of_block, blocks), strict=True):
            values.append(found)
            workers.progress.update("Leaving rows out", block.stop / self.n_rows)
        return np.concatenate(values)

    def _log_density(self, outcome: Outcome, eta: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        return predictive.log_density(outcome, eta, self._dispersion(chosen))

    def _plots(self) -> dict[str, Callable[..., Any]]:
        return super()._plots() | {"check": self._plot_check, "effect": self._plot_effect}

    def _plot_check(self, ax: Any) -> Any:
        rng, outcome = np.random.default_rng(self.seed), self._outcome
        draws = int(np.clip(1e7 // self.n_rows, 20, 300))
        chosen = np.resize(rng.permutation(len(self._flat)), draws)
        with self._runtime.working():
            eta = self._linear_predictor(self._rows(None), chosen, rng)(slice(0, self.n_rows))
            dispersion = self._dispersion(chosen)
            simulated = predictive.simulate(self.family, eta, dispersion, outcome.trials, rng)
            means = self.family.mean(eta).mean(axis=0)
        return outcome_plots.check(outcome, means, simulated, self._design.response.label, ax)

    def _plot_effect(self, ax: Any, predictor: str | None = None, level: float = 0.95) -> Any:
        """With the other columns at their medians or commonest levels."""
        names = self._predictors
        if predictor not in names:
            hint = suggestion(str(predictor), names) or f" The model uses {listed(names)}."
            raise ValueError(f"predictor must name a column of the model, not {predictor!r}.{hint}")
        values = self._columns.span(predictor, self._design.formula.is_level(predictor))
        grid = {name: self._columns.typical(name, len(values)) for name in names} | {
            predictor: values
        }
        table = self._predict(self._rows(grid, typical=True), "response", level)
        label = self._design.response.label
        if self.family.name == "binomial":
            label = (
                "Probability"
                if self._outcome.trials is not None
                else f"P({self._options['success']})"
            )
        return outcome_plots.effect(values, table, predictor, label, ax)
