"""Leave-one-out for rows that pin down their own h, with that integrated out."""

import functools

import numpy as np

from covey.gp.cavity import cavities
from covey.gp.dense import correlations
from covey.models.kmr.effect import KernelEffect
from covey.results.loo import pointwise
from covey.results.pareto import smoothed
from covey.results.posterior import Posterior
from covey.runtime.workers import Workers, slices

# Rows with a Pareto k above this get their own h integrated out.
_DOUBTFUL_K = 0.5


def kmr_pointwise(table: Posterior, workers: Workers) -> np.ndarray:
    """Each row's elpd, p_loo and Pareto k, with any nugget integrated out."""
    outcome, chosen, (_, h, *nugget) = table.model.outcome, table.usual_draws, table.terms
    assert isinstance(h, KernelEffect)
    nugget_sds = np.sqrt(table.record.of("sigma2_nugget") if nugget else 0.0 * chosen)[:, None]
    family, under_normal = outcome.family, outcome.family.augmentation.log_density
    with_nugget = functools.partial(under_normal, sds=nugget_sds) if nugget else None
    values = pointwise(table, workers, with_nugget)
    doubtful = np.flatnonzero(~(values[:, 2] <= _DOUBTFUL_K))
    if table.record.state.knots is not None or not len(doubtful):
        return values
    eta, squares = table.predictor(table.fitted_rows, chosen)(slice(0, len(values))), h.squares()
    logs = np.empty((len(eta), len(doubtful)))
    for rate, members in h.nodes(np.arange(len(eta))):
        variance = h.variances[members].mean()
        covariance = variance * correlations(squares, rate)
        for part in slices(len(members), 2000):
            some = members[part]
            sds, precisions = nugget_sds[some], variance / h.variances[some]
            _, slopes, curvatures = family.integrated_likelihood(outcome, eta[some], sds, 2)
            latent = h.values[some]
            shifts, spreads = cavities(slopes, curvatures, doubtful, latent, covariance, precisions)
            means, total_sds = eta[some][:, doubtful] + shifts, np.sqrt(spreads + sds**2)
            logs[some] = under_normal(outcome[doubtful], means, total_sds)
    found = smoothed(logs, table.efficiency)
    found[:, 1] = values[doubtful, 0] + values[doubtful, 1] - found[:, 0]
    # Draws of a small nugget can give these weights the heavier tail of the two.
    is_better = ~(found[:, 2] > values[doubtful, 2])
    values[doubtful[is_better]] = found[is_better]
    return values
