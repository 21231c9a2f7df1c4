"""The logit-normal integral against quadrature."""

import numpy as np
import pytest
from scipy import special

from covey.compiled.logit_normal import logit_normal


def by_brute_force(mean, sd, y, trials):
    """The log of the integral, on a fine grid about the integrand's peak; and its derivatives."""

    def logs_at(z):
        eta = mean + sd * z
        return y * eta - trials * np.logaddexp(0, eta) - z**2 / 2

    z = np.linspace(-400, 400, 80_001)
    inside = z[(logs := logs_at(z)) > logs.max() - 60]
    z = np.linspace(inside[0] - 0.02, inside[-1] + 0.02, 20_001)
    weights = special.softmax(logs_at(z))
    centre = weights @ z
    value = special.logsumexp(logs_at(z)) + np.log((z[1] - z[0]) / np.sqrt(2 * np.pi))
    return value, centre / sd, (1 - weights @ (z - centre) ** 2) / sd**2


@pytest.mark.parametrize("sd", [0.01, 0.3, 2, 15])
@pytest.mark.parametrize(
    ("y", "trials"), [(0, 1), (1, 2), (0, 500), (3, 500), (40, 40), (4000, 10_000)]
)
def test_the_integral_errs_far_less_than_monte_carlo(y, trials, sd):
    means = np.array([-12, -3, -0.4, 0, 1.5, 9])
    exact = np.transpose([by_brute_force(mean, sd, y, trials) for mean in means])
    found = logit_normal(means, np.array(sd), np.array(y), np.array(trials))
    np.testing.assert_allclose(found[0], exact[0], atol=1e-6, rtol=0)
    np.testing.assert_allclose(found[1:], exact[1:], atol=1e-4, rtol=1e-3)


def test_with_no_spread_it_is_the_binomial():
    means = np.linspace(-30, 30, 13)
    found = logit_normal(means, np.zeros(1), np.array(2), np.array(7))
    np.testing.assert_allclose(found[0], 2 * means - 7 * np.logaddexp(0, means), atol=1e-6)
