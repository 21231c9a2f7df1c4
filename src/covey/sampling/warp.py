"""Smooth, increasing maps that each take a standard normal to about a given density."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from covey.compiled.warp import warp_columns
from covey.sampling.grid import Grid

NODES = np.arange(-4.0, 4.1, 0.5)
_STEP = NODES[1] - NODES[0]
# For each sd from the middle, the most that a slope may grow or shrink by.
_MOST_GROWTH = 3.0


@dataclass(frozen=True)
class Warp:
    """By map, its `values` and `slopes` at the NODES. Slopes are linear between, and then level."""

    values: np.ndarray
    slopes: np.ndarray

    @classmethod
    def to(cls, grid: Grid) -> "Warp":
        levels = special.ndtr(np.append(NODES, NODES[-1] + _STEP) - _STEP / 2)
        quantiles = np.atleast_2d(grid.quantile(np.append(levels, 0.5)))
        slopes, middle = np.diff(quantiles[:, :-1]) / _STEP, [len(NODES) // 2]
        growth = _MOST_GROWTH ** np.abs(NODES)
        slopes = np.clip(slopes, slopes[:, middle] / growth, slopes[:, middle] * growth)
        values = np.cumsum(slopes, axis=1) * _STEP - slopes * _STEP / 2
        return cls(values - values[:, middle] + quantiles[:, -1:], slopes)

    def __len__(self) -> int:
        return len(self.values)

    def __call__(self, standard: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The points with their first columns mapped; the maps' slopes; and the slopes of those."""
        points, slopes = np.array(standard, order="C"), np.empty((2, len(standard), len(self)))
        warp_columns(points, NODES, self.values, self.slopes, slopes)
        return points, slopes[0], slopes[1]

    def inverse(self, points: np.ndarray) -> np.ndarray:
        standard = points.copy()
        for values, slopes, column in zip(self.values, self.slopes, standard.T, strict=False):
            inside = np.clip(column, values[0], values[-1])
            below = np.searchsorted(values[1:-1], inside)
            first, rise = slopes[below], inside - values[below]
            last = np.sqrt(first**2 + 2 * rise * np.diff(slopes)[below] / _STEP)
            column[:] = NODES[below] + 2 * rise / (first + last) + (column - inside) / last
        return standard


def piecewise_linear(standard: np.ndarray, at_nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Its values and slopes. It is constant beyond the NODES."""
    places = (np.fmin(np.fmax(standard, NODES[0]), NODES[-1]) - NODES[0]) / _STEP
    below = np.minimum(places.astype(np.intp), len(NODES) - 2)
    rises = np.diff(at_nodes).take(below)
    return at_nodes.take(below) + rises * (places - below), rises / _STEP * (
        np.abs(standard) < NODES[-1]
    )
