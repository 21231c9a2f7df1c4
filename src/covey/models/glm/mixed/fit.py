"""The result of `glm_cmcmc` for a formula with group terms or smooths."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from covey.errors import check_choice
from covey.formula.design import Design
from covey.models.glm.fit import GlmFit
from covey.models.glm.mixed import stored
from covey.models.glm.mixed.criticism import MixedCriticism
from covey.models.glm.mixed.plots import caterpillar, in_one_group
from covey.models.glm.mixed.ranef import Group, groups_of, named, summarised
from covey.models.glm.mixed.sampler import extended
from covey.models.glm.mixed.state import MixedState, Outline
from covey.models.glm.mixed.terms import GROUP_EFFECTS, terms_of
from covey.results.effect_plot import effect
from covey.results.export import ByRow, to_arviz
from covey.results.pooling import tables_of
from covey.results.posterior import Posterior
from covey.results.report import count
from covey.results.rows import rows_of
from covey.results.tables import interval_values
from covey.runtime.workers import Runtime
from covey.storage.record import Record
from covey.terms.regression import Regression
from covey.terms.term import Rows, Term


class MixedFit(GlmFit):
    """The posterior of a model with group terms or smooths, from `glm_cmcmc`.

    `draws` and `summary` have their sds and correlations, and `ranef` the levels' effects. See
    :doc:`/docs/mixed`.

    Predictions, `effects` and `r2` take `group_effects`. With "fitted", each level has its own
    effects, and one that the fit did not have is an error. With "new", such a level draws its
    effects from the population, and its rows share them. With "zero", no level has any, so
    `newdata` needs no column of groups. Smooths always count.

    Examples
    --------
    >>> visits = covey.datasets.visits(30)
    >>> fit = covey.glm_cmcmc("score ~ month + (1 | patient)", visits, seed=1)
    >>> list(fit.summary().index)
    ['Intercept', 'month', 'sigma2', 'sd[Intercept|patient]']
    >>> rows = {"month": [6, 6], "patient": ["p001", "someone else"]}
    >>> fit.predict(rows, group_effects="new")["sd"].is_monotonic_increasing
    True
    """

    _MODEL, _STATE, _CRITICISM = "mixed", MixedState, MixedCriticism()
    _record: Record[Any]
    _extended = staticmethod(extended)

    def __init__(
        self,
        record: Record[Any],
        runtime: Runtime,
        trusted: bool = True,
        model: Regression | None = None,
    ) -> None:
        if model is not None:
            record = stored.outlined(record, model.design)
        stored.check_whole(record)
        self._sampled = stored.with_effects(record)
        if record.parts:  # Pooling picks among the draws, and must pick those that have effects.
            record = replace(self._sampled, parts=record.parts)
        super().__init__(record, runtime, trusted, model)
        self._state: MixedState = record.state
        spreads = sum(own.parameters for own in self._state.outlines)
        self._signed = min(self._signed, len(record.names) - spreads)

    def ranef(self, group: str | None = None, *, level: float = 0.95) -> pd.DataFrame:
        """Each level's effects: how far it stands from the coefficients, on the link's scale.

        Parameters
        ----------
        group
            As in the formula, such as "clinic" or "clinic:ward". It may be left out if there is
            only one.
        level
            The share of the posterior between `lower` and `upper`.

        Returns
        -------
        pandas.DataFrame
            `mean`, `sd`, `lower` and `upper`, by `level` and `term`.

        Examples
        --------
        >>> visits = covey.datasets.visits(30)
        >>> fit = covey.glm_cmcmc("score ~ month + (month | patient)", visits, seed=1)
        >>> list(fit.ranef("patient").loc["p001"].index)
        ['Intercept', 'month']
        """
        return summarised(self._sampled, self._group(group), level, self._runtime)

    def ranef_draws(self, group: str | None = None) -> pd.DataFrame:
        """The draws of each level's effects.

        Parameters
        ----------
        group
            As for `ranef`.

        Returns
        -------
        pandas.DataFrame
            A column for each `level` and `term`. Its index is that of `draws`; or a part of it, if
            the effects were too many to keep from every iteration.

        Examples
        --------
        >>> visits = covey.datasets.visits(30)
        >>> fit = covey.glm_cmcmc("score ~ month + (month | patient)", visits, seed=1)
        >>> slope = fit.draws["month"] + fit.ranef_draws("patient")["p001", "month"]
        >>> len(slope) == len(fit.draws)
        True
        """
        found, record, kept = self._group(group), self._record, self._state.kept
        index = pd.RangeIndex(len(record.flat))
        if len(self._sampled.flat) < len(index):
            index = pd.Index(np.reshape(index.to_numpy(), (len(record.draws), -1))[kept].ravel())
        values = stored.effects_of(self._sampled)(found.columns.ravel())
        return pd.DataFrame(values, index, found.index, copy=False)

    def _at(
        self, newdata: Any, with_trials: bool, /, group_effects: str = "fitted", **options: Any
    ) -> tuple[Posterior, Rows]:
        self._refuse(options)
        posterior = self._posterior_with(group_effects)
        return posterior, rows_of(posterior, newdata, with_trials)

    def _own_terms(self, model: Regression, record: Record[Any]) -> list[Term]:
        return terms_of("fitted", model, record)

    def _by_row(self, is_demanded: bool) -> ByRow | None:
        if not stored.is_thinned(self._record):
            return super()._by_row(is_demanded)
        if is_demanded:
            raise ValueError("by_row needs every draw of the levels' effects, which were thinned.")
        return None

    def _group(self, name: str | None) -> Group:
        return named(groups_of(self._model.design, self._state), name)

    def _posterior_with(self, group_effects: str) -> Posterior:
        check_choice("group_effects", group_effects, GROUP_EFFECTS)
        return self._posterior_of(self._sampled, functools.partial(terms_of, group_effects))

    @functools.cached_property
    def _posterior(self) -> Posterior:
        return self._posterior_with("fitted")

    def _check_design(self, design: Design) -> None:
        super()._check_design(design)
        if [*map(Outline.of, design.components)] != self._state.outlines:
            raise ValueError("The formula now gives other group terms or smooths than were fitted.")

    @property
    def _levels(self) -> dict[str, int]:
        return {own.group: own.levels for own in self._state.outlines if own.kind != "smooth"}

    def _intervals(self, columns: Sequence[int], level: float, exponentiate: bool) -> np.ndarray:
        """Limits that are widened for imputation must keep a correlation between -1 and 1."""
        values, record = super()._intervals(columns, level, exponentiate), self._record
        if (tables := tables_of(record)) is not None:
            for at, column in enumerate(columns):
                if column >= self._signed and record.names[column].startswith("cor["):
                    angles = np.arctanh(record.flat[:, [column]].clip(-1 + 1e-16, 1 - 1e-16))
                    values[at] = interval_values(angles, level, tables, np.tanh)[0]
        return values

    def _judged_names(self) -> Sequence[str]:
        return [*self._record.names, *(f"an effect of {own.group}" for own in self._state.outlines)]

    def _exported(self, by_row: ByRow | None) -> Any:
        """With the levels' effects, if every draw has them."""
        record, draws = self._record, [self._record.draws[:, :, : len(self._record.names)]]
        variables, start = self._variables(), len(record.names)
        is_whole = len(self._sampled.flat) == len(record.flat)
        for group in groups_of(self._model.design, self._state).values() if is_whole else ():
            for term, columns in zip(group.terms, group.columns.T, strict=True):
                values = stored.effects_of(self._sampled)(columns)
                draws.append(values.reshape(len(record.draws), -1, len(columns)))
                place = slice(start, start := start + len(columns))
                variables[f"{term}|{group.name}"] = place, f"{group.name}_level", group.levels
        return to_arviz(np.concatenate(draws, axis=2), variables, by_row)

    def _plots(self) -> dict[str, Callable[..., Any]]:
        def of_levels(ax: Any, group: str | None = None, level: float = 0.95) -> Any:
            return caterpillar(self._group(group), self.ranef(group, level=level), level, ax)

        def of_predictor(group_effects: str = "zero", **options: Any) -> Any:
            posterior = self._posterior_with(group_effects)
            for name in options.get("predictor"), options.get("by"):
                if isinstance(name, str) and name in {*self._posterior.columns} - {
                    *posterior.columns
                }:
                    raise ValueError(
                        f"{name!r} is only in group terms, which this plot leaves out. Pass "
                        "group_effects='fitted', or see plot('ranef')."
                    )
            fitted, is_new = self._model.design.components, group_effects == "new"
            place = functools.partial(in_one_group, fitted=fitted, is_new=is_new)
            return effect(posterior, self._runtime, place=place, **options)

        return super()._plots() | {"ranef": of_levels, "effect": of_predictor}

    def _describe(self) -> tuple[str, list[tuple[str, str]]]:
        outlines, facts = self._state.outlines, super()._describe()[1]
        sizes = {
            "Groups": [
                f"{name} ({count(levels, 'level')})" for name, levels in self._levels.items()
            ],
            "Smooths": [
                f"{own.group} ({count(own.width, 'penalised basis function')})"
                for own in outlines
                if own.kind == "smooth"
            ],
        }
        at = [name for name, _ in facts].index("Priors")
        facts[at:at] = [(name, ", ".join(each)) for name, each in sizes.items() if each]
        facts += [("", line) for own in self._state.component_priors for line in own.descriptions]
        return f"Bayesian mixed model: {self.family.name} family, {self.family.link} link", facts

    def _remarks(self) -> list[str]:
        remarks = super()._remarks()
        if stored.is_thinned(self._record):
            remarks.append(
                "The levels' effects are too many to keep from every iteration, so ranef(), "
                f"predictions and loo() use {len(self._sampled.flat):,} draws."
            )
        return remarks
