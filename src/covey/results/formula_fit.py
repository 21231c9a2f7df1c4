"""A fit that has a formula: its design, its outcome, and its parts if the data were imputed."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd

from covey.errors import listed
from covey.families.family import Family
from covey.families.outcome import Outcome
from covey.formula.design import Design, design_from
from covey.formula.evaluation import Evaluator
from covey.formula.parsing import parse
from covey.formula.safety import check_safe
from covey.priors.coefficients import NormalPrior
from covey.results.describing import outcome_of
from covey.results.fit import Fit, warn_unless_converged
from covey.results.pooling import pooled, pooled_draws
from covey.results.report import count
from covey.results.tables import share_between
from covey.runtime.workers import Runtime, Workers, working
from covey.storage.record import Record


class FormulaFit(Fit):
    def __init__(
        self, record: Record, runtime: Runtime, trusted: bool = True, design: Design | None = None
    ) -> None:
        super().__init__(record, runtime)
        assert record.columns is not None
        self._columns, self._trusted = record.columns, trusted
        self.formula: str = self._options["formula"]
        self.family = Family(self._options["family"], self._options["link"])
        self.n_imputations = max(len(record.parts), 1)
        self.n_rows, self.n_dropped = (
            len(self._columns) // self.n_imputations,
            self._options["n_dropped"],
        )
        if design is not None:
            self._design = design

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._record, self._runtime, self._trusted)

    @functools.cached_property
    def _design(self) -> Design:
        """A loaded fit evaluates its formula here, when it is first needed."""
        extra_columns = self._options["also"]
        formula = parse(self.formula, self._options["known_columns"], extra_columns)
        if not self._trusted:
            check_safe(formula)
        with working(self._runtime.threads) as workers:
            evaluate = Evaluator(self._columns, self._record.transforms, teaches=True)
            design = design_from(formula, evaluate, workers, extra_columns)
        if design.names != self._coefficient_names:
            raise ValueError(f"The formula now gives other coefficients: {listed(design.names)}.")
        return replace(design, imputations=self.n_imputations)

    @functools.cached_property
    def _parts(self) -> list[Self]:
        """The fit of each imputed table; or just this one."""
        if not self._record.parts:
            return [self]
        pairs = zip(self._record.parts, self._design.parts(), strict=True)
        return [
            type(self)(replace(part, columns=design.columns), self._runtime, design=design)
            for part, design in pairs
        ]

    def _by_part(self, chosen: np.ndarray) -> Iterator[tuple[Self, np.ndarray, np.ndarray]]:
        """Each part, which of the `chosen` draws are its, and its own numbers for those."""
        if (owners := self._tables_of(chosen)) is None:
            yield self, np.arange(len(chosen)), chosen
            return
        numbers = np.concatenate(pooled_draws(self._record.parts), axis=1)
        for owner in np.unique(owners):
            members = np.flatnonzero(owners == owner)
            yield self._parts[owner], members, numbers.ravel()[chosen[members]]

    @property
    def _order(self) -> int:
        """Of the largest matrix that the model decomposes."""
        return self._options["coefficients"]

    def _continued(
        self, extend: Callable[[Workers], list[Record]], threads: int | None, progress: bool | None
    ) -> Self:
        """The fit whose parts are those that `extend` makes."""
        runtime, design = self._runtime.unless(threads, progress), self._design
        with runtime.working() as workers:
            records = workers.interruptibly(self._order, lambda: extend(workers))
        fit = type(self)(pooled(records, design), runtime, self._trusted, design)
        warn_unless_converged(fit, move=self._options.get("asked_move", "auto"))
        return fit

    @functools.cached_property
    def _outcome(self) -> Outcome:
        """Of the first imputed table, if there are several."""
        return outcome_of(self._design.parts()[0], self.family)

    @property
    def _index(self) -> pd.Index:
        return self._columns.used_index[: self.n_rows]

    @property
    def _predictors(self) -> list[str]:
        """The columns that new rows must have. A cluster's id is not one of them."""
        others = [name for name in self._design.extra_columns if name != self._options.get("id")]
        return [*self._design.formula.columns(response=False), *others]

    @property
    def _prior(self) -> NormalPrior:
        arrays = self._record.arrays
        return NormalPrior(arrays["prior_mean"], arrays["prior_root"], self._options["prior"])

    def _facts(self) -> list[tuple[str, str]]:
        rows = f"{self.n_rows:,} used"
        if self.n_dropped:
            rows += f", {self.n_dropped:,} dropped for missing values"
        if unexposed := self._options["n_unexposed"]:
            rows += f", {unexposed:,} left out for having no exposure and no events"
        if self.n_imputations > 1:
            rows += f", in each of {self.n_imputations} imputed tables"
        facts = [("Formula", " ".join(self.formula.split())), ("Rows", rows)]
        if self.family.name == "binomial":
            facts.append(("Success", self._options["success"]))
        return [*facts, ("Priors", f"coefficients {self._options['prior']}")]

    def _remarks(self) -> list[str]:
        remarks, aliased = super()._remarks(), self._options["aliased"]
        if aliased and len(self._coefficient_names) > self.n_rows:
            remarks.append(
                f"{count(len(aliased), 'coefficient')} more than the data can identify are aliased "
                "with the others, so the estimates lean on the prior."
            )
        elif aliased:
            remarks.append(
                f"The data cannot identify every coefficient: {listed(aliased, 4)} "
                f"{'is' if len(aliased) == 1 else 'are'} aliased with earlier ones, by collinear "
                "columns or an empty cell. Only the prior tells those apart."
            )
        if (tables := self._tables_of(np.arange(len(self._flat)))) is not None:
            with working(1):
                share = share_between(self._flat[:, : len(self._coefficient_names)], tables).max()
            remarks.append(
                f"Intervals allow for there being only {self.n_imputations} imputations, by "
                f"Rubin's rules. Up to {share:.0%} of a coefficient's variance is between tables."
            )
        return remarks

    def _check_ratios(self) -> None:
        if self.family.link not in ("logit", "log"):
            raise ValueError(f"Coefficients of the {self.family.link} link are not log ratios.")
