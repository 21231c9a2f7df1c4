"""Plots on the scale of the outcome: predictive checks, and the effect of one predictor."""

from typing import Any

import numpy as np

from covey.errors import listed, suggestion
from covey.families.base import Outcome
from covey.results.figures import BAND, GUIDE, INK, band, label_rows, panel, plain, point_ranges
from covey.results.posterior import Posterior
from covey.results.prediction import predict, rows_of
from covey.runtime.workers import Runtime

_MOST_COUNT_BARS = 40


def check(posterior: Posterior, runtime: Runtime, ax: Any) -> Any:
    record, outcome = posterior.record, posterior.tables[0].model.outcome
    y, label = outcome.y, posterior.model.design.response.label
    rng = np.random.default_rng(record.seed)
    chosen = np.resize(rng.permutation(len(record.flat)), int(np.clip(1e7 // len(y), 20, 300)))
    with runtime.working():
        eta = posterior.predictor(posterior.fitted_rows, chosen, rng)(slice(0, len(y)))
        simulated = outcome.family.simulate(rng, eta, outcome.trials, *posterior.extras(chosen))
        means = outcome.family.mean(eta).mean(axis=0)
    ax = panel(ax)
    if outcome.family.counts_successes:
        _calibration(ax, outcome, means, simulated)
    elif outcome.family.is_discrete and np.quantile(y, 0.98) < _MOST_COUNT_BARS:
        _counts(ax, y, simulated, plain(label))
    else:
        levels = np.linspace(0, 1, min(len(y), 400))
        for number, curve in enumerate(np.quantile(simulated[:40], levels, axis=1).T):
            ax.plot(curve, levels, color=BAND, linewidth=0.8, label=None if number else "Simulated")
        ax.plot(np.quantile(y, levels), levels, color=INK, linewidth=1.8, label="Observed")
        ax.set(xlabel=plain(label), ylabel="Share of rows at or below")
        if outcome.family.is_positive:
            ax.set_xscale("log")
    ax.legend(frameon=False)
    return ax


def _observed_against(
    ax: Any, places: np.ndarray, observed: np.ndarray, simulated: np.ndarray
) -> None:
    limits = np.quantile(simulated, [0.025, 0.975], axis=0)
    ax.vlines(places, *limits, color=BAND, linewidth=7, label="Simulated, 95% interval")
    ax.plot(places, observed, "o", color=INK, markersize=4.5, label="Observed")


def _calibration(ax: Any, outcome: Outcome, means: np.ndarray, simulated: np.ndarray) -> None:
    trials = outcome.trials_or_ones
    order = np.argsort(means, kind="stable")
    order = order[trials[order] > 0]
    groups = np.array_split(order, int(np.clip(trials.sum() // 20, 1, min(len(order), 12))))

    def shares(successes: np.ndarray) -> np.ndarray:
        return np.transpose(
            [successes[..., rows].sum(axis=-1) / trials[rows].sum() for rows in groups]
        )

    fitted = shares(means * trials)
    ax.plot(fitted, fitted, color=GUIDE, linewidth=0.8, linestyle="--")
    _observed_against(ax, fitted, shares(outcome.y), shares(simulated))
    ax.set(xlabel="Fitted probability, in groups of rows", ylabel="Share of successes")


def _counts(ax: Any, y: np.ndarray, simulated: np.ndarray, label: str) -> None:
    top = int(np.quantile(y, 0.98)) + 2

    def frequencies(counts: np.ndarray) -> np.ndarray:
        return np.bincount(np.minimum(counts, top).astype(int), minlength=top + 1)

    _observed_against(
        ax, np.arange(top + 1), frequencies(y), np.array([*map(frequencies, simulated)])
    )
    ticks = [*range(0, top - top // 10, 1 + top // 10), top]
    ax.set_xticks(ticks, [*map(str, ticks[:-1]), f"{top}+"])
    ax.set(xlabel=label, ylabel="Rows")


def effect(
    posterior: Posterior,
    runtime: Runtime,
    ax: Any,
    predictor: str | None = None,
    level: float = 0.95,
) -> Any:
    """With the other columns at their medians or commonest levels."""
    names, design, outcome = posterior.columns, posterior.model.design, posterior.model.outcome
    if predictor not in names:
        hint = suggestion(str(predictor), names) or f" The model uses {listed(names)}."
        raise ValueError(f"predictor must name a column of the model, not {predictor!r}.{hint}")
    values = design.columns.span(predictor, design.formula.is_level(predictor))
    grid = {name: design.columns.typical(name, len(values)) for name in names} | {predictor: values}
    table = predict(posterior, rows_of(posterior, grid), "response", level, runtime)
    label = design.response.label
    if outcome.family.counts_successes:
        label = f"P({design.response.success})" if outcome.trials is None else "Probability"
    if isinstance(values, np.ndarray):
        band(ax := panel(ax), values, table)
        ax.set(xlabel=plain(predictor), ylabel=plain(label))
        return ax
    ax = panel(ax, 6, min(1.4 + 0.25 * len(values), 100))
    point_ranges(ax, range(len(values)), table, across=True)
    label_rows(ax, list(values))
    ax.set(xlabel=plain(label), ylabel=plain(predictor))
    return ax
