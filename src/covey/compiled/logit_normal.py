"""The binomial likelihood averaged over a normal in the log odds, with its first two derivatives.

The integrand is log-concave, so the trapezoid rule runs outwards from its mode until nothing is
left. Its step resolves both that peak and the logistic's curve, for a relative error near 1e-7.
"""

import numpy as np

from covey.compiled import maths
from covey.compiled.building import compile_loop, inlined
from covey.compiled.simd import WIDTH, Vector, any_less, fill, if_less, load, negative_size, store

# The longest step: in sds at the mode, and in log odds.
_STEP_IN_SDS, _STEP_IN_LOG_ODDS = 1.1, 0.5
_NEGLIGIBLE = 1e-6
_MOST_NEWTON_STEPS, _MOST_NODES = 100, 20_000


@inlined
def _row(eta: Vector, y: Vector, trials: Vector) -> tuple[Vector, Vector, Vector]:
    """The log likelihood, its slope and its downward curvature."""
    odds = maths.exp_of_negative(negative_size(eta))
    likelier = 1.0 / (1.0 + odds)
    value = y * eta - trials * (if_less(eta, 0.0, 0.0, eta) + maths.log1p(odds))
    slope = y - trials * if_less(eta, 0.0, odds, 1.0) * likelier
    return value, slope, trials * odds * likelier * likelier


@inlined
def _mode(mean: Vector, sd: Vector, y: Vector, trials: Vector) -> tuple[Vector, Vector]:
    """In sds from the mean, and the precision there. Newton's steps stay within a bracket."""
    successes, failures = y + 0.5, trials - y + 0.5
    weight = sd * successes * failures / (trials + 1.0)
    z = weight * (maths.log(successes / failures) - mean) / (1.0 + sd * weight)
    low, high, precision = sd * (y - trials), sd * y, fill(1.0)
    # Below this, under one success is expected, which is the nearer bound if trials are many.
    scarce = 0.0 - (mean + maths.log(trials + 1.0)) / sd
    scarce = if_less(scarce, 0.0 - sd, scarce, 0.0 - sd)
    low = if_less(low, scarce, scarce, low)
    z = if_less(z, low, low, if_less(high, z, high, z))
    for step in range(_MOST_NEWTON_STEPS):
        _, slope, curvature = _row(mean + sd * z, y, trials)
        gradient, precision = sd * slope - z, 1.0 + sd * sd * curvature
        if not any_less(0.02 * precision, gradient * gradient):
            break
        low, high = if_less(0.0, gradient, z, low), if_less(0.0, gradient, high, z)
        newton, middle = z + gradient / precision, 0.5 * (low + high)
        moved = middle if step % 8 == 7 else if_less(newton, low, middle, newton)
        z = if_less(0.02 * precision, gradient * gradient, if_less(high, moved, middle, moved), z)
    return z, precision


@compile_loop
def _integrate(given: np.ndarray, found: np.ndarray) -> None:
    """Each is flat: the means, sds, successes and trials; the three results."""
    size = len(given) // 4
    for at in range(0, size, WIDTH):
        mean, sd = load(given, at), load(given, size + at)
        y, trials = load(given, 2 * size + at), load(given, 3 * size + at)
        centre, precision = _mode(mean, sd, y, trials)
        step_precision = precision / _STEP_IN_SDS**2 + sd * sd / _STEP_IN_LOG_ODDS**2
        log_step = -0.5 * maths.log(step_precision)
        step, (top, first_slope, _) = maths.exp(log_step), _row(mean + sd * centre, y, trials)
        top = top - 0.5 * centre * centre
        total, slopes, shifts, products = fill(1.0), fill(0.0), fill(0.0), fill(0.0)
        for side in (-1.0, 1.0):
            for node in range(1, _MOST_NODES):
                z = centre + (side * node) * step
                value, slope, _ = _row(mean + sd * z, y, trials)
                weight = maths.exp(value - 0.5 * z * z - top)
                change, shift = slope - first_slope, weight * (z - centre)
                total, slopes = total + weight, slopes + weight * change
                shifts, products = shifts + shift, products + shift * change
                if not any_less(_NEGLIGIBLE, weight):
                    break
        store(found, at, top + log_step + maths.log(total * (2 * np.pi) ** -0.5))
        store(found, size + at, first_slope + slopes / total)
        # The derivative of an expectation is its covariance with the normal's score.
        store(found, 2 * size + at, (shifts * slopes / total - products) / (total * sd))


def logit_normal(
    means: np.ndarray, sds: np.ndarray, successes: np.ndarray, trials: np.ndarray
) -> np.ndarray:
    """The log, its slope and its downward curvature in the mean, stacked. All four broadcast."""
    parts = means, np.maximum(sds, 1e-7), successes, trials
    whole = np.broadcast(*parts)
    given = np.empty((4, whole.size + -whole.size % WIDTH))
    given[:, whole.size :] = 1
    for row, part in zip(given, parts, strict=True):
        row[: whole.size].reshape(whole.shape)[...] = part
    found = np.empty((3, given.shape[1]))
    _integrate(given.ravel(), found.ravel())
    return found[:, : whole.size].reshape(3, *whole.shape)
