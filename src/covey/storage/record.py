"""Everything that a fit is made of, as plain data. A change to a field here is a new format."""

from dataclasses import dataclass, field
from typing import Generic, TypeVar

import numpy as np

from covey.formula.evaluation import Transforms
from covey.formula.table import Columns
from covey.formula.weights import Weighting
from covey.priors.coefficients import NormalPrior
from covey.sampling.convergence import Convergence

State = TypeVar("State")


@dataclass(frozen=True)
class Specification:
    """A regression's formula, data and prior. Imputed tables have their `columns` stacked.

    `transforms` are what the formula learnt from those. `undetermined` has the directions of the
    coefficients that new rows must not reach.
    """

    formula: str
    known_columns: list[str]
    extra_columns: list[str]
    family: str
    link: str
    response: str
    success: str | None
    coefficients: int
    n_dropped: int
    n_unexposed: int
    prior: NormalPrior
    aliased: list[str]
    undetermined: np.ndarray
    columns: Columns
    transforms: Transforms
    weighting: Weighting | None
    n_weightless: int
    prior_only: bool


@dataclass(frozen=True)
class Record(Generic[State]):
    """`draws` is (kept iterations, chains, values): the last of `iterations`.

    Its first values are the parameters in `names`; a model may keep others after them, and the rest
    of what it needs in `state`. A fit of imputed tables pools its `parts`, one for each table.
    """

    draws: np.ndarray
    iterations: int
    names: list[str]
    convergence: Convergence
    seed: int
    move: str
    acceptance_rate: float
    state: State
    notes: list[str] = field(default_factory=list)
    specification: Specification | None = None
    parts: list["Record[State]"] = field(default_factory=list)

    @property
    def flat(self) -> np.ndarray:
        return self.draws.reshape(-1, self.draws.shape[2])

    @property
    def tables(self) -> list["Record[State]"]:
        """The record of each imputed table; or just this one."""
        return self.parts or [self]

    def of(self, name: str) -> np.ndarray:
        """Each draw of a parameter."""
        return self.flat[:, self.names.index(name)]
