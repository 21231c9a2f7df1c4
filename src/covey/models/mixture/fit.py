"""The result of `kmr_mixture`."""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from covey.gp.dense import check_dense_size
from covey.gp.knots import describe_rank, error_notes
from covey.models.mixture import leaving_out
from covey.models.mixture.inputs import exposure_matrix, problem_of
from covey.models.mixture.job import SAMPLING, Job, reported_path
from covey.models.mixture.priors import describe
from covey.models.mixture.problem import Units
from covey.models.mixture.risks import RiskSummaries
from covey.models.mixture.running import run_jobs
from covey.models.mixture.surface import Surface
from covey.models.mixture.walker import FAILURES
from covey.results.extending import extension_settings
from covey.results.pareto import smoothed
from covey.results.prediction import MOST_SIMULATED_VALUES, ByBlock, Rows
from covey.runtime.workers import Workers, slices, working
from covey.storage.record import Record

# Summaries use evenly spaced draws, this many for each effective one asked for.
_DRAWS_PER_ESS = 2
_VALUES_PER_BLOCK = 2**23
_FEW_NEIGHBOURS = 5


def record_of(
    job: Job,
    names: list[str],
    options: dict[str, Any],
    earlier: dict[str, np.ndarray],
    workers: Workers,
) -> Record:
    """The path has the reported parameters, and then the working draws.

    The job's arrays are added to the `earlier` ones.
    """
    problem, (header, arrays) = job.problem, job.packed()
    notes, error = [], None
    if failures := int(job.tally[FAILURES, 0]):
        notes.append(f"{failures:,} proposals were rejected for a numerically singular covariance.")
    if len(job.tuning.model_knots):
        error = job.rank_error()
        notes += error_notes(error)
    options = options | {
        "job": header,
        "notes": notes,
        "rank_error": error,
        "seed": header["key"][0],
        "part": header["key"][-1],
    }
    options |= {"move": job.tuning.move}
    options |= {"acceptance_rate": job.acceptance, "outcome_unit": problem.units.outcome}
    arrays = earlier | arrays | {"exposure_units": problem.units.exposures}
    path = np.concatenate([reported_path(problem, job.path), job.path], axis=2)
    return Record("mixture", path, len(path), names, job.convergence(workers), options, arrays)


