"""The `thinning` move: a surrogate, corrected exactly by the remainders of a few random rows.

After Zhang and De Sa (2019), "Poisson-minibatching for Gibbs sampling with convergence rate
guarantees", with the control variates of Cornish et al. (2019), "Scalable Metropolis-Hastings for
exact Bayesian inference with large datasets". docs/thinning.md shows why it is exact.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from covey.backends.cpu import pack
from covey.backends.dispatch import Likelihood
from covey.compiled.likelihood import TILE_ROWS
from covey.compiled.simd import WIDTH, aligned_zeros, padded_order
from covey.compiled.thinning import MARGIN, thinning_loop
from covey.fixed_effects.model import Glm
from covey.models.glm.expansion import Expansion, surrogate_of
from covey.models.glm.posterior import Warped
from covey.runtime.workers import Workers, slices
from covey.sampling.moves.independence import Independence, scan
from covey.sampling.moves.random_walk import RandomWalk
from covey.sampling.run import Start
from covey.sampling.target import Move, Segment, Target, gather, nan_as_impossible

# In multiplications of the fused loop: what a visit adds to a row's cost, and to a proposal's.
_VISIT_COST, _PROPOSAL_COST = 20, 2500
# A row that would be visited more often than this is cheaper to keep exactly.
_MOST_VISITS_OF_A_ROW = 0.6
# The proposals that a particle is offered for one draw of its rows.
_STEPS = 16
# Rates are raised until the variance of a log product is under about |z|^6 over this: the first,
# plus the second over p^2. The noise then costs few refusals, and hardly ties a block's particles.
_QUIET = 300.0, 10_000.0
# Blocks of particles are corrected together, up to this many cells of their visited rows.
_CELLS_PER_TASK = 2**16
_BURN_IN = 2
# Proposals are tuned to the surrogate in a region so many times as wide.
_AROUND = 1.2
# Bounds in several directions at once are at least about this many times as loose.
_JOINT_SLACK = 3.0
# In sds, how far an extra's rates hold. Its curvatures come of differences, which err a little.
_EXTRA_REACH, _DIFFERENCES_MARGIN = 3.9, 1.01


@dataclass(frozen=True)
class Region:
    """Where z is within the `radius`, and each of any extras within its reach of the `mode`'s."""

    radius: float
    mode: np.ndarray = field(default_factory=lambda: np.zeros(0))
    reaches: np.ndarray = field(default_factory=lambda: np.zeros(0))

    def holds(self, arguments: np.ndarray, times: float = 1.0) -> np.ndarray:
        z, extras = np.split(arguments, [arguments.shape[1] - len(self.mode)], axis=1)
        is_near = np.einsum("ij,ij->i", z, z) <= (times * self.radius) ** 2
        return is_near & (np.abs(extras - self.mode) <= times * self.reaches).all(axis=1)


@dataclass(frozen=True)
class Rates:
    """They bound each light row's remainder within a `region`, and up to a `precision`.

    `cumulative` is their running total.
    """

    region: Region
    precision: float
    heavy: np.ndarray
    cumulative: np.ndarray

    @classmethod
    def of(
        cls, expansion: Expansion, region: Region, precision: float, workers: Workers
    ) -> "Rates":
        model, rates, radius = expansion.model, np.empty(len(expansion.eta)), region.radius

        def fill(block: slice) -> None:
            outcome, reach = model.outcome[block], radius * expansion.norms[block]
            family, eta = outcome.family, expansion.eta[block]
            if len(region.mode):
                places = outcome.packed().extra_places
                extras = ([own[at] for at in places] for own in (region.mode, region.reaches))
                third = _DIFFERENCES_MARGIN * family.joint_derivative_bound(
                    outcome, eta, reach, *extras
                )
            else:
                curvatures = expansion.curvatures[block] / outcome.weighted(np.ones(1))
                third = (
                    family.third_derivative_bound(outcome, eta, curvatures, reach)
                    * reach**2
                    * reach
                )
            bounds = outcome.weighted(third) / 6 + reach * np.abs(expansion.tilts[block])
            rates[block] = MARGIN * precision * bounds

        list(workers.map(fill, slices(len(rates), 2**16)))
        total = rates.sum(where=2 * rates < _MOST_VISITS_OF_A_ROW) / radius**3
        total /= _JOINT_SLACK**2 if len(region.mode) else 1
        rates *= max((_QUIET[0] + _QUIET[1] / model.matrix.width**2) * total / radius**3, 1)
        heavy = np.flatnonzero(~(2 * rates < _MOST_VISITS_OF_A_ROW))
        rates[heavy] = 0
        return cls(region, precision, heavy, np.cumsum(rates, out=rates))

    @property
    def visits(self) -> float:
        return 2 * float(self.cumulative[-1])

    def at(self, rows: np.ndarray) -> np.ndarray:
        return self.cumulative[rows] - np.where(rows > 0, self.cumulative[rows - 1], 0)

    def visited(self, rng: np.random.Generator) -> np.ndarray:
        """Each row, a Poisson number of times with twice its rate for a mean."""
        positions = np.sort(rng.random(rng.poisson(self.visits))) * self.cumulative[-1]
        return np.searchsorted(self.cumulative, positions, side="right")


