"""Metropolis-Hastings with proposals that ignore where a particle is (Tierney 1994)."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from covey.runtime.workers import slices
from covey.sampling.target import Segment, Target, arrays_of, log_uniform, nan_as_impossible

# Proposals do not wait on each other, so those of many iterations are evaluated together.
_WORK_PER_BATCH = 2e9
_VALUES_PER_BATCH = 2**17


class Proposal(Protocol):
    def draw(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]: ...

    def log_density(self, points: np.ndarray) -> np.ndarray: ...


@dataclass(frozen=True)
class Independence:
    proposal: Proposal
    efficiency: float
    name = "independence"

    def advance(
        self, target: Target, points: np.ndarray, iterations: int, rng: np.random.Generator
    ) -> Iterator[Segment]:
        weights = self.weigh(target, points)
        for proposed, log_proposal in self.batches(points, iterations, target.cost, rng):
            new_weights = target.log_density(proposed) - log_proposal
            segment, weights = scan(points, weights, proposed, new_weights, rng)
            points = segment.draws[-1]
            yield segment

    def weigh(self, target: Target, points: np.ndarray) -> np.ndarray:
        return nan_as_impossible(target.log_density(points) - self.proposal.log_density(points))

    def batches(
        self, points: np.ndarray, iterations: int, cost: float, rng: np.random.Generator
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Proposals for several iterations at a time, with their log densities."""
        most = min(_WORK_PER_BATCH / (cost * len(points)), _VALUES_PER_BATCH / points.size)
        for batch in slices(iterations, max(1, int(most))):
            yield self.proposal.draw((batch.stop - batch.start) * len(points), rng)


def efficiency_of(acceptance: float) -> float:
    """Were every particle as likely to move, it would be acceptance / (2 - acceptance)."""
    return max((acceptance / (2 - acceptance)) ** 1.3 * 0.93, 0.02)


def scan(
    points: np.ndarray,
    weights: np.ndarray,
    proposed: np.ndarray,
    new_weights: np.ndarray,
    rng: np.random.Generator,
) -> tuple[Segment, np.ndarray]:
    """Offer each particle its share of `proposed` in turn. Weights are log(target / proposal)."""
    offers = new_weights.reshape(-1, len(points))
    thresholds = offers - log_uniform(rng, offers.shape)
    everything = np.concatenate([points, proposed])
    held = arrays_of(points).arange(len(everything)).reshape(-1, len(points))
    own = held[1:].copy()
    for step, (offer, threshold) in enumerate(zip(offers, thresholds, strict=True), start=1):
        accepted = threshold > weights
        weights = np.where(accepted, offer, weights)
        np.copyto(held[step], held[step - 1], where=~accepted)
    acceptance = float((held[1:] == own).mean())
    return Segment(everything.take(held[1:], axis=0), acceptance, len(proposed)), weights
