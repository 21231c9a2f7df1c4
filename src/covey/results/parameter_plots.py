"""Plots of parameters. Most take their draws by name, as (iterations, chains)."""

import itertools
from typing import Any

import numpy as np

from covey.results import figures
from covey.results.figures import BAND, GUIDE, INK, panel, panels, plain
from covey.results.tables import interval_table

ByName = dict[str, np.ndarray]

_MOST_POINTS = 1500
_MOST_PAIRS = 10
# Under separation a ratio can pass what a log axis, or even float64, will hold.
_RATIO_RANGE = (1e-100, 1e100)


def intervals(
    names: list[str], inner: np.ndarray, outer: np.ndarray, level: float, are_ratios: bool, ax: Any
) -> Any:
    """From the values of the 50% intervals, and of those that hold `level`."""
    ax, places = panel(ax, 6.5, min(1.2 + 0.22 * len(names), 100)), range(len(names))
    if are_ratios:
        beyond = (outer[:, 0] < _RATIO_RANGE[0]) | (outer[:, 0] > _RATIO_RANGE[1])
        figures.note_rows(ax, np.flatnonzero(beyond), "too far from 1 to draw")
        inner, outer = np.where(beyond[:, None], np.nan, np.clip([inner, outer], *_RATIO_RANGE))
    ax.axvline(float(are_ratios), color=GUIDE, linewidth=0.8, linestyle="--")
    ax.hlines(places, inner[:, 2], inner[:, 3], color=INK, linewidth=3.2)
    figures.point_ranges(ax, places, interval_table(outer), across=True, markerfacecolor="white")
    figures.label_rows(ax, names)
    if are_ratios:
        figures.ratio_axis(ax, "x")
    what = "Ratio: posterior median" if are_ratios else "Posterior mean"
    ax.set_xlabel(f"{what}, with 50% and {100 * level:g}% intervals")
    return ax


def densities(by_name: ByName, ax: Any) -> np.ndarray:
    from scipy.ndimage import gaussian_filter1d

    axes = panels(ax, len(by_name), size=(2.6, 1.6))
    for one, (name, draws) in zip(axes, by_name.items(), strict=True):
        heights, edges = np.histogram(draws, 120, _most_of(draws), density=True)
        middles, heights = (edges[1:] + edges[:-1]) / 2, gaussian_filter1d(heights, 3)
        one.fill_between(middles, heights, color=BAND, linewidth=0)
        one.plot(middles, heights, color=INK)
        one.set(yticks=[], ylim=(0, None))
        figures.title(one, name)
        one.locator_params(axis="x", nbins=4)
        one.spines["left"].set_visible(False)
    return axes


def traces(by_name: ByName, ax: Any) -> np.ndarray:
    """Four chains in grey, and the mean of all of them in ink."""
    axes = panels(ax, len(by_name), size=(3.2, 1.8))
    for one, (name, draws) in zip(axes, by_name.items(), strict=True):
        steps = np.arange(0, len(draws), 1 + len(draws) // _MOST_POINTS)
        chains = draws[steps, :: max(1, draws.shape[1] // 4)]
        one.plot(steps + 1, chains, color=GUIDE, linewidth=0.5)
        one.plot(steps + 1, draws[steps].mean(axis=1), color=INK, linewidth=1.2)
        figures.title(one, name)
    axes[-1].set_xlabel("Iteration")
    return axes


def pairs(by_name: ByName, ax: Any) -> np.ndarray:
    names, size = list(by_name), len(by_name)
    if size > _MOST_PAIRS:
        raise ValueError(f"A pairs plot takes up to {_MOST_PAIRS} parameters, not {size}.")
    axes = panels(ax, size**2, columns=size, size=(1.8, 1.7)).reshape(size, size)
    flat = [draws.ravel() for draws in by_name.values()]
    shown = np.linspace(0, len(flat[0]) - 1, min(len(flat[0]), _MOST_POINTS)).astype(int)
    for row, column in itertools.product(range(size), repeat=2):
        one, limits = axes[row, column], _most_of(flat[column])
        if column > row:
            one.set_axis_off()
        elif column == row:
            one.hist(flat[row], 30, range=limits, color=BAND)
        else:
            x, y = flat[column][shown], flat[row][shown]
            one.plot(x, y, ".", color=INK, markersize=1.5, alpha=0.5)
            one.set_ylim(_most_of(flat[row]))
        at_bottom, at_left = row == size - 1, column == 0 < row
        one.set(xlim=limits, xlabel=plain(names[column]) * at_bottom)
        one.set_ylabel(plain(names[row]) * at_left)
        one.locator_params(nbins=3)
        one.tick_params(labelbottom=at_bottom, labelleft=at_left, left=row != column)
    return axes


def _most_of(draws: np.ndarray) -> tuple[float, float]:
    low, high = np.quantile(draws, [0.001, 0.999])
    return (low, high) if low < high else (low - 0.5, high + 0.5)
