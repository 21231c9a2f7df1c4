"""What prediction and LOO compile for many values at once, against SciPy and the NumPy twins."""

import numpy as np
import pandas as pd
import pytest
from kinds import coordinates_of, every_kind, outcome_of, reach
from truth import MEANS

import covey
from covey.compiled.summaries import MANY_VALUES
from covey.families.links import LINKS
from covey.results.pointwise import log_likelihoods


@pytest.mark.parametrize("link", LINKS)
def test_the_mean_of_many_values_holds_in_the_far_tails(link):
    sizes = np.r_[0, np.geomspace(1e-300, 707, MANY_VALUES // 2), np.linspace(1, 40, 999)]
    eta = np.r_[sizes, -sizes, 710, -750, 1e10, -1e10, 1e200, -1e200, np.inf, -np.inf, np.nan]
    with np.errstate(all="ignore"):
        found, wanted = LINKS[link].mean(eta), MEANS[link](eta)
    np.testing.assert_allclose(found, wanted, rtol=1e-11, atol=1e-305)
    np.testing.assert_array_equal(found[-9:], wanted[-9:])


LAYOUTS = {
    "by rows": lambda eta: eta,
    "by columns": lambda eta: eta.T,
    "strided": lambda eta: eta[::-1, ::2].T,
    "read-only": lambda eta: np.broadcast_to(eta[0], eta.shape),
    "whole numbers": lambda eta: eta.astype(int),
    "a list": lambda eta: eta.ravel().tolist(),
    "a series": lambda eta: pd.Series(eta.ravel()),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_mean_takes_many_values_as_it_does_few(layout):
    eta = LAYOUTS[layout](np.random.default_rng(1).normal(size=(301, 501)))
    found, wanted = covey.poisson().mean(eta), np.exp(eta)
    assert type(found) is type(wanted)
    np.testing.assert_allclose(found, wanted, rtol=1e-13)


@every_kind
def test_pointwise_log_likelihoods_are_the_log_density(family, counts):
    rng = np.random.default_rng(2)
    outcome, eta = outcome_of(family, counts, 40, rng), rng.normal(size=(101, 40))
    eta[20:60] *= np.geomspace(1, reach(family) / 5, 40)[:, None]
    extras = [np.exp(rng.uniform(-3, 6, (101, 1))) for _ in family.parameters]
    if family.has_cuts:
        extras = coordinates_of(outcome, 101).T[:, :, None]
    found = log_likelihoods(outcome, eta, *extras)
    wanted = outcome.family.log_density(outcome, eta, *extras)
    np.testing.assert_allclose(found, wanted, rtol=1e-9, atol=1e-9)
