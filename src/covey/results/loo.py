"""Leave-one-out cross-validation by Pareto-smoothed importance sampling, and comparing by it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from covey.families.outcome import Outcome

# Above this Pareto k, a row's estimate is unreliable (Vehtari et al. 2024).
HIGH_K = 0.7
# A row whose log likelihood varies less than this over the draws has no tail to smooth.
_FLAT = 1e-6


@dataclass(frozen=True, repr=False)
class Loo:
    """`pointwise` has each row's `elpd`, effective parameters `p_loo`, and `pareto_k`."""

    pointwise: pd.DataFrame

    @property
    def elpd(self) -> float:
        """The expected log predictive density; higher is better."""
        return float(self.pointwise["elpd"].sum())

    @property
    def se(self) -> float:
        return _standard_error(self.pointwise["elpd"].to_numpy())

    @property
    def p_loo(self) -> float:
        return float(self.pointwise["p_loo"].sum())

    @property
    def pareto_k(self) -> pd.Series:
        return self.pointwise["pareto_k"]

    @property
    def n_unreliable(self) -> int:
        return int((self.pareto_k > HIGH_K).sum())

    @property
    def verdict(self) -> str:
        if not self.n_unreliable:
            return f"Every Pareto k is under {HIGH_K}, so the estimate is reliable."
        return (
            f"{self.n_unreliable:,} of {len(self.pointwise):,} rows have a Pareto k over {HIGH_K}, "
            f"so their part is unreliable. The worst is row {self.pareto_k.idxmax()}."
        )

    def __repr__(self) -> str:
        return (
            f"Leave-one-out over {len(self.pointwise):,} rows: elpd {self.elpd:,.1f} "
            f"(se {self.se:,.1f}), p_loo {self.p_loo:,.1f}\n{self.verdict}"
        )


def smoothed(log_likelihood: np.ndarray, efficiency: float) -> np.ndarray:
    """Each row's elpd, p_loo and Pareto k, from draws by rows."""
    from arviz_stats.base import array_stats

    values = np.ascontiguousarray(log_likelihood.T)
    log_weights, shapes = np.full(values.shape, -np.log(values.shape[1])), np.zeros(len(values))
    varying = np.quantile(values, 0.02, axis=1) - values.min(axis=1) > _FLAT
    if varying.any():
        log_weights[varying], shapes[varying] = array_stats.psislw(
            values[varying], r_eff=efficiency
        )
    elpd = special.logsumexp(values + log_weights, axis=1)
    fitted = special.logsumexp(values, axis=1) - np.log(values.shape[1])
    return np.column_stack([elpd, fitted - elpd, shapes])


def _standard_error(values: np.ndarray) -> float:
    return float(np.sqrt(len(values) * values.var(ddof=min(1, len(values) - 1))))


def compare(fits: Mapping[str, Any]) -> pd.DataFrame:
    """Rank fits of the same outcomes by leave-one-out, best first.

    Returns
    -------
    pandas.DataFrame
        By name: `elpd` and its `se`; `elpd_diff` from the best and its `diff_se`; `p_loo`; and
        `n_unreliable`, the rows with a high Pareto k.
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
    for name in others:
        if reason := _difference(fits[first], fits[name]):
            raise ValueError(f"{first!r} and {name!r} cannot be compared: {reason}.")
    found = sorted(
        ((name, fit.loo()) for name, fit in fits.items()), key=lambda pair: -pair[1].elpd
    )
    best, rows = found[0][1].pointwise["elpd"].to_numpy(), {}
    for name, loo in found:
        gaps = loo.pointwise["elpd"].to_numpy() - best
        rows[name] = (
            loo.elpd,
            loo.se,
            gaps.sum(),
            _standard_error(gaps),
            loo.p_loo,
            loo.n_unreliable,
        )
    columns = ["elpd", "se", "elpd_diff", "diff_se", "p_loo", "n_unreliable"]
    return pd.DataFrame(list(rows.values()), index=list(rows), columns=columns)


def _difference(one: Any, other: Any) -> str | None:
    if not one._index.equals(other._index):
        return (
            f"they were fitted to different rows ({one.n_rows:,} and {other.n_rows:,}). Drop rows "
            "with missing values in either model first"
        )
    outcomes: list[Outcome] = [one._outcome, other._outcome]
    trials = [np.ones(len(o.y)) if o.trials is None else o.trials for o in outcomes]
    if not (np.array_equal(outcomes[0].y, outcomes[1].y) and np.array_equal(trials[0], trials[1])):
        return "their responses differ, in their values or in how they were transformed"
    if len({outcome.family.name in ("binomial", "poisson") for outcome in outcomes}) > 1:
        return "one gives probabilities of counts, and the other densities"
    return None
