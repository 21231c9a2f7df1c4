"""The compiled parts of log Gamma, against SciPy, series and plain products."""

import math

import numpy as np
import pytest
from scipy import special

from covey.compiled import maths
from covey.compiled.building import compile_loop
from covey.compiled.gamma_functions import log_rising, stirling_remainder
from covey.compiled.simd import WIDTH, load, store


def both_functions(logs, counts, remainders, factors, slopes, rises, rise_slopes):
    for at in range(0, len(logs), WIDTH):
        log_x = load(logs, at)
        remainder, factor, slope = stirling_remainder(maths.exp(log_x), log_x)
        rise, rise_slope = log_rising(log_x, load(counts, at))
        store(remainders, at, remainder)
        store(factors, at, factor)
        store(slopes, at, slope)
        store(rises, at, rise)
        store(rise_slopes, at, rise_slope)


@pytest.fixture(scope="module")
def compiled():
    loop = compile_loop(both_functions)

    def at(logs, count=0.0):
        padded = np.resize(logs, WIDTH * math.ceil(len(logs) / WIDTH))
        found = np.empty((5, len(padded)))
        loop(padded, np.full(len(padded), float(count)), *found)
        return found[:, : len(logs)]

    return at


def test_stirlings_remainder_from_shapes_that_underflow(compiled):
    logs = np.r_[
        -np.geomspace(1e5, 1e-3, 300), np.linspace(0, 4, 300), np.log([8 - 1e-14, 8, 8 + 1e-14])
    ]
    x, (value, factor, slope) = np.exp(logs), compiled(logs)[:3]
    wanted = special.gammaln(x + 1) - (x + 0.5) * logs + x - np.log(2 * np.pi) / 2
    np.testing.assert_allclose(value - np.log(factor), wanted, rtol=1e-13, atol=1e-12)
    np.testing.assert_allclose(slope, x * (special.digamma(x + 1) - logs) - 0.5, 0, 1e-12)
    assert ((factor > 0.002) & (factor <= 1)).all()


def test_stirlings_remainder_where_log_gamma_would_cancel(compiled):
    logs = np.geomspace(4, 700, 300)
    inverse, (value, factor, slope) = np.exp(-logs), compiled(logs)[:3]
    powers = np.array([1, 3, 5])
    terms = inverse[:, None] ** powers / [12, -360, 1260]
    np.testing.assert_allclose(value - np.log(factor), terms.sum(axis=1), 0, 1e-12)
    np.testing.assert_allclose(slope, -terms @ powers, 0, 1e-12)


@pytest.mark.parametrize("count", [0, 1, 2, 7, 8, 9, 300])
def test_a_rising_factorial_is_its_product(compiled, count):
    logs = np.r_[0, -np.geomspace(1e-3, 1e5, 200), np.geomspace(1e-3, 600, 200)]
    with np.errstate(divide="ignore"):
        steps = np.log(np.arange(count))
    value, slope = compiled(logs, count)[3:]
    wanted = np.logaddexp(logs[:, None], steps).sum(axis=1)
    np.testing.assert_allclose(value - value[0], wanted - wanted[0], rtol=1e-12, atol=1e-11)
    np.testing.assert_allclose(slope, special.expit(logs[:, None] - steps).sum(1), 1e-12, 1e-12)


@pytest.mark.parametrize("count", [1e9, 4e15])
def test_a_rising_factorial_of_a_huge_count(compiled, count):
    x = np.r_[1, np.geomspace(1e-9, 100, 200)]
    value, slope = compiled(np.log(x), count)[3:]
    wanted = x * np.log(count) + x * (x - 1) / (2 * count) - special.gammaln(x)
    np.testing.assert_allclose(value - value[0], wanted - wanted[0], rtol=1e-12, atol=1e-11)
    np.testing.assert_allclose(slope, x * (special.digamma(x + count) - special.digamma(x)), 1e-12)
