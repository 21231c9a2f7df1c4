"""What every fit of a formula offers besides its draws: predictions, checks and their plots."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from covey.errors import LooWarning, listed, warn
from covey.families.base import Outcome
from covey.families.registry import FAMILIES
from covey.formula.design import Design, design_from, other_columns
from covey.formula.evaluation import Evaluator
from covey.formula.parsing import parse
from covey.formula.safety import check_safe
from covey.results.check_plot import check
from covey.results.effect_plot import effect
from covey.results.fit import Fit
from covey.results.loo import Loo, leave_one_out, pointwise
from covey.results.pooling import tables_of
from covey.results.posterior import Posterior
from covey.results.prediction import predict, rows_of, simulate
from covey.results.report import count
from covey.results.tables import share_between
from covey.runtime.workers import Runtime, Workers, working
from covey.storage.record import Record, State
from covey.terms.fixed import Fixed
from covey.terms.regression import Regression
from covey.terms.term import Term


class RegressionFit(Fit[State]):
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

    def predict(
        self, newdata: Any = None, scale: str = "response", *, level: float = 0.95
    ) -> pd.DataFrame:
        """The expected outcome of each row; for the binomial, the probability of a success.

        A new row with a missing value gets NaN. Under the default prior so does one that the data
        say nothing of, as in an empty cell.

        Parameters
        ----------
        newdata
            A frame or a dict of the predictors' columns. By default, the fitted rows.
        scale
            "response", or "link" for the linear predictor.
        level
            The share of the posterior between `lower` and `upper`.

        Returns
        -------
        pandas.DataFrame
            `mean`, `sd`, `lower` and `upper`, on the rows' index. An ordinal fit gives the
            probability of each level, under a further level of the index that has their labels.

        Warns
        -----
        NotEstimableWarning
            If the data do not determine some new row.

        Examples
        --------
        >>> cohort = covey.datasets.mixture(200).data
        >>> fit = covey.glm_cmcmc("case ~ age + z1", cohort, "binomial", seed=1)
        >>> list(fit.predict({"age": [30, 70], "z1": [0, 1]}))
        ['mean', 'sd', 'lower', 'upper']
        """
        rows = rows_of(self._posterior, newdata)
        return predict(self._posterior, rows, scale, level, self._runtime)

    def posterior_predict(
        self, newdata: Any = None, *, draws: int | None = None, seed: int | None = None
    ) -> np.ndarray:
        """Simulate outcomes from the posterior.

        Parameters
        ----------
        newdata
            As for `predict`, with the trials of a ``cbind`` response: for ``cbind(y, n - y)``, the
            column `n`.
        draws
            How many sets of outcomes. By default, one for each draw that `predict` uses: all of a
            GLM's.
        seed
            Makes the simulation repeatable.

        Returns
        -------
        numpy.ndarray
            (draws, rows). For the binomial, numbers of successes; for an ordinal fit, the labels.

        Examples
        --------
        >>> cohort = covey.datasets.mixture(200).data
        >>> fit = covey.glm_cmcmc("case ~ age + z1", cohort, "binomial", seed=1)
        >>> fit.posterior_predict(draws=100, seed=1).shape
        (100, 200)
        """
        rows = rows_of(self._posterior, newdata, with_trials=True)
        return simulate(self._posterior, rows, draws, seed, self._runtime)

    def loo(self) -> Loo:
        """Leave-one-out cross-validation, by Pareto-smoothed importance sampling.

        Returns
        -------
        Loo
            The estimate, and each row's part in it.

        Warns
        -----
        LooWarning
            If some row's estimate is unreliable.

        Examples
        --------
        >>> cohort = covey.datasets.mixture(200).data
        >>> fit = covey.glm_cmcmc("case ~ age + z1", cohort, "binomial", seed=1)
        >>> fit.loo().n_unreliable
        0
        """
        if self._specification.prior_only:
            raise ValueError("loo() judges a posterior, but this fit has prior_only=True.")
        if self._loo.n_unreliable:
            warn(self._loo.verdict, LooWarning)
        return replace(self._loo, pointwise=self._loo.pointwise.copy())

    def _own_terms(self, model: Regression, record: Record[State]) -> list[Term]:
        """For one table, what the model adds to the formula's coefficients."""
        return []

    def _pointwise(self, table: Posterior, workers: Workers) -> np.ndarray:
        return pointwise(table, workers)

    @functools.cached_property
    def _loo(self) -> Loo:
        return leave_one_out(self._posterior, self._pointwise, self._runtime)

    @functools.cached_property
    def _model(self) -> Regression:
        """A loaded fit evaluates its formula here, when it is first needed."""
        given = self._specification
        formula = parse(
            self.formula, given.known_columns, other_columns(given.extra_columns, given.weighting)
        )
        if not self._trusted:
            check_safe(formula)
        with working(self._runtime.threads) as workers:
            evaluate = Evaluator(given.columns, given.transforms, teaches=True)
            design = design_from(formula, evaluate, workers, given.extra_columns)
        self._check_design(design)
        design = replace(design, imputations=self.n_imputations, weighting=given.weighting)
        return Regression(design, design.outcome(self.family), given.prior, given.prior_only)

    def _check_design(self, design: Design) -> None:
        if design.names[self.family.has_cuts :] != self._coefficient_names:
            raise ValueError(f"The formula now gives other coefficients: {listed(design.names)}.")

    @functools.cached_property
    def _posterior(self) -> Posterior:
        return self._posterior_of(self._record, self._own_terms)

    def _posterior_of(self, whole: Record, own_terms: Callable[..., list[Term]]) -> Posterior:
        columns, tables = self._model.design.formula.columns(response=False, groups=False), []
        for model, record in zip(self._tables, whole.tables, strict=True):
            coefficients = record.flat[:, : len(self._coefficient_names)]
            if self.family.has_cuts:  # They have taken the intercept in.
                coefficients = np.pad(coefficients, ((0, 0), (1, 0)))
            terms = [Fixed(columns, coefficients), *own_terms(model, record)]
            tables.append(Posterior(model, record, terms, self._index))
        if len(tables) == 1:
            return tables[0]
        return replace(tables[0], model=self._model, record=whole, parts=tables)

    @functools.cached_property
    def _tables(self) -> list[Regression]:
        return self._model.parts()

    @property
    def _outcome(self) -> Outcome:
        """Of the first imputed table, if there are several."""
        return self._model.outcome[: self.n_rows]

    @property
    def _index(self) -> pd.Index:
        return self._specification.columns.used_index[: self.n_rows]

    def _plots(self) -> dict[str, Callable[..., Any]]:
        def of(plot: Callable[..., Any]) -> Callable[..., Any]:
            return lambda **options: plot(self._posterior, self._runtime, **options)

        own = {"check": of(check), "effect": of(effect)}
        return super()._plots() | own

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
