"""One chain: its iterations, and for a binary outcome its latent values."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import cast

import numpy as np

from covey.gp.cholesky import LowRankFactor, Predictor, Responses
from covey.models.mixture.counts import CountChain, Guide
from covey.models.mixture.metropolis import UNDER_SITES, CollapsedMetropolis, factorise, no_counts
from covey.models.mixture.model import MixtureModel
from covey.models.mixture.prior_only import prior_draw
from covey.models.mixture.sites import GaussianApproximation
from covey.models.mixture.state import State, Tuning
from covey.runtime.seeds import generator
from covey.runtime.workers import working

_CHEAP_SWEEPS = 6
_CLUSTER_STEPS = 3
# Now and then a move skips the surrogate, which might shun a place that the posterior favours.
_DIRECT_EVERY = 4
_HOLDING_SHARE = 0.25


class _Chain:
    def __init__(
        self, model: MixtureModel, tuning: Tuning, state: State, check_stop: Callable[[], None]
    ) -> None:
        self.model, self.tuning, self.check_stop = model, tuning, check_stop
        self.latent, self.acceptance_counts = state.latent, no_counts()
        responses = model.responses(self.latent)
        self.metropolis = self._metropolis(state.theta, state.sigma2, state.held, responses)
        self._under_sites: CollapsedMetropolis | None = None

    def _metropolis(
        self, theta: np.ndarray, sigma2: float, held: np.ndarray, responses: Responses
    ) -> CollapsedMetropolis:
        model, tuning, counts = self.model, self.tuning, self.acceptance_counts
        factor = factorise(model, tuning, theta, responses)
        return CollapsedMetropolis(model, tuning, factor, sigma2, held, counts, self.check_stop)

    def state(self, key: tuple[int, ...], count: int) -> State:
        last = self.metropolis
        return State(last.theta, last.sigma2, self.latent, key, last.held, count)

    @property
    def _may_rescale(self) -> bool:
        """Knots cannot make a rough h, and a repeated row keeps too little of its utilities."""
        model, tuning = self.model, self.tuning
        has_utilities = (
            model.latents and model.latents.fixed_weights and model.outcome.weights is None
        )
        return bool(has_utilities) and tuning.move == "surrogate" and not len(tuning.model_knots)

    def iterate(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """The draw: the coefficients, sigma2, theta, and then what h can be rebuilt from."""
        metropolis, move = self.metropolis, self.tuning.move
        if self.model.sigma_prior:  # Now and then even a weak one, which may bind elsewhere.
            binds = self.model.prior_binds(self.tuning.sigma2)
            metropolis.holds_sigma2 = binds or rng.random() < _HOLDING_SHARE
        if count == 0:  # Or else h would begin by making up for where the held values start.
            metropolis.step_held(rng)
        # Sites shun an h so rough that it acts as noise, which small studies cannot rule out.
        under_sites = len(self.tuning.sites.weights) > 0 and (move == "sketch" or count % 2 == 0)
        if under_sites or move != "collapsed":
            if under_sites:
                self._move_under_sites(rng)
            elif self._may_rescale:
                self.latent = metropolis.rescaling_steps(self.latent, rng)
            else:
                metropolis.surrogate_steps(rng)
            if count % _DIRECT_EVERY == 0:
                metropolis.exact_step(rng)
            # Under sites, only lambda_id still depends on many sweeps.
            self.sweep(rng, _CHEAP_SWEEPS if self.model.has_clusters or not under_sites else 2)
        else:
            for _ in range(self.tuning.steps):
                metropolis.exact_step(rng)
                self.sweep(rng, 2)
        b, rest = metropolis.marginal.draw_coefficients(metropolis.sigma2, rng), self.latent
        if len(self.tuning.model_knots):
            factor = cast(LowRankFactor, metropolis.factor)
            rest = (
                factor.draw_knots(b, math.sqrt(metropolis.sigma2), rng)
                @ factor.covariance.whitening
            )
        coefficients = self.model.coefficients(b)
        return np.concatenate([coefficients, [metropolis.sigma2], metropolis.theta, rest])

    def sweep(self, rng: np.random.Generator, cheap_sweeps: int) -> None:
        """Update all but r and lambda. With fixed weights, several sweeps are cheap."""
        model, metropolis = self.model, self.metropolis
        is_cheap = model.latents and model.latents.fixed_weights
        steps = bool(len(self.tuning.model_knots) and model.has_clusters)
        for done in range(cheap_sweeps if is_cheap else 1):
            metropolis.step_held(rng)
            if not model.latents:
                metropolis.step_sigma2(rng)
            else:
                b = metropolis.marginal.draw_coefficients(1.0, rng)
                effects = model.effects(metropolis.factor.draw_predictor(b, rng))
                if len(model.held) and not done:
                    effects = self._stretched(b, effects, rng)
                self._redraw_latent(metropolis.theta, effects, rng)
            for _ in range(steps * (1 if is_cheap else _CLUSTER_STEPS)):
                metropolis.step_cluster_variance(rng)

    def _stretched(
        self, b: np.ndarray, effects: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Move b with h as it is. The latent values must then be drawn again."""
        model, metropolis = self.model, self.metropolis
        rest = effects - model.design @ b

        def log_likelihood(points: np.ndarray) -> np.ndarray:
            return np.array([model.log_likelihood(rest + model.design @ points[0])])

        b = model.stretching.moved(b[None], log_likelihood, rng, metropolis.marginal.spreads)[0]
        metropolis.held = b[model.normal_width :].copy()
        return rest + model.design @ b

    def _redraw_latent(
        self, theta: np.ndarray, effects: np.ndarray, rng: np.random.Generator
    ) -> None:
        self.latent = self.model.draw_latent(effects, rng)
        self.metropolis.follow(theta, self.model.responses(self.latent))

    def _move_under_sites(self, rng: np.random.Generator) -> None:
        """Trade the latent values for a draw of h, move that with theta, and trade back."""
        theta, predictor = self.metropolis.theta, self.metropolis.draw_predictor(rng)
        approximation = GaussianApproximation(self.model, self.tuning.sites, theta[-1], predictor)
        held = self.metropolis.held
        if (other := self._under_sites) is None:
            other = self._under_sites = self._metropolis(theta, 1.0, held, approximation.responses)
        else:
            other.held = held
            other.follow(theta, approximation.responses)
        # The held values move first or last by chance, so that the whole is reversible.
        start, held_first = other.factor, len(held) and rng.random() < 0.5
        if held_first:
            other.step_held(rng)
        if self.tuning.move == "collapsed":
            for _ in range(self.tuning.steps):
                other.exact_step(rng)
        else:
            other.surrogate_steps(rng)
        if not held_first:
            other.step_held(rng)
        fixed = other.draw_predictor(rng)[0]
        rise = approximation.log_ratio(fixed) - approximation.log_ratio(predictor[0])
        accepted = rise > -rng.standard_exponential()
        self.acceptance_counts[UNDER_SITES] += 1, accepted
        if accepted:
            self.metropolis.held = other.held
            self._redraw_latent(other.theta, approximation.effects(fixed), rng)
        else:
            other.take(start)


