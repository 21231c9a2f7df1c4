"""Tunes each block's HMC, and the sites, in windows, until the particles have settled."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from covey.models.glm.mixed.block import Block
from covey.models.glm.mixed.climbing import Summit
from covey.models.glm.mixed.model import Population
from covey.models.glm.mixed.sweep import BlockMove, Sweep, Sweeper
from covey.sampling.diagnostics import groups_of
from covey.sampling.location_scale import LocationScale, OfTheLast
from covey.sampling.mixture import Mixture
from covey.sampling.moves.hmc import Hmc, State
from covey.sampling.run import Start

# Of particles that start together. With a target ESS of 1,000, more would leave R-hat too noisy.
GROUPS = 8
_ACCEPTANCE, _LONGEST_STEP = 0.86, 1.15
# In sds, a trajectory's least and greatest length; and the smoothness under which it grows.
_LENGTH, _LONGEST, _ROUGH = 1.75, 2.6, 2.2
# The sd of small binary groups is several times slower than its step suggests, however well tuned.
_PATIENCE = 2.0
_FIRST_WINDOW, _MOST_WINDOWS, _LAST_WINDOW = 4, 8, 3
# Covariances and step sizes are estimated across particles, so warm-up borrows some if k is small.
LEAST_PARTICLES = 32
# An sd's axis may cross 0 unless its mean is so many sds above.
_CLEAR_OF_ZERO = 3.5


def warm_up(
    blocks: Sequence[Block], summits: Sequence[Summit], particles: int, rng: np.random.Generator
) -> Start:
    """Groups start at the summits in turn, so that R-hat shows it if jumps fail to join them."""
    shapes, starts, moves = [summit.shapes(blocks) for summit in summits], [], []
    for summit, own in zip(summits, shapes, strict=True):
        starts.append(summit.population[:GROUPS])
        for block, shape in zip(blocks, own, strict=True):
            starts[-1] = _spread(block.given(starts[-1]), shape.root, rng)
    for at, block in enumerate(blocks):
        sds = np.hypot.reduce(shapes[0][at].root, axis=1)
        root = np.diag(np.append(np.ones(block.model.unbent), sds))
        hmc = Hmc(OfTheLast(0 * root[0], root), min(2 * block.dimension**-0.25, 0.8), _LENGTH)
        jumps = Mixture.even([own[at] for own in shapes]) if summits[1:] else None
        moves.append(BlockMove(block, hmc, np.zeros(0, dtype=int), jumps))
    groups = np.resize(groups_of(particles, GROUPS), max(particles, LEAST_PARTICLES))
    population = Population.joined(starts)[groups % len(summits) * GROUPS + groups]
    return _tuned(moves, population, particles, _FIRST_WINDOW, rng)


def _spread(target: Block, root: np.ndarray, rng: np.random.Generator) -> Population:
    """From the guess; but nearer its centre where the density is far below the others'."""
    points = target.points()
    centre = points * (np.arange(target.dimension) >= target.whitening.size)
    points[:, -len(root) :] += rng.standard_normal((len(points), len(root))) @ root.T
    for _ in range(20):
        values = np.fmax(target.log_density(points), -np.inf)
        if not (is_low := ~(values > values.max() - 30 - 8 * target.dimension**0.5)).any():
            break
        points[is_low] = (points + centre)[is_low] / 2
    return target.population(points)


