"""What a fit holds and prints, and how a run is controlled."""

import pickle
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import threadpoolctl

import covey
from covey.runtime import progress
from covey.sampling import pilot, run, settings


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(1)
    x, g = rng.normal(size=200), rng.choice(["a", "b"], 200)
    ill = np.where(rng.logistic(size=200) < x, "yes", "no")
    return pd.DataFrame({"y": 1 + x + rng.normal(size=200), "ill": ill, "x": x, "g": g})


def test_draws_coefficients_and_summary(data):
    fit = covey.glm_cmcmc("y ~ x + g", data, k=100, it=60, seed=1)
    assert list(fit.draws) == ["iter", "particle", "Intercept", "x", "g[T.b]", "sigma2"]
    assert fit.draws.iloc[[0, 1, -1], :2].to_numpy().tolist() == [[1, 1], [1, 2], [60, 100]]
    pd.testing.assert_series_equal(fit.coef(), fit.draws.iloc[:, 2:5].mean(), check_names=False)
    summary = fit.summary()
    assert list(summary) == ["mean", "sd", "q2.5", "q50", "q97.5", "mcse", "ess", "r_hat"]
    assert summary.loc["sigma2", "q97.5"] == pytest.approx(fit.draws.sigma2.quantile(0.975))
    np.testing.assert_allclose(summary["mcse"], summary["sd"] / 6000**0.5, rtol=0.1)
    assert (fit.backend, fit.move, fit.acceptance_rate) == ("cpu", "direct", 1)
    assert pickle.loads(pickle.dumps(fit)).summary().equals(summary)


def test_the_printout_tells_the_whole_story(data):
    with pytest.warns(covey.MissingDataWarning):
        fit = covey.glm_cmcmc("ill ~ x", data.assign(x=data.x.shift(2)), "binomial", prior_var=9)
    for part in ("ill ~ x", "198 used, 2 dropped", "ill = 'yes'", "variance 9", "Converged"):
        assert part in str(fit)
    assert re.search(rf"\nx +{fit.coef()['x']:z.2f} ", str(fit))


def test_labels_stay_text(data):
    fit = covey.glm_cmcmc("y ~ g", data.replace({"g": {"b": "b<script>\x1b[2J"}}), seed=1)
    assert "<script>" not in fit._repr_html_()
    assert "b&lt;script&gt;" in fit._repr_html_()
    assert "\x1b" not in str(fit)


@pytest.mark.parametrize("move", ["thinning", "hmc"])
def test_a_seed_gives_the_same_draws_whatever_the_threads(move):
    rng = np.random.default_rng(2)
    data = {"y": rng.poisson(2, 20_000), "x": rng.normal(size=20_000)}

    def draws(**options):
        return covey.glm_cmcmc("y ~ x", data, "poisson", move=move, ess=500, **options).draws

    assert draws(seed=1, threads=1).equals(draws(seed=1, threads=3))
    assert not draws(seed=1).equals(draws(seed=2))


def test_an_unseeded_fit_can_be_repeated_from_its_seed(data):
    fit = covey.glm_cmcmc("y ~ x", data)
    assert fit.draws.equals(covey.glm_cmcmc("y ~ x", data, seed=fit.seed).draws)


def test_fits_on_several_threads_agree_and_give_blas_back(data):
    before = threadpoolctl.threadpool_info()
    with ThreadPoolExecutor(4) as pool:
        fits = list(
            pool.map(lambda _: covey.glm_cmcmc("ill ~ x", data, "binomial", seed=1), range(8))
        )
    assert all(fit.draws.equals(fits[0].draws) for fit in fits)
    assert threadpoolctl.threadpool_info() == before


@pytest.mark.parametrize("ess", [100, 4000, 30_000])
def test_a_run_stops_soon_after_its_target(data, ess):
    summary = covey.glm_cmcmc("ill ~ x + g", data, "binomial", ess=ess, seed=1).summary()
    assert ess <= summary["ess"].min() < 1.6 * max(ess, 2000)
    assert summary["r_hat"].max() < 1.01


