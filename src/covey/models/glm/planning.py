"""Chooses how a GLM is sampled, and warms its particles up."""

import functools

import numpy as np

from covey.backends.dispatch import Likelihood, choose_likelihood, cpu_likelihood
from covey.errors import check_choice
from covey.families.base import Family
from covey.fixed_effects.laplace import Laplace
from covey.fixed_effects.model import Glm
from covey.fixed_effects.newton import ModeSearch
from covey.models.glm.joint import joint_posterior
from covey.models.glm.linear import LinearPosterior
from covey.models.glm.modes import find_modes
from covey.models.glm.posterior import Posterior, ScaledPosterior
from covey.models.glm.thinning import may_pay, tuned_thinning
from covey.runtime.workers import Workers
from covey.sampling.location_scale import LocationScale
from covey.sampling.moves.direct import Direct
from covey.sampling.run import Start
from covey.sampling.settings import Settings
from covey.sampling.warmup import WarmUp

MOVES = ("auto", "direct", "thinning", "independence", "hmc", "random_walk")


def check_move(move: str, family: Family) -> None:
    if check_choice("move", move, MOVES) == "direct" and not family.is_linear:
        raise ValueError(f"move='direct' is only for gaussian('identity'), not {family}.")
    if move == "thinning" and not family.third_derivative_bound:
        raise ValueError(f"move='thinning' has no bound for the {family.name} family.")


def likelihood_for(model: Glm, backend: str, move: str, workers: Workers) -> Likelihood:
    family, on_cpu = model.outcome.family, cpu_likelihood(model.matrix, model.rows, workers)
    has_shortcut = family.is_linear or may_pay(model)
    full_passes = move in ("independence", "hmc", "random_walk") or (
        move == "auto" and not has_shortcut
    )
    return choose_likelihood(model.matrix, on_cpu, model.rows, backend, full_passes, workers)


def plan(
    model: Glm,
    likelihood: Likelihood,
    move: str,
    settings: Settings,
    rng: np.random.Generator,
    workers: Workers,
    mode: Laplace | None = None,
) -> tuple[Posterior, Start]:
    particles, family = settings.particles(model.dimension, move), model.outcome.family
    guesses: list[LocationScale] = []
    if model.scale is not None and family.is_linear:
        linear = LinearPosterior.of(model, model.scale)
        posterior: Posterior = ScaledPosterior(likelihood, linear.laplace(), model.scale)
        if move in ("auto", "direct"):
            return posterior, Start(
                Direct(linear.draw_points), np.zeros((particles, model.dimension))
            )
        if len(linear.grid.valleys()):
            guesses = linear.modes()
    else:
        search = ModeSearch(model, likelihood, workers)
        mode = mode or search.first_mode()
        posterior = Posterior(likelihood, mode)
        if model.scale is not None:
            posterior, guesses = find_modes(search, model.scale, mode)
        elif len(mode.extras):
            posterior, guesses = joint_posterior(search, mode)
    warm_up = WarmUp(posterior, posterior.directions, particles, settings.covit, rng, workers)
    if guesses:
        return posterior, warm_up.multimodal(guesses, "auto" if move == "thinning" else move)
    full_pass = functools.partial(warm_up.near_mode, LocationScale.standard(model.dimension), move)
    if move == "thinning":
        return posterior, tuned_thinning(model, posterior, warm_up, fallback=None)
    if move == "auto" and may_pay(model):
        return posterior, tuned_thinning(model, posterior, warm_up, fallback=full_pass)
    return posterior, full_pass()