def _tuned(
    moves: list[BlockMove],
    population: Population,
    particles: int,
    length: int,
    rng: np.random.Generator,
) -> Start:
    model, before = moves[0].block.model, population
    for window in range(_MOST_WINDOWS):
        model.workers.progress.update("Warming up", 1 - 0.7 * 0.6**window)
        moved, tails = _window(moves, population, length + window, rng)
        moves = [_with_metric(move, own[1:]) for move, own in zip(moves, tails, strict=True)]
        population = _unstuck(population, moved, rng)
        sites = moves[0].block.whitening.sites.refitted(model, population)
        for move in moves:
            if move.block.whitening.sites is not sites:
                move.block.whitening.fit(sites)
        if window and not sites.lag and has_settled(before, population):
            break
        before = population
    population = _window(moves, population, _LAST_WINDOW + window // 2, rng)[0]
    efficiency = float(np.clip(0.25 * min(map(_smoothness, moves)) - 0.1, 0.15, 0.65))

    def for_longer() -> Start:
        return replace(_tuned(moves, population, particles, 5 * length, rng), fallback=None)

    points = model.draws_of(population[np.arange(particles)])
    return Start(Sweep(tuple(moves), efficiency), points, for_longer, _PATIENCE)


def _window(
    moves: list[BlockMove], population: Population, length: int, rng: np.random.Generator
) -> tuple[Population, list[list[State]]]:
    """Adapts the steps. It gives the last particles, and each block's states less the levels' z."""
    sweeper, tails = Sweeper(moves, population), [list[State]() for _ in moves]
    for _ in range(length):
        for at, (state, segment) in enumerate(sweeper.sweep(rng)):
            hmc, own = moves[at].hmc, slice(moves[at].block.whitening.random, None)
            points, gradients = state.points[:, own].copy(), state.gradients[:, own].copy()
            tails[at].append(State(points, state.values, gradients))
            step = min(hmc.step * np.exp(1.5 * (segment.acceptance - _ACCEPTANCE)), _LONGEST_STEP)
            moves[at] = sweeper.moves[at] = replace(moves[at], hmc=replace(hmc, step=step))
    return sweeper.population, tails


def _with_metric(move: BlockMove, states: Sequence[State]) -> BlockMove:
    points = np.concatenate([state.points for state in states])
    gradients = np.nan_to_num(np.concatenate([state.gradients for state in states]))
    folded = move.block.folded - move.block.whitening.random
    is_clear = points[:, folded].mean(axis=0) > _CLEAR_OF_ZERO * points[:, folded].std(axis=0)
    old, lone = move.hmc.shape, np.isin(np.arange(points.shape[1]), folded[~is_clear])
    root = LocationScale(old.centre, old.root).fitted_with_gradients(points, gradients).root
    if not move.jumps:  # The effects follow an sd slowly, which its gradient does not show.
        root *= np.maximum(points.std(axis=0) / np.hypot.reduce(root, axis=1), 1).clip(1, 2)[
            :, None
        ]
    covariance = root @ root.T
    covariance[(lone[:, None] | lone) & ~np.eye(len(root), dtype=bool)] = 0
    shape = OfTheLast(old.centre, np.linalg.cholesky(covariance))
    length = np.clip(_LENGTH * _ROUGH / _smoothness(move), _LENGTH, _LONGEST)
    hmc = replace(move.hmc, shape=shape, length=float(length))
    return replace(move, hmc=hmc, walled=move.block.folded[is_clear])


def _smoothness(move: BlockMove) -> float:
    """The step, freed of the dimension. It is short where effects are skewed, and sds then slow."""
    return move.hmc.step * move.block.dimension**0.25


def _unstuck(first: Population, last: Population, rng: np.random.Generator) -> Population:
    """Particles that never moved started where the posterior is not, and join some that did."""
    is_stuck = np.isclose(first.values, last.values, rtol=1e-9, atol=0).any(axis=1)
    if is_stuck.all() or not is_stuck.any():
        return last
    others = rng.choice(np.flatnonzero(~is_stuck), len(is_stuck))
    return last[np.where(is_stuck, others, np.arange(len(is_stuck)))]


def has_settled(before: Population, after: Population) -> bool:
    first, last = (np.hstack([own.values, own.axes]) for own in (before, after))
    allowed = (3 + 0.3 * np.log(first.shape[1])) * np.sqrt(2 / len(first)) * last.std(axis=0)
    return bool((np.abs(last.mean(axis=0) - first.mean(axis=0)) <= allowed).all())
