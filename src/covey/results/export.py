"""Draws in ArviZ's form."""

import importlib.util
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np


def to_arviz(
    draws: np.ndarray, variables: Mapping[str, tuple[slice, str | None, Sequence[Any]]]
) -> Any:
    import xarray

    # ArviZ's R-hat would raise false alarms on many short particles, so they are laid end to end.
    chains = 4 if draws.shape[1] % 4 == 0 else 2
    values = draws.transpose(1, 0, 2).reshape(chains, -1, draws.shape[2]).copy()
    coords: dict[str, Any] = {"chain": np.arange(chains), "draw": np.arange(values.shape[1])}
    arrays: dict[str, Any] = {}
    for name, (columns, dimension, labels) in variables.items():
        name = _legal(name)
        if dimension is None:
            arrays[name] = ("chain", "draw"), values[:, :, columns.start]
        else:
            arrays[name] = ("chain", "draw", _legal(dimension)), values[:, :, columns]
            coords[_legal(dimension)] = list(labels)
    tree = xarray.DataTree.from_dict({"posterior": xarray.Dataset(arrays, coords)})
    if importlib.util.find_spec("arviz") is None:
        return tree
    import arviz

    return arviz.from_datatree(tree) if arviz.__version__.startswith("0.") else tree


def _legal(name: str) -> str:
    """xarray would read a slash as a path."""
    return name.replace("/", "÷")
