"""The result of cross-validation."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from covey.families.base import Outcome
from covey.results.report import count


@dataclass(frozen=True)
class Observed:
    """What two fits must share to be compared."""

    index: pd.Index
    outcome: Outcome
    is_survey: bool


@dataclass(frozen=True, repr=False)
class Loo:
    """Cross-validation: the result of a fit's `loo` or `kfold`.

    Examples
    --------
    >>> cohort = covey.datasets.mixture(200).data
    >>> fit = covey.glm_cmcmc("case ~ age + z1", cohort, "binomial", seed=1)
    >>> list(fit.loo().pointwise)
    ['elpd', 'p_loo', 'pareto_k']
    """

    #: Each row's `elpd`, `p_loo` and `pareto_k`, on the index of the rows used. In a weighted fit
    #: these are of one unit, and the totals multiply them by a further column, `weight`. From
    #: `kfold`, `pareto_k` is NaN, and each row has its `fold` unless it has a frequency.
    pointwise: pd.DataFrame
    #: The highest Pareto k of a reliable row: 0.7, or less for few draws.
    highest_k: float = 0.7
    #: Whether any weights are a survey's, and not frequencies.
    is_survey: bool = False
    #: A mixed model's groups. Each row is predicted given the other rows of its levels.
    groups: tuple[str, ...] = ()
    #: The number of folds; or None, for leave-one-out.
    folds: int | None = None
    #: The columns by which rows were kept together in the folds.
    by: tuple[str, ...] = ()
    _refitted: np.ndarray | bool = field(default=False, kw_only=True)
    _has_untried: bool = field(default=False, kw_only=True)
    # For each row, a number that stands for how it was split among the folds.
    _folding: Any = field(default=None, kw_only=True)
    _observed: Observed | None = field(default=None, kw_only=True)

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
        """By row, the shape of its importance weights' tail: lower is better, and 0 if refitted."""
        return self.pointwise["pareto_k"]

    @property
    def refitted(self) -> pd.Series:
        """By row, whether its estimate is a reliable one from a fit without it."""
        return pd.Series(self._refitted, self.pointwise.index, bool, "refitted", copy=True)

    @property
    def n_unreliable(self) -> int:
        """The number of rows whose Pareto k is over `highest_k` or unknown, less those refitted."""
        return int(self._is_unreliable.sum())

    @property
    def verdict(self) -> str:
        """Whether the estimate is reliable, in words."""
        bar, refits = f"{self.highest_k:.2g}", int(self.refitted.sum())
        if self.folds and self.n_unreliable:
            return (
                f"The estimates of {count(self.n_unreliable, 'row')} rest on a few draws, and are "
                "likely too low. The worst is row "
                f"{self.pointwise['elpd'][self._is_unreliable].idxmin()}."
            )
        if self.folds:
            return "Each fold was predicted by a fit without it."
        if not self.n_unreliable and refits:
            mended = f"Refits replaced {count(refits, 'influential row')}"
            return f"{mended}, so the estimate is reliable."
        if not self.n_unreliable:
            return f"Every Pareto k is under {bar}, so the estimate is reliable."
        advice = " A fit without it did not settle it: the model may not suit that row."
        if self._has_untried:
            advice = (
                " A refit takes about as long as the fit, so not all were started. Call "
                f"loo(refit={refits + self.n_unreliable})."
            )
        return (
            f"{self.n_unreliable:,} of {len(self.pointwise):,} rows have a Pareto k over {bar}, so "
            "their part is unreliable. The worst is row "
            f"{self.pareto_k[self._is_unreliable].fillna(np.inf).idxmax()}.{advice}"
        )

    @property
    def _is_unreliable(self) -> np.ndarray:
        return ~((self.pareto_k <= self.highest_k).to_numpy() | self._refitted)

    @property
    def _weights(self) -> np.ndarray:
        return np.asarray(self.pointwise.get("weight", np.ones(len(self.pointwise))))

    def _total(self, values: np.ndarray) -> float:
        return float(self._weights @ values)

    def _standard_error(self, values: np.ndarray) -> float:
        """Of the total. A sampled row is one unit, whatever its weight."""
        weights = self._weights
        squares = np.square(values - self._total(values) / weights.sum())
        units = len(weights) if self.is_survey else weights.sum()
        variance = self._total(squares * weights if self.is_survey else squares)
        return float(np.sqrt(variance * units / max(units - 1, 1)))

    def __repr__(self) -> str:
        units = len(self.pointwise) if self.is_survey else self._weights.sum()
        kind = f"{self.folds}-fold cross-validation" if self.folds else "Leave-one-out"
        lines = [
            f"{kind} over {units:,.0f} rows: elpd {self.elpd:,.1f} (se {self.se:,.1f}), "
            f"p_loo {self.p_loo:,.1f}",
            self.verdict,
        ]
        if self.by:
            lines.append(f"The rows of each {' and '.join(self.by)} were left out together.")
        elif self.groups:
            lines.append(
                f"Each row is predicted given the other rows of its {' and '.join(self.groups)}, "
                "so this does not judge predictions for new groups."
            )
        return "\n".join(lines)
