"""The tidy summaries that every part of a fit returns.

For imputed data, `tables` gives the number of the table that each draw came from. Pooled draws
alone would be right only for very many tables, so sds, limits and errors follow Rubin's rules.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from covey.compiled.summaries import MANY_VALUES, lowest, moments
from covey.errors import check_number
from covey.sampling.diagnostics import mean_ess

INTERVAL_COLUMNS = ["mean", "sd", "lower", "upper"]
# A ratio's mean is reported only if it rests on at least this share of the draws.
_LEAST_SHARE = 0.1

Transform = Callable[[np.ndarray], np.ndarray]


def tail_levels(level: Any) -> tuple[float, float]:
    if not 0 < check_number("level", level) < 1:
        raise ValueError(f"level must be between 0 and 1, such as 0.95, not {level}.")
    return (1 - level) / 2, (1 + level) / 2


def interval_values(
    draws: np.ndarray, level: float, tables: np.ndarray | None = None, then: Transform = np.asarray
) -> np.ndarray:
    """(quantities, 4) for `then(draws)`, from draws by quantities. `then` must be increasing."""
    values = _plain_values(reported := then(draws), level)
    if tables is None:
        return values
    within, between, count = _by_table(reported, tables)
    values[:, 1] = np.sqrt(within.var(axis=0, ddof=1) + (1 + 1 / count) * between)
    # Widened before `then`, so that the limits stay within its range.
    within, between, count = _by_table(draws, tables)
    spread, between = _plain_values(within, level), (1 + 1 / count) * between
    freedom = (count - 1) * np.square(1 + spread[:, 1] ** 2 / between)
    normal, student = special.ndtri((1 + level) / 2), special.stdtrit(freedom, (1 + level) / 2)
    reaches = student[:, None] * np.sqrt(np.square(spread[:, 2:] / normal) + between[:, None])
    limits = then(draws.mean(axis=0)[:, None] + reaches * [-1, 1])
    values[:, 2:] = np.where(np.isnan(limits), values[:, 2:], limits)
    return values


def interval_table(values: np.ndarray, index: Any = None) -> pd.DataFrame:
    return pd.DataFrame(values, index=index, columns=INTERVAL_COLUMNS)


def ratio_values(logs: np.ndarray, level: float, tables: np.ndarray | None) -> np.ndarray:
    """With no mean or sd where a few huge draws would make them, as under separation."""
    values, relative = interval_values(logs, level, tables, np.exp), np.exp(logs - logs.max(axis=0))
    share = relative.mean(axis=0) ** 2 / np.square(relative).mean(axis=0)
    values[share < _LEAST_SHARE, :2] = np.nan
    return values


def share_values(shares: np.ndarray, level: float, tables: np.ndarray | None) -> np.ndarray:
    """Limits that are widened for imputation must stay between 0 and 1."""
    if tables is None:
        return interval_values(shares, level)
    logits = special.logit(shares.clip(1e-300, 1 - 1e-16))
    return interval_values(logits, level, tables, special.expit)


def positive_share(draws: np.ndarray, tables: np.ndarray | None) -> np.ndarray:
    """For imputed data it is widened as the limits are, so that the two agree."""
    share = np.where(np.isnan(draws).any(axis=0), np.nan, (draws > 0).mean(axis=0))
    if tables is None:
        return share
    within, between, count = _by_table(draws, tables)
    spread, between = within.var(axis=0, ddof=1), (1 + 1 / count) * between
    score = special.ndtri(share) * draws.std(axis=0) / np.sqrt(spread + between)
    widened = special.stdtr((count - 1) * np.square(1 + spread / between), score)
    return np.where(np.isnan(widened), share, widened)


def error_of_mean(draws: np.ndarray, tables: np.ndarray | None) -> np.ndarray:
    """The Monte Carlo error, from (iterations, chains, quantities)."""
    flat, between, count = draws.reshape(-1, draws.shape[2]), np.zeros(1), 1
    if tables is not None:
        flat, between, count = _by_table(flat, tables)
    variances = flat.var(axis=0, ddof=1) / mean_ess(flat.reshape(draws.shape), unbiased=True)
    return np.sqrt(variances + between / count)


def share_between(draws: np.ndarray, tables: np.ndarray) -> np.ndarray:
    """How much of each quantity's variance comes of the missing values."""
    within, between, count = _by_table(draws, tables)
    return 1 / (1 + within.var(axis=0) / ((1 + 1 / count) * between))


def _by_table(draws: np.ndarray, tables: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
    """The draws less their tables' means, the variance of those means, and their number."""
    count = int(tables.max()) + 1
    means = np.array([draws[tables == table].mean(axis=0) for table in range(count)])
    return draws - means[tables], means.var(axis=0, ddof=1), count


def _plain_values(draws: np.ndarray, level: float) -> np.ndarray:
    count = len(draws)
    places = np.array(tail_levels(level)) * (count - 1)
    first, last = np.floor(places).astype(int), np.ceil(places).astype(int)
    if draws.size >= MANY_VALUES and count >= 500:
        spread = moments(values := np.require(draws.T, float, ["C", "W"]))
        low = lowest(values, last[0] + 1, spread)
        high = -lowest(values, count - first[1], spread, sign=-1.0)
        below = np.column_stack([low[:, first[0]], high[:, -1]])
        above = np.column_stack([low[:, -1], high[:, count - 1 - last[1]]])
    else:
        ordered = np.sort(np.ascontiguousarray(draws.T), axis=1)
        spread = np.array([ordered.mean(axis=1), ordered.std(axis=1, ddof=1)])
        below, above = ordered[:, first], ordered[:, last]
    limits = np.where(above > below, below + places % 1 * (above - below), below)
    return np.column_stack([spread.T, limits])
