"""The result of `kmr_mixture`."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import scipy

from covey import pipeline
from covey.errors import NotEstimableWarning, check_count, listed, warn
from covey.gp.rank import describe_rank
from covey.models.mixture import contrasts, overdispersion, plots
from covey.models.mixture.contrasts import MOST_PROFILES, Contrasts, moved, quantile_list
from covey.models.mixture.criticism import MixtureCriticism
from covey.models.mixture.effect import MixtureEffect, surface_of
from covey.models.mixture.inputs import Mixture, exposure_matrix, model_of, variances_of
from covey.models.mixture.prior_only import PriorSurface
from covey.models.mixture.priors import describe
from covey.models.mixture.sampler import MixtureState, extended
from covey.models.mixture.surface import Surface
from covey.results.pooling import by_table, tables_of
from covey.results.prediction import check_h_size
from covey.results.regression import RegressionFit
from covey.results.tables import INTERVAL_COLUMNS, error_of_mean
from covey.runtime.workers import Workers, working
from covey.storage.record import Record
from covey.terms.group import GroupIntercepts
from covey.terms.regression import Regression
from covey.terms.term import Term

_OVERALL_QUANTILES = tuple(percent / 100 for percent in range(25, 80, 5))
_QUARTILES, _CHANGE = (0.25, 0.5, 0.75), (0.25, 0.75)
# A surface is left blank further than this many sds from every observation.
_TOO_FAR = 0.5


class MixtureFit(RegressionFit[MixtureState]):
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
            Summarise the coefficients' odds ratios. Only for the logit link.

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
            pairs = zip(self._mixture.exposures, prior.slabs[:, 0], strict=True)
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

    def overall_risk(
        self,
        quantiles: Any = _OVERALL_QUANTILES,
        reference: float = 0.5,
        exposures: Sequence[str] | None = None,
        *,
        scale: str = "link",
        level: float = 0.95,
    ) -> pd.DataFrame:
        """All exposures at each quantile, against all at a reference.

        Parameters
        ----------
        quantiles
            By default, from 0.25 to 0.75 in steps of 0.05.
        reference
            The quantile to compare with.
        exposures
            The names of those that move; the others stay at their medians. By default all move,
            except that one with only two values, such as sex, keeps its commoner one unless all are
            such.
        scale, level
            As for `contrast`.

        Returns
        -------
        pandas.DataFrame
            `quantile`, then the columns of `contrast`.

        Warns
        -----
        NotEstimableWarning
            If ties make the two quantiles equal. That contrast is NaN.

        Examples
        --------
        >>> cohort = covey.datasets.mixture(50, 3)
        >>> fit = covey.kmr_mixture("outcome ~ age", cohort.data, cohort.exposures, seed=1)
        >>> list(fit.overall_risk([0.25, 0.75]))
        ['quantile', 'mean', 'sd', 'lower', 'upper']
        """
        on = self._contrasts(scale, level)
        places, quantiles = on.places("exposures", exposures), quantile_list(quantiles)
        if exposures is None:
            places = [place for place in places if not on.is_binary[place]] or places
        doses = [on.quantile("quantiles", q)[places] for q in quantiles]
        profiles = [moved(on.middle, places, dose) for dose in doses]
        base = moved(on.middle, places, on.quantile("reference", reference)[places])
        draws = on.between(profiles, base)
        tied = np.equal(profiles, base).all(axis=1) & ~np.isclose(quantiles, reference)
        if tied.any():
            draws[:, tied] = np.nan
            on.warn_of_ties(places, "quantiles")
        return on.table({"quantile": quantiles}, draws)

    def single_risk(
        self,
        quantiles: Any = _QUARTILES,
        *,
        change: Any = _CHANGE,
        exposures: Sequence[str] | None = None,
        scale: str = "link",
        level: float = 0.95,
    ) -> pd.DataFrame:
        """Each exposure's effect as it moves between two quantiles, with the others held.

        Parameters
        ----------
        quantiles
            Where the others are held, in turn.
        change
            The quantiles that an exposure moves from and to. One that has only two values moves
            between those.
        exposures
            The names of those to report. By default, all.
        scale, level
            As for `contrast`.

        Returns
        -------
        pandas.DataFrame
            `exposure` and `quantile`, then the columns of `contrast`.

        Warns
        -----
        NotEstimableWarning
            If ties make the two quantiles equal. That contrast is NaN.

        Examples
        --------
        >>> cohort = covey.datasets.mixture(50, 3)
        >>> fit = covey.kmr_mixture("outcome ~ age", cohort.data, cohort.exposures, seed=1)
        >>> fit.single_risk(exposures=["z1"])["quantile"].tolist()
        [0.25, 0.5, 0.75]
        """
        on = self._contrasts(scale, level)
        places, others = on.places("exposures", exposures), quantile_list(quantiles)
        names = [on.names[place] for place in places for _ in others]
        labels = {"exposure": names, "quantile": others * len(places)}
        return on.table(labels, on.singly(places, change, others))

    def interaction_risk(
        self,
        quantiles: Any = _CHANGE,
        *,
        change: Any = _CHANGE,
        exposures: Sequence[str] | None = None,
        scale: str = "link",
        level: float = 0.95,
    ) -> pd.DataFrame:
        """How much each exposure's single risk depends on the other exposures.

        Parameters
        ----------
        quantiles
            A pair. The risk with the others at the second is set against that at the first.
        change, exposures
            As for `single_risk`.
        scale, level
            As for `contrast`.

        Returns
        -------
        pandas.DataFrame
            `exposure`, then the columns of `contrast`.

        Warns
        -----
        NotEstimableWarning
            If ties leave an exposure, or all the others, unmoved. That contrast is NaN.

        Examples
        --------
        >>> cohort = covey.datasets.mixture(50, 3)
        >>> fit = covey.kmr_mixture("outcome ~ age", cohort.data, cohort.exposures, seed=1)
        >>> fit.interaction_risk()["exposure"].tolist()
        ['z1', 'z2', 'z3']
        """
        on = self._contrasts(scale, level)
        if np.shape(quantiles) != (2,):
            raise ValueError("quantiles must be a pair, such as (0.25, 0.75).")
        places = on.places("exposures", exposures)
        draws = on.singly(places, change, quantiles)
        draws = draws[:, 1::2] - draws[:, ::2]
        # With no other dose that moves, there is no interaction to show.
        moves = on.at("quantiles", quantiles[0]) != on.at("quantiles", quantiles[1])
        if still := [at for at, place in enumerate(places) if not np.delete(moves, place).any()]:
            draws[:, still] = np.nan
            names = listed(on.names[places[at]] for at in still)
            warn(
                f"No exposure other than {names} differs between those quantiles, so its "
                "interaction is NaN.",
                NotEstimableWarning,
            )
        return on.table({"exposure": [on.names[place] for place in places]}, draws)

    def response_curves(
        self,
        exposures: Sequence[str] | None = None,
        *,
        others: float = 0.5,
        points: int = 50,
        scale: str = "link",
        level: float = 0.95,
    ) -> pd.DataFrame:
        """Each exposure over its range, against its median.

        Parameters
        ----------
        exposures
            The names of those to report. By default, all.
        others
            The quantile at which the other exposures are held.
        points
            How many evenly spaced values. An exposure with only two gets those.
        scale, level
            As for `contrast`.

        Returns
        -------
        pandas.DataFrame
            `exposure` and its `value`, then the columns of `contrast`.

        Examples
        --------
        >>> cohort = covey.datasets.mixture(50, 3)
        >>> fit = covey.kmr_mixture("outcome ~ age", cohort.data, cohort.exposures, seed=1)
        >>> fit.response_curves(["z1"], points=5).shape
        (5, 6)
        """
        on = self._contrasts(scale, level)
        places, base = on.places("exposures", exposures), on.at("others", others)
        tables, at_once = [], max(1, MOST_PROFILES // (check_count("points", points, 2) + 1))
        for first in range(0, len(places), at_once):
            some = places[first : first + at_once]
            pairs = [(place, value) for place in some for value in on.grid(place, points)]
            references = [moved(base, place, on.middle[place]) for place, _ in pairs]
            draws = on.between([moved(base, *pair) for pair in pairs], references)
            labels = {"exposure": [on.names[p] for p, _ in pairs], "value": [v for _, v in pairs]}
            tables.append(on.table(labels, draws))
        return pd.concat(tables, ignore_index=True)

    def response_surface(
        self,
        a: str,
        b: str,
        *,
        quantiles: Any = None,
        others: float = 0.5,
        points: int = 30,
        scale: str = "link",
        level: float = 0.95,
    ) -> pd.DataFrame:
        """Two exposures on a grid, against their medians.

        Parameters
        ----------
        a, b
            The exposures' names.
        quantiles
            For slices: take `b` only at these quantiles.
        others, points
            As for `response_curves`.
        scale, level
            As for `contrast`.

        Returns
        -------
        pandas.DataFrame
            The two exposures' values, any `quantile`, the columns of `contrast`, and `near_data`,
            which is false where no observation lies within half an sd.

        Examples
        --------
        >>> cohort = covey.datasets.mixture(50, 3)
        >>> fit = covey.kmr_mixture("outcome ~ age", cohort.data, cohort.exposures, seed=1)
        >>> list(fit.response_surface("z1", "z3", points=3))
        ['z1', 'z3', 'mean', 'sd', 'lower', 'upper', 'near_data']
        """
        on = self._contrasts(scale, level)
        places = [*on.places("a", [a]), *on.places("b", [b])]
        if a == b or {a, b} & {*INTERVAL_COLUMNS, "median", "quantile", "near_data"}:
            raise ValueError(
                "a and b must be two exposures, not named like the table's other columns."
            )
        base = on.at("others", others)
        levels = None if quantiles is None else quantile_list(quantiles)
        if levels is not None and on.is_binary[places[1]]:
            levels = [0.0, 1.0]
        firsts = on.grid(places[0], points)
        if levels is None:
            seconds = on.grid(places[1], points)
        else:
            seconds = np.array([on.quantile("quantiles", q)[places[1]] for q in levels])
        pairs = np.array([(x, y) for y in seconds for x in firsts])
        reference = moved(base, places, on.middle[places])
        draws = on.between([moved(base, places, pair) for pair in pairs], reference)
        observed = on.points[:, places]
        sds = np.sqrt(variances_of(observed, on.outcome.weights))
        labels = {a: pairs[:, 0], b: pairs[:, 1]}
        if levels is not None:
            labels["quantile"] = np.repeat(levels, len(firsts))
        gaps = scipy.spatial.KDTree(observed / sds).query(pairs / sds)[0]
        return on.table(labels, draws).assign(near_data=gaps <= _TOO_FAR)

    def contrast(
        self, profile: Any, reference: Any, *, scale: str = "link", level: float = 0.95
    ) -> pd.DataFrame:
        """Any profiles of exposures against any others.

        Parameters
        ----------
        profile
            A dict, Series or frame of exposures' values, by name. Those left out stay at their
            medians.
        reference
            The same: one profile, or one for each row of `profile`.
        scale
            "link" gives differences in h. For binary outcomes, "difference" and "ratio" compare
            risks, averaged over the observed covariates and any random intercept.
        level
            The share of the posterior between `lower` and `upper`.

        Returns
        -------
        pandas.DataFrame
            `mean`, `sd`, `lower` and `upper` for each profile. A ratio also has its `median`.

        Examples
        --------
        >>> cohort = covey.datasets.mixture(50, 3)
        >>> fit = covey.kmr_mixture("outcome ~ age", cohort.data, cohort.exposures, seed=1)
        >>> fit.contrast({"z1": [1, 2]}, {"z1": 0}).shape
        (2, 4)
        """
        on = self._contrasts(scale, level)
        profiles, index = on.profiles("profile", profile)
        references, _ = on.profiles("reference", reference)
        if len(references) not in (1, len(profiles)):
            raise ValueError("reference must be one profile, or one for each row of profile.")
        return on.table({}, on.between(profiles, references)).set_axis(index)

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
        terms: list[Term] = [MixtureEffect(surface, state.mixture.exposures, self._runtime)]
        sigma2 = 1.0 if own.latents else record.of("sigma2")
        return [*terms, GroupIntercepts(record.of("lambda_id") * sigma2, id)] if id else terms

    @functools.cached_property
    def _exposures(self) -> np.ndarray:
        return exposure_matrix(self._specification.columns, self._mixture.exposures)

    def _contrasts(self, scale: str, level: float) -> Contrasts:
        matrix = self._model.design.matrix

        def risk(number: int, h: np.ndarray) -> np.ndarray:
            model, record = self._model, self._record
            eta = matrix.times(record.flat[number, : matrix.width])
            variance = record.of("lambda_id")[number] if self._mixture.id else 0.0
            return contrasts.average_risk(model.outcome, eta + model.outcome.shift, variance, h)

        chosen, latents = self._posterior.usual_draws, self.family.augmentation
        draws = chosen, tables_of(self._record, chosen), self._h_at, latents and risk
        names, outcome = self._mixture.exposures, self._model.outcome
        return Contrasts(names, self._exposures, outcome, *draws, self._runtime, scale, level)

    def _h_at(self, profiles: Any, chosen: np.ndarray, workers: Workers) -> np.ndarray:
        """With no `profiles`, at each table's own rows."""
        is_fitted = profiles is None
        values = np.empty((len(chosen), self.n_rows if is_fitted else len(profiles)))
        for number, members, own in by_table(self._record, chosen):
            points = (
                np.split(self._exposures, self.n_imputations)[number] if is_fitted else profiles
            )
            surface = surface_of(self._posterior.tables[number])
            values[members] = surface.sample(points, own, workers, fitted=is_fitted)
        return values

    def _plots(self) -> dict[str, Callable[..., Any]]:
        unit, partial = self.family.link_function.unit, functools.partial
        figure = partial(
            plots.of_summary, h_label=f"Change in {unit or self._specification.response}"
        )
        observed = dict(zip(self._mixture.exposures, self._exposures.T, strict=True))
        surface, given = self.response_surface, self._specification
        weights = given.weighting.of(given.columns, self.n_imputations) if given.weighting else None
        return super()._plots() | {
            "pips": lambda ax: plots.pips(self.pips(), ax),
            "overall": figure(self.overall_risk, plots.overall),
            "single": figure(self.single_risk, plots.single),
            "interactions": figure(self.interaction_risk, plots.interactions),
            "curves": figure(self.response_curves, partial(plots.curves, observed, weights)),
            "surface": figure(surface, partial(plots.surface, observed)),
            "slices": figure(surface, partial(plots.slices, observed), quantiles=_QUARTILES),
        }

    def _judged_names(self) -> Sequence[str]:
        return [*self._record.names, *(f"the PIP of {name}" for name in self._mixture.exposures)]

    def _variables(self) -> dict[str, tuple[slice, str | None, Sequence[Any]]]:
        exposures, last = self._mixture.exposures, len(self._record.names)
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
        if given.prior_only or not (
            has_repeats or (self._tables[0].outcome.has_counts and not mixture.id)
        ):
            return remarks
        rates = self._record.flat[:, last - len(mixture.exposures) : last]
        if overdispersion.is_like_noise(self._exposures, design.weights, rates, self.n_rows):
            of_counts = overdispersion.remark(given, mixture, self.n_imputations > 1)
            remarks.append(overdispersion.OF_REPEATS if has_repeats else of_counts)
        return remarks

    def _describe(self) -> tuple[str, list[tuple[str, str]]]:
        mixture, facts = self._mixture, self._facts()
        count = len(mixture.groups)
        selection = f"{count} open to selection" if count else "no selection"
        if count and mixture.group_names:
            selection = f"selection among {count} groups"
        scaling = "standardised for the priors" if mixture.standardize else "as given"
        added = [("Exposures", f"{len(mixture.exposures)}, {scaling}; {selection}")]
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
