"""Everything that a fit is made of, as plain data that can be saved."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from covey.formula.evaluation import Transforms
from covey.formula.table import Columns
from covey.sampling.convergence import Convergence


@dataclass(frozen=True)
class Record:
    """`draws` is (kept iterations, chains, values): the last of `iterations`.

    Its first values are the parameters in `names`; a model may keep others after them. `options`
    holds what JSON can, `columns` the rows and columns that the model used, and `transforms` what
    its formula learnt from them. A fit of imputed tables has
    their `columns` stacked, and pools its `parts`, one for each table.
    """

    model: str
    draws: np.ndarray
    iterations: int
    names: list[str]
    convergence: Convergence
    options: dict[str, Any]
    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    columns: Columns | None = None
    transforms: Transforms = field(default_factory=Transforms)
    parts: list["Record"] = field(default_factory=list)
