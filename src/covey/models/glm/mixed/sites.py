"""A normal in place of each row's likelihood. It shapes the coordinates, and decides nothing."""

from dataclasses import dataclass, replace

import numpy as np

from covey.models.glm.mixed.model import MixedGlm, Population
from covey.runtime.workers import row_blocks

# Gauss-Hermite's rule for a standard normal.
_NODES, _MASSES = np.array([-(3**0.5), 0, 3**0.5]), np.array([1, 4, 1]) / 6
# On a log, logit or probit scale: the furthest that a site moves at once, and its widest reach.
_LONGEST_MOVE, _WIDEST = 1.5, 2.5
_MOST_VALUES = 2**24


@dataclass(frozen=True)
class Sites:
    """A row's slope is `slopes - curvatures * (eta - the GLM's eta)`, at about `eta`.

    Both grow as this `power` of the family's first parameter, where its log is at the `reference`.
    They `lag` if they have yet to reach the particles that they were fitted to.
    """

    eta: np.ndarray
    slopes: np.ndarray
    curvatures: np.ndarray
    power: float
    reference: float
    lag: bool = False

    @classmethod
    def first(cls, model: MixedGlm, axes: np.ndarray) -> "Sites":
        eta = model.fixed.times(model.laplace.centre) + model.outcome.shift
        return _expanded(model, eta, None, axes, eta)

    def refitted(self, model: MixedGlm, population: Population) -> "Sites":
        """By the likelihood's mean slope and curvature over each row's linear predictor."""
        link, rows = model.outcome.family.link_function, len(model.matrix)
        if model.outcome.family.is_linear:
            return self
        usable = np.flatnonzero(np.isfinite(population.effects.sum(axis=1)))
        usable = usable[:: 1 + len(usable) // max(_MOST_VALUES // rows, 32)]
        coefficients = model.coefficients(population.effects[usable])
        centre = coefficients.mean(axis=0)
        eta, gaps = (
            model.matrix.times(centre) + model.outcome.shift,
            (coefficients - centre).T.copy(),
        )
        parts = (model.matrix[block].times(gaps) for block in row_blocks(rows, len(usable)))
        sds = np.sqrt(np.concatenate([np.vecdot(part, part) for part in parts]) / len(usable))
        unit = 0.2 * np.abs(self.eta) if link.has_pole else np.inf if link.keeps_units else 1.0
        near = eta.clip(self.eta - _LONGEST_MOVE * unit, self.eta + _LONGEST_MOVE * unit)
        base = model.fixed.times(model.laplace.centre) + model.outcome.shift
        axes = np.median(population.axes[usable], axis=0)
        found = _expanded(model, near, np.minimum(sds, _WIDEST * unit), axes, base)
        return replace(found, lag=bool((near != eta).any()))

    def multipliers(self, arguments: np.ndarray) -> np.ndarray | float:
        """A power under 1 is that of a share of the variance, whose other share never changes."""
        if not (share := abs(self.power)):
            return 1.0
        gaps = arguments[:, 0] - self.reference
        return 1 / (1 - share + share * np.exp(gaps if self.power < 0 else -gaps))

    def multiplier_slopes(self, multipliers: np.ndarray) -> np.ndarray:
        """In the first argument."""
        return np.sign(self.power) * multipliers * (1 - (1 - abs(self.power)) * multipliers)


def _expanded(
    model: MixedGlm, eta: np.ndarray, sds: np.ndarray | None, axes: np.ndarray, base: np.ndarray
) -> Sites:
    extras, scale, outcome = model.extras, model.glm.scale, model.outcome
    values = extras.values(axes[None])[0] if extras else axes
    own = () if scale else values
    if sds is None:
        slopes, curvatures = outcome.derivatives(eta, *own)
    else:
        each = [outcome.derivatives(eta + node * sds, *own) for node in _NODES]
        slopes, curvatures = np.tensordot(_MASSES, np.array(each), 1)
    power, precision = 0.0, 1.0
    if scale:
        power = -2 / scale.parameter.power
        precision = values[0] ** power
    elif extras and extras.sets_precision:
        ends = ([values[0] * np.exp(step), *values[1:]] for step in (-0.25, 0.25))
        totals = [outcome.derivatives(eta, *end)[1].sum() for end in ends]
        power = float(np.nan_to_num(2 * np.log(totals[1] / totals[0])).clip(-1, 1))
        power = float(round(power)) if abs(power) > 0.97 else power
    slopes, curvatures = np.nan_to_num(
        precision * np.array([slopes, curvatures]), posinf=0, neginf=0
    )
    curvatures = curvatures.clip(0)
    reference = float(np.log(values[0])) if power else 0.0
    return Sites(eta, slopes + curvatures * (eta - base), curvatures, power, reference)
