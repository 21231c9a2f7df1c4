"""The `thinning` move: step on a cheap surrogate, then correct exactly with a few random rows.

After Cornish et al. (2019), "Scalable Metropolis-Hastings for exact Bayesian inference with large
datasets". docs/thinning.md shows why it is exact.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from covey.compiled.rows import PackedRows
from covey.compiled.simd import WIDTH
from covey.compiled.thinning import thinning_loop
from covey.fixed_effects.model import Glm
from covey.linalg.design_matrix import DesignMatrix
from covey.models.glm.expansion import Expansion, Surrogate, expand, usual_radius
from covey.models.glm.posterior import Posterior
from covey.sampling.location_scale import LocationScale
from covey.sampling.moves.independence import Independence, efficiency_of
from covey.sampling.pilot import MOST_TAIL_EXCESS, PROBE_DISTANCE, probes
from covey.sampling.run import Start
from covey.sampling.target import Move, Segment, Target, gather, log_uniform
from covey.sampling.warmup import WarmUp

# In multiplications of the fused loop: looking at one random row, and making one proposal.
_ROW_COST = 2000
_PROPOSAL_COST = 3000
# If the surrogate's tails are too light, rows of leverage above these are kept exactly, in turn.
_LEVERAGE_LIMITS = (math.inf, 0.1, 0.0)
_BURN_IN = 4


@dataclass(frozen=True)
class Thinning:
    """`inner` must be reversible for `surrogate`, one iteration at a time."""

    inner: Move
    surrogate: Posterior
    matrix: DesignMatrix
    rows: PackedRows
    expansion: Expansion
    efficiency: float = 1.0
    name = "thinning"

    def advance(
        self, target: Target, points: np.ndarray, iterations: int, rng: np.random.Generator
    ) -> Iterator[Segment]:
        if isinstance(self.inner, Independence):
            weights = self.inner.weigh(self.surrogate, points)
            cost = self.surrogate.cost + _ROW_COST * self.rows_per_proposal
            for proposed, log_proposal in self.inner.batches(points, iterations, cost, rng):
                offered = self.surrogate.log_density(proposed) - log_proposal
                bars = offered - log_uniform(rng, len(offered))
                segment, weights = self._scan(points, weights, proposed, offered, bars, rng)
                points = segment.draws[-1]
                yield replace(segment, passes=segment.passes / target.cost)
            return
        zeros = np.zeros(len(points))
        for _ in range(iterations):
            stepped = gather(self.inner.advance(self.surrogate, points, 1, rng))
            bars = np.where((stepped.draws[0] != points).any(axis=1), np.inf, -np.inf)
            segment, _ = self._scan(points, zeros, stepped.draws[0], zeros, bars, rng)
            points, work = segment.draws[-1], segment.passes + stepped.passes * self.surrogate.cost
            yield replace(segment, passes=work / target.cost)

    @property
    def rows_per_proposal(self) -> float:
        size = (self.matrix.shape[1] + 1) ** 1.5 / self.surrogate.laplace.scale**2
        return float(2 * size * self.expansion.cumulative[-1])

    def _scan(
        self,
        points: np.ndarray,
        weights: np.ndarray,
        proposed: np.ndarray,
        offered: np.ndarray,
        bars: np.ndarray,
        rng: np.random.Generator,
    ) -> tuple[Segment, np.ndarray]:
        """The segment, with its work in multiplications for `passes`, and the last weights."""
        laplace, expansion, rows = self.surrogate.laplace, self.expansion, self.rows
        matrix, everything = self.matrix, np.concatenate([points, proposed])
        all_weights = np.concatenate([weights, offered])
        z, precisions = self.surrogate.z_and_precision(everything)
        lengths = np.sqrt(np.einsum("ij,ij->i", z, z))
        sizes = np.where(lengths <= expansion.radius, precisions * lengths * lengths**2, np.inf)
        held = np.empty((len(proposed) // len(points), len(points)), dtype=np.int64)
        row_counts = np.zeros(2, dtype=np.int64)
        centre, changes = map(matrix.for_loops, (laplace.centre, z @ laplace.basis.T))
        design, response = (matrix.dense, matrix.codes, matrix.values), (rows.first, rows.second)
        thinning_loop(rows.likelihood)(
            (design, centre, rows.shift, *response, expansion.curvatures, expansion.cumulative),
            (changes, precisions, sizes, all_weights, np.concatenate([weights, bars])),
            rng,
            held,
            row_counts,
            np.zeros(3 * WIDTH),
        )
        if row_counts[1]:
            raise RuntimeError(
                f"Row {row_counts[1] - 1} broke its bound in the thinning move, so the "
                "draws would not be exact. Please report this, and use move='hmc' meanwhile."
            )
        acceptance = float(np.mean(held.ravel() == np.arange(len(points), len(everything))))
        work = row_counts[0] * _ROW_COST + len(proposed) * (self.surrogate.cost + _PROPOSAL_COST)
        return Segment(everything.take(held, axis=0), acceptance, work), all_weights[held[-1]]


def may_pay(model: Glm) -> bool:
    """With fewer rows than this, nearly all of them would be heavy."""
    rows, width = model.matrix.shape
    return bool(model.outcome.family.third_derivative_bound) and rows > max(5 * width**2, 500)


def tuned_thinning(
    model: Glm, posterior: Posterior, warm_up: WarmUp, fallback: Callable[[], Start] | None
) -> Start:
    """Given a `fallback`, that is taken instead wherever it promises to be quicker."""
    laplace, workers, width = posterior.laplace, warm_up.workers, model.matrix.shape[1]
    radius, limits = usual_radius(width), list(_LEVERAGE_LIMITS)
    while True:
        expansion = expand(model, laplace, radius, limits[0], workers)
        if fallback and 2 * len(expansion.heavy) > len(model.matrix):
            return fallback()
        surrogate = posterior.with_likelihood(Surrogate(model, laplace, expansion, workers))
        shape = _shape_of(surrogate, expansion)
        if limits[0] and not _has_the_tails(posterior, surrogate, shape, expansion):
            limits.pop(0)
            continue
        inner = replace(warm_up, target=surrogate).near_mode(shape, "auto")
        farthest = np.linalg.norm(surrogate.z_and_precision(inner.points)[0], axis=1).max()
        if isinstance(inner.move, Independence) or 1.2 * farthest < radius:
            break
        radius = 1.7 * farthest

    move = Thinning(inner.move, surrogate, model.matrix, model.rows, expansion)
    return _burnt_in(move, inner, posterior, warm_up.rng, fallback)


def _burnt_in(
    move: Thinning,
    inner: Start,
    posterior: Posterior,
    rng: np.random.Generator,
    fallback: Callable[[], Start] | None,
) -> Start:
    """The burn-in is also the trial of whether thinning pays."""
    move = replace(move, inner=inner.move)
    segment = gather(move.advance(posterior, inner.points, _BURN_IN, rng))
    efficiency = min(efficiency_of(segment.acceptance), inner.move.efficiency)
    passes = segment.passes / (_BURN_IN * len(inner.points))
    full_pass_efficiency = 0.7 if isinstance(inner.move, Independence) else 0.07
    if fallback and (efficiency < 0.05 or passes / efficiency > 1 / full_pass_efficiency):
        return fallback()
    if efficiency < 0.6:
        segment = gather(
            move.advance(posterior, segment.draws[-1], math.ceil(_BURN_IN / efficiency), rng)
        )
    sturdier = inner.fallback
    then = (lambda: _burnt_in(move, sturdier(), posterior, rng, fallback)) if sturdier else fallback
    return Start(replace(move, efficiency=efficiency), segment.draws[-1], then)


def _shape_of(surrogate: Posterior, expansion: Expansion) -> LocationScale:
    """The expansion is a more exact last step of the mode search, if no heavy rows bend it."""
    laplace, shape = surrogate.laplace, LocationScale.standard(surrogate.dimension)
    if len(expansion.heavy):
        return shape
    width = len(laplace.centre)
    precision = expansion.curvature / laplace.scale**2 + np.diag(laplace.prior_precision)
    root = shape.root[:width, :width] = np.linalg.inv(np.linalg.cholesky(precision)).T
    shape.centre[:width] = (
        root @ root.T @ (expansion.slope / laplace.scale**2 + laplace.prior_slope)
    )
    return shape


def _has_the_tails(
    posterior: Posterior, surrogate: Posterior, shape: LocationScale, expansion: Expansion
) -> bool:
    """Particles go only where the surrogate takes them, so it must not fall away much faster."""
    if expansion.total_bound * PROBE_DISTANCE**3 < MOST_TAIL_EXCESS:
        return True
    points = probes(shape, posterior.directions)
    excess = posterior.log_density(points) - surrogate.log_density(points)
    return not (excess[1:] - excess[0] > MOST_TAIL_EXCESS).any()
