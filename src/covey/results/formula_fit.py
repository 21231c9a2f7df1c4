"""A fit that has a formula: its design, its outcome, and its parts if the data were imputed."""

import functools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd

from covey.errors import listed
from covey.families.family import Family
from covey.families.outcome import Outcome
from covey.formula.design import Design, design_from
from covey.formula.parsing import parse
from covey.formula.safety import check_safe
from covey.priors.coefficients import NormalPrior
from covey.results.describing import outcome_of
from covey.results.fit import Fit, warn_unless_converged
from covey.results.pooling import pooled, pooled_draws
from covey.results.record import Record
from covey.runtime.workers import working


class FormulaFit(Fit):
    def __init__(self, record: Record, trusted: bool = True, design: Design | None = None) -> None:
        super().__init__(record)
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
        return type(self), (self._record, self._trusted)

    @functools.cached_property
    def _design(self) -> Design:
        """A loaded fit evaluates its formula here, when it is first needed."""
        also = self._options["also"]
        formula = parse(self.formula, self._options["known_columns"], also)
        if not self._trusted:
            check_safe(formula)
        with working() as workers:
            design = design_from(formula, self._columns, workers, also)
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
            type(self)(replace(part, columns=design.columns), design=design)
            for part, design in pairs
        ]

    def _by_part(self, chosen: np.ndarray) -> Iterator[tuple[Self, np.ndarray, np.ndarray]]:
        """Each part, which of the `chosen` draws are its, and its own numbers for those."""
        if not self._record.parts:
            yield self, np.arange(len(chosen)), chosen
            return
        numbers = np.concatenate(pooled_draws(self._record.parts), axis=1)
        owners = chosen % numbers.shape[1] * self.n_imputations // numbers.shape[1]
        for owner in np.unique(owners):
            members = np.flatnonzero(owners == owner)
            yield self._parts[owner], members, numbers.ravel()[chosen[members]]

    def _continued(self, records: list[Record]) -> Self:
        """The fit whose parts are now these."""
        fit = type(self)(pooled(records, self._columns), self._trusted, self._design)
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
        others = [name for name in self._design.also if name != self._options.get("id")]
        return [*self._design.formula.columns(response=False), *others]

    @property
    def _prior(self) -> NormalPrior:
        arrays = self._record.arrays
        return NormalPrior(arrays["prior_mean"], arrays["prior_root"], self._options["prior"])

    def _facts(self) -> list[tuple[str, str]]:
        rows = f"{self.n_rows:,} used"
        if self.n_dropped:
            rows += f", {self.n_dropped:,} dropped for missing values"
        if self.n_imputations > 1:
            rows += f", in each of {self.n_imputations} imputed tables"
        facts = [("Formula", " ".join(self.formula.split())), ("Rows", rows)]
        if self.family.name == "binomial":
            facts.append(("Success", self._options["success"]))
        return [*facts, ("Priors", f"coefficients {self._options['prior']}")]

    def _check_ratios(self) -> None:
        if self.family.link not in ("logit", "log"):
            raise ValueError(f"Coefficients of the {self.family.link} link are not log ratios.")
