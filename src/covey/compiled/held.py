"""Metropolis steps for coefficients whose priors are not normal, each in its prior's own scale."""

import math
from typing import Any, NamedTuple

import numpy as np

from covey.compiled.building import called, compile_loop

KINDS = ("t", "laplace", "positive", "uniform")


class HeldTable(NamedTuple):
    """For each prior: its place in KINDS, and half the length of its middle 68%.

    `shapes` has a t's degrees of freedom, a gamma's shape, or where a uniform of length 1 starts.
    """

    kinds: np.ndarray
    shapes: np.ndarray
    widths: np.ndarray


@called
def _log_prior(table: HeldTable, which: int, value: float) -> float:
    kind, shape = table.kinds[which], table.shapes[which]
    if kind == 0:
        return -(shape + 1) / 2 * math.log1p(value * value / shape)
    if kind == 1:
        return -abs(value)
    if kind == 2:
        return (shape - 1) * math.log(value) - value if value > 0 else -math.inf
    return 0.0 if shape <= value <= shape + 1 else -math.inf


@called
def _from_prior(table: HeldTable, which: int, rng: Any) -> float:
    kind, shape = table.kinds[which], table.shapes[which]
    if kind == 0:
        return rng.standard_normal() * math.sqrt(shape / 2 / rng.standard_gamma(shape / 2))
    if kind == 1:
        return rng.standard_exponential() - rng.standard_exponential()
    if kind == 2:
        return max(rng.standard_gamma(shape), 1e-300)
    return shape + rng.random()


@compile_loop
def add_log_priors(table: HeldTable, values: np.ndarray, out: np.ndarray) -> None:
    """Up to constants. Both arrays are (points, priors)."""
    for point in range(len(values)):
        for which in range(values.shape[1]):
            out[point, which] += _log_prior(table, which, values[point, which])


@compile_loop
def draw_priors(table: HeldTable, rng: Any, out: np.ndarray) -> None:
    for point in range(len(out)):
        for which in range(out.shape[1]):
            out[point, which] = _from_prior(table, which, rng)


@called
def _offer(
    table: HeldTable, which: int, value: float, slope: float, precision: float, rng: Any
) -> tuple[float, float]:
    """A change to one value, and the log ratio that decides it.

    Draws from the prior and from the likelihood cross between the modes that a conflict makes.
    """
    choice, sd = rng.random(), 1 / math.sqrt(max(precision, 1e-200))
    if choice < 0.25:
        new = _from_prior(table, which, rng)
        return new, (new - value) * (slope - 0.5 * precision * (new - value))
    ratio = -_log_prior(table, which, value)
    if choice < 0.5 and precision > 1e-200:
        new = value + sd * (slope * sd + rng.standard_normal())
        return new, ratio + _log_prior(table, which, new)
    step = math.exp(1.2 - 8 * rng.random() ** 3) * rng.standard_normal()
    if choice < 0.65:
        new, ratio = value * math.exp(step), ratio + step
    else:
        new = value + step * (sd if choice < 0.8 else min(sd, table.widths[which]))
    ratio += (new - value) * (slope - 0.5 * precision * (new - value))
    return new, ratio + _log_prior(table, which, new)


@compile_loop
def gaussian_steps(
    table: HeldTable,
    precision: np.ndarray,
    slopes: np.ndarray,
    directions: np.ndarray,
    pulls: np.ndarray,
    values: np.ndarray,
    steps: int,
    rng: Any,
) -> None:
    """Reversible steps on `values`, in place, under the priors and a Gaussian likelihood.

    `slopes` are that likelihood's at the values, and follow them. Some steps are along a row of
    `directions`, and `pulls` is those times the precision.
    """
    count = len(values)
    for _ in range(steps):
        which, threshold = int(rng.random() * count), -rng.standard_exponential()
        if rng.random() < 0.7:
            value = values[which]
            new, ratio = _offer(table, which, value, slopes[which], precision[which, which], rng)
            if ratio > threshold:
                values[which] = new
                for other in range(count):
                    slopes[other] -= precision[which, other] * (new - value)
            continue
        step, ratio = math.exp(1.2 - 5 * rng.random() ** 3) * rng.standard_normal(), 0.0
        for other in range(count):
            change, value = step * directions[which, other], values[other]
            ratio += change * (slopes[other] - 0.5 * step * pulls[which, other])
            ratio += _log_prior(table, other, value + change) - _log_prior(table, other, value)
        if ratio > threshold:
            for other in range(count):
                values[other] += step * directions[which, other]
                slopes[other] -= step * pulls[which, other]


@compile_loop
def propose_along(
    table: HeldTable,
    lines: np.ndarray,
    zero: np.ndarray,
    points: np.ndarray,
    rng: Any,
    log_ratios: np.ndarray,
) -> None:
    """Moves each of `points`, which end in the held values, in place.

    It is stretched away from `zero`; or one value is redrawn or stretched, and the rest follow one
    of that value's `lines`. `log_ratios` gets the ratio of the held priors and the proposals.
    """
    count, width = len(table.kinds), points.shape[1]
    first = width - count
    for number in range(len(points)):
        point, choice, ratio = points[number], rng.random(), 0.0
        for which in range(count):
            ratio -= _log_prior(table, which, point[first + which])
        step = math.exp(0.7 - 3 * rng.random() ** 2) * rng.standard_normal()
        if choice < 0.3:
            ratio += width * step
            for place in range(width):
                point[place] = zero[place] + math.exp(step) * (point[place] - zero[place])
        else:
            line = int(rng.random() * len(lines))
            which = line % count
            value = point[first + which]
            if choice < 0.65:
                new, ratio = value * math.exp(step), ratio + step
            else:
                new = _from_prior(table, which, rng)
                ratio += _log_prior(table, which, value) - _log_prior(table, which, new)
            for place in range(width):
                point[place] += (new - value) * lines[line, place]
            point[first + which] = new
        for which in range(count):
            ratio += _log_prior(table, which, point[first + which])
        log_ratios[number] = ratio
