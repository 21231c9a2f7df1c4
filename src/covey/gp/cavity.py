"""Leave-one-out densities with a row's own latent value integrated out.

A row that pins down its own h makes plain importance weights heavy-tailed. So each draw is slid
along the line on which that row's h moves and the others follow as the posterior would have them.
To second order in the other rows, that leaves a normal "cavity" for the row's linear predictor.
"""

import numpy as np


def cavities(
    slopes: np.ndarray,
    curvatures: np.ndarray,
    rows: np.ndarray,
    latent: np.ndarray,
    covariance: np.ndarray,
    precisions: np.ndarray,
    staying: np.ndarray | float = 0.0,
) -> tuple[np.ndarray, np.ndarray]:
    """Their means less the draws' own values, and their variances: each (draws, `rows`).

    Each draw's `latent` has the prior N(0, covariance / its precision). Of each row's likelihood,
    the share that is `staying` counts with the others: that of the other units of a repeated row.
    """
    weights, own = curvatures.mean(axis=0), (rows, np.arange(len(rows)))
    units = np.zeros((len(covariance), len(rows)))
    units[own] = 1
    duals = np.linalg.solve(np.eye(len(covariance)) + weights[:, None] * covariance, units)
    lines = covariance @ duals
    duals, lines = duals / lines[own], lines / lines[own]
    prior_curvature = (duals * lines).sum(axis=0)
    lines[own] = 0
    own_slopes, own_curvatures = staying * slopes[:, rows], staying * curvatures[:, rows]
    total = precisions[:, None] * prior_curvature + curvatures @ lines**2 + own_curvatures
    slope = slopes @ lines - precisions[:, None] * (latent @ duals) + own_slopes
    return slope / total, 1 / total
