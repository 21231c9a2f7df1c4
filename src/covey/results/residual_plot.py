"""Randomised quantile residuals (Dunn and Smyth 1996), which are normal under a right model."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import special

from covey.formula.counterfactuals import Predictor
from covey.results.check_plot import units_of
from covey.results.effects import check_column
from covey.results.figures import BAND, GUIDE, INK, label_columns, panels, plain
from covey.results.posterior import Posterior
from covey.runtime.seeds import PLOT, generator
from covey.runtime.workers import Runtime, slices

_VALUES, _LEAST_DRAWS, _MOST_DRAWS = 2_000_000, 20, 400
_MOST_POINTS, _MOST_LEVELS = 4000, 200
# A probability nearer to 1 than this residual's is lost in rounding.
_LARGEST = 8.0


def quantile_residuals(posterior: Posterior, runtime: Runtime) -> tuple[np.ndarray, ...]:
    """For each unit of the first table: its row, its mean linear predictor, and its residual."""
    table, rng = posterior.tables[0], generator(posterior.record.seed, PLOT)
    outcome, rows = units_of(table.model, rng)
    count = int(np.clip(_VALUES // len(rows), _LEAST_DRAWS, _MOST_DRAWS))
    chosen, family = np.resize(rng.permutation(len(table.record.flat)), count), outcome.family
    extras, (fitted, shares) = table.extras(chosen), np.empty((2, len(rows)))
    with runtime.working() as workers:
        whole = table.predictor(table.fitted_rows, chosen, rng)(slice(0, len(table.index)))
        for block in slices(len(rows), _VALUES // 8 // count):
            own, eta = outcome[block], whole[:, rows[block]]
            fitted[block], shares[block] = (
                eta.mean(axis=0),
                family.cdf(own, eta, *extras).mean(axis=0),
            )
            if family.is_discrete:
                below = family.cdf(replace(own, y=np.maximum(own.y - 1, 0)), eta, *extras).mean(
                    axis=0
                )
                shares[block] -= rng.random(len(own.y)) * (shares[block] - below * (own.y > 0))
            workers.progress.update("Finding residuals", block.stop / len(rows))
    return rows, fitted, special.ndtri(shares.clip(0, 1)).clip(-_LARGEST, _LARGEST)


def residuals(posterior: Posterior, runtime: Runtime, ax: Any, predictor: str | None = None) -> Any:
    design, levels = posterior.tables[0].model.design, None
    if predictor is not None:
        column = Predictor(design, check_column("predictor", predictor, posterior))
        levels = column.levels if column.is_factor else None
        if levels is not None and len(levels) > _MOST_LEVELS:
            raise ValueError(f"This plot takes up to {_MOST_LEVELS} levels, not {len(levels):,}.")
    rows, places, values = quantile_residuals(posterior, runtime)
    if predictor is not None:
        places = (column.column if levels is None else column.codes)[rows].astype(float)
    margin = 0 if levels is None else 0.04 * max(len(plain(level)) for level in levels)
    axes = panels(ax, 2, size=(4.6 + margin / 2, 3.8 + margin))
    _against(axes[0], places, values, levels)
    axes[0].set(xlabel=plain(predictor or "Linear predictor"), ylabel="Quantile residual")
    _against_normal(axes[1], np.sort(values))
    return axes


def _against(ax: Any, places: np.ndarray, values: np.ndarray, levels: Any) -> None:
    """The lines are of all the rows, and the points of a sample with all the furthest."""
    rng, count = np.random.default_rng(0), len(values)
    shown = np.union1d(rng.permutation(count)[:_MOST_POINTS], np.argsort(-np.abs(values))[:30])
    jitter = 0 if levels is None else rng.uniform(-0.3, 0.3, len(shown))
    size = 14 if count < 300 else 5
    ax.scatter(
        places[shown] + jitter, values[shown], size, color="#7f9fc6", alpha=0.6, linewidths=0
    )
    for quartile in special.ndtri([0.25, 0.5, 0.75]):
        ax.axhline(quartile, color=GUIDE, linewidth=0.8, linestyle="--")
    bins = places
    if levels is None:
        edges = np.quantile(places, np.linspace(0, 1, int(np.clip(count**0.5 / 3, 2, 20)) + 1))
        bins = np.searchsorted(edges[1:-1], places)
    else:
        label_columns(ax, list(levels))
    groups = [bins == one for one in np.unique(bins)]
    quartiles = np.array([np.quantile(values[own], [0.25, 0.5, 0.75]) for own in groups])
    style = (
        {"linewidth": 1.3}
        if levels is None
        else {"linestyle": "none", "marker": "_", "markersize": min(14, 250 / len(groups))}
    )
    ax.plot([np.median(places[own]) for own in groups], quartiles, color=INK, **style)
    ax.set_title("Quartiles, against the normal's (dashed)", fontsize=10)


def _against_normal(ax: Any, ordered: np.ndarray) -> None:
    count = len(ordered)
    ranks = np.unique(np.geomspace(1, (count + 1) / 2, 500).astype(int))
    ranks = np.union1d(ranks, count + 1 - ranks)
    normal = special.ndtri((ranks - 0.5) / count)
    limits = special.ndtri(special.betaincinv(ranks, count + 1 - ranks, [[0.025], [0.975]]))
    ax.fill_between(normal, *limits, color=BAND, linewidth=0)
    ax.plot(normal, ordered[ranks - 1], "o", color=INK, markersize=2.5)
    ax.set(xlabel="Normal quantile", ylabel="Quantile residual")
    ax.set_title("With a 95% band for each rank", fontsize=10)
