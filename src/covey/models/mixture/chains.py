"""The chains for one data set: their stage, their draws, and the decision of what to do next."""

import math
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np

from covey.gp.rank import MOST_RANK, RANK_ERROR_BOUND
from covey.models.mixture.initialisation import initialised
from covey.models.mixture.metropolis import CORRECTIONS, UNDER_SITES, is_often_refused, no_counts
from covey.models.mixture.model import MixtureModel
from covey.models.mixture.state import State, Tuning
from covey.models.mixture.tuning import first_state, first_tuning, rank_error, retuned
from covey.runtime.workers import Workers
from covey.sampling.convergence import Convergence
from covey.sampling.diagnostics import Diagnostics, diagnose, mean_ess
from covey.sampling.settings import MOST_STORED_VALUES, Settings

# Iterations of each chain. The last stage is repeated while the rank or the chains are unsettled.
_WARM_UP = (10, 20, 40)
_INITIALISATION_STAGE, _MOST_STAGES = 2, 7
# The most pivots in the stages before that; and in the rest of warm-up, for so many rows.
_EARLY_RANK, _LATE_RANK, _MANY_ROWS = 64, 300, 2500
DRAWS_PER_ESS = 150
# An exposure that is in less often than this is judged by its PIP alone.
_RARELY_IN = 0.2
_CHAINS_KEY = 7
SAMPLING, DONE = -1, -2


@dataclass
class Progress:
    """`stage` counts warm-up's stages, and is then SAMPLING or DONE. `draws` are working ones."""

    ess: int
    rank: int | str | None
    tuning: Tuning
    states: list[State]
    stage: int = 0
    target: int = _WARM_UP[0]
    draws: np.ndarray = field(default_factory=lambda: np.zeros((0, 0, 0)))
    acceptance_counts: np.ndarray = field(default_factory=no_counts)
    may_discard: bool = True


