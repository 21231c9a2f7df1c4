"""A formula's design, for tests that look at it without fitting it."""

import pandas as pd

from covey.formula.design import build_design
from covey.runtime.workers import working

DATA = pd.DataFrame(
    {
        "y": [2.0, 3.5, 1.0, 6.0, 4.0, 2.5],
        "x": [1, 2, 3, 4, 5, 7],
        "z": [0.5, 0.1, 2.0, 1.5, 0.7, 3.0],
        "g": list("abcabc"),
        "h": list("uuuvvv"),
    }
)


def design(formula, data=DATA):
    with working() as workers:
        return build_design(formula, data, workers, reserved=[])


def column(formula, data=DATA):
    return design(formula, data).matrix.toarray()[:, -1].tolist()
