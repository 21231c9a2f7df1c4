"""A model's linear predictor is the sum of its terms' effects."""

import abc
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from covey.formula.components import Component
from covey.formula.table import Columns
from covey.linalg.design_matrix import DesignMatrix, Positions
from covey.linalg.repeats import Repeats

# For a block of rows, something's draws: (draws, rows).
ByBlock = Callable[[Any], np.ndarray]


@dataclass(frozen=True)
class Rows:
    """Rows to predict for: the fitted ones, or new ones with any arrays that were `given` besides.

    The `blank` ones get no prediction, since the data say nothing of them. `repeats` are those of
    the `matrix`. `components` match the design's, with None for a group term that was not read.
    """

    columns: Columns
    matrix: Callable[[Positions], DesignMatrix]
    repeats: Repeats | None
    offset: np.ndarray | None
    trials: np.ndarray | None
    is_fitted: bool
    given: dict[str, np.ndarray] = field(default_factory=dict)
    blank: np.ndarray = field(default_factory=lambda: np.zeros(0, dtype=int))
    components: Sequence[Component | None] = ()


class Term(abc.ABC):
    """One table's draws of a part of the linear predictor."""

    # The columns that new rows must have.
    columns: Sequence[str] = ()
    # Whether a row's effect follows from its design, offset and `keys` alone. Its blocks then share
    # no stream of random numbers.
    is_of_design = False
    # Whether new rows must say which groups they are in.
    is_by_group = False
    # What the effect costs: the order of the largest matrix that it decomposes, the values that it
    # best takes at a time, and, if each draw is dear, how many to use for each effective one.
    order: int = 0
    values_per_block: int = 2**19
    draws_per_ess: int | None = None

    def keys(self, rows: Rows) -> list[np.ndarray]:
        """Columns that tell apart rows of one design and offset."""
        return []

    @abc.abstractmethod
    def effect(
        self, rows: Rows, chosen: np.ndarray, rng: np.random.Generator | None
    ) -> ByBlock | None:
        """For the `chosen` draws; None for no effect. With `rng`, rows are simulated jointly.

        Without it, a block may be an array of rows as well as a slice.
        """

    def expected(self, rows: Rows, chosen: np.ndarray, rng: np.random.Generator) -> ByBlock | None:
        """Drawn jointly, so that contrasts of rows are right, but with no noise of a row's own."""
        return self.effect(rows, chosen, None)
