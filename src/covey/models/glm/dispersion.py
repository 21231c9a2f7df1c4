"""Whether counts vary more than their family allows, which makes every interval too narrow."""

import numpy as np
from scipy import special

from covey.fixed_effects.model import Glm
from covey.formula.design import Design

_MOST_ROWS = 50_000
# It must be both this unlikely under the family, and enough to matter.
_CHANCE, _LEAST_RATIO = 1e-3, 1.15


def overdispersion(design: Design, model: Glm, coefficients: np.ndarray) -> float | None:
    """The counts' variance as a multiple of the family's, if that is clearly over 1.

    It is Pearson's statistic less its regression on the residuals, which small counts need.
    """
    family, rows = model.original.family, design.rows
    if not family.moments or (family.counts_successes and model.original.trials is None):
        return None
    chosen = slice(None, None, 1 + rows // _MOST_ROWS)
    outcome = model.original[chosen]
    eta = design.rows_at(chosen).times(coefficients) + outcome.shift
    means, variances, skews, room = family.moments(outcome, eta)
    residuals = outcome.y - means
    # A row with a tiny mean says little about the intervals, and could swamp the sum.
    weights, count = (room > 0) * np.minimum(variances, 1), model.original.total()
    excess = outcome.total(weights * np.nan_to_num((residuals**2 - skews * residuals) / variances))
    # Each coefficient takes up one row's worth, mostly from the rows that weigh most.
    used, total = len(model.qr.pivots) / count, outcome.total(weights)
    expected = total - used * outcome.total() * outcome.total(weights**2) / max(total, 1)
    if used >= 1 or expected < 1 or excess <= _LEAST_RATIO * expected:
        return None
    # Few rows or small counts skew the sum, so its tail is that of a gamma with the same skew.
    second = 2 * (1 - used) * outcome.total(weights**2 * room)
    third = (
        4 * (1 - used) * outcome.total(weights**3 * (2 + 1 / np.maximum(variances, 1e-300)) * room)
    )
    shape = 4 * second**3 / third**2
    chance = special.gammaincc(shape, shape + (excess - expected) * np.sqrt(shape / second))
    return float(excess / expected) if chance < _CHANCE else None
