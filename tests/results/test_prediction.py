"""Predictions and simulated outcomes, on GLMs."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from kinds import WITH_EXTRAS
from simulated import FAMILIES, exposed_counts
from truth import distribution, simulate

import covey


@pytest.fixture(scope="module")
def data():
    return exposed_counts()


@pytest.fixture(scope="module")
def fit(data):
    return covey.glm_cmcmc("y ~ x + g + C(k) + offset(log(t))", data, "poisson", seed=1)


def test_predictions_are_the_draws_pushed_through_the_link(fit):
    new, draws = pd.DataFrame({"x": [2], "g": "b", "k": 3, "t": 10}, ["one"]), fit.draws
    eta = draws.Intercept + 2 * draws.x + draws["g[T.b]"] + draws["C(k)[T.3]"] + np.log(10)
    for scale, values in (("link", eta), ("response", np.exp(eta))):
        found = fit.predict(new, scale, level=0.8).loc["one"]
        np.testing.assert_allclose(
            found, [values.mean(), values.std(), *values.quantile([0.1, 0.9])]
        )


def test_one_row_comes_out_for_each_row_in(fit, data):
    new = (
        data.iloc[[0, 1, 2]]
        .set_axis([5, 5, 1])
        .assign(x=[data.x[0], np.nan, data.x[4]])
        .drop(columns="y")
    )
    found = fit.predict(new)
    assert found.index.tolist() == [5, 5, 1]
    assert found.iloc[1].isna().all()
    np.testing.assert_allclose(found.iloc[[0, 2]], fit.predict().loc[[0, 4]])
    assert np.isnan(fit.posterior_predict(new, draws=7)).sum(axis=0).tolist() == [0, 7, 0]
    assert fit.predict(new[1:2]).isna().all(axis=None)
    assert fit.predict(new[:0]).shape == (0, 4)


@pytest.mark.parametrize(
    "term",
    [
        *("scale(x)", "poly(x, 2):g", "bs(x, df=4)", "C(g, contr.sum)", "relevel(g, 'b')"),
        *("I(x - mean(x))", "I(x / x.max())", "I(x > np.quantile(x, 0.3))", "C(k + 1)", "C(x > 2)"),
        *("ns(log(x), 3):g", "cr(x, df=4)", "cut(x, 3)", "interaction(cut(x, 2), g)"),
        "cut(x, quantile(x), include.lowest=TRUE)",
    ],
)
def test_a_transform_keeps_what_it_learnt(data, term):
    fit = covey.glm_cmcmc(f"y ~ {term}", data, "poisson", seed=1)
    for rows in (data[:3], data[data.g == "7"][:1]):
        expected = fit.predict().loc[rows.index]
        np.testing.assert_allclose(fit.predict(rows), expected)
        np.testing.assert_allclose(fit.predict(pl.from_pandas(rows)), expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"g": "z"}, "g has the level 'z' in row 0.*'7', 'a', 'b'"),
        ({"k": "1"}, r"C\(k\) has the level '1'"),
        ({"x": "high"}, "x held numbers in the fit"),
        ({"x": np.inf}, "x must be finite"),
        ({"t": -1}, r"offset\(log\(t\)\) must be finite"),
    ],
)
def test_new_rows_that_cannot_be_coded(fit, data, change, message):
    with pytest.raises(ValueError, match=message):
        fit.predict(data.assign(**change))


@pytest.mark.parametrize("term", ["x.rank()", "x.rank(pct=True) > 0.5", "x / np.sort(x)[-1]"])
def test_a_term_that_depends_on_other_rows_is_not_predicted(data, term):
    fit = covey.glm_cmcmc(f"y ~ I({term})", data, "poisson", seed=1)
    with pytest.raises(ValueError, match="depends on other rows"):
        fit.predict(data[:5])


def test_no_exposure_gives_no_events(fit, data):
    idle = data[:3].assign(t=0, y=0, x=99).set_axis([1, 3, 5])
    other = covey.glm_cmcmc(fit.formula, pd.concat([idle, data]), "poisson", seed=1)
    assert other.draws.equals(fit.draws)
    assert "80 used, 3 left out for having no exposure" in str(other)
    assert (other.n_dropped, other.predict().index.tolist()) == (0, data.index.tolist())
    assert (fit.predict(idle).to_numpy() == 0).all()
    assert (fit.posterior_predict(idle, draws=5) == 0).all()


@pytest.mark.parametrize(("family", "count"), [("poisson", 2), ("gaussian", 0)])
def test_no_exposure_is_refused_where_it_is_impossible(fit, data, family, count):
    rows = pd.concat([data, data[:1].assign(t=0, y=count)])
    with pytest.raises(ValueError, match=r"offset\(log\(t\)\) must be finite.*position 80"):
        covey.glm_cmcmc(fit.formula, rows, family)


def test_changing_the_table_afterwards_changes_no_fit():
    table = {"y": np.array([1.0, 3, 2, 5, 4]), "x": np.arange(5.0), "o": np.ones(5)}
    fit = covey.glm_cmcmc("y ~ x + offset(o)", table, seed=1)
    before = fit.predict(), fit.extend().draws
    for column in table.values():
        column[:] = 0
    assert fit.predict().equals(before[0])
    assert fit.extend().draws.equals(before[1])


def test_trials_are_carried_over_without_the_successes(data):
    fit = covey.glm_cmcmc("cbind(y, n - y) ~ x", data, "binomial", seed=1)
    simulated = fit.posterior_predict({"x": [3, 3], "n": [1, 1000]}, seed=1)
    rate = fit.predict({"x": [3]})["mean"][0]
    np.testing.assert_allclose(simulated.mean(axis=0), [rate, 1000 * rate], rtol=0.15)
    with pytest.raises(ValueError, match="needs 'n', 'y' to give a whole number of trials"):
        fit.posterior_predict({"x": [3]})


def test_simulation_is_seeded_and_limited(fit, data):
    assert np.array_equal(*(fit.posterior_predict(draws=5, seed=2) for _ in range(2)))
    with pytest.raises(ValueError, match="Pass draws=1250 or fewer"):
        fit.posterior_predict(pd.concat([data] * 1000))


def test_predicting_many_rows_holds_few_at_a_time(fit, data):
    many = pd.concat([data] * 250)
    tracemalloc.start()
    found = fit.predict(many, "link")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(found) == 20_000
    assert peak < 0.5 * len(many) * len(fit.draws) * 8


@pytest.mark.parametrize("family", [*FAMILIES, *WITH_EXTRAS], ids=str)
def test_intervals_cover_at_their_stated_rate(family):
    rng, means, outcomes = np.random.default_rng(2), [], []
    cuts = [0.3, 1, 1.7] if family.has_cuts else None
    for seed in range(60):
        x = rng.uniform(-1, 1, 65)
        eta = rng.normal(1, 0.1) + rng.normal(0, 0.1) * x
        table = pd.DataFrame({"x": x, "y": simulate(family, eta, rng, 0.1, 50, cuts)})
        left = "cbind(y, 50 - y)" if family.counts_successes else "y"
        fit = covey.glm_cmcmc(f"{left} ~ x", table[:40], family, ess=500, seed=seed)
        interval, truth = fit.predict(table[40:], level=0.8), family.mean(eta[40:])
        if family.has_cuts:
            truth = distribution(family, eta[40:], values=cuts).shares().ravel()
        means.append(((interval.lower < truth) & (truth < interval.upper)).mean())
        simulated, y = fit.posterior_predict(table[40:], seed=seed), table.y[40:].to_numpy()
        ranks = (simulated < y).mean(axis=0) + rng.random(25) * (simulated == y).mean(axis=0)
        outcomes.append((np.abs(ranks - 0.5) < 0.4).mean())
    for covered in (means, outcomes):
        assert abs(np.mean(covered) - 0.8) < 3.5 * np.std(covered) / 60**0.5
