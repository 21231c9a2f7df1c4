"""A linear model's variances with the effects integrated out, which takes no pass over the rows.

Its sites are its likelihood, so z is exactly standard normal, whatever the variances.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from covey.models.glm.mixed.block import Block
from covey.models.glm.mixed.climbing import Summit
from covey.models.glm.mixed.model import MixedGlm
from covey.models.glm.mixed.tuning import GROUPS
from covey.runtime.workers import slices
from covey.sampling.diagnostics import groups_of
from covey.sampling.location_scale import LocationScale, Student
from covey.sampling.mixture import Mixture
from covey.sampling.moves.independence import Independence, Proposal
from covey.sampling.pilot import efficiency_of_weights
from covey.sampling.run import Start
from covey.sampling.target import Segment, gather, nan_as_impossible

FREEDOM, _PILOT, _MOST_PILOTS, _PARTS = 5.0, 512, 3, 4
_GOOD_EFFICIENCY, _LEAST_EFFICIENCY = 0.45, 0.12
# Past this, rounding would show in the difference between the GLM's squares and the effects' share.
_MOST_SQUARES = 1e8
_VALUES_PER_BATCH = 2**18


class Marginal:
    """Its points are a block's, less their z, and on the positive side of any fold.

    If there are other blocks, it takes one point for each of the particles that it was given.
    """

    def __init__(self, block: Block) -> None:
        self.block, model = block, block.model
        self.dimension, self.cost = block.dimension - block.whitening.size, block.whitening.cost
        others = block.whitening.others
        effects = np.zeros((len(block.pulls) if len(others) else 1, model.size))
        effects[:, others] = block.particles.effects[: len(effects), others]
        self.fit = model.likelihood.values(model.coefficients(effects))

    def log_density(self, tails: np.ndarray) -> np.ndarray:
        block, scale, none = self.block, self.block.model.glm.scale, np.empty((len(tails), 0))
        assert scale is not None
        matrices, _, rest = block.variances_at(tails)
        values = block.whitening.place(matrices.precisions, block.pulls, none, none)[:, 1] + rest
        sigma = scale.prior.scale(tails[:, -1])
        values += (
            self.fit / sigma**2 + scale.normaliser(sigma) + scale.prior.log_density(tails[:, -1])
        )
        return np.where(block.is_mirrored(tails), -np.inf, values)

    def with_gradient(self, tails: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        points = np.pad(tails, ((0, 0), (self.block.whitening.size, 0)))
        return self.log_density(tails), self.block.with_gradient(points)[1][:, -self.dimension :]

    def parameters(self, tails: np.ndarray) -> np.ndarray:
        return tails


@dataclass(frozen=True)
class MarginalMove:
    """An iteration is some `repeats` of the variances' move, and then fresh effects."""

    marginal: Marginal
    inner: Independence
    repeats: int
    efficiency = 0.75
    name = "independence"

    def advance(
        self, target: object, points: np.ndarray, iterations: int, rng: np.random.Generator
    ) -> Iterator[Segment]:
        model = self.marginal.block.model
        block = self.marginal.block.given(model.population_of(points))
        tails = block.tails()
        for batch in slices(iterations, max(1, _VALUES_PER_BATCH // points.size)):
            steps = (batch.stop - batch.start) * self.repeats
            moved = gather(self.inner.advance(self.marginal, tails, steps, rng))
            kept, tails = moved.draws[self.repeats - 1 :: self.repeats], moved.draws[-1]
            placed = rng.standard_normal((kept[..., 0].size, block.dimension))
            placed[:, block.whitening.size :] = kept.reshape(len(placed), -1)
            draws = block.parameters(placed).reshape(len(kept), *points.shape)
            yield Segment(draws, moved.acceptance, moved.passes)


def has_marginal(model: MixedGlm, summit: Summit) -> bool:
    if not model.outcome.family.is_linear or model.glm.prior.shaped:
        return False
    squares = -model.likelihood.values(model.coefficients(np.zeros((1, model.size))))[0]
    return squares < _MOST_SQUARES * np.exp(model.arguments(summit.population.axes[:1])[0, 0])


def marginal_start(
    block: Block, summits: Sequence[Summit], particles: int, rng: np.random.Generator
) -> Start | None:
    """For a lone block, if a proposal fits its variances well enough."""
    marginal = Marginal(block := block.given(summits[0].population))
    guesses = [summit.shapes([block])[0] for summit in summits]
    proposal, points, weights = _fitted_proposal(marginal, guesses, rng)
    if not (efficiency := efficiency_of_weights(weights)) > _LEAST_EFFICIENCY:
        return None
    ranked = np.argsort(-(weights + rng.gumbel(size=len(weights))))
    tails = points[ranked[groups_of(particles, GROUPS)]]
    move = MarginalMove(marginal, Independence(proposal, 0.5), round(2.2 / efficiency))
    tails = gather(move.inner.advance(marginal, tails, 3 * move.repeats, rng)).draws[-1]
    return Start(move, block.parameters(np.pad(tails, ((0, 0), (block.whitening.size, 0)))))


def _fitted_proposal(
    marginal: Marginal, guesses: list[LocationScale], rng: np.random.Generator
) -> tuple[Proposal, np.ndarray, np.ndarray]:
    """With a pilot's points and log weights. Each is fitted to the last one's weighted points.

    It is a Student t; or a mixture, for several modes or where that fits poorly.
    """
    count, shape = _PILOT + 64 * marginal.dimension, guesses[0]
    modes = Mixture.even([replace(own, root=1.1 * own.root) for own in guesses])
    proposal, mixture = cast(Proposal, modes), modes if guesses[1:] else None
    for number in range(_MOST_PILOTS + 1):
        points, weights = proposal.draw(count * (1 + bool(mixture)), rng)
        weights = nan_as_impossible(marginal.log_density(points) - weights)
        is_poor = efficiency_of_weights(weights) < (_GOOD_EFFICIENCY if number else 2)
        if number == _MOST_PILOTS or not is_poor:
            break
        # Capped, so that one point cannot take all the weight.
        shares = np.exp(weights - weights.max())
        ends = np.cumsum(np.minimum(shares, np.sort(shares)[-8]) + 1e-300)
        chosen = points[np.searchsorted(ends, (np.arange(count) + 0.5) * ends[-1] / count)]
        shape = shape.fitted(chosen, 0.02 * count)
        proposal = Student(replace(shape, root=0.93 * shape.root), FREEDOM)
        if number or mixture:
            mixture = (mixture or Mixture.even([shape])).fitted(chosen, _PARTS, rng)
            wide = modes if guesses[1:] else Mixture.even([replace(shape, root=1.3 * shape.root)])
            proposal = mixture.blended(wide, 0.25)
    return proposal, points, weights
