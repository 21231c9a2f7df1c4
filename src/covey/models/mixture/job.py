"""The chains for one data set: their stage, their draws, and the decision of what to do next."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from covey.compiled.spike_slab import ProposalTable
from covey.gp.knots import MOST_RANK, RANK_ERROR_BOUND
from covey.models.mixture.chain import STAND_INS
from covey.models.mixture.problem import Problem
from covey.models.mixture.scouting import scouted
from covey.models.mixture.sites import Sites
from covey.models.mixture.state import State, Tuning
from covey.models.mixture.tuning import (
    CHAINS_KEY,
    first_state,
    first_tuning,
    is_often_refused,
    rank_errors,
    retuned,
    row_weights,
    thetas_of,
    witnesses_among,
)
from covey.models.mixture.walker import CORRECTIONS
from covey.runtime.workers import Workers
from covey.sampling.convergence import Convergence
from covey.sampling.diagnostics import Diagnostics, diagnose, mean_ess
from covey.sampling.settings import MOST_STORED_VALUES

# Iterations of each chain. The last stage is repeated while the rank or the chains are unsettled.
_WARM_UP = (10, 20, 40)
_SCOUTING_STAGE, _MOST_STAGES = 2, 7
DRAWS_PER_ESS = 150
# An exposure that is in less often than this is judged by its PIP alone.
_RARELY_IN = 0.02
SAMPLING, DONE = -1, -2


@dataclass
class Job:
    """`stage` counts warm-up's stages, and is then SAMPLING or DONE. `path` holds working draws."""

    problem: Problem
    ess: int
    rank: int | str | None
    tuning: Tuning
    states: list[State]
    stage: int = 0
    target: int = _WARM_UP[0]
    path: np.ndarray = field(default_factory=lambda: np.zeros((0, 0, 0)))
    tally: np.ndarray = field(default_factory=lambda: np.zeros((STAND_INS + 1, 2), dtype=np.int64))
    may_discard: bool = True

    @classmethod
    def new(
        cls, problem: Problem, ess: int, rank: Any, chains: int, seed: int, number: int
    ) -> "Job":
        shares = np.linspace(0.9, 0.3, chains)
        states = [
            first_state(problem, (seed, CHAINS_KEY, number, c), shares[c]) for c in range(chains)
        ]
        return cls(problem, ess, rank, first_tuning(problem, rank), states)

    def add(self, results: list[tuple[State, np.ndarray, np.ndarray]], workers: Workers) -> None:
        """Take each chain's next iterations."""
        self.states, draws = (
            [result[0] for result in results],
            np.stack([r[1] for r in results], axis=1),
        )
        self.path = np.concatenate([self.path, draws]) if len(self.path) else draws
        self.tally = self.tally + sum(result[2] for result in results)
        if len(self.path) == self.target:
            self._judge(workers) if self.stage == SAMPLING else self._end_stage(workers)

    def _end_stage(self, workers: Workers) -> None:
        before, self.stage = self.tuning, self.stage + 1
        self.tuning = retuned(
            self.problem, self.tuning, self.path, self.tally, self.states, self.rank
        )
        if self.stage == _SCOUTING_STAGE:
            self.states = scouted(self.problem, self.tuning, self.states, workers)
        self.target = _WARM_UP[min(self.stage, len(_WARM_UP) - 1)]
        if self.stage >= len(_WARM_UP):
            r_hat = self.convergence(workers).diagnostics.r_hat
            settled = not (r_hat > 1.6).any() and len(self.tuning.model_knots) <= 1.25 * len(
                before.model_knots
            )
            # A surrogate goes into the run only once it, or a coarser one, has proved itself.
            proved = 0 if is_often_refused(self.tally) else len(before.surrogate_knots)
            knots = len(self.tuning.surrogate_knots)
            settled = settled and (knots == 0 or 0 < proved <= 1.5 * knots)
            if settled or self.stage == _MOST_STAGES:
                self.stage, self.target = (
                    SAMPLING,
                    max(math.ceil(1.5 * self.ess / len(self.states)), 50),
                )
        self.path, self.tally = self.path[:0], 0 * self.tally

    def _judge(self, workers: Workers) -> None:
        found, made = self.convergence(workers), self.states[0].count
        most = min(DRAWS_PER_ESS * max(self.ess, 400), MOST_STORED_VALUES // self.path.shape[2])
        spent = made * len(self.states) / most
        may_grow = self.rank == "auto" and len(self.tuning.model_knots) < MOST_RANK
        if may_grow and self.may_discard and spent < 0.5 and self.rank_error() > RANK_ERROR_BOUND:
            # The run has found a rougher h than warm-up did, so it becomes warm-up's last stage.
            self.stage = _MOST_STAGES - 1
            self._end_stage(workers)
            return
        if found.is_reached or spent >= 1 or spent > max(0.2, 5 * found.share_of_ess):
            self.stage = DONE
            return
        growth = np.clip(1.05 / found.share_of_ess, 1.2, 2.5)
        self.target = min(
            math.ceil(growth * self.target), len(self.path) + math.ceil(made / spent - made)
        )
        if found.is_drifting and self.may_discard:
            self.path = self.path[len(self.path) // 2 :]

    def rank_error(self) -> float:
        problem, tuning = self.problem, self.tuning
        thetas = witnesses_among(thetas_of(problem, self.path), tuning.table.variances)
        weights = row_weights(problem, tuning, self.states[0])
        return float(rank_errors(problem, tuning.model_knots, thetas, weights)[:, -1].mean())

    def convergence(self, workers: Workers) -> Convergence:
        """Of the reported parameters, and then of each exposure's inclusion."""
        reported = reported_path(self.problem, self.path)
        included = reported[:, :, -self.problem.points.shape[1] :] > 0
        found, pips = diagnose(reported, workers), included.mean(axis=(0, 1))
        skipped = np.where(pips < _RARELY_IN, np.nan, 1)
        skipped = np.append(np.ones(reported.shape[2] - len(pips)), skipped)
        # As the ESS that gives a PIP of one half the same Monte Carlo error.
        sizes = mean_ess(included) * 0.25 / np.where(pips % 1 > 0, pips * (1 - pips), np.nan)
        columns = (
            np.append(values * skipped, np.nan * pips)
            for values in (found.tail_ess, found.r_hat, found.drift)
        )
        return Convergence(Diagnostics(np.append(found.ess * skipped, sizes), *columns), self.ess)

    @property
    def acceptance(self) -> float:
        corrected = len(self.tuning.surrogate_knots) > 0
        tried, accepted = (
            self.tally[CORRECTIONS] if corrected else self.tally[:CORRECTIONS].sum(axis=0)
        )
        moves, kept = self.tally[STAND_INS]
        return float(accepted / max(tried, 1) * (kept / moves if moves else 1))

    def packed(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """All but the problem and the path, for a checkpoint or a saved fit."""
        tuning, first = self.tuning, self.states[0]
        header = {
            name: getattr(self, name) for name in ("ess", "rank", "stage", "target", "may_discard")
        }
        header |= {
            "steps": tuning.steps,
            "sigma2": tuning.sigma2,
            "key": list(first.key[:-1]),
            "count": first.count,
        }
        arrays = tuning.table._asdict() | {"tally": self.tally}
        arrays |= {"surrogate_knots": tuning.surrogate_knots, "model_knots": tuning.model_knots}
        arrays |= {"site_centre": tuning.sites.centre, "site_weights": tuning.sites.weights}
        arrays["sketch_rates"] = tuning.sketch_rates
        for name in ("theta", "sigma2", "latent"):
            arrays[f"last_{name}"] = np.array([getattr(state, name) for state in self.states])
        return header, arrays

    @classmethod
    def unpacked(
        cls,
        problem: Problem,
        header: dict[str, Any],
        arrays: dict[str, np.ndarray],
        path: np.ndarray,
    ) -> "Job":
        table = ProposalTable(*(np.array(arrays[name]) for name in ProposalTable._fields))
        tuning = Tuning(
            table,
            arrays["surrogate_knots"],
            arrays["sketch_rates"],
            arrays["model_knots"],
            header["steps"],
            header["sigma2"],
            Sites(arrays["site_centre"], arrays["site_weights"]),
        )
        last = zip(arrays["last_theta"], arrays["last_sigma2"], arrays["last_latent"], strict=True)
        states = [
            State(*values, (*header["key"], chain), header["count"])
            for chain, values in enumerate(last)
        ]
        job = cls(
            problem, header["ess"], header["rank"], tuning, states, path=path, tally=arrays["tally"]
        )
        return replace(
            job, stage=header["stage"], target=header["target"], may_discard=header["may_discard"]
        )


def reported_path(problem: Problem, path: np.ndarray) -> np.ndarray:
    """The coefficients, sigma2, lambda, lambda_id and r, where they apply, in the user's units."""
    width, exposures, units = problem.design.shape[1], problem.points.shape[1], problem.units
    beta, sigma2, rates, variances, _ = np.split(path, np.cumsum([width, 1, exposures, 2]), axis=2)
    parts = [beta] + [sigma2 * units.outcome**2] * problem.is_gaussian
    parts += [variances[:, :, : 1 + problem.has_clusters], rates / units.exposures**2]
    return np.concatenate(parts, axis=2)
