"""Chooses how a GLM is sampled, and warms its particles up."""

from dataclasses import dataclass

import numpy as np

from covey.backends.dispatch import Likelihood, choose_likelihood, cpu_likelihood
from covey.errors import check_choice
from covey.families.base import Family
from covey.fixed_effects.joint_newton import JointSearch, search_for
from covey.fixed_effects.laplace import Laplace
from covey.fixed_effects.model import Glm
from covey.fixed_effects.newton import ModeSearch
from covey.fixed_effects.stand_ins import matched
from covey.models.glm.bent import Bent, WithUnbentJumps, worth_bending
from covey.models.glm.expansion import Expansion
from covey.models.glm.joint_levels import JointLevelPosterior
from covey.models.glm.levels import LevelPosterior, widest_factor
from covey.models.glm.linear import LinearPosterior
from covey.models.glm.modes import find_modes
from covey.models.glm.outlier_lines import outlier_lines
from covey.models.glm.posterior import Posterior, ScaledPosterior
from covey.models.glm.prior_lines import Awkward, awkward_priors
from covey.models.glm.rivals import joint_posterior
from covey.models.glm.saturated import screened_start
from covey.models.glm.skew import unskewed
from covey.models.glm.thinning import Thinned, cost_of, may_pay, rates_for, thinning_start
from covey.runtime.workers import Workers
from covey.sampling.location_scale import LocationScale
from covey.sampling.moves.direct import Direct
from covey.sampling.moves.independence import Independence
from covey.sampling.moves.line_jumps import Cone, Lines, WithLineJumps
from covey.sampling.pilot import Pilot
from covey.sampling.run import Start
from covey.sampling.settings import Settings
from covey.sampling.warmup import WarmUp

MOVES = ("auto", "direct", "thinning", "independence", "hmc", "random_walk")
# Past this efficiency of a proposal at the mode, a better one would not repay its making.
_NEAR_NORMAL = 0.85
_MOST_MATCHINGS, _JUMPS_BURN_IN = 5, 12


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
    particles = settings.particles(model.dimension, move)

    def planner() -> _Planner:
        return _Planner(model, likelihood, move, particles, settings.covit, rng, workers)

    if model.outcome.family.is_linear:
        return planner().linear()
    search = search_for(model, likelihood, workers)
    mode = mode or search.first_mode()
    for _ in range(_MOST_MATCHINGS * bool(model.prior.shaped)):
        if (prior := matched(model.prior, mode)) is model.prior:
            break
        search = search_for(model := model.with_prior(prior), likelihood, workers)
        mode = search.mode(mode)
    # Other modes are sought first, unless none could be: that takes several decompositions.
    family = model.outcome.family
    is_plain = not (model.prior.shaped or family.resists_outliers or family.has_plateau)
    has_one_mode = is_plain and (model.prior.is_default or not model.scale_priors)
    if has_one_mode and (found := planner().by_levels(search, mode)):
        return found
    posterior, modes = _with_modes(search, mode)
    if not (has_one_mode or modes) and (
        found := planner().by_levels(search, posterior.laplace, posterior)
    ):
        return found
    return planner().around(posterior, modes)


def _with_modes(search: ModeSearch, mode: Laplace) -> tuple[Posterior, list[LocationScale]]:
    model, mode = search.model, search.diagonalised(mode) if mode.sums else mode
    if isinstance(search, JointSearch):
        return joint_posterior(search, mode)
    if model.scale is not None:
        return find_modes(search, model.scale, mode)
    return Posterior(search.likelihood, mode, model.prior), []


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
        model = self.model
        if self.move == "direct" and model.prior.shaped:
            raise ValueError("move='direct' needs normal priors on the coefficients.")
        laplace = (linear := LinearPosterior.of(model)).laplace()
        for _ in range(_MOST_MATCHINGS * bool(model.prior.shaped)):
            if (prior := matched(model.prior, laplace)) is model.prior:
                break
            laplace = (linear := LinearPosterior.of(model := model.with_prior(prior))).laplace()
        posterior = ScaledPosterior(self.likelihood, laplace, model)
        if self.move in ("auto", "direct") and not model.prior.shaped:
            points = np.zeros((self.particles, posterior.dimension))
            return posterior, Start(Direct(linear.draw_points), points)
        return self.around(posterior, linear.modes() if len(linear.grid.valleys()) else [])

    def by_levels(
        self, search: ModeSearch, mode: Laplace, general: Posterior | None = None
    ) -> tuple[Posterior, Start] | None:
        """Not if the posterior in `general` coordinates is found to need jumps."""
        model, entry = self.model, widest_factor(self.model)
        if (
            entry is None
            or self.move not in ("auto", "independence")
            or model.outcome.family.has_plateau
        ):
            return None
        if mode.sums and not model.prior.is_default:  # To judge whether it overrules the data.
            mode = search.diagonalised(mode)
        if general and self._jumps(general)[1]:
            return None
        kind = JointLevelPosterior if model.scale or model.extras else LevelPosterior
        posterior = kind(search, mode, entry)
        start = self._if_promising(posterior, posterior.doubtful_directions, 0.0)
        return (posterior, start) if start else None

    def around(self, posterior: Posterior, modes: list[LocationScale]) -> tuple[Posterior, Start]:
        """About the posterior's one mode, or all of several."""
        model, move, standard = self.model, self.move, LocationScale.standard(posterior.dimension)
        if found := self._with_jumps(posterior, modes):
            return found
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

        def warm_up(target: Posterior) -> Start:
            return self._warm_up(target).near_mode(standard, move)

        start = (
            screened_start(posterior, expansion, warm_up, self.rng, self.workers)
            if move == "auto"
            else None
        )
        return posterior, start or warm_up(posterior)

    def _jumps(self, posterior: Posterior) -> tuple[Awkward | None, list[Lines | Cone]]:
        awkward = awkward_priors(posterior)
        jumps = awkward.jumps if awkward else []
        if self.model.outcome.family.resists_outliers:
            jumps += filter(None, [outlier_lines(posterior, self.model, self.workers)])
        return awkward, jumps

    def _with_jumps(
        self, posterior: Posterior, modes: list[LocationScale]
    ) -> tuple[Posterior, Start] | None:
        """If a shaped prior or outliers put mass where the usual moves would not find it."""
        (awkward, jumps), kind = self._jumps(posterior), WithLineJumps
        if not jumps:
            return None
        is_bent = (
            worth_bending(posterior, awkward.columns)
            if awkward and awkward.needs_bends
            else np.zeros(0)
        )
        if not modes and is_bent.any():
            posterior, kind = Bent(posterior, is_bent), WithUnbentJumps
        elif awkward and not modes and self.model.outcome.family.is_log_concave:
            expansion = Expansion.of(self.model, posterior.laplace, self.workers)
            posterior, kind = unskewed(posterior, expansion, self.workers), WithUnbentJumps
        # A random walk, which "auto" takes where steps must be short, would only be slower.
        warm_up, move = self._warm_up(posterior), self.move if self.move == "random_walk" else "hmc"
        if modes:
            start = warm_up.multimodal(modes, "auto" if self.move == "auto" else move)
        else:
            start = warm_up.near_mode(LocationScale.standard(posterior.dimension), move)
        start = Start(
            kind(start.move, jumps).tuned(posterior, start.points, self.rng), start.points
        )
        return posterior, start.advanced(posterior, _JUMPS_BURN_IN, self.rng)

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
