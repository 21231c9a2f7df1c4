"""Turns evaluated factors into the design matrix, under formulaic's rules and names."""

import itertools
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import formulaic
import numpy as np
import pandas as pd
from formulaic.parser.types import Factor, Term
from formulaic.transforms import encode_contrasts

from covey.formula.evaluation import Numbers
from covey.formula.functions import Levels
from covey.formula.limits import check_cells, check_width
from covey.formula.parts import Expression
from covey.linalg.design_matrix import DesignMatrix, Positions
from covey.linalg.repeats import Repeats, repeats_in
from covey.runtime.workers import Workers

# A term keeps its codes if it has this many columns for each entry of a row. A design does if
# that saves it this many multiplications a row, at three for an entry.
_LEAST_COLUMNS_PER_ENTRY, _LEAST_SAVING = 4, 10

_Terms = Sequence[tuple[Expression, ...]]
Values = dict[str, Numbers | Levels]
_Product = list[tuple[Expression, bool]]


@dataclass(frozen=True)
class _Coded:
    """A factor's columns: given outright, or as a row of `coding` for each of its `codes`.

    If no level has more than one column, `indicated` has each one's column and its value there.
    """

    names: list[str]
    columns: Sequence[np.ndarray] = ()
    codes: np.ndarray = field(default_factory=lambda: np.zeros(0, dtype=int))
    coding: np.ndarray | None = None
    indicated: tuple[np.ndarray, np.ndarray] | None = None

    def rows(self, rows: Positions) -> np.ndarray:
        if self.indicated:
            places, values = self.entries(rows)
            return (places == np.arange(len(self.names))) * values
        if self.coding is not None:
            return self.coding.take(self.codes[rows], axis=0)
        if len(self.columns) == 1:
            return self.columns[0][rows, None]
        return np.column_stack([column[rows] for column in self.columns])

    def entries(self, rows: Positions) -> tuple[np.ndarray, np.ndarray]:
        """The columns in which the rows may not be 0, and their values there."""
        if not self.indicated:
            return np.arange(len(self.names))[None], self.rows(rows)
        codes = self.codes[rows].astype(np.intp)
        return self.indicated[0].take(codes)[:, None], self.indicated[1].take(codes)[:, None]


class Layout:
    """The columns of a design, known before any of it is allocated."""

    def __init__(self, terms: _Terms, values: Values) -> None:
        # A term's own width is known at once, where working out all the products can take long.
        for term in terms:
            _check_width([[(factor, False) for factor in term]], values)
        by_term = _products(terms, _spanning(values))
        products = [*itertools.chain(*by_term)]
        _check_width(products, values)
        coded: dict[tuple[str, bool], _Coded] = {}
        for factor, reduced in itertools.chain(*products):
            if (factor.code, reduced) not in coded:
                coded[factor.code, reduced] = _code(factor.label, values[factor.code], reduced)
        self._factors = list(coded.values())
        self._products = [[coded[f.code, reduced] for f, reduced in part] for part in products]
        widths = np.array([_width(product, values) for product in products], dtype=int)
        # For each column, the data's columns that it is made from.
        self.sources: list[frozenset[str]] = []
        for product, width in zip(products, widths, strict=True):
            self.sources += [frozenset(name for f, _ in product for name in f.columns)] * width
        self.names = [
            ":".join(names[::-1]) or "Intercept"  # The first factor's columns change fastest.
            for product in self._products
            for names in itertools.product(*(factor.names for factor in product[::-1]))
        ]

        columns = itertools.count()
        self.terms = {
            ":".join(factor.label for factor in term) or "Intercept": [
                *itertools.islice(columns, sum(_width(product, values) for product in own))
            ]
            for term, own in zip(terms, by_term, strict=True)
        }

        self._starts = np.cumsum(widths) - widths
        not_indicated = ([len(f.names) for f in own if not f.indicated] for own in self._products)
        entries = np.array([math.prod(sizes) for sizes in not_indicated])
        keeps = widths >= _LEAST_COLUMNS_PER_ENTRY * np.maximum(entries, 1)
        self._keeps_codes = keeps & ((widths - 3 * entries) @ keeps >= _LEAST_SAVING)
        self._dense_columns = np.flatnonzero(np.repeat(~self._keeps_codes, widths))
        self._entries = int(entries @ self._keeps_codes)

    def repeats(self, rows: int) -> Repeats | None:
        """Found from the factors, before any of the matrix is made."""
        keys = [key for own in self._factors for key in own.columns or [own.codes]]
        return repeats_in(keys, rows)

    def matrix(self, rows: Positions) -> DesignMatrix:
        count = rows.stop - rows.start if isinstance(rows, slice) else len(rows)
        return self._fill(self._empty(count), rows)

    def whole_matrix(self, rows: int, repeats: Repeats | None, workers: Workers) -> DesignMatrix:
        """Of the distinct rows, if there are `repeats`."""
        rows = rows if repeats is None else len(repeats.chosen)
        check_cells(rows, len(self._dense_columns) + 2 * self._entries)
        matrix = self._empty(rows)

        def fill(block: slice) -> None:
            self._fill(matrix[block], block if repeats is None else repeats.chosen[block])

        list(workers.map(fill, matrix.blocks()))
        return matrix.compressed()

    def _empty(self, rows: int) -> DesignMatrix:
        dense, shape = np.empty((rows, len(self._dense_columns))), (rows, self._entries)
        coded = np.empty(shape, np.int32), np.empty(shape)
        return DesignMatrix(len(self.names), dense, self._dense_columns, *coded)

    def _fill(self, out: DesignMatrix, rows: Positions) -> DesignMatrix:
        def crossed(join: np.ufunc, slow: np.ndarray, fast: np.ndarray) -> np.ndarray:
            both = join(slow[:, :, None], fast[:, None, :])
            return both.reshape(len(both), -1)

        column = entry = 0
        for at, product in enumerate(self._products):
            if self._keeps_codes[at]:
                (codes, values), stride = product[0].entries(rows), len(product[0].names)
                for factor in product[1:]:
                    places, own = factor.entries(rows)
                    codes = crossed(np.add, stride * places, codes)
                    values, stride = crossed(np.multiply, own, values), stride * len(factor.names)
                part = slice(entry, entry := entry + values.shape[1])
                out.codes[:, part], out.values[:, part] = self._starts[at] + codes, values
                continue
            block = product[0].rows(rows) if product else np.ones((1, 1))
            for factor in product[1:]:
                block = crossed(np.multiply, factor.rows(rows), block)
            out.dense[:, column : (column := column + block.shape[1])] = block
        return out


