"""Group terms and smooths as numbers: effects that share a variance, and their rows."""

import itertools
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd

from covey.linalg.design_matrix import Positions


@dataclass(frozen=True)
class Component:
    """Each of the `levels` has an effect for each of `names`, level by level in the draws.

    A row adds `values[row] @ effects[codes[row]]` to its predictor. A level's effects have an sd
    each, and may be correlated. A smooth has one level, whose effects share an sd; its `group` is
    its label, such as "s(x)".
    """

    group: str
    kind: Literal["correlated", "independent", "smooth"]
    names: list[str]
    levels: pd.Index
    codes: np.ndarray
    values: np.ndarray

    def __getitem__(self, rows: Positions) -> "Component":
        return replace(self, codes=self.codes[rows], values=self.values[rows])

    @property
    def size(self) -> int:
        return len(self.levels) * len(self.names)

    @property
    def sd_names(self) -> list[str]:
        if self.kind == "smooth":
            return [f"sd[{self.group}]"]
        return [f"sd[{name}|{self.group}]" for name in self.names]

    @property
    def cor_names(self) -> list[str]:
        pairs = itertools.combinations(self.names if self.kind == "correlated" else [], 2)
        return [f"cor[{first},{second}|{self.group}]" for first, second in pairs]
