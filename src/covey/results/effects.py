"""Average marginal effects: which contrasts are asked for, over which rows, and their table."""

import functools
import math
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import pandas as pd

from covey.errors import (
    MissingDataWarning,
    NotEstimableWarning,
    check_choice,
    listed,
    suggestion,
    warn,
)
from covey.families.ordinal import Ordinal
from covey.formula.columns import Column
from covey.formula.counterfactuals import Predictor
from covey.formula.levels import written
from covey.formula.new_rows import check_row_by_row, coded
from covey.formula.table import Columns, Table
from covey.results.averages import Averages, People
from covey.results.labels import grouped, read_by
from covey.results.pooling import by_table, tables_of
from covey.results.posterior import Posterior
from covey.results.tables import (
    INTERVAL_COLUMNS,
    interval_table,
    interval_values,
    positive_share,
    ratio_values,
)
from covey.runtime.seeds import EXPECTED, generator
from covey.runtime.workers import Runtime, working
from covey.terms.term import Rows

MOST_EFFECT_VALUES = 50_000_000
_COLUMNS = {"variable", "contrast", "p_positive", *INTERVAL_COLUMNS}


@dataclass(frozen=True)
class Effects:
    """`draws` has a column for each row of `labels`; for ratios, of their logs."""

    labels: pd.DataFrame
    draws: np.ndarray
    are_ratios: bool
    tables: np.ndarray | None

    def table(self, level: float) -> pd.DataFrame:
        with working(1):
            summarise = ratio_values if self.are_ratios else interval_values
            table = interval_table(summarise(self.draws, level, self.tables))
            table["p_positive"] = positive_share(self.draws, self.tables)
        return pd.concat([self.labels, table], axis=1)

    def by_draw(self) -> pd.DataFrame:
        with working(1):
            values = np.exp(self.draws) if self.are_ratios else self.draws
        return pd.DataFrame(values, columns=pd.MultiIndex.from_frame(self.labels))


@dataclass(frozen=True)
class _Comparison:
    """Of each of `values` with the first; or with none, a slope."""

    predictor: Predictor
    values: Column | None

    def labels(self, is_ratio: bool) -> list[str]:
        if self.values is None:
            return ["per unit" if is_ratio else "slope"]
        first, *others = map(written, pd.Series(self.values).tolist())
        return [f"{other} {'/' if is_ratio else '-'} {first}" for other in others]

    def draws(self, averages: Averages, is_ratio: bool) -> tuple[np.ndarray, np.ndarray]:
        """(draws, groups, contrasts, outcomes); and by group and contrast, if undetermined."""
        predictor, values = self.predictor, self.values
        if values is None:
            found, means = averages.slope(predictor)
            found = found / means if is_ratio else found
            values = np.array([predictor.column.min(), predictor.column.max()])
        else:
            means = averages.at(predictor, values)
            found = np.log(means) if is_ratio else means
            found = found[:, :, 1:] - found[:, :, :1]
        if is_ratio and (means < 0).any():
            raise ValueError(
                f"scale='ratio' needs a positive expected outcome, but for {predictor.name} it is "
                "negative in some draws. Use scale='difference', or a model with the log link."
            )
        outside = averages.undetermined(predictor, values)
        return found, outside[:, 1:] | outside[:, :1]


def effects(
    posterior: Posterior,
    rows: Rows,
    newdata: Any,
    variable: Any,
    by: Any,
    at: Any,
    scale: str,
    runtime: Runtime,
) -> Effects:
    is_ratio = check_choice("scale", scale, ("difference", "ratio")) == "ratio"
    chosen, is_outside = posterior.usual_draws, False
    with runtime.working() as workers:
        check_row_by_row(posterior.model.design, posterior.is_by_group)
        comparisons = _comparisons(posterior, variable, at)
        people, groups = _people(posterior, rows, newdata, by)
        labels = _labels(posterior, groups, comparisons, is_ratio)
        draws = np.empty((len(chosen), len(labels)))
        for number, members, own in by_table(posterior.record, chosen):
            rng, table = (
                generator(posterior.record.seed, EXPECTED, number),
                posterior.tables[number],
            )
            averages, found = (
                Averages(posterior, table, people[number], own, not is_ratio, rng, workers),
                list[Any](),
            )
            for comparison in comparisons:
                stage = f"Averaging for {comparison.predictor.name!r}"
                averages.report = functools.partial(workers.progress.update, stage)
                task = functools.partial(comparison.draws, averages, is_ratio)
                found.append(workers.interruptibly(posterior.order, task))
            values = np.concatenate([own for own, _ in found], axis=2)
            draws[members] = values.reshape(len(members), -1)
            is_outside |= np.hstack([own for _, own in found]).repeat(values.shape[3])
    _note_undetermined(posterior, labels, draws, np.flatnonzero(is_outside))
    return Effects(labels, draws, is_ratio, tables_of(posterior.record, chosen))


def check_column(argument: str, name: Any, posterior: Posterior) -> str:
    if not isinstance(name, str) or name not in posterior.columns:
        name = name if np.isscalar(name) or name is None else type(name).__name__
        hint = (
            suggestion(str(name), posterior.columns)
            or f" The model uses {listed(posterior.columns, 20) or 'none'}."
        )
        raise ValueError(f"{argument} must name a column of the model, not {name!r}.{hint}")
    return name


