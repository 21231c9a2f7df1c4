"""The expected outcome, averaged over rows within each draw, when one column is changed."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import pandas as pd

from covey.compiled.simd import WIDTH
from covey.compiled.summaries import mapping_loop, totals_loop
from covey.families.links import bounded_exp
from covey.formula.columns import Column, as_variable
from covey.formula.counterfactuals import Predictor
from covey.formula.new_rows import coded
from covey.formula.table import Columns
from covey.linalg.repeats import repeats_in
from covey.results.posterior import Posterior, summed
from covey.results.rows import as_rows, free_directions, undetermined
from covey.runtime.workers import Workers
from covey.terms.term import ByBlock, Rows, Term

# h is drawn to a tolerance, in which a slope over fewer of the usual steps would be lost.
_KERNEL_STEPS = 32


@dataclass(frozen=True)
class People:
    """The rows to average over, with their weights and the numbers of their groups."""

    rows: Rows
    weights: np.ndarray
    groups: np.ndarray
    group_count: int

    def merged(self, names: list[str]) -> "People":
        """With one row for all that agree in these columns. Only their `columns` then hold."""
        columns = self.rows.columns
        keys = [_key(columns.values[name]) for name in names]
        if (repeats := repeats_in([self.groups, *keys], len(columns))) is None:
            return self
        rows = replace(self.rows, columns=columns.subset(repeats.chosen))
        return People(
            rows, repeats.sums(self.weights), self.groups[repeats.chosen], self.group_count
        )


class Averages:
    """For some draws of one table. Results are (draws, groups, values, outcomes).

    There is one outcome, or one for each of an ordinal fit's levels. `whole` has all the tables.
    For `differences` alone, under the identity link, an h that stays as it is need not be drawn.
    """

    def __init__(
        self,
        whole: Posterior,
        table: Posterior,
        people: People,
        chosen: np.ndarray,
        differences: bool,
        rng: np.random.Generator,
        workers: Workers,
    ) -> None:
        self._whole, self._table, self._rng, self._workers = whole, table, rng, workers
        self._people = people.merged(table.columns) if table.is_of_design else people
        self._count, self._chosen = (
            len(chosen),
            np.resize(chosen, len(chosen) + -len(chosen) % WIDTH),
        )
        self._family = table.model.outcome.family
        self._of_design = [term for term in table.terms if term.is_of_design]
        self._kernels = [term for term in table.terms if not term.is_of_design]
        self._h_cancels = differences and self._family.link_function.keeps_units
        self._is_determined = not free_directions(whole).size
        # Told of the share of a pass over the rows that has just been made.
        self.report: Callable[[float], None] = lambda share: None

    def at(self, predictor: Predictor, values: Column) -> np.ndarray:
        """With every row at each of the values."""
        columns = self._people.rows.columns
        every = (values[np.full(len(columns), at)] for at in range(len(values)))
        if predictor.is_additive and self._is_determined and not self._is_in_kernel(predictor):
            eta = self._with_kernels(predictor.set_to(columns, next(every)))
            return self._means(eta, self._shifts(predictor, values))
        return np.concatenate([self._means(eta) for eta in self._changed(predictor, every)], axis=2)

    def slope(self, predictor: Predictor) -> tuple[np.ndarray, np.ndarray]:
        """And the average itself."""
        name, is_in_kernel = predictor.name, self._is_in_kernel(predictor)
        step = cast(float, predictor.step) * (_KERNEL_STEPS if is_in_kernel else 1)
        if predictor.is_linear and not is_in_kernel:
            ends = np.array([0, step := step * 2**13])
            coefficient = self._shifts(predictor, ends)[1, : self._count] / step
            mean, growth = self._as_observed
            return growth * coefficient[:, None, None, None], mean
        values = as_variable(name, self._people.rows.columns.values[name])
        if is_in_kernel:
            mean, moved = map(self._means, self._changed(predictor, iter([values, values + step])))
        else:
            mean = self._as_observed[0]
            (moved,) = map(self._means, self._changed(predictor, iter([values + step])))
        return (moved - mean) / step, mean

    def undetermined(self, predictor: Predictor, values: Column) -> np.ndarray:
        """(groups, values): whether the data say nothing of some row, were it at that value."""
        people = self._people
        found = np.zeros((people.group_count, len(values)), dtype=bool)
        for at in range(0 if self._is_determined else len(values)):
            columns = predictor.set_to(people.rows.columns, values[np.full(len(people.groups), at)])
            outside = undetermined(self._whole, self._coded(columns)) & (people.weights > 0)
            found[people.groups[outside], at] = True
        return found

    @functools.cached_property
    def _as_observed(self) -> tuple[np.ndarray, np.ndarray]:
        """The average, and its slope in a shift of every row's predictor."""
        eta, link = self._with_kernels(self._people.rows.columns), self._family.link_function
        step = 1e-6 * (1 if link.unit else np.abs(eta(slice(0, 1))).mean() or 1)
        shifts = np.outer([0, step], np.ones(len(self._chosen)))
        mean, moved = np.split(self._means(eta, shifts), 2, axis=2)
        return mean, (moved - mean) / step

    @functools.cached_property
    def _observed_kernels(self) -> list[ByBlock | None]:
        return [] if self._h_cancels else self._effects(self._kernels, self._people.rows)

    def _is_in_kernel(self, predictor: Predictor) -> bool:
        return any(predictor.name in term.columns for term in self._kernels)

    def _effects(self, terms: list[Term], rows: Rows) -> list[ByBlock | None]:
        return [term.expected(rows, self._chosen, self._rng) for term in terms]

    def _coded(self, columns: Columns) -> Rows:
        options = False, self._family.is_discrete, self._table.is_by_group
        return as_rows(coded(self._whole.model.design, columns, *options))

    def _with_kernels(
        self, columns: Columns, kernels: list[ByBlock | None] | None = None
    ) -> ByBlock:
        own = self._effects(self._of_design, self._coded(columns))
        return summed([*own, *(self._observed_kernels if kernels is None else kernels)])

    def _changed(self, predictor: Predictor, values: Iterator[Column]) -> Iterator[ByBlock]:
        """The linear predictor with the column replaced by each of `values`."""
        rows = self._people.rows
        each = (predictor.set_to(rows.columns, own) for own in values)
        if not self._is_in_kernel(predictor):
            yield from map(self._with_kernels, each)
            return
        # h must be one function at all the values, so they are drawn together.
        tables, count = list(each), len(rows.columns)
        stacked = rows.columns.subset(np.tile(np.arange(count), len(tables)))
        column = np.concatenate([np.asarray(own.values[predictor.name]) for own in tables])
        together = replace(rows, columns=predictor.set_to(stacked, column), is_fitted=False)
        h = summed(self._effects(self._kernels, together))
        for number, columns in enumerate(tables):
            yield self._with_kernels(columns, [functools.partial(_from, h, number * count)])

    def _shifts(self, predictor: Predictor, values: Column) -> np.ndarray:
        """(values, draws): what an additive predictor adds at each, beyond its first."""
        one = self._table.model.design.columns.subset(np.zeros(len(values), dtype=np.intp))
        rows = self._coded(predictor.set_to(one, values))
        eta = summed(self._effects(self._of_design, rows))(slice(0, len(values))).T
        return eta - eta[0]

    def _means(self, eta: ByBlock, shifts: np.ndarray | None = None) -> np.ndarray:
        link, none = self._family.link_function, np.zeros((1, len(self._chosen)))
        shifts = none if shifts is None else shifts
        if (
            self._family.has_cuts
        ):  # A level is passed where eta less its cut, with noise, is over 0.
            cuts = np.hstack(self._table.extras(self._chosen)).T
            above = self._average(eta, (shifts[:, None] - cuts).reshape(-1, len(self._chosen)))
            above = above.reshape(len(above), len(shifts), len(cuts), -1)
            means = -np.diff(above, axis=2, prepend=1, append=0)
        elif link.is_collapsible:
            means = link.inverse(link.predictor(self._average(eta, none)) + shifts)[:, :, None]
        else:
            means = self._average(eta, shifts)[:, :, None]
        return np.moveaxis(means[..., : self._count], -1, 0)

    def _average(self, eta: ByBlock, shifts: np.ndarray) -> np.ndarray:
        """(groups, shifts, draws)."""
        people, link, rows = self._people, self._family.link_function, len(self._people.groups)
        by_exps = link.of_exp is not None and len(shifts) > 1 and bool(np.abs(shifts).max() < 100)
        loop = totals_loop(link.of_exp if by_exps else link.compiled, by_exps)
        shifts = np.ascontiguousarray(np.exp(shifts) if by_exps else shifts)

        def of_block(block: slice) -> tuple[np.ndarray, np.ndarray]:
            groups, places = np.unique(people.groups[block], return_inverse=True)
            out, values = (
                np.zeros((len(groups), *shifts.shape)),
                np.require(eta(block).T, float, ["C", "W"]),
            )
            if by_exps:
                mapping_loop(bounded_exp)(values.ravel(), values.ravel())
            loop(values, people.weights[block], places, shifts, out)
            return groups, out

        totals = np.zeros((people.group_count, *shifts.shape))
        blocks = self._table.blocks(rows, len(self._chosen))
        for block, (groups, out) in zip(blocks, self._workers.map(of_block, blocks), strict=True):
            totals[groups] += out
            self.report(block.stop / rows)
        return totals / np.bincount(people.groups, people.weights, len(totals))[:, None, None]


def _from(values: ByBlock, first: int, block: slice) -> np.ndarray:
    return values(slice(first + block.start, first + block.stop))


def _key(column: Column) -> np.ndarray:
    if isinstance(column, pd.Categorical):
        return column.codes
    is_plain = isinstance(column, np.ndarray) and (
        column.dtype == float or column.dtype.kind in "biu"
    )
    return column if is_plain else pd.factorize(column)[0]
