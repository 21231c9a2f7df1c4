"""The range of the nugget's sd, cut into bands that are each a few standard errors wide."""

from dataclasses import dataclass

import numpy as np

# In standard errors, were h to take none of the rows' variation.
_WIDTH = 8.0
_LEVELS, _CELLS = 4, 16
# Where the data say little, a band still spans only about half of 1 + sd.
_LEAST_SLOPE = 14.0
# The prior's range ends at this many times its mean.
_REACH = 60.0


@dataclass(frozen=True)
class Band:
    """Sites are fitted at the `levels`, and proposals made in the cells between the `edges`.

    `interpolation` takes a smooth function from the levels to the cells' middles.
    """

    start: float
    end: float
    levels: np.ndarray
    edges: np.ndarray
    interpolation: np.ndarray

    @property
    def middles(self) -> np.ndarray:
        return (self.edges[1:] + self.edges[:-1]) / 2


NO_NUGGET = Band(0, 1, np.zeros(1), np.zeros(2), np.ones((1, 1)))


@dataclass(frozen=True)
class Bands:
    """At each of `sds`, its `places` on an axis where the bands are 1 wide."""

    sds: np.ndarray
    places: np.ndarray

    @classmethod
    def of(cls, curvatures: np.ndarray, weights: np.ndarray | None, prior_mean: float) -> "Bands":
        """The axis is the integral of the root of the rows' information on the sd.

        `curvatures` are of one unit of each row.
        """
        levels, count = (np.arange(100) + 0.5) / 100, float(len(curvatures))
        if weights is not None:
            order, count = np.argsort(curvatures), weights.sum()
            curvatures = curvatures[order[np.cumsum(weights[order]).searchsorted(levels * count)]]
        highest = max(_REACH * prior_mean, 5.0)
        sds = np.append(0, np.geomspace(min(1e-5, prior_mean / 100), highest, 600))
        noises = 1 / np.quantile(np.maximum(curvatures, 1e-12), levels)
        scores = sds[:, None] / (sds[:, None] ** 2 + noises)
        slopes = np.sqrt(
            2 * count * np.square(scores).mean(axis=1)
            + np.square(_LEAST_SLOPE / (sds + min(1, 4 * prior_mean)))
        )
        places = np.append(0, np.cumsum(np.diff(sds) * (slopes[1:] + slopes[:-1]) / 2)) / _WIDTH
        return cls(sds, places * np.ceil(places[-1]) / places[-1])

    @classmethod
    def of_noise(cls, count: float, least: float, prior_mean: float) -> "Bands":
        """For the sd of so many normal outcomes, whose information is even in its log."""
        sds = np.geomspace(least, max(_REACH * prior_mean, 5.0), 600)
        places = np.log(sds / least) * (2 * count + _LEAST_SLOPE**2) ** 0.5 / _WIDTH
        return cls(sds, places * np.ceil(places[-1]) / places[-1])

    def __len__(self) -> int:
        return round(self.places[-1])

    def number_of(self, sd: float) -> int:
        return min(int(np.interp(sd, self.sds, self.places)), len(self) - 1)

    def band(self, start: float, end: float) -> Band:
        """Between two places."""
        places = np.linspace(0, end - start, _LEVELS)
        levels = np.interp(start + places, self.places, self.sds)
        edges = np.linspace(levels[0], levels[-1], _CELLS + 1)
        middles = np.interp((edges[1:] + edges[:-1]) / 2, self.sds, self.places) - start
        interpolation = np.vander(middles, _LEVELS) @ np.linalg.inv(np.vander(places))
        return Band(start, end, levels, edges, interpolation)
