"""Each row's predictive density in a mixture model, with its own h and intercept integrated out.

One unit of a frequency is left out, but the whole of a survey's row. What is left out has a part
in the posterior, which is its predictive density unless a survey's weight is its power.
"""

import functools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import special

from covey.families.averaging import log_powered
from covey.families.base import Outcome, Pair
from covey.models.mixture.surface import Surface
from covey.results.pareto import smoothed
from covey.results.powered import left_out
from covey.runtime.workers import Workers, slices

_POINTS, _WEIGHTS = np.polynomial.hermite_e.hermegauss(21)
_ROWS_PER_BLOCK = 250
# A cluster of less weight says nothing of its intercept.
_FAINT = 1e-8
# A row with a greater share of its intercept's precision is left out on nodes of its own.
_MOST_SHARE = 0.3


def pointwise(
    surface: Surface,
    outcome: Outcome,
    is_survey: bool,
    chosen: np.ndarray,
    efficiency: float,
    workers: Workers,
) -> np.ndarray:
    """Each row's elpd, p_loo and Pareto k, for an exact model or a low-rank one with clusters."""
    values = np.empty((len(outcome.y), 3))
    for rows, parts, logs in densities(surface, outcome, is_survey, chosen, workers):
        values[rows] = (
            left_out(parts, logs, efficiency) if is_survey else smoothed(logs, efficiency)
        )
    return values


