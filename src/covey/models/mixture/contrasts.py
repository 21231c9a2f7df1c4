"""Exposure profiles at the data's quantiles, and draws of h or of the risk between them."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from covey.errors import NotEstimableWarning, check_choice, check_count, check_number, listed, warn
from covey.families.base import Outcome
from covey.models.mixture.priors import check_exposures
from covey.results.tables import interval_table, interval_values, ratio_values, tail_levels
from covey.runtime.workers import Runtime, Workers, working

SCALES = ("link", "difference", "ratio")
MOST_PROFILES = 5000
# Each draw costs a factorisation, and further noise from it almost nothing.
_SAMPLES_PER_DRAW = 8
_RISK_NODES = 25
_BINS = 400


@dataclass(frozen=True)
class Contrasts:
    """`points` holds the observed exposures, whose rows have the weights of the `outcome`.

    `tables` has each `chosen` draw's imputed table. `h_at` draws h jointly at profiles, for given
    draws. For a binary outcome, `risk` takes one draw's number and its h to average risks.
    """

    names: list[str]
    points: np.ndarray
    outcome: Outcome
    chosen: np.ndarray
    tables: np.ndarray | None
    h_at: Callable[[np.ndarray, np.ndarray, Workers], np.ndarray]
    risk: Callable[[int, np.ndarray], np.ndarray] | None
    runtime: Runtime
    scale: str
    level: float

    def __post_init__(self) -> None:
        tail_levels(self.level)
        check_choice("scale", self.scale, SCALES)
        if self.scale != "link" and self.risk is None:
            raise ValueError(f"scale={self.scale!r} is for binary outcomes.")

    @functools.cached_property
    def is_binary(self) -> np.ndarray:
        points = self.points
        return ((points == points.min(axis=0)) | (points == points.max(axis=0))).all(axis=0)

    def quantile(self, argument: str, level: Any) -> np.ndarray:
        """Never between the two values of a binary exposure."""
        if not 0 <= check_number(argument, level) <= 1:
            raise ValueError(f"{argument} must be a quantile from 0 to 1, not {level}.")
        points, outcome = self.points, self.outcome
        if outcome.weights is None or level in (0, 1):
            between, lower = (np.quantile(points, level, 0, method=m) for m in ("linear", "lower"))
        else:
            between = np.array([outcome.quantile(column, level) for column in points.T])
            least, most = points.min(axis=0), points.max(axis=0)
            lower = np.where(between < most, least, most)
        return np.where(self.is_binary, lower, between)

    def at(self, argument: str, level: Any) -> np.ndarray:
        """The doses at a quantile. A binary exposure is no dose, so it keeps its commoner value."""
        return np.where(self.is_binary, self.middle, self.quantile(argument, level))

    @functools.cached_property
    def middle(self) -> np.ndarray:
        return self.quantile("", 0.5)

    def grid(self, place: int, points: int) -> np.ndarray:
        column, points = self.points[:, place], check_count("points", points, 2)
        return np.linspace(column.min(), column.max(), 2 if self.is_binary[place] else points)

    def places(self, argument: str, chosen: Any) -> list[int]:
        names = self.names if chosen is None else check_exposures(argument, chosen, self.names)
        if not names:
            raise ValueError(f"{argument} must name at least one exposure.")
        return [self.names.index(name) for name in names]

    def between(self, profiles: Any, references: Any) -> np.ndarray:
        """Draws of each profile less its reference; for a ratio, of their logs."""
        both = np.concatenate(np.broadcast_arrays(np.atleast_2d(profiles), references))
        distinct, places = np.unique(both, axis=0, return_inverse=True)
        if len(distinct) > MOST_PROFILES:
            raise ValueError(f"{len(distinct):,} profiles are past the limit of {MOST_PROFILES:,}.")
        chosen, risk = self.chosen, self.risk
        repeats = int(np.clip(1e7 // (len(chosen) * len(distinct)), 1, _SAMPLES_PER_DRAW))
        with self.runtime.working() as workers:
            values = self.h_at(distinct, np.repeat(chosen, repeats), workers)
            if risk and self.scale != "link":
                pairs = list(zip(chosen, values.reshape(len(chosen), repeats, -1), strict=True))
                values = np.concatenate(list(workers.map(lambda pair: risk(*pair), pairs)))
        values = np.log(values) if self.scale == "ratio" else values
        return np.subtract(*np.split(values[:, places.ravel()], 2, axis=1))

    def singly(self, places: Sequence[int], change: Any, others: Any) -> np.ndarray:
        """Draws of each exposure's change, with the rest at each of the quantiles `others`."""
        if np.shape(change) != (2,):
            raise ValueError("change must be a pair of quantiles, such as (0.25, 0.75).")
        low, high = (self._end_of_change(q, q > min(change)) for q in change)
        pairs = [(self.at("quantiles", q), place) for place in places for q in others]
        highs = [moved(base, place, high[place]) for base, place in pairs]
        draws = self.between(highs, [moved(base, place, low[place]) for base, place in pairs])
        if tied := [place for place in places if low[place] == high[place]]:
            draws[:, np.isin([place for _, place in pairs], tied)] = np.nan
            self.warn_of_ties(tied, "change")
        return draws

    def _end_of_change(self, level: float, is_upper: bool) -> np.ndarray:
        of_binary = self.quantile("", int(is_upper))
        return np.where(self.is_binary, of_binary, self.quantile("change", level))

    def warn_of_ties(self, places: Sequence[int], argument: str) -> None:
        """A profile against itself would read as no effect, with no doubt."""
        names = listed([self.names[place] for place in places])
        warn(
            f"Too many values are tied in {names}, as at a limit of detection, for those "
            f"quantiles to differ. Such contrasts are NaN; choose another `{argument}`.",
            NotEstimableWarning,
        )

    def profiles(self, argument: str, given: Any) -> tuple[np.ndarray, pd.Index]:
        """Exposures that are not named stay at their medians."""
        if hasattr(given, "to_dict") and not isinstance(given, pd.Series | pd.DataFrame):
            given = given.to_dict(as_series=False)
        if not isinstance(given, Mapping | pd.Series | pd.DataFrame):
            raise TypeError(
                f"{argument} must be a dict, Series or frame of exposures' values, by name."
            )
        if not isinstance(given, pd.DataFrame):
            is_one = all(np.ndim(value) == 0 for _, value in given.items())
            given = pd.DataFrame(dict(given), index=[0] if is_one else None)
        profiles = np.tile(self.middle, (len(given), 1))
        for name in check_exposures(argument, given.columns, self.names):
            values = pd.to_numeric(given[name], errors="coerce")
            profiles[:, self.names.index(name)] = values
            if not np.isfinite(values).all():
                raise ValueError(f"{argument} must give a finite number for {name!r}.")
        return profiles, given.index

    def table(self, labels: Mapping[str, Any], draws: np.ndarray) -> pd.DataFrame:
        """A ratio also gets its median, since it may have no mean."""
        tables, is_ratio = self.tables, self.scale == "ratio"
        tables = None if tables is None else tables.repeat(len(draws) // len(tables))
        with working(1):
            values = (ratio_values if is_ratio else interval_values)(draws, self.level, tables)
            table = interval_table(values)
            if is_ratio:
                table["median"] = np.exp(np.median(draws, axis=0))
        return pd.concat([pd.DataFrame(labels), table], axis=1)


def moved(profile: np.ndarray, places: Any, values: Any) -> np.ndarray:
    profile = profile.copy()
    profile[places] = values
    return profile


def quantile_list(quantiles: Any) -> list[float]:
    if not np.size(quantiles):
        raise ValueError("quantiles must not be empty.")
    return np.ravel(quantiles).tolist()


def average_risk(outcome: Outcome, eta: np.ndarray, variance: float, h: np.ndarray) -> np.ndarray:
    """Over the rows' `eta` without h, and any random intercept of this variance.

    It is smooth in h, so a few values of h give all the others.
    """
    # Rows are binned, with each shared between its two nearest nodes so as to keep their mean.
    nodes, step = np.linspace(eta.min(), eta.max() + 1e-9, _BINS, retstep=True)
    lower, part = np.divmod((eta - nodes[0]) / step, 1)
    bins = np.append(lower, lower + 1).astype(int)
    shares = outcome.weighted(np.array([1 - part, part])).ravel()
    weights = np.bincount(bins, shares, _BINS)[:_BINS]

    def log_risk(shifts: np.ndarray) -> np.ndarray:
        risks = outcome.family.augmentation.mean(shifts[:, None] + nodes, variance**0.5)
        return np.log(np.maximum(risks @ weights / outcome.total(), 1e-300))

    domain = [h.min(), h.max() + 1e-6]
    return np.exp(np.polynomial.Chebyshev.interpolate(log_risk, _RISK_NODES, domain)(h))
