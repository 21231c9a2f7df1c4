"""What the fused loops need of a family, on any device: a row's likelihood, and its numbers."""

import inspect
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from covey.compiled.simd import Vector

Row = tuple[Vector, ...]


@dataclass(frozen=True)
class RowLikelihood:
    """`function(eta, first, second, *extras)` is inlined, and returns `(value, factor, *slopes)`.

    The log likelihood, up to a constant, is `value + factor_sign * log(factor)`: factors are
    multiplied over many rows, so that one log serves them all. `slopes` are its derivatives in
    `eta` and in each of the `extras`, which are the logs of the family's parameters; a family with
    a `Dispersion` has none. The CUDA twin has the same name, in the .cu file beside the function's.

    If it `is_indexed`, there are more extras than a row takes, and its `first` says where its own
    start, counting back from the end.
    """

    function: Any
    factor_sign: float = 0.0
    extras: int = 0
    is_indexed: bool = False
    # In multiplications, about how much dearer it is than a logit's row.
    surcharge: int = 0

    @property
    def name(self) -> str:
        return self.function.__name__

    @property
    def file(self) -> Path:
        return Path(inspect.getfile(self.function))


@dataclass(frozen=True)
class PackedRows:
    """Each row's `likelihood` gets `design @ beta + shift`, `first` and `second`.

    Terms that hold no eta may be summed apart, in the fewer rows of a `normaliser`, among which
    each row has its place in `normaliser_rows`. Any `weights` multiply the rows' log likelihoods,
    and `constant` is added to their sum. The rows take so many `extras` in all.
    """

    likelihood: RowLikelihood
    shift: np.ndarray
    first: np.ndarray
    second: np.ndarray
    extras: int
    normaliser: "PackedRows | None" = None
    normaliser_rows: np.ndarray | None = None
    weights: np.ndarray | None = None
    constant: float = 0.0

    def of_block(self, rows: slice) -> tuple[np.ndarray, ...]:
        """As the loops take them. Rows with no weights leave their last array unread."""
        weights = self.first if self.weights is None else self.weights
        return self.shift[rows], self.first[rows], self.second[rows], weights[rows]

    @classmethod
    def of(
        cls, likelihood: RowLikelihood, shift: Any, first: np.ndarray, second: Any = None
    ) -> "PackedRows":
        """Numba would compile again for a read-only or strided array, as a column often is."""
        # Zeros that are never written to take no memory.
        shift = shift if np.ndim(shift) else np.zeros(len(first))
        shift, first = (np.require(values, float, ["C", "W"]) for values in (shift, first))
        return cls(likelihood, shift, first, first if second is None else second, likelihood.extras)

    def normalised(
        self, likelihood: RowLikelihood, keys: np.ndarray | None, weights: np.ndarray | None
    ) -> "PackedRows":
        """With a normaliser that has a row for each distinct key, which is its `first`."""
        places, distinct = np.zeros(len(self.shift), dtype=np.intp), np.zeros(1)
        if keys is not None:
            places, distinct = pd.factorize(keys)
        totals = np.bincount(places, weights, len(distinct)).astype(float)
        rows = replace(self.of(likelihood, 0.0, distinct), extras=self.extras, weights=totals)
        return replace(self, normaliser=rows, normaliser_rows=places)

    @property
    def extra_places(self) -> list[np.ndarray] | list[int]:
        """For each extra that a row takes, its position among them all."""
        own = range(self.likelihood.extras)
        if not self.likelihood.is_indexed:
            return list(own)
        return [self.first.astype(np.intp) + (self.extras + at) for at in own]
