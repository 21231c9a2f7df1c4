"""A density on the real line, tabulated until its log is linear within each cell."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from covey.sampling.target import nan_as_impossible

_NEGLIGIBLE_LOG_DENSITY = 45.0
_MOST_ROUNDS = 14
_MOST_NODES = 20_000
_MOST_CUTS = 12


@dataclass(frozen=True)
class Grid:
    nodes: np.ndarray
    log_density: np.ndarray

    @classmethod
    def refined(
        cls, log_density: Callable[[np.ndarray], np.ndarray], nodes: np.ndarray, tolerance: float
    ) -> "Grid":
        """Cut cells until the error in the log density is under `tolerance` where the mass is."""
        values = nan_as_impossible(log_density(nodes))
        for _ in range(_MOST_ROUNDS):
            cuts = _cuts(nodes, values, tolerance)
            if not cuts.any() or len(nodes) + cuts.sum() > _MOST_NODES:
                break
            cells = np.repeat(np.arange(len(cuts)), cuts)
            place = np.arange(1, len(cells) + 1) - (np.cumsum(cuts) - cuts)[cells]
            added = nodes[cells] + (nodes[cells + 1] - nodes[cells]) * place / (cuts[cells] + 1)
            nodes, order = np.unique(np.concatenate([nodes, added]), return_index=True)
            values = np.concatenate([values, nan_as_impossible(log_density(added))])[order]
        return cls(nodes, np.maximum(values - values.max(), -700))

    def _cells(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each cell's width, rise in log density, and mass."""
        widths, rises = np.diff(self.nodes), np.diff(self.log_density)
        rises = np.where(np.abs(rises) < 1e-12, 1e-12, rises)
        return widths, rises, widths * np.exp(self.log_density[..., :-1]) * np.expm1(rises) / rises

    def valleys(self) -> np.ndarray:
        """The share of the mass that lies below each dip between modes."""
        _, rises, masses = self._cells()
        levels = (np.cumsum(masses) / masses.sum())[:-1][(rises[:-1] < 0) & (rises[1:] > 0)]
        return levels[(levels > 1e-6) & (levels < 1 - 1e-6)]

    def quantile(self, levels: np.ndarray) -> np.ndarray:
        """If `log_density` has several rows, for each of those."""
        widths, rises, masses = self._cells()
        masses = masses / masses.sum(axis=-1, keepdims=True)
        rows = np.arange(masses.size // len(widths)).reshape(masses.shape[:-1] + (1,) * levels.ndim)
        totals, wanted = (np.cumsum(masses, axis=-1) + rows.reshape(-1, 1)).ravel(), rows + levels
        cells = np.minimum(np.searchsorted(totals, wanted), (rows + 1) * len(widths) - 1)
        masses, rises, own = masses.ravel()[cells], rises.ravel()[cells], cells % len(widths)
        inside = np.clip(1 - (totals[cells] - wanted) / masses, 1e-15, 1 - 1e-15)
        return self.nodes[own] + widths[own] * np.log1p(inside * np.expm1(rises)) / rises

    def centre_and_spread(self) -> tuple[float, float]:
        """The mean and sd, if the density were normal."""
        low, middle, high = self.quantile(np.array([0.0668, 0.5, 0.9332]))
        return float(middle), float(high - low) / 3


def _cuts(nodes: np.ndarray, values: np.ndarray, tolerance: float) -> np.ndarray:
    """How many nodes to add inside each cell."""
    values = np.maximum(values - values.max(), -1e100)
    widths = np.diff(nodes)
    curvatures = 2 * np.abs(np.diff(np.diff(values) / widths)) / (widths[1:] + widths[:-1])
    curvatures = np.concatenate([curvatures[:1], curvatures, curvatures[-1:]])
    errors = np.maximum(curvatures[1:], curvatures[:-1]) * widths**2 / 8
    # A narrow peak can hide only next to a node that stands above both its neighbours.
    rising = np.diff(values) > 0
    peaks = np.concatenate([[False], rising[:-1] & ~rising[1:], [False]])
    highest = np.maximum(values[1:], values[:-1]) + 4 * errors * (peaks[1:] | peaks[:-1])
    allowed = tolerance * np.exp(-np.clip(highest, -_NEGLIGIBLE_LOG_DENSITY, 0) / 3)
    cuts = np.minimum(np.sqrt(errors / allowed), _MOST_CUTS).astype(int)
    return np.where(highest > -_NEGLIGIBLE_LOG_DENSITY, cuts, 0)
