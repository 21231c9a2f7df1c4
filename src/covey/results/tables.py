"""The tidy summaries that every part of a fit returns."""

from typing import Any

import numpy as np
import pandas as pd

from covey.errors import check_number

INTERVAL_COLUMNS = ["mean", "sd", "lower", "upper"]


def tail_levels(level: Any) -> tuple[float, float]:
    if not 0 < check_number("level", level) < 1:
        raise ValueError(f"level must be between 0 and 1, such as 0.95, not {level}.")
    return (1 - level) / 2, (1 + level) / 2


def interval_values(draws: np.ndarray, level: float) -> np.ndarray:
    """(quantities, 4), from draws by quantities."""
    ordered = np.array(draws.T, order="C")
    ordered.sort(axis=1)  # Quicker than the selection that `quantile` would do.
    places = np.array(tail_levels(level)) * (len(draws) - 1)
    below, above = ordered[:, np.floor(places).astype(int)], ordered[:, np.ceil(places).astype(int)]
    limits = np.where(above > below, below + places % 1 * (above - below), below)
    return np.column_stack([ordered.mean(axis=1), ordered.std(axis=1, ddof=1), limits])


def interval_table(draws: np.ndarray, level: float, index: Any = None) -> pd.DataFrame:
    return pd.DataFrame(interval_values(draws, level), index=index, columns=INTERVAL_COLUMNS)
