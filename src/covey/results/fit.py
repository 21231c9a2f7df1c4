"""What every fit offers: its draws, their summary and a printout."""

import functools
from collections.abc import Sequence

import numpy as np
import pandas as pd

from covey.results.report import Report, count
from covey.runtime.workers import working
from covey.sampling.convergence import Convergence
from covey.sampling.diagnostics import diagnose, mean_ess


class Fit:
    """Posterior draws, with the coefficients first among the parameters."""

    _title: str
    _facts: list[tuple[str, str]]
    _notes: list[str]

    def __init__(
        self,
        path: np.ndarray,
        iterations: int,
        names: Sequence[str],
        coefficients: int,
        convergence: Convergence,
        seed: int,
    ) -> None:
        self._path, self._iterations, self._names = path, iterations, list(names)
        self._coefficients, self._convergence = coefficients, convergence
        self.seed = seed

    @property
    def converged(self) -> bool:
        return self._convergence.is_reached

    @property
    def verdict(self) -> str:
        """Whether the run met its targets, in a sentence."""
        return self._convergence.verdict(self._names)

    @functools.cached_property
    def draws(self) -> pd.DataFrame:
        """One row for each draw: `iter` and `particle`, both from 1, then the parameters."""
        kept, particles, _ = self._path.shape
        numbers = np.arange(self._iterations - kept, self._iterations) + 1
        columns = {
            "iter": np.repeat(numbers, particles),
            "particle": np.tile(np.arange(1, particles + 1), kept),
        }
        return pd.DataFrame(columns | dict(zip(self._names, self._flat.T, strict=True)))

    def coef(self) -> pd.Series:
        """The posterior mean of each coefficient."""
        means = self._flat[:, : self._coefficients].mean(axis=0)
        return pd.Series(means, index=self._names[: self._coefficients], name="mean")

    def summary(self) -> pd.DataFrame:
        """By parameter: mean, sd, quantiles, the mean's Monte Carlo error, bulk ESS and R-hat."""
        return self._summary.copy()

    @functools.cached_property
    def _summary(self) -> pd.DataFrame:
        with working() as workers:
            found = self._convergence.diagnostics
            if len(self._path) < self._iterations:
                found = diagnose(self._path, workers)
            sd = self._flat.std(axis=0, ddof=1)
            low, middle, high = np.quantile(self._flat, [0.025, 0.5, 0.975], axis=0)
            columns = {
                "mean": self._flat.mean(axis=0),
                "sd": sd,
                "q2.5": low,
                "q50": middle,
                "q97.5": high,
                "mcse": sd / np.sqrt(mean_ess(self._path)),
                "ess": found.ess,
                "r_hat": found.r_hat,
            }
        return pd.DataFrame(columns, index=pd.Index(self._names, name="parameter"))

    @property
    def _flat(self) -> np.ndarray:
        return self._path.reshape(-1, len(self._names))

    def _report(self) -> Report:
        remarks = [self.verdict, *self._notes]
        if len(self._path) < self._iterations:
            remarks.insert(
                0, f"The table is of the last {count(len(self._path), 'iteration')} only."
            )
        return Report(self._title, self._facts, self._summary, remarks)

    def __repr__(self) -> str:
        return self._report().text()

    def _repr_html_(self) -> str:
        return self._report().html()
