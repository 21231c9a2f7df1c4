"""Two exact moves for `kmr`, and the choice between them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from covey.models.kmr.conditional import Conditional, Draws
from covey.models.kmr.held import first_values, step_held
from covey.models.kmr.jumps import jump, jump_with_values, move_under_prior, turned
from covey.models.kmr.posterior import Hyper, KmrPosterior
from covey.runtime.workers import Workers, slices
from covey.sampling.diagnostics import groups_of
from covey.sampling.moves.independence import scan
from covey.sampling.run import Start
from covey.sampling.target import Segment, gather, log_uniform

_CHAINS = 4
# Chains at one node share its matrix products, so the move that iterates gets more of them.
_HMC_CHAINS = 64
_PILOT = 200
# Past this sd of log weights, their tail is heavy enough to trap a chain or be missed.
_MOST_WEIGHT_SD = 0.3
_VALUES_PER_BATCH = 2**23
_HMC_ACCEPTANCE = 0.8
_MOST_LEAPS = 24
# Jumps under the prior are kept after warm-up if this share of them is accepted.
_LEAST_UNDER_PRIOR = 0.15


@dataclass(frozen=True)
class Spectral:
    """Independent proposals of everything at once. A point ends with its log weight."""

    workers: Workers
    efficiency: float = 1.0
    name = "independence"

    def advance(
        self, target: KmrPosterior, points: np.ndarray, iterations: int, rng: np.random.Generator
    ) -> Iterator[Segment]:
        for batch in slices(iterations, max(1, _VALUES_PER_BATCH // points.size)):
            proposed = self.proposals(target, (batch.stop - batch.start) * len(points), rng)[0]
            segment, _ = scan(points, points[:, -1], proposed, proposed[:, -1], rng)
            points = segment.draws[-1]
            yield segment

    def proposals(
        self, target: KmrPosterior, count: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Also their log weights against the estimate of the posterior, which show its fit."""
        at = target.propose(count, rng)
        points = np.empty((count, target.dimension + 1))
        values = target.log_node_weights(at.patches)
        noise = rng.standard_normal((count, target.noise_size))

        def fill(block: np.ndarray) -> None:
            conditional = target.conditional(at, block)
            draws = conditional.draw(noise[block])
            values[block] += conditional.log_mass + draws.correction
            target.write(points, block, draws)

        list(self.workers.map(fill, list(target.blocks(at))))
        target.write_hyperparameters(points, at, rng)
        points[:, -1] = values - target.log_proposal(at)
        return points, values - target.log_proposal(at, flattened=False)


@dataclass(frozen=True)
class JumpAndHmc:
    """Moves the hyperparameters with the noise held, then the noise by HMC. It cannot stick.

    After its parameters a point has its `Hyper`, its log density, and its noise. That is held in
    coordinates that mean much the same in every patch. Held values get steps of their own.
    """

    step: float
    under_prior: bool = False
    efficiency: float = 0.35
    name = "hmc"

    def advance(
        self, target: KmrPosterior, points: np.ndarray, iterations: int, rng: np.random.Generator
    ) -> Iterator[Segment]:
        for _ in range(iterations):
            points = points.copy()
            at, values, noise = _state(target, points)
            if self.under_prior:
                move_under_prior(target, at, values, noise, rng)
            for near in (False, True):
                jump(target, at, values, noise, near, rng)
            if len(target.model.held):
                jump_with_values(target, at, values, noise, rng)
            leaps, accepted = min(math.ceil(rng.uniform(0.9, 1.6) / self.step), _MOST_LEAPS), 0
            for block in target.blocks(at):
                conditional = target.conditional(at, block)
                own = turned(noise[block], target.width, conditional.spectrum.from_common)
                if len(target.model.held):
                    step_held(conditional, own, rng)
                draws, moved = self._hmc(conditional, own, leaps, rng)
                noise[block] = turned(own, target.width, conditional.spectrum.to_common)
                values[block], accepted = conditional.log_mass + draws.correction, accepted + moved
                target.write(points, block, draws)
            points[:, target.dimension] = at.patches
            target.write_hyperparameters(points, at, rng)
            yield Segment(points[None], accepted / len(points), (3 + 2 * leaps) * len(points))

    def _hmc(
        self, conditional: Conditional, noise: np.ndarray, leaps: int, rng: np.random.Generator
    ) -> tuple[Draws, int]:
        """Updates `noise`. The normal part is followed exactly, by a rotation, between kicks."""
        angles = self.step * rng.uniform(0.6, 1.1, (len(noise), 1))
        cos, sin, kick = np.cos(angles), np.sin(angles), np.tan(angles / 2)
        first = last = conditional.draw(noise, with_gradient=True)
        position, momentum, held = noise, rng.standard_normal(noise.shape), 0 * noise
        if len(conditional.model.held):
            own = conditional.model.held_entries
            held[:, own], momentum[:, own] = noise[:, own], 0
            position = noise - held
        energy = 0.5 * (np.square(position) + np.square(momentum)).sum(axis=1) - first.correction
        for _ in range(leaps):
            momentum = momentum + kick * last.gradient
            position, momentum = cos * position + sin * momentum, cos * momentum - sin * position
            last = conditional.draw(position + held, with_gradient=True)
            momentum = momentum + kick * last.gradient
        new_energy = 0.5 * (np.square(position) + np.square(momentum)).sum(axis=1) - last.correction
        taken = energy - new_energy > log_uniform(rng, len(noise))
        noise[taken] = (position + held)[taken]
        for name, values in vars(last).items():
            getattr(first, name)[taken] = values[taken]
        return first, int(taken.sum())


