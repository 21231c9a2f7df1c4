"""A fit says what its data cannot support: a family's variance, a coefficient, or a new row."""

import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import special

import covey


def printout(*model, **options):
    return " ".join(str(covey.glm_cmcmc(*model, **{"seed": 1} | options)).split())


def stated_dispersion(text):
    found = re.search(r"overdispersed: they vary ([\d.]+) times", text)
    return found and float(found[1])


@pytest.mark.parametrize("ratio", [1.6, 5])
def test_overdispersed_counts_are_named_with_their_ratio(ratio):
    rng = np.random.default_rng(1)
    x, years = rng.uniform(-1, 1, 1500), rng.uniform(1, 4, 1500)
    means = years * np.exp(0.8 + 0.5 * x)
    data = {"x": x, "years": years, "y": rng.negative_binomial(means / (ratio - 1), 1 / ratio)}
    text = printout("y ~ x + offset(log(years))", data, "poisson")
    assert stated_dispersion(text) == pytest.approx(ratio, rel=0.12)


@pytest.mark.parametrize("link", ["logit", "probit"])
def test_litters_that_differ_are_named_with_their_ratio(link):
    """A correlation of 1 / 6 within litters of 13 triples the variance."""
    rng = np.random.default_rng(2)
    x = rng.uniform(-1, 1, 800)
    risk = special.expit(x - 0.5)
    data = {"x": x, "y": rng.binomial(13, rng.beta(5 * risk, 5 * (1 - risk)))}
    text = printout("cbind(y, 13 - y) ~ x", data, covey.binomial(link))
    assert stated_dispersion(text) == pytest.approx(3, rel=0.12)


@pytest.mark.parametrize(("rows", "level"), [(25, 2), (300, -3), (300, 6)])
def test_counts_that_follow_their_family_raise_no_alarm(rows, level):
    rng = np.random.default_rng(3)
    for _ in range(8):
        x = rng.normal(size=rows)
        data = {"x": x, "y": rng.poisson(np.exp(level + x)), "n": rng.integers(1, 9, rows)}
        data["k"] = rng.binomial(data["n"], special.expit(x - 2))
        assert "dispers" not in printout("y ~ x", data, "poisson", ess=400)
        assert "dispers" not in printout("cbind(k, n - k) ~ x", data, "binomial", ess=400)


def test_many_coefficients_for_few_events_raise_no_alarm():
    rng = np.random.default_rng(6)
    for _ in range(20):
        data = pd.DataFrame(rng.normal(size=(200, 29))).add_prefix("v")
        data["y"] = rng.poisson(np.exp(data.v0 - 2))
        assert "dispers" not in printout("y ~ .", data, "poisson", ess=100)


@pytest.fixture(scope="module")
def visits():
    """Nobody in the north is on the gold plan, and each row's months are 12 times its years."""
    rng = np.random.default_rng(4)
    data = pd.DataFrame(
        {
            "region": ["north"] * 30 + ["south"] * 60,
            "plan": ["basic"] * 60 + ["gold"] * 30,
            "years": rng.uniform(0, 3, 90),
        }
    )
    y = rng.poisson(np.exp(1.5 + 0.3 * data.years + 0.4 * (data.plan == "gold")))
    return data.assign(months=12 * data.years, y=y)


CELLS = pd.DataFrame(
    {"region": [None, "north", "north", "south"], "plan": ["gold", "basic", "gold", "gold"]},
    index=list("abcd"),
)


def test_aliased_columns_are_named(visits):
    assert "'months' is aliased" in printout("y ~ years + months", visits, "poisson")
    assert "'region[T.south]:plan[T.gold]' is" in printout("y ~ region * plan", visits, "poisson")
    assert "aliased" not in printout("y ~ region + plan + years", visits, "poisson")


def test_an_empty_cell_gets_nan_and_the_others_their_means(visits, tmp_path):
    fit = covey.glm_cmcmc("y ~ region * plan", visits, "poisson", seed=1)
    fit.save(tmp_path / "fit.nc")
    for one in (fit, covey.load(tmp_path / "fit.nc").extend()):
        with pytest.warns(covey.NotEstimableWarning, match="1 of the new rows, such as row 'c'"):
            table = one.predict(CELLS)
        means = [np.nan, visits.y[:30].mean(), np.nan, visits.y[60:].mean()]
        np.testing.assert_allclose(table["mean"], means, rtol=0.01)
    with pytest.warns(covey.NotEstimableWarning):
        outcomes = fit.posterior_predict(CELLS, draws=20, seed=1)
    assert (np.isnan(outcomes) == [True, False, True, False]).all()


def test_new_rows_must_keep_an_exact_relation_between_columns(visits):
    fit = covey.glm_cmcmc("y ~ years + months", visits, "poisson", seed=1)
    best = sm.GLM(visits.y, sm.add_constant(visits.years), sm.families.Poisson()).fit()
    kept = fit.predict({"years": [1 / 3, 7], "months": [4, 84]}, "link")
    assert ((kept["mean"] - best.params @ [[1, 1], [1 / 3, 7]]).abs() < 0.1 * kept["sd"]).all()
    with pytest.warns(covey.NotEstimableWarning, match="They get NaN"):
        assert fit.predict({"years": [1], "months": [13]}).isna().all(axis=None)


def test_an_explicit_prior_answers_for_an_empty_cell_and_says_so(visits):
    fit = covey.glm_cmcmc("y ~ region * plan", visits, "poisson", prior_var=1, seed=1)
    with pytest.warns(covey.NotEstimableWarning, match="come from the prior"):
        found = fit.predict(CELLS, "link").loc["c"]
    eta = fit.draws["Intercept"] + fit.draws["plan[T.gold]"]
    assert (found["mean"], found["sd"]) == pytest.approx((eta.mean(), eta.std()))


def test_more_columns_than_rows_predict_new_rows_and_say_what_they_lean_on():
    data = pd.DataFrame(np.random.default_rng(5).normal(size=(14, 16))).add_prefix("v")
    fit = covey.glm_cmcmc("v0 ~ .", data[:10], seed=1)
    assert np.isfinite(fit.predict(data[10:])).all(axis=None)
    assert "6 coefficients more than the data can identify" in str(fit)
