"""The effects of a group term's levels, or of a smooth's basis."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from covey.formula.components import Component
from covey.linalg.design_matrix import Positions
from covey.runtime.seeds import generator
from covey.runtime.workers import slices
from covey.terms.term import ByBlock, Rows, Term

# So many draws are turned on their side at a time, which keeps that work in cache.
_DRAWS_PER_TURN = 64


@dataclass(frozen=True)
class Population:
    """Where an unseen level's effects come from. `sds` and `cors` have a row for each draw.

    `stream` is a seed and a purpose, for predictions, which take no seed of their own.
    """

    sds: np.ndarray
    cors: np.ndarray
    stream: tuple[int, ...]

    def roots(self, chosen: np.ndarray) -> np.ndarray:
        """(effects, normals, draws): each draw's matrix times its transpose is its covariance."""
        sds = self.sds[chosen]
        width = sds.shape[1]
        roots = np.tile(np.eye(width), (len(sds), 1, 1))
        if self.cors.size:
            first, second = np.triu_indices(width, 1)
            roots[:, second, first] = self.cors[chosen]
            # A slope far from its origin has a correlation so near 1 that Cholesky could fail.
            values, vectors = np.linalg.eigh(roots, "L")
            roots = vectors * np.sqrt(values.clip(0))[:, None] @ vectors.transpose(0, 2, 1)
        return np.ascontiguousarray((sds[:, :, None] * roots).transpose(1, 2, 0))


class Effects(Term):
    """Of the design's component `number`: `draws` is (draws, levels, a level's effects).

    With no `population`, an unseen level is an error.
    """

    is_of_design = True

    def __init__(
        self,
        number: int,
        draws: np.ndarray,
        group_columns: Sequence[str] | None,
        population: Population | None = None,
    ) -> None:
        self._number, self._draws, self._population = number, draws, population
        self.columns, self.is_by_group = group_columns or (), group_columns is not None

    def keys(self, rows: Rows) -> list[np.ndarray]:
        component = self._component(rows)
        return [component.codes, *component.values.T]

    def effect(self, rows: Rows, chosen: np.ndarray, rng: np.random.Generator | None) -> ByBlock:
        component, fitted = self._component(rows), self._draws.shape[1]
        codes, values = component.codes, component.values
        if not self.is_by_group:
            basis = np.ascontiguousarray(self._draws[chosen, 0].T, dtype=float)
            return lambda block: (values[block] @ basis).T
        is_unseen = codes >= fitted
        of_unseen = self._unseen(rows, chosen, rng) if is_unseen.any() else None
        used, places = np.unique(np.where(is_unseen, 0, codes), return_inverse=True)
        table = self._by_level(used, chosen)

        def of_block(block: Positions) -> np.ndarray:
            eta = _summed(table, places[block], values[block])
            if of_unseen and (unseen := is_unseen[block]).any():
                levels, own = np.unique(codes[block][unseen], return_inverse=True)
                drawn = np.stack([*map(of_unseen, component.levels[levels].tolist())], axis=1)
                eta[unseen] = _summed(drawn, own, values[block][unseen])
            return eta.T

        return of_block

    def _component(self, rows: Rows) -> Component:
        return cast(Component, rows.components[self._number])

    def _by_level(self, levels: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        """(a level's effects, levels, draws), so that a row reads runs of memory."""
        table = np.empty((self._draws.shape[2], len(levels), len(chosen)), self._draws.dtype)
        for some in slices(len(chosen), _DRAWS_PER_TURN):
            table[:, :, some] = self._draws[np.ix_(chosen[some], levels)].T
        return table

    def _unseen(
        self, rows: Rows, chosen: np.ndarray, rng: np.random.Generator | None
    ) -> Callable[[Any], np.ndarray]:
        """From a label to its (effects, draws).

        Each label seeds a stream, so its rows agree in any block, and nothing is kept.
        """
        if self._population is None:
            component = self._component(rows)
            row = int(np.argmax(component.codes >= self._draws.shape[1]))
            label = component.levels.tolist()[component.codes[row]]
            raise ValueError(
                f"{component.group} has the level {label!r} in {rows.columns.row_name(row)}, which "
                "the fit did not have. If it is a new group, pass group_effects='new'; or 'zero', "
                "to leave out every group's effects."
            )
        roots = self._population.roots(chosen)
        stream = self._population.stream if rng is None else (int(rng.integers(2**63)),)

        def of_label(label: Any) -> np.ndarray:
            key = int.from_bytes(hashlib.blake2b(repr(label).encode(), digest_size=8).digest())
            normals = generator(*stream, key).standard_normal(roots.shape[1:])
            return np.einsum("end,nd->ed", roots, normals)

        return of_label


def _summed(table: np.ndarray, places: np.ndarray, values: np.ndarray) -> np.ndarray:
    """(rows, draws), from a table like that of `_by_level` and each row's place in it."""
    total = None
    for effects, column in zip(table, values.T, strict=True):
        part = effects[places].astype(float, copy=False)
        if (column != 1).any():
            part *= column[:, None]
        total = part if total is None else np.add(total, part, out=total)
    return cast(np.ndarray, total)
