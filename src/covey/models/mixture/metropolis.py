"""Metropolis steps in theta given Gaussian responses, sigma2 and any held coefficients."""

import math
from collections.abc import Callable
from typing import cast

import numpy as np

from covey.compiled.kernels import padded
from covey.compiled.spike_slab import MOVES, propose_into, widened
from covey.compiled.surrogate import Surrogate, surrogate_steps
from covey.gp.certified import PivotedFactor, exact_factor, rough_factor
from covey.gp.cholesky import Factor, LowRankFactor, Predictor, Responses
from covey.gp.held import STEPS_PER_VALUE
from covey.models.mixture.bracket import Bracket
from covey.models.mixture.marginal import Marginal
from covey.models.mixture.model import MixtureModel
from covey.models.mixture.sketch import Sketch
from covey.models.mixture.state import Tuning

# Acceptance counts have a row for each move, then these, of attempts and acceptances.
CORRECTIONS, FAILURES, UNDER_SITES = range(len(MOVES), len(MOVES) + 3)
_SIGMA2_STEPS = 6
# Past so many rows, a direct step must first pass a test on a factor of this rank.
_SCREENED_ROWS, _SCREEN_RANK = 1500, 100


def no_counts() -> np.ndarray:
    return np.zeros((UNDER_SITES + 1, 2), dtype=np.int64)


def is_often_refused(acceptance_counts: np.ndarray) -> bool:
    """Whether the surrogate led chains to places where the exact likelihood would not follow."""
    tried, accepted = acceptance_counts[CORRECTIONS]
    return bool(accepted < 0.6 * tried)


def factorise(
    model: MixtureModel, tuning: Tuning, theta: np.ndarray, responses: Responses
) -> Factor:
    if len(tuning.model_knots):
        return LowRankFactor(model, theta, responses, tuning.model_knots, lean=model.is_linear)
    if model.rough_rank:
        return rough_factor(model, theta, responses, model.rough_rank)
    return exact_factor(model, theta, responses)


def marginal_of(
    model: MixtureModel, tuning: Tuning, factor: Factor, held: np.ndarray | None = None
) -> Marginal:
    return Marginal(model, factor.theta, factor.gram(), factor.log_det, tuning.sigma2, held)


def surrogate_of(
    model: MixtureModel, knots: np.ndarray, responses: Responses, sigma2: float, held: float = 0.0
) -> Surrogate:
    """`responses` are less the part of any held coefficients. `held` is of lambda_id."""
    design = model.design[:, : model.normal_width]
    fixed = padded(np.vstack([design.T * responses.roots / sigma2**0.5, responses.scaled]))
    features = np.vstack([np.zeros((len(knots), fixed.shape[1])), fixed])
    arrays = padded(model.points.T), padded(responses.roots), knots.copy(), padded(knots.T)
    gram, starts, noise = fixed @ fixed.T, model.starts.copy(), model.noise_given(sigma2)
    return Surrogate(*arrays, features, gram, starts, noise, model.count, held, model.widening)


