"""The prior and the proposals for a mixture model's hyperparameters.

`theta` is each exposure's r, or 0 if it is left out, then lambda and lambda_id (0 with no id).
Densities are of the logs of the entries that are not 0.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from covey.compiled.building import called, compile_loop

SLABS = ("invunif", "unif", "gamma")
MOVES = ("add or delete", "swap", "one", "all rates", "joint step", "joint redraw")
_ENTRY_SD = 1.3
_FREEDOM = 6.0


class PriorTable(NamedTuple):
    """`slabs` is (exposures, 2): the bounds of 1 / r or of r, or the shape and rate of its gamma.

    `group_of` is -1 for an exposure that is always in. `gammas` is (2, 2), the shape and rate of
    lambda and of lambda_id, and `inclusion` holds the beta prior's two parameters.
    """

    slab: int
    slabs: np.ndarray
    group_of: np.ndarray
    group_sizes: np.ndarray
    gammas: np.ndarray
    inclusion: np.ndarray


class ProposalTable(NamedTuple):
    """`centre` and `covariance` are of log theta where it is not 0. `affinity` has a row of
    probabilities of swap partners for each exposure, and `variances` the exposures' own."""

    move_shares: np.ndarray
    centre: np.ndarray
    covariance: np.ndarray
    affinity: np.ndarray
    variances: np.ndarray


class Widening(NamedTuple):
    """`strength` is the precision of the link's noise; `variances` are the exposures', or none.

    Only the first `columns` of the design widen.
    """

    strength: float
    variances: np.ndarray
    rows: float
    columns: int


@called
def widened(widening: Widening, theta: np.ndarray) -> float:
    """What multiplies the coefficients' prior variance, as a rough h adds to a binary noise.

    Such noise only rescales the coefficients. Under a fixed, wide prior that would give them more
    room, and with a dozen of them the room would outweigh any evidence for a smooth h.
    """
    alike = 1.0
    for exposure in range(len(widening.variances)):
        alike /= math.sqrt(1 + 4 * theta[exposure] * widening.variances[exposure])
    # h has about 5 / alike free values, and is as good as noise once they near a third of the rows.
    rough = (15 * (1 - alike)) ** 2
    return 1 + widening.strength * theta[-2] * rough / (rough + (widening.rows * alike) ** 2)


@called
def _log_slab(prior: PriorTable, exposure: int, rate: float) -> float:
    first, second = prior.slabs[exposure, 0], prior.slabs[exposure, 1]
    if prior.slab == 2:
        return first * math.log(second * rate) - second * rate - math.lgamma(first)
    value = 1 / rate if prior.slab == 0 else rate
    return math.log(value / (second - first)) if first < value <= second else -math.inf


@called
def log_prior(prior: PriorTable, theta: np.ndarray) -> float:
    exposures, total, chosen = len(theta) - 2, 0.0, 0
    for exposure in range(exposures):
        if theta[exposure] > 0:
            total += _log_slab(prior, exposure, theta[exposure])
            if prior.group_of[exposure] >= 0:
                chosen += 1
                total -= math.log(prior.group_sizes[prior.group_of[exposure]])
    for which in range(2):
        value = theta[exposures + which]
        if value > 0:
            total += prior.gammas[which, 0] * math.log(value) - prior.gammas[which, 1] * value
    left_out = len(prior.group_sizes) - chosen
    total += math.lgamma(prior.inclusion[0] + chosen)
    return total + math.lgamma(prior.inclusion[1] + left_out)


@called
def _pick(weights: np.ndarray, rng: Any) -> int:
    total = 0.0
    for weight in weights:
        total += weight
    left, last = rng.random() * total, 0
    for index in range(len(weights)):
        if weights[index] > 0:
            left, last = left - weights[index], index
            if left < 0:
                break
    return last


@called
def _log_entry(prior: PriorTable, table: ProposalTable, exposure: int, rate: float) -> float:
    """An exposure enters with an r from its slab, or from near where warm-up found it."""
    gap = (math.log(rate) - table.centre[exposure]) / _ENTRY_SD
    near = math.exp(-0.5 * gap * gap) / (_ENTRY_SD * math.sqrt(2 * math.pi))
    return math.log(0.6 * math.exp(_log_slab(prior, exposure, rate)) + 0.4 * near)


@called
def _entry(prior: PriorTable, table: ProposalTable, exposure: int, rng: Any) -> float:
    first, second = prior.slabs[exposure, 0], prior.slabs[exposure, 1]
    if rng.random() < 0.4:
        return math.exp(table.centre[exposure] + _ENTRY_SD * rng.standard_normal())
    if prior.slab == 2:
        return max(rng.standard_gamma(first) / second, 1e-300)
    value = second - (second - first) * rng.random()
    return 1 / value if prior.slab == 0 else value


@called
def _occupied(prior: PriorTable, theta: np.ndarray) -> np.ndarray:
    """1 for each group with a member in."""
    occupied = np.zeros(len(prior.group_sizes))
    for exposure in range(len(prior.group_of)):
        if theta[exposure] > 0 and prior.group_of[exposure] >= 0:
            occupied[prior.group_of[exposure]] = 1.0
    return occupied


