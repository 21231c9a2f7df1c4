"""For many modes: an independent jump from a mixture, then a step at the local part's scale.

The part is drawn by its share of the mixture's density at the particle. That share enters the
acceptance ratio at both ends, which keeps the step reversible.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from covey.sampling.mixture import Mixture
from covey.sampling.moves.composite import Composite, Jumped
from covey.sampling.target import Segment, Target, gather, log_uniform, nan_as_impossible


@dataclass(frozen=True)
class JumpAndWalk:
    """An iteration is `repeats` pairs of a jump and a step."""

    mixture: Mixture
    efficiency: float = 0.5
    repeats: int = 1
    name = "independence"

    def advance(
        self, target: Target, points: np.ndarray, iterations: int, rng: np.random.Generator
    ) -> Iterator[Segment]:
        count, dimension = points.shape
        everyone = np.arange(count)
        roots = [part.shape.root * 2.0 / dimension**0.5 for part in self.mixture.parts]
        # The mixture's own arithmetic can outweigh the target's.
        passes = 1 + len(roots) * dimension**2 / (target.cost + 2000)
        points, values = points.copy(), nan_as_impossible(target.log_density(points))
        log_proposal, shares = self.mixture.shares(points)

        def offer(proposed: np.ndarray, part: np.ndarray | None) -> int:
            new_values = target.log_density(proposed)
            new_log_proposal, new_shares = self.mixture.shares(proposed)
            if part is None:
                correction = log_proposal - new_log_proposal
            else:
                correction = np.log(new_shares[part, everyone] / shares[part, everyone])
            taken = new_values - values + correction > log_uniform(rng, count)
            points[taken], values[taken] = proposed[taken], new_values[taken]
            log_proposal[taken], shares[:, taken] = new_log_proposal[taken], new_shares[:, taken]
            return int(taken.sum())

        for _ in range(iterations):
            jumped = 0
            for _ in range(self.repeats):
                jumped += offer(self.mixture.draw(count, rng)[0], None)
                part = (shares.cumsum(axis=0)[:-1] < rng.random(count)).sum(axis=0)
                noise = rng.standard_normal((count, dimension))
                for number in np.unique(part):
                    noise[part == number] = noise[part == number] @ roots[number].T
                # Short steps lead down a funnel's neck, to scales that no part has yet.
                noise *= np.minimum(1, 0.05 ** rng.uniform(-1, 1, (count, 1)))
                offer(points + noise, part)
            offers = self.repeats * count
            yield Segment(points[None].copy(), jumped / offers, 2 * offers * passes)


@dataclass(frozen=True)
class WithJumps(Composite):
    """A local move, with jumps between modes before each iteration."""

    jumps: JumpAndWalk

    @property
    def efficiency(self) -> float:
        return min(self.jumps.efficiency, 0.3)

    def jump(self, target: Target, points: np.ndarray, rng: np.random.Generator) -> Jumped:
        jumped = gather(self.jumps.advance(target, points, 1, rng))
        return jumped.draws[-1], jumped.passes
