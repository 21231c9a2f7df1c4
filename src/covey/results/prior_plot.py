"""Each parameter's prior, behind its posterior."""

from typing import Any

import numpy as np

from covey.results.criticism import Criticism
from covey.results.figures import GUIDE, INK
from covey.results.parameter_plots import ByName, densities
from covey.results.posterior import Posterior
from covey.runtime.seeds import PLOT, generator
from covey.runtime.workers import working

_VALUES, _LEAST_DRAWS, _MOST_DRAWS = 10_000_000, 4000, 100_000
# The axis reaches towards the middle of the prior, but by at most so many widths of the posterior.
_REACH = 2.5


def prior_and_posterior(
    by_name: ByName, posterior: Posterior, criticism: Criticism, ax: Any
) -> np.ndarray:
    """A parameter that can be exactly 0 is shown as it is otherwise."""
    names = posterior.record.names
    count = min(max(_VALUES // len(names), _LEAST_DRAWS), _MOST_DRAWS)
    with working(1):
        priors = criticism.prior_draws(
            posterior.tables[0], count, generator(posterior.record.seed, PLOT)
        )
        curves = [_density(priors[:, names.index(name)]) for name in by_name]
    by_name = {name: own[own != 0] if own.any() else own for name, own in by_name.items()}
    axes = densities(by_name, ax)
    for one, (places, heights, middle) in zip(axes, curves, strict=True):
        low, high = one.get_xlim()
        reach = _REACH * (high - low)
        low, high = np.clip(middle[0], low - reach, low), np.clip(middle[1], high, high + reach)
        top, grid = one.get_ylim()[1], np.linspace(low, high, 300)
        curve = np.interp(grid, places, heights, left=0, right=0)
        one.plot(grid, curve, color=GUIDE, linestyle="--", label="Prior")
        one.set(xlim=(low, high), ylim=(-0.02 * top, np.clip(1.05 * curve.max(), top, 2 * top)))
    axes[0].plot([], [], color=INK, label="Posterior")
    axes[0].legend(frameon=False, fontsize=8, handlelength=1.4, borderpad=0)
    return axes


def _density(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Places, heights and the central 80%. Gaps between quantiles suit a prior of any width."""
    draws = draws[draws != 0].clip(-1e300, 1e300)
    levels = (1 - np.cos(np.linspace(0.03, np.pi - 0.03, 10 + len(draws) // 4000))) / 2
    edges = np.quantile(draws if len(draws) else [0.0], levels)
    heights = np.nan_to_num(np.diff(levels) / np.diff(edges), posinf=0)
    places = np.concatenate([edges[:1], (edges[1:] + edges[:-1]) / 2, edges[-1:]])
    return places, np.pad(heights, 1, "edge"), np.interp([0.1, 0.9], levels, edges)
