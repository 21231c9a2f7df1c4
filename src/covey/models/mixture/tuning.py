"""Where a mixture's chains start, and what each stage of warm-up teaches the next."""

from dataclasses import replace

import numpy as np

from covey.compiled.spike_slab import MOVES, ProposalTable
from covey.gp.cholesky import Responses
from covey.gp.covariance import KnotCovariance
from covey.gp.rank import MOST_RANK, RANK_ERROR_BOUND, choose_knots, spread_knots
from covey.models.mixture.chain import predictors, responses_at
from covey.models.mixture.counts import tuned_sites
from covey.models.mixture.metropolis import is_often_refused
from covey.models.mixture.model import MixtureModel
from covey.models.mixture.priors import select_at_random, slab_quantiles
from covey.models.mixture.sites import NO_SITES, GaussianApproximation, fitted_sites
from covey.models.mixture.state import State, Tuning
from covey.models.mixture.surrogates import with_surrogate
from covey.runtime.seeds import generator

_FIRST_RANK, _LEAST_RANK = 48, 32
_PILOT_DRAWS = 12
_PREDICTORS = 20
_SETTLED_LENGTH = 20
_USUAL_SHARES = np.array([0.44, 0.16, 0.24, 0.06, 0.06, 0.04])


def _smooth_rates(model: MixtureModel) -> np.ndarray:
    """Small, since with large ones h absorbs the noise, and a chain can stay there for long."""
    wanted = 0.04 / model.points.var(axis=0)
    return np.clip(wanted, slab_quantiles(model.prior, 1e-4), slab_quantiles(model.prior, 0.9))


def first_state(model: MixtureModel, key: tuple[int, ...], share_in: float) -> State:
    rng, prior = generator(*key), model.prior
    limits = slab_quantiles(prior, 1e-5), slab_quantiles(prior, 0.99)
    spread = np.exp(rng.normal(0, 0.7, len(prior.group_of)))
    rates = np.clip(_smooth_rates(model) * spread, *limits)
    select_at_random(prior, rates, share_in, rng)
    variances = np.exp(rng.normal(0, 1, 2)) * [1, model.has_clusters]
    latent = model.draw_latent(0.0, rng)
    held = np.clip(0.0, model.held.quantiles[0], model.held.quantiles[-1])
    sigma2 = model.dispersion_quantile(0.3) if model.dispersion_prior else _first_sigma2(model)
    return State(np.append(rates, variances), sigma2, latent, key, held)


def _first_sigma2(model: MixtureModel) -> float:
    sigma2 = float(model.outcome.y.var()) if model.is_linear else 1.0
    if model.sigma_prior:
        return min(max(sigma2, model.sigma2_quantile(1e-3)), model.sigma2_quantile(1 - 1e-3))
    return sigma2


def first_tuning(model: MixtureModel, rank: int | str | None) -> Tuning:
    points, prior, rates = model.points, model.prior, _smooth_rates(model)
    same_group = np.equal.outer(prior.group_of, prior.group_of)
    alike = np.atleast_2d(np.corrcoef(points.T)) ** 4 + same_group
    affinity = (alike + 0.1) * (prior.group_of >= 0) * (1 - np.eye(len(rates))) + 1e-300
    table = ProposalTable(
        _usable(_USUAL_SHARES, model),
        np.append(np.log(rates), [0, 0]),
        np.eye(len(rates) + 2),
        affinity / affinity.sum(axis=1, keepdims=True),
        points.var(axis=0),
    )
    knots = points[:0]
    if rank is not None:
        count = _FIRST_RANK if rank == "auto" else min(_FIRST_RANK, int(rank))
        knots = spread_knots(points, rates, count)
    return Tuning(table, points[:0], rates[:0], knots, len(rates) + 4, _first_sigma2(model))


def _usable(shares: np.ndarray, model: MixtureModel) -> np.ndarray:
    selectable = (model.prior.group_of >= 0).sum()
    return shares * np.array([selectable > 0, selectable > 1] + [True] * (len(MOVES) - 2))


