"""The pattern of a sparse Cholesky factor whose last rows are dense, and sums over rows into it.

Column j has the slots from `starts[j]`: its diagonal, its sparse rows, and from `ends[j]` the rest.
"""

import numpy as np

from covey.compiled.building import compile_loop, inlined


@inlined
def _slot(rows: np.ndarray, low: int, high: int, row: int) -> int:
    """Of a row that is known to lie between those slots."""
    while rows[low] != row:
        middle = (low + 1 + high) // 2
        if rows[middle] <= row:
            low = middle
        else:
            high = middle
    return low


@compile_loop
def trace_fill(
    entries: np.ndarray,
    readers: np.ndarray,
    bounds: np.ndarray,
    most: int,
    slots: np.ndarray,
    rows: np.ndarray,
) -> None:
    """Advance each column's slot by its rows below the diagonal, and write those if there is room.

    A data row reads the effects in its `entries`, where a negative one is none. Effect i is read by
    the data rows `readers[bounds[i] : bounds[i + 1]]`. It stops once it has passed the `most`.
    Each row of the factor is a subtree of the elimination tree (Liu 1990).
    """
    parents, visits, total = np.full(len(slots), -1), np.full(len(slots), -1), 0
    for row in range(len(slots)):
        visits[row] = row
        for at in range(bounds[row], bounds[row + 1]):
            for entry in range(entries.shape[1]):
                column = np.int64(entries[readers[at], entry])
                while 0 <= column < row and visits[column] != row:
                    if parents[column] < 0:
                        parents[column] = row
                    if len(rows):
                        rows[slots[column]] = row
                    slots[column] += 1
                    visits[column], total = row, total + 1
                    column = parents[column]
        if total > most:
            return


@compile_loop
def list_targets(
    starts: np.ndarray, ends: np.ndarray, rows: np.ndarray, targets: np.ndarray
) -> None:
    """For each pair of each column's sparse rows, the slot that their product updates."""
    count = 0
    for column in range(len(ends)):
        for first in range(starts[column] + 1, ends[column]):
            slot, high = starts[rows[first]], ends[rows[first]]
            for second in range(first, ends[column]):
                slot = _slot(rows, slot, high, rows[second])
                targets[count] = slot
                count += 1


@compile_loop
def add_products(
    pattern: tuple[np.ndarray, ...],
    entries: np.ndarray,
    values: np.ndarray,
    dense: np.ndarray,
    weights: np.ndarray,
    gram: np.ndarray,
) -> None:
    """The sparse columns of a weighted Gram matrix, in the factor's slots."""
    starts, ends, rows, _ = pattern
    for at in range(len(entries)):
        for first in range(entries.shape[1]):
            column, weighted = entries[at, first], weights[at] * values[at, first]
            if column < 0:
                continue
            for second in range(entries.shape[1]):
                if entries[at, second] >= column:
                    slot = _slot(rows, starts[column], ends[column], entries[at, second])
                    gram[slot] += weighted * values[at, second]
            for place in range(dense.shape[1]):
                gram[ends[column] + place] += weighted * dense[at, place]
