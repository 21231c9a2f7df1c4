"""How many knots a low-rank process may have, where they go, and the report of their error."""

from typing import Any

import numpy as np

from covey.compiled.kernels import kernel
from covey.errors import check_count
from covey.gp.covariance import JITTER

MOST_RANK = 1000
# Rows times knots, for a model that holds its features in memory.
MOST_FEATURES = 250_000_000
# The most that rank="auto" leaves out: h's missed variance, summed over rows, over the noise's.
RANK_ERROR_BOUND = 1.0
# Knots are chosen among this many rows: the most outlying, which need them most, and a sample.
_MOST_CANDIDATES = 8000


def checked_rank(rank: Any) -> int | str | None:
    if rank is None or (isinstance(rank, str) and rank == "auto"):
        return rank
    if isinstance(rank, str) or check_count("rank", rank, 2) > MOST_RANK:
        raise ValueError(f"rank must be 'auto' or a number up to {MOST_RANK:,}, not {rank!r}.")
    return int(rank)


def describe_rank(rank: int, error: float) -> str:
    left_out = f"the variance left out sums to {error:.2g} of one row's noise"
    return f"an approximation on {rank} knots; {left_out}"


def error_notes(error: float) -> list[str]:
    note = f"The rank's error is over {RANK_ERROR_BOUND:g}. Check a higher rank for changes."
    return [note] * (error > RANK_ERROR_BOUND)


def choose_knots(points: np.ndarray, rates: np.ndarray, count: int) -> np.ndarray:
    """Each knot is the row that those before it explain worst. Fewer if none is left to explain."""
    if len(points) > _MOST_CANDIDATES:
        order = np.argsort(-np.square(points - points.mean(axis=0)) @ rates)
        outlying, rest = np.split(order, [_MOST_CANDIDATES // 2])
        points = points[np.append(outlying, rest[:: 1 + 2 * len(rest) // _MOST_CANDIDATES])]
    factor, left = np.empty((count, len(points))), np.ones(len(points))
    chosen = [int((np.square(points - points.mean(axis=0)) @ rates).argmin())]
    for done in range(count - 1):
        last = chosen[-1]
        column = kernel(points[[last]], points, rates)[0] - factor[:done, last] @ factor[:done]
        factor[done] = column / np.sqrt(left[last])
        left -= factor[done] ** 2
        if left.max() < 0.1 * JITTER:
            break
        chosen.append(int(left.argmax()))
    return points[chosen]


def spread_knots(points: np.ndarray, rates: np.ndarray, count: int) -> np.ndarray:
    """All `count` of them, or every distinct row: chosen for rates doubled until none is redundant.

    With fewer, a rough h could not show itself, and so would never call for more.
    """
    knots = choose_knots(points, rates, count)
    if len(knots) < count:
        points = np.unique(points, axis=0)
        if len(points) <= count:
            return points
    for doublings in range(1, 80):
        if len(knots) == count:
            break
        knots = choose_knots(points, rates * 2.0**doublings, count)
    return knots
