"""The default prior on coefficients: one normal on the rows' linear predictors.

Its scale is set from the data. docs/default-prior.md has the definition and its reasons.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from covey.backends.dispatch import cpu_likelihood
from covey.families.base import Outcome
from covey.fixed_effects.collapsing import Collapsed
from covey.fixed_effects.cuts import CutPrior
from covey.fixed_effects.joint_newton import search_for
from covey.fixed_effects.laplace import Laplace
from covey.fixed_effects.model import Glm
from covey.formula.design import Design
from covey.linalg.design_matrix import DesignMatrix
from covey.linalg.qr import QR, stacked_factor, weighted_factor
from covey.priors.coefficients import NormalPrior
from covey.priors.ridge import Ridge
from covey.priors.scale import ScalePrior
from covey.runtime.workers import Workers

# For links with no units: the sd of the linear predictor's level, over its sd about that.
_LEVEL_SD = 5.0
# For links with units: the sd, in those of the response.
_SD_IN_UNITS = 10.0
# A row whose linear predictor is further than this from the informative rows' counts for less.
_SATURATED = 10.0
_VAGUE_SD, _SETTLED, _MOST_ROUNDS = 1e4, 0.01, 100
_RIDGE_SDS = 2.0 ** np.arange(-1, 7.1, 0.5)


def under_default_prior(
    design: Design,
    data: Collapsed,
    scales: Sequence[ScalePrior],
    workers: Workers,
    cuts: CutPrior | None = None,
) -> tuple[Glm, Laplace | None]:
    """The model, and its mode if that had to be found. Imputed tables come stacked."""
    outcome, qr = data.original, data.qr
    family, size = outcome.family, outcome.family.observations(outcome)
    crowding = float(np.clip(2 * len(qr.pivots) * design.imputations / size - 1, 0, 1) ** 2)
    ridge, level = Ridge(qr, design.sources), family.constant_predictor(outcome)
    if least_sd := family.link_function.least_sd:
        form = _Form(design, data.matrix, ridge.root(crowding), level, workers)
        vague = NormalPrior(np.zeros(len(design.names)), np.zeros((0, 0)), "")
        return _scaled_by_its_mode(Glm.of(data, vague, scales, cuts), form, least_sd)
    unit, strength = _response_unit(design, outcome, qr, level), 1.0
    if crowding and family.link_function.keeps_units:
        strength = _SD_IN_UNITS / _best_ridge_sd(design, ridge, level, unit)
    form = _Form(design, data.matrix, ridge.root(crowding, strength), level, workers)
    rows = qr.factor / qr.rows**0.5
    prior = form.prior(rows, qr.ones @ qr.factor / qr.rows)
    return Glm.of(data, _with_sd(prior, _SD_IN_UNITS * unit), scales), None


@dataclass(frozen=True)
class _Form:
    """The prior at an sd of 1. It is centred on a linear predictor of `level` in every row."""

    design: Design
    matrix: DesignMatrix
    ridge: np.ndarray
    level: float
    workers: Workers

    def prior(self, rows: np.ndarray, pull: np.ndarray) -> NormalPrior:
        """`pull` is the mean row, times the precision of the linear predictor there."""
        root = rows
        if len(self.ridge) or len(rows) != len(pull):
            root = stacked_factor(rows, self.ridge)
        mean = np.eye(1, len(pull))[0]
        if not self.design.has_intercept:
            mean = np.linalg.solve(root, np.linalg.solve(root.T, pull))
        return NormalPrior(self.level * mean, root, "", is_default=True)

    def weighted(self, weights: np.ndarray) -> tuple[NormalPrior, np.ndarray]:
        """Also S, such that |S beta|^2 is the weighted sum of squares of the centred predictors."""
        factor, ones = weighted_factor(
            self.matrix, self.design.has_intercept, weights, self.workers
        )
        total = ones @ ones
        middle = ones @ factor / total
        spread = factor - np.outer(ones, middle)
        rows = spread + np.outer(ones / total**0.5, middle / _LEVEL_SD)
        return self.prior(rows, middle / _LEVEL_SD**2), spread


def _with_sd(prior: NormalPrior, sd: float) -> NormalPrior:
    description = (
        f"coefficients normal on the linear predictor; its scale of {sd:.3g} is set from the data "
        "(default)"
    )
    return replace(prior, root=prior.root / sd, description=description)


def _scaled_by_its_mode(model: Glm, form: _Form, least_sd: float) -> tuple[Glm, Laplace]:
    """Alternates the mode and the sd, from a vague prior down to the first sd that agrees."""
    workers, rank = form.workers, len(model.qr.pivots)
    likelihood = cpu_likelihood(model.matrix, model.rows, workers)
    leverages = model.qr.leverages(model.matrix, model.sizes, workers)
    # A design of nothing but zeros has no leverage, and its prior is all ridge.
    unit, spread = form.weighted(leverages if rank else leverages + 1)
    sd, shares, mode = _VAGUE_SD, np.ones(1), None
    for _ in range(_MOST_ROUNDS):
        prior = _with_sd(unit, sd)
        # Stacked tables hold each row's evidence that many times over.
        tables = form.design.imputations
        stacked = prior if tables == 1 else replace(prior, root=prior.root * tables**0.5)
        search = search_for(model.with_prior(stacked), likelihood, workers)
        last = None if mode is None else mode.centre
        mode = search.first_mode() if mode is None else search.under_new_prior(mode)
        if mode.centre is last:
            break
        new_shares = _unsaturated_shares(model, mode, workers)
        if len(shares) > 1 or len(new_shares) > 1:
            unit, spread = form.weighted(leverages * new_shares)
        variance = np.square(spread @ mode.centre).sum() / max(rank - 1, 1)
        new_sd = math.sqrt(least_sd**2 + variance)
        if (np.abs(new_shares / shares * (sd / new_sd) ** 2 - 1) < _SETTLED).all():
            break
        sd, shares = new_sd, new_shares
    assert mode is not None
    return model.with_prior(prior), mode


def _unsaturated_shares(model: Glm, mode: Laplace, workers: Workers) -> np.ndarray:
    """A dose at which everyone dies says nothing of the slope, so it must not set its unit."""
    eta, blocks = np.empty(len(model.matrix)), model.matrix.blocks()

    def fill(rows: slice) -> None:
        eta[rows] = model.matrix[rows].times(mode.centre)

    def informed(rows: slice) -> np.ndarray:
        own, extras = model.outcome[rows], mode.values
        information = own.derivatives(eta[rows] + own.shift, *extras)[1] + 1e-300
        return np.array([information @ eta[rows], information.sum()])

    list(workers.map(fill, blocks))
    lowest, highest = eta.min(), eta.max()
    if highest - lowest > _SATURATED:
        middle = np.divide(*sum(workers.map(informed, blocks), np.zeros(2)))
        if max(highest - middle, middle - lowest) > _SATURATED:
            return np.square(_SATURATED / np.maximum(np.abs(eta - middle), _SATURATED))
    return np.ones(1)


def _response_unit(design: Design, outcome: Outcome, qr: QR, level: float) -> float:
    """The units that the link gives to the linear predictor."""
    if outcome.family.link_function.has_pole:
        nonzero = outcome[outcome.y != 0]
        return 1 / nonzero.quantile(np.abs(nonzero.y), 0.1)
    fitted: np.ndarray | float = level
    if not design.has_intercept:
        distinct = design.distinct.times(qr.solve(level * qr.ones))
        fitted = distinct[design.repeats.places] if design.repeats else distinct
    squares = outcome.average(np.square(outcome.y - outcome.shift - fitted))
    return (squares or outcome.average(np.square(outcome.y - outcome.average(outcome.y)))) ** 0.5


def _best_ridge_sd(design: Design, ridge: Ridge, level: float, unit: float) -> float:
    """In units of the response: that with the most evidence, were the design fully crowded."""
    qr, tables = ridge.qr, design.imputations
    rank, rows = len(qr.pivots), qr.rows / tables
    # In this basis the data and the ridge are both diagonal, with shares that add up to 1.
    stacked = np.vstack([qr.factor / qr.rows**0.5, ridge.root(1.0)])
    left, values, _ = np.linalg.svd(np.linalg.qr(stacked)[0][:rank], full_matrices=False)
    shares = np.minimum(values**2, 1)
    squares = np.square((qr.response - level * qr.ones) @ left / unit) / tables
    residual = (qr.residual / unit) ** 2 / tables
    sigmas = np.geomspace(1e-4, 10, 400)
    # sigma has its default prior, exponential with a mean of 1.
    rest = (1 + rank - rows) * np.log(sigmas) - sigmas - residual / (2 * sigmas**2)

    def log_evidence(sd: float) -> float:
        precisions = shares / _SD_IN_UNITS**2 + (1 - shares) / sd**2
        variances = sigmas[:, None] ** 2 + rows * shares / precisions
        return special.logsumexp(rest - 0.5 * (np.log(variances) + squares / variances).sum(axis=1))

    return float(max(_RIDGE_SDS, key=log_evidence))
