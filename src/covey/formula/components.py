"""Group terms and smooths as numbers: effects that share a variance, and their rows."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd

from covey.formula.limits import MOST_EFFECTS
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

    def is_by_level(self, column: np.ndarray, tables: int = 1) -> bool:
        """Whether the rows of each level share one value, in each of some stacked tables."""
        shared = np.empty(len(self.levels), column.dtype)
        for codes, own in zip(
            self.codes.reshape(tables, -1), column.reshape(tables, -1), strict=True
        ):
            shared[codes] = own
            if (shared[codes] != own).any():
                return False
        return True


def check_distinct(components: Sequence[Component]) -> None:
    """Refuses an sd that no data could inform, or tell from another; and too many effects."""
    if (effects := sum(component.size for component in components)) > MOST_EFFECTS:
        raise ValueError(
            f"The group terms would have {effects:,} effects, past the limit of {MOST_EFFECTS:,}."
        )
    groups = [component for component in components if component.kind != "smooth"]
    for component in groups:
        if len(component.levels) == 1:
            raise ValueError(
                f"{component.group} has the one level {component.levels.tolist()[0]!r} in the rows "
                "used, so the data say nothing of how its levels vary. Take that term out of the "
                "formula."
            )
        _check_slopes(component, groups)
    for first, second in itertools.combinations(components, 2):
        _check_pair(first, second)


def _check_slopes(component: Component, groups: Sequence[Component]) -> None:
    has_intercept = any(own.group == component.group and "Intercept" in own.names for own in groups)
    for name, column in zip(component.names, component.values.T, strict=True):
        if name != "Intercept" and (has_intercept or not column[0]) and not np.ptp(column):
            raise ValueError(
                f"{name} is {column[0]:g} in every row, so it has no slope to vary by "
                f"{component.group}. Take it out of that term."
            )


def _check_pair(first: Component, second: Component) -> None:
    shared = [name for name in first.names if name in second.names]
    if not shared:
        return
    if first.kind == "smooth":
        raise ValueError(f"The formula has the smooth {first.group} twice. Keep one.")
    if first.group == second.group:
        advice = "A term has an intercept unless it starts with '0 +', as in (1 | g) + (0 + x | g)."
        raise ValueError(
            f"{shared[0]} varies by {first.group} in two terms, whose sds the data cannot tell "
            f"apart. {advice if shared[0] == 'Intercept' else 'Keep it in one.'}"
        )
    if len(first.levels) == len(second.levels) and first.is_by_level(second.codes):
        raise ValueError(
            f"{first.group} and {second.group} put the rows in the same groups, so the data cannot "
            f"tell their sds of {shared[0]} apart. Keep one of them."
        )
