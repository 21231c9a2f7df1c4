"""Finds the rows of some columns that repeat each other exactly."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from covey.runtime.workers import slices

# Fewer rows than this, or a larger share of distinct ones, would not repay the bookkeeping.
LEAST_ROWS, _MOST_DISTINCT = 256, 0.75
_MIXER, _HALF = np.uint64(0x9E3779B97F4A7C15), np.uint64(32)


class Repeats(NamedTuple):
    """`chosen` has one row of each distinct kind, and `places` has each row's place among those.

    Any `weights` of the rows hold for their sums and means.
    """

    chosen: np.ndarray
    places: np.ndarray
    weights: np.ndarray | None = None

    def sums(self, values: np.ndarray | None = None) -> np.ndarray:
        """For each distinct row; by default, of ones."""
        if self.weights is not None:
            values = self.weights if values is None else self.weights * values
        return np.bincount(self.places, values, len(self.chosen)).astype(float, copy=False)

    def means(self, values: np.ndarray) -> np.ndarray:
        """Summed about one of each kind's own values, so that a far origin costs no accuracy."""
        one_each = values[self.chosen]
        return one_each + self.sums(values - one_each[self.places]) / self.sums()


def repeats_in(columns: Sequence[np.ndarray], rows: int) -> Repeats | None:
    """None if there are few."""
    if rows < LEAST_ROWS:
        return None
    if rows > 5000:
        # Were each row to have one twin, a sample of this size would hold about 100 pairs.
        sample = np.sort(np.random.default_rng(0).integers(rows, size=math.isqrt(200 * rows)))
        sample = sample[np.diff(sample, prepend=-1) > 0]
        if _numbered([column[sample] for column in columns], len(sample), len(sample) - 20) is None:
            return None
    places = _numbered(columns, rows, _MOST_DISTINCT * rows)
    if places is None:
        return None
    chosen = np.empty(places.max() + 1, dtype=np.intp)
    chosen[places] = np.arange(rows)
    # Two kinds of row all but never share a hash, but that must not make them one.
    is_exact = all(np.array_equal(column[chosen].take(places), column) for column in columns)
    return Repeats(chosen, places) if is_exact else None


def _numbered(columns: Sequence[np.ndarray], rows: int, most: float) -> np.ndarray | None:
    """Each row's kind by a hash of its values, or None if there are over `most` kinds."""
    hashes = np.zeros(rows, dtype=np.uint64)
    for block in slices(rows, 2**14):
        own = hashes[block]
        for column in columns:
            part = column[block]
            own ^= part.view(np.uint64) if part.dtype == float else part.astype(np.uint64)
            own *= _MIXER
            own ^= own >> _HALF
    places, kinds = pd.factorize(hashes)
    return places if len(kinds) <= most else None
