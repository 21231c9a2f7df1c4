"""Ranking fits by cross-validation."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from covey.families.base import Outcome
from covey.results.loo import Loo, Observed


def compare(fits: Mapping[str, Any]) -> pd.DataFrame:
    """Rank fits of the same outcomes by cross-validation, best first.

    Parameters
    ----------
    fits
        By name: regression fits of any model, which are judged by `loo`; or results of `loo` or
        of `kfold`. Their rows are paired by the labels of their indexes.

    Returns
    -------
    pandas.DataFrame
        By name: `elpd` and its `se`; `elpd_diff` from the best and its `diff_se`; `p_loo`; and
        `n_unreliable`, the rows with a high Pareto k that no refit replaced.

    Examples
    --------
    >>> cohort = covey.datasets.mixture(200).data
    >>> fit = covey.glm_cmcmc("case ~ age + z1", cohort, "binomial", seed=1)
    >>> smaller = covey.glm_cmcmc("case ~ age", cohort, "binomial", seed=1)
    >>> list(covey.compare({"without": smaller, "with z1": fit}).index)
    ['with z1', 'without']
    """
    observed = (
        [getattr(own, "_observed", None) for own in fits.values()]
        if isinstance(fits, Mapping)
        else []
    )
    if not observed or not all(observed):
        raise TypeError(
            "compare takes a dict of regression fits, such as {'small': a, 'large': b}, or of the "
            "results of their loo() or kfold()."
        )
    first, orders = next(iter(fits)), {}
    for name, own in fits.items():
        try:
            _check_alike(fits[first], own)
            orders[name] = _matching_rows(fits[first]._observed, own._observed)
            _check_folds(fits[first], own, orders[name])
        except ValueError as reason:
            raise ValueError(f"{first!r} and {name!r} cannot be compared: {reason}.") from None
    found = {name: own if isinstance(own, Loo) else own.loo() for name, own in fits.items()}
    elpds = {name: loo.pointwise["elpd"].to_numpy()[orders[name]] for name, loo in found.items()}
    ranked, rows = sorted(found, key=lambda name: -np.fmax(found[name].elpd, -np.inf)), {}
    for name in ranked:
        loo, gaps = found[name], elpds[name] - elpds[ranked[0]]
        differences = found[first]._total(gaps), found[first]._standard_error(gaps)
        rows[name] = loo.elpd, loo.se, *differences, loo.p_loo, loo.n_unreliable
    columns = ["elpd", "se", "elpd_diff", "diff_se", "p_loo", "n_unreliable"]
    return pd.DataFrame(list(rows.values()), index=list(rows), columns=columns)


def _check_alike(one: Any, other: Any) -> None:
    def kind(own: Any) -> str:
        if not (isinstance(own, Loo) and own.folds):
            return "loo()"
        return f"kfold({own.folds}{''.join(f', by={name!r}' for name in own.by)})"

    if kind(one) != kind(other):
        raise ValueError(f"one is judged by {kind(one)}, and the other by {kind(other)}")


def _check_folds(one: Any, other: Any, order: np.ndarray) -> None:
    """The luck of the folds would otherwise pass for a difference between the models."""
    if (
        isinstance(one, Loo)
        and one.folds
        and not np.array_equal(one._folding, other._folding[order])
    ):
        raise ValueError("their folds differ. Give both one seed and by, and their rows one order")


def _matching_rows(one: Observed, other: Observed) -> np.ndarray:
    """Where each of one fit's rows stands in the other."""
    order = np.arange(len(one.index))
    if len(one.index) != len(other.index):
        raise ValueError(
            f"they were fitted to different rows ({len(one.index):,} and {len(other.index):,}). "
            "Drop rows with missing values in either model first"
        )
    if not one.index.equals(other.index):
        is_unique = one.index.is_unique and other.index.is_unique
        if not is_unique or (order := other.index.get_indexer(one.index)).min() < 0:
            raise ValueError(
                "they were fitted to different rows, going by the labels of their indexes. Fit "
                "both to the same rows, in the same order"
            )
    outcomes: list[Outcome] = [one.outcome, other.outcome[order]]
    trials = [outcome.trials_or_ones for outcome in outcomes]
    ys = [outcome.family.labelled(outcome.y) for outcome in outcomes]
    if not (np.array_equal(ys[0], ys[1]) and np.array_equal(trials[0], trials[1])):
        raise ValueError("their responses differ, in their values, their order or their transform")
    weights = [outcome.weighted(np.ones(len(one.index))) for outcome in outcomes]
    if one.is_survey != other.is_survey or not np.allclose(weights[0], weights[1]):
        raise ValueError("their rows have different weights")
    if one.outcome.family.is_discrete != other.outcome.family.is_discrete:
        raise ValueError("one gives probabilities of counts, and the other densities")
    return order
