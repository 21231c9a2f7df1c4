"""The posterior over the hyperparameters and the noise, and proposals for the hyperparameters."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import special

from covey.models.kmr.conditional import Conditional, Draws
from covey.models.kmr.grid import PhiGrid
from covey.models.kmr.model import Kmr
from covey.runtime.workers import slices

# This share of proposals comes from a flattened marginal, in case the estimate is too narrow.
_FLATTENED_SHARE = 0.06
_VALUES_PER_BLOCK = 2**15


class Hyper(NamedTuple):
    """For each point: its patch's number, or -1 for none; log sigma2_h; and the nugget's sd."""

    patches: np.ndarray
    log_variances: np.ndarray
    nugget_sds: np.ndarray


class KmrPosterior:
    """A point is the coefficients, sigma2_h, phi, any sigma2_nugget and h; then what a move needs.

    At low rank, h is at the knots.
    """

    def __init__(self, model: Kmr, grid: PhiGrid) -> None:
        self.model, self.grid = model, grid
        self.rows, self.width = model.design.shape
        knots, self._first_h = model.locations.knots, self.width + 2 + (model.bands is not None)
        self.dimension = self._first_h + (self.rows if knots is None else len(knots))
        self._patches = patches = [patch for node in grid.nodes for patch in node.patches]
        self.noise_size = self.width + len(patches[0].spectrum.values)
        self._nodes = np.repeat(range(len(grid.nodes)), [len(node.patches) for node in grid.nodes])

        estimate = np.array([patch.log_masses for patch in patches])
        estimate += np.log(grid.weights)[self._nodes, None, None]
        self._estimate = special.log_softmax(estimate)
        self._masses = (1 - _FLATTENED_SHARE) * np.exp(self._estimate)
        self._masses += _FLATTENED_SHARE * special.softmax(0.4 * estimate)
        # By patch: each axis's first edge, and the size of its cells.
        edges = np.array([(patch.edges[:2], patch.band.edges[:2]) for patch in patches])
        self._lows, self._sizes = edges[:, :, 0], edges[:, :, 1] - edges[:, :, 0]
        sds, shares = np.array([patch.band.middles for patch in patches]), self._masses.sum(axis=1)
        self._nugget_step = np.sqrt(np.cov(sds.ravel(), aweights=shares.ravel(), ddof=0))

    def parameters(self, points: np.ndarray) -> np.ndarray:
        return points[:, : self.dimension]

    def node_phis(self, phis: np.ndarray) -> np.ndarray:
        return self.grid.node_phis(phis)

    def propose(self, count: int, rng: np.random.Generator) -> Hyper:
        drawn = rng.choice(self._masses.size, count, p=self._masses.ravel())
        patches, *cells = np.unravel_index(drawn, self._masses.shape)
        places = np.transpose(cells) + rng.random((count, 2))
        return Hyper(patches, *(self._lows[patches] + places * self._sizes[patches]).T)

    def propose_near(self, now: Hyper, rng: np.random.Generator) -> Hyper:
        """A symmetric step. One that leaves the rule's range has no patch."""
        count = len(now.patches)
        nodes = self._nodes[now.patches] + rng.integers(-1, 2, count)
        log_variances = now.log_variances + rng.normal(0, 0.5, count)
        # Short steps suit the narrow bands of a small nugget.
        steps = self._nugget_step * 0.05 ** rng.random(count)
        sds = np.abs(now.nugget_sds + rng.normal(0, steps))
        # The node's last patch that starts at or below that sd.
        are_below = (self._nodes == nodes[:, None]) & (self._lows[:, 1] <= sds[:, None])
        patches = np.where(are_below, np.arange(len(self._nodes)), -1).max(axis=1)
        is_inside = self.log_proposal(Hyper(patches, log_variances, sds)) > -np.inf
        return Hyper(np.where(is_inside, patches, -1), log_variances, sds)

    def log_proposal(self, at: Hyper, flattened: bool = True) -> np.ndarray:
        """Minus infinity outside the rule's range. Unflattened, it estimates the posterior."""
        sizes, counts = self._sizes[at.patches], np.array(self._masses.shape[1:])
        sizes = np.where(sizes > 0, sizes, 1)
        cells = np.floor((np.transpose(at[1:]) - self._lows[at.patches]) / sizes).astype(int)
        inside = (at.patches >= 0) & ((cells >= 0) & (cells < counts)).all(axis=1)
        cell = at.patches, *np.clip(cells, 0, counts - 1).T
        logs = np.log(self._masses[cell]) if flattened else self._estimate[cell]
        return np.where(inside, logs - np.log(sizes).sum(axis=1), -np.inf)

    def log_node_weights(self, patches: np.ndarray) -> np.ndarray:
        """The rule's weight times phi's prior, which grows with phi on the log scale."""
        return (np.log(self.grid.weights) + self.grid.log_phis)[self._nodes[patches]]

    def blocks(self, at: Hyper) -> Iterator[np.ndarray]:
        """Indices of points that share a patch."""
        size = max(_VALUES_PER_BLOCK // self.noise_size, 128)
        for number in np.unique(at.patches[at.patches >= 0]):
            members = np.flatnonzero(at.patches == number)
            yield from (members[block] for block in slices(len(members), size))

    def conditional(self, at: Hyper, block: np.ndarray, of_prior: bool = False) -> Conditional:
        patch = self._patches[at.patches[block[0]]]
        made = patch.prior if of_prior else patch.conditional
        return made(at.log_variances[block], at.nugget_sds[block])

    def write(self, points: np.ndarray, block: np.ndarray, draws: Draws) -> None:
        coefficients = self.model.prior_mean + draws.b @ self.model.basis.T
        points[block, : self.width] = coefficients.clip(*self.model.held.limits)  # For rounding.
        points[block, self._first_h : self.dimension] = draws.effects * self.model.unit

    def write_hyperparameters(
        self, points: np.ndarray, at: Hyper, rng: np.random.Generator
    ) -> None:
        points[:, self.width] = np.exp(at.log_variances) * self.model.unit**2
        shares = rng.random(len(points))
        points[:, self.width + 1] = self.grid.spread(self._nodes[at.patches], shares)
        points[:, self.width + 2 : self._first_h] = np.square(at.nugget_sds * self.model.unit)[
            :, None
        ]
