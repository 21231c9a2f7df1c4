"""Moves of the hyperparameters with the noise held: that of the sites, or that of the prior."""

from collections.abc import Callable

import numpy as np

from covey.models.kmr.held import Redraw
from covey.models.kmr.posterior import Hyper, KmrPosterior
from covey.sampling.target import log_uniform

_TURNS = 5


def jump(
    target: KmrPosterior,
    at: Hyper,
    values: np.ndarray,
    noise: np.ndarray,
    near: bool,
    rng: np.random.Generator,
    of_prior: bool = False,
) -> float:
    """Update `at` and `values` in place: by a symmetric step if `near`, or else independently.

    Returns the share that moved.
    """
    count = len(values)
    new = target.propose_near(at, rng) if near else target.propose(count, rng)
    log_ratio = target.log_node_weights(new.patches) - target.log_node_weights(at.patches)
    if not near:
        log_ratio += target.log_proposal(at) - target.log_proposal(new)
    new_values = np.full(count, -np.inf)
    for block in target.blocks(new):
        conditional = target.conditional(new, block, of_prior)
        own = turned(noise[block], target.width, conditional.spectrum.from_common)
        new_values[block] = conditional.log_mass + conditional.draw(own).correction
    taken = log_ratio + new_values - values > log_uniform(rng, count)
    for kept, offered in zip((*at, values), (*new, new_values), strict=True):
        kept[taken] = offered[taken]
    return float(taken.mean())


def jump_with_values(
    target: KmrPosterior, at: Hyper, values: np.ndarray, noise: np.ndarray, rng: np.random.Generator
) -> None:
    """Redraw some held values too, since h may compete with them for a trend."""
    own, count = target.model.held_entries, len(target.model.held)
    chosen = rng.random(count) < rng.choice([0, 0.5, 1])
    chosen[rng.integers(count)] = True
    new, new_noise, new_values = target.propose(len(values), rng), noise.copy(), values.copy()
    log_ratio = target.log_node_weights(new.patches) - target.log_node_weights(at.patches)
    log_ratio += target.log_proposal(at) - target.log_proposal(new)
    for block in target.blocks(at):
        back = Redraw(target.conditional(at, block), noise[block, own], chosen)
        log_ratio[block] += back.log_density(noise[block, own])
    for block in target.blocks(new):
        conditional = target.conditional(new, block)
        redraw = Redraw(conditional, noise[block, own], chosen)
        new_noise[block, own] = redraw.draw(rng)
        log_ratio[block] -= redraw.log_density(new_noise[block, own])
        turn = turned(new_noise[block], target.width, conditional.spectrum.from_common)
        new_values[block] = conditional.log_mass + conditional.draw(turn).correction
    taken = log_ratio + new_values - values > log_uniform(rng, len(values))
    for kept, offered in zip((*at, values, noise), (*new, new_values, new_noise), strict=True):
        kept[taken] = offered[taken]


def turned(noise: np.ndarray, width: int, turn: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """The coefficients' noise as it is, and h's rotated."""
    return np.hstack([noise[:, :width], turn(noise[:, width:])])


def move_under_prior(
    target: KmrPosterior, at: Hyper, values: np.ndarray, noise: np.ndarray, rng: np.random.Generator
) -> float:
    """Move the hyperparameters and h with the coefficients as they are, and with no sites.

    Far out in a held prior's tail the outcomes say little of h, and the sites are no guide to it.
    Returns the share of the independent jumps that were accepted.
    """
    for block in target.blocks(at):
        _rewrite(target, at, values, noise, block, to_prior=True)
    accepted = jump(target, at, values, noise, False, rng, of_prior=True)
    jump(target, at, values, noise, True, rng, of_prior=True)
    for block in target.blocks(at):
        prior = target.conditional(at, block, of_prior=True)
        for _ in range(_TURNS):
            # A turn towards fresh noise keeps h's prior, so the likelihood alone decides.
            new, angles = noise[block], np.exp(0.4 - 3 * rng.random((len(block), 1)))
            own = new[:, target.width :]
            own[:] = np.cos(angles) * own + np.sin(angles) * rng.standard_normal(own.shape)
            found = prior.draw(turned(new, target.width, prior.spectrum.from_common)).correction
            taken = prior.log_mass + found - values[block] > log_uniform(rng, len(block))
            noise[block[taken]], values[block[taken]] = new[taken], (prior.log_mass + found)[taken]
        _rewrite(target, at, values, noise, block, to_prior=False)
    return accepted


def _rewrite(
    target: KmrPosterior,
    at: Hyper,
    values: np.ndarray,
    noise: np.ndarray,
    block: np.ndarray,
    to_prior: bool,
) -> None:
    """The same coefficients and h, in the other noise."""
    old, new = (target.conditional(at, block, of_prior) for of_prior in (not to_prior, to_prior))
    own = turned(noise[block], target.width, old.spectrum.from_common)
    own = new.noise_for(*old.place(old.standard(own)[0]), own)
    values[block] = new.log_mass + new.draw(own).correction
    noise[block] = turned(own, target.width, new.spectrum.to_common)
