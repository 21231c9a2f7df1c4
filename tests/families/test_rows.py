"""The compiled rows of every family, against SciPy, in the bulk and far into the tails."""

import numpy as np
import pytest
from kinds import KINDS, every_kind, expected, outcome_of, reach, with_extras

import covey
from covey.backends.dispatch import cpu_likelihood
from covey.linalg.design_matrix import DesignMatrix
from covey.runtime.workers import Workers


def check(outcome, design, coefficients, threads=1, form=DesignMatrix.of):
    workers, width = Workers(threads), design.shape[1]
    likelihood = cpu_likelihood(form(design), outcome.packed(), workers)
    coefficients = with_extras(outcome, coefficients)
    values, gradients = likelihood.values_and_gradients(coefficients)
    only_values, ones = likelihood.values(coefficients), np.ones((1, coefficients.shape[1]))
    at_ones = likelihood.values(ones)
    workers.close()

    def wanted(at):
        eta = at[:, :width] @ design.T + outcome.offset
        return expected(outcome, eta, *np.exp(at[:, width:].T[:, :, None]))

    rows, slopes = wanted(coefficients)
    totals, rounding = rows.sum(axis=1), 1e-12
    if outcome.family.name not in ("binomial", "poisson", "gamma", "gaussian"):
        totals, rounding = totals + at_ones - wanted(ones)[0].sum(), 1e-12 * len(design)
    np.testing.assert_allclose(values, totals, rtol=1e-11, atol=rounding)
    np.testing.assert_allclose(only_values, values, rtol=1e-13, atol=1e-13)
    errors = np.abs(gradients[:, :width] - slopes @ design)
    assert (errors <= 1e-10 * (np.abs(slopes) @ np.abs(design) + 0.01)).all()
    for step, found in zip(1e-5 * np.eye(len(ones.T))[width:], gradients.T[width:], strict=True):
        change = (wanted(coefficients + step)[0] - wanted(coefficients - step)[0]).sum(axis=1)
        np.testing.assert_allclose(found, change / 2e-5, rtol=1e-6, atol=1e-7 * len(design))
    return values, gradients


@every_kind
@pytest.mark.parametrize(
    "shape", [(1, 1, 1), (47, 2, 15), (50, 7, 17), (6200, 4, 33), (9, 63, 300), (500, 70, 130)]
)
def test_awkward_sizes(family, counts, shape):
    rows, width, particles = shape
    rng = np.random.default_rng(1)
    design = rng.normal(size=(rows, width)) / width**0.5
    design[:, 0] = 1
    coefficients = rng.normal(0, 0.2, (particles, width))
    coefficients[:, 0] += 2
    check(outcome_of(family, counts, rows, rng), design, coefficients)


@every_kind
def test_a_design_of_codes(family, counts):
    rng = np.random.default_rng(6)
    design = rng.random((6300, 30)) * (rng.random((6300, 30)) < 0.1)
    outcome = outcome_of(family, counts, len(design), rng)
    design[:, 4] = 1
    design[np.count_nonzero(design, axis=1) > 8] = np.eye(30)[4]

    def coded(dense):
        found = DesignMatrix.of(dense).compressed()
        assert not found.is_dense
        return found

    check(outcome, design, rng.random((20, 30)) / 2, form=coded)


@every_kind
def test_far_tails_row_by_row(family, counts):
    rng = np.random.default_rng(2)
    sizes = np.geomspace(1e-9, reach(family), 400)
    for _ in range(8):
        check(outcome_of(family, counts, 1, rng), np.ones((1, 1)), np.r_[sizes, -sizes][:, None])


@every_kind
def test_numpy_derivatives_agree(family, counts):
    rng = np.random.default_rng(3)
    outcome, eta = outcome_of(family, counts, 200, rng), rng.normal(0, 4, 200)
    extras = [1.7] * outcome.packed().likelihood.extras
    slopes, curvatures = outcome.derivatives(eta, *extras)
    np.testing.assert_allclose(slopes, expected(outcome, eta, *extras)[1], rtol=1e-9, atol=1e-12)
    if family.is_linear or not family.has_plateau:
        below, above = (expected(outcome, eta + step, *extras)[1] for step in (-1e-5, 1e-5))
        np.testing.assert_allclose(curvatures, (below - above) / 2e-5, rtol=1e-5, atol=1e-8)


@pytest.mark.parametrize("rows", [3000, 60_000])
def test_threads_change_no_bit(rows):
    rng = np.random.default_rng(4)
    problem = outcome_of(covey.binomial(), False, rows, rng), rng.normal(size=(rows, 5))
    coefficients = rng.normal(size=(100, 5))
    for one, three in zip(
        check(*problem, coefficients), check(*problem, coefficients, 3), strict=True
    ):
        np.testing.assert_array_equal(one, three)


@every_kind
def test_overflow_and_nan_never_look_likely(family, counts):
    outcome = outcome_of(family, counts, 100, np.random.default_rng(5))
    likelihood = cpu_likelihood(DesignMatrix.of(np.ones((100, 1))), outcome.packed(), Workers())
    extremes = [[np.nan], [0.7]]
    if family.is_linear or not family.has_plateau:
        extremes[:0] = [[1e4], [-1e4], [1e200], [-1e200], [np.inf], [-np.inf]]
    values = likelihood.values(np.pad(extremes, ((0, 0), (0, outcome.packed().likelihood.extras))))
    assert not (values[:-1] > values[-1] - 1000).any()


@pytest.mark.parametrize(
    ("family", "counts"), [kind for kind in KINDS if kind[0].third_derivative_bound], ids=str
)
@pytest.mark.parametrize("spread", [1, 4, 25])
def test_the_bound_holds_far_into_the_tails(family, counts, spread):
    rng, rows = np.random.default_rng(1), 100_000
    outcome, eta = outcome_of(family, counts, rows, rng), rng.normal(0, spread, rows)
    reach = 10 ** rng.uniform(-2, 1.3, rows)
    change = reach * rng.choice([-1, -0.6, 0.3, 1], rows)
    slopes, curvatures = outcome.derivatives(eta)
    before, after = expected(outcome, eta)[0], expected(outcome, eta + change)[0]
    remainders = np.abs(after - before - slopes * change + curvatures * change**2 / 2)
    bounds = (
        family.third_derivative_bound(outcome, eta, curvatures, reach) * np.abs(change) ** 3 / 6
    )
    rounding = 1e-12 * (1 + np.abs(before) + np.abs(after))
    assert (remainders <= bounds + rounding).all()
    assert (remainders > 0.9 * bounds + rounding).any()
