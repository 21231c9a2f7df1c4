"""Parts of log Gamma on vectors, in forms that do not cancel however large their arguments."""

import math

from covey.compiled import maths
from covey.compiled.building import inlined
from covey.compiled.simd import Vector, fill, if_less, polynomial

# Stirling's series has the accuracy of `maths` from here up.
_SHIFT = 8
_LOG_SHIFT = math.log(_SHIFT)
# Below this log, a number is as good as 0 beside any count.
_LEAST_LOG = -600.0

# The series for log Gamma and digamma, in 1 / x^2. These are Bernoulli's numbers over
# 2 k (2 k - 1), and over 2 k.
_stirling_series = polynomial([-691 / 360360, 1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12])
_digamma_series = polynomial([-691 / 32760, 1 / 132, -1 / 240, 1 / 252, -1 / 120, 1 / 12])


@inlined
def _series(x: Vector) -> tuple[Vector, Vector]:
    """For x from the shift up: Stirling's remainder, and digamma(x) - log x."""
    inverse = 1.0 / x
    square = inverse * inverse
    return inverse * _stirling_series(square), -0.5 * inverse - square * _digamma_series(square)


@inlined
def stirling_remainder(x: Vector, log_x: Vector) -> tuple[Vector, Vector, Vector]:
    """S(x) = log Gamma(x) - (x - 1/2) log x + x - log(2 pi) / 2, for any x.

    S is the first result less the log of the second, which is from 0.002 to 1. The third is the
    slope of S in log x.
    """
    shift = float(_SHIFT)
    inverse, product, others = 1.0 / (x + shift), fill(1.0), fill(0.0)
    for step in range(1, _SHIFT):
        factor = 1.0 - float(step) * inverse
        product, others = product * factor, others * factor + product
    lesser, greater = if_less(x, shift, x, shift), if_less(x, shift, shift, x)
    growth = maths.log1p_of_ratio(lesser, greater) + if_less(x, shift, _LOG_SHIFT - log_x, 0.0)
    remainder, digamma = _series(x + shift)
    slope = x * (growth + digamma - inverse * others / product) - 0.5
    return remainder + (x + 0.5) * growth - shift, product, slope


@inlined
def log_rising(log_x: Vector, count: Vector) -> tuple[Vector, Vector]:
    """log Gamma(x + count) - log Gamma(x), less a function of the count; and its slope in log x.

    Both arguments are raised until Stirling's series holds. Its terms are then paired about the
    larger of x and the count, since either may be so large that they would cancel.
    """
    floored = if_less(log_x, _LEAST_LOG, _LEAST_LOG, log_x)
    x, product, slope = maths.exp(floored), fill(1.0), fill(0.0)
    for step in range(_SHIFT):
        product = product * ((x + float(step)) / (x + count + float(step)))
        slope = slope + count / (x + count + float(step)) * x / (x + float(step))
    low = x + float(_SHIFT)
    high, lesser = low + count, if_less(x, count, x, count)
    large, small = if_less(x, count, count + float(_SHIFT), low), lesser + float(_SHIFT)
    value = (large - 0.5) * maths.log1p(lesser / large) + lesser * maths.log(high)
    value = value - (small - 0.5) * maths.log(small) + maths.log(product)
    at_high, at_low = _series(high), _series(low)
    value = value + at_high[0] - at_low[0] + if_less(0.0, count, log_x - floored, 0.0)
    return value, slope + x * (maths.wide_log1p(count / low) + at_high[1] - at_low[1])
