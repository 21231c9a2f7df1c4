"""An ordinal fit as a user meets it: its levels keep their labels and their order throughout."""

from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from closed_forms import LATENT
from scipy import special
from truth import distribution, log_likelihood, parameters_of, simulate

import covey
from covey.backends.dispatch import cpu_likelihood
from covey.families.base import Outcome
from covey.linalg.design_matrix import DesignMatrix
from covey.priors import dirichlet
from covey.runtime.workers import Workers

FAMILY, LEVELS = covey.ordinal(), ["none", "mild", "bad", "awful"]
CUTS = ["cut[none|mild]", "cut[mild|bad]", "cut[bad|awful]"]


def ordered(codes, levels=LEVELS):
    return pd.Categorical.from_codes(codes, levels, ordered=True)


def fitted(formula, table, family=FAMILY, **options):
    return covey.glm_cmcmc(formula, table, family, **{"ess": 1000, "seed": 1} | options)


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(1)
    x = rng.normal(size=120)
    codes = simulate(FAMILY, 1.2 * x, rng)
    return pd.DataFrame({"pain": ordered(codes), "code": codes, "x": x}, np.arange(120) * 3)


@pytest.fixture(scope="module")
def fit(data):
    return fitted("pain ~ x", data)


def test_the_draws_have_ordered_cuts_and_no_intercept(fit):
    assert fit.summary().index.tolist() == ["x", *CUTS]
    assert fit.coef().index.tolist() == ["x"]
    assert (np.diff(fit.draws[CUTS]) > 0).all()
    assert fit.draws.x.min() > 0
    assert "dirichlet(1)" in str(fit)
    assert "Intercept" not in str(fit)


def test_predictions_are_by_level(fit):
    new = pd.DataFrame({"x": [2, np.nan, -1]}, ["high", "unknown", "low"])
    found, (slopes, cuts) = fit.predict(new), parameters_of(fit)
    assert found.index.tolist() == [(row, level) for row in new.index for level in LEVELS]
    assert found.index.names == [None, "pain"]
    assert found["mean"].unstack().columns.tolist() == LEVELS
    assert found.loc["unknown"].isna().all(axis=None)
    shares = distribution(FAMILY, 2 * slopes[:, 1:], values=cuts).shares()
    np.testing.assert_allclose(found.loc["high", "mean"], shares.mean(axis=(0, 1)))
    assert fit.predict(new, "link").loc["high", "mean"] == pytest.approx(2 * fit.coef().x)
    assert fit.predict(new[:0]).shape == (0, 4)


def test_simulated_outcomes_are_labels(fit):
    simulated = fit.posterior_predict({"x": [0.5, np.nan]}, draws=20_000, seed=1)
    shares = pd.Series(simulated[:, 0]).value_counts(normalize=True)
    np.testing.assert_allclose(shares[LEVELS], fit.predict({"x": [0.5]})["mean"], atol=0.012)
    assert pd.isna(simulated[:, 1]).all()


def test_plots_and_arviz_have_the_labels(fit):
    ax = fit.plot("check")
    assert [text.get_text() for text in ax.get_xticklabels()] == LEVELS
    panels = np.ravel(fit.plot("effect", predictor="x"))
    assert [one.get_title() for one in panels] == [f"pain = {level}" for level in LEVELS]
    x, y = panels[2].lines[0].get_data()
    np.testing.assert_allclose(y, fit.predict({"x": x})["mean"].xs("bad", level="pain"))
    cuts = fit.to_arviz().posterior["cut"].sel(between="mild|bad")
    assert float(cuts.mean()) == pytest.approx(fit.draws[CUTS[1]].mean())


def test_a_polars_enum_keeps_its_order(fit, data):
    pain = pl.Series(data.pain.tolist(), dtype=pl.Enum(LEVELS))
    assert fitted("pain ~ x", pl.DataFrame({"pain": pain, "x": data.x.values})).draws.equals(
        fit.draws
    )


@pytest.mark.parametrize(
    "scores", [[-3, -1, 0, 2], [2, 9, 10, 100], [-0.5, 0.1, 0.25, 1.0]], ids=str
)
def test_scores_are_sorted_by_value(fit, data, scores, tmp_path):
    fitted("y ~ x", data.assign(y=np.take(scores, data.code))).save(tmp_path / "fit.nc")
    other = covey.load(tmp_path / "fit.nc")
    np.testing.assert_array_equal(other.draws, fit.draws)
    assert other.draws.columns[3] == f"cut[{scores[0]}|{scores[1]}]"
    assert other.predict({"x": [0]}).loc[0].index.tolist() == scores
    assert np.unique(other.posterior_predict(draws=20, seed=1)).tolist() == scores


def test_a_declared_order_of_numbers_is_kept(fit, data):
    other = fitted("y ~ x", data.assign(y=ordered(data.code, [4, 3, 2, 1])))
    np.testing.assert_array_equal(other.draws, fit.draws)
    assert other.predict({"x": [0]}).loc[0].index.tolist() == [4, 3, 2, 1]


@pytest.mark.parametrize("place", [0, 2, 4])
def test_an_unused_level_is_dropped_and_shifts_no_other(fit, data, place):
    declared = [*LEVELS[:place], "unseen", *LEVELS[place:]]
    other = fitted("pain ~ x", data.assign(pain=data.pain.cat.set_categories(declared)))
    assert other.draws.equals(fit.draws)
    assert other.predict().equals(fit.predict())


