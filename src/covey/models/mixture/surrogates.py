"""What an iteration costs, and the choice of a surrogate that makes it cheaper."""

from dataclasses import replace

import numpy as np

from covey.compiled.spike_slab import MOVES
from covey.compiled.surrogate import surrogate_steps
from covey.gp.certified import PivotedFactor
from covey.gp.cholesky import Responses
from covey.gp.rank import choose_knots
from covey.models.mixture.metropolis import (
    factorise,
    marginal_of,
    skeleton_of,
    sketch_knots,
    surrogate_of,
)
from covey.models.mixture.model import MixtureModel
from covey.models.mixture.sketch import Sketch
from covey.models.mixture.state import Tuning
from covey.runtime.seeds import generator

_RANKS = (8, 12, 18, 26, 36, 50, 70, 100, 140, 200)
_SKELETON_POINTS_PER_KNOT = (1.5, 2, 3)
_SKELETON_POINTS_PER_PIVOT = (0.35, 0.5, 0.7, 1)
# A factor that finds its own knots, and is sometimes made finer, costs so many times as much.
_PIVOTING = 2.5
# An sd of the surrogate's error below this gets about three in four of its runs accepted.
_MOST_ERROR = 0.35
_LEAST_SAVING = 6
_USUAL_PIVOTS = 400
_LEAST_PILOT_DRAWS = 4
# In multiplications: a kernel's entry, and the interpreter's part in a step.
_KERNEL_COST, _INTERPRETER_COST = 60, 5e6


def _exact_cost(model: MixtureModel, rank: int) -> float:
    """With no `rank`, of a dense factor."""
    rows, width = model.design.shape
    if rank:
        return _INTERPRETER_COST + rows * rank * (1.3 * rank + width + _KERNEL_COST)
    return _INTERPRETER_COST + rows**2 * (rows / 5 + width + 2 * _KERNEL_COST)


def _surrogate_cost(model: MixtureModel, rank: int) -> float:
    rows, width = model.design.shape
    return rank * rows * (rank + width + _KERNEL_COST) + 3.0 * (rank + width) ** 3


def _sketch_cost(model: MixtureModel, rank: int, points: int) -> float:
    width = model.design.shape[1]
    return _INTERPRETER_COST + rank * points * (points + 2 * rank + _KERNEL_COST) + width**3


def iteration_cost(model: MixtureModel, tuning: Tuning) -> float:
    if model.prior_only:
        return _INTERPRETER_COST
    rank, knots = len(tuning.model_knots), len(tuning.surrogate_knots)
    exact = min(_exact_cost(model, rank), _exact_cost(model, rank or _USUAL_PIVOTS))
    exact *= 1 if model.is_linear else 3
    if model.latents and not (model.outcome.trials is None and model.outcome.weights is None):
        exact += 3000 * model.outcome.total(model.outcome.trials)
    if tuning.move == "sketch":
        return 1.3 * exact + tuning.steps * _sketch_cost(model, len(sketch_knots(tuning)), knots)
    if knots:
        return 1.3 * exact + tuning.steps * _surrogate_cost(model, knots)
    return tuning.steps * exact


def with_surrogate(
    model: MixtureModel,
    tuning: Tuning,
    rates: np.ndarray,
    thetas: np.ndarray,
    responses: Responses,
    busy: int,
    refused: bool,
) -> Tuning:
    """The smallest surrogate that follows the exact likelihood at `thetas`, if one saves work.

    `busy` is about how many of theta's entries have to be moved for a fresh draw. If the last
    surrogate was often `refused`, only larger ones of its kind are tried.
    """
    least, was_sketch = refused * len(tuning.surrogate_knots), tuning.move == "sketch"
    direct = replace(tuning, surrogate_knots=model.points[:0], sketch_rates=rates[:0], steps=busy)
    if len(np.unique(thetas[:, :-2], axis=0)) < _LEAST_PILOT_DRAWS:
        return direct
    exact, cost, pivots = _exact_values(model, direct, thetas, responses)
    arguments = model, direct, rates, thetas, responses, exact, cost
    sketched = _with_sketch(*arguments, pivots, least * was_sketch)
    return sketched or _with_knots(*arguments, least * (not was_sketch)) or direct


