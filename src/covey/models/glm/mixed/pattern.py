"""Where the Cholesky factor of some components' precision has entries, and what those cost."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from covey.compiled.elimination import list_targets, trace_fill
from covey.formula.components import Component

MOST_ENTRIES = 10_000_000
# One factor serves while it takes no more updates than so many passes' multiplications.
_PASSES, _FEW_UPDATES = 3.0, 3e4


@dataclass(frozen=True)
class Ordering:
    """Components are eliminated in turn, each level's effects together; then the fixed effects.

    Each data row reads the effects in its `entries`, but for those that are -1. `counts` has the
    sparse rows below each one's diagonal, or some of them if there are too many.
    """

    components: Sequence[Component]
    width: int
    entries: np.ndarray
    readers: tuple[np.ndarray, np.ndarray]
    counts: np.ndarray

    @classmethod
    def of(cls, components: Sequence[Component], width: int, most: float) -> "Ordering":
        parts, size = [], 0
        for own in components:
            places = size + own.codes[:, None] * len(own.names) + np.arange(len(own.names))
            # The prior ties a correlated level's effects, whether or not the data do.
            parts.append(places if own.cor_names else np.where(own.values != 0, places, -1))
            size += own.size
        entries = np.hstack(parts)
        extra = [_unread_levels(own, components, entries.shape[1]) for own in components]
        traced = np.vstack([entries, *extra]).astype(np.int32)
        order, flat = np.argsort(traced.ravel(), kind="stable"), traced.ravel()
        readers = order // traced.shape[1], np.cumsum(np.bincount(flat + 1, minlength=size + 1))
        counts = np.zeros(size, dtype=np.intp)
        trace_fill(traced, *readers, int(min(most, MOST_ENTRIES)), counts, np.zeros(0, np.int32))
        return cls(components, width, traced, readers, counts)

    @property
    def size(self) -> int:
        """Of the factor's entries."""
        return int((self.counts + 1 + self.width).sum() + self.width * (self.width + 1) // 2)

    @property
    def updates(self) -> float:
        return float(np.square(self.counts + self.width + 1.0).sum() / 2 + self.width**3 / 6)

    def pattern(self) -> tuple[np.ndarray, ...]:
        """As the loops take it."""
        random, width = len(self.counts), self.width
        dense = np.append(np.full(random, width), np.arange(width)[::-1])
        starts = np.append(0, np.cumsum(np.append(self.counts, np.zeros(width, int)) + 1 + dense))
        ends, slots = starts[1:] - dense, np.arange(starts[-1])
        rows = (slots - np.repeat(starts[1:], np.diff(starts)) + random + width).astype(np.int32)
        rows[starts[:-1]] = np.arange(random + width)
        trace_fill(self.entries, *self.readers, MOST_ENTRIES, starts[:random] + 1, rows)
        targets = np.empty((self.counts * (self.counts + 1) // 2).sum(), dtype=np.int32)
        list_targets(starts, ends, rows, targets)
        return starts, ends, rows, targets


def _unread_levels(own: Component, components: Sequence[Component], width: int) -> np.ndarray:
    """Entries of made-up rows for the levels that only another imputed table has."""
    unread = np.flatnonzero(np.bincount(own.codes, minlength=len(own.levels)) == 0)
    first = sum(other.size for other in components[: [*map(id, components)].index(id(own))])
    entries, order = np.full((len(unread), width), -1), len(own.names)
    entries[:, :order] = first + unread[:, None] * order + np.arange(order)
    return entries


def blocks_of(
    components: Sequence[Component], width: int, cost: float
) -> list[tuple[list[int], Ordering]]:
    """The components of each Gibbs block, by number. There is one, unless crossing fills it.

    `cost` is that of a pass over the rows. A component may be in several blocks.
    """
    # With the most levels first, nested factors cause no fill.
    numbers = sorted(range(len(components)), key=lambda at: -len(components[at].levels))

    def affordable(chosen: list[int]) -> Ordering | None:
        members = [components[at] for at in numbers if at in chosen]
        alone = sum(own.size * (len(own.names) + width + 1) ** 2 for own in members) + width**3
        most = _PASSES * cost + 2 * alone + _FEW_UPDATES
        found = Ordering.of(members, width, most)
        is_small = found.size <= MOST_ENTRIES and found.counts.sum() <= most
        return found if is_small and found.updates <= most else None

    if whole := affordable(numbers):
        return [(numbers, whole)]
    blocks = list[tuple[list[int], Ordering]]()
    for first in numbers:
        if any(first in chosen for chosen, _ in blocks):
            continue
        chosen, found = [first], affordable([first])
        if found is None:
            raise ValueError(
                f"{components[first].group} has {components[first].size:,} effects and the model "
                f"{width:,} coefficients. Their product is limited to about {MOST_ENTRIES:,}."
            )
        for other in numbers:
            if other != first and (wider := affordable([*chosen, other])):
                chosen, found = [*chosen, other], wider
        blocks.append(([at for at in numbers if at in chosen], found))
    return blocks
