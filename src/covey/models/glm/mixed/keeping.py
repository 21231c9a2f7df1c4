"""What is kept of a model's draws: its parameters, and its levels' effects up to a cap."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from covey.models.glm.mixed.variances import Variances
from covey.sampling.target import Move, Segment

MOST_KEPT_EFFECTS = 100_000_000
# Past so many effects, that many evenly spread ones are judged, and all are kept as float32.
MOST_JUDGED = 2000


class Reported:
    """Its `parameters` are those that the user sees, and then the `judged` effects."""

    def __init__(self, variances: Variances, own: int) -> None:
        self._variances, self._own = variances, own
        sizes = np.array([component.size for component in variances.components])
        self.size, self.count = int(sizes.sum()), own + variances.dimension
        self._firsts = np.cumsum(sizes) - sizes
        # The small components are judged whole, and the large ones share what is left.
        ordered, left = np.sort(sizes), np.arange(len(sizes), 0, -1)
        most = max(((MOST_JUDGED - np.cumsum(ordered) + ordered) // left).max(), 1)
        counts = np.minimum(sizes, most)
        parts = zip(self._firsts, sizes, counts, strict=True)
        self.judged = np.concatenate([first + _spread(size, n) for first, size, n in parts])
        self.dimension = self.count + len(self.judged)
        # Where each parameter starts, and each component's judged effects.
        self.starts = np.append(np.arange(self.count), self.count + np.cumsum(counts) - counts)
        self.dtype = np.float32 if self.size > MOST_JUDGED else np.float64

    def parameters(self, draws: np.ndarray) -> np.ndarray:
        variances = self._variances.reported(draws[:, self._own : self.count])
        return np.hstack([draws[:, : self._own], variances, self.effects(draws)[:, self.judged]])

    def effects(self, draws: np.ndarray) -> np.ndarray:
        """Of the raw columns."""
        effects, own = draws[..., self.count :], self._variances
        for first, component, prior in zip(self._firsts, own.components, own.priors, strict=True):
            if prior.centres.any():
                effects, places = effects.copy(), slice(first, first + component.size)
                levels = effects[..., places].reshape(*draws.shape[:-1], -1, len(prior.centres))
                effects[..., places][..., :: len(prior.centres)] -= levels @ prior.centres
        return effects


def _spread(size: int, count: int) -> np.ndarray:
    """A constant stride could fall on the same term of every level."""
    if count == size:
        return np.arange(size)
    return np.sort(np.random.default_rng(0).choice(size, count, replace=False))


@dataclass
class Keeping:
    """A move that keeps the effects of every `stride`-th iteration that it makes, by its number."""

    move: Move
    reported: Reported
    made: int = 0
    effects: dict[int, np.ndarray] = field(default_factory=dict)
    stride: int = 1

    @property
    def name(self) -> str:
        return self.move.name

    @property
    def efficiency(self) -> float:
        return self.move.efficiency

    def advance(
        self, target: object, points: np.ndarray, iterations: int, rng: np.random.Generator
    ) -> Iterator[Segment]:
        for segment in self.move.advance(target, points, iterations, rng):
            for effects in self.reported.effects(segment.draws):
                if self.made % self.stride == 0:
                    self.effects[self.made] = effects.astype(self.reported.dtype)
                if len(self.effects) > max(MOST_KEPT_EFFECTS // effects.size, 2):
                    self.stride *= 2
                    self.effects = {
                        n: own for n, own in self.effects.items() if n % self.stride == 0
                    }
                self.made += 1
            self.last = segment.draws[-1].copy()
            yield segment

    def of_the_last(self, iterations: int) -> tuple[np.ndarray, np.ndarray]:
        """The effects that are kept of so many iterations, and their positions among those."""
        self.effects[self.made - 1] = self.reported.effects(self.last).astype(self.reported.dtype)
        kept = np.array([number for number in self.effects if number >= self.made - iterations])
        effects = np.empty((len(kept), len(self.last), self.reported.size), self.reported.dtype)
        for at, number in enumerate(kept):  # One at a time, so that they are never held twice.
            effects[at] = self.effects.pop(number)
        return effects, kept - (self.made - iterations)
