"""A regression with its draws: the linear predictor at any rows, as the sum of its terms."""

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from covey.formula.table import Columns
from covey.linalg.design_matrix import Positions
from covey.linalg.repeats import Repeats, repeats_in
from covey.results.pooling import across_tables
from covey.runtime.workers import Workers, slices
from covey.storage.record import Record
from covey.terms.regression import Regression
from covey.terms.term import ByBlock, Rows, Term


@dataclass(frozen=True)
class Posterior:
    """Imputed tables each have one of their own in `parts`; `terms` are then the first's."""

    model: Regression
    record: Record
    terms: list[Term]
    index: pd.Index
    parts: list["Posterior"] = field(default_factory=list)

    @property
    def tables(self) -> list["Posterior"]:
        return self.parts or [self]

    @property
    def columns(self) -> list[str]:
        """Those that new rows must have."""
        return list(dict.fromkeys(name for term in self.terms for name in term.columns))

    @property
    def order(self) -> int:
        return max(term.order for term in self.terms)

    @functools.cached_property
    def usual_draws(self) -> np.ndarray:
        """Those that predictions are made from: all, or evenly spaced ones if each is dear."""
        iterations, chains, _ = self.record.draws.shape
        if not (per_ess := max(term.draws_per_ess or 0 for term in self.terms)):
            return np.arange(iterations * chains)
        wanted = per_ess * max(self.record.convergence.ess, 400) // chains
        spaced = np.linspace(0, iterations - 1, np.clip(wanted, 10, max(iterations, 10)))
        return (np.unique(spaced.astype(int))[:, None] * chains + np.arange(chains)).ravel()

    @property
    def efficiency(self) -> float:
        """The effective draws in each draw."""
        drawn = self.record.iterations * self.record.draws.shape[1]
        share = np.median(self.record.convergence.diagnostics.ess) / drawn
        return float(np.clip(np.nan_to_num(share, nan=1), 0.05, 1))

    @property
    def fitted_rows(self) -> Rows:
        """Of the first imputed table, if there are several."""
        design, trials = self.tables[0].model.design, self.tables[0].model.outcome.trials
        columns = Columns(design.columns.values, self.index)
        given = columns, design.rows_at, design.repeats, design.offset, trials
        return Rows(*given, is_fitted=True, components=design.components)

    @property
    def is_of_design(self) -> bool:
        return all(term.is_of_design for term in self.terms)

    @property
    def is_by_group(self) -> bool:
        return any(term.is_by_group for term in self.terms)

    def by_row(
        self,
        rows: Rows,
        summarise: Callable[[Positions], np.ndarray],
        keys: Sequence[np.ndarray | None],
        stage: str,
        workers: Workers,
    ) -> np.ndarray:
        """A row of results for each of `rows`. Those alike in design and `keys` are done once."""
        repeats = self.repeats(rows, keys)
        count, found = len(repeats.chosen if repeats else rows.columns), []
        blocks = self.blocks(count, len(self.usual_draws))
        pieces: Sequence[Positions] = [repeats.chosen[b] for b in blocks] if repeats else blocks
        for block, values in zip(blocks, workers.map(summarise, pieces), strict=True):
            found.append(values)
            workers.progress.update(stage, block.stop / count)
        return np.concatenate(found)[repeats.places if repeats else slice(None)]

    def repeats(self, rows: Rows, keys: Sequence[np.ndarray | None] = ()) -> Repeats | None:
        """Of rows that have one linear predictor, and are alike in `keys`."""
        if not (rows.repeats and self.is_of_design) or (self.parts and rows.is_fitted):
            return None
        keys = [rows.offset, *keys, *(key for term in self.terms for key in term.keys(rows))]
        others = [key for key in keys if key is not None]
        return (
            repeats_in([rows.repeats.places, *others], len(rows.columns))
            if others
            else rows.repeats
        )

    def blocks(self, rows: int, draws: int) -> list[slice]:
        values = max(term.values_per_block for term in self.terms)
        return slices(rows, max(1, values // max(draws, len(self.model.design.names))))

    def extras(self, chosen: np.ndarray) -> list[np.ndarray]:
        """The family's own parameters, each with a row for each draw."""
        names = self.model.outcome.family.parameter_names
        return [self.record.of(name)[chosen, None] for name in names]

    def predictor(
        self, rows: Rows, chosen: np.ndarray, rng: np.random.Generator | None = None
    ) -> ByBlock:
        return self._sum(rows, chosen, lambda term, at, own: term.effect(at, own, rng))

    def expected(self, rows: Rows, chosen: np.ndarray, rng: np.random.Generator) -> ByBlock:
        """The predictor of the expected outcome, drawn jointly over the rows."""
        return self._sum(rows, chosen, lambda term, at, own: term.expected(at, own, rng))

    def _sum(
        self, rows: Rows, chosen: np.ndarray, effect: Callable[..., ByBlock | None]
    ) -> ByBlock:
        def of_table(number: int, own: np.ndarray) -> ByBlock:
            table = self.tables[number]
            at = table.fitted_rows if rows.is_fitted else rows
            return summed([effect(term, at, own) for term in table.terms if len(at.columns)])

        return across_tables(self.record, chosen, of_table)


def summed(effects: Sequence[ByBlock | None]) -> ByBlock:
    return lambda block: functools.reduce(operator.add, (f(block) for f in effects if f))
