"""A binary outcome's risk, averaged over the observed covariates and any random intercept."""

import numpy as np
from scipy import special

_POINTS, _WEIGHTS = np.polynomial.hermite_e.hermegauss(31)
_RISK_NODES = 25
_BINS = 400


def average_risk(link: str, eta: np.ndarray, variance: float, h: np.ndarray) -> np.ndarray:
    """For one draw's `eta` without h. It is smooth in h, so a few values give all the others."""
    # Rows are binned, with each shared between its two nearest nodes so as to keep their mean.
    nodes, step = np.linspace(eta.min(), eta.max() + 1e-9, _BINS, retstep=True)
    lower, part = np.divmod((eta - nodes[0]) / step, 1)
    bins = np.append(lower, lower + 1).astype(int)
    weights = np.bincount(bins, np.append(1 - part, part), _BINS)[:_BINS]

    def log_risk(shifts: np.ndarray) -> np.ndarray:
        predictors = shifts[:, None] + nodes
        if link == "probit":
            risks = special.ndtr(predictors / np.sqrt(1 + variance))
        elif variance:
            at_points = special.expit(predictors[..., None] + variance**0.5 * _POINTS)
            risks = at_points @ _WEIGHTS / _WEIGHTS.sum()
        else:
            risks = special.expit(predictors)
        return np.log(np.maximum(risks @ weights / len(eta), 1e-300))

    domain = [h.min(), h.max() + 1e-6]
    return np.exp(np.polynomial.Chebyshev.interpolate(log_risk, _RISK_NODES, domain)(h))
