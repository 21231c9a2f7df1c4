"""Chooses how a GLM is sampled, and warms its particles up."""

from dataclasses import dataclass

import numpy as np

from covey.backends.dispatch import Likelihood, choose_likelihood, cpu_likelihood
from covey.errors import check_choice
from covey.families.base import Family
from covey.fixed_effects.joint_newton import search_for
from covey.fixed_effects.laplace import Laplace
from covey.fixed_effects.model import Glm
from covey.fixed_effects.newton import ModeSearch
from covey.models.glm.expansion import Expansion
from covey.models.glm.joint_levels import JointLevelPosterior
from covey.models.glm.jumping import Jumps
from covey.models.glm.levels import LevelPosterior, widest_factor
from covey.models.glm.linear import LinearPosterior
from covey.models.glm.modes import shapes_between_valleys
from covey.models.glm.places import find_places
from covey.models.glm.posterior import Posterior, ScaledPosterior
from covey.models.glm.saturated import screened_start
from covey.models.glm.skew import unless_a_wedge, unskewed
from covey.models.glm.thinning import Thinned, cost_of, may_pay, rates_for, thinning_start
from covey.runtime.workers import Workers
from covey.sampling.location_scale import LocationScale
from covey.sampling.moves.direct import Direct
from covey.sampling.moves.independence import Independence
from covey.sampling.pilot import Pilot
from covey.sampling.run import Start
from covey.sampling.settings import Settings
from covey.sampling.warmup import WarmUp

MOVES = ("auto", "direct", "thinning", "independence", "hmc", "random_walk")
# Past this efficiency of a proposal at the mode, a better one would not repay its making.
_NEAR_NORMAL = 0.85


def check_move(move: str, family: Family) -> None:
    if check_choice("move", move, MOVES) == "direct" and not family.is_linear:
        raise ValueError(f"move='direct' is only for gaussian('identity'), not {family}.")
    if move == "thinning" and not family.may_thin:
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
    planner = _Planner(model, likelihood, move, particles, settings.covit, rng, workers)
    search, prior = search_for(model, likelihood, workers), model.prior
    if family.is_linear and not prior.shaped:
        return planner.linear()
    if family.is_linear and move == "direct":
        raise ValueError("move='direct' needs normal priors on the coefficients.")
    if family.is_linear and not (linear := LinearPosterior.of(model)).grid.valleys().size:
        mode = linear.laplace()
    mode = mode or search.first_mode()
    # Other modes are sought first, unless none could be: that takes several decompositions.
    is_plain = not (prior.shaped or family.resists_outliers or family.has_plateau)
    are_defaults = prior.is_default and all(own.is_default for own in model.scale_priors)
    has_one_mode = is_plain and (are_defaults or not model.scale_priors)
    if has_one_mode and (found := planner.by_levels(search, mode)):
        return found
    search, posterior, modes = find_places(search, mode)
    jumps = Jumps.of(posterior, model, workers)
    if not (has_one_mode or modes or jumps) and (
        found := planner.by_levels(search, posterior.laplace)
    ):
        return found
    return planner.around(posterior, modes, jumps)


@dataclass(frozen=True)
class _Planner:
    model: Glm
    likelihood: Likelihood
    move: str
    particles: int
    covit: int
    rng: np.random.Generator
    workers: Workers

    def linear(self) -> tuple[Posterior, Start]:
        laplace = (linear := LinearPosterior.of(self.model)).laplace()
        posterior = ScaledPosterior(self.likelihood, laplace, self.model)
        if self.move in ("auto", "direct"):
            points = np.zeros((self.particles, posterior.dimension))
            return posterior, Start(Direct(linear.draw_points), points)
        modes = shapes_between_valleys(linear.grid, laplace)
        return self.around(posterior, modes if len(modes) > 1 else [], None)

    def by_levels(self, search: ModeSearch, mode: Laplace) -> tuple[Posterior, Start] | None:
        model, entry = self.model, widest_factor(self.model)
        if entry is None or self.move not in ("auto", "independence"):
            return None
        if mode.sums and not model.prior.is_default:  # To judge whether it overrules the data.
            mode = search.diagonalised(mode)
        kind = JointLevelPosterior if model.scale or model.extras else LevelPosterior
        posterior = kind(search, mode, entry)
        start = self._if_promising(posterior, posterior.doubtful_directions, 0.0)
        return (posterior, start) if start else None

    def around(
        self, posterior: Posterior, modes: list[LocationScale], jumps: Jumps | None
    ) -> tuple[Posterior, Start]:
        """About the posterior's one mode, or all of several."""
        model, move, standard = self.model, self.move, LocationScale.standard(posterior.dimension)
        if jumps:
            posterior = posterior if modes else jumps.coordinates(posterior, model, self.workers)
            return posterior, jumps.start(self._warm_up(posterior), modes, move)
        if modes:
            full_pass = "auto" if move == "thinning" else move
            return posterior, self._warm_up(posterior).multimodal(modes, full_pass)
        if model.outcome.family.has_plateau:
            return posterior, self._warm_up(posterior).near_mode(standard, move)
        may_thin = move == "thinning" or (move == "auto" and may_pay(model))
        if not may_thin and (
            start := self._if_promising(posterior, posterior.directions, _NEAR_NORMAL)
        ):
            return posterior, start
        expansion = Expansion.of(model, posterior.laplace, self.workers)
        posterior = unskewed(posterior, expansion, self.workers)
        if may_thin:
            rates = rates_for(posterior, expansion, self.workers)
            if move == "thinning" or cost_of(model, rates) < 0.85 * posterior.cost:
                thinned = Thinned(posterior, expansion, rates, self.workers)
                inner = self._warm_up(thinned.approximation).near_mode(standard, "auto")
                # A move of many steps pays for the surrogate's exact rows at each of them.
                is_cheap = thinned.approximation.cost < 0.4 * posterior.cost
                if move == "thinning" or is_cheap or isinstance(inner.move, Independence):
                    return posterior, thinning_start(inner, thinned, posterior, self.rng)
        posterior = unless_a_wedge(posterior)

        def warm_up(target: Posterior) -> Start:
            return self._warm_up(target).near_mode(standard, move)

        if move != "auto":
            return posterior, warm_up(posterior)
        start = screened_start(posterior, expansion, warm_up, self.rng, self.workers)
        return posterior, start or warm_up(posterior)

    def _if_promising(
        self, posterior: Posterior, directions: np.ndarray, least_efficiency: float
    ) -> Start | None:
        """If proposals from about a standard normal would serve as they are."""
        pilot = Pilot.around(posterior, LocationScale.standard(posterior.dimension), self.rng)
        if pilot.efficiency > least_efficiency and pilot.is_promising(posterior, directions):
            return self._warm_up(posterior).from_pilot(pilot, self.move, is_promising=True)
        return None

    def _warm_up(self, target: Posterior) -> WarmUp:
        return WarmUp(target, target.directions, self.particles, self.covit, self.rng, self.workers)
