"""Holds draws to a posterior on a grid by their quantiles, which heavy tails and modes all have."""

import numpy as np
from scipy import special


def cells(*clusters, count=150):
    """Edges that crowd about each (centre, width, reach), and spread out geometrically."""
    each = [
        centre + width * np.sinh(np.linspace(-1, 1, count) * np.arcsinh(reach / width))
        for centre, width, reach in clusters
    ]
    return np.unique(np.concatenate(each))


def worst_quantile(draws, log_density, edges, ess=4000):
    """In standard errors at the promised ESS, over each axis. `log_density` takes each of them."""
    middles = np.meshgrid(*((own[1:] + own[:-1]) / 2 for own in edges), indexing="ij", sparse=True)
    with np.errstate(all="ignore"):
        logs = np.fmax(log_density(*middles), -np.inf)
    masses = np.exp(logs - logs.max())
    for widths in np.meshgrid(*map(np.diff, edges), indexing="ij", sparse=True):
        masses = masses * widths
    errors = []
    for axis, (own, drawn) in enumerate(zip(edges, draws, strict=True)):
        below = np.cumsum(np.moveaxis(masses, axis, 0).reshape(len(own) - 1, -1).sum(axis=1))
        below = below / below[-1]
        for level in (0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99):
            at = np.abs(special.logit(below) - special.logit(level)).argmin()
            share, found = below[at], np.mean(np.asarray(drawn) <= own[at + 1])
            errors.append(abs(found - share) / np.sqrt(share * (1 - share) * 2 / ess))
    return max(errors)
