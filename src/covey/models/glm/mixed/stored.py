"""Reading a mixed model's record: where each component's draws are, and whether they are whole."""

import itertools
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from covey.formula.design import Design
from covey.models.glm.mixed.state import MixedState, Outline
from covey.results.pooling import across_tables, pooled
from covey.storage.record import Record


def outlined(record: Record[MixedState], design: Design) -> Record[MixedState]:
    state = replace(record.state, outlines=[*map(Outline.of, design.components)])
    return replace(record, state=state, parts=[outlined(part, design) for part in record.parts])


def effect_columns(state: MixedState) -> list[np.ndarray]:
    """For each component, (levels, a level's effects) of positions among the effects."""
    ends = itertools.accumulate(own.size for own in state.outlines)
    return [
        np.arange(end - own.size, end).reshape(own.levels, -1)
        for own, end in zip(state.outlines, ends, strict=True)
    ]


def flat_effects(record: Record[MixedState]) -> np.ndarray:
    return record.state.effects.reshape(-1, record.state.effects.shape[2])


def is_thinned(record: Record[MixedState]) -> bool:
    return any(len(table.state.kept) < len(table.draws) for table in record.tables)


def with_effects(record: Record[MixedState]) -> Record[MixedState]:
    """Only the draws whose effects were kept."""
    if not is_thinned(record):
        return record
    assert record.specification is not None
    tables = [replace(table, draws=table.draws[table.state.kept]) for table in record.tables]
    return pooled(tables, record.specification)


def effects_of(record: Record[MixedState]) -> Callable[[np.ndarray], np.ndarray]:
    """From positions among the effects to their value in each draw of a record `with_effects`."""

    def of_table(number: int, own: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        flat = flat_effects(record.tables[number])
        return lambda columns: flat[np.ix_(own, columns)]

    return across_tables(record, np.arange(len(record.flat)), of_table)


def check_whole(record: Record[MixedState]) -> None:
    """A file could hold anything."""
    outlines = record.state.outlines
    widths = [own.width for own in outlines]
    for table in record.tables:
        effects, kept = table.state.effects, table.state.kept
        shape = len(kept), table.draws.shape[1], sum(own.size for own in outlines)
        if table.state.outlines != outlines or effects.shape != shape or not effects.size:
            raise ValueError("its effects do not match its group terms and smooths")
        # Extending hands these to compiled loops, which trust their sizes.
        priors = [len(own.centres) for own in table.state.component_priors]
        if table.state.last.shape != (shape[1], len(table.names) + shape[2]) or priors != widths:
            raise ValueError("its effects do not match its last draws or its priors")
        is_rising = kept.ndim == 1 and kept.dtype.kind in "iu" and (kept[1:] > kept[:-1]).all()
        if not (is_rising and kept[0] >= 0 and kept[-1] < len(table.draws)):
            raise ValueError("its effects are not of its draws' iterations")
