"""From a formula and the user's data to the arrays of a model."""

import collections
import functools
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from covey.errors import listed, suggestion
from covey.families.base import Family, Outcome
from covey.families.response import Response
from covey.formula.coding import Layout, check_logicals
from covey.formula.components import Component
from covey.formula.evaluation import Evaluator, Numbers, Transforms
from covey.formula.functions import Levels
from covey.formula.imputations import MOST_IMPUTATIONS, one_of
from covey.formula.parsing import Expression, Formula, parse
from covey.formula.preparing import (
    checked,
    complete_rows,
    used_levels,
    without_unexposed,
    without_unused_levels,
)
from covey.formula.table import Columns, Table
from covey.formula.weights import Weighting, taught_by_repeats
from covey.linalg.design_matrix import DesignMatrix, Positions
from covey.linalg.repeats import Repeats, repeats_in
from covey.runtime.workers import Workers, slices


@dataclass(frozen=True)
class Design:
    """`distinct` has the design's rows, less any `repeats`.

    `sources` are the data's columns behind each coefficient, and `terms` have the positions of
    their own. `levels`, by factor, and `transforms` are what new rows must be coded with.
    `rows_unexposed` and `rows_weightless` count those left out for no exposure, and for no weight.
    """

    formula: Formula
    extra_columns: Sequence[str]
    columns: Columns
    response: Response
    distinct: DesignMatrix
    repeats: Repeats | None
    offset: np.ndarray | None
    names: list[str]
    sources: list[frozenset[str]]
    terms: dict[str, list[int]]
    levels: dict[str, pd.Index]
    transforms: Transforms
    components: Sequence[Component] = ()
    imputations: int = 1
    weighting: Weighting | None = None
    rows_unexposed: int = 0
    rows_weightless: int = 0

    def outcome(self, family: Family) -> Outcome:
        """Or an error that names the first row that the family cannot take."""
        return replace(family.outcome(self.response, self.offset), weights=self.weights)

    @functools.cached_property
    def weights(self) -> np.ndarray | None:
        return self.weighting.of(self.columns, self.imputations) if self.weighting else None

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """The weighted mean and sd of each of the matrix's columns."""
        weights = np.ones(len(self.columns)) if self.weights is None else self.weights
        return self.distinct.moments(self.repeats.sums(weights) if self.repeats else weights)

    def parts(self) -> list["Design"]:
        """One design for each imputed table, all coded alike."""
        if self.imputations == 1:
            return [self]
        parts = []
        for number, rows in enumerate(slices(len(self.columns), self.rows)):
            columns = one_of(self.columns, number, self.imputations)
            response = replace(self.response, columns=tuple(c[rows] for c in self.response.columns))
            offset = None if self.offset is None else self.offset[rows]
            part = replace(self, columns=columns, response=response, offset=offset, imputations=1)
            repeats = self.repeats and repeats_in([self.repeats.places[rows]], self.rows)
            distinct = self.rows_at(rows.start + repeats.chosen if repeats else rows)
            components = [component[rows] for component in self.components]
            parts.append(replace(part, distinct=distinct, repeats=repeats, components=components))
        return parts

    def rows_at(self, rows: Positions) -> DesignMatrix:
        return self.distinct[self.repeats.places[rows] if self.repeats else rows]

    @property
    def matrix(self) -> DesignMatrix:
        """With every row."""
        return self.rows_at(slice(None)) if self.repeats else self.distinct

    @property
    def rows(self) -> int:
        """In each imputed table."""
        return len(self.columns) // self.imputations

    @property
    def units(self) -> int:
        """How many rows each table stands for: more than it has, if they have frequencies."""
        if self.weighting is None or self.weighting.is_survey:
            return self.rows
        return round(self.weighting.of(self.columns, self.imputations).sum() / self.imputations)

    @property
    def has_intercept(self) -> bool:
        return not self.formula.terms[0]

    @property
    def rows_dropped(self) -> int:
        """For missing values."""
        left_out = (len(self.columns.index) - len(self.columns)) // self.imputations
        return left_out - self.rows_unexposed - self.rows_weightless


def build_design(
    text: str,
    data: Any,
    workers: Workers,
    reserved: Collection[str],
    extra_columns: Sequence[str] = (),
    counts_events: bool = False,
    weighting: Weighting | None = None,
) -> Design:
    """No coefficient may have a `reserved` name. Rows must be complete in `extra_columns`."""
    tables = _tables(data)
    others, names = other_columns(extra_columns, weighting), tables[0].names
    if weighting and weighting.column not in names:
        hint = suggestion(weighting.column, names) or f" They are {listed(names, 20)}."
        raise ValueError(f"{weighting.argument} names no column: {weighting.column!r}.{hint}")
    formula = parse(text, names, outside_dot=others)
    complete = complete_rows([*formula.columns(), *others], tables)
    weighted = weighting.without_zeros(complete, len(tables)) if weighting else complete
    columns = checked(formula, weighted, extra_columns)
    if counts_events and formula.offsets:
        columns = without_unexposed(formula, columns, len(tables))
    weightless, unexposed = (-np.diff([*map(len, (complete, weighted, columns))])).tolist()
    columns = without_unused_levels(formula, columns)
    # The fit outlives the user's table, so it needs its own columns; the matrix holds most.
    shared = _plain_terms(formula, columns)
    owned = {name: own if name in shared else own.copy() for name, own in columns.values.items()}
    transforms = Transforms()
    if weighting and not weighting.is_survey:
        transforms = taught_by_repeats(formula, columns, weighting.of(columns, len(tables)))
    evaluate = Evaluator(replace(columns, values=owned), transforms, teaches=True, is_strict=True)
    design = design_from(formula, evaluate, workers, extra_columns, reserved)
    for name in shared:
        column = design.names.index(name)
        owned[name] = owned[name].copy() if design.repeats else design.distinct.column(column)
    return replace(
        design,
        imputations=len(tables),
        weighting=weighting,
        rows_unexposed=unexposed // len(tables),
        rows_weightless=weightless // len(tables),
    )


