"""Two exact moves for the school model, and the choice between them."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from covey.models.kmr.conditional import Conditional, Draws
from covey.models.kmr.posterior import KmrPosterior
from covey.runtime.workers import Workers, slices
from covey.sampling.diagnostics import groups_of
from covey.sampling.moves.independence import scan
from covey.sampling.run import Start
from covey.sampling.target import Stretch, gather, log_uniform

_CHAINS = 4
# Chains at one node share its matrix products, so the move that iterates gets more of them.
_HMC_CHAINS = 64
_PILOT = 200
# Past this sd of log weights, their tail is heavy enough to trap a chain or be missed.
_MOST_WEIGHT_SD = 0.3
_VALUES_PER_BATCH = 2**23
_HMC_ACCEPTANCE = 0.8
_MOST_LEAPS = 24


@dataclass(frozen=True)
class Spectral:
    """Independent proposals of everything at once. A point ends with its log weight."""

    workers: Workers
    efficiency: float = 1.0
    name = "independence"

    def advance(
        self, target: KmrPosterior, points: np.ndarray, iterations: int, rng: np.random.Generator
    ) -> Iterator[Stretch]:
        for batch in slices(iterations, max(1, _VALUES_PER_BATCH // points.size)):
            proposed = self.proposals(target, (batch.stop - batch.start) * len(points), rng)[0]
            stretch, _ = scan(points, points[:, -1], proposed, proposed[:, -1], rng)
            points = stretch.path[-1]
            yield stretch

    def proposals(
        self, target: KmrPosterior, count: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Also their log weights against the estimate of the posterior, which show its fit."""
        numbers, log_variances = target.propose(count, rng)
        points, values = np.empty((count, target.dimension + 1)), target.log_node_weights(numbers)
        noise = rng.standard_normal((count, target.noise_size))

        def fill(group: tuple) -> None:
            node, members = group
            conditional = node.conditional(log_variances[members])
            draws = conditional.draw(noise[members])
            values[members] += conditional.log_mass + draws.correction
            target.write(points, members, draws)

        list(self.workers.map(fill, list(target.by_node(numbers))))
        target.write_hyperparameters(points, numbers, log_variances, rng)
        points[:, -1] = values - target.log_proposal(numbers, log_variances)
        return points, values - target.log_proposal(numbers, log_variances, flattened=False)


@dataclass(frozen=True)
class JumpAndHmc:
    """Moves phi and sigma2_h with the noise held, then the noise by HMC. It cannot stick.

    After its parameters a point has its node's number, its log density, and its noise. That is
    held in coordinates that mean much the same at every node.
    """

    step: float
    efficiency: float = 0.35
    name = "hmc"

    def advance(
        self, target: KmrPosterior, points: np.ndarray, iterations: int, rng: np.random.Generator
    ) -> Iterator[Stretch]:
        for _ in range(iterations):
            points = points.copy()
            numbers = points[:, target.dimension].astype(int)
            log_variances = np.log(points[:, target.width])
            values, noise = points[:, target.dimension + 1], points[:, target.dimension + 2 :]
            for near in (False, True):
                _jump(target, numbers, log_variances, values, noise, near, rng)
            leaps, accepted = min(math.ceil(rng.uniform(0.9, 1.6) / self.step), _MOST_LEAPS), 0
            for node, members in target.by_node(numbers):
                conditional = node.conditional(log_variances[members])
                own = _turned(noise[members], target.width, node.spectrum.from_common)
                draws, moved = self._hmc(conditional, own, leaps, rng)
                noise[members] = _turned(own, target.width, node.spectrum.to_common)
                values[members], accepted = (
                    conditional.log_mass + draws.correction,
                    accepted + moved,
                )
                target.write(points, members, draws)
            points[:, target.dimension] = numbers
            target.write_hyperparameters(points, numbers, log_variances, rng)
            yield Stretch(points[None], accepted / len(points), (3 + 2 * leaps) * len(points))

    def _hmc(
        self, conditional: Conditional, noise: np.ndarray, leaps: int, rng: np.random.Generator
    ) -> tuple[Draws, int]:
        """Updates `noise`. The normal part is followed exactly, by a rotation, between kicks."""
        angles = self.step * rng.uniform(0.6, 1.1, (len(noise), 1))
        cos, sin, kick = np.cos(angles), np.sin(angles), np.tan(angles / 2)
        first = last = conditional.draw(noise, with_gradient=True)
        position, momentum = noise, rng.standard_normal(noise.shape)
        energy = 0.5 * (np.square(position) + np.square(momentum)).sum(axis=1) - first.correction
        for _ in range(leaps):
            momentum = momentum + kick * last.gradient
            position, momentum = cos * position + sin * momentum, cos * momentum - sin * position
            last = conditional.draw(position, with_gradient=True)
            momentum = momentum + kick * last.gradient
        new_energy = 0.5 * (np.square(position) + np.square(momentum)).sum(axis=1) - last.correction
        taken = energy - new_energy > log_uniform(rng, len(noise))
        noise[taken] = position[taken]
        for name, values in vars(last).items():
            getattr(first, name)[taken] = values[taken]
        return first, int(taken.sum())


