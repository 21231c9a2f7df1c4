"""Draws in ArviZ's form."""

import importlib.util
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class ByRow:
    """`log_likelihood` and `simulated` are (draws, rows), for every chain at some `iterations`."""

    name: str
    labels: Sequence[Any]
    observed: np.ndarray
    iterations: np.ndarray
    log_likelihood: np.ndarray
    simulated: np.ndarray


def to_arviz(
    draws: np.ndarray,
    variables: Mapping[str, tuple[slice, str | None, Sequence[Any]]],
    by_row: ByRow | None = None,
) -> Any:
    import xarray

    iterations, particles, _ = draws.shape
    # ArviZ's R-hat would raise false alarms on many short particles, so they are laid end to end.
    chains = 4 if particles % 4 == 0 else particles if particles % 2 else 2

    def in_chains(values: np.ndarray) -> np.ndarray:
        values = values.reshape(-1, particles, values.shape[-1]).transpose(1, 0, 2)
        return np.array(values, order="C").reshape(chains, -1, values.shape[2])

    values = in_chains(draws)
    coords: dict[str, Any] = {"chain": np.arange(chains), "draw": np.arange(values.shape[1])}
    arrays: dict[str, Any] = {}
    for name, (columns, dimension, labels) in variables.items():
        name = _legal(name)
        if dimension is None:
            arrays[name] = ("chain", "draw"), values[:, :, columns.start]
        else:
            arrays[name] = ("chain", "draw", _legal(dimension)), values[:, :, columns]
            coords[_legal(dimension)] = list(labels)
    groups = {"posterior": xarray.Dataset(arrays, coords)}
    if by_row:
        name, rows = _legal(by_row.name), {"observation": by_row.labels}
        name += "_" * (name in ("chain", "draw", *rows))
        kept = coords["draw"].reshape(-1, iterations)[:, by_row.iterations].ravel()
        coords = {"chain": coords["chain"], "draw": kept, **rows}
        both = {"log_likelihood": by_row.log_likelihood, "posterior_predictive": by_row.simulated}
        for group, own in both.items():
            groups[group] = xarray.Dataset({name: (tuple(coords), in_chains(own))}, coords)
        groups["observed_data"] = xarray.Dataset({name: (tuple(rows), by_row.observed)}, rows)
    tree = xarray.DataTree.from_dict(groups)
    if importlib.util.find_spec("arviz") is None:
        return tree
    import arviz

    return arviz.from_datatree(tree) if arviz.__version__.startswith("0.") else tree


def _legal(name: str) -> str:
    """xarray would read a slash as a path."""
    return name.replace("/", "÷")
