"""Latent variables against their exact distributions."""

import numpy as np
import pytest
from scipy import stats

from covey.compiled.latents import _MOST_EXCESS, _excess, draw_polya_gamma, draw_utilities


@pytest.mark.parametrize("eta", [0, 0.7, -3, 3.3, 12, 80])
@pytest.mark.parametrize("count", [0.02, 0.5, 0.99, 1, 2.3, 7])
def test_polya_gamma_draws_have_the_right_laplace_transform(eta, count):
    draws = np.empty(100_000)
    draw_polya_gamma(
        np.full(len(draws), 1.0 * count),
        np.full(len(draws), 1.0 * eta),
        np.random.default_rng(4),
        draws,
    )
    for rate in np.array([0.3, 1, 3]) / draws.mean():
        values = np.exp(-rate * draws)
        exact = (np.cosh(eta / 2) / np.cosh(np.sqrt(eta**2 / 4 + rate / 2))) ** count
        assert abs(values.mean() - exact) < 4 * values.std() / len(draws) ** 0.5


def test_the_jumps_of_a_fraction_are_thinned_from_enough():
    sizes, orders = np.geomspace(1e-3, 50, 400), np.arange(500)[:, None]
    rates = np.exp(-0.5 * np.pi**2 * orders * (orders + 1) * sizes).sum(axis=0)
    excess = np.array([*map(_excess, sizes)])
    np.testing.assert_allclose(excess, np.sqrt(2 * np.pi * sizes) * rates - 1, rtol=1e-9)
    assert 0 < (excess / sizes).min() < (excess / sizes).max() < _MOST_EXCESS


@pytest.mark.parametrize("eta", [-40, -3, 0, 0.39, 0.41, 5])
@pytest.mark.parametrize("y", [0.0, 1.0])
def test_utilities_are_truncated_normals(eta, y):
    draws, rng = np.empty(50_000), np.random.default_rng(4)
    draw_utilities(np.full(len(draws), y), np.full(len(draws), 1.0 * eta), rng, draws)
    truth = stats.truncnorm(*((-eta, np.inf) if y else (-np.inf, -eta)), loc=eta)
    assert stats.kstest(draws, truth.cdf).pvalue > 0.001
