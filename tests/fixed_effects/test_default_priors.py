"""Under default priors, units and origins do not matter, and good data speak for themselves."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from prior_twin import default_prior
from scipy import special
from simulated import FAMILIES, example
from truth import Truth, simulate

import covey


def calendar():
    rng = np.random.default_rng(1)
    year, g = np.tile(np.arange(1995, 2025), 2), np.repeat(["a", "b"], 30)
    since = year - 1995
    y = 50_000 + 900 * since + 20 * since**2 + (g == "b") * 300 * since + rng.normal(0, 2000, 60)
    kelvin = 310 + 0.2 * (g == "b") + rng.normal(0, 0.3, 60)
    return pd.DataFrame({"y": y, "year": year, "g": g, "kelvin": kelvin, "sex": g})


@pytest.mark.parametrize(
    ("formula", "data"),
    [
        ("TOTEMP ~ GNPDEFL + GNP + UNEMP + ARMED + POP + YEAR", sm.datasets.longley.load().data),
        ("y ~ year * g", calendar()),
        ("y ~ year + I(year^2)", calendar()),
        ("kelvin ~ 0 + sex", calendar()),
    ],
    ids=["longley", "interaction", "square", "no intercept"],
)
def test_means_agree_with_least_squares(formula, data):
    fit = covey.glm_cmcmc(formula, data, ess=20_000, seed=1)
    squares = smf.ols(formula.replace("^", "**"), data).fit(method="qr")
    errors = (fit.coef() - squares.params) / squares.bse
    assert (errors.abs() < 0.1).all()


@pytest.mark.parametrize("family", FAMILIES, ids=str)
def test_a_well_determined_model_agrees_with_maximum_likelihood(family):
    data = example(family, 3000).assign(x=lambda frame: 1e4 + 100 * frame.x)
    link = {"inverse": "InversePower"}.get(family.link, family.link.title())
    theirs = getattr(sm.families, family.name.title())(getattr(sm.families.links, link)())
    best = smf.glm("y ~ x + flag", data, family=theirs).fit()
    fit = covey.glm_cmcmc("y ~ x + flag", data, family, seed=1)
    assert ((fit.coef() - best.params).abs() < 0.15 * best.bse).all()
    np.testing.assert_allclose(fit.summary()["sd"][:3], best.bse, rtol=0.07)


@pytest.mark.parametrize("family", FAMILIES, ids=str)
def test_units_and_origins_change_nothing_else(family):
    """So few rows leave the prior a large part, and separate the binary outcomes."""
    data = example(family, 9)
    segment = 1e6 if family.name in ("gaussian", "gamma") else 1
    origin = -3e7 if family.link == "identity" else 0
    changed = pd.DataFrame(
        {"y": origin + segment * data.y, "x": 1990 + data.x / 50, "flag": 7 * data.flag - 2}
    )

    def linear_predictors(frame):
        draws = covey.glm_cmcmc("y ~ x + flag", frame, family, seed=1).draws
        return (
            draws[["Intercept", "x", "flag"]].to_numpy() @ np.c_[np.ones(9), frame.x, frame.flag].T
        )

    before, after = linear_predictors(data), linear_predictors(changed) - origin
    after = after - np.log(segment) if family.link == "log" else after
    after = after * {"identity": 1 / segment, "inverse": segment}.get(family.link, 1)
    for level in (0.1, 0.5, 0.9):
        below = (after < np.quantile(before, level, axis=0)).mean(axis=0)
        assert np.abs(below - level).max() < 4 * np.sqrt(level * (1 - level) * 2 / 3000)


@pytest.mark.parametrize("family", [covey.binomial(), covey.poisson()], ids=str)
def test_a_rare_level_with_no_events_gets_a_sensible_interval(family):
    y = np.r_[np.random.default_rng(3).random(5000) < 0.3, np.zeros(4)]
    fit = covey.glm_cmcmc("y ~ g", {"y": y, "g": ["common"] * 5000 + ["rare"] * 4}, family, seed=1)
    low, high = fit.summary().loc["g[T.rare]", ["q2.5", "q97.5"]]
    assert -10 < low < -7
    assert -1 < high < 1
    # So many common rows all but fix the intercept, which leaves one dimension to integrate.
    x = np.c_[np.ones(5004), np.arange(5004) >= 5000]
    mean, covariance = default_prior(family, x, y)
    truth, intercept = Truth(family, x[-4:], y[-4:], covariance, None, mean), fit.coef().Intercept
    points, weights = truth.on_grid(intercept + np.array([-1e-6, 1e-6]), np.linspace(-25, 5, 3001))
    np.testing.assert_allclose(
        np.interp([low, high], points[:, 1], weights.cumsum()), [0.025, 0.975], atol=0.01
    )


def test_a_repeated_column_shares_the_effect_that_one_would_have():
    data = example(covey.poisson(), 300)
    alone = covey.glm_cmcmc("y ~ x", data, "poisson", seed=1).draws["x"]
    both = covey.glm_cmcmc("y ~ x + twice", data.assign(twice=2 * data.x), "poisson", seed=1).draws
    together = both["x"] + 2 * both["twice"]
    assert abs(together.mean() - alone.mean()) < 0.1 * alone.std()
    # Given the total, each column's part of the linear predictor has a precision of 3 / s^2.
    sd = np.sqrt(4 + alone.mean() ** 2 * data.x.var(ddof=0))
    assert both["twice"].std() == pytest.approx(sd / 6**0.5 / (2 * data.x).std(ddof=0), rel=0.06)
    assert abs(both["x"].mean() - 2 * both["twice"].mean()) < 0.15 * both["x"].std()


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson", "gamma"])
def test_more_columns_than_rows_converges(family):
    rng = np.random.default_rng(4)
    data = pd.DataFrame(rng.normal(size=(8, 12))).add_prefix("x")
    data["y"] = simulate(getattr(covey, family)(), 0.5 + data.x0.to_numpy(), rng, 0.5)
    assert covey.glm_cmcmc("y ~ .", data, family, seed=1).converged


@pytest.mark.parametrize("top_dose", [100, 1000, 1e5])
def test_saturated_rows_do_not_make_the_prior_tight(top_dose):
    doses = [0, 1, 3, 10, 30, top_dose / 2, top_dose]
    data = {"dose": [*doses, 1], "dead": [2, 5, 14, 20, 20, 20, 20, 0], "g": ["a"] * 7 + ["b"]}
    fit = covey.glm_cmcmc("cbind(dead, 20 - dead) ~ g + dose", data, "binomial", seed=1)
    # The doses of 30 or more, and the lone row of b, say nothing of the slope.
    dead = np.array(data["dead"][:4])
    best = sm.GLM(np.c_[dead, 20 - dead], sm.add_constant(doses[:4]), sm.families.Binomial()).fit()
    assert abs(fit.coef().dose - best.params[1]) < 0.33 * best.bse[1]
    assert fit.draws["dose"].std() == pytest.approx(best.bse[1], rel=0.15)
    assert fit.draws["g[T.b]"].std() < 11


def limits(fit, names):
    return fit.summary().loc[names, ["q2.5", "q97.5"]].to_numpy().T


def test_small_logits_are_neither_inflated_nor_overconfident():
    """Maximum likelihood overstates these slopes by a half, on average."""
    rng, slopes = np.random.default_rng(6), np.r_[1, -0.8, 0.6, -0.6, np.zeros(10)]
    estimates, covered = [], []
    for seed in range(40):
        x = pd.DataFrame(rng.uniform(-1.7, 1.7, (75, 14))).add_prefix("v")
        y = rng.random(75) < special.expit(x @ slopes - 0.3)
        fit = covey.glm_cmcmc("y ~ .", x.assign(y=y), "binomial", ess=500, seed=seed)
        low, high = limits(fit, x.columns)
        estimates.append(fit.coef()[1:])
        covered.append((low < slopes) & (slopes < high))
    assert np.mean(estimates, axis=0) @ slopes / (slopes @ slopes) == pytest.approx(1, abs=0.2)
    assert np.mean(covered) == pytest.approx(0.95, abs=0.035)


@pytest.mark.parametrize("family", [covey.binomial(), covey.poisson()], ids=str)
def test_rare_levels_with_no_effect_cover_zero(family):
    rng, covered = np.random.default_rng(7), []
    ward = np.r_[np.zeros(200, int), np.arange(1, 11).repeat([2, 2, 3, 3, 3, 4, 4, 5, 5, 7])]
    for seed in range(25):
        y = simulate(family, np.full(len(ward), -0.5), rng)
        fit = covey.glm_cmcmc("y ~ C(ward)", {"y": y, "ward": ward}, family, ess=500, seed=seed)
        low, high = limits(fit, fit.coef().index[1:])
        covered.append((low < 0) & (high > 0))
    assert np.mean(covered) > 0.91


@pytest.mark.parametrize("width", [38, 40, 90])
def test_wide_gaussian_models_beat_the_mean_and_cover_new_outcomes(width):
    rng, gains, covered = np.random.default_rng(8), [], []
    for seed in range(6):
        x = rng.normal(size=(240, width)) + 0.5 * rng.normal(size=(240, 1))
        data = pd.DataFrame(x).add_prefix("v").assign(y=x[:, :6].sum(axis=1) + rng.normal(size=240))
        fit, new = covey.glm_cmcmc("y ~ .", data[:40], ess=500, seed=seed), data[40:]
        outcomes = fit.posterior_predict(new, draws=500, seed=1)
        low, high = np.quantile(outcomes, [0.05, 0.95], axis=0)
        gains.append(np.mean((outcomes.mean(axis=0) - new.y) ** 2) / new.y.var())
        covered.append((low < new.y) & (new.y < high))
    assert max(gains) < 0.7
    assert np.mean(covered) == pytest.approx(0.9, abs=0.07)


def test_sigma_can_exceed_the_responses_sd():
    rng = np.random.default_rng(5)
    data = {"y": rng.normal(100, 1, 100), "x": rng.normal(size=100)}
    sigma2 = covey.glm_cmcmc("y ~ 0 + x", data, seed=1).draws["sigma2"]
    assert sigma2.median() ** 0.5 == pytest.approx(100, rel=0.03)