def sketch_knots(tuning: Tuning) -> np.ndarray:
    """An exact model has none of its own, so the better half of the skeleton serves."""
    skeleton = tuning.surrogate_knots
    return tuning.model_knots if len(tuning.model_knots) else skeleton[: len(skeleton) // 2]


def skeleton_of(
    model: MixtureModel, tuning: Tuning, cluster_variance: float, responses: Responses
) -> LowRankFactor:
    theta = np.append(tuning.sketch_rates, [1, cluster_variance])
    return LowRankFactor(model, theta, responses, tuning.surrogate_knots, lean=True)


class CollapsedMetropolis:
    """At low rank lambda_id has cheap steps of its own, so the other moves hold it.

    They redraw sigma2 with theta, unless it `holds_sigma2`: a tight prior would refuse the redraws.
    """

    def __init__(
        self,
        model: MixtureModel,
        tuning: Tuning,
        factor: Factor,
        sigma2: float,
        held: np.ndarray,
        acceptance_counts: np.ndarray,
        check_stop: Callable[[], None],
    ) -> None:
        self.model, self.tuning, self.sigma2 = model, tuning, sigma2
        self.held, self.holds_sigma2 = held, False
        self._counts, self._check_stop = acceptance_counts, check_stop
        self._skeleton: LowRankFactor | None = None
        self.take(factor)

    @property
    def theta(self) -> np.ndarray:
        return self.factor.theta

    def take(self, factor: Factor) -> None:
        self.factor, self.marginal = factor, marginal_of(self.model, self.tuning, factor, self.held)

    def follow(self, theta: np.ndarray, responses: Responses) -> None:
        """Go to this theta and these responses, redoing no more than has changed."""
        self._check_stop()
        factor = self.factor
        if np.array_equal(responses.roots, factor.responses.roots):
            if np.array_equal(theta, self.theta):
                return self.take(factor.with_response(responses))
            if knots := self._with_same_knots(theta):
                return self.take(knots.with_response(responses).with_variances(theta))
        else:
            self._skeleton = None
            if isinstance(factor, PivotedFactor) and np.array_equal(theta, self.theta):
                return self.take(factor.with_weights(responses))
        return self.take(factorise(self.model, self.tuning, theta, responses))

    def draw_predictor(self, rng: np.random.Generator) -> Predictor:
        """For a sigma2 of 1."""
        b = self.marginal.draw_coefficients(1.0, rng)
        return self.factor.draw_predictor(b, rng)

    def surrogate_steps(self, rng: np.random.Generator) -> None:
        """Many reversible steps on the surrogate, which one exact evaluation accepts or refuses."""
        theta, held = self._movable()
        walk = self._sketch_walk if self.tuning.move == "sketch" else self._knots_walk
        rise = walk(theta, held, rng)
        theta[-1] += held
        if not np.array_equal(theta, self.theta):
            self._offer(theta, -rise, CORRECTIONS, rng)

    def rescaling_steps(self, utilities: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """As `surrogate_steps`, but a probit's utilities keep in scale with the noise of a rough h.

        As they are, they would say how much noise there is, which their signs cannot.
        """
        model, theta = self.model, self.theta.copy()
        before = widened(model.widening, theta) ** 0.5
        rise = self._knots_walk(theta, 0.0, rng, model.responses(utilities / before))
        if np.array_equal(theta, self.theta):
            return utilities
        growth = widened(model.widening, theta) ** 0.5 / before
        grown, log_ratio = utilities * growth, len(utilities) * math.log(growth) - rise
        accepted = self._offer(theta, log_ratio, CORRECTIONS, rng, model.responses(grown))
        return grown if accepted else utilities

    def exact_step(self, rng: np.random.Generator) -> None:
        (theta, held), found = self._movable(), np.zeros(2)
        propose_into(self.model.prior, self.tuning.table, theta, rng, found)
        theta[-1] += held
        if found[1] == -np.inf:
            return
        if len(self.model.points) > _SCREENED_ROWS and self._is_certified:
            # Most proposals are refused here, before their kernels' ranks need be known.
            rise = self._screened(theta) - self._screened(self.theta)
            if not found[1] + rise > -rng.standard_exponential():
                self._counts[int(found[0]), 0] += 1
                return
            found[1] = -rise
        self._offer(theta, found[1], int(found[0]), rng)

    def step_cluster_variance(self, rng: np.random.Generator) -> None:
        theta, (shape, rate) = self.theta.copy(), self.model.prior.gammas[1]
        # Given latent values, it is known more closely than its posterior's spread says.
        size = 2.2 if self.model.is_linear else 1.2
        step = rng.normal(0, size * self.tuning.table.covariance[-1, -1] ** 0.5)
        theta[-1] *= math.exp(step)
        log_ratio = shape * step - rate * (theta[-1] - self.theta[-1])
        self._offer(theta, log_ratio, MOVES.index("one"), rng)

    def step_sigma2(self, rng: np.random.Generator) -> None:
        """Redrawing alone could stick where a tight prior conflicts with the data."""
        sizes = [3 / self.model.count**0.5]
        if self.model.sigma_prior:  # Against a bound, the posterior is narrower than either.
            shares = np.exp(-7 * rng.random(_SIGMA2_STEPS) ** 3)
            sizes = list(np.resize(self.model.sigma2_steps, _SIGMA2_STEPS) * shares)
        now = self._bracket(self.factor, self.marginal, self.sigma2)
        for size in sizes:
            new = self._bracket(
                self.factor, self.marginal, self.sigma2 * math.exp(rng.normal(0, size))
            )
            if new.exceeds(now, -rng.standard_exponential()):
                self.sigma2, now = new.sigma2, new

    def step_held(self, rng: np.random.Generator) -> None:
        """Reversible steps for any held coefficients, with the others and h integrated out."""
        if count := len(self.held):
            likelihood = self.marginal.held_likelihood(self.sigma2)
            self.held = self.model.held.walk(*likelihood, self.held, STEPS_PER_VALUE * count, rng)
            self.take(self.factor)

    @property
    def _is_certified(self) -> bool:
        return not (len(self.tuning.model_knots) or self.model.rough_rank)

    def _bracket(self, factor: Factor, marginal: Marginal, sigma2: float) -> Bracket:
        def marginal_at(finer: Factor) -> Marginal:
            self._check_stop()
            return marginal_of(self.model, self.tuning, finer, self.held)

        return Bracket(factor, marginal, sigma2, marginal_at if self._is_certified else None)

    def _screened(self, theta: np.ndarray) -> float:
        try:
            factor = rough_factor(self.model, theta, self.factor.responses, _SCREEN_RANK)
            marginal = marginal_of(self.model, self.tuning, factor, self.held)
            return marginal.log_density(self.sigma2) if self.holds_sigma2 else marginal.integrated
        except np.linalg.LinAlgError:
            return -math.inf

    def _with_same_knots(self, theta: np.ndarray) -> LowRankFactor | None:
        """The factor, if it is a low-rank model's and has these rates."""
        is_same = len(self.tuning.model_knots) and np.array_equal(theta[:-2], self.theta[:-2])
        return cast(LowRankFactor, self.factor) if is_same else None

    def _movable(self) -> tuple[np.ndarray, float]:
        """A copy of theta, with a 0 for a lambda_id that is held; and that, or 0."""
        held = self.theta[-1] if len(self.tuning.model_knots) else 0.0
        return np.append(self.theta[:-1], self.theta[-1] - held), held

    def _offer(
        self,
        theta: np.ndarray,
        log_ratio: float,
        row: int,
        rng: np.random.Generator,
        responses: Responses | None = None,
    ) -> bool:
        self._check_stop()
        accepted = False
        try:
            if knots := self._with_same_knots(theta):
                factor: Factor = knots.with_variances(theta)
            else:
                factor = factorise(
                    self.model, self.tuning, theta, responses or self.factor.responses
                )
            marginal, sigma2 = marginal_of(self.model, self.tuning, factor, self.held), self.sigma2
            if not self.holds_sigma2:
                sigma2 = marginal.draw_sigma2(rng)
                log_ratio += self.marginal.log_proposal(self.sigma2) - marginal.log_proposal(sigma2)
            new, now = (
                self._bracket(factor, marginal, sigma2),
                self._bracket(self.factor, self.marginal, self.sigma2),
            )
            accepted = new.exceeds(now, -rng.standard_exponential() - log_ratio)
            log_ratio += new.value
        except np.linalg.LinAlgError:
            log_ratio = math.nan
        self._counts[FAILURES if math.isnan(log_ratio) else row] += 1, accepted
        if accepted:
            self.factor, self.marginal, self.sigma2 = factor, marginal, sigma2
        return accepted

    def _knots_walk(
        self,
        theta: np.ndarray,
        held: float,
        rng: np.random.Generator,
        unscaled: Responses | None = None,
    ) -> float:
        model, tuning, values = self.model, self.tuning, np.zeros(2)
        knots, responses = (
            tuning.surrogate_knots,
            model.less_held(unscaled or self.factor.responses, self.held),
        )
        if self.holds_sigma2:
            responses = Responses(responses.roots, responses.scaled / self.sigma2**0.5)
            data = surrogate_of(model, knots, responses, self.sigma2, held)
            data = data._replace(noise=np.zeros(2))
        else:
            data = surrogate_of(model, knots, responses, tuning.sigma2, held)
            data = data._replace(rescales=unscaled is not None)
        surrogate_steps(
            data, model.prior, tuning.table, theta, tuning.steps, rng, values, self._counts
        )
        return values[1] - values[0]

    def _sketch_walk(self, theta: np.ndarray, held: float, rng: np.random.Generator) -> float:
        tuning, responses, skeleton = self.tuning, self.factor.responses, self._skeleton
        if skeleton is None:
            skeleton = skeleton_of(self.model, tuning, held, responses)
        if skeleton.responses is not responses:
            skeleton = skeleton.with_response(responses)
        self._skeleton = skeleton.with_variances(np.append(skeleton.theta[:-1], held))
        given = self.held, self.sigma2 if self.holds_sigma2 else None
        sketch = Sketch(self.model, self._skeleton, sketch_knots(tuning), tuning.sigma2, *given)
        return sketch.walk(theta, tuning.table, tuning.steps, rng, self._counts)
