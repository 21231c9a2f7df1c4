"""A smooth, increasing map that takes a standard normal to about a given density."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from covey.sampling.grid import Grid

NODES = np.arange(-4.0, 4.1, 0.5)
_STEP = NODES[1] - NODES[0]
# A heavy tail gets steeper than this only by a fault of the grid.
_MOST_GROWTH = 3.0


@dataclass(frozen=True)
class Warp:
    """Its `values` and `slopes` at the NODES. The slope is linear between, and constant beyond."""

    values: np.ndarray
    slopes: np.ndarray

    @classmethod
    def to(cls, grid: Grid) -> "Warp":
        quantiles = grid.quantile(special.ndtr(np.append(NODES, NODES[-1] + _STEP) - _STEP / 2))
        slopes, middle = np.diff(quantiles) / _STEP, len(NODES) // 2
        limits = slopes[middle] * _MOST_GROWTH ** np.outer([-1, 1], np.abs(NODES))
        slopes = np.clip(slopes, *limits)
        values = np.append(0, np.cumsum(slopes[1:] + slopes[:-1]) * _STEP / 2)
        return cls(values - values[middle] + grid.quantile(np.array(0.5)), slopes)

    def __call__(self, standard: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The values, their slopes, and the slopes of those."""
        slopes, curvatures, below = piecewise_linear(standard, self.slopes)
        inside = np.clip(standard, NODES[0], NODES[-1])
        values = self.values[below] + (inside - NODES[below]) * (self.slopes[below] + slopes) / 2
        return values + (standard - inside) * slopes, slopes, curvatures

    def inverse(self, values: np.ndarray) -> np.ndarray:
        inside = np.clip(values, self.values[0], self.values[-1])
        below = np.searchsorted(self.values[1:-1], inside)
        first, rise = self.slopes[below], inside - self.values[below]
        last = np.sqrt(first**2 + 2 * rise * np.diff(self.slopes)[below] / _STEP)
        return NODES[below] + 2 * rise / (first + last) + (values - inside) / last


def piecewise_linear(
    standard: np.ndarray, at_nodes: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Its values and slopes, constant beyond the NODES; and the node below each point."""
    below = np.searchsorted(NODES[1:-1], standard)
    slopes = (np.diff(at_nodes) / _STEP)[below] * (np.abs(standard) < NODES[-1])
    return np.interp(standard, NODES, at_nodes), slopes, below
