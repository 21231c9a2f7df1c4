"""Which responses each family takes."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from covey.errors import listed
from covey.families.family import Family
from covey.families.outcome import Outcome

# Squares of numbers outside this range leave float64 too little room.
LARGEST_SIZE = 1e100


def check_outcome(
    family: Family,
    label: str,
    columns: Sequence[np.ndarray],
    levels: Sequence[Any] | None,
    offset: np.ndarray | None,
    row_name: Callable[[int], str],
) -> Outcome:
    """The response as the family needs it, or an error that names the first row it cannot take."""

    def require(valid: np.ndarray, values: np.ndarray, rule: str, advice: str = "") -> None:
        if not valid.all():
            row = int(valid.argmin())
            raise ValueError(
                f"The {family.name} family needs {rule}, but {label} is {values[row]:.12g} in "
                f"{row_name(row)}.{advice}"
            )

    def counts(values: np.ndarray, rule: str, advice: str = "") -> np.ndarray:
        whole = np.rint(values)  # Counts computed as a proportion times a total are a little off.
        require((whole >= 0) & (np.abs(values - whole) < 1e-7), values, rule, advice)
        return whole

    y = columns[0]
    if family.name != "binomial" and (levels is not None or len(columns) == 2):
        held = "two columns" if levels is None else f"the categories {listed(levels)}"
        raise ValueError(
            f"The response {label} has {held}, but the {family.name} family needs one column of "
            "numbers. For successes and failures, use family='binomial'."
        )
    if levels is not None and len(levels) != 2:
        raise ValueError(
            f"A binomial response needs two levels, but {label} has {len(levels)}: "
            f"{listed(levels)}. Code it as 0 and 1, or True and False."
        )
    if len(columns) == 2:
        successes = counts(y, "successes that are whole numbers from 0")
        advice = " Are there more successes than trials?" if columns[1].min() < 0 else ""
        trials = successes + counts(columns[1], "failures that are whole numbers from 0", advice)
        if not trials.any():
            raise ValueError(f"The response {label} has no trials in any row.")
        return Outcome(family, successes, trials, offset)
    if family.name == "binomial":
        advice = " For counts or proportions, write cbind(successes, failures)."
        require((y == 0) | (y == 1), y, "a response of 0 or 1", advice)
    elif family.name == "poisson":
        advice = " For a rate, model the count with offset(log(exposure))."
        y = counts(y, "counts that are whole numbers from 0", advice)
    elif family.name == "gamma":
        require(y > 0, y, "a positive response")
    require(np.abs(y) < LARGEST_SIZE, y, f"values below {LARGEST_SIZE:g}")
    return Outcome(family, y, None, offset)
