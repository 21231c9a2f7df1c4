"""One chain for a count outcome, which has no latent values that would make it Gaussian.

So the rows' effects, design @ b + h + u, are part of the state. A step draws a noisy copy of them.
Given that copy and the sites, the model is Gaussian, and proposes theta and new effects together.
The true likelihood decides. The more precise the copy, the shorter the step and the likelier its
acceptance. Titsias and Papaspiliopoulos (2018) use such a copy in place of the sites.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from covey.gp.cholesky import LowRankFactor, Responses
from covey.models.mixture.metropolis import UNDER_SITES, CollapsedMetropolis, factorise, no_counts
from covey.models.mixture.model import MixtureModel
from covey.models.mixture.sites import LEAST_WEIGHT, Sites
from covey.models.mixture.state import State, Tuning
from covey.runtime.seeds import generator

_CAUTIONS = (0.1, 0.4, 1.0, 2.5, 5.0, 10.0, 25.0, 60.0, 200.0, 1000.0)
_ACCEPTANCE, _PILOT_STEPS = 0.5, 24
_SWEEPS, _DISPERSION_STEPS, _CLUSTER_STEPS, _DIRECT_EVERY = 3, 3, 3, 4
# In sds of the copy, the furthest that the likelihood's slope may move it.
_MOST_DRIFT = 3.0


class Guide:
    """The Gaussian `responses` of one step from these effects, and what corrects them."""

    def __init__(
        self,
        model: MixtureModel,
        sites: Sites,
        dispersion: float,
        effects: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        self._model, self._sites, self._extras = model, sites, model.extras(dispersion)
        self._slopes = self._slopes_at(sites.centre)
        self._precisions = precisions = sites.caution * sites.weights
        noise = rng.standard_normal(len(effects)) / np.sqrt(precisions)
        self._copy = effects + self._drift(effects) + noise
        roots = np.sqrt(sites.weights + precisions)
        pulls = sites.weights * sites.centre + self._slopes + precisions * self._copy
        self.responses = Responses(roots, pulls / roots)

    def log_ratio(self, effects: np.ndarray) -> float:
        """The log density of the outcomes and the copy, less that of the responses."""
        sites, drift = self._sites, self._drift(effects)
        gaps = effects - sites.centre
        of_sites = gaps @ (self._slopes - 0.5 * sites.weights * gaps)
        of_drift = (self._precisions * drift) @ (self._copy - effects - drift / 2)
        return self._model.log_likelihood(effects, *self._extras) - float(of_sites - of_drift)

    def _slopes_at(self, effects: np.ndarray) -> np.ndarray:
        return self._model.outcome.derivatives(self._model.shift + effects, *self._extras)[0]

    def _drift(self, effects: np.ndarray) -> np.ndarray:
        """Up the part of the likelihood's slope that the sites lack."""
        sites, most = self._sites, _MOST_DRIFT / np.sqrt(self._precisions)
        lacking = self._slopes_at(effects) - self._slopes + sites.weights * (effects - sites.centre)
        return np.clip(lacking * min(sites.caution, 1) / self._precisions, -most, most)


