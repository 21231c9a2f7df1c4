"""Mixtures of counts, after the fit and on hard data. Other tests hold their posterior."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

import covey
from covey.models.mixture import running


def study(rows, level, theta=None):
    rng = np.random.default_rng(1)
    table = pd.DataFrame(rng.normal(size=(rows, 3)), columns=["a", "b", "x"])
    table = table.assign(t=rng.uniform(0.5, 2, rows), g=np.arange(rows) % 10)
    means = table.t * np.exp(level + 0.6 * table.a + 0.3 * table.x)
    return table.assign(y=rng.poisson(means * (rng.gamma(theta, 1 / theta, rows) if theta else 1)))


def fitted(table, family, formula="y ~ x + offset(log(t))", **options):
    return covey.kmr_mixture(
        formula, table, ["a", "b"], family, **({"ess": 100, "seed": 1, "threads": 1} | options)
    )


@pytest.fixture(scope="module", params=[{}, {"rank": 20, "id": "g"}], ids=["exact", "low rank"])
def fit(request):
    return fitted(study(80, 2, theta=4), "negative_binomial", **request.param)


def test_ratios_and_differences_follow_from_h(fit):
    ends = {"a": 1}, {"a": 0}
    link, ratio, gap = (
        fit.contrast(*ends, scale=s, draws=True) for s in ("link", "ratio", "difference")
    )
    np.testing.assert_allclose(np.log(ratio), link, atol=1e-9)
    assert abs(link.mean().item() - 0.6) < 3 * link.std().item()
    usual = study(80, 2).eval("t * exp(2 + 0.3 * x)").mean()
    assert abs(gap.mean().item() - usual * np.expm1(0.6)) < 3 * gap.std().item()
    assert fit.plot("overall", scale="ratio").get_ylabel() == "Median rate ratio"
    with pytest.raises(ValueError, match="for the logit link"):
        fit.overall_risk(scale="odds_ratio")


@pytest.mark.filterwarnings("ignore::covey.LooWarning")
def test_loo_is_near_that_of_the_true_model(fit):
    true = covey.glm_cmcmc(
        "y ~ x + a + offset(log(t))", study(80, 2, 4), "negative_binomial", seed=1
    )
    own, other = (one.loo(refit=0).pointwise.iloc[:, 0] for one in (fit, true))
    assert -8 < own.sum() - other.sum() < 3
    assert np.corrcoef(own, other)[0, 1] > 0.9
    assert "theta" in fit.sensitivity().index


def test_it_saves_and_extends(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    loaded = covey.load(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(loaded.overall_risk(), fit.overall_risk())
    pd.testing.assert_frame_equal(loaded.extend(ess=120).draws, fit.extend(ess=120).draws)


def test_segments_do_not_change_the_draws(monkeypatch):
    whole = fitted(study(30, 1, 4), "negative_binomial").draws
    monkeypatch.setattr(running, "_WORK_PER_SEGMENT", 1)
    np.testing.assert_allclose(fitted(study(30, 1, 4), "negative_binomial").draws, whole, rtol=1e-6)


def test_overdispersion_is_pointed_out():
    assert "negative_binomial" in str(fitted(study(80, 4, theta=1), "poisson"))


def test_a_level_with_no_events_has_its_prior_s_tail():
    table = study(60, 0.5).eval("none = 1.0 * (g == 0)").eval("y = y * (1 - none)")
    fit = fitted(table, "poisson", "y ~ none + offset(log(t))", prior_mean=0, prior_var=25, ess=300)
    # Given the rest, that coefficient's posterior is known on a grid.
    rows, grid = table.none.to_numpy() > 0, np.linspace(-30, 5, 2000)
    totals = np.exp(fit.draws.Intercept.to_numpy()[:, None] + fit.h[:, rows]) @ table.t[rows]
    weights = special.softmax(-(grid**2) / 50 - totals[:, None] * np.exp(grid), axis=1).mean(axis=0)
    mean, own = weights @ grid, fit.summary().loc["none"]
    assert fit.converged and abs(own["mean"] - mean) < 4 * own.mcse
    assert own.sd == pytest.approx((weights @ (grid - mean) ** 2) ** 0.5, rel=0.2)
