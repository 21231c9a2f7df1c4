"""Leave-one-out for rows that pin down their own h, with that integrated out."""

import numpy as np

from covey.compiled.logit_normal import logit_normal
from covey.families.outcome import Outcome
from covey.gp.cavity import cavities, log_density_under_normal
from covey.gp.dense import correlations
from covey.models.kmr.effect import KernelEffect
from covey.results.pareto import smoothed
from covey.results.prediction import ByBlock
from covey.runtime.workers import slices

# Rows with a Pareto k above this get their own h integrated out.
_DOUBTFUL_K = 0.5


def refine_loo(
    values: np.ndarray,
    h: KernelEffect,
    outcome: Outcome,
    predictor: ByBlock,
    nugget_sds: np.ndarray,
    efficiency: float,
) -> None:
    """Improve the rows' elpd, p_loo and Pareto k in place, from every draw of an exact fit."""
    doubtful = np.flatnonzero(~(values[:, 2] <= _DOUBTFUL_K))
    if not len(doubtful):
        return
    eta, trials = predictor(slice(0, len(values))), outcome.trials_or_ones
    logs = np.empty((len(eta), len(doubtful)))
    for rate, members in h.nodes(np.arange(len(eta))):
        variance = h.variances[members].mean()
        covariance = variance * correlations(h.locations.squares, rate)
        for part in slices(len(members), 2000):
            some = members[part]
            sds, precisions = nugget_sds[some], variance / h.variances[some]
            _, slopes, curvatures = logit_normal(eta[some], sds, outcome.y, trials)
            latent = h.values[some]
            shifts, spreads = cavities(slopes, curvatures, doubtful, latent, covariance, precisions)
            means, total_sds = eta[some][:, doubtful] + shifts, np.sqrt(spreads + sds**2)
            logs[some] = log_density_under_normal(outcome[doubtful], means, total_sds)
    found = smoothed(logs, efficiency)
    found[:, 1] = values[doubtful, 0] + values[doubtful, 1] - found[:, 0]
    # Draws of a small nugget can give these weights the heavier tail of the two.
    is_better = ~(found[:, 2] > values[doubtful, 2])
    values[doubtful[is_better]] = found[is_better]
