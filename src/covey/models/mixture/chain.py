"""One chain, with h, the random intercepts and the coefficients integrated out."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg, special

from covey.compiled.kernels import padded
from covey.compiled.polya_gamma import draw_polya_gamma
from covey.compiled.selection import MOVES, ProposalTable, proposal_loop
from covey.compiled.surrogate import Surrogate, surrogate_loop
from covey.models.mixture.factors import DenseFactor, Factor, LowRankFactor
from covey.models.mixture.problem import Problem, Responses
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

    With `model_knots` the model itself is of low rank. `sigma2` is a typical value.
    """

    table: ProposalTable
    surrogate_knots: np.ndarray
    model_knots: np.ndarray
    steps: int
    sigma2: float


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


class Marginal:
    """The likelihood of theta and sigma2, and a proposal for sigma2 near its conditional."""

    def __init__(self, factor: Factor, typical_sigma2: float) -> None:
        self.factor, self._gram, self._noise = factor, factor.gram(), factor.problem.noise
        self._rows = len(factor.problem.y)
        # The conditional that sigma2 would have, if the coefficients' prior were scaled by it.
        conjugate = self._cholesky(typical_sigma2).diagonal()
        self._shape, self._scale = factor.problem.noise_given(typical_sigma2)
        self._scale += conjugate[-1] ** 2 / 2
        fit = -self._shape * math.log(self._scale) if self._noise[0] else -self._scale
        self.integrated = fit - 0.5 * factor.log_det - np.log(conjugate[:-1]).sum()

    def _cholesky(self, sigma2: float) -> np.ndarray:
        matrix = self._gram.copy()
        np.einsum("ii->i", matrix)[:-1] += sigma2
        return np.linalg.cholesky(matrix)

    def log_density(self, sigma2: float) -> float:
        """Of log sigma2, with its prior."""
        pivots = self._cholesky(sigma2).diagonal()
        power = (self._rows - len(pivots) + 1) / 2 + self._noise[0]
        fit = (self._noise[1] + pivots[-1] ** 2 / 2) / sigma2
        return (
            -0.5 * self.factor.log_det - np.log(pivots[:-1]).sum() - power * math.log(sigma2) - fit
        )

    def draw_sigma2(self, rng: np.random.Generator) -> float:
        return self._scale / rng.standard_gamma(self._shape) if self._noise[0] else 1.0

    def log_weight(self, sigma2: float) -> float:
        if not self._noise[0]:
            return self.integrated
        ratio = self._scale / sigma2
        return self.log_density(sigma2) - self._shape * math.log(ratio) + ratio

    def draw_coefficients(self, sigma2: float, rng: np.random.Generator) -> np.ndarray:
        lower = self._cholesky(sigma2)
        centre = lower[-1, :-1] + math.sqrt(sigma2) * rng.standard_normal(len(lower) - 1)
        return linalg.solve_triangular(
            lower[:-1, :-1], centre, trans=1, lower=True, check_finite=False
        )