class _Nearby:
    """A likelihood in and just around a region, and the exact one beyond."""

    name = "cpu"

    def __init__(self, near: Likelihood, exact: Likelihood, region: Region) -> None:
        self._near, self._exact, self._region, self.cost = near, exact, region, near.cost

    def values(self, z: np.ndarray) -> np.ndarray:
        values = self._near.values(z)
        if (far := ~self._region.holds(z, _AROUND)).any():
            values[far] = self._exact.values(z[far])
        return values

    def values_and_gradients(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values, gradients = self._near.values_and_gradients(z)
        if (far := ~self._region.holds(z, _AROUND)).any():
            values[far], gradients[far] = self._exact.values_and_gradients(z[far])
        return values, gradients


class Thinned:
    """A posterior, given a fresh draw of its rows. `approximation` is for tuning and proposing."""

    def __init__(self, exact: Warped, expansion: Expansion, rates: Rates, workers: Workers) -> None:
        if len(rates.region.mode):
            expansion = expansion.with_extras(rates.region.reaches, workers)
        reaches = _AROUND * rates.region.reaches
        self._exact, self._expansion, self._rates, self._workers = exact, expansion, rates, workers
        self._surrogate = surrogate_of(expansion, rates.heavy, None, reaches, workers)
        self.cost = cost_of(expansion.model, rates)
        # An even sample of the light rows, each standing for those about it.
        rng, step = np.random.default_rng(0), 1.0
        positions = np.arange(rng.random() * step, rates.cumulative[-1], step)
        light = np.searchsorted(rates.cumulative, positions, side="right")
        times = np.append(np.ones(len(rates.heavy)), step / rates.at(light))
        near = surrogate_of(expansion, np.append(rates.heavy, light), times, reaches, workers)
        nearby = _Nearby(near, exact.likelihood, rates.region)
        self.approximation = exact.with_likelihood(nearby)

    def log_densities(self, points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Of (steps, particles, dimension). Each particle draws its rows at its first point."""
        expansion, rates, (steps, count, dimension) = self._expansion, self._rates, points.shape
        z, precisions, rest = self._exact.parts(points.reshape(-1, dimension))
        is_far = ~(rates.region.holds(z) & (precisions <= rates.precision))
        laplace, width = expansion.laplace, expansion.model.matrix.width
        values, changes = self._surrogate.values(z), z[:, :width] @ laplace.basis.T
        changes = np.hstack([changes, z[:, width:]]) if len(laplace.extras) else changes
        if is_far.any():
            values[is_far] = self._exact.likelihood.values(z[is_far])
            changes[is_far] = np.append(np.zeros(width), laplace.extras)
        values = (values * precisions + rest).reshape(steps, count)
        # By block of particles, step and lane.
        lanes = padded_order(count).reshape(-1, 1, WIDTH)
        blocks = len(lanes)
        order = lanes + count * np.arange(steps)[:, None]
        precisions = np.where(is_far, 0, precisions)[order]
        visited = [rates.visited(rng) for _ in range(blocks)]
        uniforms = [rng.random((len(rows), WIDTH)) for rows in visited]

        def correction(part: slice) -> np.ndarray:
            own = pack(changes, order[part].ravel(), expansion.model.matrix)
            return self._log_products(visited[part], uniforms[part], own, precisions[part])

        size = max(1, int(_CELLS_PER_TASK / (1 + rates.visits * expansion.model.matrix.row_cost)))
        found = np.concatenate(list(self._workers.map(correction, slices(blocks, size))))
        return nan_as_impossible(values + found.transpose(1, 0, 2).reshape(steps, -1)[:, :count])

    def _log_products(
        self,
        visited: list[np.ndarray],
        uniforms: list[np.ndarray],
        changes: np.ndarray,
        precisions: np.ndarray,
    ) -> np.ndarray:
        expansion, rows = self._expansion, np.concatenate(visited)
        totals, broken = np.zeros(precisions.shape), np.zeros(1, dtype=np.int64)
        if not len(rows):
            return totals
        outcome, starts = expansion.at_mode(rows), np.cumsum([0, *map(len, visited)])
        packed, weights = outcome.packed(), outcome.weighted(np.ones(len(rows)))
        quadratic = expansion.tilts[rows] / weights, expansion.row_curvatures(rows)
        thinning_loop(packed.likelihood)(
            expansion.model.matrix[rows].arrays(),
            packed.of_block(slice(None)),
            (*quadratic, weights / self._rates.at(rows), np.concatenate(uniforms), starts),
            np.repeat(expansion.laplace.extras, WIDTH),
            changes,
            precisions,
            totals,
            broken,
            aligned_zeros(4 + packed.likelihood.extras, TILE_ROWS * WIDTH),
        )
        if broken[0]:
            raise RuntimeError(
                f"Row {rows[broken[0] - 1]} broke its bound in the thinning move, so the draws "
                "would not be exact. Please report this, and use move='hmc' meanwhile."
            )
        return totals


@dataclass(frozen=True)
class Thinning:
    """`inner` must be reversible for the approximation, for each particle and iteration."""

    inner: Move
    thinned: Thinned
    efficiency: float
    name = "thinning"

    def advance(
        self, target: Target, points: np.ndarray, iterations: int, rng: np.random.Generator
    ) -> Iterator[Segment]:
        inner, near = self.inner, self.thinned.approximation
        is_independent = isinstance(inner, Independence)
        rounds = -(-iterations // _STEPS) if is_independent else iterations
        for steps in np.diff(np.arange(rounds + 1) * iterations // max(rounds, 1)):
            if isinstance(inner, Independence):
                proposed, log_proposal = inner.proposal.draw(steps * len(points), rng)
                everything, work = np.concatenate([points, proposed]), 0.0
                log_proposal = np.append(inner.proposal.log_density(points), log_proposal)
            else:
                stepped = gather(inner.advance(near, points, 1, rng))
                everything = np.concatenate([points, proposed := stepped.draws[0]])
                log_proposal, work = near.log_density(everything), stepped.passes * near.cost
            weights = self.thinned.log_densities(everything.reshape(steps + 1, *points.shape), rng)
            old, new = np.split(nan_as_impossible(weights.ravel() - log_proposal), [len(points)])
            segment = scan(points, old, proposed, new, rng)[0]
            acceptance = segment.acceptance * (1 if is_independent else stepped.acceptance)
            points, work = segment.draws[-1], work + len(everything) * self.thinned.cost
            yield Segment(segment.draws, acceptance, work / target.cost)


def may_pay(model: Glm) -> bool:
    """Whether a full pass costs enough for any rates to be worth finding."""
    # Extras take longer to set up, and their looser bounds leave more rows to visit.
    least = (20 if model.extras else 8) * _PROPOSAL_COST
    return model.outcome.family.may_thin and _row_cost(model) * len(model.matrix) > least


def _row_cost(model: Glm) -> int:
    return model.matrix.row_cost + model.rows.likelihood.surcharge


def cost_of(model: Glm, rates: Rates) -> float:
    row_cost, matrix = _row_cost(model), model.matrix
    of_rows = (
        rates.visits * (row_cost + _VISIT_COST * (1 + model.rows.likelihood.extras) ** 2)
        + len(rates.heavy) * row_cost
    )
    return of_rows + 2 * matrix.width**2 + _PROPOSAL_COST


def rates_for(posterior: Warped, expansion: Expansion, workers: Workers) -> Rates:
    """For all but a few proposals, each of which takes a full pass."""
    width = expansion.model.matrix.width
    scale = expansion.laplace.scale
    mode = expansion.laplace.extras
    standard = np.random.default_rng(0).standard_normal((256, posterior.dimension))
    z, precisions, _ = posterior.parts(standard)
    lengths = np.sort(np.linalg.norm(z[:, :width], axis=1))
    # A longer radius costs more visits, and spares full passes.
    expected_visits = width**1.5 * (expansion.curvatures @ expansion.norms**3) / (3 * scale**2)
    margin = 2.0 if expected_visits > 0.02 * len(expansion.eta) else 3.8
    radius = max(math.sqrt(width) + margin, lengths[-3] + margin - 1.8)
    gaps = z[:, width:] - mode
    region = Region(radius, mode, np.abs(gaps.mean(axis=0)) + _EXTRA_REACH * gaps.std(axis=0))
    return Rates.of(expansion, region, precisions.max() ** 2 / np.median(precisions), workers)


def thinning_start(
    inner: Start, thinned: Thinned, target: Target, rng: np.random.Generator
) -> Start:
    """From a move that was tuned to the approximation."""

    def corrected(start: Start) -> Start:
        # Halves that walk by each other's covariance are not reversible a particle at a time.
        own = replace(start.move, frozen=True) if isinstance(start.move, RandomWalk) else start.move
        move = Thinning(own, thinned, 0.98 * own.efficiency)
        return replace(start, move=move).advanced(target, _BURN_IN, rng)

    return inner.changed(corrected)
