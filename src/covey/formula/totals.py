"""A spreadsheet's last row of totals, which would be fitted as one enormous observation."""

import re

import numpy as np
import pandas as pd

from covey.formula.table import Columns

_LABEL = re.compile(r"(grand )?totals?|sum|all|overall", re.IGNORECASE)
# With no such label, the fewest columns that must add up, and the fewest terms in each sum.
_LEAST_COLUMNS, _LEAST_TERMS = 2, 4


def check_no_totals(columns: Columns, tables: int) -> None:
    """Imputed tables are stacked, and only the first is looked at."""
    last, values = len(columns) // tables - 1, columns.values.values()
    numbers = [own for own in values if isinstance(own, np.ndarray) and own.dtype.kind in "iuf"]
    labels = (str(own[last]) for own in values if isinstance(own, pd.Categorical))
    if any(_LABEL.fullmatch(label.rstrip(":")) for label in labels):
        is_total = any(_adds_up(own, last, 2) for own in numbers)
    else:
        each = (_adds_up(own, last, _LEAST_TERMS) for own in numbers)
        is_total = len(numbers) >= _LEAST_COLUMNS and all(each)
    if is_total:
        raise ValueError(
            f"The last row, {columns.row_name(last)}, holds the totals of the others. Drop it; or "
            "if it is an observation, move it elsewhere."
        )


def _adds_up(column: np.ndarray, last: int, least_terms: int) -> bool:
    total, others = column[last], column[:last]
    if not total or not abs(others.sum(dtype=float) - total) <= 1e-6 * abs(total) < np.inf:
        return False
    return bool(np.count_nonzero(others) >= least_terms)
