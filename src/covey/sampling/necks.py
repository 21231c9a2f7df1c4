"""Finds parameters that set the scale of others, by what they do to the curvature."""

from dataclasses import dataclass

import numpy as np

from covey.sampling.target import Target

_PROBES, _CORRELATED_POINTS = 12, 400
# The change in log curvature, over two sds of a parameter, that makes it worth following.
_LEAST_CHANGE = 0.8
# A deep neck changes it by this much in single parameters, and goes with the log density this much.
_DEEP_CHANGE, _LEAST_CORRELATION = 1.2, 0.15
_SURE_CORRELATION = 0.5
_MOST_NECKS, _MOST_OTHERS = 32, 100


@dataclass(frozen=True)
class Neck:
    """The others narrow in `direction`, which is along `axis`. If it `is_deep`, they do so fast,
    and the density rises as they do, as in a centred hierarchical model."""

    axis: int
    direction: np.ndarray
    is_deep: bool


def necks_of(target: Target, draws: np.ndarray, rng: np.random.Generator) -> list[Neck]:
    some = rng.choice(draws, 2000)
    changes, values = curvature_changes(target, some, rng), target.log_density(some)
    suspects, necks = suspects_in(changes)[:_MOST_NECKS], []
    steps = _steps(some)
    for axis in suspects:
        narrowed = np.abs(changes[axis]) > np.abs(changes[axis]).max() / 2
        change = changes[axis, narrowed].mean()
        curvatures = _log_curvatures(target, some[:_CORRELATED_POINTS], steps[narrowed][:12])
        centred = curvatures - np.median(_finite_or_zero(curvatures), axis=0)
        typical = _finite_or_zero(centred).mean(axis=1)
        rises = np.corrcoef(typical, values[:_CORRELATED_POINTS])[0, 1] > _LEAST_CORRELATION
        direction = np.sign(change) * np.eye(1, target.dimension, axis)[0]
        necks.append(Neck(int(axis), direction, bool(rises and abs(change) > _DEEP_CHANGE)))
    correlations = np.corrcoef(some.T, values)[-1, :-1]
    # With kinks there is no curvature to go by, but the density still rises down a neck.
    for axis in np.setdiff1d(np.flatnonzero(np.abs(correlations) > _SURE_CORRELATION), suspects):
        direction = np.sign(correlations[axis]) * np.eye(1, target.dimension, axis)[0]
        middle, near, far = np.quantile(some @ direction, [0.5, 0.84, 0.99])
        # So it does up to a bound, where the draws end abruptly.
        if far - middle > 1.6 * (near - middle):
            necks.append(Neck(int(axis), direction, False))
    return necks


def suspects_in(changes: np.ndarray) -> np.ndarray:
    """The parameters that most change the curvature in the others, in that order."""
    scores = np.abs(changes).sum(axis=1)
    best = np.argsort(-scores)
    return best[scores[best] > max(_LEAST_CHANGE, scores.max() / 6)]


def curvature_changes(target: Target, points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Row i: the change in the others' log curvatures, as parameter i rises by two sds."""
    low, high = np.quantile(points, [0.16, 0.84], axis=0)
    # In many dimensions, some of the others speak for all.
    others = np.arange(0, len(low), 1 if len(low) <= _MOST_OTHERS else len(low) // 24)
    steps, points = _steps(points)[others], rng.choice(points, _PROBES)
    changes, first = np.zeros((len(low), len(low))), _log_curvatures(target, points, steps)
    # A nearly normal target is let off here, at a small part of the cost.
    if np.median(_finite_or_zero(np.abs(first - first[::-1])), axis=0).max() > _LEAST_CHANGE / 4:
        for axis, moved in enumerate(np.eye(len(low), dtype=bool)):
            lower = _log_curvatures(target, np.where(moved, low, points[:5]), steps)
            upper = _log_curvatures(target, np.where(moved, high, points[:5]), steps)
            changes[axis, others] = np.median(_finite_or_zero(upper - lower), 0) * ~moved[others]
    return changes


def _steps(points: np.ndarray) -> np.ndarray:
    return np.diag(0.05 * np.ptp(np.quantile(points, [0.16, 0.84], axis=0), axis=0))


def _log_curvatures(target: Target, points: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """At each point, along each step."""
    tried = points[:, None] + np.vstack([0 * steps[:1], steps, -steps])
    values = target.log_density(tried.reshape(-1, target.dimension)).reshape(len(points), -1)
    ahead, behind = np.split(values[:, 1:] - values[:, :1], 2, axis=1)
    return np.log(np.maximum(-ahead - behind, 1e-6))


def _finite_or_zero(values: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(values), values, 0)