class MixtureFit(RiskSummaries):
    """The posterior of a mixture model. Predictions are for a random intercept of zero."""

    _CHAIN = "chain"

    @property
    def rank(self) -> int | None:
        """The number of knots of a low-rank fit; with imputed tables, the most that any has."""
        records = self._record.parts or [self._record]
        return max(len(record.arrays["model_knots"]) for record in records) or None

    @functools.cached_property
    def h(self) -> np.ndarray:
        """h at each used row: draws by rows, in the order of `draws`. It is computed on demand."""
        if len(self._flat) * self.n_rows > MOST_SIMULATED_VALUES:
            raise ValueError(
                f"h would be past the limit of {MOST_SIMULATED_VALUES:,} values. Use predict."
            )
        values = np.empty((len(self._flat), self.n_rows))
        with self._runtime.working() as workers:
            for part, members, own in self._by_part(np.arange(len(values))):
                values[members] = part._surface.sample(
                    part._contrasts.points, own, workers, fitted=True
                )
        return values

    def summary(self, *, level: float = 0.95, exponentiate: bool = False) -> pd.DataFrame:
        """As for a GLM. Under the default slab r has no mean, so it has only its quantiles."""
        table = super().summary(level=level, exponentiate=exponentiate)
        fields = self._options["mixture_prior"]
        if fields["r_prior"] == "invunif":
            pairs = zip(self._options["exposures"], fields["r_a"], strict=True)
            table.loc[
                [f"r[{name}]" for name, least in pairs if not least], ["mean", "sd", "mcse"]
            ] = np.nan
        return table

    def extend(
        self,
        ess: int | None = None,
        *,
        executor: Any = None,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> "MixtureFit":
        """A new fit: this one's draws, continued to `ess`. By default, twice the last target."""
        jobs, wanted = [], extension_settings(self._record, ess).ess
        for part in self._parts:
            record, reached = part._record, part._record.convergence
            path = record.draws[:, :, len(record.names) :]
            job = Job.unpacked(part._surface.problem, part._options["job"], record.arrays, path)
            target = math.ceil(len(path) * np.clip(wanted / reached.ess_reached, 1.02, 3))
            jobs.append(replace(job, ess=wanted, stage=SAMPLING, target=target, may_discard=False))

        def records(workers: Workers) -> list[Record]:
            run_jobs(jobs, executor, None, workers)
            record = self._record
            return [
                record_of(job, record.names, record.options, record.arrays, workers) for job in jobs
            ]

        return self._continued(records, threads, progress)

    @functools.cached_property
    def _surface(self) -> Surface:
        record = self._record
        units = Units(record.arrays["exposure_units"], self._options["outcome_unit"])
        with working(1):
            problem = problem_of(self._design, self._outcome, self._prior, self._options, units)
        return Surface(
            problem,
            self._flat[:, len(record.names) :],
            record.arrays["model_knots"],
            self.seed + self._options["job"]["key"][-1],
        )

    def _usual_draws(self) -> np.ndarray:
        iterations, chains, _ = self._record.draws.shape
        wanted = _DRAWS_PER_ESS * max(self._record.convergence.ess, 400) // chains
        spaced = np.unique(
            np.linspace(0, iterations - 1, np.clip(wanted, 10, max(iterations, 10))).astype(int)
        )
        return (spaced[:, None] * chains + np.arange(chains)).ravel()

    def _h_at(self, profiles: np.ndarray, chosen: np.ndarray, workers: Workers) -> np.ndarray:
        values = np.empty((len(chosen), len(profiles)))
        for part, members, own in self._by_part(chosen):
            values[members] = part._surface.sample(profiles, own, workers)
        return values

    def _blocks(self, rows: int, draws: int) -> list[slice]:
        """Long, since a dense fit factorises every draw again for each block."""
        return slices(rows, max(1, _VALUES_PER_BLOCK // (draws * (8 if self.rank else 1))))

    def _latent(self, rows: Rows, chosen: np.ndarray, rng: np.random.Generator | None) -> ByBlock:
        profiles, surface = exposure_matrix(rows.columns, self._options["exposures"]), self._surface

        def marginal(block: slice) -> np.ndarray:
            with working(
                self._runtime.threads if len(profiles) * len(chosen) <= _VALUES_PER_BLOCK else 1
            ) as workers:
                return surface.sample(
                    profiles[block], chosen, workers, joint=False, fitted=rows.is_fitted
                )

        if rng is None:
            return marginal
        if not self.rank:
            check_dense_size(len(profiles), "Simulate the new rows in parts.")
        with self._runtime.working() as workers:
            values = surface.sample(
                profiles, chosen, workers, stream=int(rng.integers(1, 2**32)), fitted=rows.is_fitted
            )
        if id := self._options["id"]:
            labels = rows.columns.values.get(id, np.arange(len(profiles)))
            clusters = pd.factorize(labels)[0]
            clusters = np.where(clusters < 0, clusters.max() + np.cumsum(clusters < 0), clusters)
            variances = self._flat[
                chosen, self._record.names.index("lambda_id"), None
            ] * self._dispersion(chosen)
            values += (np.sqrt(variances) * rng.standard_normal((len(chosen), clusters.max() + 1)))[
                :, clusters
            ]
        return lambda block: values[:, block]

    def _pointwise(self, workers: Workers) -> np.ndarray:
        surface, chosen = self._surface, self._usual_draws()
        problem, efficiency = (
            surface.problem,
            min(1.0, self._efficiency * len(self._flat) / len(chosen)),
        )
        if self.rank and not problem.has_clusters:
            return super()._pointwise(workers)
        outcome, values = self._outcome[problem.order], np.empty((self.n_rows, 3))
        if not self.rank:
            found = workers.map(
                functools.partial(leaving_out.dense_log_densities, surface, outcome),
                chosen.tolist(),
            )
            values[problem.order] = smoothed(np.array(list(found)), efficiency)
            return values
        sigma2, coefficients = (
            np.asarray(self._dispersion(chosen)),
            self._flat[chosen, : len(self._design.names)],
        )
        variances = sigma2 * self._flat[chosen, self._record.names.index("lambda_id"), None]
        for part in slices(
            len(problem.starts) - 1, max(1, 250 * (len(problem.starts) - 1) // self.n_rows)
        ):
            block = slice(problem.starts[part.start], problem.starts[part.stop])
            rows, own = problem.order[block], outcome[block]
            eta = surface.sample(self._contrasts.points[rows], chosen, Workers(), fitted=True)
            eta += coefficients @ self._design.matrix[rows].T + own.shift
            logs = leaving_out.clustered_log_densities(
                own, eta, sigma2, variances, problem.clusters[block]
            )
            values[rows] = smoothed(logs, efficiency)
            workers.progress.update("Leaving rows out", block.stop / self.n_rows)
        return values

    def _judged_names(self) -> Sequence[str]:
        return [*self._record.names, *(f"the PIP of {name}" for name in self._options["exposures"])]

    def _variables(self) -> dict[str, tuple[slice, str | None, Sequence[Any]]]:
        exposures, last = self._options["exposures"], len(self._record.names)
        others = {
            name: part for name, part in super()._variables().items() if not name.startswith("r[")
        }
        return others | {"r": (slice(last - len(exposures), last), "exposure", exposures)}

    def _printed_table(self) -> pd.DataFrame:
        return self.summary().assign(pip=self.pips()["pip"].rename(lambda name: f"r[{name}]"))

    def _remarks(self) -> list[str]:
        remarks = super()._remarks()
        if not self._outcome.has_counts or self._options["id"]:
            return remarks
        points, last = self._contrasts.points, len(self._record.names)
        rates = self._flat[:, last - points.shape[1] : last]
        # About how many rows share each one's h, were the exposures normal.
        neighbours = self.n_rows * np.exp(-0.5 * np.log1p(4 * rates * points.var(axis=0)).sum(1))
        if np.median(neighbours) < min(_FEW_NEIGHBOURS, self.n_rows / 10):
            remarks.append(
                "h differs from row to row as if by chance, as it would if the counts were "
                "overdispersed. Any exposure can then get a high PIP. Refit with an id that "
                "differs in every row, so that each has an effect of its own."
            )
        return remarks

    def _describe(self) -> tuple[str, list[tuple[str, str]]]:
        options, facts = self._options, self._facts()
        selection = "no selection"
        if options["groups"]:
            count = len(options["groups"])
            selection = (
                f"selection among {count} groups"
                if options["group_names"]
                else f"{count} open to selection"
            )
        scaling = "standardised for the priors" if options["standardize"] else "as given"
        added = [("Exposures", f"{len(options['exposures'])}, {scaling}; {selection}")]
        if options["id"]:
            added.append(("Clusters", f"a random intercept for each {options['id']}"))
        if self.rank:
            worst = max(part.options["rank_error"] for part in self._record.parts or [self._record])
            added.append(("Low rank", describe_rank(self.rank, worst)))
        facts[1:1] = added
        if "widening" in options:
            facts.append(("", "wider where h is so rough that it acts as noise"))
        facts += [("", line) for line in describe(options["mixture_prior"])]
        return (
            f"Kernel machine for a mixture: {self.family.name} family, {self.family.link} link",
            facts,
        )
