"""theta from near 0 to the Poisson limit: the likelihood, small posteriors, and calibration."""

import math

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from planned import without_jacobians
from scipy import stats
from truth import Truth, assert_matches, simulate, worst_error

import covey
from covey.backends.dispatch import cpu_likelihood
from covey.families.base import Outcome
from covey.linalg.design_matrix import DesignMatrix
from covey.models.glm import planning, rivals
from covey.runtime.workers import Workers

FAMILY = covey.negative_binomial()
pytestmark = pytest.mark.filterwarnings("ignore::covey.PriorWarning")


def compiled(y, eta, thetas):
    rows = FAMILY.rows(Outcome(FAMILY, np.array([float(y)])))
    likelihood = cpu_likelihood(DesignMatrix.of(np.ones((1, 1))), rows, Workers())
    return likelihood.values_and_gradients(np.column_stack([0 * thetas + eta, np.log(thetas)]))


@pytest.mark.parametrize("y", [0, 1, 7, 8, 60, 2000])
def test_the_likelihood_against_a_product_over_the_count(y):
    thetas, mean = np.geomspace(1e-12, 1e40, 105), 0.7 * y + 0.5
    values, slopes = compiled(y, math.log(mean), thetas)
    steps, column = np.arange(y), thetas[:, None]
    wanted = np.log((column + steps) / (column + mean)).sum(1) - thetas * np.log1p(mean / thetas)
    np.testing.assert_allclose(values - values[0], wanted - wanted[0], atol=1e-12 * (y + 50))
    rise = (column / (column + steps)).sum(1) - thetas * np.log1p(mean / thetas)
    np.testing.assert_allclose(
        slopes[:, 1], rise - thetas * (y - mean) / (thetas + mean), atol=1e-12 * (y + 1)
    )


def test_counts_in_the_trillions_follow_a_gamma():
    thetas = np.geomspace(0.01, 1000, 30)
    values = compiled(3e14, math.log(2.9e14), thetas)[0]
    wanted = stats.gamma.logpdf(3e14, thetas, scale=2.9e14 / thetas)
    np.testing.assert_allclose(values - values[0], wanted - wanted[0], atol=1e-8)


def fit_and_truth(y, variance=9.0, **options):
    y = np.array(y)
    fit = covey.glm_cmcmc("y ~ 1", {"y": y}, FAMILY, prior_var=variance, seed=1, **options)
    truth = Truth(FAMILY, np.ones((len(y), 1)), y, variance, default_means=[1.0])
    centre, reach = np.log(y.mean() + 0.1), 12 + 7 * variance**0.5
    edges = centre + 0.01 * np.sinh(np.linspace(-1, 1, 700) * np.arcsinh(100 * reach))
    return fit, truth.on_grid(edges, np.linspace(-15, 3.5, 300))


SMALL = {
    "overdispersed": [0, 3, 11, 1, 0, 25, 4, 7],
    "underdispersed": [4, 5, 5, 6, 5, 4, 6, 5, 5],
    "three large counts": [900, 1400, 1150],
    "no events": [0, 0, 0, 0, 0, 0],
    "one outlier": [0] * 20 + [500],
    "one row": [3],
}


@pytest.mark.parametrize("y", SMALL.values(), ids=SMALL)
@pytest.mark.parametrize("move", ["auto", "independence", "hmc", "random_walk"])
def test_small_posteriors_against_quadrature(y, move):
    assert_matches(*fit_and_truth(y, move=move))


def test_a_missing_jacobian_would_be_caught(monkeypatch):
    without_jacobians(monkeypatch)
    assert worst_error(*fit_and_truth(SMALL["underdispersed"], move="random_walk")) > 8


def test_prior_and_data_in_conflict_give_two_modes(monkeypatch):
    y = np.round(np.exp(10) * np.linspace(0.9, 1.1, 12))
    fit, truth = fit_and_truth(y, 0.42)
    assert 0.02 < (fit.draws["theta"] > 5).mean() < 0.98
    assert_matches(fit, truth)
    monkeypatch.setattr(rivals, "_RIVAL_STARTS", ())
    assert worst_error(*fit_and_truth(y, 0.42)) > 8


