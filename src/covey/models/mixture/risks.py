"""The part of a mixture's fit that summarises the exposures' effects."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from covey.models.mixture import plots, summaries
from covey.models.mixture.contrasts import Contrasts
from covey.models.mixture.inputs import exposure_matrix
from covey.results.regression import RegressionFit
from covey.results.tables import error_of_mean
from covey.runtime.workers import Workers, working

_OVERALL_QUANTILES = tuple(percent / 100 for percent in range(25, 80, 5))
_QUARTILES, _CHANGE = (0.25, 0.5, 0.75), (0.25, 0.75)
# Each draw costs a factorisation, and further noise from it almost nothing.
_SAMPLES_PER_DRAW = 8
_POINTS, _WEIGHTS = np.polynomial.hermite_e.hermegauss(31)
_RISK_NODES = 25


class RiskSummaries(RegressionFit):
    """Tables have `mean`, `sd`, and an interval from `lower` to `upper` that holds `level`.

    With `scale="link"` they are differences in h. For binary outcomes, "difference" and "ratio"
    compare risks averaged over the observed covariates. A ratio's table also has its `median`.
    """

    def pips(self) -> pd.DataFrame:
        """By exposure: the posterior inclusion probability, its Monte Carlo error and its prior."""
        options, exposures = self._options, self._options["exposures"]
        first, fields = self._record.names.index(f"r[{exposures[0]}]"), options["mixture_prior"]
        included = self._record.draws[:, :, first : first + len(exposures)] > 0
        table = pd.DataFrame(
            {"pip": included.mean(axis=(0, 1))}, pd.Index(exposures, name="exposure")
        )
        with working(1):
            table["mcse"] = error_of_mean(
                1.0 * included, self._tables_of(np.arange(len(self._flat)))
            )
        table["prior"] = 1.0
        for members in options["groups"]:
            table.loc[members, "prior"] = (
                1 / (1 + fields["inclusion_b"] / fields["inclusion_a"]) / len(members)
            )
        if options["group_names"]:
            named = zip(options["group_names"], options["groups"], strict=True)
            table["group"] = pd.Series(
                {member: name for name, members in named for member in members}
            )
            table["group_pip"] = table.groupby("group")["pip"].transform("sum").clip(upper=1)
            table["conditional_pip"] = table["pip"] / table["group_pip"]
        return table

    def overall_risk(
        self,
        quantiles: Any = _OVERALL_QUANTILES,
        reference: float = 0.5,
        exposures: Sequence[str] | None = None,
        *,
        scale: str = "link",
        level: float = 0.95,
    ) -> pd.DataFrame:
        """All exposures at each quantile against all at `reference`.

        Given `exposures`, only those move, and the others stay at their medians. By default, one
        that has only two values, such as sex, is no dose and stays at its commoner one.
        """
        return summaries.overall_risk(
            self._contrasts, quantiles, reference, exposures, scale, level
        )

    def single_risk(
        self,
        quantiles: Any = _QUARTILES,
        *,
        change: Any = _CHANGE,
        exposures: Sequence[str] | None = None,
        scale: str = "link",
        level: float = 0.95,
    ) -> pd.DataFrame:
        """Each exposure's `change` between two quantiles, with the others at `quantiles`.

        One that has only two values changes from the lower to the higher.
        """
        return summaries.single_risk(self._contrasts, quantiles, change, exposures, scale, level)

    def interaction_risk(
        self,
        quantiles: Any = _CHANGE,
        *,
        change: Any = _CHANGE,
        exposures: Sequence[str] | None = None,
        scale: str = "link",
        level: float = 0.95,
    ) -> pd.DataFrame:
        """Each exposure's single risk with the others at the second quantile, against the first."""
        return summaries.interaction_risk(
            self._contrasts, quantiles, change, exposures, scale, level
        )

    def response_curves(
        self,
        exposures: Sequence[str] | None = None,
        *,
        others: float = 0.5,
        points: int = 50,
        scale: str = "link",
        level: float = 0.95,
    ) -> pd.DataFrame:
        """Each exposure over its range, against its median, with the `others` at a quantile."""
        return summaries.response_curves(self._contrasts, exposures, others, points, scale, level)

    def response_surface(
        self,
        a: str,
        b: str,
        *,
        quantiles: Any = None,
        others: float = 0.5,
        points: int = 30,
        scale: str = "link",
        level: float = 0.95,
    ) -> pd.DataFrame:
        """Two exposures on a grid, against their medians; or slices, with `b` at its `quantiles`.

        `near_data` is false where no observation lies within half an sd.
        """
        return summaries.response_surface(
            self._contrasts, a, b, quantiles, others, points, scale, level
        )

    def contrast(
        self, profile: Any, reference: Any, *, scale: str = "link", level: float = 0.95
    ) -> pd.DataFrame:
        """Any profiles against any others, by name. Exposures left out stay at their medians."""
        return summaries.contrast(self._contrasts, profile, reference, scale, level)

    def _h_at(self, profiles: np.ndarray, chosen: np.ndarray, workers: Workers) -> np.ndarray:
        raise NotImplementedError

    @functools.cached_property
    def _contrasts(self) -> Contrasts:
        exposures = self._options["exposures"]
        points, tables = (
            exposure_matrix(self._columns, exposures),
            self._tables_of(self._usual_draws()),
        )
        return Contrasts(exposures, points, self._values, tables)

    def _values(self, profiles: np.ndarray, scale: str) -> np.ndarray:
        if scale != "link" and self.family.name != "binomial":
            raise ValueError(f"scale={scale!r} is for binary outcomes.")
        chosen = self._usual_draws()
        repeats = int(np.clip(1e7 // (len(chosen) * len(profiles)), 1, _SAMPLES_PER_DRAW))
        with self._runtime.working() as workers:
            h = self._h_at(profiles, np.repeat(chosen, repeats), workers)
            if scale == "link":
                return h
            pairs = list(zip(chosen, h.reshape(len(chosen), repeats, -1), strict=True))
            return np.concatenate(list(workers.map(lambda pair: self._average_risk(*pair), pairs)))

    def _average_risk(self, number: int, h: np.ndarray) -> np.ndarray:
        """Over the observed covariates, and any random intercept. It is smooth in h, so a few
        values of h give all the others."""
        design, draw = self._design, self._flat[number]
        eta = design.matrix @ draw[: len(design.names)] + (
            0 if design.offset is None else design.offset
        )
        variance = draw[self._record.names.index("lambda_id")] if self._options["id"] else 0.0
        # Rows are binned, with each shared between its two nearest nodes so as to keep their mean.
        nodes, step = np.linspace(eta.min(), eta.max() + 1e-9, 400, retstep=True)
        lower, part = np.divmod((eta - nodes[0]) / step, 1)
        weights = np.bincount(
            np.append(lower, lower + 1).astype(int), np.append(1 - part, part), 400
        )[:400]

        def log_risk(shifts: np.ndarray) -> np.ndarray:
            predictors = shifts[:, None] + nodes
            if self.family.link == "probit":
                risks = special.ndtr(predictors / np.sqrt(1 + variance))
            elif variance:
                risks = (
                    special.expit(predictors[..., None] + variance**0.5 * _POINTS)
                    @ _WEIGHTS
                    / _WEIGHTS.sum()
                )
            else:
                risks = special.expit(predictors)
            return np.log(np.maximum(risks @ weights / len(eta), 1e-300))

        domain = [h.min(), h.max() + 1e-6]
        return np.exp(np.polynomial.Chebyshev.interpolate(log_risk, _RISK_NODES, domain)(h))

    def _plots(self) -> dict[str, Callable[..., Any]]:
        def figure(
            table: Callable[..., pd.DataFrame], draw: Callable[..., Any], **fixed: Any
        ) -> Callable[..., Any]:
            def plot(ax: Any, scale: str = "link", **options: Any) -> Any:
                found = table(scale=scale, **(fixed | options))
                if scale == "ratio":
                    return draw(found.assign(mean=found["median"]), "Median risk ratio", True, ax)
                label = "Risk difference" if scale == "difference" else self._h_label
                return draw(found, label, False, ax)

            return plot

        observed = dict(zip(self._contrasts.names, self._contrasts.points.T, strict=True))
        return super()._plots() | {
            "pips": lambda ax: plots.pips(self.pips(), ax),
            "overall": figure(self.overall_risk, plots.overall),
            "single": figure(self.single_risk, plots.single),
            "interactions": figure(self.interaction_risk, plots.interactions),
            "curves": figure(self.response_curves, functools.partial(plots.curves, observed)),
            "surface": figure(self.response_surface, functools.partial(plots.surface, observed)),
            "slices": figure(
                self.response_surface,
                functools.partial(plots.slices, observed),
                quantiles=_QUARTILES,
            ),
        }

    @property
    def _h_label(self) -> str:
        what = {"logit": "log odds", "probit": "probit"}.get(
            self.family.link, self._options["response"]
        )
        return f"Change in {what}"
