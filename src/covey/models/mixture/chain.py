"""One chain, with h, the random intercepts and the coefficients integrated out."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from covey.compiled.kernels import padded
from covey.compiled.latents import draw_polya_gamma, draw_utilities
from covey.compiled.selection import MOVES, ProposalTable, proposal_loop
from covey.compiled.surrogate import Surrogate, surrogate_loop
from covey.models.mixture.factors import DenseFactor, Factor, LowRankFactor
from covey.models.mixture.marginal import Marginal
from covey.models.mixture.problem import Problem, Responses
from covey.models.mixture.sketch import Sketch
from covey.runtime.seeds import generator
from covey.runtime.workers import working

# A tally has a row for each move, then these, and counts attempts and acceptances.
CORRECTIONS, FAILURES = len(MOVES), len(MOVES) + 1
_PROBIT_SWEEPS = 6
# Now and then a move skips the surrogate, which might shun a place that the posterior favours.
_DIRECT_EVERY = 4


@dataclass(frozen=True)
class Tuning:
    """An iteration takes `steps` steps on the surrogate's knots; or exact ones, if it has none.

    With `model_knots` the model itself is of low rank. With `sketch_rates`, the surrogate is a
    `Sketch` whose skeleton interpolates at those rates. `sigma2` is a typical value.
    """

    table: ProposalTable
    surrogate_knots: np.ndarray
    sketch_rates: np.ndarray
    model_knots: np.ndarray
    steps: int
    sigma2: float

    @property
    def move(self) -> str:
        if len(self.sketch_rates):
            return "sketch"
        return "surrogate" if len(self.surrogate_knots) else "collapsed"


@dataclass(frozen=True)
class State:
    """`count` numbers the iterations. With `key` it seeds each, so a chain can stop anywhere."""

    theta: np.ndarray
    sigma2: float
    latent: np.ndarray
    key: tuple[int, ...]
    count: int = 0


def factorise(problem: Problem, tuning: Tuning, theta: np.ndarray, responses: Responses) -> Factor:
    if len(tuning.model_knots):
        return LowRankFactor(problem, theta, responses, tuning.model_knots)
    return DenseFactor(problem, theta, responses)


def surrogate_of(
    problem: Problem, knots: np.ndarray, responses: Responses, sigma2: float
) -> Surrogate:
    fixed = padded(np.vstack([problem.design.T * responses.roots / sigma2**0.5, responses.scaled]))
    features = np.vstack([np.zeros((len(knots), fixed.shape[1])), fixed])
    arrays = (
        padded(problem.points.T),
        padded(responses.roots),
        knots.copy(),
        padded(knots.T),
        features,
    )
    return Surrogate(
        *arrays, fixed @ fixed.T, problem.starts.copy(), problem.noise_given(sigma2), len(problem.y)
    )


def skeleton_of(
    problem: Problem, tuning: Tuning, cluster_variance: float, responses: Responses
) -> LowRankFactor:
    theta = np.append(tuning.sketch_rates, [1, cluster_variance])
    return LowRankFactor(problem, theta, responses, tuning.surrogate_knots)


class _Chain:
    def __init__(
        self, problem: Problem, tuning: Tuning, state: State, pulse: Callable[[], None]
    ) -> None:
        self.problem, self.tuning, self.pulse = problem, tuning, pulse
        self.sigma2, self.latent = state.sigma2, state.latent
        self.tally = np.zeros((FAILURES + 1, 2), dtype=np.int64)
        self._skeleton: LowRankFactor | None = None
        self._take(factorise(problem, tuning, state.theta, problem.responses(self.latent)))

    @property
    def theta(self) -> np.ndarray:
        return self.factor.theta

    def _marginal(self, factor: Factor) -> Marginal:
        return Marginal(self.problem, factor.gram(), factor.log_det, self.tuning.sigma2)

    def _take(self, factor: Factor) -> None:
        self.factor, self.marginal = factor, self._marginal(factor)

    def iterate(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """The draw: b, sigma2, theta, and then what h can be rebuilt from."""
        has_surrogate = len(self.tuning.surrogate_knots) > 0
        if has_surrogate:
            walk = self._sketch_walk if self.tuning.move == "sketch" else self._surrogate_walk
            theta, rise = walk(rng)
            if not np.array_equal(theta, self.theta):
                self._offer(theta, -rise, CORRECTIONS, rng)
        for _ in range(count % _DIRECT_EVERY == 0 if has_surrogate else self.tuning.steps):
            self._exact_step(rng)
            if not has_surrogate:
                self._update_the_rest(rng, 1)
        if has_surrogate:
            self._update_the_rest(rng, _PROBIT_SWEEPS)
        b, rest = self.marginal.draw_coefficients(self.sigma2, rng), self.latent
        if isinstance(self.factor, LowRankFactor):
            rest = self.factor.draw_knots(b, math.sqrt(self.sigma2), rng)
            rest = rest @ self.factor.features.whitening
        return np.concatenate([b, [self.sigma2], self.theta, rest])

    def _offer(
        self, theta: np.ndarray, log_ratio: float, row: int, rng: np.random.Generator
    ) -> None:
        self.pulse()
        factor = self.factor
        try:
            if isinstance(factor, LowRankFactor) and np.array_equal(theta[:-2], self.theta[:-2]):
                factor = factor.with_variances(theta)
            else:
                factor = factorise(self.problem, self.tuning, theta, factor.responses)
            marginal = self._marginal(factor)
            sigma2 = marginal.draw_sigma2(rng)
            log_ratio += marginal.log_weight(sigma2) - self.marginal.log_weight(self.sigma2)
        except np.linalg.LinAlgError:
            log_ratio = math.nan
        accepted = log_ratio > -rng.standard_exponential()
        self.tally[FAILURES if math.isnan(log_ratio) else row] += 1, accepted
        if accepted:
            self.factor, self.marginal, self.sigma2 = factor, marginal, sigma2

    def _surrogate_walk(self, rng: np.random.Generator) -> tuple[np.ndarray, float]:
        problem, tuning, theta, values = self.problem, self.tuning, self.theta.copy(), np.zeros(2)
        data = surrogate_of(problem, tuning.surrogate_knots, self.factor.responses, tuning.sigma2)
        surrogate_loop()(
            data, problem.prior, tuning.table, theta, tuning.steps, rng, values, self.tally
        )
        return theta, values[1] - values[0]

    def _sketch_walk(self, rng: np.random.Generator) -> tuple[np.ndarray, float]:
        problem, tuning, responses = self.problem, self.tuning, self.factor.responses
        if self._skeleton is None or problem.link == "logit":
            self._skeleton = skeleton_of(problem, tuning, self.theta[-1], responses)
        if problem.link == "probit":
            self._skeleton = self._skeleton.with_response(responses)
        skeleton = self._skeleton.with_variances(
            np.append(self._skeleton.theta[:-1], self.theta[-1])
        )
        sketch = Sketch(skeleton, tuning.model_knots, tuning.sigma2)
        return sketch.walk(self.theta, tuning.table, tuning.steps, rng, self.tally)

    def _exact_step(self, rng: np.random.Generator) -> None:
        theta, found = self.theta.copy(), np.zeros(2)
        proposal_loop()(self.problem.prior, self.tuning.table, theta, rng, found)
        if found[1] > -np.inf:
            self._offer(theta, found[1], int(found[0]), rng)

    def _update_the_rest(self, rng: np.random.Generator, probit_sweeps: int) -> None:
        problem = self.problem
        if problem.is_gaussian:
            # Redrawing alone could stick where a tight prior conflicts with the data.
            sigma2 = self.sigma2 * math.exp(rng.normal(0, 3 / len(problem.y) ** 0.5))
            change = self.marginal.log_density(sigma2) - self.marginal.log_density(self.sigma2)
            self.sigma2 = sigma2 if change > -rng.standard_exponential() else self.sigma2
        for _ in range(probit_sweeps if problem.link == "probit" else 1):
            if not problem.is_gaussian:
                self._update_latent(rng)
            if len(self.tuning.model_knots) and problem.has_clusters:
                self._step_cluster_variance(rng)

    def _step_cluster_variance(self, rng: np.random.Generator) -> None:
        """It moves little for each draw of the latent values, but at low rank it is cheap."""
        theta, (shape, rate) = self.theta.copy(), self.problem.prior.gammas[1]
        step = rng.normal(0, 1.2 * self.tuning.table.covariance[-1, -1] ** 0.5)
        theta[-1] *= math.exp(step)
        self._offer(
            theta, shape * step - rate * (theta[-1] - self.theta[-1]), MOVES.index("one"), rng
        )

    def _update_latent(self, rng: np.random.Generator) -> None:
        problem, factor = self.problem, self.factor
        b = self.marginal.draw_coefficients(1.0, rng)
        eta = problem.shift + factor.draw_predictor(b, factor.draw_knots(b, 1.0, rng), rng)
        self.latent = draw_latent(problem, eta, rng)
        responses = problem.responses(self.latent)
        if problem.link == "logit":
            self._take(factorise(problem, self.tuning, self.theta, responses))
        else:
            self._take(factor.with_response(responses))


def draw_latent(problem: Problem, eta: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Albert and Chib's (1993) utilities for the probit; Polya-Gamma precisions for the logit."""
    latent, eta = np.empty(len(eta)), np.nan_to_num(eta)
    if problem.link == "logit":
        draw_polya_gamma(problem.trials.copy(), eta, rng, latent)
    else:
        draw_utilities(problem.y.copy(), eta, rng, latent)
    return latent


def advance(
    problem: Problem,
    tuning: Tuning,
    state: State,
    iterations: int,
    pulse: Callable[[], None] | None = None,
) -> tuple[State, np.ndarray, np.ndarray]:
    """The new state, the draws and the tally. `pulse` is called often, and may raise to stop."""
    with working(1):
        chain, counts = (
            _Chain(problem, tuning, state, pulse or (lambda: None)),
            range(state.count, state.count + iterations),
        )
        draws = np.array([chain.iterate(count, generator(*state.key, count)) for count in counts])
    state = replace(
        state, theta=chain.theta, sigma2=chain.sigma2, latent=chain.latent, count=counts.stop
    )
    return state, draws, chain.tally
