"""Leave-one-out where a row's part in the posterior is not the density that is to be predicted."""

import numpy as np
from scipy import special

from covey.results.pareto import smoothed


def left_out(log_parts: np.ndarray, log_densities: np.ndarray, efficiency: float) -> np.ndarray:
    """Each row's elpd, p_loo and Pareto k, from draws by rows.

    The estimate is the mean of density / part over that of 1 / part, and each is smoothed.
    """
    below, above = smoothed(log_parts, efficiency), smoothed(log_parts - log_densities, efficiency)
    elpd = below[:, 0] - above[:, 0]
    fitted = special.logsumexp(log_densities, axis=0) - np.log(len(log_densities))
    # A ratio that is nearly constant has no tail to judge.
    varies = np.ptp([log_parts, log_parts - log_densities], axis=1) > 1
    shapes = np.array([below[:, 2], above[:, 2]])
    shapes = np.where(varies, shapes, np.minimum(shapes, 0)).max(axis=0)
    return np.column_stack([elpd, fitted - elpd, shapes])
