"""Evaluates one expression of a formula, with R's logic and float64 arithmetic."""

import ast
import re
import zlib
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from formulaic.materializers.types import FactorValues
from formulaic.utils.cast import as_columns
from formulaic.utils.stateful_transforms import stateful_eval

from covey.formula.columns import as_stored, as_variable
from covey.formula.functions import NAMESPACE, Levels
from covey.formula.parsing import Expression
from covey.formula.spelling import STRING
from covey.formula.table import Columns


def _is_among(values: Any, choices: Any) -> np.ndarray:
    return np.isin(
        np.asarray(values), [_alike(values, choice) for choice in np.ravel(choices).tolist()]
    )


def _alike(values: Any, constant: Any) -> Any:
    """R would turn a number into text to compare them, where Python finds them never equal."""
    first = np.asarray(values).ravel()[:1].tolist()
    if first and isinstance(first[0], str) != isinstance(constant, str):
        raise ValueError(f"it compares text with numbers, such as {first[0]!r} with {constant!r}")
    return constant


_HELPERS = {
    "_and": np.logical_and,
    "_or": np.logical_or,
    "_not": np.logical_not,
    "_in": _is_among,
    "_alike": _alike,
    "_number": lambda values: values * 1.0,
}


@dataclass(frozen=True)
class Numbers:
    """Finite float64 columns, by name."""

    columns: dict[str, np.ndarray]


class Evaluator:
    """`state` holds what transforms such as `scale` learn from the first rows they see."""

    def __init__(self, columns: Columns, state: dict[str, Any]) -> None:
        self.columns, self.state, self._is_fitting = columns, state, not state
        state.setdefault("summaries", {})

    def __call__(self, expression: Expression) -> Numbers | Levels:
        return self.classify(expression, self.raw(expression))

    def raw(self, expression: Expression) -> Any:
        variables = {}
        for alias, variable in expression.variables.items():
            column = self.columns.values[variable.column]
            variables[alias] = (
                as_stored(column) if variable.as_stored else as_variable(variable.column, column)
            )
        if expression.is_lookup:
            return variables[expression.code]
        try:
            series = {alias: pd.Series(values, copy=False) for alias, values in variables.items()}
            names = NAMESPACE | _HELPERS | series | {"_kept": self._kept}
            return stateful_eval(_with_r_semantics(expression.code), names, None, self.state, None)
        except Exception as error:
            raise ValueError(f"Cannot compute {expression.label}: {error}") from error

    def _kept(self, code: str, value: Any) -> Any:
        """A summary of the rows, such as their mean, keeps the value that it had in the fit."""
        kept = self.state["summaries"]
        is_numbers = isinstance(value, float | np.number | np.ndarray)
        if self._is_fitting and is_numbers and np.shape(value)[:1] != (len(self.columns),):
            kept[code] = value
        return kept.get(code, value)

    def classify(self, expression: Expression, value: Any) -> Numbers | Levels:
        label = expression.label
        if type(value) is np.ndarray and value.ndim == 1 and value.dtype == float:
            return Numbers({label: self.numbers(label, value)})
        if isinstance(value, FactorValues):
            value = as_columns(value)
        if isinstance(value, pd.DataFrame) or (isinstance(value, np.ndarray) and value.ndim == 2):
            value = as_columns(value)
        if isinstance(value, dict):
            parts = {f"{label}[{key}]": part for key, part in value.items()}
            return Numbers({name: self.numbers(name, part) for name, part in parts.items()})
        if isinstance(value, FactorValues):
            value = value.__wrapped__
        if isinstance(value, tuple):
            raise ValueError(f"{label} can only be the response.")
        if getattr(getattr(value, "dtype", None), "kind", "f") in "OUT":
            value = Levels(pd.Categorical(value))
        if not isinstance(value, Levels):
            return Numbers({label: self.numbers(label, value)})
        self._check_length(label, value.values)
        if (value.values.codes < 0).any():
            row = self.columns.row_name(int(value.values.codes.argmin()))
            raise ValueError(f"{label} has no level in {row}.")
        return self._with_whole_levels(expression, value)

    def numbers(self, label: str, value: Any) -> np.ndarray:
        if isinstance(value, Levels) or getattr(getattr(value, "dtype", None), "kind", "") in (
            "O",
            "U",
        ):
            raise ValueError(f"{label} must be numbers, not categories.")
        values = np.asarray(value, dtype=float)
        if values.ndim == 0:
            values = np.full(len(self.columns), values)
        self._check_length(label, values)
        finite = np.isfinite(values)
        if not finite.all():
            row = int(finite.argmin())
            raise ValueError(
                f"{label} must be finite, but is {values[row]} in {self.columns.row_name(row)}."
            )
        return values

    def _check_length(self, label: str, values: Any) -> None:
        if values.shape != (len(self.columns),):
            raise ValueError(f"{label} must give one value for each row.")

    def _with_whole_levels(self, expression: Expression, value: Levels) -> Levels:
        """Arithmetic on integer columns is done in float64, but its levels are still integers."""
        levels = value.values.categories
        inputs = (self.columns.values[used.column] for used in expression.variables.values())
        if levels.dtype.kind != "f" or any(column.dtype.kind == "f" for column in inputs):
            return value
        if not (levels == levels.astype(np.int64)).all():
            return value
        return replace(value, values=value.values.rename_categories(levels.astype(np.int64)))


def _with_r_semantics(code: str) -> str:
    # Python's words, unlike its symbols, bind more loosely than comparisons, as R's symbols do.
    words = {"&": " and ", "|": " or "}
    code = re.sub(rf"{STRING}|[&|]", lambda at: words.get(at[0], at[0]), code)
    return ast.unparse(_RSemantics().visit(ast.parse(code, mode="eval")))


def _call(helper: str, *arguments: ast.expr) -> ast.expr:
    return ast.Call(ast.Name(helper), list(arguments), [])


def _number(node: ast.expr) -> ast.expr:
    """NumPy would add two truth values with a logical or."""
    return _call("_number", node) if isinstance(node, ast.Compare | ast.Call) else node


class _RSemantics(ast.NodeTransformer):
    def visit_Call(self, node: ast.Call) -> ast.expr:
        key = f"call{zlib.crc32(ast.unparse(node).encode())}"
        self.generic_visit(node)
        return _call("_kept", ast.Constant(key), node)

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        return ast.BinOp(_number(self.visit(node.left)), node.op, _number(self.visit(node.right)))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        if isinstance(node.op, ast.Not | ast.Invert):
            return _call("_not", self.visit(node.operand))
        return ast.UnaryOp(node.op, _number(self.visit(node.operand)))

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        combined, *others = (self.visit(value) for value in node.values)
        for other in others:
            combined = _call("_and" if isinstance(node.op, ast.And) else "_or", combined, other)
        return combined

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        self.generic_visit(node)
        if isinstance(node.ops[0], ast.In):
            return _call("_in", node.left, node.comparators[0])
        if isinstance(node.comparators[0], ast.Constant):
            node.comparators[0] = _call("_alike", node.left, node.comparators[0])
        return node
