"""The quadrature rule in log phi: even nodes, halved where the mass is until they are enough."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy  # Its interpolate loads on first use, so that a GLM does not wait for it.

from covey.models.kmr.model import Kmr
from covey.models.kmr.node import Node
from covey.models.kmr.patch import LOG_VARIANCE_RANGE, Fitted, Patch
from covey.runtime.workers import Workers

# In log mass, how far below the best node the rule ends.
_DEPTH = 9.0
_MARGIN = 2.0
_LEAST_NODES = 8
_MOST_NODES = 40
# Gregory's weights, from an end inwards, make the trapezoid rule exact for cubics at a bound.
_END_WEIGHTS = np.array([251 / 720, 299 / 240, 211 / 240, 739 / 720])
_END_ERROR = 4e-4


@dataclass(frozen=True)
class PhiGrid:
    """`weights` are the rule's, and `log_masses` estimate the marginal density at each node."""

    nodes: list[Node]
    weights: np.ndarray
    log_masses: np.ndarray

    @property
    def log_phis(self) -> np.ndarray:
        return np.array([node.log_phi for node in self.nodes])

    @property
    def masses(self) -> np.ndarray:
        masses = self.weights * np.exp(self.log_masses - self.log_masses.max())
        return masses / masses.sum()

    def spread(self, numbers: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """A continuous phi: each node owns the slice of the smooth marginal that has its mass."""
        log_phis, masses = self.log_phis, self.masses
        fine = np.linspace(log_phis[0], log_phis[-1], 32 * len(log_phis))
        logs = np.maximum(self.log_masses - self.log_masses.max(), -8 * _DEPTH)
        density = np.exp(scipy.interpolate.CubicSpline(log_phis, logs)(fine))
        below = np.append(0, np.cumsum(density[1:] + density[:-1]))
        levels = np.cumsum(masses)[numbers] - shares * masses[numbers]
        return np.exp(np.interp(levels, below / below[-1], fine))

    def node_phis(self, phis: np.ndarray) -> np.ndarray:
        """The inverse of `spread`: the phi of the node at which each draw's h was made."""
        ends = self.spread(np.arange(len(self.nodes) - 1), np.zeros(len(self.nodes) - 1))
        return np.exp(self.log_phis[np.searchsorted(ends, phis)])

    def roughness(self) -> float:
        """About the squared ratio of the spacing to the finest feature of the posterior."""
        masses, log_phis = self.masses, self.log_phis
        curvature = masses[1:-1] @ np.abs(np.diff(self.log_masses, 2))
        between, drift = masses[1:] + masses[:-1], 0.0
        for axis in (lambda patch: patch.middles[:, None], lambda patch: patch.band.middles):
            means, variances = np.transpose([_moments(node, axis) for node in self.nodes])
            drift += between / 2 @ (np.diff(means) ** 2 / np.maximum(variances[1:], 1e-300))
        variance = masses @ (log_phis - masses @ log_phis) ** 2
        # At a bound the rule errs by about Gregory's next term, which goes as the spacing^5.
        at_ends = 3 / 160 * np.abs(np.diff(masses / self.weights, 4)[[0, -1]])
        end_error = at_ends @ (self.weights[[0, -1]] < 1)
        spacing = (log_phis[1] - log_phis[0]) ** 2 / max(variance, 1e-300)
        return max(curvature + drift, spacing, (end_error / _END_ERROR) ** 0.4)


def _moments(node: Node, axis: Callable[[Patch], np.ndarray]) -> tuple[float, float]:
    mean = node.expectation(axis)
    return mean, node.expectation(lambda patch: (axis(patch) - mean) ** 2)


def build_grid(model: Kmr, ess: int, workers: Workers) -> PhiGrid:
    """Fine enough that its error is far below the Monte Carlo error at `ess`."""
    fineness = 1.3 * min(1, (4000 / ess) ** 0.25)  # The spacing, as a share of the finest feature.
    low = math.log(model.least_phi)
    length = math.log(model.prior.phi_upper) - low
    workers.progress.update("Decomposing the kernel", 0)
    first = Node(model, low + 0.6 * length, Fitted.first_guess(model))
    guess, best = first.fitted, first.peak
    del first  # Its decomposition is large.
    made: dict[float, Node] = {}
    places, step, count = np.linspace(0, 1, 5), 0.25, 0
    while True:
        wanted = [place for place in places if place not in made]
        tasks = []
        for place in wanted:
            near = made[min(made, key=lambda at: abs(at - place))].fitted if made else guess
            tasks.append((low + length * place, near, best))
        nodes = workers.map(lambda task: Node(model, *task), tasks)
        for place, node in zip(wanted, nodes, strict=True):
            made[place], count = node, count + 1
            workers.progress.update("Decomposing the kernel", 1 - 0.9**count)
        best = max(node.peak for node in made.values())
        grid = _rule([made[place] for place in places], places)
        enough = len(places) >= _LEAST_NODES and grid.roughness() < fineness**2
        if enough or len(places) > _MOST_NODES / fineness or step < 1e-6:
            return _checked(grid)
        step /= 2
        places = _span(places, grid.log_masses, step)
        made = {place: node for place, node in made.items() if place in places}


def _rule(nodes: list[Node], places: np.ndarray) -> PhiGrid:
    weights = np.ones(len(nodes))
    if len(nodes) >= _LEAST_NODES:
        weights[:4] = _END_WEIGHTS if places[0] == 0 else 1
        weights[-4:] = _END_WEIGHTS[::-1] if places[-1] == 1 else 1
    return PhiGrid(nodes, weights, np.array([node.log_mass for node in nodes]))


def _span(places: np.ndarray, log_masses: np.ndarray, step: float) -> np.ndarray:
    """Locations at the new step, from the last one below the mass to the first one above it."""
    inside = np.flatnonzero(log_masses > log_masses.max() - _DEPTH)
    first, last = max(inside[0] - 1, 0), min(inside[-1] + 1, len(places) - 1)
    finer = np.arange(places[first], places[last] + step / 2, step)
    # An end is dropped if its inner neighbour is foreseen, with a margin, to be negligible too.
    foreseen = scipy.interpolate.CubicSpline(places, log_masses)(finer)
    negligible = foreseen < log_masses.max() - _DEPTH - _MARGIN
    if len(finer) < _LEAST_NODES + 2:
        return finer
    return finer[int(negligible[1]) : len(finer) - int(negligible[-2])]


def _checked(grid: PhiGrid) -> PhiGrid:
    top = grid.log_masses.max()
    for patch in (patch for node in grid.nodes for patch in node.patches):
        ends = np.logaddexp.reduce(patch.log_masses[[0, -1]], axis=1)
        if patch.edges[-1] == LOG_VARIANCE_RANGE[1] and ends[1] > top - 9:
            raise ValueError(
                "Neither the data nor the prior keep sigma2_h from growing without limit, as "
                "when Z separates the outcomes. Raise sigma2_h_shape in prior_override."
            )
        if patch.edges[0] == LOG_VARIANCE_RANGE[0] and ends[0] > top - 9:
            raise ValueError("The prior puts sigma2_h below 1e-17. Raise sigma2_h_scale.")
    return grid
