"""The effects of one group's levels: which they are, and their summary."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from covey.errors import listed, suggestion
from covey.formula.design import Design
from covey.models.glm.mixed.state import MixedState
from covey.models.glm.mixed.stored import effect_columns, effects_of
from covey.results.pooling import tables_of
from covey.results.tables import interval_table, interval_values, tail_levels
from covey.runtime.workers import Runtime, slices
from covey.storage.record import Record

_VALUES_PER_BLOCK = 2**19


@dataclass(frozen=True)
class Group:
    """All the terms of one group. `columns` is (levels, terms), of positions among the effects."""

    name: str
    levels: pd.Index
    terms: list[str]
    columns: np.ndarray

    @property
    def index(self) -> pd.MultiIndex:
        """In the order of the levels and the terms, which `unstack` keeps."""
        codes = np.indices(self.columns.shape).reshape(2, -1)
        return pd.MultiIndex([self.levels, self.terms], list(codes), names=["level", "term"])


def groups_of(design: Design, state: MixedState) -> dict[str, Group]:
    groups: dict[str, Group] = {}
    for own, columns in zip(design.components, effect_columns(state), strict=True):
        if own.kind != "smooth":
            terms = list(own.names)
            if earlier := groups.get(own.group):
                terms, columns = earlier.terms + terms, np.hstack([earlier.columns, columns])
            # A file keeps text as objects, where pandas may have a type for it.
            groups[own.group] = Group(own.group, own.levels.infer_objects(), terms, columns)
    return groups


def named(groups: dict[str, Group], name: Any) -> Group:
    if not groups:
        raise ValueError("This model has no group terms. To see a smooth, use plot('effect').")
    if name is None and len(groups) == 1:
        return next(iter(groups.values()))
    if name is None:
        raise ValueError(f"Name one of this model's groups: {listed(groups, 20)}.")
    if not isinstance(name, str) or name not in groups:
        hint = suggestion(str(name), groups)
        raise ValueError(f"{name!r} is not one of the groups, {listed(groups, 20)}.{hint}")
    return groups[name]


def summarised(
    record: Record[MixedState], group: Group, level: float, runtime: Runtime
) -> pd.DataFrame:
    tail_levels(level)
    effects, tables, columns = effects_of(record), tables_of(record), group.columns.ravel()

    def of_block(block: slice) -> np.ndarray:
        return interval_values(effects(columns[block]).astype(float, copy=False), level, tables)

    blocks = slices(len(columns), max(1, _VALUES_PER_BLOCK // len(record.flat)))
    with runtime.working() as workers:
        return interval_table(np.concatenate([*workers.map(of_block, blocks)]), group.index)
