"""The result of `kmr`."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from covey.compiled.logit_normal import logit_normal
from covey.families.outcome import Outcome
from covey.gp.cavity import cavities, log_density_under_normal
from covey.gp.dense import Conditioner, check_dense_size, correlations, root_of, squared_distances
from covey.models.kmr import coordinates
from covey.models.kmr.grid import build_grid
from covey.models.kmr.model import KernelPrior, Kmr
from covey.models.kmr.moves import warm_hmc_start, warm_start
from covey.models.kmr.places import Places
from covey.models.kmr.posterior import KmrPosterior
from covey.results.extending import extended, extension_settings, run_on
from covey.results.figures import BAND, GUIDE, INK, label_rows, panel, point_ranges
from covey.results.pareto import smoothed
from covey.results.prediction import ByBlock, Rows
from covey.results.regression import RegressionFit
from covey.results.tables import interval_table, interval_values, tail_levels
from covey.runtime.seeds import generator, part_generator
from covey.runtime.workers import Workers, slices, working
from covey.storage.record import Record

# Rows with a Pareto k above this get their own h integrated out.
_DOUBTFUL_K = 0.5
_MOST_LABELLED_ROWS = 40
_MOST_DRAWN_ROWS = 5000


class KmrFit(RegressionFit):
    """The posterior of a kernel machine regression."""

    _CHAIN = "chain"

    @property
    def rank(self) -> int | None:
        """The number of knots of a low-rank fit."""
        return None

    @property
    def h(self) -> np.ndarray:
        """Each used row's effect on the log odds: draws by rows, in the order of `draws`."""
        values = self._flat[:, len(self._record.names) :]
        values.flags.writeable = False
        return values

    def h_summary(self, *, level: float = 0.95) -> pd.DataFrame:
        """`mean`, `sd`, `lower` and `upper` of h, on the index of the rows used."""
        return self._h_table(level, centred=False)

    def predict(
        self, newdata: Any = None, scale: str = "response", *, Z: Any = None, level: float = 0.95
    ) -> pd.DataFrame:
        """As for a GLM, with the uncertainty of h at the new rows' `Z`, and a nugget of zero.

        New co-clustering rows are probabilities against every unit of the fitted `Z`.
        """
        return self._predict(self._rows_at(newdata, Z), scale, level)

    def posterior_predict(
        self,
        newdata: Any = None,
        *,
        Z: Any = None,
        draws: int | None = None,
        seed: int | None = None,
    ) -> np.ndarray:
        """Simulated successes, draws by rows. Each row draws a new nugget."""
        return self._simulate(self._rows_at(newdata, Z, with_trials=True), draws, seed)

    def extend(
        self, ess: int | None = None, *, threads: int | None = None, progress: bool | None = None
    ) -> "KmrFit":
        """A new fit: this one's draws, continued to `ess`. By default, twice the last target."""
        return self._continued(
            lambda workers: [part._extended(ess, workers) for part in self._parts],
            threads,
            progress,
        )

    @property
    def _order(self) -> int:
        return self.n_rows

    def _extended(self, ess: int | None, workers: Workers) -> Record:
        """The decompositions are too large to keep, so they are made again."""
        record, settings = self._record, extension_settings(self._record, ess)
        prior = KernelPrior(**self._options["kernel_prior"])
        model = Kmr.of(self._design.matrix, self._outcome, self._prior, self._places(), prior)
        posterior = KmrPosterior(model, build_grid(model, settings.ess, workers))
        rng = part_generator(self.seed, self._options["part"], record.iterations, 1)
        if self.move == "hmc":
            start = warm_hmc_start(posterior, rng, workers)
        else:
            start = warm_start(posterior, rng, workers, may_change=False)
        record = extended(record, run_on(record, posterior, start, settings, workers))
        added = record.draws[len(self._record.draws) :, :, record.names.index("phi")].ravel()
        node_phi = np.append(record.arrays["node_phi"], posterior.grid.node_phis(added))
        return replace(record, arrays=record.arrays | {"node_phi": node_phi})

    def _places(self) -> Places:
        return Places(self._record.arrays["Z"])

    def _fitted_h(self, chosen: np.ndarray) -> ByBlock:
        return lambda block: self.h[chosen, block]

    def _average_h(self, chosen: np.ndarray) -> np.ndarray:
        """Over the rows: (chosen, 1)."""
        h, blocks = self._fitted_h(chosen), self._blocks(self.n_rows, len(chosen))
        return np.sum([h(block).sum(axis=1, keepdims=True) for block in blocks], 0) / self.n_rows

    def _h_table(self, level: float, centred: bool) -> pd.DataFrame:
        tail_levels(level)
        tables = self._tables_of(chosen := np.arange(len(self._flat)))
        with working(self._runtime.threads) as workers:
            h, centre = self._fitted_h(chosen), self._average_h(chosen) if centred else 0
            blocks = self._blocks(self.n_rows, len(chosen))
            found = list(
                workers.map(lambda rows: interval_values(h(rows) - centre, level, tables), blocks)
            )
        return interval_table(np.concatenate(found), self._index)

    def _nodes(self, chosen: np.ndarray) -> Iterator[tuple[float, np.ndarray]]:
        """For each phi at which h was drawn: 1 / phi^2, and which of `chosen` were drawn there."""
        phis = self._record.arrays["node_phi"][chosen]
        for phi in np.unique(phis):
            yield float(phi**-2), np.flatnonzero(phis == phi)

    def _variances(self, chosen: np.ndarray) -> np.ndarray:
        return self._flat[chosen, self._record.names.index("sigma2_h")]

    @property
    def _has_nugget(self) -> bool:
        return "sigma2_nugget" in self._record.names[self._options["coefficients"] :]

    def _nugget_sds(self, chosen: np.ndarray) -> np.ndarray:
        """(chosen, 1)."""
        return np.sqrt(self._flat[chosen, len(self._record.names) - 1, None] * self._has_nugget)

    def _rows_at(self, newdata: Any, z: Any, with_trials: bool = False) -> Rows:
        named, names = self._options["also"], self._options["z_names"]
        if z is not None and (newdata is None or named):
            raise ValueError(
                "Z goes with newdata, for a fit whose Z was not given by column names."
            )
        if z is None and newdata is not None and not named:
            raise ValueError("New rows need their Z: predict(newdata, Z=...).")
        rows = self._rows(newdata, with_trials)
        if z is None:
            return rows
        points = coordinates.as_matrix(z, rows.columns.index, names)[0]
        width = self._record.arrays["Z"].shape[1]
        if points.shape[1] != width:
            raise ValueError(f"Z has {points.shape[1]:,} columns, but the fit's had {width:,}.")
        return replace(rows, extras={"Z": points[rows.columns.positions(slice(None))]})

    def _latent(self, rows: Rows, chosen: np.ndarray, rng: np.random.Generator | None) -> ByBlock:
        """A simulated row draws a new nugget, and a prediction is for one of zero."""
        h, sds = self._h(rows, chosen, rng), self._nugget_sds(chosen)
        if rng is None or not self._has_nugget:
            return h
        return lambda block: h(block) + rng.normal(0, sds, (len(sds), block.stop - block.start))

    def _h(self, rows: Rows, chosen: np.ndarray, rng: np.random.Generator | None) -> ByBlock:
        if rows.is_fitted:
            return self._fitted_h(chosen)
        if named := self._options["also"]:
            points = coordinates.from_columns(rows.columns, named)
        elif rows.extras.get("typical"):
            average = self._average_h(chosen)
            return lambda block: average
        else:
            points = rows.extras["Z"]
        coordinates.check_finite(points, rows.columns, self._options["z_names"])
        return self._new_h(points, chosen, rng)

    def _new_h(
        self, points: np.ndarray, chosen: np.ndarray, rng: np.random.Generator | None
    ) -> ByBlock:
        fitted, squares, nodes = self._record.arrays["Z"], self._places().squares, []
        for rate, members in self._nodes(chosen):
            given = Conditioner(correlations(squares, rate))
            nodes.append(
                (rate, members, given, given.whiten(self.h[chosen[members]][:, given.points]))
            )
        sds = np.sqrt(self._variances(chosen))[:, None]
        # One normal for each draw serves every row, so no row's prediction depends on the others.
        shared = generator(self.seed, 0).standard_normal((len(chosen), 1))

        def latent(block: slice) -> np.ndarray:
            across = squared_distances(points[block], fitted)
            values = np.empty((len(chosen), len(across)))
            for rate, members, given, known in nodes:
                weights = given.whiten(correlations(across[:, given.points], rate))
                if rng is None:
                    noise = shared[members] * np.sqrt(np.maximum(1 - (weights**2).sum(axis=1), 0))
                else:
                    within = correlations(squared_distances(points, points), rate)
                    root = root_of(within - weights @ weights.T)
                    noise = rng.standard_normal((len(members), root.shape[1])) @ root.T
                values[members] = known @ weights.T + sds[members] * noise
            return values

        if rng is None:
            return latent
        check_dense_size(len(points), "Simulate the new rows in parts.")
        joint = latent(slice(None))
        return lambda block: joint[:, block]

    def _log_density(self, outcome: Outcome, eta: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        if not self._has_nugget:
            return super()._log_density(outcome, eta, chosen)
        return log_density_under_normal(outcome, eta, self._nugget_sds(chosen))

    def _pointwise(self, workers: Workers) -> np.ndarray:
        values, chosen = super()._pointwise(workers), np.arange(len(self._flat))
        doubtful = np.flatnonzero(~(values[:, 2] <= _DOUBTFUL_K))
        if not len(doubtful):
            return values
        eta = self._linear_predictor(self._rows(None), chosen)(slice(0, self.n_rows))
        outcome = self._outcome
        squares, logs = self._places().squares, np.empty((len(chosen), len(doubtful)))
        for rate, members in self._nodes(chosen):
            variances = self._variances(members)
            covariance = variances.mean() * correlations(squares, rate)
            for part in slices(len(members), 2000):
                some, precisions = members[part], variances.mean() / variances[part]
                sds = self._nugget_sds(some)
                _, slopes, curvatures = logit_normal(
                    eta[some], sds, outcome.y, outcome.trials_or_ones
                )
                shifts, spreads = cavities(
                    slopes, curvatures, doubtful, self.h[some], covariance, precisions
                )
                means = eta[some][:, doubtful] + shifts
                total_sds = np.sqrt(spreads + sds**2)
                logs[some] = log_density_under_normal(outcome[doubtful], means, total_sds)
        found = smoothed(logs, self._efficiency)
        found[:, 1] = values[doubtful, 0] + values[doubtful, 1] - found[:, 0]
        # Draws of a small nugget can give these weights the heavier tail of the two.
        is_better = ~(found[:, 2] > values[doubtful, 2])
        values[doubtful[is_better]] = found[is_better]
        return values

    def _judged_names(self) -> Sequence[str]:
        return [*self._record.names, *(f"h[{row}]" for row in range(self.n_rows))]

    def _variables(self) -> dict[str, tuple[slice, str | None, Sequence[Any]]]:
        return super()._variables() | {
            "h": (slice(len(self._record.names), None), "row", range(self.n_rows))
        }

    def _plots(self) -> dict[str, Callable[..., Any]]:
        return super()._plots() | {"h": self._plot_h}

    def _plot_h(self, ax: Any, level: float = 0.95) -> Any:
        """Less their average in each draw, which the intercept could as well carry."""
        table = self._h_table(level, centred=True).sort_values("mean")
        label = f"h less its average (log odds), with {100 * level:g}% intervals"
        if len(table) <= _MOST_LABELLED_ROWS:
            ax = panel(ax, 6.5, 1.2 + 0.22 * len(table))
            ax.axvline(0, color=GUIDE, linewidth=0.8, linestyle="--")
            point_ranges(ax, range(len(table)), table, across=True)
            label_rows(ax, table.index)
            ax.set_xlabel(label)
            return ax
        ranks = np.linspace(1, len(table), min(len(table), _MOST_DRAWN_ROWS)).round().astype(int)
        ax, table = panel(ax, 7, 4.2), table.iloc[ranks - 1]
        width = np.clip(250 / len(table), 0.6, 2)
        ax.vlines(ranks, table["lower"], table["upper"], color=BAND, linewidth=width)
        ax.axhline(0, color=GUIDE, linewidth=0.8, linestyle="--")
        ax.plot(ranks, table["mean"], ".", color=INK, markersize=4)
        ax.set(xlabel="Rows, in order of their effect", ylabel=label)
        return ax

    def _describe(self) -> tuple[str, list[tuple[str, str]]]:
        prior, facts = KernelPrior(**self._options["kernel_prior"]), self._facts()
        kind = (
            "co-clustering probabilities"
            if self._options["z_kind"] == "coclustering"
            else "coordinates"
        )
        facts.insert(1, ("Z", f"{self._record.arrays['Z'].shape[1]:,} {kind} for each row"))
        facts += [
            (
                "",
                f"sigma2_h inverse gamma, shape {prior.sigma2_h_shape:g}, "
                f"scale {prior.sigma2_h_scale:g}",
            ),
            ("", f"phi uniform from {prior.phi_lower:.4g} to {prior.phi_upper:.4g}"),
        ]
        if prior.nugget_sd_mean:
            facts.append(("", f"the nugget's sd exponential, mean {prior.nugget_sd_mean:g}"))
        return "Kernel machine regression: binomial family, logit link", facts