def check_logicals(terms: _Terms, values: Values) -> None:
    """R takes a logical as a factor, and Python as 0 and 1. Mostly the two give one model."""
    logical = {code for code, v in values.items() if isinstance(v, Numbers) and v.is_logical}
    codes = [frozenset(factor.code for factor in term) for term in terms]
    for term, own in zip(terms, codes, strict=True):
        for factor in term:
            if factor.code in logical and own - {factor.code} not in codes:
                spanning = _spanning(values)
                widths = [
                    sum(
                        _width(p, values, factors) for own in _products(terms, factors) for p in own
                    )
                    for factors in (spanning, spanning | {factor.code})
                ]
                if widths[0] != widths[1]:
                    raise ValueError(
                        f"In {':'.join(part.label for part in term)}, it is unclear whether the "
                        f"rows where {factor.label} is false get a coefficient. Write "
                        f"C({factor.label}) if they do, as in R, or as.numeric({factor.label})."
                    )


def _spanning(values: Values) -> set[str]:
    """The factors whose columns add up to the intercept."""
    return {code for code, v in values.items() if isinstance(v, Levels) or v.spans_intercept}


def _products(terms: _Terms, spanning: Collection[str]) -> list[list[_Product]]:
    """The products of factors that span each term, and whether each factor drops a column.

    That depends only on which factors are `spanning`, so formulaic can decide it on dummy data.
    """
    codes = [{factor.code for factor in term} for term in terms]
    # As in most formulas, each factor's margin is there already, so each drops a column.
    if all(
        own - {code} in codes[:at] for at, own in enumerate(codes) for code in own & {*spanning}
    ):
        return [[[(factor, factor.code in spanning) for factor in term]] for term in terms]
    factors = {factor.code: factor for term in terms for factor in term}
    two_levels, numbers = pd.Categorical(["a", "b"]), np.zeros(2)
    dummies = {code: two_levels if code in spanning else numbers for code in factors}
    one = Factor("1", eval_method="literal")
    formula = [Term([Factor(factor.code) for factor in term] or [one]) for term in terms]
    trial = formulaic.SimpleFormula(formula).get_model_matrix(
        pd.DataFrame(dummies), context={}, output="numpy", na_action="ignore"
    )
    return [
        [
            [(factors[scoped.factor.expr], scoped.reduced) for scoped in product.factors]
            for product in term.scoped_terms
        ]
        for term in trial.model_spec.structure
    ]


def _width(product: _Product, values: Values, as_factors: Collection[str] = ()) -> int:
    def columns(code: str) -> int:
        if isinstance(value := values[code], Levels):
            return len(value.values.categories)
        return 2 if value.is_logical and code in as_factors else len(value.columns)

    return math.prod(columns(factor.code) - reduced for factor, reduced in product)


def _check_width(products: Sequence[_Product], values: Values) -> None:
    widths = [_width(product, values) for product in products]
    blame = ""
    if max(widths, default=0) > 100:
        widest = ":".join(factor.label for factor, _ in products[widths.index(max(widths))])
        blame = f" The term {widest} alone has {max(widths):,}: is it an identifier?"
    check_width(sum(widths), blame)


def _code(label: str, value: Numbers | Levels, reduced: bool) -> _Coded:
    if isinstance(value, Numbers):
        return _Coded(list(value.columns)[reduced:], list(value.columns.values())[reduced:])
    levels, codes = value.values.categories, value.values.codes
    if value.contrasts is None:  # Treatment coding, with no matrix of levels by levels.
        names = [f"{label}[{'T.' * reduced}{level}]" for level in levels[reduced:]]
        places = np.arange(len(levels)) - reduced
        return _Coded(names, codes=codes, indicated=(places.clip(0), 1.0 * (places >= 0)))
    levels = pd.Categorical(levels, categories=levels)
    try:
        coding = encode_contrasts(levels, value.contrasts, reduced_rank=reduced, output="pandas")
    except Exception as error:
        raise ValueError(f"Cannot code {label}: {error}") from error
    pattern = coding.__formulaic_metadata__.get_format()
    names = [pattern.format(name=label, field=field) for field in coding.columns]
    matrix = np.ascontiguousarray(coding.to_numpy(float))
    if np.count_nonzero(matrix, axis=1).max() > 1:
        return _Coded(names, codes=codes, coding=matrix)
    return _Coded(names, codes=codes, indicated=((matrix != 0).argmax(axis=1), matrix.sum(axis=1)))
