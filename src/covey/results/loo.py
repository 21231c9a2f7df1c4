"""Leave-one-out cross-validation by Pareto-smoothed importance sampling, and comparing by it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from covey.compiled.simd import WIDTH
from covey.families.base import Outcome
from covey.linalg.design_matrix import Positions
from covey.results.pareto import highest_k, smoothed
from covey.results.pointwise import log_likelihoods
from covey.results.posterior import Posterior
from covey.runtime.workers import Runtime, Workers

_LEAST_DRAWS = 100


@dataclass(frozen=True, repr=False)
class Loo:
    """Leave-one-out cross-validation: the result of a fit's `loo`.

    Examples
    --------
    >>> cohort = covey.datasets.mixture(200).data
    >>> fit = covey.glm_cmcmc("case ~ age + z1", cohort, "binomial", seed=1)
    >>> list(fit.loo().pointwise)
    ['elpd', 'p_loo', 'pareto_k']
    """

    #: Each row's `elpd`, `p_loo` and `pareto_k`, on the index of the rows used. In a weighted fit
    #: these are of one unit, and the totals multiply them by a further column, `weight`.
    pointwise: pd.DataFrame
    #: The highest Pareto k of a reliable row: 0.7, or less for few draws.
    highest_k: float = 0.7
    #: Whether any weights are a survey's, and not frequencies.
    is_survey: bool = False
    #: A mixed model's groups. Each row is predicted given the other rows of its levels.
    groups: tuple[str, ...] = ()

    @property
    def elpd(self) -> float:
        """The expected log predictive density; higher is better."""
        return self._total(self.pointwise["elpd"].to_numpy())

    @property
    def se(self) -> float:
        """The standard error of `elpd`, from its spread over the rows."""
        return self._standard_error(self.pointwise["elpd"].to_numpy())

    @property
    def p_loo(self) -> float:
        """The effective number of parameters."""
        return self._total(self.pointwise["p_loo"].to_numpy())

    @property
    def pareto_k(self) -> pd.Series:
        """By row, the shape of the tail of its importance weights; lower is better."""
        return self.pointwise["pareto_k"]

    @property
    def n_unreliable(self) -> int:
        """The number of rows whose Pareto k is over `highest_k`, or could not be found."""
        return int((~(self.pareto_k <= self.highest_k)).sum())

    @property
    def verdict(self) -> str:
        """Whether the estimate is reliable, in words."""
        if not self.n_unreliable:
            return f"Every Pareto k is under {self.highest_k:.2g}, so the estimate is reliable."
        return (
            f"{self.n_unreliable:,} of {len(self.pointwise):,} rows have a Pareto k over "
            f"{self.highest_k:.2g}, so their part is unreliable. The worst is row "
            f"{self.pareto_k.fillna(np.inf).idxmax()}."
        )

    @property
    def _weights(self) -> np.ndarray:
        return np.asarray(self.pointwise.get("weight", np.ones(len(self.pointwise))))

    def _total(self, values: np.ndarray) -> float:
        return float(self._weights @ values)

    def _standard_error(self, values: np.ndarray) -> float:
        """Of the total. A sampled row is one unit, whatever its weight."""
        weights = self._weights
        squares = np.square(values - self._total(values) / weights.sum())
        count = len(weights) if self.is_survey else weights.sum()
        variance = self._total(squares * weights if self.is_survey else squares)
        return float(np.sqrt(variance * count / max(count - 1, 1)))

    def __repr__(self) -> str:
        count = len(self.pointwise) if self.is_survey else self._weights.sum()
        meaning = (
            f"\nEach row is predicted given the other rows of its {' and '.join(self.groups)}, so "
            "this does not judge predictions for new groups."
        )
        return (
            f"Leave-one-out over {count:,.0f} rows: elpd {self.elpd:,.1f} "
            f"(se {self.se:,.1f}), p_loo {self.p_loo:,.1f}\n{self.verdict}"
            f"{meaning if self.groups else ''}"
        )


def leave_one_out(
    posterior: Posterior, of_table: Callable[[Posterior, Workers], np.ndarray], runtime: Runtime
) -> Loo:
    """`of_table` gives each row's elpd, p_loo and Pareto k, as `pointwise` does."""
    if len(posterior.record.flat) < _LEAST_DRAWS:
        raise ValueError(f"loo() needs at least {_LEAST_DRAWS} draws.")
    tables = posterior.tables
    fewest = min(len(table.usual_draws) for table in tables)
    if fewest < WIDTH:  # The loops read whole vectors of draws.
        raise ValueError(f"loo() needs at least {WIDTH} draws for each imputed table.")
    with runtime.working() as workers:
        found = workers.interruptibly(
            posterior.order, lambda: np.array([of_table(table, workers) for table in tables])
        )
    values = np.column_stack([found[:, :, :2].mean(axis=0), found[:, :, 2].max(axis=0)])
    by_row = pd.DataFrame(values, posterior.index, ["elpd", "p_loo", "pareto_k"])
    if (weights := posterior.model.outcome.weights) is not None:
        # Imputed tables may weight a row differently.
        shares = weights.reshape(len(tables), -1, 1)
        by_row.iloc[:, :2] = (shares * found[:, :, :2]).sum(axis=0) / shares.sum(axis=0)
        by_row["weight"] = shares.mean(axis=0)[:, 0]
    return Loo(by_row, highest_k(fewest), posterior.model.is_survey)


