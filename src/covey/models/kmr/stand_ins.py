"""Normals that stand in for the held priors while sites are fitted, by expectation propagation."""

import math
from dataclasses import replace

import numpy as np

from covey.models.kmr.conditional import Conditional
from covey.models.kmr.model import Kmr
from covey.models.kmr.node import Node
from covey.models.kmr.patch import Fitted
from covey.models.kmr.tilting import checked_gains, tilted

_MOST_ROUNDS, _SWEEPS, _DAMPING = 6, 12, 0.6
# In root mean square log odds: the first stand-ins' sd, and the largest.
_FIRST_SD, _MOST_SD = 5.0, 100.0
# A stand-in's precision, over the likelihood's. A flatter one would need a far-off centre, and a
# tighter one would leave the likelihood to rounding.
_LEAST_SHARE, _MOST_SHARE = 0.05, 1e5


def with_fitted_stand_ins(model: Kmr) -> Kmr:
    """Under them, the held values have about their true posterior at a middling phi."""
    if not len(held := model.held):
        return model
    sizes = np.sqrt(np.square(model.design[:, model.held_entries]).mean(axis=0)) / model.spreads
    units = 1 / np.where(sizes > 0, sizes, 1 / held.table.widths)
    model = model.with_stand_ins(np.zeros(len(held)), _FIRST_SD * units)
    log_phi = 0.4 * math.log(model.least_phi) + 0.6 * math.log(model.prior.phi_upper)
    last = np.full(len(held), np.inf)
    for done in range(_MOST_ROUNDS):
        node = Node(model, log_phi, Fitted.first_guess(model))
        likelihood, centres, spreads = _best(node).held_likelihood(), model.centres, model.spreads
        for sweep in range(_SWEEPS):
            found = tilted(held, *likelihood, centres, spreads)
            means, sds = centres + spreads * found.means[0], spreads * found.variances[0] ** 0.5
            own, slopes = found.precisions[0], found.slopes[0]
            least = np.maximum(_LEAST_SHARE * own, (spreads / (_MOST_SD * units)) ** 2)
            wanted = 1 / np.maximum(found.variances[0], 1e-20) - own
            wanted = np.maximum(np.minimum(wanted, _MOST_SHARE * own), least)
            pulls, share = found.means[0] * (wanted + own) - slopes, _DAMPING if sweep else 1.0
            precisions = 1 - share + share * wanted
            centres = centres + spreads * share * pulls / precisions
            spreads = spreads / np.sqrt(precisions)
        if (np.abs(means - last) < 0.3 * sds).all() or done == _MOST_ROUNDS - 1:
            break
        model, last = model.with_stand_ins(centres, spreads), means
    gain = checked_gains(_best(node))[0]
    return replace(model, reference=(node.fitted.bounds.max(), gain) if gain > -np.inf else None)


def _best(node: Node) -> Conditional:
    patch = max(node.patches, key=lambda patch: patch.log_masses.max())
    row, column = np.unravel_index(patch.log_masses.argmax(), patch.log_masses.shape)
    return patch.conditional(patch.middles[[row]], patch.band.middles[[column]])
