"""An outcome in the form that the fused loops read, on any device."""

from dataclasses import dataclass

import numpy as np

from covey.families.outcome import Outcome


@dataclass(frozen=True)
class Rows:
    """`kind` names the row function, which gets `design @ beta + shift`, `first` and `second`."""

    kind: str
    shift: np.ndarray
    first: np.ndarray
    second: np.ndarray


def rows_of(outcome: Outcome) -> Rows:
    y, name, link = outcome.y, outcome.family.name, outcome.family.link
    kind, first, second = f"{name}_{link}", y, y
    centre: np.ndarray | None = None
    if name == "binomial" and outcome.trials is None:
        kind, first = f"{link}_binary", 2 * y - 1
        second = first
    elif name == "binomial" and outcome.trials is not None:
        kind, second = f"{link}_counts", outcome.trials - y
    elif name == "poisson":
        second = np.maximum(y, 1.0)
        centre = np.log(second)
    elif name == "gamma":
        centre = np.log(y)
    elif link == "identity":
        centre = y
    # Numba compiles again for a read-only or strided array, as a frame's column often is.
    first, second = (np.require(values, float, ["C", "W"]) for values in (first, second))
    # Zeros that are never written to take no memory.
    shift = np.zeros(len(y)) if outcome.offset is None else outcome.offset.copy()
    return Rows(kind, shift if centre is None else shift - centre, first, second)
