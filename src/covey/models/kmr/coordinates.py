"""`Z`: each unit's coordinates, which may be its co-clustering probabilities with the others."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from covey.errors import listed
from covey.formula.columns import as_numbers
from covey.formula.design import Design
from covey.formula.table import Columns, Table
from covey.gp.dense import check_dense_size

Z_KINDS = ("auto", "coclustering", "coordinates")
# Probabilities saved to a file with a few digits are still symmetric to within this.
_ROUNDING = 2e-3


def coclustering(labels: Any) -> np.ndarray:
    """The share of sampled partitions in which each pair of units has the same cluster.

    Parameters
    ----------
    labels
        (partitions, units): each row gives every unit's cluster in one draw of a clustering run.
        Labels can be numbers or text, and need not mean the same from row to row.

    Returns
    -------
    numpy.ndarray
        (units, units), with ones on the diagonal: a `Z` for `kmr`.

    Examples
    --------
    >>> covey.coclustering([["a", "a", "b"], ["a", "b", "b"]]).tolist()
    [[1.0, 0.5, 0.0], [0.5, 1.0, 0.5], [0.0, 0.5, 1.0]]
    """
    table = np.asarray(labels)
    if table.ndim != 2 or not table.size:
        raise ValueError(f"labels must have the shape (partitions, units), not {table.shape}.")
    partitions, units = table.shape
    check_dense_size(units, "Are the partitions in rows and the units in columns?")
    counts = np.zeros((units, units))
    for first in range(0, partitions, 100):
        block = table[first : first + 100]
        codes = pd.factorize(block.ravel())[0].reshape(block.shape)
        if codes.min() < 0:
            row, unit = np.argwhere(codes < 0)[0]
            raise ValueError(f"labels has no cluster for unit {unit} in partition {first + row}.")
        clusters = pd.factorize((codes + np.arange(len(block))[:, None] * block.size).ravel())[0]
        members = np.zeros((clusters.max() + 1, units), dtype=np.float32)
        members[clusters, np.tile(np.arange(units), len(block))] = 1
        counts += members.T @ members
    return counts / partitions


def column_names(z: Any) -> list[str]:
    """The columns of the data that `Z` names, if that is what it is."""
    names = [z] if isinstance(z, str) else z
    is_names = isinstance(names, list | tuple | pd.Index) and all(isinstance(n, str) for n in names)
    return [name.strip() for name in names] if is_names else []


def from_columns(columns: Columns, names: Sequence[str]) -> np.ndarray:
    return np.column_stack([as_numbers("Z's column", name, columns.values[name]) for name in names])


def as_matrix(z: Any, index: pd.Index, names: Sequence[str] = ()) -> tuple[np.ndarray, list[str]]:
    """An array or frame with a row for each of `index`, and a frame's column names.

    A frame's columns are matched to `names`, where there are any.
    """
    found: list[str] = []
    if hasattr(z, "columns") or isinstance(z, dict):
        table = Table(z, "Z")
        found = list(names) or table.names
        matrix = from_columns(table.read(found), found)
    else:
        try:
            matrix = np.asarray(z.toarray() if sparse.issparse(z) else z, dtype=float)
        except (TypeError, ValueError):
            raise TypeError("Z must be an array or frame of numbers, or column names.") from None
        matrix = matrix[:, None] if matrix.ndim == 1 else matrix
    if matrix.ndim != 2 or len(matrix) != len(index) or not matrix.size:
        raise ValueError(f"Z has the shape {matrix.shape}, but the data have {len(index):,} rows.")
    has_index = isinstance(z, pd.DataFrame | pd.Series)
    if has_index and not z.index.equals(index) and set(z.index) == set(index):
        raise ValueError(
            "Z has the data's index in another order. Put its rows in the data's order, or pass "
            "Z.to_numpy() if they are so already."
        )
    return matrix, found


def check_finite(matrix: np.ndarray, columns: Columns, names: Sequence[str]) -> None:
    if not np.isfinite(matrix).all():
        row, column = np.argwhere(~np.isfinite(matrix))[0]
        name = listed([names[column]]) if len(names) == matrix.shape[1] else column
        raise ValueError(
            f"Z must be finite, but is {matrix[row, column]} in {columns.row_name(row)}, "
            f"column {name}."
        )


def restored(matrix: np.ndarray, z_kind: str) -> np.ndarray | None:
    """The n x n matrix, if `matrix` is to be taken as co-clustering probabilities."""
    rows, width = matrix.shape
    fits = width in (rows - 1, rows) and matrix.min() >= 0 and matrix.max() <= 1 + 1e-9
    if z_kind == "coordinates" or (z_kind == "auto" and not (fits and rows > 2)):
        return None
    if not fits:
        raise ValueError(
            f"A co-clustering Z must be {rows:,} x {rows - 1:,} or square, with values from 0 to "
            f"1. This one is {rows:,} x {width:,}, from {matrix.min():g} to {matrix.max():g}."
        )
    square = np.ones((rows, rows))
    off_diagonal = ~np.eye(rows, dtype=bool)
    square[off_diagonal] = matrix.ravel() if width < rows else matrix[off_diagonal]
    if np.abs(square - square.T).max() <= _ROUNDING:
        return square
    if z_kind == "auto" and width == rows:
        return None  # Columns in any order give the same distances.
    row, column = np.unravel_index(np.abs(square - square.T).argmax(), square.shape)
    raise ValueError(
        f"Z looks like co-clustering probabilities, but those of units {row} and {column} differ "
        f"({square[row, column]:.3g} and {square[column, row]:.3g}). Were its rows reordered "
        "without its columns? To take Z as it stands, pass z_kind='coordinates'."
    )


def of_design(z: Any, z_kind: str, design: Design) -> tuple[np.ndarray, list[str], str]:
    """The used rows' coordinates, their columns' names if they have any, and their kind."""
    columns, names, square = design.columns, list(design.extra_columns), None
    if names:
        points = from_columns(columns, names)
    else:
        points, names = as_matrix(z, columns.index)
    if len(points) == len(columns.index):
        if z_kind == "coclustering":
            check_finite(points, columns.whole(), names)
        square = restored(points, z_kind)
        points = (points if square is None else square)[columns.positions(slice(None))].copy()
    elif z_kind == "coclustering":
        raise ValueError("With rows dropped, pass a co-clustering Z as an array, not by names.")
    check_finite(points, columns, names)
    if (points == points[0]).all():
        raise ValueError("Z is the same in every row used, so h could only be a constant.")
    if square is None:
        return points, names, "coordinates"
    return points, names if len(names) == len(square) else [], "coclustering"