def test_the_gradient_matches_the_density(monkeypatch):
    checked, right = [], planning.find_places

    def check(*given):
        search, posterior, shapes = right(*given)
        points = np.random.default_rng(1).normal(0, 2, (40, 3))
        changes = [
            posterior.log_density(points + step) - posterior.log_density(points - step)
            for step in 1e-6 * np.eye(3)
        ]
        found = posterior.with_gradient(points)[1]
        np.testing.assert_allclose(found, np.transpose(changes) / 2e-6, rtol=1e-5, atol=1e-5)
        checked.append(np.abs(posterior.points_of(posterior.parameters(points)) - points).max())
        return search, posterior, shapes

    monkeypatch.setattr(planning, "find_places", check)
    data = {"y": SMALL["overdispersed"], "x": np.arange(8)}
    covey.glm_cmcmc("y ~ x", data, FAMILY, prior_var=0.5, ess=100, seed=1)
    assert checked[0] < 1e-9


def test_simulation_based_calibration_with_a_factor():
    rng, rows, ranks = np.random.default_rng(4), 24, []
    g, x = np.arange(rows) % 3, rng.normal(size=rows)
    design = np.column_stack([np.ones(rows), g == 1, g == 2, x])
    for seed in range(100):
        drawn, scale = rng.normal([2, 0, 0, 0]), rng.exponential()
        data = {"y": simulate(FAMILY, design @ drawn, rng, scale), "g": g, "x": x}
        options = {"prior_mean": [2, 0, 0, 0], "prior_var": 1, "ess": 200, "seed": seed}
        draws = covey.glm_cmcmc("y ~ C(g) + x", data, FAMILY, **options).draws.iloc[:, 2:]
        ranks.append((draws < np.append(drawn, scale**-2)).mean())
    assert stats.kstest(np.array(ranks), "uniform").pvalue.min() > 0.002


def test_good_data_agree_with_maximum_likelihood():
    rng = np.random.default_rng(6)
    data = pd.DataFrame({"x": rng.normal(2000, 10, 3000), "t": rng.uniform(1, 50, 3000)})
    data["y"] = simulate(FAMILY, 0.03 * (data.x - 2000) + np.log(data.t), rng, 0.8)
    found = covey.glm_cmcmc("y ~ x + offset(log(t))", data, "negative_binomial", seed=1).summary()
    peer = smf.negativebinomial("y ~ I(x - 2000)", data, exposure=data.t).fit(disp=0)
    assert found.loc["x", "mean"] == pytest.approx(peer.params.iloc[1], abs=0.2 * peer.bse.iloc[1])
    assert found.loc["x", "sd"] == pytest.approx(peer.bse.iloc[1], rel=0.06)
    assert 1 / found.loc["theta", "q50"] == pytest.approx(
        peer.params["alpha"], abs=0.2 * peer.bse["alpha"]
    )


def test_poisson_counts_give_theta_no_mean_and_the_poisson_slope():
    rng = np.random.default_rng(7)
    data = {"x": (x := rng.normal(size=500)), "y": rng.poisson(np.exp(1 + 0.4 * x))}
    fit, plain = (covey.glm_cmcmc("y ~ x", data, f, seed=1) for f in (FAMILY, "poisson"))
    table = fit.summary()
    assert table.loc["theta", ["mean", "sd", "mcse"]].isna().all()
    assert 10 < table.loc["theta", "q2.5"] < table.loc["theta", "q97.5"] / 100
    assert f"{table.loc['theta', 'q2.5']:.0f}" in str(fit).split("\ntheta")[1]
    assert "mu + mu^2 / theta" in str(fit)
    assert table.loc["x", "mean"] == pytest.approx(plain.coef()["x"], abs=0.2 * table.sd["x"])
    assert abs(fit.loo().elpd - plain.loo().elpd) < 2


def test_what_it_cannot_do_is_refused_by_name():
    data = {"y": [1, 0, 4], "z": [0.1, 0.5, 0.2]}
    with pytest.raises(ValueError, match="no bound for the beta_binomial family"):
        covey.glm_cmcmc("cbind(y, 5 - y) ~ 1", data, "beta_binomial", move="thinning")
    with pytest.raises(ValueError, match="unknown to the negative_binomial family"):
        covey.glm_cmcmc("y ~ 1", data, FAMILY, prior_override={"cv_upper": 1})
    with pytest.raises(ValueError, match=r"needs counts .* z is 0\.1 in row 0"):
        covey.glm_cmcmc("z ~ 1", data, FAMILY)
    cloglog = covey.binomial("cloglog")
    for model, family in [(covey.kmr, FAMILY), (covey.kmr, cloglog), (covey.kmr_mixture, cloglog)]:
        with pytest.raises(ValueError, match=rf"not {family.name}\('{family.link}'\)"):
            model("y ~ 1", data, ["z"], family)