@pytest.mark.parametrize("judged_values", [10**7, 128 * 2 * 70])
def test_saved_iterations_keeps_the_last(data, judged_values, monkeypatch):
    monkeypatch.setattr(settings, "_JUDGED_VALUES", judged_values)
    options = {"family": "binomial", "it": 100, "move": "hmc", "seed": 1}
    whole = covey.glm_cmcmc("ill ~ x", data, **options)
    last = covey.glm_cmcmc("ill ~ x", data, saved_iterations=3, **options)
    assert last.draws.equals(whole.draws.query("iter > 97").reset_index(drop=True))
    assert "last 3 iterations" in str(last)


@pytest.mark.parametrize("move", ["independence", "hmc", "random_walk"])
@pytest.mark.parametrize(("k", "it"), [(2, 1), (6, 40)])
def test_too_short_a_run_warns_at_the_users_line(data, move, k, it):
    with pytest.warns(covey.ConvergenceWarning, match="Not converged.*Raise `it`") as caught:
        fit = covey.glm_cmcmc("ill ~ x", data, "binomial", k=k, it=it, move=move, seed=1)
    assert caught[0].filename == __file__
    assert len(fit.draws) == k * it
    assert "Not converged" in str(fit)


def test_a_run_stops_and_warns_at_its_cap(data, monkeypatch):
    monkeypatch.setattr(run, "LEAST_DRAWS_PER_ESS", 2)
    monkeypatch.setattr(run, "DRAWS_PER_ESS_AND_DIMENSION", 1)
    with pytest.warns(covey.ConvergenceWarning, match="bulk ESS of.*cap on effort"):
        fit = covey.glm_cmcmc("ill ~ x", data, "binomial", move="random_walk", seed=1)
    assert len(fit.draws) <= 8000


def test_a_sticky_independence_move_hands_over_to_hmc(monkeypatch):
    separated = {"y": [0, 0, 0, 1, 1, 1], "x": [1, 2, 3, 4, 5, 6]}
    monkeypatch.setattr(pilot.Pilot, "is_promising", lambda *_: True)
    assert covey.glm_cmcmc("y ~ x", separated, "binomial", seed=1).move == "hmc"


def test_priors_by_name_follow_the_coefficients(data):
    def draws(mean, variance):
        formula = "y ~ x:g + I(x^2)"
        return covey.glm_cmcmc(formula, data, prior_mean=mean, prior_var=variance, seed=1).draws

    variances = {"x:g[b]": 4, "x:g[a]": 3, "I(x^2)": 2, "Intercept": 1}
    matrix = pd.DataFrame(np.diag([4.0, 3, 2, 1]), list(variances), list(variances))
    in_order = draws([0, 0, 0.5, 0], [1, 2, 3, 4])
    pd.testing.assert_frame_equal(draws({"x:g[a]": 0.5}, variances), in_order)
    pd.testing.assert_frame_equal(draws(pd.Series({"x:g[a]": 0.5}), matrix), in_order)


@pytest.mark.parametrize(
    ("formula", "family"), [("I(1e5 * y) ~ x", "gaussian"), ("ill ~ I(x / 1e4)", "binomial")]
)
def test_a_prior_that_overwhelms_the_data_is_obeyed_and_flagged(data, formula, family):
    with pytest.warns(covey.PriorWarning, match="overrules the data"):
        fit = covey.glm_cmcmc(formula, data, family, prior_var=100, seed=1)
    assert fit.summary()["sd"].iloc[1] == pytest.approx(10, rel=0.05)
    assert "overrules" in str(fit)


def test_the_progress_bar_waits_and_can_be_turned_off(data, capsys, monkeypatch):
    def error_output(quiet_seconds, **options):
        monkeypatch.setattr(progress, "_QUIET_SECONDS", quiet_seconds)
        covey.glm_cmcmc("y ~ x", data, **options)
        return capsys.readouterr().err

    assert "Sampling" in error_output(0)
    assert error_output(0, progress=False) == error_output(1e9) == ""
