"""The result of `kmr`."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from covey.families.outcome import Outcome
from covey.gp.cavity import log_density_under_normal
from covey.gp.rank import describe_rank
from covey.models.kmr import coordinates
from covey.models.kmr.effect import KernelEffect
from covey.models.kmr.grid import build_grid
from covey.models.kmr.locations import Locations
from covey.models.kmr.loo import refine_loo
from covey.models.kmr.model import KernelPrior, Kmr
from covey.models.kmr.moves import warm_hmc_start, warm_start
from covey.models.kmr.plots import plot_h
from covey.models.kmr.posterior import KmrPosterior
from covey.results.extending import extended, extension_settings, run_on
from covey.results.prediction import MOST_SIMULATED_VALUES, ByBlock, Rows
from covey.results.regression import RegressionFit
from covey.results.tables import interval_table, interval_values, tail_levels
from covey.runtime.seeds import part_generator
from covey.runtime.workers import Workers, working
from covey.storage.record import Record


class KmrFit(RegressionFit):
    """The posterior of a kernel machine regression."""

    _CHAIN = "chain"

    @property
    def rank(self) -> int | None:
        """The number of knots of a low-rank fit; with imputed tables, the most that any has."""
        records = self._record.parts or [self._record]
        return max(len(record.arrays.get("knots", ())) for record in records) or None

    @functools.cached_property
    def h(self) -> np.ndarray:
        """Each used row's effect on the log odds: draws by rows, in the order of `draws`."""
        values, chosen = self._effect.values, np.arange(len(self._flat))
        if self.rank:
            if len(chosen) * self.n_rows > MOST_SIMULATED_VALUES:
                raise ValueError(
                    f"h would be past the limit of {MOST_SIMULATED_VALUES:,} values. "
                    "Use h_summary()."
                )
            values = np.empty((len(chosen), self.n_rows))
            with working(1):
                h = self._pooled_h(KernelEffect.fitted, chosen)
                for block in self._blocks(self.n_rows, len(chosen)):
                    values[:, block] = h(block)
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
        locations = self._effect.locations
        model = Kmr.of(self._design.matrix, self._outcome, self._prior, locations, prior)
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

    @property
    def _effect(self) -> KernelEffect:
        """Not cached, since it would keep the distances between all rows."""
        arrays, names = self._record.arrays, self._record.names
        locations = Locations(arrays["Z"], arrays.get("knots"))
        values, variances = self._flat[:, len(names) :], self._flat[:, names.index("sigma2_h")]
        return KernelEffect(locations, values, arrays["node_phi"], variances, self.seed)

    def _pooled_h(self, method: Callable[..., ByBlock], chosen: np.ndarray) -> ByBlock:
        """Each imputed table has its own knots, whereas exact draws hold h at the rows."""
        if not self.rank:
            return method(self._effect, chosen)
        return self._across_parts(chosen, lambda part, own: method(part._effect, own))

    def _h_table(self, level: float, centred: bool) -> pd.DataFrame:
        tail_levels(level)
        tables = self._tables_of(chosen := np.arange(len(self._flat)))
        with working(self._runtime.threads) as workers:
            h = self._pooled_h(KernelEffect.fitted, chosen)
            centre = self._pooled_h(KernelEffect.average, chosen)(slice(None)) if centred else 0
            blocks = self._blocks(self.n_rows, len(chosen))
            found = workers.map(lambda b: interval_values(h(b) - centre, level, tables), blocks)
            return interval_table(np.concatenate(list(found)), self._index)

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
            return self._effect.fitted(chosen)
        if named := self._options["also"]:
            points = coordinates.from_columns(rows.columns, named)
        elif rows.extras.get("typical"):
            return self._effect.average(chosen)
        else:
            points = rows.extras["Z"]
        coordinates.check_finite(points, rows.columns, self._options["z_names"])
        return self._effect.at(points, chosen, rng)

    def _log_density(self, outcome: Outcome, eta: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        if not self._has_nugget:
            return super()._log_density(outcome, eta, chosen)
        return log_density_under_normal(outcome, eta, self._nugget_sds(chosen))

    def _pointwise(self, workers: Workers) -> np.ndarray:
        values, chosen = super()._pointwise(workers), np.arange(len(self._flat))
        if not self.rank:
            eta, sds = self._linear_predictor(self._rows(None), chosen), self._nugget_sds(chosen)
            refine_loo(values, self._effect, self._outcome, eta, sds, self._efficiency)
        return values

    def _judged_names(self) -> Sequence[str]:
        label = "h at knot {}" if self.rank else "h[{}]"
        return [*self._record.names, *map(label.format, range(self.rank or self.n_rows))]

    def _variables(self) -> dict[str, tuple[slice, str | None, Sequence[Any]]]:
        h = slice(len(self._record.names), None), "row", range(self.n_rows)
        return super()._variables() | ({} if self.rank else {"h": h})

    def _plots(self) -> dict[str, Callable[..., Any]]:
        return super()._plots() | {"h": self._plot_h}

    def _plot_h(self, ax: Any, level: float = 0.95) -> Any:
        """Less their average in each draw, which the intercept could as well carry."""
        return plot_h(self._h_table(level, centred=True), level, ax)

    def _describe(self) -> tuple[str, list[tuple[str, str]]]:
        prior, facts = KernelPrior(**self._options["kernel_prior"]), self._facts()
        is_coclustering = self._options["z_kind"] == "coclustering"
        kind = "co-clustering probabilities" if is_coclustering else "coordinates"
        facts.insert(1, ("Z", f"{self._record.arrays['Z'].shape[1]:,} {kind} for each row"))
        if self.rank:
            parts = [part.options for part in self._record.parts or [self._record]]
            worst, least = (max(own[key] for own in parts) for key in ("rank_error", "least_phi"))
            facts.insert(2, ("Low rank", describe_rank(self.rank, worst)))
            if least:
                cut = f"they cannot resolve a phi below {least:.3g}, so that is cut off"
                facts.insert(3, ("", cut))
        shape, scale = prior.sigma2_h_shape, prior.sigma2_h_scale
        facts.append(("", f"sigma2_h inverse gamma, shape {shape:g}, scale {scale:g}"))
        facts.append(("", f"phi uniform from {prior.phi_lower:.4g} to {prior.phi_upper:.4g}"))
        if prior.nugget_sd_mean:
            facts.append(("", f"the nugget's sd exponential, mean {prior.nugget_sd_mean:g}"))
        return "Kernel machine regression: binomial family, logit link", facts
