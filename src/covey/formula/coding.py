"""Turns evaluated factors into the design matrix, under formulaic's rules and names."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import formulaic
import numpy as np
import pandas as pd
from formulaic.parser.types import Factor, Term
from formulaic.transforms import encode_contrasts

from covey.formula.evaluation import Numbers
from covey.formula.functions import Levels
from covey.formula.parsing import Expression
from covey.runtime.workers import Workers, row_blocks

MOST_COEFFICIENTS = 5_000
MOST_CELLS = 10**9


@dataclass(frozen=True)
class _Coded:
    """A factor's columns: given outright, or as a row of `coding` for each of its `codes`."""

    names: list[str]
    columns: Sequence[np.ndarray] = ()
    codes: np.ndarray | None = None
    coding: np.ndarray | None = None

    def rows(self, rows: slice) -> np.ndarray:
        if self.codes is not None and self.coding is not None:
            return self.coding[self.codes[rows]]
        if len(self.columns) == 1:
            return self.columns[0][rows, None]
        return np.column_stack([column[rows] for column in self.columns])

    def steps(self) -> list[float]:
        """How far each column moves between levels, or NaN for one with over two values."""
        if self.coding is not None:
            return np.subtract(
                self.coding.max(axis=0), self.coding.min(axis=0), dtype=float
            ).tolist()
        return [_step(column) for column in self.columns]


class Layout:
    """The columns of a design, known before any of it is allocated."""

    def __init__(
        self, terms: Sequence[tuple[Expression, ...]], values: dict[str, Numbers | Levels]
    ) -> None:
        products = _products(terms, values)
        _check_width(products, values)
        coded: dict[tuple[str, bool], _Coded] = {}
        for factor, reduced in itertools.chain(*products):
            if (factor.code, reduced) not in coded:
                coded[factor.code, reduced] = _code(factor.label, values[factor.code], reduced)
        self._products = [[coded[f.code, reduced] for f, reduced in part] for part in products]
        self.names = [
            ":".join(names) or "Intercept"
            for product in self._products
            for names in _first_fastest([factor.names for factor in product])
        ]

    def steps(self) -> np.ndarray:
        """The step of each column made of two-valued factors only, or of none; otherwise NaN."""
        return np.array(
            [
                math.prod(steps)
                for product in self._products
                for steps in _first_fastest([factor.steps() for factor in product])
            ]
        )

    def matrix(self, rows: slice) -> np.ndarray:
        matrix = np.empty((rows.stop - rows.start, len(self.names)))
        self._fill(matrix, rows)
        return matrix

    def whole_matrix(self, rows: int, workers: Workers) -> np.ndarray:
        if rows * len(self.names) > MOST_CELLS:
            raise ValueError(
                f"The design would have {rows:,} rows and {len(self.names):,} columns, past the "
                f"limit of {MOST_CELLS:,} cells. Use fewer terms, levels or rows."
            )
        matrix = np.empty((rows, len(self.names)))
        blocks = row_blocks(*matrix.shape)
        list(workers.map(lambda block: self._fill(matrix[block], block), blocks))
        return matrix

    def _fill(self, out: np.ndarray, rows: slice) -> None:
        start = 0
        for product in self._products:
            block = product[0].rows(rows) if product else np.ones((1, 1))
            for factor in product[1:]:
                block = (factor.rows(rows)[:, :, None] * block[:, None, :]).reshape(len(out), -1)
            out[:, start : start + block.shape[1]] = block
            start += block.shape[1]


_Product = list[tuple[Expression, bool]]


def _products(
    terms: Sequence[tuple[Expression, ...]], values: dict[str, Numbers | Levels]
) -> list[_Product]:
    """The products of factors that span the terms, and whether each factor drops a level.

    That depends only on which factors are categorical, so formulaic decides it on stand-ins.
    """
    if not any(isinstance(value, Levels) for value in values.values()):
        return [[(factor, False) for factor in term] for term in terms]
    factors = {factor.code: factor for term in terms for factor in term}
    two_levels, numbers = pd.Categorical(["a", "b"]), np.zeros(2)
    stand_ins = {c: two_levels if isinstance(values[c], Levels) else numbers for c in factors}
    one = Factor("1", eval_method="literal")
    formula = [Term([Factor(factor.code) for factor in term] or [one]) for term in terms]
    trial = formulaic.SimpleFormula(formula).get_model_matrix(
        pd.DataFrame(stand_ins), context={}, output="numpy", na_action="ignore"
    )
    return [
        [(factors[scoped.factor.expr], scoped.reduced) for scoped in product.factors]
        for term in trial.model_spec.structure
        for product in term.scoped_terms
    ]


def _check_width(products: Sequence[_Product], values: dict[str, Numbers | Levels]) -> None:
    def width(factor: Expression, reduced: bool) -> int:
        value = values[factor.code]
        if isinstance(value, Numbers):
            return len(value.columns)
        return len(value.values.categories) - reduced

    widths = [math.prod(width(*part) for part in product) for product in products]
    if sum(widths) > MOST_COEFFICIENTS:
        widest = ":".join(factor.label for factor, _ in products[int(np.argmax(widths))])
        blame = f" The term {widest} alone has {max(widths):,}: is it an identifier?"
        raise ValueError(
            f"The model would have {sum(widths):,} coefficients, past the limit of "
            f"{MOST_COEFFICIENTS:,}.{blame if max(widths) > 100 else ''}"
        )


def _code(label: str, value: Numbers | Levels, reduced: bool) -> _Coded:
    if isinstance(value, Numbers):
        return _Coded(list(value.columns), list(value.columns.values()))
    levels = value.values.categories
    try:
        coding = encode_contrasts(
            pd.Categorical(levels, categories=levels),
            value.contrasts,
            reduced_rank=reduced,
            output="pandas",
        )
    except Exception as error:
        raise ValueError(f"Cannot code {label}: {error}") from error
    pattern = coding.__formulaic_metadata__.get_format()
    names = [pattern.format(name=label, field=field) for field in coding.columns]
    return _Coded(names, codes=value.values.codes, coding=np.ascontiguousarray(coding.to_numpy()))


def _first_fastest(choices: Sequence[Sequence[Any]]) -> list[tuple[Any, ...]]:
    return [combination[::-1] for combination in itertools.product(*choices[::-1])]


def _step(column: np.ndarray) -> float:
    if len(set(column[:32].tolist())) > 2:
        return math.nan
    low, high = column.min(), column.max()
    return high - low if low < high and ((column == low) | (column == high)).all() else math.nan