@dataclass(kw_only=True)
class Chains(Progress):
    model: MixtureModel

    @classmethod
    def new(
        cls, model: MixtureModel, settings: Settings, rank: Any, seed: int, number: int
    ) -> "Chains":
        key, shares = (seed, _CHAINS_KEY, number), np.linspace(0.9, 0.3, settings.k or 0)
        states = [first_state(model, (*key, chain), share) for chain, share in enumerate(shares)]
        if model.prior_only:  # Its draws are independent, and h needs no knots.
            target = max(math.ceil(2 * settings.ess / len(states)), 50)
            tuning = first_tuning(model, None)
            return cls(settings.ess, rank, tuning, states, SAMPLING, target, model=model)
        return cls(settings.ess, rank, first_tuning(model, rank), states, model=model)

    @property
    def working_model(self) -> MixtureModel:
        """Chains start with most exposures in, where an exact kernel is dear and of no use."""
        rows, is_early = len(self.model.points), 0 <= self.stage < _INITIALISATION_STAGE
        if is_early and rows > 4 * _EARLY_RANK:
            return replace(self.model, rough_rank=_EARLY_RANK)
        return (
            replace(self.model, rough_rank=_LATE_RANK)
            if self.stage >= 0 and rows > _MANY_ROWS
            else self.model
        )

    def add(self, results: list[tuple[State, np.ndarray, np.ndarray]], workers: Workers) -> None:
        """Take each chain's next iterations."""
        states, segments, counts = zip(*results, strict=True)
        self.states, added = list(states), np.stack(segments, axis=1)
        self.draws = np.concatenate([self.draws, added]) if len(self.draws) else added
        self.acceptance_counts = self.acceptance_counts + sum(counts)
        if len(self.draws) == self.target:
            self._judge(workers) if self.stage == SAMPLING else self._end_stage(workers)

    def _end_stage(self, workers: Workers) -> None:
        before, self.stage = self.tuning, self.stage + 1
        model = self.working_model
        self.tuning = retuned(
            model, self.tuning, self.draws, self.acceptance_counts, self.states, self.rank
        )
        if self.stage == _INITIALISATION_STAGE:
            self.states = initialised(model, self.tuning, self.states, workers)
        # What lay behind a count's effects was in terms of the old knots.
        self.states = [replace(own, latent=own.latent[: len(model.points)]) for own in self.states]
        self.target = _WARM_UP[min(self.stage, len(_WARM_UP) - 1)]
        if self.stage >= len(_WARM_UP):
            r_hat = self.convergence(workers).diagnostics.r_hat
            has_grown = len(self.tuning.model_knots) > 1.25 * len(before.model_knots)
            settled = not (r_hat > 1.6).any() and not has_grown
            # A surrogate goes into the run only once it, or a coarser one, has proved itself.
            proved = 0 if is_often_refused(self.acceptance_counts) else len(before.surrogate_knots)
            knots = len(self.tuning.surrogate_knots)
            settled = settled and (knots == 0 or 0 < proved <= 1.5 * knots)
            if settled or self.stage == _MOST_STAGES:
                self.stage = SAMPLING
                self.target = max(math.ceil(1.5 * self.ess / len(self.states)), 50)
        self.draws, self.acceptance_counts = self.draws[:0], 0 * self.acceptance_counts

    def _judge(self, workers: Workers) -> None:
        found, made = self.convergence(workers), self.states[0].count
        most = min(DRAWS_PER_ESS * max(self.ess, 400), MOST_STORED_VALUES // self.draws.shape[2])
        spent = made * len(self.states) / most
        may_grow = self.rank == "auto" and 0 < len(self.tuning.model_knots) < MOST_RANK
        if may_grow and self.may_discard and spent < 0.5 and self.rank_error() > RANK_ERROR_BOUND:
            # The run has found a rougher h than warm-up did, so it becomes warm-up's last stage.
            self.stage = _MOST_STAGES - 1
            self._end_stage(workers)
            return
        if found.is_reached or spent >= 1 or spent > max(0.2, 5 * found.share_of_ess):
            self.stage = DONE
            return
        growth = np.clip(1.05 / found.share_of_ess, 1.2, 2.5)
        affordable = len(self.draws) + math.ceil(made / spent - made)
        self.target = min(math.ceil(growth * self.target), affordable)
        if found.is_drifting and self.may_discard:
            self.draws = self.draws[len(self.draws) // 2 :]

    def rank_error(self) -> float:
        return rank_error(self.model, self.tuning, self.draws, self.states[0])

    def convergence(self, workers: Workers) -> Convergence:
        """Of the reported parameters, and then of each exposure's inclusion."""
        reported = reported_draws(self.model, self.draws)
        included = reported[:, :, -self.model.points.shape[1] :] > 0
        found, pips = diagnose(reported, workers), included.mean(axis=(0, 1))
        skipped = np.where(pips < _RARELY_IN, np.nan, 1)
        skipped = np.append(np.ones(reported.shape[2] - len(pips)), skipped)
        # As the ESS that gives a PIP of one half the same Monte Carlo error.
        sizes = mean_ess(included) * 0.25 / np.where(pips % 1 > 0, pips * (1 - pips), np.nan)
        others = found.tail_ess, found.r_hat, found.drift
        columns = (np.append(values * skipped, np.nan * pips) for values in others)
        return Convergence(Diagnostics(np.append(found.ess * skipped, sizes), *columns), self.ess)

    @property
    def acceptance(self) -> float:
        if self.model.prior_only:
            return 1.0
        counts, corrected = self.acceptance_counts, len(self.tuning.surrogate_knots) > 0
        tried, accepted = counts[CORRECTIONS] if corrected else counts[:CORRECTIONS].sum(axis=0)
        moves, kept = counts[UNDER_SITES]
        return float(accepted / max(tried, 1) * (kept / moves if moves else 1))

    def progress(self) -> Progress:
        return Progress(*(getattr(self, own.name) for own in fields(Progress)))


def reported_draws(model: MixtureModel, draws: np.ndarray) -> np.ndarray:
    """The coefficients, sigma2, lambda, lambda_id and r, where they apply, in the user's units."""
    width, exposures, units = model.design.shape[1], model.points.shape[1], model.units
    beta, sigma2, rates, variances, _ = np.split(draws, np.cumsum([width, 1, exposures, 2]), axis=2)
    parts = [beta] + [sigma2 * units.outcome**2] * len(model.outcome.family.parameters)
    parts += [variances[:, :, : 1 + model.has_clusters], rates / units.exposures**2]
    return np.concatenate(parts, axis=2)
