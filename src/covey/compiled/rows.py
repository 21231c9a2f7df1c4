"""One row's log likelihood, up to a constant, for every family and link.

Each function takes the linear predictor and two numbers that describe the row's response. It
returns `(value, factor, slope)`. The log likelihood is `value + sign * log(factor)`, with the sign
given in `ROWS`: factors are multiplied over many rows, so that one log serves them all. `slope` is
the derivative in the linear predictor. Families with a scale parameter leave out their precision.
"""

import math
from typing import Any

from covey.compiled import maths
from covey.compiled.building import inlined
from covey.compiled.simd import Vector, fill, if_less, negative_size

Row = tuple[Vector, Vector, Vector]

_NORMAL_PEAK = 1 / math.sqrt(2 * math.pi)


@inlined
def logit_binary(eta: Vector, sign: Vector, unused: Vector) -> Row:
    margin = sign * eta
    odds = maths.exp_of_negative(negative_size(eta))
    slope = sign * if_less(margin, 0.0, 1.0, odds) / (1.0 + odds)
    return if_less(margin, 0.0, margin, 0.0), 1.0 + odds, slope


@inlined
def logit_counts(eta: Vector, successes: Vector, failures: Vector) -> Row:
    near = negative_size(eta)
    odds = maths.exp_of_negative(near)
    trials = successes + failures
    unlikely = if_less(eta, 0.0, successes, failures)
    rise = unlikely - trials * odds / (1.0 + odds)
    value = unlikely * near - trials * maths.log1p(odds)
    return value, fill(1.0), if_less(eta, 0.0, rise, 0.0 - rise)


@inlined
def probit_binary(eta: Vector, sign: Vector, unused: Vector) -> Row:
    margin = sign * eta
    log_bell = -0.5 * eta * eta
    bell = maths.exp_of_negative(log_bell)
    tail = maths.scaled_normal_tail(negative_size(eta))
    factor = if_less(margin, 0.0, tail, 1.0 - bell * tail)
    slope = sign * _NORMAL_PEAK * if_less(margin, 0.0, 1.0, bell) / factor
    return if_less(margin, 0.0, log_bell, 0.0), factor, slope


@inlined
def probit_counts(eta: Vector, successes: Vector, failures: Vector) -> Row:
    log_bell = -0.5 * eta * eta
    bell = maths.exp_of_negative(log_bell)
    tail = maths.scaled_normal_tail(negative_size(eta))
    unlikely = if_less(eta, 0.0, successes, failures)
    likely = if_less(eta, 0.0, failures, successes)
    value = unlikely * (log_bell + maths.log(tail)) + likely * maths.log1p(0.0 - bell * tail)
    rise = _NORMAL_PEAK * (unlikely / tail - likely * bell / (1.0 - bell * tail))
    return value, fill(1.0), if_less(eta, 0.0, rise, 0.0 - rise)


@inlined
def poisson_log(gap: Vector, count: Vector, at_least_one: Vector) -> Row:
    """`gap` is eta - log(at_least_one): centred so, counts in the billions do not cancel."""
    excess = at_least_one * maths.expm1(gap)
    return count * gap - excess, fill(1.0), (count - at_least_one) - excess


@inlined
def gamma_log(gap: Vector, unused: Vector, also_unused: Vector) -> Row:
    """`gap` is eta - log(y)."""
    excess = maths.expm1(0.0 - gap)
    return (0.0 - gap) - excess, fill(1.0), excess


@inlined
def gaussian_identity(gap: Vector, unused: Vector, also_unused: Vector) -> Row:
    """`gap` is eta - y."""
    return -0.5 * gap * gap, fill(1.0), 0.0 - gap


@inlined
def gaussian_log(eta: Vector, y: Vector, unused: Vector) -> Row:
    mean = maths.exp(eta)
    residual = y - mean
    return -0.5 * residual * residual, fill(1.0), residual * mean


@inlined
def gaussian_inverse(eta: Vector, y: Vector, unused: Vector) -> Row:
    mean = 1.0 / eta
    residual = mean - y
    return -0.5 * residual * residual, fill(1.0), residual * mean * mean


ROWS: dict[str, tuple[Any, float]] = {
    "logit_binary": (logit_binary, -1.0),
    "logit_counts": (logit_counts, 0.0),
    "probit_binary": (probit_binary, 1.0),
    "probit_counts": (probit_counts, 0.0),
    "poisson_log": (poisson_log, 0.0),
    "gamma_log": (gamma_log, 0.0),
    "gaussian_identity": (gaussian_identity, 0.0),
    "gaussian_log": (gaussian_log, 0.0),
    "gaussian_inverse": (gaussian_inverse, 0.0),
}