class CountChain:
    """A state's `latent` has the effects, then the coefficients and any knots' weights behind them.

    With the effects alone, as after retuning, it takes its first proposal. With no sites, as in
    warm-up's first stage, it takes every one, under sites that follow it, and whose centre then
    comes after the effects.
    """

    def __init__(
        self, model: MixtureModel, tuning: Tuning, state: State, check_stop: Callable[[], None]
    ) -> None:
        self.model, self.tuning, self.check_stop = model, tuning, check_stop
        self.theta, self.dispersion, self.held = state.theta, state.sigma2, state.held
        rows, self.acceptance_counts = len(model.points), no_counts()
        self.effects, self._behind = state.latent[:rows], state.latent[rows:]
        self._centre = self._behind if len(self._behind) else self.effects
        self._metropolises: dict[bool, CollapsedMetropolis] = {}

    @property
    def _has_sites(self) -> bool:
        return len(self.tuning.sites.weights) > 0

    def state(self, key: tuple[int, ...], count: int) -> State:
        latent = np.append(self.effects, self._behind if self._has_sites else self._centre)
        return State(self.theta, self.dispersion, latent, key, self.held, count)

    def iterate(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """The draw: the coefficients, the dispersion, theta, and what h can be rebuilt from."""
        model, tuning, sites = self.model, self.tuning, self.sites()

        def walk(own: CollapsedMetropolis) -> None:
            if tuning.move != "collapsed":
                return own.surrogate_steps(rng)
            for _ in range(tuning.steps):
                own.exact_step(rng)

        def of_clusters(own: CollapsedMetropolis) -> None:
            for _ in range(_CLUSTER_STEPS):
                own.step_cluster_variance(rng)

        self.step(sites, rng, walk)
        if tuning.move != "collapsed" and count % _DIRECT_EVERY == 0:
            self.step(sites, rng, lambda own: own.exact_step(rng))
        # Shorter steps too, for where the likelihood has heavier tails than the sites.
        shorter = replace(sites, caution=(1 + sites.caution) * 20 ** rng.random() - 1)
        for sweep in range(_SWEEPS):
            is_held = len(tuning.model_knots) and model.has_clusters
            self.step(shorter if sweep == 1 else sites, rng, of_clusters if is_held else None)
            if model.dispersion_prior:
                self._step_dispersion(rng)
        coefficients, rest = np.split(self._behind, [len(model.basis)])
        if not len(tuning.model_knots):
            rest = self.effects + rng.standard_normal(len(self.effects)) / model.pinning
        return np.concatenate([coefficients, [self.dispersion], self.theta, rest])

    def sites(self) -> Sites:
        if self._has_sites:
            return self.tuning.sites
        self._centre = self._centre + np.clip(self.effects - self._centre, -1, 1)
        return sites_among(self.model, self._centre[None], self.dispersion)

    def step(
        self,
        sites: Sites,
        rng: np.random.Generator,
        move: Callable[[CollapsedMetropolis], None] | None = None,
    ) -> float:
        """`move` must be reversible. Returns the chance that the step had."""
        guide = Guide(self.model, sites, self.dispersion, self.effects, rng)
        own = self._metropolis(guide.responses, sites is self.tuning.sites)
        # The held values move first or last by chance, so that the whole is reversible.
        start, moves = own.factor, [lambda own: own.step_held(rng), move or (lambda own: None)]
        for each in moves[:: 1 if rng.random() < 0.5 else -1]:
            each(own)
        effects, behind = self._drawn(own, rng)
        rise = guide.log_ratio(effects) - guide.log_ratio(self.effects)
        is_settled = len(self._behind) and self._has_sites
        accepted = not is_settled or rise > -rng.standard_exponential()
        self.acceptance_counts[UNDER_SITES] += 1, accepted
        if accepted:
            self.theta, self.held, self.effects, self._behind = own.theta, own.held, effects, behind
        else:
            own.factor = start
        return math.exp(min(rise, 0)) if rise > -math.inf else 0.0

    def _metropolis(self, responses: Responses, is_usual: bool) -> CollapsedMetropolis:
        """One is kept for the usual sites, whose weights never change, and one for the others."""
        if own := self._metropolises.get(is_usual):
            own.held = self.held
            own.follow(self.theta, responses)
            return own
        factor = factorise(self.model, self.tuning, self.theta, responses)
        given = factor, 1.0, self.held, self.acceptance_counts, self.check_stop
        own = self._metropolises[is_usual] = CollapsedMetropolis(self.model, self.tuning, *given)
        return own

    def _drawn(
        self, own: CollapsedMetropolis, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        b, factor = own.marginal.draw_coefficients(1.0, rng), own.factor
        behind = self.model.coefficients(b)
        if len(self.tuning.model_knots) and isinstance(factor, LowRankFactor):
            at_knots = factor.draw_knots(b, 1.0, rng)
            behind = np.append(behind, at_knots @ factor.covariance.whitening)
            return self.model.effects(factor.predictor_given(b, at_knots, rng)), behind
        return self.model.effects(factor.draw_predictor(b, rng)), behind

    def _step_dispersion(self, rng: np.random.Generator) -> None:
        """Steps of all sizes, since the counts may say much of it or only bound it."""
        model, prior = self.model, self.model.dispersion_prior
        assert prior
        power = model.outcome.family.parameters[0].power

        def log_density(axis: np.ndarray) -> float:
            of_counts = model.log_likelihood(self.effects, prior.scale(axis) ** power)
            return of_counts + float(prior.log_density(axis))

        now = log_density(axis := prior.axis(np.array(self.dispersion ** (1 / power))))
        for size in 2.5 * max(model.count, 1) ** (-0.5 * rng.random(_DISPERSION_STEPS) ** 0.5):
            new = log_density(tried := np.array(axis + size * rng.standard_normal()))
            if new - now > -rng.standard_exponential():
                axis, now, self.dispersion = tried, new, float(prior.scale(tried) ** power)


def sites_among(model: MixtureModel, effects: np.ndarray, dispersion: float) -> Sites:
    """From draws of the effects, by row. One far up would have an absurd curvature."""
    centre = effects.mean(axis=0)
    eta = model.shift + np.minimum(effects, centre + 2)
    curvatures = model.outcome.derivatives(eta, *model.extras(dispersion))[1].mean(axis=0)
    return Sites(centre, np.maximum(curvatures, LEAST_WEIGHT), _CAUTIONS[0])


def tuned_sites(model: MixtureModel, tuning: Tuning, states: list[State]) -> Sites:
    """Fitted to draws near the states, with the least caution that gets most steps accepted."""
    chains = [CountChain(model, tuning, state, lambda: None) for state in states]
    rng, draws = generator(*states[0].key, states[0].count, 1), []
    turns = sorted(np.resize(np.arange(len(chains)), _PILOT_STEPS))
    for chain in (chains[turn] for turn in turns):
        chain.step(chain.sites(), rng)
        draws.append(chain.effects)
    sites = sites_among(model, np.array(draws), float(np.median([s.sigma2 for s in states])))
    for caution in _CAUTIONS:
        sites = replace(sites, caution=caution)
        for chain in chains:
            chain.tuning = replace(tuning, sites=sites)
        if np.mean([chains[turn].step(sites, rng) for turn in turns]) > _ACCEPTANCE:
            break
    return sites
