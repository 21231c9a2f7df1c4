"""Evaluates one expression of a formula on some rows."""

import functools
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from covey.formula import semantics
from covey.formula.bases import Basis
from covey.formula.columns import as_stored, as_variable
from covey.formula.functions import NAMESPACE, NAMESPACE_BEFORE_FORMAT_4, Levels, is_stateful
from covey.formula.parsing import TOO_DEEP
from covey.formula.parts import Expression
from covey.formula.table import Columns


@dataclass(frozen=True)
class Numbers:
    """Finite float64 columns, by name. `spans_intercept` is as for a `Basis`."""

    columns: dict[str, np.ndarray]
    spans_intercept: bool = False
    is_logical: bool = False


@dataclass(frozen=True)
class Transforms:
    """What calls such as `bs(x)` or `mean(x)` learnt in the fit: by expression, then call's number.

    Files before format 4 did not hold this, so they learn it again, with the functions of then.
    """

    states: dict[str, dict[int, Any]] = field(default_factory=dict)
    before_format_4: bool = False


@dataclass(frozen=True)
class Evaluator:
    """The fitted rows `teach` the transforms. A new fit `is_strict` about likely mistakes."""

    columns: Columns
    transforms: Transforms
    teaches: bool = False
    is_strict: bool = False

    def __call__(self, expression: Expression) -> Numbers | Levels:
        return self.classify(expression, self.raw(expression))

    def raw(self, expression: Expression) -> Any:
        variables = {}
        for alias, used in expression.variables.items():
            name, column = used.column, self.columns.values[used.column]
            variables[alias] = as_stored(column) if used.as_stored else as_variable(name, column)
        if expression.is_lookup:
            return variables[expression.code]
        names = NAMESPACE_BEFORE_FORMAT_4 if self.transforms.before_format_4 else NAMESPACE
        names = names | semantics.HELPERS
        names |= {alias: pd.Series(values, copy=False) for alias, values in variables.items()}
        names["_compare"] = functools.partial(semantics.compare, is_strict=self.is_strict)
        names["_call"] = functools.partial(self._call, expression.label)
        try:
            return eval(semantics.compiled(expression.code), names)
        except RecursionError:
            raise ValueError(TOO_DEEP) from None
        except Exception as error:
            raise ValueError(f"Cannot compute {expression.label}: {error}") from error

    def _call(self, label: str, number: int, function: Any, /, *given: Any, **named: Any) -> Any:
        """A summary of the rows, such as their mean, keeps the value that it had in the fit."""
        states = self.transforms.states.setdefault(label, {})
        if is_stateful(function):
            return function(*given, **named, _state=states.setdefault(number, {}))
        if number in states:
            return states[number]
        value = function(*given, **named)
        is_numbers = isinstance(value, float | np.number | np.ndarray)
        if self.teaches and is_numbers and np.shape(value)[:1] != (len(self.columns),):
            states[number] = value
        return value

    def classify(self, expression: Expression, value: Any) -> Numbers | Levels:
        label = expression.label
        if isinstance(value, pd.DataFrame):
            value = Basis(dict(value.items()))
        elif isinstance(value, np.ndarray) and value.ndim == 2:
            value = Basis(dict(enumerate(value.T)))
        if isinstance(value, Basis):
            parts = {f"{label}[{key}]": part for key, part in value.columns.items()}
            columns = {name: self.numbers(name, part) for name, part in parts.items()}
            return Numbers(columns, value.spans_intercept)
        if isinstance(value, tuple):
            raise ValueError(f"{label} can only be the response.")
        if _kind(value) in "OUT":
            value = Levels(pd.Categorical(value))
        if not isinstance(value, Levels):
            source = self.columns.values[expression.columns[0]] if expression.is_lookup else value
            return Numbers({label: self.numbers(label, value)}, is_logical=_kind(source) == "b")
        self.check_levels(label, value)
        return self._with_whole_levels(expression, value)

    def check_levels(self, label: str, value: Levels) -> None:
        self._check_length(label, value.values)
        if (value.values.codes < 0).any():
            row = self.columns.row_name(int(value.values.codes.argmin()))
            raise ValueError(f"{label} has no level in {row}.")

    def numbers(self, label: str, value: Any, may_be_log_of_zero: bool = False) -> np.ndarray:
        if isinstance(value, Levels) or _kind(value) in "OU":
            raise ValueError(f"{label} must be numbers, not categories.")
        if isinstance(value, Basis):
            raise ValueError(f"{label} must give one value for each row.")
        values = np.asarray(value, dtype=float)
        if values.ndim == 0:
            values = np.full(len(self.columns), values)
        self._check_length(label, values)
        valid = values < np.inf if may_be_log_of_zero else np.isfinite(values)
        if not valid.all():
            row = int(valid.argmin())
            raise ValueError(
                f"{label} must be finite, but is {values[row]} in {self.columns.row_name(row)}."
            )
        return values

    def total(self, offsets: list[Expression], may_be_log_of_zero: bool = False) -> Any:
        """Their sum, or None if there are none."""
        parts = [self.numbers(part.label, self.raw(part), may_be_log_of_zero) for part in offsets]
        return sum(parts[1:], parts[0]) if parts else None

    def _check_length(self, label: str, values: Any) -> None:
        if values.shape != (len(self.columns),):
            raise ValueError(f"{label} must give one value for each row.")

    def _with_whole_levels(self, expression: Expression, value: Levels) -> Levels:
        """Arithmetic on integer columns is done in float64, but its levels are still integers."""
        levels = value.values.categories
        has_floats = any(self.columns.values[name].dtype.kind == "f" for name in expression.columns)
        if levels.dtype.kind != "f" or has_floats or (levels != levels.astype(np.int64)).any():
            return value
        return replace(value, values=value.values.rename_categories(levels.astype(np.int64)))


def _kind(value: Any) -> str:
    return getattr(getattr(value, "dtype", None), "kind", "f")