def pointwise(
    table: Posterior, workers: Workers, log_density: Callable[..., np.ndarray] | None = None
) -> np.ndarray:
    """`log_density` takes the place of the family's."""
    chosen, outcome, efficiency = table.usual_draws, table.model.outcome, table.efficiency
    rows, extras, density = table.fitted_rows, table.extras(chosen), log_density or log_likelihoods
    # One unit of a frequency is left out, but the whole of a sampled row.
    eta, powers = table.predictor(rows, chosen), outcome.weights if table.model.is_survey else None

    def of_block(block: Positions) -> np.ndarray:
        own = None if powers is None else powers[block]
        return smoothed(density(outcome[block], eta(block), *extras), efficiency, own)

    keys = outcome.y, outcome.trials, powers
    return table.by_row(rows, of_block, keys, "Leaving rows out", workers)


def compare(fits: Mapping[str, Any]) -> pd.DataFrame:
    """Rank fits of the same outcomes by leave-one-out, best first.

    Parameters
    ----------
    fits
        Regression fits of any model, by name. Their rows are paired by the labels of their indexes.

    Returns
    -------
    pandas.DataFrame
        By name: `elpd` and its `se`; `elpd_diff` from the best and its `diff_se`; `p_loo`; and
        `n_unreliable`, the rows with a high Pareto k.

    Examples
    --------
    >>> cohort = covey.datasets.mixture(200).data
    >>> fit = covey.glm_cmcmc("case ~ age + z1", cohort, "binomial", seed=1)
    >>> smaller = covey.glm_cmcmc("case ~ age", cohort, "binomial", seed=1)
    >>> list(covey.compare({"without": smaller, "with z1": fit}).index)
    ['with z1', 'without']
    """
    if (
        not isinstance(fits, Mapping)
        or not fits
        or not all(hasattr(f, "loo") for f in fits.values())
    ):
        raise TypeError(
            "compare takes a dict of regression fits, such as {'small': a, 'large': b}."
        )
    first, *others = fits
    orders = {first: np.arange(fits[first].n_rows)}
    for name in others:
        try:
            orders[name] = _matching_rows(fits[first], fits[name])
        except ValueError as reason:
            raise ValueError(f"{first!r} and {name!r} cannot be compared: {reason}.") from None
    found = {name: fit.loo() for name, fit in fits.items()}
    elpds = {name: loo.pointwise["elpd"].to_numpy()[orders[name]] for name, loo in found.items()}
    ranked, rows = sorted(found, key=lambda name: -np.fmax(found[name].elpd, -np.inf)), {}
    for name in ranked:
        loo, gaps = found[name], elpds[name] - elpds[ranked[0]]
        differences = found[first]._total(gaps), found[first]._standard_error(gaps)
        rows[name] = loo.elpd, loo.se, *differences, loo.p_loo, loo.n_unreliable
    columns = ["elpd", "se", "elpd_diff", "diff_se", "p_loo", "n_unreliable"]
    return pd.DataFrame(list(rows.values()), index=list(rows), columns=columns)


def _matching_rows(one: Any, other: Any) -> np.ndarray:
    """Where each of one fit's rows stands in the other."""
    order = np.arange(one.n_rows)
    if one.n_rows != other.n_rows:
        raise ValueError(
            f"they were fitted to different rows ({one.n_rows:,} and {other.n_rows:,}). Drop rows "
            "with missing values in either model first"
        )
    if not one._index.equals(other._index):
        is_unique = one._index.is_unique and other._index.is_unique
        if not is_unique or (order := other._index.get_indexer(one._index)).min() < 0:
            raise ValueError(
                "they were fitted to different rows, going by the labels of their indexes. Fit "
                "both to the same rows, in the same order"
            )
    outcomes: list[Outcome] = [one._outcome, other._outcome[order]]
    trials = [outcome.trials_or_ones for outcome in outcomes]
    ys = [outcome.family.labelled(outcome.y) for outcome in outcomes]
    if not (np.array_equal(ys[0], ys[1]) and np.array_equal(trials[0], trials[1])):
        raise ValueError("their responses differ, in their values, their order or their transform")
    weights = [outcome.weighted(np.ones(one.n_rows)) for outcome in outcomes]
    if one._model.is_survey != other._model.is_survey or not np.allclose(weights[0], weights[1]):
        raise ValueError("their rows have different weights")
    if one.family.is_discrete != other.family.is_discrete:
        raise ValueError("one gives probabilities of counts, and the other densities")
    return order
