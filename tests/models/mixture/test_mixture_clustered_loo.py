"""A low-rank mixture's leave-one-out with its clusters' intercepts integrated out, on a grid."""

import numpy as np
import pytest
from scipy import special, stats

import covey
from covey.families.base import Outcome
from covey.models.mixture import loo

CLUSTERS = np.array([3, 4, 5, 5, 6, 6, 6, 7, 7])
TRIALS = np.array([400.0, 1, 300, 2, 60, 60, 60, 200, 200])
SUCCESSES = np.array([300.0, 1, 60, 2, 20, 25, 30, 90, 120])


@pytest.mark.parametrize(
    ("weights", "is_survey"),
    [
        (np.ones(9), False),
        (np.array([1.0, 50, 1, 3, 2, 1, 1, 4, 1]), False),
        (np.array([3, 9, 0.01, 1, 0.5, 6, 0.2, 0.02, 0.03]), True),
    ],
)
def test_a_row_that_decides_its_clusters_intercept(weights, is_survey):
    outcome = Outcome(covey.binomial(), SUCCESSES, TRIALS, None, weights)
    eta, variances = np.random.default_rng(1).normal(0, 0.1, (2, 9)), np.array([[0.5], [2.0]])
    grid = np.linspace(-10, 10, 4001)[:, None, None]
    own = stats.binom.logpmf(SUCCESSES, TRIALS, special.expit(eta + grid))
    whole = (weights * own) @ np.equal.outer(CLUSTERS, CLUSTERS) - grid**2 / (2 * variances)
    rest = whole - (weights if is_survey else 1) * own
    truth = special.logsumexp([whole, rest + own], axis=1) - special.logsumexp(rest, axis=0)
    found = loo._clustered(outcome, is_survey, eta, np.ones((2, 1)), variances, CLUSTERS)
    np.testing.assert_allclose(found, truth, atol=0.005)