def retuned(
    model: MixtureModel,
    tuning: Tuning,
    draws: np.ndarray,
    acceptance_counts: np.ndarray,
    states: list[State],
    rank: int | str | None,
) -> Tuning:
    """From the later part of a stage's `draws`, and the `states` at its end."""
    draws = draws[len(draws) // 3 :]
    thetas = _thetas_of(model, draws)
    sigma2 = float(np.median(draws[:, :, model.design.shape[1]])) if model.is_linear else 1.0
    table = _table(model, tuning.table, thetas, acceptance_counts)
    tuning = replace(tuning, sigma2=sigma2, table=table)
    pilot_draws = _pilot_draws_among(thetas, table.variances)
    rates = np.quantile(thetas[:, :-2], 0.85, axis=0)
    rates += 0.1 * np.minimum(thetas[:, :-2], 1 / table.variances).mean(axis=0)
    rates += 1e-3 * _smooth_rates(model)
    tuning, responses = _with_sites(model, tuning, states)
    if rank is not None:
        weights, now = _row_weights(model, tuning, states[0]), len(tuning.model_knots)
        # Early on, the roughest draws are those of a chain that has yet to drop an exposure.
        tried = pilot_draws[:-3:2] if len(draws) < _SETTLED_LENGTH else pilot_draws[1::2]
        knots = _model_knots(model, rates, tried, weights, rank, now)
        tuning = replace(tuning, model_knots=knots)
    busy = _unsettled(thetas) + int((thetas[:, :-2] > 0).sum()) // len(thetas) // 2 + 2
    refused = is_often_refused(acceptance_counts)
    return with_surrogate(model, tuning, rates, pilot_draws, responses, busy, refused)


def _thetas_of(model: MixtureModel, draws: np.ndarray) -> np.ndarray:
    first, size = model.design.shape[1] + 1, model.points.shape[1] + 2
    return draws[:, :, first : first + size].reshape(-1, size)


def _with_sites(
    model: MixtureModel, tuning: Tuning, states: list[State]
) -> tuple[Tuning, Responses]:
    """Also responses like those that the surrogate will meet."""
    first, sites = states[0], NO_SITES
    if model.is_of_counts:
        tuning = replace(tuning, sites=tuned_sites(model, tuning, states))
        return tuning, responses_at(model, tuning, first)
    # Under sites lambda_id is held, and only at low rank has it cheap steps of its own.
    if model.latents and (len(tuning.model_knots) or not model.has_clusters):
        count = -(-_PREDICTORS // len(states))
        draws = [draw for state in states for draw in predictors(model, tuning, state, count)]
        sites = fitted_sites(model, draws, first.theta[-1])
    responses = model.responses(first.latent)
    if len(sites.weights):
        responses = GaussianApproximation(model, sites, first.theta[-1], draws[0]).responses
    return replace(tuning, sites=sites), model.less_held(responses, first.held)


def _row_weights(model: MixtureModel, tuning: Tuning, state: State) -> np.ndarray:
    """The precision of each row's noise, relative to sigma2."""
    weights = tuning.sites.weights
    return weights if len(weights) else model.responses(state.latent).roots ** 2


def _unsettled(thetas: np.ndarray) -> int:
    """How many exposures come and go."""
    inclusion = (thetas[:, :-2] > 0).mean(axis=0)
    return int(np.sum((inclusion > 0.02) & (inclusion < 0.98)))


def _table(
    model: MixtureModel, table: ProposalTable, thetas: np.ndarray, acceptance_counts: np.ndarray
) -> ProposalTable:
    used, logs = thetas > 0, np.log(np.where(thetas > 0, thetas, 1))
    counts = used.sum(axis=0)
    centre = np.where(counts > 5, logs.sum(axis=0) / np.maximum(counts, 1), table.centre)
    gaps = (logs - centre) * used / np.sqrt(counts + 1)
    covariance = gaps.T @ gaps
    variances = 0.1 * np.diag(covariance) + np.diag(table.covariance) / (counts + 1)
    tried, accepted = acceptance_counts[: len(MOVES)].T
    rates = (accepted + 0.5) / (tried + 3)
    # Moves that are seldom accepted give way, and a redraw that works is worth several steps.
    shares = _USUAL_SHARES * np.clip(rates / 0.2, 0.12, 1)
    shares[-1] += 3 * rates[-1] / (1 + _unsettled(thetas))
    covariance += np.diag(variances)
    return table._replace(move_shares=_usable(shares, model), centre=centre, covariance=covariance)


def _pilot_draws_among(thetas: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Draws to test an approximation on, most of them from among those with the roughest h."""
    order = np.argsort(thetas[:, -2] * np.minimum(thetas[:, :-2] * variances, 1).sum(axis=1) ** 2)
    return thetas[order[(np.linspace(0.03, 0.93, _PILOT_DRAWS) ** 0.4 * len(order)).astype(int)]]


def rank_error(model: MixtureModel, tuning: Tuning, draws: np.ndarray, state: State) -> float:
    thetas = _pilot_draws_among(_thetas_of(model, draws), tuning.table.variances)
    weights = _row_weights(model, tuning, state)
    return float(_rank_errors(model, tuning.model_knots, thetas, weights)[-1])


def _rank_errors(
    model: MixtureModel, knots: np.ndarray, thetas: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """What `RANK_ERROR_BOUND` bounds, on average over `thetas`, for the first 1, 2, ... knots."""
    errors = [t[-2] * KnotCovariance(knots, t[:-2]).missed(model.points, weights) for t in thetas]
    return np.mean(errors, axis=0)


def _model_knots(
    model: MixtureModel,
    rates: np.ndarray,
    thetas: np.ndarray,
    weights: np.ndarray,
    rank: int | str,
    now: int,
) -> np.ndarray:
    if rank != "auto":
        count = min(int(rank), 2 * max(now, _FIRST_RANK) + int(rank) // 2)
        return spread_knots(model.points, rates, count)
    knots = choose_knots(model.points, rates, min(2 * now + 32, MOST_RANK))
    # With a margin, since the draws that follow are not those that it is measured on.
    enough = _rank_errors(model, knots, thetas, weights) < 0.5 * RANK_ERROR_BOUND
    count = int(enough.argmax()) + 1 if enough.any() else 2 * len(knots)
    # A short stage can miss the roughest h, so the rank falls only by steps.
    count = min(max(count, _LEAST_RANK, 3 * now // 5), 2 * now + 32, MOST_RANK)
    return knots[:count] if count <= len(knots) else spread_knots(model.points, rates, count)
