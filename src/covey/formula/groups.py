"""Group terms on some rows: the level that each row is in, and the columns of its effects."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from covey.formula.coding import Layout, Values
from covey.formula.columns import as_typed
from covey.formula.components import Component
from covey.formula.evaluation import Evaluator
from covey.formula.functions import Levels
from covey.formula.levels import with_more_levels, written
from covey.formula.limits import MOST_CORRELATED, check_cells
from covey.formula.parts import Expression, GroupTerm
from covey.formula.preparing import used_levels

# By the code of each expression that names groups.
Ids = dict[str, pd.Categorical]


def ids_of(expression: Expression, evaluate: Evaluator) -> pd.Categorical:
    """The levels in use, whatever they are: in their declared order, or else sorted."""
    value = evaluate.raw(expression)
    if not isinstance(value, Levels):
        if np.ndim(value) != 1:
            raise ValueError(f"The group {expression.label} must give one value for each row.")
        value = Levels(
            value if isinstance(value, pd.Categorical) else pd.Categorical(as_typed(value))
        )
    evaluate.check_levels(expression.label, value)
    ids = used_levels(value.values)
    # One missing id is enough to make floats of a column of integers.
    if ids.categories.dtype.kind == "f":
        labels = ids.categories.to_numpy(float)
        if (np.abs(labels) < 2**63).all() and (labels == np.rint(labels)).all():
            return ids.rename_categories(labels.astype(np.int64))
    return ids


def group_component(
    term: GroupTerm, ids: Ids, values: Values, fitted: Component | None = None
) -> Component:
    """For new rows, the levels begin with those of the `fitted` one."""
    groups = _combined(term.group, [ids[part.code] for part in term.ids])
    if fitted is not None and len(term.ids) > 1:
        groups = with_more_levels(groups, fitted.levels)
    names, columns = _columns(term, values, len(groups))
    is_correlated = term.is_correlated and len(names) > 1
    coded = groups.categories, groups.codes.astype(np.intp), columns
    return Component(term.group, "correlated" if is_correlated else "independent", names, *coded)


def _columns(term: GroupTerm, values: Values, rows: int) -> tuple[list[str], np.ndarray]:
    if term.terms == [()]:
        return ["Intercept"], np.ones((rows, 1))
    layout = Layout(term.terms, values)
    if term.is_correlated and len(layout.names) > MOST_CORRELATED:
        raise ValueError(
            f"The term for {term.group} would have {len(layout.names):,} correlated effects in "
            f"each level, past the limit of {MOST_CORRELATED}. Write || for no correlations, or "
            f"give a factor f one sd with (1 | {term.group}:f)."
        )
    check_cells(rows, len(layout.names))
    return layout.names, layout.matrix(slice(0, rows)).toarray()


def _combined(group: str, parts: Sequence[pd.Categorical]) -> pd.Categorical:
    """A level for each combination that occurs. The last part's change fastest."""
    if len(parts) == 1:
        return parts[0]
    codes = parts[0].codes.astype(np.int64)
    for part in parts[1:]:
        pairs = codes * len(part.categories) + part.codes
        _, rows, codes = np.unique(pairs, return_index=True, return_inverse=True)
    texts = (
        np.array([*map(written, part.categories.tolist())], dtype=object)[part.codes[rows]]
        for part in parts
    )
    labels = pd.Index([*map(":".join, zip(*texts, strict=True))], dtype=object)
    if not labels.is_unique:
        raise ValueError(
            f"Two levels of {group} would have the label {labels[labels.duplicated()][0]!r}. "
            "Rename the ids, so that none has a ':' and no two read alike."
        )
    return pd.Categorical.from_codes(codes, labels)