class _Chain:
    def __init__(
        self, problem: Problem, tuning: Tuning, state: State, pulse: Callable[[], None]
    ) -> None:
        self.problem, self.tuning, self.pulse = problem, tuning, pulse
        self.sigma2, self.latent = state.sigma2, state.latent
        self.tally = np.zeros((FAILURES + 1, 2), dtype=np.int64)
        self.marginal = self._marginal(state.theta)

    @property
    def theta(self) -> np.ndarray:
        return self.marginal.factor.theta

    def _marginal(self, theta: np.ndarray) -> Marginal:
        factor = factorise(self.problem, self.tuning, theta, self.problem.responses(self.latent))
        return Marginal(factor, self.tuning.sigma2)

    def iterate(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """The draw: b, sigma2, theta, and then what h can be rebuilt from."""
        has_surrogate = len(self.tuning.surrogate_knots) > 0
        if has_surrogate:
            self._surrogate_steps(rng)
        for _ in range(count % _DIRECT_EVERY == 0 if has_surrogate else self.tuning.steps):
            self._exact_step(rng)
            if not has_surrogate:
                self._update_the_rest(rng)
        if has_surrogate:
            self._update_the_rest(rng)
        b = self.marginal.draw_coefficients(self.sigma2, rng)
        factor, rest = self.marginal.factor, self.latent
        if isinstance(factor, LowRankFactor):
            rest = factor.draw_knots(b, math.sqrt(self.sigma2), rng) @ factor.features.whitening
        return np.concatenate([b, [self.sigma2], self.theta, rest])

    def _offer(
        self, theta: np.ndarray, log_ratio: float, row: int, rng: np.random.Generator
    ) -> None:
        self.pulse()
        factor = self.marginal.factor
        try:
            if isinstance(factor, LowRankFactor) and np.array_equal(theta[:-2], self.theta[:-2]):
                marginal = Marginal(factor.with_variances(theta), self.tuning.sigma2)
            else:
                marginal = self._marginal(theta)
            sigma2 = marginal.draw_sigma2(rng)
            log_ratio += marginal.log_weight(sigma2) - self.marginal.log_weight(self.sigma2)
        except np.linalg.LinAlgError:
            log_ratio = math.nan
        accepted = log_ratio > -rng.standard_exponential()
        self.tally[FAILURES if math.isnan(log_ratio) else row] += 1, accepted
        if accepted:
            self.marginal, self.sigma2 = marginal, sigma2

    def _surrogate_steps(self, rng: np.random.Generator) -> None:
        problem, tuning, theta, values = self.problem, self.tuning, self.theta.copy(), np.zeros(2)
        data = surrogate_of(
            problem, tuning.surrogate_knots, self.marginal.factor.responses, tuning.sigma2
        )
        surrogate_loop()(
            data, problem.prior, tuning.table, theta, tuning.steps, rng, values, self.tally
        )
        if not np.array_equal(theta, self.theta):
            self._offer(theta, values[0] - values[1], CORRECTIONS, rng)

    def _exact_step(self, rng: np.random.Generator) -> None:
        theta, found = self.theta.copy(), np.zeros(2)
        proposal_loop()(self.problem.prior, self.tuning.table, theta, rng, found)
        if found[1] > -np.inf:
            self._offer(theta, found[1], int(found[0]), rng)

    def _update_the_rest(self, rng: np.random.Generator) -> None:
        if self.problem.is_gaussian:
            # Redrawing alone could stick where a tight prior conflicts with the data.
            sigma2 = self.sigma2 * math.exp(rng.normal(0, 3 / len(self.problem.y) ** 0.5))
            change = self.marginal.log_density(sigma2) - self.marginal.log_density(self.sigma2)
            self.sigma2 = sigma2 if change > -rng.standard_exponential() else self.sigma2
        sweeps = {"identity": 0, "logit": 1, "probit": _PROBIT_SWEEPS}[self.problem.link]
        for _ in range(sweeps):
            self._update_latent(rng)
            if len(self.tuning.model_knots) and self.problem.has_clusters:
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
        problem, factor = self.problem, self.marginal.factor
        b = self.marginal.draw_coefficients(1.0, rng)
        eta = problem.shift + factor.draw_predictor(b, factor.draw_knots(b, 1.0, rng), rng)
        self.latent = draw_latent(problem, eta, rng)
        if problem.link == "logit":
            self.marginal = self._marginal(self.theta)
        else:
            self.marginal = Marginal(factor.with_response(problem.responses(self.latent)), 1.0)


def draw_latent(problem: Problem, eta: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Albert and Chib's (1993) utilities for the probit; Polya-Gamma precisions for the logit."""
    if problem.link == "logit":
        latent = np.empty(len(eta))
        draw_polya_gamma(problem.trials.copy(), np.nan_to_num(eta), rng, latent)
        return latent
    signs = 2 * problem.y - 1
    return eta - signs * special.ndtri_exp(
        special.log_ndtr(signs * eta) - rng.standard_exponential(len(eta))
    )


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
