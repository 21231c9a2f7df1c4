"""The data behind a curve, moved to where the curve holds the model's other columns.

Raw outcomes stray from the curve wherever those columns differ, which would read as a bad fit.
"""

from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
from scipy import special

from covey.families.links import Link
from covey.families.ordinal import Ordinal
from covey.formula.counterfactuals import Predictor
from covey.results.posterior import Posterior
from covey.runtime.workers import Runtime

_DRAWS, _MOST_BINS, _LEAST_IN_BIN = 100, 20, 8


@dataclass(frozen=True)
class Observations:
    """By row, or by bin: its place along the predictor, and how many units it has.

    `outcomes` has a row of those observed. To be adjusted, it has those fitted and the curve's too.
    """

    places: np.ndarray
    weights: np.ndarray
    outcomes: np.ndarray
    link: Link

    @property
    def values(self) -> np.ndarray:
        """Each stands to the curve as it does to its own fit: in difference, ratio or odds."""
        if len(self.outcomes) == 1:
            return self.outcomes[0]
        observed, fitted, curve = self.outcomes
        with np.errstate(all="ignore"):
            if self.link.keeps_units:
                return curve + observed - fitted
            if self.link.is_collapsible or self.link.has_pole:
                return curve * observed / fitted
            return special.expit([1, -1, 1] @ special.logit(self.outcomes))

    def beside(self, grid: Any, curve: Any, is_near: np.ndarray) -> "Observations":
        """The rows that go with one curve."""
        rows = np.flatnonzero(is_near[: len(self.places)] & (self.weights > 0))
        places, outcomes = self.places[rows], self.outcomes[:, rows]
        if len(outcomes) > 1:
            outcomes = np.vstack([outcomes, np.interp(places, grid, curve)])
        return replace(self, places=places, weights=self.weights[rows], outcomes=outcomes)

    def means(self, bins: np.ndarray) -> "Observations":
        totals = np.bincount(bins, self.weights)
        sums = np.array(
            [np.bincount(bins, self.weights * own) for own in (self.places, *self.outcomes)]
        )
        found = sums[:, totals > 0] / totals[totals > 0]
        return Observations(found[0], totals[totals > 0], found[1:], self.link)

    def binned(self) -> "Observations":
        """At each value, if each has enough rows; or else in bins of about equal numbers."""
        distinct, bins = np.unique(self.places, return_inverse=True)
        units = max(len(bins), self.weights.sum())
        count = int(np.clip(units**0.5 / 2, 3, _MOST_BINS))
        if (
            len(distinct) > 1.5 * count
            or np.bincount(bins, self.weights).min() < _LEAST_IN_BIN * self.weights.sum() / units
        ):
            bins = np.searchsorted(
                np.quantile(self.places, np.arange(1, count) / count), self.places
            )
        return self.means(bins)


def observed_along(
    posterior: Posterior, runtime: Runtime, predictor: Predictor, is_curve: bool, is_adjusted: bool
) -> list[Observations]:
    """Of the first table, for one trial: one of them, or one for each level of an ordinal fit."""
    table = posterior.tables[0]
    outcome, family = table.model.outcome, table.model.outcome.family
    places = (predictor.column if is_curve else predictor.codes)[: len(outcome.y)].astype(float)
    observed = [outcome.y / np.maximum(outcome.trials_or_ones, 1)]
    if family.has_cuts:
        observed = [1.0 * (outcome.y == at) for at in range(len(cast(Ordinal, family).levels))]
    fitted = [_fitted(table, runtime)] if is_adjusted else []
    weights = outcome.weighted(outcome.trials_or_ones)
    return [
        Observations(places, weights, np.array(own), family.link_function)
        for own in zip(observed, *fitted, strict=True)
    ]


def _fitted(table: Posterior, runtime: Runtime) -> np.ndarray:
    family, chosen = table.model.outcome.family, table.usual_draws
    cuts = table.extras(chosen := chosen[:: 1 + len(chosen) // _DRAWS])

    def of_block(block: slice) -> np.ndarray:
        each = (
            cast(Ordinal, family).probabilities(eta(block), *cuts)
            if family.has_cuts
            else [family.mean(eta(block))]
        )
        return np.array([values.mean(axis=0) for values in each])

    with runtime.working() as workers:
        eta = table.predictor(table.fitted_rows, chosen)
        return np.hstack([*workers.map(of_block, table.blocks(len(table.index), len(chosen)))])
