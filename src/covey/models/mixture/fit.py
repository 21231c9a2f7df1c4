"""The result of `kmr_mixture`."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from covey import pipeline
from covey.errors import listed
from covey.gp.rank import describe_rank
from covey.models.mixture import overdispersion, plots
from covey.models.mixture.contrasts import Contrasts, Options, average_risk
from covey.models.mixture.criticism import MixtureCriticism
from covey.models.mixture.effect import MixtureEffect, surface_of
from covey.models.mixture.exposures import Mixture, kernel_matrix, level_codes
from covey.models.mixture.inputs import model_of
from covey.models.mixture.prior_only import PriorSurface
from covey.models.mixture.priors import check_exposures, describe, prior_table
from covey.models.mixture.sampler import MixtureState, extended
from covey.models.mixture.summaries import QUARTILES, Summaries
from covey.models.mixture.surface import Surface
from covey.results.pooling import by_table, tables_of
from covey.results.prediction import check_h_size
from covey.results.regression import RegressionFit
from covey.results.tables import error_of_mean
from covey.runtime.workers import Workers, working
from covey.storage.record import Record
from covey.terms.group import GroupIntercepts
from covey.terms.regression import Regression
from covey.terms.term import Term

_USUAL_IN_PAIRS = 4


class MixtureFit(Summaries, RegressionFit[MixtureState]):
    """The posterior of an exposure mixture's model, from `kmr_mixture`.

    Print it for a report. Predictions are for a random intercept of zero. The risks, curves and
    surfaces are all contrasts between profiles of exposures, as `contrast` describes. See
    :doc:`/docs/mixtures`.

    Examples
    --------
    >>> cohort = covey.datasets.mixture(50, 3)
    >>> fit = covey.kmr_mixture("outcome ~ age", cohort.data, cohort.exposures, seed=1)
    >>> fit.h.shape == (len(fit.draws), 50)
    True
    """

    _MODEL, _STATE, _CHAIN, _CRITICISM = "mixture", MixtureState, "chain", MixtureCriticism()

    @property
    def rank(self) -> int | None:
        """The number of knots, or None for an exact fit. With imputed tables, the most of any."""
        tunings = [table.state.progress.tuning for table in self._record.tables]
        return max(len(tuning.model_knots) for tuning in tunings) or None

    @functools.cached_property
    def h(self) -> np.ndarray:
        """h at each used row: draws by rows, in the order of `draws`. It is computed on demand."""
        check_h_size(len(self._record.flat), self.n_rows, "predict")
        with self._runtime.working() as workers:
            return self._h_at(None, np.arange(len(self._record.flat)), workers)

    def summary(self, *, level: float = 0.95, exponentiate: bool = False) -> pd.DataFrame:
        """Each parameter's posterior, and its diagnostics.

        Under the default slab r has no mean, so it has only its quantiles.

        Parameters
        ----------
        level
            The share of the posterior between the outer quantiles.
        exponentiate
            Summarise the coefficients' odds ratios or rate ratios. For the logit and log links.

        Returns
        -------
        pandas.DataFrame
            As from `GlmFit.summary`.

        Examples
        --------
        >>> cohort = covey.datasets.mixture(50, 3)
        >>> fit = covey.kmr_mixture("outcome ~ age", cohort.data, cohort.exposures, seed=1)
        >>> list(fit.summary()["mean"].dropna().index)
        ['Intercept', 'age', 'sigma2', 'lambda']
        """
        table = super().summary(level=level, exponentiate=exponentiate)
        if (prior := self._mixture.mixture_prior).r_prior == "invunif":
            pairs = zip(
                names := self._mixture.columns,
                prior_table(prior, names, []).slabs[:, 0],
                strict=True,
            )
            without_mean = [f"r[{name}]" for name, least in pairs if not least]
            table.loc[without_mean, ["mean", "sd", "mcse"]] = np.nan
        return table

    def pips(self) -> pd.DataFrame:
        """Each exposure's posterior inclusion probability.

        Returns
        -------
        pandas.DataFrame
            By exposure: `pip`, its Monte Carlo error `mcse`, and the `prior` probability. With
            groups, also `group`, `group_pip`, and `conditional_pip` given that the group is in.

        Examples
        --------
        >>> cohort = covey.datasets.mixture(50, 3)
        >>> fit = covey.kmr_mixture("outcome ~ age", cohort.data, cohort.exposures, seed=1)
        >>> fit.pips()["prior"].to_dict()
        {'z1': 0.5, 'z2': 0.5, 'z3': 0.5}
        """
        mixture, last = self._mixture, len(self._record.names)
        included = self._record.draws[:, :, last - len(mixture.exposures) : last] > 0
        table = pd.DataFrame(index=pd.Index(mixture.exposures, name="exposure"))
        table["pip"] = included.mean(axis=(0, 1))
        with working(1):
            table["mcse"] = error_of_mean(1.0 * included, tables_of(self._record))
        table["prior"], (a, b) = 1.0, mixture.mixture_prior.inclusion
        for members in mixture.groups:
            table.loc[members, "prior"] = 1 / (1 + b / a) / len(members)
        if mixture.group_names:
            named = zip(mixture.group_names, mixture.groups, strict=True)
            table["group"] = pd.Series({one: name for name, members in named for one in members})
            table["group_pip"] = table.groupby("group")["pip"].transform("sum").clip(upper=1)
            table["conditional_pip"] = table["pip"] / table["group_pip"]
        return table

    def extend(
        self,
        ess: int | None = None,
        *,
        executor: Any = None,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> "MixtureFit":
        """Continue the run, and leave this fit as it is.

        Parameters
        ----------
        ess
            The effective sample size to reach. By default, twice the last target.
        executor
            As for `kmr_mixture`. A fit does not keep its own, so pass it again.
        threads, progress
            As for `glm_cmcmc`. By default, this fit's.

        Returns
        -------
        MixtureFit
            A new fit, with this one's draws first.

        Examples
        --------
        >>> cohort = covey.datasets.mixture(50, 3)
        >>> fit = covey.kmr_mixture("outcome ~ age", cohort.data, cohort.exposures, seed=1)
        >>> len(fit.extend(ess=2000).draws) > len(fit.draws)
        True
        """
        wanted = pipeline.extension_settings(self._record, ess).ess
        extension = functools.partial(extended, ess=wanted, executor=executor)
        return pipeline.extend(self, extension, self._runtime.unless(threads, progress))

    @property
    def _mixture(self) -> Mixture:
        return self._record.state.mixture

    def _own_terms(self, model: Regression, record: Record[MixtureState]) -> list[Term]:
        state, draws, id = record.state, record.flat[:, len(record.names) :], self._mixture.id
        with working(1):
            own = model_of(model, state.mixture, state.units)
        parts = own, draws, state.progress.tuning.model_knots, self.seed + model.number
        is_low_rank = state.progress.rank is not None
        surface = PriorSurface(*parts, is_low_rank) if model.prior_only else Surface(*parts)
        terms: list[Term] = [MixtureEffect(surface, model.design, state.mixture, self._runtime)]
        sigma2 = record.of("sigma2") if own.is_linear else 1.0
        return [*terms, GroupIntercepts(record.of("lambda_id") * sigma2, id)] if id else terms

    @property
    def _computed(self) -> Sequence[str]:
        return self._mixture.computed(self._specification.extra_columns)

    @functools.cached_property
    def _points(self) -> np.ndarray:
        return kernel_matrix(self._model.design, self._model.design.columns, self._mixture)

    @property
    def _exposures(self) -> np.ndarray:
        return self._points[:, -len(self._mixture.exposures) :]

    def _contrasts(self, options: Options) -> Contrasts:
        model, record, mixture = self._model, self._record, self._mixture
        matrix, codes = model.design.matrix, level_codes(model.design.columns, mixture)
        strata = [
            (rows := codes == level, model.outcome[rows]) for level in range(len(mixture.marks))
        ]

        def risk(number: int, h: np.ndarray) -> np.ndarray:
            eta = matrix.times(record.flat[number, : matrix.width]) + model.outcome.shift
            variance = record.of("lambda_id")[number] if mixture.id else 0.0
            each = (
                average_risk(own, eta[rows], variance, h[:, at])
                for at, (rows, own) in enumerate(strata)
            )
            return np.stack([*each], axis=1)

        chosen = self._posterior.usual_draws
        draws = chosen, tables_of(record, chosen), self._h_at, risk
        return Contrasts(mixture, self._exposures, model.outcome, *draws, self._runtime, options)

    def _h_at(self, profiles: Any, chosen: np.ndarray, workers: Workers) -> np.ndarray:
        """With no `profiles`, at each table's own rows."""
        is_fitted = profiles is None
        values = np.empty((len(chosen), self.n_rows if is_fitted else len(profiles)))
        for number, members, own in by_table(self._record, chosen):
            points = np.split(self._points, self.n_imputations)[number] if is_fitted else profiles
            surface = surface_of(self._posterior.tables[number])
            values[members] = surface.sample(points, own, workers, fitted=is_fitted)
        return values

    def _plots(self) -> dict[str, Callable[..., Any]]:
        unit, partial = self.family.link_function.unit, functools.partial
        h_label = f"Change in {unit or self._specification.response}"
        labels = plots.scale_labels(h_label, self.family.counts_events)
        figure = partial(plots.of_summary, labels=labels, modifier=self._mixture.modifier)
        observed = dict(zip(self._mixture.exposures, self._exposures.T, strict=True))
        surface, given = self.response_surface, self._specification
        weights = given.weighting.of(given.columns, self.n_imputations) if given.weighting else None
        slices = figure(surface, partial(plots.slices, observed), quantiles=QUARTILES)

        def of_slices(ax: Any, exposures: Any = None, **options: Any) -> Any:
            if "a" in options or "b" in options:
                return slices(ax, **options)
            likeliest = self.pips()["pip"].nlargest(_USUAL_IN_PAIRS).index
            names = check_exposures(
                "exposures", likeliest if exposures is None else exposures, self._mixture.exposures
            )
            return plots.all_slices(slices, names, bool(self._mixture.modifier), ax, **options)

        return super()._plots() | {
            "pips": lambda ax: plots.pips(self.pips(), ax),
            "overall": figure(self.overall_risk, plots.overall, overlays=True),
            "single": figure(self.single_risk, plots.single),
            "interactions": figure(self.interaction_risk, plots.interactions),
            "curves": figure(
                self.response_curves, partial(plots.curves, observed, weights), overlays=True
            ),
            "surface": figure(surface, partial(plots.surface, observed)),
            "slices": of_slices,
        }

    def _judged_names(self) -> Sequence[str]:
        return [*self._record.names, *(f"the PIP of {name}" for name in self._mixture.columns)]

    def _variables(self) -> dict[str, tuple[slice, str | None, Sequence[Any]]]:
        exposures, last = self._mixture.columns, len(self._record.names)
        others = {name: v for name, v in super()._variables().items() if not name.startswith("r[")}
        return others | {"r": (slice(last - len(exposures), last), "exposure", exposures)}

    def _printed_table(self) -> pd.DataFrame:
        return (
            super()
            ._printed_table()
            .assign(pip=self.pips()["pip"].rename(lambda name: f"r[{name}]"))
        )

    def _remarks(self) -> list[str]:
        remarks, given, mixture = super()._remarks(), self._specification, self._mixture
        last, design = len(self._record.names), self._model.design
        has_repeats = self.family.is_linear and design.units > design.rows
        is_poisson = self.family.counts_events and self.family.overdispersed
        has_counts = is_poisson or self._tables[0].outcome.has_counts
        if given.prior_only or not (has_repeats or (has_counts and not mixture.id)):
            return remarks
        rates = self._record.flat[:, last - len(mixture.columns) : last]
        if overdispersion.is_like_noise(self._points, design.weights, rates, self.n_rows):
            if has_repeats or is_poisson:
                remarks.append(
                    overdispersion.OF_POISSON if is_poisson else overdispersion.OF_REPEATS
                )
            else:
                remarks.append(overdispersion.remark(given, mixture, self.n_imputations > 1))
        return remarks

    def _describe(self) -> tuple[str, list[tuple[str, str]]]:
        mixture, facts = self._mixture, self._facts()
        count = len(mixture.groups)
        selection = f"{count} open to selection" if count else "no selection"
        if count and mixture.group_names:
            selection = f"selection among {count} groups"
        scaling = "standardised for the priors" if mixture.standardize else "as given"
        added = [("Exposures", f"{len(mixture.exposures)}, {scaling}; {selection}")]
        if count and mixture.group_names:
            pips = (
                self.pips()
                .groupby("group", sort=False)["group_pip"]
                .first()
                .sort_values(ascending=False)
            )
            added.append(
                ("Group PIPs", ", ".join(f"{name} {pip:.2f}" for name, pip in pips.items()))
            )
        if mixture.modifier:
            added.append(
                ("Modifier", f"h may differ by {mixture.modifier}: {listed(mixture.levels)}")
            )
        if mixture.id:
            added.append(("Clusters", f"a random intercept for each {mixture.id}"))
        if self.rank:
            worst = max(table.state.rank_error for table in self._record.tables)
            added.append(("Low rank", describe_rank(self.rank, worst)))
        facts[1:1] = added
        if len((units := self._record.state.units).widening):
            which = "that default is " * bool(len(units.stated))
            facts.append(("", f"{which}wider where h is so rough that it acts as noise"))
        facts += [("", line) for line in describe(mixture.mixture_prior)]
        family = f"{self.family.name} family, {self.family.link} link"
        return f"Kernel machine for a mixture: {family}", facts
