"""What is kept of a model's draws: its parameters, and its levels' effects up to a cap."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from covey.models.glm.mixed.variances import Variances
from covey.runtime.workers import Workers
from covey.sampling.convergence import worst_of
from covey.sampling.diagnostics import Diagnostics, diagnose
from covey.sampling.run import Start
from covey.sampling.target import Move, Segment

MOST_KEPT_EFFECTS = 100_000_000
# Past so many effects, they are kept as float32.
_MANY_EFFECTS = 10_000
# Convergence is judged on so many of each component's effects, and on so many more of all.
_JUDGED, _MOST_JUDGED, _SLOWEST = 32, 500, 24


class Reported:
    """Its `parameters` are those that the user sees, and then the `judged` effects."""

    def __init__(self, variances: Variances, own: int) -> None:
        self._variances, self._own = variances, own
        sizes = np.array([component.size for component in variances.components])
        self.size, self.count = int(sizes.sum()), own + variances.dimension
        self._firsts = np.cumsum(sizes) - sizes
        # If they may be thinned, the slowest cannot be picked out later, so more are judged.
        most = _JUDGED * (1 + self.size // _MANY_EFFECTS * 2)
        counts = np.minimum(sizes, min(most, _MOST_JUDGED))
        parts = zip(self._firsts, sizes, counts, strict=True)
        self.judged = np.concatenate([first + _spread(size, n) for first, size, n in parts])
        self.dimension = self.count + len(self.judged)
        self.dtype = np.float32 if self.size > _MANY_EFFECTS else np.float64

    def owners(self, effects: np.ndarray) -> np.ndarray:
        """The number of each one's component."""
        return np.searchsorted(self._firsts, effects, side="right") - 1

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
class Keeper:
    """Holds the effects of every `stride`-th iteration that is `made`, by its number."""

    reported: Reported
    made: int = 0
    effects: dict[int, np.ndarray] = field(default_factory=dict)
    stride: int = 1

    def afresh(self, start: Start) -> Start:
        self.made, self.effects, self.stride = 0, {}, 1
        return replace(start, move=Keeping(start.move, self))

    def add(self, draws: np.ndarray) -> None:
        for effects in self.reported.effects(draws):
            if self.made % self.stride == 0:
                self.effects[self.made] = effects.astype(self.reported.dtype)
            if len(self.effects) > max(MOST_KEPT_EFFECTS // effects.size, 2):
                self.stride *= 2
                self.effects = {n: own for n, own in self.effects.items() if n % self.stride == 0}
            self.made += 1
        self.last = draws[-1].copy()

    def diagnose(self, draws: np.ndarray, every: int, workers: Workers, groups: int) -> Diagnostics:
        """Of the last iterations' parameters, and then the worst of each component's effects.

        Those are the `judged` ones and, while all are kept, the others that mix slowest.
        """
        own, owners = self.reported, self.reported.owners(self.reported.judged)
        numbers, draws = range(self.made - len(draws), self.made, every), draws[::every]
        if self.stride == 1 and len(own.judged) < own.size:
            kept = [self.effects[number] for number in numbers]
            slowest = _slowest(kept, own.judged)
            draws = np.concatenate([draws, np.array([each[:, slowest] for each in kept])], axis=2)
            owners = np.append(owners, own.owners(slowest))
        found = diagnose(draws, workers, groups)
        return worst_of(found, np.append(np.arange(own.count), own.count + owners))

    def of_the_last(self, iterations: int) -> tuple[np.ndarray, np.ndarray]:
        """The effects that are kept of so many iterations, and their positions among those."""
        self.effects[self.made - 1] = self.reported.effects(self.last).astype(self.reported.dtype)
        kept = np.array([number for number in self.effects if number >= self.made - iterations])
        effects = np.empty((len(kept), len(self.last), self.reported.size), self.reported.dtype)
        for at, number in enumerate(kept):  # One at a time, so that they are never held twice.
            effects[at] = self.effects.pop(number)
        return effects, kept - (self.made - iterations)


def _slowest(iterations: list[np.ndarray], besides: np.ndarray) -> np.ndarray:
    """The effects with the largest share of their variance between the particles' means."""
    centre = iterations[0].mean(axis=0)
    sums, squares = np.zeros(iterations[0].shape), np.zeros(len(centre))
    for effects in iterations:
        gaps = effects - centre
        sums += gaps
        squares += np.einsum("ij,ij->j", gaps, gaps)
    shares = np.nan_to_num(sums.var(axis=0) / squares)
    shares[besides] = -1
    return np.argsort(-shares)[: min(_SLOWEST, len(shares) - len(besides))]


@dataclass(frozen=True)
class Keeping:
    move: Move
    keeper: Keeper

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
            self.keeper.add(segment.draws)
            yield segment