def other_columns(extra_columns: Sequence[str], weighting: Weighting | None) -> list[str]:
    """Those that a model reads, and a formula's dot leaves out."""
    return [*extra_columns, *([weighting.column] if weighting else [])]


def _tables(data: Any) -> list[Table]:
    if not isinstance(data, list | tuple):
        return [Table(data)]
    if not 0 < len(data) <= MOST_IMPUTATIONS:
        raise ValueError(
            f"A list must hold 1 to {MOST_IMPUTATIONS} imputed tables, not {len(data):,} items."
        )
    return [Table(table, "Each item of data") for table in data]


def design_from(
    formula: Formula,
    evaluate: Evaluator,
    workers: Workers,
    extra_columns: Sequence[str],
    reserved: Collection[str] = (),
) -> Design:
    columns = evaluate.columns
    response = _response(formula.response, evaluate)
    values = {factor.code: _fitted_factor(factor, evaluate) for factor in formula.factors}
    layout = Layout(formula.terms, values)
    _check_names(layout.names, reserved)
    if evaluate.is_strict:
        check_logicals(formula.terms, values)
    offset = evaluate.total(formula.offsets)
    repeats = layout.repeats(len(columns))
    matrix = layout.whole_matrix(len(columns), repeats, workers)
    levels = {code: v.values.categories for code, v in values.items() if isinstance(v, Levels)}
    coding = layout.names, layout.sources, layout.terms, levels, evaluate.transforms
    return Design(formula, extra_columns, columns, response, matrix, repeats, offset, *coding)


def _plain_terms(formula: Formula, columns: Columns) -> set[str]:
    """Float columns that stand in the matrix as they are, and that nothing else will point to."""
    elsewhere = {name for part in (formula.response, *formula.offsets) for name in part.columns}
    plain = {term[0].label for term in formula.terms if len(term) == 1 and term[0].is_lookup}
    floats = {name for name, column in columns.values.items() if column.dtype == float}
    return (plain & floats) - elsewhere


def _fitted_factor(factor: Expression, evaluate: Evaluator) -> Numbers | Levels:
    raw = evaluate.raw(factor)
    value = evaluate.classify(factor, raw)
    if isinstance(value, Numbers):
        if evaluate.is_strict and not factor.is_lookup:
            compares = re.search(r"[=!]=|[<>]| in ", factor.code)
            if np.isscalar(raw) or (compares and not any(map(np.ptp, value.columns.values()))):
                raise ValueError(
                    f"{factor.label} is the same in every row. Check what it computes."
                )
        return value
    value = _with_used_levels(factor.label, value)
    if len(value.values.categories) == 1:
        raise ValueError(
            f"{factor.label} has the one level {value.values.categories.tolist()[0]!r} in the "
            "rows used, so it has no effect to estimate. Take it out of the formula."
        )
    return value


def _with_used_levels(label: str, value: Levels) -> Levels:
    values = used_levels(value.values)
    if value.baseline is not None:
        levels = values.categories.tolist()
        matches = [level for level in levels if value.baseline in (level, str(level))]
        if not matches:
            raise ValueError(f"{label} has no level {value.baseline!r}, only {listed(levels)}.")
        levels.remove(matches[0])
        values = values.reorder_categories([matches[0], *levels])
    return replace(value, values=values)


def _response(expression: Expression, evaluate: Evaluator) -> Response:
    label, row_name = expression.label, evaluate.columns.row_name
    if not expression.variables:
        raise ValueError(f"The response {label} uses no column of the data.")
    raw = evaluate.raw(expression)
    if isinstance(raw, tuple):
        if len(raw) != 2:
            raise ValueError(f"{label} must have two parts: cbind(successes, failures).")
        return Response(label, row_name, tuple(evaluate.numbers(label, part) for part in raw))
    value = evaluate.classify(expression, raw)
    if isinstance(value, Numbers):
        if len(value.columns) != 1:
            raise ValueError(f"The response {label} must be one column.")
        return Response(label, row_name, tuple(value.columns.values()), is_logical=value.is_logical)
    values = value.values
    if len(values.categories) != 2 or value.baseline is not None:
        values = _with_used_levels(label, value).values
    if not values.ordered and value.baseline is None and values.categories.dtype.kind == "O":
        # By code point "Yes" would come before "no", and every sign would be reversed.
        alphabetical = sorted(values.categories, key=lambda level: str(level).casefold())
        values = values.reorder_categories(alphabetical)
    codes, levels = (values.codes.astype(float),), values.categories.tolist()
    return Response(label, row_name, codes, levels, is_ordered=bool(values.ordered))


def _check_names(names: Sequence[str], reserved: Collection[str]) -> None:
    if not names:
        raise ValueError("The formula has no coefficients. Keep an intercept or add a term.")
    for name, count in collections.Counter([*names, *reserved]).items():
        if count > 1:
            raise ValueError(
                f"The name {name!r} would stand for two columns of the draws. "
                "Rename that column of the data."
            )
