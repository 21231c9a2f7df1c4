"""A normaliser that is interpolated within a reach equals the one that is summed."""

import numpy as np
import pytest

import covey
from covey.backends.cpu import CpuLikelihood
from covey.backends.dispatch import with_normaliser
from covey.families.base import Outcome
from covey.linalg.design_matrix import DesignMatrix
from covey.runtime.workers import Workers


@pytest.mark.parametrize("centre", [-6.0, 0.0, 2.0, 9.0])
def test_its_error_is_that_of_rounding(centre):
    rng = np.random.default_rng(1)
    rows = Outcome(covey.negative_binomial(), np.exp(rng.uniform(0, 12, 5000)).round()).packed()
    of_rows = CpuLikelihood(DesignMatrix.of(np.ones((5000, 1))), rows, Workers())
    exact = with_normaliser(of_rows, rows)
    quick = with_normaliser(of_rows, rows, (np.array([centre]), np.array([0.499])))
    points = np.column_stack([np.full(200, 5.0), centre + np.linspace(-0.499, 0.499, 200)])
    assert quick.cost < exact.cost
    np.testing.assert_allclose(quick.values(points), exact.values(points), rtol=1e-12)
    slopes = [own.values_and_gradients(points)[1] for own in (quick, exact)]
    np.testing.assert_allclose(*slopes, atol=1e-9 * np.abs(slopes[1]).max())
