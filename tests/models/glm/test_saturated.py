"""HMC on a sample of separated rows is exact, however poor the sample."""

import numpy as np
import pytest
from by_quantiles import worst_quantile
from planned import planned
from scipy import special

from covey.models.glm import saturated

X = np.random.default_rng(1).normal(size=6000)
Y = 1 * (X > 0.5)


def error_and_move():
    found = planned("y ~ I(x - 0.5)", {"y": Y, "x": X}, "binomial", prior_var=[25, 1e6])
    near = np.abs(X - 0.5) < 0.4

    def log_density(a, b):
        rows = (
            special.log_expit((2 * y - 1) * (a + b * (x - 0.5)))
            for x, y in zip(X[near], Y[near], strict=True)
        )
        return sum(rows) - a**2 / 50 - b**2 / 2e6

    edges = np.linspace(-15, 15, 150), np.linspace(100, 6000, 150)
    return worst_quantile(found.fit.draws.iloc[:, 2:].T.to_numpy(), log_density, edges), found.move


@pytest.fixture
def always_hmc(monkeypatch):
    monkeypatch.setattr("covey.sampling.pilot._LEAST_EFFICIENCY", 2)
    monkeypatch.setattr("covey.models.glm.planning.may_pay", lambda model: False)


def test_the_posterior_is_that_of_all_the_rows(always_hmc):
    error, move = error_and_move()
    assert isinstance(move, saturated.Screened)
    assert error < 4


def test_a_poor_sample_is_corrected_and_would_be_caught(always_hmc, monkeypatch):
    monkeypatch.setattr(saturated, "_CHANCE", 3.0)
    monkeypatch.setattr(saturated, "_LEAST_ACCEPTANCE", 0.0)
    monkeypatch.setattr("covey.sampling.run._DISAPPOINTING", 0.0)
    error, move = error_and_move()
    assert isinstance(move, saturated.Screened)
    assert error < 4
    monkeypatch.setattr(saturated, "log_uniform", lambda rng, size: np.full(size, -np.inf))
    assert error_and_move()[0] > 4
