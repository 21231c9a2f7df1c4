"""For funnels: one parameter jumps, and the others are rescaled to suit it.

At each value of that parameter the others are about normal. A particle keeps its place within that
normal, as a non-centred form would have it, or draws a new one. Both pass a Metropolis test.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from covey.sampling.moves.composite import Composite, Jumped
from covey.sampling.target import Target, log_uniform, nan_as_impossible

# This share of proposals comes from a flattened marginal, in case the estimate is too narrow.
_FLATTENED_SHARE = 0.1


@dataclass(frozen=True)
class Funnel:
    """At each of the rising `levels` of parameter `axis`, the normal of the parameters `others`.

    `roots` are lower triangular, and `log_densities` estimate the levels' marginal.
    """

    axis: int
    others: np.ndarray
    levels: np.ndarray
    centres: np.ndarray
    roots: np.ndarray
    log_densities: np.ndarray

    def jump(
        self, points: np.ndarray, afresh: bool, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Proposals, and the log of their Hastings ratio with its Jacobian."""
        widths, old = np.diff(self.levels), points[:, self.axis]
        logs = np.logaddexp(self.log_densities[1:], self.log_densities[:-1]) + np.log(widths)
        masses = special.softmax(logs) + _FLATTENED_SHARE * special.softmax(0.4 * logs)
        cells = rng.choice(len(widths), len(points), p=masses / masses.sum())
        new = self.levels[cells] + widths[cells] * rng.random(len(points))
        (was, centres, roots), (now, new_centres, new_roots) = self._at(old), self._at(new)

        gaps = points[:, self.others] - centres
        standard = np.linalg.solve(roots, gaps[:, :, None])[:, :, 0]
        ratio = np.log(masses[was] / widths[was] * widths[now] / masses[now])
        ratio += np.log(new_roots.diagonal(0, 1, 2) / roots.diagonal(0, 1, 2)).sum(axis=1)
        if afresh:
            kept, standard = standard, rng.standard_normal(standard.shape)
            ratio += 0.5 * (np.square(standard) - np.square(kept)).sum(axis=1)
        proposed = points.copy()
        proposed[:, self.axis] = new
        proposed[:, self.others] = new_centres + np.einsum("kij,kj->ki", new_roots, standard)
        is_covered = (self.levels[0] <= old) & (old <= self.levels[-1])
        return proposed, np.where(is_covered, ratio, -np.inf)

    def _at(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each value's cell, and the centre and root between those at its ends."""
        places = np.interp(values, self.levels, np.arange(len(self.levels)))
        cells = np.minimum(places.astype(int), len(self.levels) - 2)
        shares = (places - cells)[:, None]
        centres = (1 - shares) * self.centres[cells] + shares * self.centres[cells + 1]
        shares = shares[:, :, None]
        return cells, centres, (1 - shares) * self.roots[cells] + shares * self.roots[cells + 1]


@dataclass(frozen=True)
class WithRescaling(Composite):
    """Another move, with both kinds of jump along each funnel before each iteration."""

    funnels: Sequence[Funnel]

    @property
    def efficiency(self) -> float:
        return max(self.local.efficiency, 0.2)

    def jump(self, target: Target, points: np.ndarray, rng: np.random.Generator) -> Jumped:
        values = nan_as_impossible(target.log_density(points))
        for funnel in self.funnels:
            for afresh in (False, True):
                proposed, ratio = funnel.jump(points, afresh, rng)
                new_values = target.log_density(proposed)
                taken = new_values - values + ratio > log_uniform(rng, len(points))
                points = np.where(taken[:, None], proposed, points)
                values = np.where(taken, new_values, values)
        return points, (1 + 2 * len(self.funnels)) * len(points)
