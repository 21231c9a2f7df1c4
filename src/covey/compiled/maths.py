"""exp, log and the normal tail on vectors, to a relative error near 1e-14.

Each polynomial is the Chebyshev interpolant of the function and range named above it.
"""

import math

from covey.compiled.building import inlined
from covey.compiled.simd import Vector, bitwise, if_less, polynomial

_LOG_2 = math.log(2)
# Adding this rounds to an integer, and leaves that integer's biased exponent in the low bits.
_ROUNDER = 1.5 * 2.0**52 + 1023
_TWO_TO_52_BITS = 0x4330000000000000
# exp saturates here, a little inside the range of float64.
EXP_LIMIT = 708.0

_low_bits_as_exponent = bitwise("shl", 52)
_exponent_as_low_bits = bitwise("lshr", 52)
_added_to_two_to_52 = bitwise("or_", _TWO_TO_52_BITS)
_without_exponent = bitwise("and_", 2**52 - 1)
_with_unit_exponent = bitwise("or_", 1023 << 52)

# fmt: off
# (exp(r) - 1 - r) / r^2 for |r| <= log(2) / 2
_exp_remainder = polynomial([
    2.761379555451986e-07, 2.7625102005388108e-06, 2.4801536409064087e-05,
    0.0001984120875699232, 0.0013888888905871347, 0.008333333353717156,
    0.041666666666651364, 0.16666666666648303, 0.5,
])
# 2 atanh(s) / s as a function of s^2, for |s| <= 1 / 3
_atanh_ratio = polynomial([
    0.17780763826113302, 0.09880789048764786, 0.13591305485579894, 0.15363676248891633,
    0.1818285980047391, 0.22222190861346283, 0.2857142911165716, 0.399999999952876,
    0.6666666666668257, 2.0,
])
# Phi(-a) exp(a^2 / 2) / t as a function of 2 t - 1, where t = 5 / (5 + a), for all a >= 0
_tail_ratio = polynomial([
    1.0302982970664645e-09, 4.725561365281301e-10, -1.1628151930906424e-08,
    -5.9657187226535785e-09, 8.436038429018422e-08, 6.469950447570599e-08,
    -5.519749882043928e-07, -7.944080988292788e-07, 3.335294407532635e-06,
    9.95177881414558e-06, -1.1874850914525268e-05, -0.00010897958933578602,
    -0.0001595739342207339, 0.0005986753149438795, 0.004159013365495872,
    0.013823727745090606, 0.03300407323382147, 0.06270663133408723,
    0.09906112319399875, 0.13307650057801368, 0.15383860995001258,
])
# fmt: on


@inlined
def _split_exp(x: Vector) -> tuple[Vector, Vector]:
    """A power of two and a small excess, with exp(x) = power * (1 + excess)."""
    x = if_less(x, -EXP_LIMIT, -EXP_LIMIT, x)
    rounded = x * (1 / _LOG_2) + _ROUNDER
    rest = x - (rounded - _ROUNDER) * _LOG_2
    return _low_bits_as_exponent(rounded), rest + rest * rest * _exp_remainder(rest)


@inlined
def exp_of_negative(x: Vector) -> Vector:
    power, excess = _split_exp(x)
    return power + power * excess


@inlined
def exp(x: Vector) -> Vector:
    return exp_of_negative(if_less(EXP_LIMIT, x, EXP_LIMIT, x))


@inlined
def expm1(x: Vector) -> Vector:
    power, excess = _split_exp(if_less(EXP_LIMIT, x, EXP_LIMIT, x))
    return (power - 1.0) + power * excess


@inlined
def log1p(x: Vector) -> Vector:
    """For -1/2 <= x <= 1."""
    return log1p_of_ratio(x, 1.0)


@inlined
def log1p_of_ratio(top: Vector, bottom: Vector) -> Vector:
    """With one division in all."""
    ratio = top / (2.0 * bottom + top)
    return ratio * _atanh_ratio(ratio * ratio)


@inlined
def log(x: Vector) -> Vector:
    """For positive finite x. Zero gives -709; the last term keeps NaN from turning finite."""
    exponent = _added_to_two_to_52(_exponent_as_low_bits(x)) - (2.0**52 + 1023)
    return exponent * _LOG_2 + log1p(_with_unit_exponent(_without_exponent(x)) - 1.0) + 0.0 * x


@inlined
def wide_log1p(x: Vector) -> Vector:
    """For any finite x from 0. The second term is what rounding takes from a small one."""
    whole = 1.0 + x
    return log(whole) + if_less(x, 1.0, x - (whole - 1.0), 0.0)


@inlined
def scaled_normal_tail(x: Vector) -> Vector:
    """Phi(x) exp(x^2 / 2) for x <= 0, which stays in range long after Phi(x) underflows."""
    shrunk = 5.0 / (5.0 - x)
    return shrunk * _tail_ratio(2.0 * shrunk - 1.0)