def _state(target: KmrPosterior, points: np.ndarray) -> tuple[Hyper, np.ndarray, np.ndarray]:
    """Views of what follows the parameters; but for the patches' numbers, which are a copy."""
    patches, log_variances, sds, values = points[:, target.dimension :][:, :4].T
    return Hyper(patches.astype(int), log_variances, sds), values, points[:, target.dimension + 4 :]


def warm_start(
    target: KmrPosterior, rng: np.random.Generator, workers: Workers, may_change: bool = True
) -> Start:
    if len(target.model.held):
        return warm_hmc_start(target, rng, workers)
    # A small block's arithmetic takes less time than handing it to a thread.
    move = Spectral(workers if target.rows > 200 else Workers(1, workers.progress))
    pilot, gains = move.proposals(target, _PILOT, rng)
    if may_change and not _are_even(target, pilot, gains):
        return warm_hmc_start(target, rng, workers)
    starts, others = pilot[:_CHAINS], pilot[_CHAINS:]
    segment, _ = scan(starts, starts[:, -1], others, others[:, -1], rng)
    move = replace(move, efficiency=0.8 * segment.acceptance / (2 - segment.acceptance))
    return Start(move, segment.draws[-1], lambda: warm_hmc_start(target, rng, workers))


def _are_even(target: KmrPosterior, pilot: np.ndarray, gains: np.ndarray) -> bool:
    """Away from the nugget that a spectrum was made for, weights vary more, with light tails."""
    if target.model.bands is None:
        return bool(gains.std() < _MOST_WEIGHT_SD)
    by_nugget = gains[np.argsort(pilot[:, target.width + 2])].reshape(4, -1)
    return bool(max(by_nugget.std(axis=1).min(), gains.std() / 2) < _MOST_WEIGHT_SD)


def warm_hmc_start(target: KmrPosterior, rng: np.random.Generator, workers: Workers) -> Start:
    groups = groups_of(_HMC_CHAINS)
    at = target.propose(count := groups[-1] + 1, rng)
    noise = 0.5 * rng.standard_normal((count, target.noise_size))
    for block in target.blocks(at) if len(target.model.held) else ():
        noise[block, target.model.held_entries] = first_values(target.conditional(at, block))
    # A density of minus infinity makes the first jump certain, and so computes the real one.
    densities = np.full(count, -np.inf)
    points = np.column_stack([np.zeros((count, target.dimension)), *at, densities, noise])
    has_held = len(target.model.held) > 0
    points, move, rounds = points[groups], JumpAndHmc(0.8, has_held), 32 if has_held else 16
    for done in range(rounds):
        workers.progress.update("Warming up", done / rounds)
        segment = gather(move.advance(target, points, 1, rng))
        change = math.exp(2.5 * (segment.acceptance - _HMC_ACCEPTANCE) / (1 + done / 5))
        points, move = segment.draws[-1], replace(move, step=min(move.step * change, 1.6))
    if has_held:
        accepted = move_under_prior(target, *_state(target, points.copy()), rng)
        move = replace(move, under_prior=accepted > _LEAST_UNDER_PRIOR, efficiency=0.55)
    return Start(move, points)