def _comparisons(posterior: Posterior, variable: Any, at: Any) -> list[_Comparison]:
    design, known = posterior.model.design, posterior.columns
    names = [variable] if isinstance(variable, str) else variable
    if variable is None:
        factors = design.formula.factors(groups=posterior.is_by_group)
        names = [*dict.fromkeys(name for factor in factors for name in factor.columns)]
        names = names or [
            n for term in posterior.terms if not term.is_of_design for n in term.columns
        ]
        names = [name for name in names if len(Predictor(design, name).levels) > 1]
    if not np.iterable(names) or not len(names := list(dict.fromkeys(names))):
        raise ValueError("effects needs a variable: a column of the model, or a list of them.")
    names = [check_column("variable", name, posterior) for name in names]
    if at is None:
        return [_usual(Predictor(design, name), posterior) for name in names]
    if variable is None or len(names) > 1:
        raise ValueError("at is for one variable, as in effects('age', at=(40, 60)).")
    if np.ndim(at) != 1 or len(at) < 2:
        raise ValueError(
            f"at must be two or more values of {names[0]}, such as (a, b), not {at!r}."
        )
    predictor = Predictor(design, names[0])
    return [_Comparison(predictor, predictor.as_fitted(list(at), known, posterior.is_by_group))]


def _usual(predictor: Predictor, posterior: Posterior) -> _Comparison:
    """A number that has no slope, as in `cut(x)`, moves between its steps or its quartiles."""
    if predictor.is_factor:
        if len(levels := predictor.levels) < 2:
            raise ValueError(f"{predictor.name} has one value in the data, so it needs at=(a, b).")
        return _Comparison(predictor, levels)
    if predictor.step:
        return _Comparison(predictor, None)
    if (steps := predictor.steps()) is not None:
        return _Comparison(predictor, steps)
    column = predictor.column.astype(float)
    ends = np.array([posterior.model.outcome.quantile(column, level) for level in (0.25, 0.75)])
    return _Comparison(predictor, ends if np.ptp(ends) else np.array([column.min(), column.max()]))


def _people(
    posterior: Posterior, rows: Rows, newdata: Any, by: Any
) -> tuple[list[People], pd.DataFrame]:
    """For each imputed table; and the groups' values. A row counts by its weight and trials."""
    tables = posterior.tables
    if rows.is_fitted:
        outcome, each = posterior.model.outcome, [table.fitted_rows for table in tables]
        codes, groups = grouped(read_by(by, posterior.model.design.columns, len(tables)))
        weights = outcome.weighted(outcome.trials_or_ones).reshape(len(tables), -1)
        parts = zip(each, weights, codes.reshape(weights.shape), strict=True)
        return [People(*own, len(groups)) for own in parts], groups
    if not len(columns := rows.columns):
        raise ValueError("newdata has no complete row to average over.")
    if dropped := len(columns.index) - len(columns):
        warn(f"Dropped {dropped:,} rows of newdata for missing values.", MissingDataWarning)
    codes, groups = grouped(read_by(by, columns, 1, newdata))
    weights = _new_weights(posterior, columns, Table(newdata, "newdata"))
    return [People(rows, weights, codes, len(groups))] * len(tables), groups


def _new_weights(posterior: Posterior, columns: Columns, table: Table) -> np.ndarray:
    """New rows have weights and trials only if they have the columns for them."""
    design, weights = posterior.model.design, np.ones(len(columns))

    def with_also(names: list[str]) -> Columns:
        found = table.read(names).subset(
            np.arange(len(columns.index))[columns.positions(slice(None))]
        )
        return replace(columns, values=found.values | columns.values)

    if (weighting := design.weighting) and weighting.column in table.names:
        weighting.without_zeros(given := with_also([weighting.column]), 1)
        weights = weighting.of(given, 1)
    counts = [name for name in design.formula.response.columns if name in table.names]
    if len(design.response.columns) == 2 and counts:
        trials = coded(design, with_also(counts), True, True, posterior.is_by_group).trials
        weights = weights * cast(np.ndarray, trials)
    return weights


def _labels(
    posterior: Posterior, groups: pd.DataFrame, comparisons: list[_Comparison], is_ratio: bool
) -> pd.DataFrame:
    family, response = posterior.model.outcome.family, posterior.model.design.response.label
    pairs = [(own.predictor.name, label) for own in comparisons for label in own.labels(is_ratio)]
    levels = cast(Ordinal, family).levels if family.has_cuts else [None]
    names = [*groups, *[response] * family.has_cuts]
    if clashes := [name for name in names if name in _COLUMNS or names.count(name) > 1]:
        raise ValueError(
            f"The table of effects would have two columns named {clashes[0]!r}. Rename it, as "
            f"in by=data[{clashes[0]!r}].rename('group')."
        )
    shape = len(groups), len(pairs), len(levels)
    if math.prod(shape) * len(posterior.usual_draws) > MOST_EFFECT_VALUES:
        raise ValueError(
            f"{math.prod(shape):,} effects in {len(groups):,} groups are past the limit of "
            f"{MOST_EFFECT_VALUES:,} values of their draws. Name fewer variables, or a coarser by."
        )
    group, pair, level = np.unravel_index(np.arange(math.prod(shape)), shape)
    labels = groups.iloc[group].reset_index(drop=True)
    if family.has_cuts:
        labels[response] = pd.Series(levels).to_numpy()[level]
    labels["variable"], labels["contrast"] = np.array(pairs, dtype=object)[pair].T
    return labels


def _note_undetermined(
    posterior: Posterior, labels: pd.DataFrame, draws: np.ndarray, places: np.ndarray
) -> None:
    if not len(places):
        return
    is_blank, first = posterior.model.prior.is_default, labels.iloc[places[0]]
    if is_blank:
        draws[:, places] = np.nan
    warn(
        f"The data do not determine {len(places):,} of the effects, such as {first['variable']} "
        f"({first['contrast']}): some rows would fall in an empty cell, or break an exact relation "
        f"between columns. {'They get NaN' if is_blank else 'They lean on the prior'}; `by` or "
        "`newdata` can set those rows apart.",
        NotEstimableWarning,
    )
