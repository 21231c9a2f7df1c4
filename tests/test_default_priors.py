"""Under default priors, units and origins do not matter, and good data speak for themselves."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from truth import simulate

import covey

FAMILIES = [
    *(covey.binomial("logit"), covey.binomial("probit"), covey.poisson(), covey.gamma()),
    *(covey.gaussian(link) for link in ("identity", "log", "inverse")),
]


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


def example(family, rows):
    rng = np.random.default_rng(2)
    x, flag = rng.uniform(-1, 1, rows), rng.random(rows) < 0.3
    eta = 1 + 0.4 * x - 0.3 * flag
    return pd.DataFrame({"y": simulate(family, eta, rng, 0.2), "x": x, "flag": flag * 1.0})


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
    stretch = 1e6 if family.name in ("gaussian", "gamma") else 1
    origin = -3e7 if family.link == "identity" else 0
    changed = pd.DataFrame(
        {"y": origin + stretch * data.y, "x": 1990 + data.x / 50, "flag": 7 * data.flag - 2}
    )

    def linear_predictors(frame):
        draws = covey.glm_cmcmc("y ~ x + flag", frame, family, seed=1).draws
        return (
            draws[["Intercept", "x", "flag"]].to_numpy() @ np.c_[np.ones(9), frame.x, frame.flag].T
        )

    before, after = linear_predictors(data), linear_predictors(changed) - origin
    after = after - np.log(stretch) if family.link == "log" else after
    after = after * {"identity": 1 / stretch, "inverse": stretch}.get(family.link, 1)
    for level in (0.1, 0.5, 0.9):
        below = (after < np.quantile(before, level, axis=0)).mean(axis=0)
        assert np.abs(below - level).max() < 4 * np.sqrt(level * (1 - level) * 2 / 3000)


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_a_rare_level_with_no_events_gets_a_sensible_interval(family):
    y = np.r_[np.random.default_rng(3).random(5000) < 0.3, np.zeros(4)]
    fit = covey.glm_cmcmc("y ~ g", {"y": y, "g": ["common"] * 5000 + ["rare"] * 4}, family, seed=1)
    low, high = fit.summary().loc["g[T.rare]", ["q2.5", "q97.5"]]
    assert -26 < low < -19
    assert -1 < high < 1


def test_a_repeated_column_shares_the_effect_that_one_would_have():
    data = example(covey.poisson(), 300)
    alone = covey.glm_cmcmc("y ~ x", data, "poisson", seed=1).draws["x"]
    both = covey.glm_cmcmc("y ~ x + twice", data.assign(twice=2 * data.x), "poisson", seed=1).draws
    together = both["x"] + 2 * both["twice"]
    assert abs(together.mean() - alone.mean()) < 0.1 * alone.std()
    assert both["twice"].std() == pytest.approx(10 / (2 * data.x).std(ddof=0), rel=0.06)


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
    default, vague = (
        covey.glm_cmcmc("cbind(dead, 20 - dead) ~ g + dose", data, "binomial", seed=1, **prior)
        for prior in ({}, {"prior_var": 1e4})
    )
    ours, theirs = default.draws["dose"], vague.draws["dose"]
    assert abs(ours.mean() - theirs.mean()) < 0.1 * theirs.std()
    assert default.draws["g[T.b]"].std() < 11


def test_sigma_can_exceed_the_responses_sd():
    rng = np.random.default_rng(5)
    data = {"y": rng.normal(100, 1, 100), "x": rng.normal(size=100)}
    sigma2 = covey.glm_cmcmc("y ~ 0 + x", data, seed=1).draws["sigma2"]
    assert sigma2.median() ** 0.5 == pytest.approx(100, rel=0.03)
