"""A binary likelihood to a power, averaged over a normal, against a fine grid."""

import itertools

import numpy as np
import pytest
from scipy import special, stats

import covey
from covey.families.base import Outcome


@pytest.mark.parametrize("link", ["logit", "probit"])
def test_the_average_of_a_power(link):
    cases = itertools.product([0.0, 1.0], [-6, 0.5], [0.01, 1, 2], [0, 0.05, 1, 2.5, 300])
    y, means, sds, powers = np.transpose(list(cases))
    outcome = Outcome(family := covey.binomial(link), y)
    grid = np.linspace(-25, 25, 20_001)[:, None]
    logs = powers * family.log_density(outcome, means + sds * grid) + stats.norm.logpdf(grid)
    found = family.augmentation.log_powered(outcome, means, sds, powers)
    truth = special.logsumexp(logs, axis=0) + np.log(grid[1] - grid[0])
    np.testing.assert_allclose(found, truth, atol=0.003)
