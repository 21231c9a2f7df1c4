"""The result of `kmr`."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from covey import pipeline
from covey.gp.rank import describe_rank
from covey.models.kmr import coordinates
from covey.models.kmr.criticism import KmrCriticism
from covey.models.kmr.effect import KernelEffect
from covey.models.kmr.model import KmrState
from covey.models.kmr.plots import plot_h, plot_map
from covey.models.kmr.sampler import extended
from covey.results.pooling import across_tables, tables_of
from covey.results.posterior import Posterior
from covey.results.prediction import check_h_size
from covey.results.regression import RegressionFit
from covey.results.rows import rows_of
from covey.results.tables import interval_table, interval_values, tail_levels
from covey.runtime.workers import slices, working
from covey.storage.record import Record
from covey.terms.group import GroupIntercepts
from covey.terms.regression import Regression
from covey.terms.term import ByBlock, Rows, Term


class KmrFit(RegressionFit[KmrState]):
    """The posterior of a kernel machine regression, from `kmr`.

    Print it for a report. See :doc:`/docs/kmr`.

    Predictions have the uncertainty of h, and a nugget of zero; each simulated row draws a new
    nugget. With `newdata`, pass the new rows' `Z` too, unless the fit's was given by column names.
    A co-clustering row has probabilities against every unit of the fitted Z.

    Examples
    --------
    >>> schools = covey.datasets.schools(30)
    >>> fit = covey.kmr("cbind(obese, healthy) ~ poverty", schools.data, schools.Z, seed=1)
    >>> fit.h.shape == (len(fit.draws), 30)
    True
    >>> between = (schools.Z[0] + schools.Z[1]) / 2
    >>> fit.predict({"poverty": [0.5]}, Z=[between]).shape
    (1, 4)
    """

    _MODEL, _STATE, _CHAIN, _CRITICISM = "kmr", KmrState, "chain", KmrCriticism()

    @property
    def rank(self) -> int | None:
        """The number of knots, or None for an exact fit. With imputed tables, the most of any."""
        knots = [table.state.knots for table in self._record.tables]
        return max(0 if own is None else len(own) for own in knots) or None

    @functools.cached_property
    def h(self) -> np.ndarray:
        """Its effect on each used row's predictor: draws by rows, in the order of `draws`."""
        values = self._record.flat[:, len(self._record.names) :]
        if self.rank:
            check_h_size(len(values), self.n_rows, "h_summary()")
            values = np.empty((len(values), self.n_rows))
            with working(1):
                h = self._pooled_h(KernelEffect.fitted)
                for block in self._h_blocks:
                    values[:, block] = h(block)
        values.flags.writeable = False
        return values

    def h_summary(self, *, level: float = 0.95) -> pd.DataFrame:
        """Each row's effect on the linear predictor, without its nugget.

        Parameters
        ----------
        level
            The share of the posterior between `lower` and `upper`.

        Returns
        -------
        pandas.DataFrame
            `mean`, `sd`, `lower` and `upper` of h, on the index of the rows used.

        Examples
        --------
        >>> schools = covey.datasets.schools(30)
        >>> fit = covey.kmr("cbind(obese, healthy) ~ poverty", schools.data, schools.Z, seed=1)
        >>> fit.h_summary(level=0.9).shape
        (30, 4)
        """
        return self._h_table(level, centred=False)

    def extend(
        self, ess: int | None = None, *, threads: int | None = None, progress: bool | None = None
    ) -> "KmrFit":
        """Continue the run, and leave this fit as it is.

        Parameters
        ----------
        ess
            The effective sample size to reach. By default, twice the last target.
        threads, progress
            As for `glm_cmcmc`. By default, this fit's.

        Returns
        -------
        KmrFit
            A new fit, with this one's draws first.

        Examples
        --------
        >>> schools = covey.datasets.schools(30)
        >>> fit = covey.kmr("cbind(obese, healthy) ~ poverty", schools.data, schools.Z, seed=1)
        >>> len(fit.extend(ess=4000).draws) > len(fit.draws)
        True
        """
        runtime = self._runtime.unless(threads, progress)
        return pipeline.extend(self, pipeline.one_by_one(extended, ess), runtime)

    def _own_terms(self, model: Regression, record: Record[KmrState]) -> list[Term]:
        terms: list[Term] = [
            KernelEffect(record, model.design.extra_columns, model.outcome.weights)
        ]
        if record.state.prior.nugget_sd_mean and not self.family.is_linear:
            terms.append(GroupIntercepts(record.of("sigma2_nugget")))
        return terms

    @property
    def _h_blocks(self) -> list[slice]:
        return slices(self.n_rows, max(1, Term.values_per_block // len(self._record.flat)))

    def _pooled_h(self, method: Callable[..., ByBlock]) -> ByBlock:
        given, tables = self._specification, self._record.tables
        weights: Any = [None] * len(tables)
        if given.weighting:
            weights = np.split(given.weighting.of(given.columns, len(tables)), len(tables))
        effects = [KernelEffect(table, (), own) for table, own in zip(tables, weights, strict=True)]
        chosen = np.arange(len(self._record.flat))
        return across_tables(self._record, chosen, lambda number, own: method(effects[number], own))

    def _h_table(self, level: float, centred: bool) -> pd.DataFrame:
        tail_levels(level)
        with working(self._runtime.threads) as workers:
            h, tables = self._pooled_h(KernelEffect.fitted), tables_of(self._record)
            centre = self._pooled_h(KernelEffect.average)(slice(None)) if centred else 0
            found = workers.map(
                lambda b: interval_values(h(b) - centre, level, tables), self._h_blocks
            )
            return interval_table(np.concatenate(list(found)), self._index)

    def _at(
        self, newdata: Any, with_trials: bool, /, Z: Any = None, **options: Any
    ) -> tuple[Posterior, Rows]:
        self._refuse(options)
        return self._posterior, self._rows_at(newdata, Z, with_trials)

    def _rows_at(self, newdata: Any, z: Any, with_trials: bool = False) -> Rows:
        named, names = self._specification.extra_columns, self._record.state.z_names
        if z is not None and (newdata is None or named):
            raise ValueError(
                "Z goes with newdata, for a fit whose Z was not given by column names."
            )
        if z is None and newdata is not None and not named:
            raise ValueError("New rows need their Z: predict(newdata, Z=...).")
        rows = rows_of(self._posterior, newdata, with_trials)
        if z is None:
            return rows
        points = coordinates.as_matrix(z, rows.columns.index, names)[0]
        width = self._record.state.points.shape[1]
        if points.shape[1] != width:
            raise ValueError(f"Z has {points.shape[1]:,} columns, but the fit's had {width:,}.")
        return replace(rows, given={"Z": points[rows.columns.positions(slice(None))]})

    def _judged_names(self) -> Sequence[str]:
        label = "h at knot {}" if self.rank else "h[{}]"
        return [*self._record.names, *map(label.format, range(self.rank or self.n_rows))]

    def _variables(self) -> dict[str, tuple[slice, str | None, Sequence[Any]]]:
        h = slice(len(self._record.names), None), "row", range(self.n_rows)
        return super()._variables() | ({} if self.rank else {"h": h})

    def _plots(self) -> dict[str, Callable[..., Any]]:
        return super()._plots() | {"h": self._plot_h, "map": self._plot_map}

    @property
    def _h_label(self) -> str:
        return (
            f"h less its average ({self.family.link_function.unit or self._specification.response})"
        )

    def _plot_h(self, ax: Any, level: float = 0.95) -> Any:
        """Less their average in each draw, which the intercept could as well carry."""
        return plot_h(self._h_table(level, centred=True), self._h_label, level, ax)

    def _plot_map(self, ax: Any, level: float = 0.95) -> Any:
        state = self._record.state
        if state.points.shape[1] != 2:
            raise ValueError(
                f"A map needs two coordinates, but Z has {state.points.shape[1]:,} columns."
            )
        return plot_map(
            self._h_table(level, centred=True), state.points, state.z_names, self._h_label, ax
        )

    def _describe(self) -> tuple[str, list[tuple[str, str]]]:
        state, facts = self._record.state, self._facts()
        prior, is_coclustering = state.prior, state.z_kind == "coclustering"
        kind = "co-clustering probabilities" if is_coclustering else "coordinates"
        facts.insert(1, ("Z", f"{state.points.shape[1]:,} {kind} for each row"))
        if self.rank:
            worst, least = np.max(
                [(t.state.rank_error, t.state.least_phi) for t in self._record.tables], 0
            )
            facts.insert(2, ("Low rank", describe_rank(self.rank, worst)))
            if least:
                cut = f"they cannot resolve a phi below {least:.3g}, so that is cut off"
                facts.insert(3, ("", cut))
        shape, scale = prior.sigma2_h_shape, prior.sigma2_h_scale
        facts.append(("", f"sigma2_h inverse gamma, shape {shape:g}, scale {scale:.4g}"))
        facts.append(("", f"phi uniform from {prior.phi_lower:.4g} to {prior.phi_upper:.4g}"))
        if prior.nugget_sd_mean:
            name = "sigma" if self.family.is_linear else "the nugget's sd"
            facts.append(("", f"{name} exponential, mean {prior.nugget_sd_mean:.4g}"))
        family = f"{self.family.name} family, {self.family.link} link"
        return f"Kernel machine regression: {family}", facts
