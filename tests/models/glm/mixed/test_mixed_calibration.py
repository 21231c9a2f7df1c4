"""Simulation-based calibration: a truth from the prior has a uniform rank in its posterior."""

import numpy as np
import pandas as pd
import pytest
from mixed_rigs import in_gibbs_blocks, with_sds_too_large
from scipy import special, stats

import covey
from covey.priors import exponential, gamma, lkj

pytestmark = pytest.mark.filterwarnings(
    "ignore::covey.PriorWarning", "ignore::covey.ConvergenceWarning"
)


def correlated_slopes(rng):
    g, x = np.repeat(np.arange(8), 5), np.tile(np.arange(5.0), 8) - 1
    beta, sds, sigma = rng.normal(size=2), rng.exponential(1, 2), rng.gamma(4, 0.25)
    cor = 2 * rng.beta(2, 2) - 1
    u = rng.multivariate_normal([0, 0], [[1, cor], [cor, 1]], 8) * sds
    y = beta[0] + u[g, 0] + (beta[1] + u[g, 1]) * x + sigma * rng.normal(size=40)
    prior = {"sd": exponential(1), "cor": lkj(2), "sigma": gamma(4, 4)}
    call = "y ~ x + (x | g)", {"y": y, "x": x, "g": g}, "gaussian", prior
    return call, [*beta, sigma**2, *sds, cor], u[0, 0]


def binary_pairs(rng):
    g, x = np.repeat(np.arange(25), 2), np.tile([-1.0, 1.0], 25)
    beta, sd = rng.normal(size=2), rng.exponential(1.5)
    u = sd * rng.normal(size=25)
    y = rng.binomial(1, special.expit(beta[0] + beta[1] * x + u[g]))
    return (
        ("y ~ x + (1 | g)", {"y": y, "x": x, "g": g}, "binomial", {"sd": exponential(1.5)}),
        [*beta, sd],
        u[0],
    )


def crossed_counts(rng):
    (g, h), x = np.indices((7, 6)).reshape(2, -1), np.cos(np.arange(42))
    beta, sds = rng.normal(size=2), rng.exponential(0.6, 2)
    u, v = sds[0] * rng.normal(size=7), sds[1] * rng.normal(size=6)
    data = {"y": rng.poisson(np.exp(beta[0] + beta[1] * x + u[g] + v[h])), "x": x, "g": g, "h": h}
    return (
        ("y ~ x + (1 | g) + (1 | h)", data, "poisson", {"sd": exponential(0.6)}),
        [*beta, *sds],
        u[0],
    )


def smooth(rng):
    """Its basis is whatever Covey makes of x."""
    x, prior = np.linspace(-1, 1, 40) ** 3, {"sd": exponential(2), "sigma": gamma(4, 8)}
    before = covey.glm_cmcmc("y ~ s(x)", {"y": np.cos(9 * x), "x": x}, prior_only=True, seed=1)
    beta, sd, sigma = rng.normal(size=2), rng.exponential(2), rng.gamma(4, 1 / 8)
    u = sd * rng.normal(size=8)
    y = beta[0] + beta[1] * x + before._model.design.components[0].values @ u
    data = {"y": y + sigma * rng.normal(size=40), "x": x}
    return ("y ~ s(x)", data, "gaussian", prior), [*beta, sigma**2, sd], u[0]


def least_p_value(case, fits, monkeypatch):
    if case is crossed_counts:
        in_gibbs_blocks(monkeypatch)
    rng, ranks = np.random.default_rng(5), []
    for seed in range(fits):
        (formula, data, family, prior), truth, effect = case(rng)
        fit = covey.glm_cmcmc(
            formula, pd.DataFrame(data), family, prior=prior, prior_var=1, it=12, seed=seed
        )
        draws = np.column_stack([fit.draws.iloc[:, 2:], fit._record.state.effects[..., 0].ravel()])
        ranks.append(((draws < [*truth, effect]).sum(axis=0) + rng.random()) / (len(draws) + 1))
    return stats.kstest(ranks, "uniform").pvalue.min()


every_case = pytest.mark.parametrize(
    "case", [correlated_slopes, binary_pairs, crossed_counts, smooth]
)


@every_case
@pytest.mark.parametrize("fits", [50, pytest.param(1000, marks=pytest.mark.slow)])
def test_ranks_are_uniform(case, fits, monkeypatch):
    assert least_p_value(case, fits, monkeypatch) > 5e-4


@pytest.mark.slow
@every_case
def test_a_wrong_jacobian_would_be_caught(case, monkeypatch):
    with_sds_too_large(monkeypatch)
    assert least_p_value(case, 1000, monkeypatch) < 1e-5
