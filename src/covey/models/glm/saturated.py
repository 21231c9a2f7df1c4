"""For separated data, where most rows are all but certain: HMC on a sample, corrected by a pass.

Several steps that are reversible for the sample's posterior make one proposal, which is accepted by
the ratio of the two densities (Liu 2001, "surrogate transitions"). So the move is exact.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from covey.backends.dispatch import cpu_likelihood
from covey.fixed_effects.model import Glm
from covey.models.glm.expansion import Expansion
from covey.models.glm.posterior import Posterior, Whitened
from covey.runtime.workers import Workers, slices
from covey.sampling.moves.hmc import Hmc, State
from covey.sampling.run import Start
from covey.sampling.target import Segment, Target, gather, log_uniform, nan_as_impossible

# A row is sampled with so many times its slope for a chance, but with at least the second.
_CHANCE, _LEAST_CHANCE = 100.0, 0.05
# The sample must be under this share of the rows, of a pass that has this many multiplications.
_MOST_SHARE, _LEAST_COST = 0.4, 4e4
_JUDGED_POINTS, _MOST_ROUNDS, _LEAST_ACCEPTANCE = 32, 3, 0.7
_STEPS, _BURN_IN = 3, 3


@dataclass(frozen=True)
class Screened:
    inner: Hmc
    approximation: Target
    efficiency: float = 0.6
    name = "hmc"

    def advance(
        self, target: Target, points: np.ndarray, iterations: int, rng: np.random.Generator
    ) -> Iterator[Segment]:
        state = State.at(self.approximation, points)
        weights = nan_as_impossible(target.log_density(points) - state.values)
        for _ in range(iterations):
            proposed, work = state, 0.0
            for _ in range(_STEPS):
                proposed, segment = self.inner.transition(self.approximation, proposed, rng)
                work += segment.passes * self.approximation.cost / target.cost
            new_weights = target.log_density(proposed.points) - proposed.values
            taken = new_weights - weights > log_uniform(rng, len(points))
            state, weights = state.where(taken, proposed), np.where(taken, new_weights, weights)
            yield Segment(state.points[None], float(taken.mean()), work + len(points))


def screened_start(
    posterior: Posterior,
    expansion: Expansion,
    warm_up: Callable[[Posterior], Start],
    rng: np.random.Generator,
    workers: Workers,
) -> Start | None:
    """None unless few rows matter. Each round samples them again, where the last one led."""
    model, slopes = expansion.model, expansion.curvatures
    if model.scale_priors or model.cut_prior or posterior.cost < _LEAST_COST:
        return None
    uniforms = np.random.default_rng(0).random(len(slopes))
    for _ in range(_MOST_ROUNDS):
        chances = np.clip(_CHANCE * slopes, _LEAST_CHANCE, 1)
        if chances.mean() > _MOST_SHARE:
            return None
        outcome = model.outcome[rows := np.flatnonzero(uniforms < chances)]
        packed = replace(outcome, weights=outcome.weighted(1 / chances[rows])).packed()
        sample = Whitened(cpu_likelihood(model.matrix[rows], packed, workers), posterior.laplace)
        inner = warm_up(approximation := posterior.with_likelihood(sample))
        if not isinstance(inner.move, Hmc):
            return None
        move = Screened(inner.move, approximation)
        tried = gather(move.advance(posterior, inner.points, _BURN_IN, rng))
        if tried.acceptance > _LEAST_ACCEPTANCE:
            start = Start(move, tried.draws[-1], lambda: warm_up(posterior))
            return start.advanced(posterior, _BURN_IN, rng)
        slopes = np.maximum(slopes, _slopes_at(model, posterior.parameters(inner.points), workers))
    return None


def _slopes_at(model: Glm, coefficients: np.ndarray, workers: Workers) -> np.ndarray:
    """Each row's root mean square."""

    def of_block(rows: slice) -> np.ndarray:
        outcome = model.outcome[rows]
        eta = model.matrix[rows].times(coefficients[:_JUDGED_POINTS].T)
        return np.sqrt(np.square(outcome.derivatives(eta.T + outcome.shift)[0]).mean(axis=0))

    return np.concatenate(list(workers.map(of_block, slices(len(model.matrix), 2**12))))
