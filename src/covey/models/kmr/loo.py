"""Leave-one-out for rows that pin down their own h, with that integrated out."""

import numpy as np

from covey.families.averaging import log_average
from covey.families.base import Outcome
from covey.gp.cavity import cavities
from covey.gp.dense import correlations
from covey.models.kmr.effect import KernelEffect
from covey.results.pareto import smoothed
from covey.results.posterior import Posterior
from covey.results.powered import left_out
from covey.runtime.workers import slices

# Rows with a Pareto k or a p_loo above these get their own h integrated out. The second is for a k
# that is low only because the largest weights were never drawn.
_DOUBTFUL_K, _DOUBTFUL_P = 0.5, 0.25
# In elpd. Missing the largest weights flatters a row, so an estimate this much lower is the better.
_FLATTERY = 0.1


def nugget_sds_of(table: Posterior) -> np.ndarray | None:
    """Or those of a Gaussian outcome's noise, with a row for each draw."""
    record = table.record
    return (
        np.sqrt(record.of(record.names[-1]))[:, None] if record.state.prior.nugget_sd_mean else None
    )


def under_normal(outcome: Outcome, eta: np.ndarray, sds: np.ndarray) -> np.ndarray:
    """Each row's log density, with a normal effect of these sds integrated out."""
    family = outcome.family
    return family.log_normaliser(outcome) + family.integrated_likelihood(outcome, eta, sds, 0)[0]


def improve(table: Posterior, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Mends each row's elpd, p_loo and Pareto k. Returns those mended, and their log densities."""
    outcome, chosen, h = table.model.outcome, table.usual_draws, table.terms[1]
    assert isinstance(h, KernelEffect)
    nugget = (given := nugget_sds_of(table)) is not None
    nugget_sds = np.zeros((len(chosen), 1)) if given is None else given
    family = outcome.family
    doubtful = np.flatnonzero(~(values[:, 2] <= _DOUBTFUL_K) | (values[:, 1] > _DOUBTFUL_P))
    if table.record.state.knots is not None or not len(doubtful):
        return doubtful[:0], np.zeros((len(chosen), 0))
    eta, squares = table.predictor(table.fitted_rows, chosen)(slice(0, len(values))), h.squares()
    logs, parts = np.empty((2, len(eta), len(doubtful)))
    own, is_survey = outcome[doubtful], table.model.is_survey
    # One unit of a frequency is left out, but the whole of a sampled row.
    staying = 0.0 if own.weights is None or is_survey else 1 - 1 / own.weights
    for rate, members in h.nodes(np.arange(len(eta))):
        variance = h.variances[members].mean()
        covariance = variance * correlations(squares, rate)
        for part in slices(len(members), 2000):
            some = members[part]
            sds, precisions = nugget_sds[some], variance / h.variances[some]
            _, *derivatives = family.integrated_likelihood(outcome, eta[some], sds, 2)
            slopes, curvatures = map(outcome.weighted, derivatives)
            shifts, spreads = cavities(
                slopes, curvatures, doubtful, h.values[some], covariance, precisions, staying
            )
            means, total_sds = eta[some][:, doubtful] + shifts, np.sqrt(spreads + sds**2)
            logs[some] = under_normal(own, means, total_sds)
            if is_survey:
                parts[some] = _powered(own, means, np.sqrt(spreads), sds if nugget else None)
    efficiency = table.efficiency
    found = left_out(parts, logs, efficiency) if is_survey else smoothed(logs, efficiency)
    found[:, 1] = values[doubtful, 0] + values[doubtful, 1] - found[:, 0]
    # Draws of a small nugget can give these weights the heavier tail of the two.
    is_better = ~(found[:, 2] > values[doubtful, 2])
    is_better |= found[:, 0] < values[doubtful, 0] - _FLATTERY
    values[doubtful[is_better]] = found[is_better]
    return doubtful[is_better], logs[:, is_better]


def _powered(
    outcome: Outcome, means: np.ndarray, sds: np.ndarray, nugget_sds: np.ndarray | None
) -> np.ndarray:
    """Each row's weighted likelihood, over its cavity. The nugget is inside the power."""
    family, powers = outcome.family, outcome.weighted(np.ones(len(outcome.y)))
    if nugget_sds is None and family.augmentation:
        return family.augmentation.log_powered(outcome, means, sds, powers)

    def likelihood(eta: np.ndarray, derivatives: int) -> list[np.ndarray]:
        return family.integrated_likelihood(outcome, eta, nugget_sds, derivatives)

    constants = powers * family.log_normaliser(outcome)
    return constants + log_average(likelihood, means, sds, powers)
