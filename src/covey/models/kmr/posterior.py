"""The posterior over (node, log sigma2_h, noise), and a proposal for the first two."""

from collections.abc import Iterator

import numpy as np
from scipy import special

from covey.models.kmr.conditional import Draws
from covey.models.kmr.grid import PhiGrid
from covey.models.kmr.model import Kmr
from covey.models.kmr.node import Node
from covey.runtime.workers import slices

# This share of proposals comes from a flattened marginal, in case the estimate is too narrow.
_FLATTENED_SHARE = 0.06
_VALUES_PER_BLOCK = 2**15


class KmrPosterior:
    """A point is the parameters (coefficients, sigma2_h, phi, h), then whatever a move needs.

    At low rank, h is at the knots.
    """

    def __init__(self, model: Kmr, grid: PhiGrid) -> None:
        self.model, self.grid = model, grid
        self.rows, self.width = model.design.shape
        knots = model.places.knots
        self.dimension = self.width + 2 + (self.rows if knots is None else len(knots))
        self.noise_size = self.width + len(grid.nodes[0].spectrum.values)
        estimate = np.array([node.log_masses for node in grid.nodes])
        estimate += np.log(grid.weights)[:, None]
        self._estimate = special.log_softmax(estimate)
        flattened = special.softmax(0.4 * estimate)
        self._masses = (1 - _FLATTENED_SHARE) * np.exp(
            self._estimate
        ) + _FLATTENED_SHARE * flattened
        self._lows = np.array([node.edges[0] for node in grid.nodes])
        self._cell_widths = np.array([node.edges[1] - node.edges[0] for node in grid.nodes])

    def parameters(self, points: np.ndarray) -> np.ndarray:
        return points[:, : self.dimension]

    def propose(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Node numbers and values of log sigma2_h."""
        drawn = rng.choice(self._masses.size, count, p=self._masses.ravel())
        numbers, cells = np.divmod(drawn, self._masses.shape[1])
        return numbers, self._lows[numbers] + (cells + rng.random(count)) * self._cell_widths[
            numbers
        ]

    def log_proposal(
        self, numbers: np.ndarray, log_variances: np.ndarray, flattened: bool = True
    ) -> np.ndarray:
        """Minus infinity outside the rule's range. Unflattened, it estimates the posterior."""
        nodes, cell_count = self._masses.shape
        known = np.clip(numbers, 0, nodes - 1)
        cells = np.floor((log_variances - self._lows[known]) / self._cell_widths[known]).astype(int)
        inside = (known == numbers) & (cells >= 0) & (cells < cell_count)
        at = known, np.clip(cells, 0, cell_count - 1)
        logs = np.log(self._masses[at]) if flattened else self._estimate[at]
        return np.where(inside, logs - np.log(self._cell_widths[known]), -np.inf)

    def log_node_weights(self, numbers: np.ndarray) -> np.ndarray:
        """The rule's weight times phi's prior, which grows with phi on the log scale."""
        return (np.log(self.grid.weights) + self.grid.log_phis)[numbers]

    def by_node(self, numbers: np.ndarray) -> Iterator[tuple[Node, np.ndarray]]:
        """Each node, with blocks of the indices that name it."""
        size = max(_VALUES_PER_BLOCK // self.noise_size, 128)
        for number, node in enumerate(self.grid.nodes):
            members = np.flatnonzero(numbers == number)
            yield from ((node, members[block]) for block in slices(len(members), size))

    def write(self, points: np.ndarray, members: np.ndarray, draws: Draws) -> None:
        points[members, : self.width] = self.model.prior_mean + draws.b @ self.model.basis.T
        points[members, self.width + 2 : self.dimension] = draws.effects

    def write_hyperparameters(
        self,
        points: np.ndarray,
        numbers: np.ndarray,
        log_variances: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        points[:, self.width] = np.exp(log_variances)
        points[:, self.width + 1] = self.grid.spread(numbers, rng.random(len(points)))
