"""From a formula and the user's data to the arrays of a model."""

import collections
import functools
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from covey.errors import listed, suggestion
from covey.families.base import Family, Outcome
from covey.families.response import Response
from covey.formula.coding import Layout, check_logicals
from covey.formula.components import Component, check_distinct
from covey.formula.evaluation import Evaluator, Numbers, Transforms
from covey.formula.functions import Levels
from covey.formula.groups import group_component, ids_of
from covey.formula.imputations import MOST_IMPUTATIONS, one_of
from covey.formula.levels import fitted_factor, with_used_levels
from covey.formula.parsing import parse
from covey.formula.parts import Expression, Formula
from covey.formula.preparing import (
    checked,
    complete_rows,
    without_unexposed,
    without_unused_levels,
)
from covey.formula.smooths import smooth_components, with_lines
from covey.formula.table import Columns, Table
from covey.formula.weights import Weighting, taught_by_repeats
from covey.linalg.design_matrix import DesignMatrix, Positions
from covey.linalg.repeats import Repeats, repeats_in
from covey.runtime.workers import Workers, slices


@dataclass(frozen=True)
class Design:
    """`distinct` has the design's rows, less any `repeats`.

    `sources` are the data's columns behind each coefficient, and `terms` have the positions of
    their own. New rows are coded with the `levels` of each factor, the `transforms` and the `ids`
    of each grouping. `components` has those of the group terms, in order, and then the smooths'.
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
    ids: dict[str, pd.Index] = field(default_factory=dict)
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
            parts.append(self.of_rows(rows, columns))
        return parts

    def of_rows(self, rows: Positions, columns: Columns) -> "Design":
        """One table of these rows, whose `columns` are given. Every level stays."""
        response = replace(self.response, columns=tuple(c[rows] for c in self.response.columns))
        offset = None if self.offset is None else self.offset[rows]
        part = replace(self, columns=columns, response=response, offset=offset, imputations=1)
        repeats = self.repeats and repeats_in([self.repeats.places[rows]], len(columns))
        distinct = self.rows_at(
            np.arange(len(self.columns))[rows][repeats.chosen] if repeats else rows
        )
        components = [component[rows] for component in self.components]
        return replace(part, distinct=distinct, repeats=repeats, components=components)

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
    computed: Sequence[str] = (),
) -> Design:
    """No coefficient may have a `reserved` name. Rows must be complete in `extra_columns`."""
    tables = tables_in(data)
    others, names = other_columns(extra_columns, weighting), tables[0].names
    if weighting and weighting.column not in names:
        hint = suggestion(weighting.column, names) or f" They are {listed(names, 20)}."
        raise ValueError(f"{weighting.argument} names no column: {weighting.column!r}.{hint}")
    formula = parse(text, names, others, computed)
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
    transforms, frequencies = Transforms(), None
    if weighting and not weighting.is_survey:
        frequencies = weighting.of(columns, len(tables))
        transforms = taught_by_repeats(formula, columns, frequencies)
    evaluate = Evaluator(replace(columns, values=owned), transforms, teaches=True, is_strict=True)
    design = design_from(formula, evaluate, workers, extra_columns, reserved, frequencies)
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


def tables_in(data: Any) -> list[Table]:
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
    frequencies: np.ndarray | None = None,
) -> Design:
    """`frequencies` matter only to a smooth that the transforms have yet to learn."""
    columns = evaluate.columns
    response = _response(formula.response, evaluate)
    values = {factor.code: fitted_factor(factor, evaluate) for factor in formula.factors()}
    formula = with_lines(formula, values) if formula.smooths else formula
    layout = Layout(formula.terms, values)
    ids = {part.code: ids_of(part, evaluate) for part in formula.ids}
    components = [group_component(term, ids, values) for term in formula.groups]
    for smooth in formula.smooths:
        components += smooth_components(smooth, values, evaluate.transforms, frequencies)
    if evaluate.is_strict:
        if components:
            check_distinct(components)
        for terms in (formula.terms, *(term.terms for term in formula.groups)):
            check_logicals(terms, values)
    variances = [name for own in components for name in own.sd_names + own.cor_names]
    _check_names(layout.names, [*reserved, *variances])
    for expression in formula.others.values():
        evaluate.raw(expression)  # So that its transforms learn from these rows.
    offset = evaluate.total(formula.offsets)
    repeats = layout.repeats(len(columns))
    matrix = layout.whole_matrix(len(columns), repeats, workers)
    levels = {code: v.values.categories for code, v in values.items() if isinstance(v, Levels)}
    coding = layout.names, layout.sources, layout.terms, levels, evaluate.transforms
    varying = components, {code: own.categories for code, own in ids.items()}
    return Design(
        formula, extra_columns, columns, response, matrix, repeats, offset, *coding, *varying
    )


def _plain_terms(formula: Formula, columns: Columns) -> set[str]:
    """Float columns that stand in the matrix as they are, and that nothing else will point to."""
    elsewhere = {name for part in (formula.response, *formula.offsets) for name in part.columns}
    plain = {term[0].label for term in formula.terms if len(term) == 1 and term[0].is_lookup}
    floats = {name for name, column in columns.values.items() if column.dtype == float}
    return (plain & floats) - elsewhere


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
        values = with_used_levels(label, value).values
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
