"""Quantiles from a refined grid against exact ones."""

import numpy as np
import pytest
from scipy import stats

from covey.sampling.grid import Grid


@pytest.mark.parametrize("width", [1.0, 0.003])
def test_grid_error_is_far_below_monte_carlo_error(width):
    parts = stats.loggamma(2, loc=3.3, scale=width), stats.norm(-20.1, width / 2)

    def log_density(at):
        with np.errstate(over="ignore"):
            return np.logaddexp(parts[0].logpdf(at), parts[1].logpdf(at) - np.log(3))

    levels = np.linspace(0.001, 0.999, 200)
    quantiles = Grid.refined(log_density, np.arange(-40, 40, 0.25), 1e-4).quantile(levels)
    with np.errstate(over="ignore"):
        found = 0.75 * parts[0].cdf(quantiles) + 0.25 * parts[1].cdf(quantiles)
    assert np.abs(found - levels).max() < 5e-5
