"""Tunes a move to a target, in rounds, until the particles have settled."""

import math
from dataclasses import dataclass, replace

import numpy as np

from covey.runtime.workers import Workers
from covey.sampling.diagnostics import groups_of
from covey.sampling.location_scale import LocationScale
from covey.sampling.mixture import Mixture
from covey.sampling.moves.hmc import LONGEST_STEP, MOST_LEAPS, Hmc, State
from covey.sampling.moves.jump_and_walk import JumpAndWalk, WithJumps
from covey.sampling.moves.random_walk import RandomWalk
from covey.sampling.pilot import Pilot, best_pilot
from covey.sampling.run import Start
from covey.sampling.target import Move, Target, gather

_HMC_ACCEPTANCE = 0.87
# In sds: a little past a quarter turn, where means mix best for what tails can afford.
_HMC_LENGTH = 1.75
_MOST_ROUNDS = 12
# Covariances and step sizes are estimated across particles, so warm-up borrows some if k is small.
_LEAST_PARTICLES = 64
_EXPLORERS = 1024
_MIXTURE_PARTS = 10
_DEFENSIVE_SHARE = 0.15
_LEAST_JUMP_RATE = 0.1


@dataclass(frozen=True)
class WarmUp:
    """Each row of `directions` is about the gradient of a parameter that the user will see.

    With `pooled`, a random walk takes one covariance from the whole history of all particles.
    """

    target: Target
    directions: np.ndarray
    particles: int
    covit: int
    rng: np.random.Generator
    workers: Workers
    pooled: bool = False

    def near_mode(self, shape: LocationScale, move: str) -> Start:
        """For a target with one mode, of about the given shape."""
        self.workers.progress.update("Warming up", 0)
        pilot = best_pilot(self.target, shape, self.rng)
        may_jump = move in ("auto", "independence")
        return self.from_pilot(
            pilot, move, may_jump and pilot.is_promising(self.target, self.directions)
        )

    def from_pilot(self, pilot: Pilot, move: str, is_promising: bool) -> Start:
        if is_promising and move in ("auto", "independence"):
            tuned, points = pilot.independence(self.target, self.particles, self.rng)
            fallback = (lambda: self._local(pilot, move)) if move == "auto" else None
            return Start(tuned, points, fallback)
        if move != "independence":
            return self._local(pilot, move)
        # One t at the mode would miss a tail without any sign, so find the tails first.
        explored = replace(self, particles=_EXPLORERS)._local(pilot, "hmc").points
        return self.multimodal([pilot.proposal.shape.fitted(explored, 1.0)], move, explored)

    def multimodal(
        self, guesses: list[LocationScale], move: str, known: np.ndarray | None = None
    ) -> Start:
        """For a target that may have mass in any of the `guesses`, of which the first is best.

        Exploring starts from the `known` points, if there are any.
        """
        guess = mixture = Mixture.even(guesses)
        if known is None:
            known, log_proposal = guess.draw(8 * _EXPLORERS, self.rng)
            weights = self.target.log_density(known) - log_proposal
            known = known[np.argsort(-(weights + self.rng.gumbel(size=len(weights))))]
        points = np.resize(known, (_EXPLORERS, self.target.dimension))
        fitted, before = guess, np.full(self.target.dimension, np.nan)
        densest = -math.inf
        for round_number in range(3 * _MOST_ROUNDS):
            self.workers.progress.update("Warming up", 1 - 0.8**round_number)
            jumps = JumpAndWalk(mixture, repeats=min(3 + self.target.dimension // 2, 8))
            segment = gather(jumps.advance(self.target, points, 3, self.rng))
            points, pooled = segment.draws[-1], segment.draws.reshape(-1, self.target.dimension)
            fitted = fitted.blended(guess, 0.05).fitted(pooled, _MIXTURE_PARTS, self.rng)
            mixture = fitted.blended(guess, _DEFENSIVE_SHARE)
            shift, before = np.abs(pooled.mean(axis=0) - before), pooled.mean(axis=0)
            # Particles that keep finding denser places are on their way down a neck.
            density, densest = densest, np.quantile(self.target.log_density(pooled), 0.995)
            steady = (shift < 0.12 * pooled.std(axis=0)).all() and densest < density + 0.15
            if round_number >= 2 and (steady or segment.acceptance < _LEAST_JUMP_RATE):
                break
        starts = points[self.rng.permutation(_EXPLORERS)[groups_of(self.particles)]]
        tuned: Move
        if move == "auto" and segment.acceptance < _LEAST_JUMP_RATE:
            local = self.locally(guesses[0], starts, move)
            tuned, starts = WithJumps(local.move, JumpAndWalk(mixture)), local.points
        else:
            tuned = jumps = JumpAndWalk(mixture, repeats=round(0.8 / max(segment.acceptance, 0.04)))
            if move == "hmc":
                tuned = WithJumps(Hmc(guesses[0], 0.3, _HMC_LENGTH), jumps)
            elif move == "random_walk":
                tuned = WithJumps(RandomWalk(guesses[0], self.covit), jumps)
        return Start(tuned, starts).advanced(self.target, 20, self.rng)

    def _local(self, pilot: Pilot, move: str) -> Start:
        starts = pilot.points[pilot.group_starts(self.particles, self.rng)]
        return self.locally(pilot.proposal.shape, starts, move)

    def locally(self, shape: LocationScale, starts: np.ndarray, move: str) -> Start:
        """Tune "hmc" or "random_walk"; "auto" takes the first unless walls would stall it."""
        points = np.tile(starts, (-(-_LEAST_PARTICLES // len(starts)), 1))
        tuned: Move
        if move != "random_walk":
            tuned, points = self._hmc(shape, points, may_give_up=move == "auto")
            if move == "auto" and _is_stalled(tuned):
                move = "random_walk"
        if move == "random_walk":
            tuned, points = self._random_walk(shape, points)
        return Start(tuned, points[: len(starts)])

    def _hmc(
        self, shape: LocationScale, points: np.ndarray, may_give_up: bool
    ) -> tuple[Hmc, np.ndarray]:
        move, state = Hmc(shape, 0.8, _HMC_LENGTH), State.at(self.target, points)
        for round_number in range(_MOST_ROUNDS):
            self.workers.progress.update("Warming up", 1 - 0.7**round_number)
            first = state
            move, states, _ = self._adapt_step(move, state, 4 + 2 * round_number)
            state, later = states[-1], states[1:]
            points = np.concatenate([held.points for held in later])
            gradients = np.concatenate([held.gradients for held in later])
            shape = move.shape.fitted_with_gradients(points, gradients)
            widths = (points @ self.directions.T).std(axis=0)
            widths /= np.linalg.norm(self.directions @ shape.root, axis=1)
            move = replace(move, shape=shape, length=_HMC_LENGTH * max(widths.max() - 0.08, 1.0))
            if may_give_up and round_number >= 2 and _is_stalled(move):
                return move, state.points
            if round_number and self._has_settled(first.points, state.points):
                break
        move, states, acceptance = self._adapt_step(move, state, 4 + round_number)
        efficiency = min(1.05 * acceptance / (2 - acceptance) + 0.1, 0.95)
        return replace(move, efficiency=efficiency), states[-1].points

    def _adapt_step(
        self, move: Hmc, state: State, iterations: int
    ) -> tuple[Hmc, list[State], float]:
        """Also the states passed through, and the acceptance rate towards the end."""
        states, rates = list[State](), []
        while len(states) < iterations:
            state, segment = move.transition(self.target, state, self.rng)
            rates.append(segment.acceptance)
            change = math.exp(2 * (segment.acceptance - _HMC_ACCEPTANCE) / (1 + len(states) / 4))
            move = replace(move, step=float(np.clip(move.step * change, 1e-8, LONGEST_STEP)))
            if segment.acceptance > 0.4 or len(rates) > 20:
                states.append(state)
        return move, states, float(np.mean(rates[-3:]))

    def _random_walk(self, shape: LocationScale, points: np.ndarray) -> tuple[Move, np.ndarray]:
        dimension = self.target.dimension
        move, stride = RandomWalk(shape, self.covit, frozen=self.pooled), max(dimension, 5)
        history: list[np.ndarray] = []
        usual_acceptance = 0.234 + 0.2 / dimension
        for round_number in range(_MOST_ROUNDS):
            self.workers.progress.update("Warming up", 1 - 0.7**round_number)
            visited = [points]
            for _ in range(6 + 3 * round_number):
                segment = gather(move.advance(self.target, visited[-1], stride, self.rng))
                visited.append(segment.draws[-1].copy())
                change = ((segment.acceptance + 0.02) / (usual_acceptance + 0.02)) ** 0.6
                move = replace(move, scale=min(move.scale * change, 1.5))
            first, points = points, visited[-1]
            history = history * self.pooled + visited[2:]
            shape = move.shape.fitted(np.concatenate(history), 4 * dimension)
            move = replace(move, shape=shape)
            if round_number and self._has_settled(first, points):
                break
        return move, points

    def _has_settled(self, first: np.ndarray, last: np.ndarray) -> bool:
        return has_settled(first @ self.directions.T, last @ self.directions.T)


def has_settled(before: np.ndarray, after: np.ndarray, least_forgetting: float = 0.6) -> bool:
    """Whether particles forgot where they were, while the ensemble kept its place and width."""
    noise = (2.5 + math.sqrt(2 * math.log(before.shape[1]))) / math.sqrt(len(before))
    shift = np.abs(after.mean(axis=0) - before.mean(axis=0)) / after.std(axis=0)
    growth = np.abs(np.log(after.std(axis=0) / before.std(axis=0)))
    forgetting = (after - before).var(axis=0) / (after.var(axis=0) + before.var(axis=0))
    return bool((np.maximum(shift, growth) < noise).all() and (forgetting > least_forgetting).all())


def _is_stalled(move: Hmc) -> bool:
    """Whether trajectories are cut so short that a random walk, even among walls, costs less."""
    dimension, shortfall = len(move.shape.centre), move.length / (MOST_LEAPS * move.step)
    return shortfall > 1 and 4 * MOST_LEAPS * shortfall**2 > 3 * dimension + 2 * dimension**2
