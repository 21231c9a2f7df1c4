"""A log-concave likelihood, to a power, averaged over a normal in its linear predictor."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from covey.families.base import Outcome

_POINTS, _WEIGHTS = np.polynomial.hermite_e.hermegauss(25)
_MOST_NEWTON_STEPS = 60


def log_average(
    likelihood: Callable[[np.ndarray, int], Sequence[np.ndarray]],
    means: np.ndarray,
    sds: np.ndarray,
    powers: np.ndarray,
) -> np.ndarray:
    """By quadrature about the integrand's mode.

    `likelihood` gives its log, and then as many as are asked for of its slope and its downward
    curvature.
    """
    mode, longest = np.zeros(means.shape), 2 / np.maximum(sds, 1e-100)
    last = mode
    for _ in range(_MOST_NEWTON_STEPS):
        _, slopes, curvatures = likelihood(means + sds * mode, 2)
        precisions = 1 + powers * sds**2 * np.maximum(curvatures, 0)
        step = (powers * sds * slopes - mode) / precisions
        if (step**2 * precisions).max() < 0.01:
            break
        # Halved at each turn, so that steps cannot swing from one flat side to the other for ever.
        longest = np.where(step * last < 0, np.abs(last) / 2, longest)
        mode = mode + (last := np.clip(step, -longest, longest))
    total = np.full(means.shape, -np.inf)
    for point, weight in zip(_POINTS, _WEIGHTS / _WEIGHTS.sum(), strict=True):
        at = mode + point / np.sqrt(precisions)
        logs = powers * likelihood(means + sds * at, 0)[0] + (point**2 - at**2) / 2
        total = np.logaddexp(total, logs + np.log(weight))
    return total - 0.5 * np.log(precisions)


def log_powered(
    outcome: Outcome, eta: np.ndarray, sds: np.ndarray, powers: np.ndarray, *extras: Any
) -> np.ndarray:
    """`log_average` of each row's density, for any family."""
    family = outcome.family

    def likelihood(at: np.ndarray, derivatives: int) -> list[np.ndarray]:
        others = family.derivatives(outcome, at, *extras) if derivatives else ()
        return [family.log_density(outcome, np.minimum(at, 300), *extras), *others]

    return log_average(likelihood, eta, sds, powers)
