"""Many Metropolis steps on a cheap, low-rank surrogate for a mixture model's marginal likelihood.

The kernel is seen through a few knots, and the variance that they miss is added to the noise. The
surrogate only proposes: its chain is reversible, so one exact evaluation corrects all its steps.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from covey.compiled.building import called, compile_loop
from covey.compiled.kernels import fill_kernel
from covey.compiled.spike_slab import PriorTable, ProposalTable, Widening, propose, widened

_JITTER = 1e-7


class Surrogate(NamedTuple):
    """Arrays over rows are padded. Rows are sorted by cluster, and `starts` bounds each cluster.

    `features` is (knots + coefficients + 1, rows): room for the kernel, then the design and the
    response, times `roots`, the square roots of the rows' weights. `fixed` is the Gram matrix of
    those last ones. `noise` is sigma2's shape and its prior's scale, which is 0 if sigma2 is 1.
    `held` is lambda_id where that is not to move, and theta has a 0 for it. `rows` counts them by
    their weights. If it `rescales`, the response grows with the root of the widening.
    """

    points: np.ndarray
    roots: np.ndarray
    knots: np.ndarray
    knot_points: np.ndarray
    features: np.ndarray
    fixed: np.ndarray
    starts: np.ndarray
    noise: np.ndarray
    rows: float
    held: float
    widening: Widening
    rescales: bool = False


@called
def _factor(matrix: np.ndarray, size: int) -> bool:
    """Cholesky in place, of the upper triangle, by rows so that the inner loop is a vector's."""
    for top in range(size):
        if not matrix[top, top] > 0:
            return False
        head = matrix[top]
        head[top] = pivot = math.sqrt(head[top])
        for column in range(top + 1, size):
            head[column] /= pivot
        for row in range(top + 1, size):
            target, source, share = matrix[row, row:size], head[row:size], head[row]
            for column in range(len(target)):
                target[column] -= share * source[column]
    return True


@called
def _explained(factor: np.ndarray, gram: np.ndarray) -> float:
    """The trace of inverse(factor' factor) @ gram."""
    size = len(gram)
    inverse = np.zeros((size, size))
    for row in range(size):
        target = inverse[row, : row + 1]
        target[row] = 1.0
        for earlier in range(row):
            source, share = inverse[earlier, : earlier + 1], factor[earlier, row]
            for column in range(len(source)):
                target[column] -= share * source[column]
        for column in range(row + 1):
            target[column] /= factor[row, row]
    product, total = np.dot(inverse, gram), 0.0
    for row in range(size):
        for column in range(row + 1):
            total += product[row, column] * inverse[row, column]
    return total


@called
def _log_density(data: Surrogate, theta: np.ndarray) -> float:
    """With the coefficients and sigma2 integrated out, under conjugate substitute priors."""
    rates, variance, cluster_variance = theta[:-2], theta[-2], theta[-1] + data.held
    knots, size, features, roots = len(data.knots), len(data.features), data.features, data.roots
    fill_kernel(data.points, roots, data.knots, rates, features)
    across = np.dot(features[:knots], features.T)
    among = np.empty((knots, data.knot_points.shape[1]))
    fill_kernel(data.knot_points, np.ones(among.shape[1]), data.knots, rates, among)
    joint, own, factor = np.zeros((size, size)), np.empty((knots, knots)), np.empty((knots, knots))
    for row in range(knots, size):
        for column in range(knots, size):
            joint[row, column] = data.fixed[row - knots, column - knots]
    for row in range(knots):
        among[row, row] += _JITTER
        for column in range(size):
            joint[row, column] = across[row, column]
        for column in range(knots):
            own[row, column], factor[row, column] = across[row, column], among[row, column]
    if not _factor(factor, knots):
        return -math.inf
    missed = max(np.dot(roots, roots) - _explained(factor, own), 0.0)
    noise = 1 + variance * missed / data.rows
    log_det = data.rows * math.log(noise) + knots * math.log(variance)

    if cluster_variance > 0:
        sums = np.zeros((len(data.starts) - 1, size))
        for cluster in range(len(sums)):
            first, last, weight = data.starts[cluster], data.starts[cluster + 1], 0.0
            for member in range(first, last):
                weight += roots[member] ** 2
            log_det += math.log1p(cluster_variance * weight / noise)
            shrink = math.sqrt(cluster_variance / (noise + cluster_variance * weight))
            for feature in range(size):
                for member in range(first, last):
                    sums[cluster, feature] += shrink * roots[member] * features[feature, member]
        removed = np.dot(sums.T, sums)
        for row in range(size):
            for column in range(row, size):
                joint[row, column] -= removed[row, column]

    spread, last_widened = widened(data.widening, theta), knots + data.widening.columns
    log_det += data.widening.columns * math.log(spread)
    for row in range(size):
        for column in range(row, size):
            joint[row, column] /= noise
            if column < knots:
                joint[row, column] += among[row, column] / variance
        joint[row, row] += (knots <= row < size - 1) / (spread if row < last_widened else 1.0)
    if not _factor(joint, size):
        return -math.inf
    for row in range(size - 1):
        log_det += 2 * math.log(joint[row, row] / (factor[row, row] if row < knots else 1.0))
    squares = joint[size - 1, size - 1] ** 2
    if data.rescales:
        squares, log_det = squares * spread, log_det - data.rows * math.log(spread)
    if data.noise[1] == 0:
        return -0.5 * (log_det + squares)
    return -0.5 * log_det - data.noise[0] * math.log(data.noise[1] + squares / 2)


@compile_loop
def surrogate_steps(
    data: Surrogate,
    prior: PriorTable,
    table: ProposalTable,
    theta: np.ndarray,
    steps: int,
    rng: Any,
    values: np.ndarray,
    acceptance_counts: np.ndarray,
) -> None:
    """Takes `steps` steps on `theta`, in place. `values` gets the surrogate's log likelihood before
    and after, and `acceptance_counts` (moves, 2) has each move's evaluations and acceptances."""
    values[0] = values[1] = _log_density(data, theta)
    for _step in range(steps * (values[0] > -math.inf)):
        proposed = theta.copy()
        move, ratio = propose(prior, table, proposed, rng)
        if not ratio > -math.inf:
            continue
        value = _log_density(data, proposed)
        acceptance_counts[move, 0] += 1
        if value - values[1] + ratio > math.log(1 - rng.random()):
            for index in range(len(theta)):
                theta[index] = proposed[index]
            values[1] = value
            acceptance_counts[move, 1] += 1
