"""What each held prior makes of a Gaussian likelihood, while normals stand in for the others."""

from typing import NamedTuple

import numpy as np
from scipy import special

from covey.gp.held import Held
from covey.models.kmr.conditional import Conditional

_AROUND, _BETWEEN = np.linspace(-7, 7, 43), np.linspace(0, 1, 40)
# In log density, how far below the stand-ins' own mode a raised bound must stay.
_MARGIN = 2.0
# Past this log sigma2_h, no hidden mode is looked for.
_MOST_LOG_VARIANCE = 7.0


class Tilted(NamedTuple):
    """By set and held value: the posterior's moments, and the likelihood's own precision and slope.

    By set, `gains` is about how much the true priors add to the log evidence, up to a constant.
    """

    means: np.ndarray
    variances: np.ndarray
    precisions: np.ndarray
    slopes: np.ndarray
    gains: np.ndarray


def tilted(
    held: Held, precision: np.ndarray, linear: np.ndarray, centres: np.ndarray, spreads: np.ndarray
) -> Tilted:
    """For sets of likelihoods. All but `gains` are in the stand-ins' standard units."""
    covariance = np.linalg.inv(precision * spreads * spreads[:, None] + np.eye(len(held)))
    means = np.einsum("kij,kj->ki", covariance, (linear - precision @ centres) * spreads)
    variances = covariance.diagonal(axis1=1, axis2=2)
    precisions, slopes = np.maximum(1 / variances - 1, 1e-10), means / variances
    # Cells follow the prior, the likelihood, the stand-in's posterior, and the way between.
    peaks = slopes / precisions
    middle = (held.quantiles[len(held.quantiles) // 2] - centres) / spreads
    others = [
        peaks + _AROUND[:, None, None] / np.sqrt(precisions),
        means + _AROUND[:, None, None] * np.sqrt(variances),
        middle + _BETWEEN[:, None, None] * (peaks - middle),
    ]
    of_prior = np.repeat(held.quantiles[:, None], len(means), axis=1)
    edges = np.sort(np.vstack([of_prior, centres + spreads * np.vstack(others)]), axis=0)
    values = (edges[1:] + edges[:-1]) / 2
    logs = held.log_densities(values) + np.log(np.maximum(np.diff(edges, axis=0), 1e-320))
    gaps = (values - centres) / spreads - means
    logs += gaps * (slopes - precisions * (means + gaps / 2))
    totals = special.logsumexp(logs, axis=0)
    shares = np.exp(logs - totals)
    shifts = (shares * gaps).sum(axis=0)
    gains = (totals + (means**2 - np.log(variances)) / 2).sum(axis=1)
    spread = (shares * (gaps - shifts) ** 2).sum(axis=0)
    return Tilted(means + shifts, spread, precisions, slopes, gains)


def checked_gains(conditional: Conditional) -> np.ndarray:
    """Less a penalty, if the sites stray from the likelihood where the priors put the values."""
    model, own = conditional.model, conditional.model.held_entries
    found = tilted(model.held, *conditional.held_likelihood(), model.centres, model.spreads)
    noise = np.zeros((len(found.gains), len(model.basis) + len(conditional.spectrum.values)))
    before = conditional.draw_standard(noise).correction
    noise[:, own] = model.centres + model.spreads * found.means
    after = conditional.draw_standard(conditional.standard(noise)[0]).correction
    is_plausible = conditional.sites.log_variances < _MOST_LOG_VARIANCE
    return np.where(is_plausible, found.gains - 2 * np.abs(after - before), -np.inf)


def raised(conditional: Conditional, bounds: np.ndarray) -> np.ndarray:
    """The bounds on the evidence, raised where the stand-ins hide a mode of the true priors.

    The gains rest on sites far from where they were fitted. So they may add to the range that is
    sampled, but can never push the stand-ins' own mode out of it.
    """
    assert conditional.model.reference
    ceiling, usual = conditional.model.reference
    return np.fmax(
        bounds, np.minimum(bounds + checked_gains(conditional) - usual, ceiling - _MARGIN)
    )