def predictors(model: MixtureModel, tuning: Tuning, state: State, count: int) -> list[Predictor]:
    """Draws for a binary outcome, at the state's r and lambda."""
    chain, found = _Chain(model, tuning, state, lambda: None), []
    rng = generator(*state.key, state.count, 1)
    for _ in range(count):
        chain.sweep(rng, _CHEAP_SWEEPS)
        found.append(chain.metropolis.draw_predictor(rng))
    return found


def responses_at(model: MixtureModel, tuning: Tuning, state: State) -> Responses:
    """Like those that a step from this state meets, less the part of any held coefficients."""
    if not model.is_of_counts:
        return model.less_held(model.responses(state.latent), state.held)
    effects, rng = state.latent[: len(model.points)], generator(*state.key, state.count, 2)
    guide = Guide(model, tuning.sites, state.sigma2, effects, rng)
    return model.less_held(guide.responses, state.held)


def advance(
    model: MixtureModel,
    tuning: Tuning,
    state: State,
    iterations: int,
    check_stop: Callable[[], None] | None = None,
) -> tuple[State, np.ndarray, np.ndarray]:
    """The new state, the draws and their acceptance counts. `check_stop` may raise to stop."""
    counts = range(state.count, state.count + iterations)
    with working(1):
        if model.prior_only:
            draws = np.array([prior_draw(model, generator(*state.key, count)) for count in counts])
            return replace(state, count=counts.stop), draws, no_counts()
        kind = CountChain if model.is_of_counts else _Chain
        chain = kind(model, tuning, state, check_stop or (lambda: None))
        draws = np.array([chain.iterate(count, generator(*state.key, count)) for count in counts])
    return chain.state(state.key, counts.stop), draws, chain.acceptance_counts
