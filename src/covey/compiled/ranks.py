"""Replaces draws by a score for their rank, with ties sharing the average rank."""

import numpy as np

from covey.compiled.building import compile_loop


@compile_loop
def score_ranks(draws: np.ndarray, order: np.ndarray, table: np.ndarray, out: np.ndarray) -> None:
    """Row by row. `order` sorts `draws`; `table` has a score for each whole and half rank."""
    count = draws.shape[1]
    for row in range(len(draws)):
        first = 0
        while first < count:
            last, value = first, draws[row, order[row, first]]
            while last + 1 < count and draws[row, order[row, last + 1]] == value:
                last += 1
            for place in range(first, last + 1):
                out[row, order[row, place]] = table[first + last]
            first = last + 1
