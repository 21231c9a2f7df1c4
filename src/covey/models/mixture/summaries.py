"""The summaries of a mixture analysis: contrasts of h between exposure profiles."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import scipy

from covey.errors import check_choice, check_count, check_number
from covey.models.mixture.priors import check_exposures
from covey.results.tables import interval_table, tail_levels

SCALES = ("link", "difference", "ratio")
_MOST_PROFILES = 5000
# A surface is left blank further than this many sds from every observation.
_TOO_FAR = 0.5


@dataclass(frozen=True)
class Contrasts:
    """`points` holds the observed exposures. `values` gives joint draws at profiles: of h on the
    "link" scale, and otherwise of the risk averaged over the observed covariates."""

    names: list[str]
    points: np.ndarray
    values: Callable[[np.ndarray, str], np.ndarray]

    def at(self, argument: str, level: Any) -> np.ndarray:
        if not 0 <= check_number(argument, level) <= 1:
            raise ValueError(f"{argument} must be a quantile from 0 to 1, not {level}.")
        return np.quantile(self.points, level, axis=0)

    def places(self, argument: str, chosen: Any) -> list[int]:
        names = self.names if chosen is None else check_exposures(argument, chosen, self.names)
        if not names:
            raise ValueError(f"{argument} must name at least one exposure.")
        return [self.names.index(name) for name in names]

    def between(self, profiles: Any, references: Any, scale: str) -> np.ndarray:
        """Draws of each profile against its reference."""
        check_choice("scale", scale, SCALES)
        both = np.concatenate(np.broadcast_arrays(np.atleast_2d(profiles), references))
        distinct, places = np.unique(both, axis=0, return_inverse=True)
        if len(distinct) > _MOST_PROFILES:
            raise ValueError(
                f"{len(distinct):,} profiles are past the limit of {_MOST_PROFILES:,}."
            )
        ours, theirs = np.split(self.values(distinct, scale)[:, places.ravel()], 2, axis=1)
        return ours / theirs if scale == "ratio" else ours - theirs


def _moved(profile: np.ndarray, places: Any, values: Any) -> np.ndarray:
    moved = profile.copy()
    moved[places] = values
    return moved


def _table(labels: Mapping[str, Any], draws: np.ndarray, level: float) -> pd.DataFrame:
    return pd.concat([pd.DataFrame(labels), interval_table(draws, level)], axis=1)


def _listed(quantiles: Any) -> list[float]:
    if not np.size(quantiles):
        raise ValueError("quantiles must not be empty.")
    return np.ravel(quantiles).tolist()


def overall_risk(
    on: Contrasts, quantiles: Any, reference: float, exposures: Any, scale: str, level: float
) -> pd.DataFrame:
    tail_levels(level)
    places, middle, quantiles = (
        on.places("exposures", exposures),
        on.at("others", 0.5),
        _listed(quantiles),
    )
    profiles = [_moved(middle, places, on.at("quantiles", q)[places]) for q in quantiles]
    base = _moved(middle, places, on.at("reference", reference)[places])
    return _table({"quantile": quantiles}, on.between(profiles, base, scale), level)


def _single_draws(
    on: Contrasts, places: Sequence[int], change: Any, others: Any, scale: str
) -> np.ndarray:
    if np.shape(change) != (2,):
        raise ValueError("change must be a pair of quantiles, such as (0.25, 0.75).")
    low, high = (on.at("change", q) for q in change)
    pairs = [(on.at("quantiles", q), place) for place in places for q in others]
    highs, lows = (
        [_moved(base, place, end[place]) for base, place in pairs] for end in (high, low)
    )
    return on.between(highs, lows, scale)


def single_risk(
    on: Contrasts, quantiles: Any, change: Any, exposures: Any, scale: str, level: float
) -> pd.DataFrame:
    tail_levels(level)
    places, others = on.places("exposures", exposures), _listed(quantiles)
    labels = {
        "exposure": [on.names[p] for p in places for _ in others],
        "quantile": others * len(places),
    }
    return _table(labels, _single_draws(on, places, change, others, scale), level)


def interaction_risk(
    on: Contrasts, quantiles: Any, change: Any, exposures: Any, scale: str, level: float
) -> pd.DataFrame:
    tail_levels(level)
    if np.shape(quantiles) != (2,):
        raise ValueError("quantiles must be a pair, such as (0.25, 0.75).")
    places = on.places("exposures", exposures)
    draws = _single_draws(on, places, change, quantiles, scale)
    draws = draws[:, 1::2] / draws[:, ::2] if scale == "ratio" else draws[:, 1::2] - draws[:, ::2]
    return _table({"exposure": [on.names[place] for place in places]}, draws, level)


def _grid(on: Contrasts, place: int, points: int) -> np.ndarray:
    return np.linspace(
        on.points[:, place].min(), on.points[:, place].max(), check_count("points", points, 2)
    )


def response_curves(
    on: Contrasts, exposures: Any, others: float, points: int, scale: str, level: float
) -> pd.DataFrame:
    tail_levels(level)
    places, base, middle = (
        on.places("exposures", exposures),
        on.at("others", others),
        on.at("others", 0.5),
    )
    tables, at_once = [], max(1, _MOST_PROFILES // (check_count("points", points, 2) + 1))
    for first in range(0, len(places), at_once):
        pairs = [
            (p, value) for p in places[first : first + at_once] for value in _grid(on, p, points)
        ]
        references = [_moved(base, place, middle[place]) for place, _ in pairs]
        draws = on.between([_moved(base, *pair) for pair in pairs], references, scale)
        labels = {
            "exposure": [on.names[place] for place, _ in pairs],
            "value": [v for _, v in pairs],
        }
        tables.append(_table(labels, draws, level))
    return pd.concat(tables, ignore_index=True)


def response_surface(
    on: Contrasts,
    a: str,
    b: str,
    quantiles: Any,
    others: float,
    points: int,
    scale: str,
    level: float,
) -> pd.DataFrame:
    tail_levels(level)
    places = [*on.places("a", [a]), *on.places("b", [b])]
    if a == b or {a, b} & {"mean", "sd", "lower", "upper", "quantile", "near_data"}:
        raise ValueError("a and b must be two exposures, not named like the table's other columns.")
    base, levels = on.at("others", others), None if quantiles is None else _listed(quantiles)
    seconds = (
        _grid(on, places[1], points)
        if levels is None
        else [on.at("quantiles", q)[places[1]] for q in levels]
    )
    pairs = np.array([(x, y) for y in seconds for x in _grid(on, places[0], points)])
    reference = _moved(base, places, on.at("others", 0.5)[places])
    draws = on.between([_moved(base, places, pair) for pair in pairs], reference, scale)
    observed, sds = on.points[:, places], on.points[:, places].std(axis=0)
    labels = {a: pairs[:, 0], b: pairs[:, 1]} | (
        {} if levels is None else {"quantile": np.repeat(levels, points)}
    )
    return _table(labels, draws, level).assign(
        near_data=scipy.spatial.KDTree(observed / sds).query(pairs / sds)[0] <= _TOO_FAR
    )


def contrast(on: Contrasts, profile: Any, reference: Any, scale: str, level: float) -> pd.DataFrame:
    tail_levels(level)
    (profiles, index), (references, _) = (
        _profiles(on, "profile", profile),
        _profiles(on, "reference", reference),
    )
    if len(references) not in (1, len(profiles)):
        raise ValueError("reference must be one profile, or one for each row of profile.")
    return interval_table(on.between(profiles, references, scale), level, index)


def _profiles(on: Contrasts, argument: str, given: Any) -> tuple[np.ndarray, pd.Index]:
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
    profiles = np.tile(on.at("others", 0.5), (len(given), 1))
    for name in check_exposures(argument, given.columns, on.names):
        profiles[:, on.names.index(name)] = values = pd.to_numeric(given[name], errors="coerce")
        if not np.isfinite(values).all():
            raise ValueError(f"{argument} must give a finite number for {name!r}.")
    return profiles, given.index
