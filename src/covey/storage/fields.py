"""Frozen dataclasses of numbers, text and arrays, as JSON that points to arrays, and back.

Their annotations say what each field is, so the file names no class and reading it runs no code.
"""

import dataclasses
import typing
from types import UnionType
from typing import Any

import numpy as np

from covey.formula.evaluation import Transforms
from covey.formula.table import Columns
from covey.storage.columns import packed_columns, unpacked_columns
from covey.storage.netcdf import Arrays
from covey.storage.values import decoded, encoded


def packed(value: Any, arrays: Arrays) -> Any:
    """Each array is added to `arrays`, and stands in the result by its name there."""
    if isinstance(value, np.ndarray):
        arrays[name := f"array_{len(arrays)}" if arrays else "draws"] = value
        return name
    if isinstance(value, Columns):
        return packed_columns(value, lambda array: packed(array, arrays))
    if isinstance(value, Transforms):
        return None if value.before_format_4 else encoded(value.states)
    names = getattr(value, "__dataclass_fields__", None) or getattr(value, "_fields", None)
    if names:
        return {name: packed(getattr(value, name), arrays) for name in names}
    if isinstance(value, list | tuple):
        return [packed(item, arrays) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def unpacked(kind: Any, value: Any, arrays: Arrays, argument: Any = None) -> Any:
    """`argument` is what a generic class's one type variable stands for."""
    kind = argument if isinstance(kind, typing.TypeVar) else kind
    origin, inner = typing.get_origin(kind) or kind, typing.get_args(kind)
    if origin in (UnionType, typing.Union):
        kind = type(value) if type(value) in inner else inner[0]
        return unpacked(kind, value, arrays, argument)
    if origin is np.ndarray:
        return arrays[value]
    if origin is Columns:
        return unpacked_columns(value, arrays)
    if origin is Transforms:
        return Transforms(before_format_4=True) if value is None else Transforms({**decoded(value)})
    if origin in (list, tuple) and isinstance(value, list):
        return origin(unpacked(inner[0], item, arrays, argument) for item in value)
    if dataclasses.is_dataclass(origin) or hasattr(origin, "_fields"):
        fields = typing.get_type_hints(origin).items()
        return typing.cast(Any, origin)(
            *(unpacked(field, value[name], arrays, argument) for name, field in fields)
        )
    if not isinstance(value, (int, float) if origin is float else origin):
        raise TypeError(f"{value!r} is no {origin.__name__}")
    return value