def densities(
    surface: Surface,
    outcome: Outcome,
    is_survey: bool,
    chosen: np.ndarray,
    workers: Workers,
    is_further: bool = False,
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """For each block: its rows, and the logs of their parts and of their densities, by draw.

    With `is_further`, both are the density of one more unit of each row.
    """
    model = surface.model
    outcome = outcome[model.order]
    if len(surface.knots):
        for block, eta, sigma2, variances in cluster_blocks(surface, chosen, workers):
            given = eta, sigma2, variances, model.clusters[block]
            if is_further:
                yield model.order[block], (logs := _further(outcome[block], *given)), logs
            else:
                yield model.order[block], *_clustered(outcome[block], is_survey, *given)
        return
    if is_further:
        outcome = replace(outcome, weights=outcome.weighted(np.ones(len(outcome.y))) + 1)
    of_draw = functools.partial(_dense, surface, outcome, is_survey and not is_further)
    found = np.empty((2, len(chosen), len(outcome.y)))
    for at, pair in enumerate(workers.map(of_draw, chosen.tolist())):
        found[:, at] = pair
        workers.progress.update("Leaving rows out", (at + 1) / len(chosen))
    yield model.order, found[0], found[1]


def cluster_blocks(
    surface: Surface, chosen: np.ndarray, workers: Workers
) -> Iterator[tuple[slice, np.ndarray, np.ndarray, np.ndarray]]:
    """Whole clusters in the model's order: eta given h; and by draw, sigma2 and their variance.

    A family with a dispersion has that in sigma2's place, here and below.
    """
    model, units, rows = surface.model, surface.model.units, len(surface.model.order)
    b, sigma2, theta, _ = map(np.array, zip(*map(surface.parts, chosen), strict=True))
    sigma2, clusters = sigma2[:, None] * units.outcome**2, len(model.starts) - 1
    h_at, points = (
        functools.partial(surface.sample, chosen=chosen, fitted=True),
        model.points * units.exposures,
    )
    # An exact h is drawn for all the rows together.
    whole = h_at(points, workers=workers) if surface.is_dense else None
    for part in slices(clusters, max(1, _ROWS_PER_BLOCK * clusters // rows)):
        block = slice(model.starts[part.start], model.starts[part.stop])
        h = h_at(points[block], workers=Workers()) if whole is None else whole[:, block]
        eta = h + (model.shift[block] + b @ model.design[block].T) * units.outcome
        yield block, eta, surface.own_parameters(chosen), sigma2 * theta[:, -1:]
        workers.progress.update("Integrating the intercepts out", block.stop / rows)


def log_evidence(
    outcome: Outcome,
    eta: np.ndarray,
    sigma2: np.ndarray,
    variances: np.ndarray,
    clusters: np.ndarray,
) -> np.ndarray:
    """Of all these whole clusters given h, by draw, up to a constant."""
    weights = outcome.weighted(ones := np.ones(len(clusters)))
    shares = 1 / _sums(ones, clusters)
    if not outcome.family.is_linear:
        terms = _at_nodes(outcome, eta, sigma2, variances, clusters)[0]
        return (special.logsumexp(terms, axis=0) - np.log(variances) / 2) @ shares
    gaps, ratios = outcome.y - eta, variances / sigma2
    growth = 1 + ratios * _sums(weights, clusters)
    explained = ratios * _sums(weights * gaps, clusters) ** 2 / (growth * sigma2)
    return -0.5 * (
        (np.log(sigma2) + gaps**2 / sigma2) @ weights + (np.log(growth) - explained) @ shares
    )


def _dense(surface: Surface, outcome: Outcome, is_survey: bool, number: int) -> Pair:
    """The logs of the parts and the densities, in the model's order of rows, for one draw.

    They are exact, given the other rows' latents.
    """
    model, factor, weights = surface.model, surface.factor(number), outcome.weights
    b, sigma2, _, _ = surface.parts(number)
    (means, variances), latents = factor.cavities(b), model.latents
    means = means + model.shift

    def powered(powers: np.ndarray) -> np.ndarray:
        if not model.is_linear:
            own = surface.own_parameters(np.array([number]))[0]
            return _powered(outcome, means, np.sqrt(variances), powers, own)
        unit = model.units.outcome
        return _normal_powered(outcome.y - means * unit, sigma2 * unit**2, variances, powers)

    if weights is not None and not is_survey:
        return (logs := powered(weights) - powered(weights - 1)), logs
    logs = latents.log_density(outcome, means, variances**0.5) if latents else powered(np.ones(1))
    return logs if weights is None else powered(weights), logs


def _powered(
    outcome: Outcome, eta: np.ndarray, sds: np.ndarray, powers: np.ndarray, sigma2: np.ndarray
) -> np.ndarray:
    """The log mean of each row's density to a power, if its predictor is normal about `eta`."""
    if latents := outcome.family.augmentation:
        return latents.log_powered(outcome, eta, sds, powers)
    return log_powered(outcome, eta, sds, powers, *[sigma2] * len(outcome.family.parameters))


def _normal_powered(
    gaps: np.ndarray, sigma2: np.ndarray | float, ratios: np.ndarray, powers: np.ndarray
) -> np.ndarray:
    """The log mean of a normal density to a power, if its centre has `ratios` of its variance."""
    growth = 1 + powers * ratios
    logs = np.log(2 * np.pi * sigma2) + gaps**2 / (sigma2 * growth)
    return -0.5 * (powers * logs + np.log(growth))


def _clustered(
    outcome: Outcome,
    is_survey: bool,
    eta: np.ndarray,
    sigma2: np.ndarray,
    variances: np.ndarray,
    clusters: np.ndarray,
) -> Pair:
    """As `_dense`, but (draws, rows) given h, for whole clusters with intercepts of `variances`."""
    weights = outcome.weighted(ones := np.ones(len(clusters)))
    leaving = weights if is_survey else ones
    if outcome.family.is_linear:
        gaps = outcome.y - eta
        ratios = 1 / (_sums(weights, clusters) - leaving + sigma2 / variances)
        gaps -= ratios * (_sums(weights * gaps, clusters) - leaving * gaps)
        logs = _normal_powered(gaps, sigma2, ratios, ones)
        return _normal_powered(gaps, sigma2, ratios, leaving) if is_survey else logs, logs
    whole, own, shares = _at_nodes(outcome, eta, sigma2, variances, clusters)
    rest = whole - leaving * own
    # The cluster's evidence with none of what is leaving, and for a survey with one unit of it.
    evidence = [special.logsumexp(rest + units * own, axis=0) for units in range(1 + is_survey)]
    pending = np.flatnonzero(np.maximum(leaving, 1) * shares > _MOST_SHARE)
    for units, values in enumerate(evidence):
        for rows, found in _changed_evidence(
            outcome, eta, sigma2, variances, clusters, pending, units - leaving
        ):
            values[:, rows] = found
    parts = special.logsumexp(whole, axis=0) - evidence[0]
    return parts, evidence[1] - evidence[0] if is_survey else parts


def _further(
    outcome: Outcome,
    eta: np.ndarray,
    sigma2: np.ndarray,
    variances: np.ndarray,
    clusters: np.ndarray,
) -> np.ndarray:
    """As `_clustered`, but the density of one more unit of each row."""
    weights = outcome.weighted(ones := np.ones(len(clusters)))
    if outcome.family.is_linear:
        gaps, ratios = outcome.y - eta, 1 / (_sums(weights, clusters) + sigma2 / variances)
        return _normal_powered(
            gaps - ratios * _sums(weights * gaps, clusters), sigma2, ratios, ones
        )
    whole, own, shares = _at_nodes(outcome, eta, sigma2, variances, clusters)
    evidence = special.logsumexp(whole, axis=0)
    logs, is_new = (
        special.logsumexp(whole + own, axis=0) - evidence,
        _sums(weights, clusters) < _FAINT,
    )
    if is_new.any():
        logs[:, is_new] = _powered(
            outcome[is_new], eta[:, is_new], variances**0.5, np.ones(1), sigma2
        )
    pending = np.flatnonzero((shares > _MOST_SHARE) & ~is_new)
    for rows, values in _changed_evidence(outcome, eta, sigma2, variances, clusters, pending, ones):
        logs[:, rows] = values - evidence[:, rows]
    return logs


def _changed_evidence(
    outcome: Outcome,
    eta: np.ndarray,
    sigma2: np.ndarray,
    variances: np.ndarray,
    clusters: np.ndarray,
    pending: np.ndarray,
    changes: np.ndarray,
) -> Iterator[Pair]:
    """Rows in turn, and each one's cluster's log evidence once its own weight alone has changed."""
    while len(pending):
        rows = pending[np.unique(clusters[pending], return_index=True)[1]]
        members, pending = np.isin(clusters, clusters[rows]), np.setdiff1d(pending, rows)
        weights = outcome.weighted(np.ones(len(clusters)))
        weights[rows] += changes[rows]
        changed = replace(outcome, weights=weights)[members]
        terms = _at_nodes(changed, eta[:, members], sigma2, variances, clusters[members])[0]
        yield rows, special.logsumexp(terms[..., members.cumsum()[rows] - 1], axis=0)


def _at_nodes(
    outcome: Outcome,
    eta: np.ndarray,
    sigma2: np.ndarray,
    variances: np.ndarray,
    clusters: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """(nodes, draws, rows): the log terms of each cluster's evidence, and one unit's log density.

    Then, by row, one unit's share of the precision of its cluster's intercept.
    """
    mode, unit = np.zeros_like(eta), replace(outcome, weights=None)
    extras = [sigma2] * len(outcome.family.parameters)
    for _ in range(16 if outcome.family.counts_events else 8):
        slopes, curvatures = unit.derivatives(eta + mode, *extras)
        precision = _sums(outcome.weighted(curvatures), clusters) + 1 / variances
        step = (_sums(outcome.weighted(slopes), clusters) - mode / variances) / precision
        mode = mode + np.clip(step, -1.5, 1.5)
    # Widened, since it must also serve the cluster with one row left out.
    sds = np.sqrt(1.3 / precision)
    points = mode + _POINTS[:, None, None] * sds
    own = outcome.family.log_density(outcome, eta + points, *extras)
    terms = _sums(outcome.weighted(own), clusters) - points**2 / (2 * variances) + np.log(sds)
    terms += (np.log(_WEIGHTS) + _POINTS**2 / 2)[:, None, None]
    return terms, own, (curvatures / precision).mean(axis=0)


def _sums(values: np.ndarray, clusters: np.ndarray) -> np.ndarray:
    """For each row, over its cluster."""
    is_first = np.diff(clusters, prepend=-1) > 0
    return np.add.reduceat(values, np.flatnonzero(is_first), axis=-1)[..., is_first.cumsum() - 1]