@called
def _add_or_delete(prior: PriorTable, table: ProposalTable, theta: np.ndarray, rng: Any) -> float:
    """One to three groups, chosen uniformly, all enter or all leave."""
    adding, ratio, groups = rng.random() < 0.5, 0.0, len(prior.group_sizes)
    open_groups, weights = _occupied(prior, theta), np.zeros(len(prior.group_of))
    available = 0.0
    for group in range(groups):
        open_groups[group] = 1 - open_groups[group] if adding else open_groups[group]
        available += open_groups[group]
    for _ in range(1 + int(3 * rng.random() ** 3)):
        if available == 0:
            return -math.inf
        group = _pick(open_groups, rng)
        for exposure in range(len(weights)):
            may_move = adding or theta[exposure] > 0
            weights[exposure] = may_move and prior.group_of[exposure] == group
        exposure = _pick(weights, rng)
        rate = _entry(prior, table, exposure, rng) if adding else theta[exposure]
        entering = _log_entry(prior, table, exposure, rate) - math.log(prior.group_sizes[group])
        choosing = math.log(available / (groups - available + 1))
        ratio += choosing - entering if adding else choosing + entering
        theta[exposure], open_groups[group], available = rate * adding, 0.0, available - 1
    return ratio


@called
def _swap(prior: PriorTable, table: ProposalTable, theta: np.ndarray, rng: Any) -> float:
    """An exposure hands its r to one that is out, most often a correlated one."""
    weights = np.zeros(len(prior.group_of))
    for exposure in range(len(weights)):
        weights[exposure] = theta[exposure] > 0 and prior.group_of[exposure] >= 0
    leaving = _pick(weights, rng)
    entering = _pick(table.affinity[leaving], rng)
    group = prior.group_of[entering]
    if weights[leaving] == 0 or group < 0 or theta[entering] > 0:
        return -math.inf
    if group != prior.group_of[leaving] and _occupied(prior, theta)[group]:
        return -math.inf
    theta[entering], theta[leaving] = theta[leaving], 0.0
    return math.log(table.affinity[entering, leaving] / table.affinity[leaving, entering])


@called
def _joint(table: ProposalTable, theta: np.ndarray, redraw: bool, rng: Any) -> float:
    """All the entries in use: a step with their covariance, or a fresh draw from a t."""
    used, count = np.empty(len(theta), dtype=np.intp), 0
    for index in range(len(theta)):
        used[count] = index
        count += theta[index] > 0
    root, old, new = np.zeros((count, count)), np.zeros(count), np.zeros(count)
    scale = 2.2 * math.exp(rng.random() - 0.7) / math.sqrt(count)
    if redraw:
        scale = math.sqrt(_FREEDOM / 2 / rng.standard_gamma(_FREEDOM / 2))
    before, after = 0.0, 0.0
    for row in range(count):
        start, change = math.log(theta[used[row]]), 0.0
        old[row], new[row] = start - table.centre[used[row]], scale * rng.standard_normal()
        for column in range(row + 1):
            rest = table.covariance[used[row], used[column]]
            for earlier in range(column):
                rest -= root[row, earlier] * root[column, earlier]
            if column == row:
                root[row, row] = math.sqrt(rest)
                old[row] /= root[row, row]
            else:
                root[row, column] = rest / root[column, column]
                old[row] -= root[row, column] * old[column]
            change += root[row, column] * new[column]
        before, after = before + old[row] ** 2, after + new[row] ** 2
        theta[used[row]] = math.exp((table.centre[used[row]] if redraw else start) + change)
    return redraw * (_FREEDOM + count) / 2 * math.log((_FREEDOM + after) / (_FREEDOM + before))


@called
def _variation(table: ProposalTable, theta: np.ndarray) -> float:
    """About the share of its variance by which h varies over the data."""
    total = 0.01
    for exposure in range(len(table.variances)):
        total += 2 * theta[exposure] * table.variances[exposure]
    return total / (1 + total)


@called
def propose(
    prior: PriorTable, table: ProposalTable, theta: np.ndarray, rng: Any
) -> tuple[int, float]:
    """Change `theta` in place. Returns the move, and the log ratio of priors and proposals."""
    move, exposures = _pick(table.move_shares, rng), len(theta) - 2
    ratio, variation = -log_prior(prior, theta), _variation(table, theta)
    if move == 0:
        ratio += _add_or_delete(prior, table, theta, rng)
    elif move == 1:
        ratio += _swap(prior, table, theta, rng)
    elif move == 2:
        weights = np.zeros(len(theta))
        for index in range(len(theta)):
            weights[index] = (theta[index] > 0) * (1.0 if index < exposures else 2.0)
        index = _pick(weights, rng)
        size = math.sqrt(table.covariance[index, index]) * math.exp(1.5 * rng.random() - 0.3)
        theta[index] *= math.exp(size * rng.standard_normal())
    elif move == 3:
        factor = math.exp(math.exp(-2 * rng.random()) * rng.standard_normal())
        for exposure in range(exposures):
            theta[exposure] *= factor
    else:
        ratio += _joint(table, theta, move == 5, rng)
    if move < 4:
        # Along the ridge between many exposures with a small lambda and few with a large one.
        theta[exposures] *= (variation / _variation(table, theta)) ** rng.random()
    for value in theta:
        if not (value == 0 or 1e-100 < value < 1e100):
            return move, -math.inf
    return move, ratio + log_prior(prior, theta)


@compile_loop
def propose_into(
    prior: PriorTable, table: ProposalTable, theta: np.ndarray, rng: Any, out: np.ndarray
) -> None:
    """`propose` for Python: its two results go to `out`."""
    out[0], out[1] = propose(prior, table, theta, rng)
