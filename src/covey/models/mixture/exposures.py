"""What a mixture's kernel is made of: exposures, which may be computed, and a modifier's levels."""

import collections
import difflib
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from covey.errors import listed, suggestion
from covey.formula.columns import as_numbers, as_stored, quoted
from covey.formula.counterfactuals import Predictor
from covey.formula.design import Design
from covey.formula.evaluation import Evaluator
from covey.formula.levels import written
from covey.formula.table import Columns
from covey.models.mixture.priors import MixturePrior

_MOST_EXPOSURES, _MOST_LEVELS = 500, 8
_OPERATOR = re.compile(r"[-+*/^(<>=`]")


@dataclass(frozen=True)
class Mixture:
    """What the user asked for. At most one member of each of the `groups` is in at a time."""

    exposures: list[str]
    id: str | None
    groups: list[list[str]]
    group_names: list[str] | None
    standardize: bool
    mixture_prior: MixturePrior
    # A factor by which h may differ, and its levels as they are written.
    modifier: str | None = None
    levels: list[str] = field(default_factory=list)

    @property
    def marks(self) -> np.ndarray:
        """(levels, columns): the kernel's first columns, which tell the levels apart."""
        count = max(len(self.levels), 1)
        return np.eye(count)[:, 1 if count <= 2 else 0 :]

    @property
    def columns(self) -> list[str]:
        """The names of the kernel's, each of which has an r."""
        marked = self.levels[len(self.levels) - self.marks.shape[1] :]
        return [*(f"{self.modifier}[{level}]" for level in marked), *self.exposures]

    def check_names(self, columns: Collection[str]) -> None:
        """Before a misspelt column, such as "pb (ug/dl)", is taken for an expression."""
        if self.modifier and self.modifier not in columns:
            hint = suggestion(self.modifier, columns) or f" They are {listed(columns, 20)}."
            raise ValueError(f"modifier names no column: {self.modifier!r}.{hint}")
        for name in self.exposures:
            near = [own for own in columns if _OPERATOR.search(own) and f"`{own}`" not in name]
            if name not in columns and (found := difflib.get_close_matches(name, near, 1, 0.9)):
                raise ValueError(f"The exposure {name!r} is no column. Did you mean {found[0]!r}?")

    def computed(self, columns: Collection[str]) -> list[str]:
        """The expressions that it needs, if the data have these columns."""
        found = [name for name in self.exposures if name not in columns and _OPERATOR.search(name)]
        return found + ([f"C({quoted(self.modifier)})"] if self.modifier else [])


def exposure_names(exposures: Any) -> list[str]:
    names = [exposures] if isinstance(exposures, str) else exposures
    is_list = isinstance(names, Sequence | pd.Index | np.ndarray)
    if not is_list or not all(isinstance(name, str) for name in names):
        raise TypeError("exposures must be a list of the data's column names, or of expressions.")
    if not 0 < len(names) <= _MOST_EXPOSURES:
        raise ValueError(
            f"There must be from 1 to {_MOST_EXPOSURES} exposures, not {len(names):,}."
        )
    names = [name.strip() for name in names]
    name, times = collections.Counter(names).most_common(1)[0]
    if times > 1:
        raise ValueError(f"The exposure {name!r} is listed twice.")
    return names


def modifier_levels(design: Design, name: str) -> list[str]:
    levels = [*map(written, pd.Series(Predictor(design, name).levels).tolist())]
    if not 2 <= len(levels) <= _MOST_LEVELS:
        raise ValueError(
            f"The modifier {name!r} must have 2 to {_MOST_LEVELS} levels, not {len(levels):,}. A "
            "number by which h may differ can be an exposure."
        )
    if len(set(levels)) < len(levels):
        raise ValueError(f"Two levels of the modifier {name!r} read alike: {listed(levels)}.")
    return levels


def level_codes(columns: Columns, mixture: Mixture) -> np.ndarray:
    """Each row's place among the modifier's levels; or zeros, if there is none."""
    if not mixture.modifier:
        return np.zeros(len(columns), dtype=np.intp)
    codes, values = pd.factorize(as_stored(columns.values[mixture.modifier]))
    labels = [*map(written, pd.Series(values).tolist())]
    if (places := pd.Index(mixture.levels).get_indexer(labels)[codes]).min(initial=0) < 0:
        row = int(places.argmin())
        raise ValueError(
            f"{mixture.modifier} has the level {labels[codes[row]]!r} in {columns.row_name(row)}, "
            f"which the fit did not have. Its levels are {listed(mixture.levels)}."
        )
    return places


def kernel_matrix(design: Design, columns: Columns, mixture: Mixture) -> np.ndarray:
    """For any rows: the mixture's `columns`."""
    evaluate, values = Evaluator(columns, design.transforms), []
    for name in mixture.exposures:
        if expression := design.formula.others.get(name):
            column = evaluate.numbers(f"The exposure {name}", evaluate.raw(expression))
        else:
            column = as_numbers("The exposure", name, columns.values[name])
        if not (finite := np.abs(column) < 1e100).all():
            row = int(finite.argmin())
            raise ValueError(
                f"The exposure {name!r} must be finite, but is {column[row]} in "
                f"{columns.row_name(row)}."
            )
        values.append(column)
    return np.column_stack([mixture.marks[level_codes(columns, mixture)], *values])