def _jump(
    target: KmrPosterior,
    numbers: np.ndarray,
    log_variances: np.ndarray,
    values: np.ndarray,
    noise: np.ndarray,
    near: bool,
    rng: np.random.Generator,
) -> None:
    """Update the first three in place: by a symmetric step if `near`, or else independently."""
    count = len(numbers)
    if near:
        new_numbers = numbers + rng.integers(-1, 2, count)
        new_log_variances = log_variances + rng.normal(0, 0.5, count)
        log_ratio = np.where(
            target.log_proposal(new_numbers, new_log_variances) > -np.inf, 0, -np.inf
        )
        new_numbers = np.where(log_ratio == 0, new_numbers, -1)
    else:
        new_numbers, new_log_variances = target.propose(count, rng)
        log_ratio = target.log_proposal(numbers, log_variances)
        log_ratio -= target.log_proposal(new_numbers, new_log_variances)
    new_values = np.zeros(count)
    for node, members in target.by_node(new_numbers):
        conditional = node.conditional(new_log_variances[members])
        own = _turned(noise[members], target.width, node.spectrum.from_common)
        new_values[members] = conditional.log_mass + conditional.draw(own).correction
    log_ratio += target.log_node_weights(new_numbers) - target.log_node_weights(numbers)
    taken = log_ratio + new_values - values > log_uniform(rng, count)
    for old, new in (
        (numbers, new_numbers),
        (log_variances, new_log_variances),
        (values, new_values),
    ):
        old[taken] = new[taken]


def _turned(noise: np.ndarray, width: int, turn: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """The coefficients' noise as it is, and h's rotated."""
    return np.hstack([noise[:, :width], turn(noise[:, width:])])


def warm_start(
    target: KmrPosterior, rng: np.random.Generator, workers: Workers, may_change: bool = True
) -> Start:
    # A small block's arithmetic takes less time than handing it to a thread.
    move = Spectral(workers if target.rows > 200 else Workers(1, workers.progress))
    pilot, gains = move.proposals(target, _PILOT, rng)
    if may_change and not gains.std() < _MOST_WEIGHT_SD:
        return warm_hmc_start(target, rng, workers)
    starts, others = pilot[:_CHAINS], pilot[_CHAINS:]
    stretch, _ = scan(starts, starts[:, -1], others, others[:, -1], rng)
    move = replace(move, efficiency=0.8 * stretch.acceptance / (2 - stretch.acceptance))
    return Start(move, stretch.path[-1], lambda: warm_hmc_start(target, rng, workers))


def warm_hmc_start(target: KmrPosterior, rng: np.random.Generator, workers: Workers) -> Start:
    groups = groups_of(_HMC_CHAINS)
    numbers, log_variances = target.propose(groups[-1] + 1, rng)
    noise = 0.5 * rng.standard_normal((len(numbers), target.noise_size))
    # A density of minus infinity makes the first jump certain, and so computes the real one.
    points = np.zeros((len(numbers), target.dimension + 2))
    points[:, target.width], points[:, -2], points[:, -1] = np.exp(log_variances), numbers, -np.inf
    points, move, rounds = np.hstack([points, noise])[groups], JumpAndHmc(0.8), 16
    for done in range(rounds):
        workers.progress.update("Warming up", done / rounds)
        stretch = gather(move.advance(target, points, 1, rng))
        change = math.exp(2.5 * (stretch.acceptance - _HMC_ACCEPTANCE) / (1 + done / 5))
        points, move = stretch.path[-1], replace(move, step=min(move.step * change, 1.6))
    return Start(move, points)
