"""Exposure profiles at the data's quantiles, and draws of h or of the risk between them."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from covey.errors import NotEstimableWarning, check_choice, check_count, check_number, listed, warn
from covey.families.base import Outcome
from covey.models.mixture.exposures import Mixture
from covey.models.mixture.priors import check_exposures
from covey.results.effects import Effects
from covey.results.tables import (
    INTERVAL_COLUMNS,
    tail_levels,
)
from covey.runtime.workers import Runtime, Workers

SCALES = ("link", "difference", "ratio", "odds_ratio")
RESULTS = {*INTERVAL_COLUMNS, "median", "p_positive", "near_data"}
MOST_PROFILES = 5000
# Each draw costs a factorisation, and further noise from it almost nothing.
_SAMPLES_PER_DRAW = 8
_RISK_NODES = 25
_BINS = 400


@dataclass(frozen=True)
class Options:
    """What every summary takes."""

    scale: str
    level: float
    difference: bool
    draws: bool


@dataclass(frozen=True)
class Contrasts:
    """`points` holds the observed exposures, whose rows have the weights of the `outcome`.

    `tables` has each `chosen` draw's imputed table. `h_at` draws h jointly at the kernel's columns,
    for given draws. `risk` takes one draw's number and its h, by level of the modifier, to average
    risks or counts. Draws of contrasts are (draws, the modifier's levels, contrasts).
    """

    mixture: Mixture
    points: np.ndarray
    outcome: Outcome
    chosen: np.ndarray
    tables: np.ndarray | None
    h_at: Callable[[np.ndarray, np.ndarray, Workers], np.ndarray]
    risk: Callable[[int, np.ndarray], np.ndarray]
    runtime: Runtime
    options: Options

    def __post_init__(self) -> None:
        tail_levels(self.options.level)
        scale, family = check_choice("scale", self.options.scale, SCALES), self.outcome.family
        if scale != "link" and family.is_linear:
            raise ValueError(f"scale={scale!r} is for binary outcomes and counts.")
        if scale == "odds_ratio" and not (
            family.counts_successes and family.link_function.gives_ratios
        ):
            raise ValueError(f"scale='odds_ratio' is for the logit link, not the {family.link}.")
        if self.options.difference and not self.mixture.modifier:
            raise ValueError(
                "difference=True contrasts the levels of a modifier, but this fit has none."
            )

    @property
    def names(self) -> list[str]:
        return self.mixture.exposures

    @functools.cached_property
    def is_binary(self) -> np.ndarray:
        points = self.points
        return ((points == points.min(axis=0)) | (points == points.max(axis=0))).all(axis=0)

    def quantile(self, argument: str, level: Any) -> np.ndarray:
        """Never between the two values of a binary exposure."""
        if not 0 <= check_number(argument, level) <= 1:
            raise ValueError(f"{argument} must be a quantile from 0 to 1, not {level}.")
        if level not in self._quantiles:
            self._quantiles[level] = self._quantile(level)
        return self._quantiles[level]

    @functools.cached_property
    def _quantiles(self) -> dict[float, np.ndarray]:
        return {}

    def _quantile(self, level: float) -> np.ndarray:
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

    def grid(self, place: int, points: int, span: Any) -> np.ndarray:
        """Between two quantiles; or over the whole range, if those are tied."""
        if np.shape(span) != (2,) or not span[0] < span[1]:
            raise ValueError("span must be a rising pair of quantiles, such as (0.01, 0.99).")
        ends, points = (
            [self.quantile("span", level)[place] for level in span],
            check_count("points", points, 2),
        )
        if self.is_binary[place] or ends[0] == ends[1]:
            ends = [self.points[:, place].min(), self.points[:, place].max()]
        return np.linspace(ends[0], ends[1], 2 if self.is_binary[place] else points)

    def places(self, argument: str, chosen: Any) -> list[int]:
        names = self.names if chosen is None else check_exposures(argument, chosen, self.names)
        if not names:
            raise ValueError(f"{argument} must name at least one exposure.")
        return [self.names.index(name) for name in names]

    def between(self, profiles: Any, references: Any) -> np.ndarray:
        """Draws of each profile less its reference; for a ratio, of their logs."""
        both = np.concatenate(np.broadcast_arrays(np.atleast_2d(profiles), references))
        distinct, places = np.unique(both, axis=0, return_inverse=True)
        if (count := len(distinct) * len(self.mixture.marks)) > MOST_PROFILES:
            raise ValueError(f"{count:,} profiles are past the limit of {MOST_PROFILES:,}.")
        chosen, risk, marks, scale = self.chosen, self.risk, self.mixture.marks, self.options.scale
        columns = np.hstack(
            [marks.repeat(len(distinct), axis=0), np.tile(distinct, (len(marks), 1))]
        )
        repeats = int(np.clip(1e7 // (len(chosen) * len(columns)), 1, _SAMPLES_PER_DRAW))
        with self.runtime.working() as workers:
            values = self.h_at(columns, np.repeat(chosen, repeats), workers)
            values = values.reshape(len(values), len(marks), len(distinct))
            if scale in ("difference", "ratio"):
                pairs = list(zip(chosen, np.split(values, len(chosen)), strict=True))
                values = np.concatenate(list(workers.map(lambda pair: risk(*pair), pairs)))
        values = np.log(values) if scale == "ratio" else values
        return np.subtract(*np.split(values[..., places.ravel()], 2, axis=2))

    def singly(self, places: Sequence[int], change: Any, others: Any) -> np.ndarray:
        """Draws of each exposure's change, with the rest at each of the quantiles `others`."""
        if np.shape(change) != (2,):
            raise ValueError("change must be a pair of quantiles, such as (0.25, 0.75).")
        low, high = (self._end_of_change(q, q > min(change)) for q in change)
        pairs = [(self.at("quantiles", q), place) for place in places for q in others]
        highs = [moved(base, place, high[place]) for base, place in pairs]
        draws = self.between(highs, [moved(base, place, low[place]) for base, place in pairs])
        if tied := [place for place in places if low[place] == high[place]]:
            draws[..., np.isin([place for _, place in pairs], tied)] = np.nan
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

    def table(
        self,
        labels: Mapping[str, Any],
        draws: np.ndarray,
        index: pd.Index | None = None,
        **last: np.ndarray,
    ) -> pd.DataFrame:
        """Each level of the modifier in turn. A ratio may have no mean, so it has a median."""
        options, modifier, levels = self.options, self.mixture.modifier, self.mixture.levels
        is_ratio, count = options.scale.endswith("ratio"), draws.shape[2]
        if options.difference:
            draws = draws[:, 1:] - draws[:, :1]
            levels = [f"{own} {'/' if is_ratio else '-'} {levels[0]}" for own in levels[1:]]
        rows = np.tile(np.arange(count), draws.shape[1])
        named = pd.DataFrame(labels, range(count)).iloc[rows].reset_index(drop=True)
        if modifier:
            if modifier in {*named, *RESULTS, *["profile"] * (options.draws and index is not None)}:
                raise ValueError(
                    f"The modifier is named like the table's column {modifier!r}. Rename it."
                )
            named.insert(0, modifier, np.repeat(levels, count))
        tables = None if self.tables is None else self.tables.repeat(len(draws) // len(self.tables))
        found = Effects(named, draws.reshape(len(draws), -1), is_ratio, tables)
        if options.draws:
            return (
                found
                if index is None
                else replace(found, labels=named.assign(profile=index[rows].tolist()))
            ).by_draw()
        table = found.table(options.level)
        if is_ratio:
            table.insert(len(table.columns) - 1, "median", np.exp(np.median(found.draws, axis=0)))
        table = table.assign(**{name: values[rows] for name, values in last.items()})
        return table if index is None else table.set_axis(index[rows])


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
    if outcome.family.counts_events:
        return np.exp(outcome.log_total(eta) + variance / 2 + h) / outcome.total()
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