def _exact_values(
    model: MixtureModel, tuning: Tuning, thetas: np.ndarray, responses: Responses
) -> tuple[np.ndarray, float, int]:
    """Also their typical cost and rank."""
    found = []
    for theta in thetas:
        factor = factorise(model, tuning, theta, responses)
        rank = getattr(factor, "rank", 0)
        cost = _exact_cost(model, rank) * (_PIVOTING if isinstance(factor, PivotedFactor) else 1)
        found.append([marginal_of(model, tuning, factor).integrated, cost, rank])
    values, costs, ranks = np.transpose(found)
    return values, float(np.median(costs)), int(np.median(ranks))


def _spread(errors: np.ndarray) -> float:
    return float(np.sort(errors)[1:-1].std())


def _with_sketch(
    model: MixtureModel,
    direct: Tuning,
    rates: np.ndarray,
    thetas: np.ndarray,
    responses: Responses,
    exact: np.ndarray,
    cost: float,
    rank: int,
    least: int,
) -> Tuning | None:
    busy, is_exact = direct.steps, not len(direct.model_knots)
    # lambda_id is fixed in a sketch, and only at low rank has it steps of its own.
    if is_exact and model.has_clusters:
        return None
    shares = _SKELETON_POINTS_PER_PIVOT if is_exact else _SKELETON_POINTS_PER_KNOT

    def step_cost(size: int) -> float:
        return _sketch_cost(model, size // 2 if is_exact else rank, size)

    sizes = [int(share * rank) for share in shares]
    if not (
        sizes := [n for n in sizes if n > max(least, 3) and step_cost(n) < cost / _LEAST_SAVING]
    ):
        return None
    if model.has_clusters:
        thetas = np.column_stack([thetas[:, :-1], np.full(len(thetas), thetas[0, -1])])
        exact = _exact_values(model, direct, thetas, responses)[0]
    points = choose_knots(model.points, rates, sizes[-1])
    for size in sizes:
        tuning = replace(direct, surrogate_knots=points[:size], sketch_rates=rates)
        skeleton = skeleton_of(model, tuning, thetas[0, -1], responses)
        sketch = Sketch(model, skeleton, sketch_knots(tuning), direct.sigma2)
        error = _spread([sketch.log_density(theta) for theta in thetas] - exact)
        if error < 0.5 * _MOST_ERROR:
            break
    if not error < 3 * _MOST_ERROR:
        return None
    most = 20 * busy if error < _MOST_ERROR else 5 * busy
    steps = np.clip(cost / step_cost(size), 3 * busy, most)
    return replace(tuning, steps=int(steps))


def _with_knots(
    model: MixtureModel,
    direct: Tuning,
    rates: np.ndarray,
    thetas: np.ndarray,
    responses: Responses,
    exact: np.ndarray,
    cost: float,
    least: int,
) -> Tuning | None:
    busy = direct.steps
    ranks = [r for r in _RANKS if r > least and _surrogate_cost(model, r) < cost / _LEAST_SAVING]
    if not ranks:
        return None
    knots = choose_knots(model.points, rates, ranks[-1])
    values, counts = np.zeros((len(thetas), 2)), np.zeros((len(MOVES), 2), dtype=np.int64)
    for rank in ranks:
        data = surrogate_of(model, knots[:rank], responses, direct.sigma2)
        for theta, value in zip(thetas, values, strict=True):
            surrogate_steps(
                data, model.prior, direct.table, theta.copy(), 0, generator(0), value, counts
            )
        error = _spread(values[:, 0] - exact)
        if error < 0.7 * _MOST_ERROR:
            break
    # At low rank an exact step is cheap enough that a rough surrogate would not repay its refusals.
    if not error < (0.7 if len(direct.model_knots) else 3) * _MOST_ERROR:
        return None
    most, step_cost = (12 if error < _MOST_ERROR else 3) * busy, _surrogate_cost(model, rank)
    wanted = (2 if model.is_linear else 3) * cost / step_cost
    steps = np.clip(wanted, 3 * busy, most) * min(1.0, 2e10 / (most * step_cost))
    return replace(direct, surrogate_knots=knots[:rank], steps=max(int(steps), 4))
