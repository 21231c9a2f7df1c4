"""The predictive check: observed outcomes beside simulated ones, as suits the family."""

from dataclasses import replace
from typing import Any, cast

import numpy as np

from covey.families.base import Outcome
from covey.families.ordinal import Ordinal
from covey.results.figures import BAND, GUIDE, INK, label_columns, panel, plain
from covey.results.posterior import Posterior
from covey.runtime.workers import Runtime
from covey.terms.regression import Regression

_MOST_COUNT_BARS = 40
_MOST_REPEATED_ROWS = 100_000


def check(posterior: Posterior, runtime: Runtime, ax: Any) -> Any:
    record, model = posterior.record, posterior.tables[0].model
    family, label = model.outcome.family, plain(model.design.response.label)
    rng, rows = np.random.default_rng(record.seed), len(model.outcome.y)
    outcome, units = units_of(model, rng)
    count = int(np.clip(1e7 // max(rows, len(outcome.y)), 20, 300))
    chosen, y = np.resize(rng.permutation(len(record.flat)), count), outcome.y
    with runtime.working():
        eta = posterior.predictor(posterior.fitted_rows, chosen, rng)(slice(0, rows))[:, units]
        simulated = family.simulate(rng, eta, outcome.trials, *posterior.extras(chosen))
        means = family.mean(eta).mean(axis=0)
    ax = panel(ax)
    if family.counts_successes:
        _calibration(ax, outcome, means, simulated)
    elif family.has_cuts:
        _levels(ax, outcome, simulated, label)
    elif family.is_discrete and np.quantile(y, 0.98) < _MOST_COUNT_BARS:
        _counts(ax, outcome, simulated, label)
    else:
        _distributions(ax, outcome, simulated[:40], label)
    ax.legend(frameon=False)
    return ax


def units_of(model: Regression, rng: np.random.Generator) -> tuple[Outcome, np.ndarray]:
    """Each unit of a frequency has noise of its own. Of very many, a sample stands for all."""
    outcome = model.outcome
    if outcome.weights is None or model.is_survey:
        return outcome, np.arange(len(outcome.y))
    ends = np.cumsum(outcome.weights)
    size = int(min(ends[-1], max(_MOST_REPEATED_ROWS, len(ends))))
    units = np.searchsorted(ends, (np.arange(size) + rng.random(size)) * (ends[-1] / size))
    return replace(outcome[units], weights=np.full(size, ends[-1] / size)), units


def _distributions(ax: Any, outcome: Outcome, simulated: np.ndarray, label: str) -> None:
    levels = np.linspace(0, 1, min(len(outcome.y), 400))
    weights = outcome.weighted(np.ones(len(outcome.y)))

    def quantiles(values: np.ndarray) -> np.ndarray:
        order = np.argsort(values)
        below = np.cumsum(weights[order]) - weights[order] / 2
        return np.interp(below[0] + levels * np.ptp(below), below, values[order])

    for number, values in enumerate(simulated):
        ax.plot(
            quantiles(values),
            levels,
            color=BAND,
            linewidth=0.8,
            label=None if number else "Simulated",
        )
    ax.plot(observed := quantiles(outcome.y), levels, color=INK, linewidth=1.8, label="Observed")
    ax.set(xlabel=label, ylabel="Share of rows at or below")
    if outcome.family.is_positive:
        ax.set_xscale("log")
    if outcome.family.resists_outliers:  # The furthest draw would squeeze all else into a line.
        low, high = np.quantile(observed, [0.02, 0.98])
        ax.set_xlim(low - 0.5 * (high - low), high + 0.5 * (high - low))


def _observed_against(
    ax: Any, places: np.ndarray, observed: np.ndarray, simulated: np.ndarray
) -> None:
    limits = np.quantile(simulated, [0.025, 0.975], axis=0)
    ax.vlines(places, *limits, color=BAND, linewidth=7, label="Simulated, 95% interval")
    ax.plot(places, observed, "o", color=INK, markersize=4.5, label="Observed")


def _calibration(ax: Any, outcome: Outcome, means: np.ndarray, simulated: np.ndarray) -> None:
    trials, weights = outcome.trials_or_ones, outcome.weighted(np.ones(len(means)))
    order = np.argsort(means, kind="stable")
    order = order[trials[order] > 0]
    groups = np.array_split(order, int(np.clip(trials.sum() // 20, 1, min(len(order), 12))))

    def shares(successes: np.ndarray) -> np.ndarray:
        return np.transpose(
            [
                successes[..., rows] @ weights[rows] / (trials[rows] @ weights[rows])
                for rows in groups
            ]
        )

    fitted = shares(means * trials)
    ax.plot(fitted, fitted, color=GUIDE, linewidth=0.8, linestyle="--")
    _observed_against(ax, fitted, shares(outcome.y), shares(simulated))
    ax.set(xlabel="Fitted probability, in groups of rows", ylabel="Share of successes")


def _frequencies(ax: Any, outcome: Outcome, simulated: np.ndarray, top: int, label: str) -> None:
    def of(counts: np.ndarray) -> np.ndarray:
        return np.bincount(np.minimum(counts, top).astype(int), outcome.weights, top + 1)

    _observed_against(ax, np.arange(top + 1), of(outcome.y), np.array([*map(of, simulated)]))
    ax.set(xlabel=label, ylabel="Rows")


def _counts(ax: Any, outcome: Outcome, simulated: np.ndarray, label: str) -> None:
    _frequencies(ax, outcome, simulated, top := int(np.quantile(outcome.y, 0.98)) + 2, label)
    ticks = [*range(0, top - top // 10, 1 + top // 10), top]
    ax.set_xticks(ticks, [*map(str, ticks[:-1]), f"{top}+"])


def _levels(ax: Any, outcome: Outcome, simulated: np.ndarray, label: str) -> None:
    levels = cast(Ordinal, outcome.family).levels
    _frequencies(ax, outcome, simulated, len(levels) - 1, label)
    label_columns(ax, levels)
    ax.set_ylim(0, 1.25 * ax.get_ylim()[1])
