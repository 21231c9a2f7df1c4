"""The compiled rows of every family, against SciPy, in the bulk and far into the tails."""

from dataclasses import replace

import numpy as np
import pytest
from kinds import (
    KINDS,
    coordinates_of,
    every_kind,
    expected,
    outcome_of,
    plain_coordinates,
    reach,
    values_of,
    with_extras,
)
from truth import distribution, simulate

import covey
from covey.backends.dispatch import cpu_likelihood
from covey.linalg.design_matrix import DesignMatrix
from covey.runtime.workers import Workers


def check(outcome, design, coefficients, threads=1, form=DesignMatrix.of):
    workers, width = Workers(threads), design.shape[1]
    likelihood = cpu_likelihood(form(design), outcome.packed(), workers)
    coordinates = coordinates_of(outcome, len(coefficients))
    points, ones = with_extras(outcome, coefficients, coordinates), np.ones((1, width))
    values, gradients = likelihood.values_and_gradients(points)
    only_values, plain = likelihood.values(points), plain_coordinates(outcome)
    at_ones = likelihood.values(with_extras(outcome, ones, plain))
    workers.close()

    def wanted(at, own):
        extras = values_of(outcome.family, own).T[:, :, None]
        return expected(outcome, at @ design.T + outcome.offset, *extras)

    rows, slopes, *of_extras = wanted(coefficients, coordinates)
    totals, rounding = rows.sum(axis=1), 1e-12
    if of_extras:
        totals, rounding = totals + at_ones - wanted(ones, plain)[0].sum(), 1e-12 * len(design)
    np.testing.assert_allclose(values, totals, rtol=1e-11, atol=rounding)
    np.testing.assert_allclose(only_values, values, rtol=1e-13, atol=1e-13)
    errors = np.abs(gradients[:, :width] - slopes @ design)
    assert (errors <= 1e-10 * (np.abs(slopes) @ np.abs(design) + 0.01)).all()
    for step, own in zip(0.5 * np.eye(plain.size), of_extras, strict=True):
        along = with_extras(outcome, ones, plain + step) - with_extras(outcome, ones, plain - step)
        found = gradients @ along[0]
        np.testing.assert_allclose(found, own.sum(axis=1), rtol=1e-9, atol=1e-10 * len(design))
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
    extras = 1.7 * values_of(family, plain_coordinates(outcome))[0]
    slopes, curvatures = outcome.derivatives(eta, *extras)
    np.testing.assert_allclose(slopes, expected(outcome, eta, *extras)[1], rtol=1e-9, atol=1e-12)
    if family.is_log_concave:
        below, above = (expected(outcome, eta + step, *extras)[1] for step in (-1e-5, 1e-5))
        np.testing.assert_allclose(curvatures, (below - above) / 2e-5, rtol=1e-5, atol=1e-8)


@pytest.mark.parametrize(
    ("family", "counts"),
    [kind for kind in KINDS if not (kind[0].is_log_concave or kind[0].has_plateau)],
    ids=str,
)
@pytest.mark.parametrize("eta", [-2.0, 0.3])
def test_where_a_row_may_be_convex_its_curvature_is_about_the_information(family, counts, eta):
    rng, rows = np.random.default_rng(3), 100_000
    etas, extras = np.full(rows, eta), [12.0, 3.0][: len(family.parameters)]
    trials = np.full(rows, 6) if counts else None
    y = simulate(family, etas, rng, None, 6 if counts else 1, extras)
    outcome = replace(outcome_of(family, counts, 1, rng), y=y, trials=trials)
    curvatures = outcome.derivatives(etas, *extras)[1]
    assert curvatures.min() > 0
    information = np.mean(expected(outcome, etas, *extras)[1] ** 2)
    if family.name == "beta_binomial":  # Its is that of the best linear estimate, and so no more.
        mean, variance = distribution(family, eta, None, 6 if counts else 1, extras).stats()
        np.testing.assert_allclose(curvatures, (mean * (1 - family.mean(eta))) ** 2 / variance)
        assert 0.9 * information < curvatures.mean() < 1.03 * information
    else:
        assert curvatures.mean() == pytest.approx(information, rel=0.03)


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
    plain = plain_coordinates(outcome).repeat(len(extremes), axis=0)
    values = likelihood.values(with_extras(outcome, extremes, plain))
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
