"""A formula's design, for tests that look at it without fitting it."""

import json

import numpy as np
import pandas as pd

from covey.formula.design import build_design, design_from, other_columns
from covey.formula.evaluation import Evaluator, Transforms
from covey.formula.new_rows import new_rows
from covey.formula.parsing import parse
from covey.formula.table import Columns
from covey.formula.weights import Weighting
from covey.runtime.workers import working
from covey.storage.fields import packed, unpacked

DATA = pd.DataFrame(
    {
        "y": [2.0, 3.5, 1.0, 6.0, 4.0, 2.5],
        "x": [1, 2, 3, 4, 5, 7],
        "z": [0.5, 0.1, 2.0, 1.5, 0.7, 3.0],
        "g": list("abcabc"),
        "h": list("uuuvvv"),
    }
)
_RNG = np.random.default_rng(0)
VISITS = pd.DataFrame(
    {
        "y": _RNG.normal(size=120),
        "x": _RNG.normal(size=120),
        "z": _RNG.lognormal(size=120),
        "f": _RNG.choice(["u", "v"], 120),
        "a": _RNG.permutation(np.tile(["p", "q", "r"], 40)),
        "g": _RNG.permutation(np.tile(np.arange(10, 130, 10), 10)),
    }
)


def design(formula, data=DATA, weights=None, survey_weights=None):
    weighting = Weighting.checked(weights, survey_weights)
    with working() as workers:
        return build_design(formula, data, workers, reserved=[], weighting=weighting)


def coded_rows(fitted, data, with_groups=True):
    with working():
        required = fitted.formula.columns(response=False)
        return new_rows(fitted, data, required, False, False, with_groups)


def reloaded(fitted):
    """From only what a file holds of it."""
    arrays, text, known = {}, fitted.formula.text, fitted.formula.mentioned
    saved = json.loads(json.dumps(packed([fitted.columns, fitted.transforms], arrays)))
    columns, transforms = map(unpacked, (Columns, Transforms), saved, (arrays, arrays))
    formula = parse(text, known, other_columns([], fitted.weighting))
    with working() as workers:
        return design_from(formula, Evaluator(columns, transforms, teaches=True), workers, [])


def column(formula, data=DATA):
    return design(formula, data).matrix.toarray()[:, -1].tolist()
