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

    #: Each row's `elpd`, `p_loo` and `pareto_k`, on the index of the rows used.
    pointwise: pd.DataFrame
    #: The highest Pareto k of a reliable row: 0.7, or less for few draws.
    highest_k: float = 0.7

    @property
    def elpd(self) -> float:
        """The expected log predictive density; higher is better."""
        return float(self.pointwise["elpd"].sum(skipna=False))

    @property
    def se(self) -> float:
        """The standard error of `elpd`, from its spread over the rows."""
        return _standard_error(self.pointwise["elpd"].to_numpy())

    @property
    def p_loo(self) -> float:
        """The effective number of parameters."""
        return float(self.pointwise["p_loo"].sum(skipna=False))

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

    def __repr__(self) -> str:
        return (
            f"Leave-one-out over {len(self.pointwise):,} rows: elpd {self.elpd:,.1f} "
            f"(se {self.se:,.1f}), p_loo {self.p_loo:,.1f}\n{self.verdict}"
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
    return Loo(by_row, highest_k(fewest))


def pointwise(
    table: Posterior, workers: Workers, log_density: Callable[..., np.ndarray] | None = None
) -> np.ndarray:
    """`log_density` takes the place of the family's."""
    chosen, outcome, efficiency = table.usual_draws, table.model.outcome, table.efficiency
    rows, extras, density = table.fitted_rows, table.extras(chosen), log_density or log_likelihoods
    eta = table.predictor(rows, chosen)

    def of_block(block: Positions) -> np.ndarray:
        return smoothed(density(outcome[block], eta(block), *extras), efficiency)

    return table.by_row(rows, of_block, (outcome.y, outcome.trials), "Leaving rows out", workers)


def _standard_error(values: np.ndarray) -> float:
    return float(np.sqrt(len(values) * values.var(ddof=min(1, len(values) - 1))))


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
        differences = gaps.sum(), _standard_error(gaps)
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
    if not (np.array_equal(outcomes[0].y, outcomes[1].y) and np.array_equal(trials[0], trials[1])):
        raise ValueError("their responses differ, in their values, their order or their transform")
    if one.family.is_discrete != other.family.is_discrete:
        raise ValueError("one gives probabilities of counts, and the other densities")
    return order
