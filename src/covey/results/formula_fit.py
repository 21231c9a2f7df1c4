"""A fit of a formula: its model, built again after loading, and its part of the printout."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from covey.errors import listed
from covey.families.registry import FAMILIES
from covey.formula.design import Design, design_from, other_columns
from covey.formula.evaluation import Evaluator
from covey.formula.parsing import parse
from covey.formula.safety import check_safe
from covey.results.fit import Fit
from covey.results.pooling import tables_of
from covey.results.posterior import Posterior
from covey.results.report import count
from covey.results.tables import interval_values, share_between
from covey.runtime.workers import Runtime, working
from covey.storage.record import Record, State
from covey.terms.fixed import Fixed
from covey.terms.regression import Regression
from covey.terms.term import Term


class FormulaFit(Fit[State]):
    """The posterior of a regression."""

    def __init__(
        self,
        record: Record[State],
        runtime: Runtime,
        trusted: bool = True,
        model: Regression | None = None,
    ) -> None:
        super().__init__(record, runtime, trusted)
        assert record.specification is not None
        self._specification = given = record.specification
        self._coefficient_names = record.names[: given.coefficients]
        #: The formula, as text.
        self.formula = given.formula
        #: The `Family`, with its link.
        self.family = FAMILIES[given.family](given.link)
        self._signed = len(record.names) if self.family.has_cuts else given.coefficients
        self._may_lack_mean = [own.name for own in self.family.parameters if own.may_lack_mean]
        #: The number of imputed tables that are pooled, or 1.
        self.n_imputations = len(record.tables)
        #: The number of rows used, in each table if there are several.
        self.n_rows = len(given.columns) // self.n_imputations
        #: The number of rows dropped for missing values.
        self.n_dropped = given.n_dropped
        if model is not None:
            self._model = model

    def _own_terms(self, model: Regression, record: Record[State]) -> list[Term]:
        """For one table, what the model adds to the formula's coefficients."""
        return []

    @functools.cached_property
    def _model(self) -> Regression:
        """A loaded fit evaluates its formula here, when it is first needed."""
        given = self._specification
        others = other_columns(given.extra_columns, given.weighting)
        formula = parse(self.formula, given.known_columns, others, self._computed)
        if not self._trusted:
            check_safe(formula)
        with working(self._runtime.threads) as workers:
            evaluate = Evaluator(given.columns, given.transforms, teaches=True)
            design = design_from(formula, evaluate, workers, given.extra_columns)
        self._check_design(design)
        design = replace(design, imputations=self.n_imputations, weighting=given.weighting)
        return Regression(design, design.outcome(self.family), given.prior, given.prior_only)

    @property
    def _computed(self) -> Sequence[str]:
        """As the sampler's."""
        return ()

    def _check_design(self, design: Design) -> None:
        if design.names[self.family.has_cuts :] != self._coefficient_names:
            raise ValueError(f"The formula now gives other coefficients: {listed(design.names)}.")

    @functools.cached_property
    def _posterior(self) -> Posterior:
        return self._posterior_of(self._record, self._own_terms)

    def _posterior_of(self, whole: Record, own_terms: Callable[..., list[Term]]) -> Posterior:
        pairs = zip(self._tables, whole.tables, strict=True)
        tables = [self._table_of(model, record, own_terms) for model, record in pairs]
        if len(tables) == 1:
            return tables[0]
        return replace(tables[0], model=self._model, record=whole, parts=tables)

    def _table_of(
        self, model: Regression, record: Record, own_terms: Callable[..., list[Term]] | None = None
    ) -> Posterior:
        columns = self._model.design.formula.columns(response=False, groups=False)
        coefficients = record.flat[:, : len(self._coefficient_names)]
        if self.family.has_cuts:  # They have taken the intercept in.
            coefficients = np.pad(coefficients, ((0, 0), (1, 0)))
        terms = [Fixed(columns, coefficients), *(own_terms or self._own_terms)(model, record)]
        return Posterior(model, record, terms, self._index)

    @functools.cached_property
    def _tables(self) -> list[Regression]:
        return self._model.parts()

    @property
    def _index(self) -> pd.Index:
        return self._specification.columns.used_index[: self.n_rows]

    def _printed_table(self) -> pd.DataFrame:
        """People read the sd, so it stands under its square."""
        table, record = self.summary(), self._record
        for own in (own for own in self.family.parameters if own.power == 2):
            row, at = (
                table.loc[[own.name]].rename({own.name: own.scale}),
                record.names.index(own.name),
            )
            with working(1):
                logs = np.log(record.flat[:, [at]]) / 2
                values = interval_values(logs, 0.95, tables_of(record), np.exp)
            row[["mean", "sd", "q2.5", "q97.5"]], row["q50"] = values, row["q50"] ** 0.5
            table = pd.concat([table[: at + 1], row, table[at + 1 :]])
        return table

    def _check_ratios(self) -> None:
        if not self.family.link_function.gives_ratios:
            raise ValueError(f"Coefficients of the {self.family.link} link are not log ratios.")

    def _facts(self, other_priors: Sequence[str] = ()) -> list[tuple[str, str]]:
        given, rows = self._specification, f"{self.n_rows:,} used"
        if self.n_dropped:
            rows += f", {self.n_dropped:,} dropped for missing values"
        if given.n_unexposed:
            rows += f", {given.n_unexposed:,} left out for having no exposure and no events"
        if given.n_weightless:
            rows += f", {given.n_weightless:,} left out for a weight of 0"
        if self.n_imputations > 1:
            rows += f", in each of {self.n_imputations} imputed tables"
        facts = [("Formula", " ".join(self.formula.split())), ("Rows", rows)]
        if weighting := given.weighting:
            facts.append(("Weights", weighting.description(given.columns, self.n_imputations)))
        if given.success:
            facts.append(("Success", given.success))
        first, *others = filter(None, [*given.prior.description.split("\n"), *other_priors])
        return [*facts, ("Priors", first), *(("", line) for line in others)]

    def _remarks(self) -> list[str]:
        remarks, aliased = super()._remarks(), self._specification.aliased
        if self._specification.prior_only:
            return [
                "These draws are from the prior alone, so they say nothing of the data.",
                *remarks,
            ]
        if (weighting := self._specification.weighting) and weighting.is_survey:
            remarks.append(
                "This is a pseudo-posterior. It allows for unequal weights, but not for strata or "
                "clusters, which need terms of their own."
            )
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
        if (tables := tables_of(self._record)) is not None:
            with working(1):
                shares = share_between(self._record.flat[:, : self._signed], tables)
            remarks.append(
                f"Intervals allow for there being only {self.n_imputations} imputations, by Rubin's"
                f" rules. Up to {shares.max():.0%} of a coefficient's variance is between tables."
            )
        return remarks
