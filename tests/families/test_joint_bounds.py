"""Rows that take extras: their compiled derivatives, and the bounds on their remainders."""

from dataclasses import replace

import numpy as np
import pytest
from closed_forms import unnormalised
from kinds import KINDS, WITH_EXTRAS, coordinates_of, outcome_of, values_of
from scipy import special

from covey.compiled.stencil import row_derivatives
from covey.families.base import Outcome

BOUNDED = [family for family in WITH_EXTRAS if family.joint_derivative_bound]
ROWS = 30_000


@pytest.mark.parametrize(("family", "counts"), [k for k in KINDS if k[0] in WITH_EXTRAS], ids=str)
@pytest.mark.parametrize("spread", [1, 12])
def test_compiled_slopes_and_curvatures(family, counts, spread):
    rng = np.random.default_rng(1)
    outcome = replace(outcome_of(family, counts, 203, rng), offset=rng.normal(0, spread, 203))
    rows, ones = replace(outcome, weights=np.full(203, 3.0)).packed(), np.ones(203)
    for extras in outcome.family.arguments(values_of(family, coordinates_of(outcome, 6))):
        steps = rng.uniform(1e-6, 2e-6, 203), rng.uniform(1e-6, 2e-6, len(extras))
        slopes, curvatures = row_derivatives(rows, extras, *steps)
        point = np.array([outcome.offset, *(extras[at] * ones for at in rows.extra_places)])
        np.testing.assert_allclose(slopes.T, unnormalised(outcome, point)[1], 1e-9, 1e-10)
        for at, step in enumerate(1e-5 * np.eye(len(point))[:, :, None]):
            fall = unnormalised(outcome, point - step)[1] - unnormalised(outcome, point + step)[1]
            np.testing.assert_allclose(curvatures[:, at].T, fall / 2e-5, rtol=1e-5, atol=1e-5)


def rows_and_points(family, spread, rng):
    """Each row has extras of its own, and an outcome that need not suit them."""
    eta, extras = rng.normal(0, spread, ROWS), rng.uniform(-5, 7, (2, ROWS))
    if family.has_cuts:
        y = rng.integers(0, 3, ROWS)
        extras = [rng.normal(0, 2, ROWS), np.where(y == 1, np.exp(extras[1] / 2 - 1), 1e150)]
    elif family.name == "beta":
        y = special.expit(
            (eta + 10 ** rng.uniform(-2, 1, ROWS) * rng.normal(size=ROWS)).clip(-90, 30)
        )
    elif family.name == "student_t":
        y, extras[1] = eta + spread * rng.standard_cauchy(ROWS), np.abs(extras[1])
    else:
        y = np.floor(10 ** rng.uniform(-2, 4, ROWS))
    own = extras if family.has_cuts else extras[: len(family.parameters)]
    return Outcome(family, 1.0 * y), np.array([eta, *own])


@pytest.mark.parametrize("family", BOUNDED, ids=str)
@pytest.mark.parametrize("spread", [1, 4, 25])
def test_the_bound_holds_far_into_the_tails(family, spread):
    """On the third derivative itself, as a second difference of slopes, and on the remainder."""
    rng = np.random.default_rng(2)
    outcome, point = rows_and_points(family, spread, rng)
    reaches = 10 ** rng.uniform(-2.5, 0.7, point.shape) * (rng.random(point.shape) < 0.8)
    if family.has_cuts:  # A gap must stay positive, and an end level's is fixed.
        reaches[2] = np.minimum(reaches[2], 0.95 * point[2]) * (outcome.y == 1)
    step = reaches * rng.choice([-1, -1, -0.6, 0.3, 1, 1], point.shape)
    bounds = family.joint_derivative_bound(outcome, point[0], reaches[0], point[1:], reaches[1:])
    assert np.isfinite(bounds).all()

    def along(time):
        value, slopes = unnormalised(outcome, point + time * step)
        return value, (slopes * step).sum(axis=0)

    (before, slope), after = along(0), along(1)[0]
    rounding = 1e-12 * (1e3 + np.abs(before) + np.abs(after))
    for time in (0.05, 0.5, 0.95):
        low, middle, high = (along(time + side)[1] for side in (-0.05, 0, 0.05))
        assert (np.abs(low - 2 * middle + high) <= 0.05**2 * bounds + rounding).all()
    curvature = (along(-0.01)[1] - along(0.01)[1]) / 0.02
    remainders = np.abs(after - before - slope + curvature / 2)
    assert (remainders <= 1.01 * bounds / 6 + 100 * rounding).all()
    assert (remainders > 0.9 * bounds / 6 + 100 * rounding).any()