def test_two_levels_are_a_binomial_with_the_cut_for_its_intercept(data):
    table = data.assign(y=data.code > 1)
    ours, theirs = (fitted("y ~ x", table, own, ess=10_000) for own in (FAMILY, "binomial"))
    assert list(ours.draws)[2:] == ["x", "cut[False|True]"]
    np.testing.assert_allclose(ours.predict().xs(True, level="y"), theirs.predict(), atol=0.015)
    assert abs(covey.compare({"ordinal": ours, "binomial": theirs}).elpd_diff.min()) < 0.2


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("text ~ x", {}, "stated order.*'awful', 'bad'.*row 0.*ordered=True"),
        ("unordered ~ x", {}, "stated order"),
        ("pain ~ 0 + x", {}, "intercept"),
        ("pain ~ x - 1", {}, "intercept"),
        ("I(0 * code) ~ x", {}, "2 to 500 levels.* has 1"),
        ("cbind(code, 3 - code) ~ x", {}, "two columns"),
        ("pain ~ x", {"prior": {"cut": dirichlet([1, 2])}}, "2 concentrations, for 4 levels"),
    ],
)
def test_what_cannot_be_fitted_is_refused(data, formula, options, message):
    table = data.assign(text=data.pain.astype(str), unordered=data.pain.cat.as_unordered())
    with pytest.raises(ValueError, match=message):
        fitted(formula, table, **options)


def test_a_saved_fit_keeps_its_labels_and_goes_on(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    loaded = covey.load(tmp_path / "fit.nc")
    assert str(loaded) == str(fit)
    assert loaded.predict().equals(fit.predict())
    assert np.array_equal(*(own.posterior_predict(draws=5, seed=1) for own in (fit, loaded)))
    assert loaded.extend(ess=3000).draws.equals(fit.extend(ess=3000).draws)


def test_loo_is_scipys_and_compares_fits_of_the_same_labels(fit, data):
    slopes, cuts = parameters_of(fit)
    logs = log_likelihood(FAMILY, slopes[:, 1:] * data.x.values, data.code.values, values=cuts)
    wanted = np.log(len(logs)) - special.logsumexp(-logs, axis=0)
    np.testing.assert_allclose(fit.loo().pointwise.elpd, wanted, atol=0.01)

    # With no predictor, a row's level has the share of the other rows, each count raised by 1.
    null, counts = fitted("pain ~ 1", data[::-1], ess=4000), np.bincount(data.code)
    assert null.coef().empty
    assert "cut[none|mild]" in str(null)
    exact = np.log(counts[data.code] / (len(data) - 1 + len(counts)))
    np.testing.assert_allclose(null.loo().pointwise.elpd[data.index], exact, atol=0.02)

    table = covey.compare(
        {"null": null, "logit": fit, "probit": fitted("pain ~ x", data, covey.ordinal("probit"))}
    )
    assert table.index[-1] == "null"
    with pytest.raises(ValueError, match="responses differ"):
        covey.compare({"labels": fit, "codes": fitted("code ~ x", data)})


@pytest.mark.parametrize("response", ["pain", "code"])
def test_imputed_tables_share_the_levels_of_them_all(data, response, tmp_path):
    """The second table has no row of one level."""
    codes = data.code.replace(1, 2)
    tables = [data, data.assign(code=codes, pain=ordered(codes), x=data.x + 0.1)]
    fitted(f"{response} ~ x", tables).save(tmp_path / "fit.nc")
    fit = covey.load(tmp_path / "fit.nc").extend(ess=2000)
    found = fit.predict({"x": [0]}).loc[0]
    assert found.index.tolist() == (LEVELS if response == "pain" else [0, 1, 2, 3])
    assert found["mean"].sum() == pytest.approx(1)
    assert ((found.lower >= 0) & (found.lower < found["mean"]) & (found.upper <= 1)).all()
    gaps = np.diff(fit.draws.filter(like="cut["))[:, 0]
    assert 0.3 < (gaps < 0.3).mean() < 0.7


def test_imputed_predictors_are_pooled(fit, data):
    pooled = fitted("pain ~ x", [data, data.assign(x=data.x + 0.01)], ess=4000)
    np.testing.assert_allclose(pooled.predict(), fit.predict(), atol=0.025)
    assert pooled.loo().elpd == pytest.approx(fit.loo().elpd, abs=0.5)
    assert set(pooled.posterior_predict(draws=9, seed=1).ravel()) == set(LEVELS)


@pytest.mark.parametrize("link", ["logit", "probit"])
def test_many_levels_in_sorted_rows(link):
    """Narrow gaps give small factors, which must not underflow as a tile multiplies them."""
    family, counts = covey.ordinal(link), np.r_[2e10, np.ones(58), 2e10]
    outcome = Outcome(replace(family, levels=tuple(range(60))), np.arange(60.0))
    cuts = LATENT[link].ppf(np.cumsum(counts)[:-1] / counts.sum())
    likelihood = cpu_likelihood(DesignMatrix.of(np.ones((60, 1))), outcome.packed(), Workers())
    found = likelihood.values(np.append(0, outcome.family.arguments(cuts[None]))[None])
    assert found[0] == pytest.approx(np.log(counts / counts.sum()).sum(), abs=1e-3)
