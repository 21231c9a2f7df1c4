"""An h that differs by a factor, and exposures that are expressions."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import covey

PRIOR = {"lambda_mean": 2, "lambda_sd": 1.5, "r_prior": "gamma", "r_mean": 0.5, "r_sd": 0.5}
PRIOR |= {"sigma2_shape": 4, "sigma2_scale": 2}


def calibration(levels, studies, apart=4):
    """The least p-value of the truths' ranks. Any two levels are `apart`, in squared distance."""
    rng, rows, ranks = np.random.default_rng(1), 18, []
    table = pd.DataFrame({"a": rng.normal(size=rows), "g": np.resize(list("pqr")[:levels], rows)})
    z, codes = np.append(table.a, [0.0, 0.0]), np.append(np.arange(rows) % levels, [0, 1])
    marks = np.eye(levels)[codes][:, 1 if levels == 2 else 0 :]
    points = np.column_stack([marks * (apart / min(marks.shape[1], 2)) ** 0.5, z])
    for seed in range(studies):
        rates, sigma2 = rng.exponential(0.5, points.shape[1]), 2 / rng.gamma(4)
        variance, beta = rng.gamma(4 / 2.25, 2.25 / 2), rng.normal()
        kernel = np.exp(-np.square(points[:, None] - points) @ rates)
        h = rng.multivariate_normal(np.zeros(rows + 2), sigma2 * variance * kernel, method="eigh")
        y = beta + h[:rows] + rng.normal(0, sigma2**0.5, rows)
        options = {"varsel": False, "standardize": False, "prior_var": 1, "prior_mean": 0}
        options |= {"prior_override": PRIOR, "ess": 100, "chains": 2, "seed": seed, "threads": 1}
        fit = covey.kmr_mixture("y ~ 1", table.assign(y=y), ["a"], modifier="g", **options)
        rates[:-1] *= apart / min(marks.shape[1], 2)
        found = fit.contrast({"a": z[1]}, {"a": 0}, draws=True).iloc[:, 1]
        own = (fit.draws.iloc[:, 2:] < [beta, sigma2, variance, *rates]).mean()
        ranks.append([*own, (found < h[1] - h[-1]).mean()])
    return stats.kstest(np.array(ranks), "uniform").pvalue.min()


def test_a_short_calibration():
    assert calibration(2, 30) > 0.001


@pytest.mark.slow
@pytest.mark.parametrize("levels", [2, 3])
def test_simulation_based_calibration(levels):
    assert calibration(levels, 100) > 0.001
    assert calibration(levels, 100, apart=0.5) < 0.001


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(2)
    table = pd.DataFrame({"lead": rng.lognormal(size=120), "zinc": rng.lognormal(size=120)})
    table["sex"] = rng.choice(["female", "male"], 120)
    return table.assign(y=np.log(table.lead) * (table.sex == "male") + rng.normal(0, 0.5, 120))


def fitted(table, exposures=("log(lead)", "scale(log(zinc))"), modifier="sex"):
    return covey.kmr_mixture(
        "y ~ sex", table, exposures, modifier=modifier, ess=200, seed=1, threads=1
    )


@pytest.fixture(scope="module")
def fit(table):
    return fitted(table)


def test_it_finds_an_effect_in_one_level(fit):
    ends = {"log(lead)": 1}, {"log(lead)": -1}
    found, gap = fit.contrast(*ends), fit.contrast(*ends, difference=True)
    assert found.sex.tolist() == ["female", "male"] and gap.sex.tolist() == ["male - female"]
    assert ((found["mean"] - [0, 2]).abs() < 3 * found.sd).all()
    assert gap["mean"].item() == pytest.approx(np.diff(found["mean"]).item())
    assert gap.p_positive.item() > 0.99
    assert "h may differ by sex" in str(fit)


@pytest.mark.parametrize(
    "name", ["overall_risk", "single_risk", "interaction_risk", "response_curves"]
)
@pytest.mark.parametrize("difference", [False, True])
def test_every_summary_is_that_of_its_draws(fit, name, difference):
    table, draws = (getattr(fit, name)(difference=difference, draws=own) for own in (False, True))
    assert table.columns[0] == "sex" and table.sex.nunique() == 2 - difference
    np.testing.assert_allclose(draws.mean(), table["mean"], atol=1e-12)
    np.testing.assert_allclose(draws.quantile(0.975), table["upper"], atol=1e-12)
    np.testing.assert_allclose((draws > 0).mean(), table.p_positive)


def test_expressions_are_as_the_columns_that_they_make(table, fit, tmp_path):
    logs = np.log(table.zinc)
    made = table.assign(a=np.log(table.lead), b=(logs - logs.mean()) / logs.std())
    plain = fitted(made, ["a", "b"])
    np.testing.assert_allclose(fit.draws, plain.draws, rtol=1e-5)
    fit.save(tmp_path / "fit.nc")
    found = covey.load(tmp_path / "fit.nc").predict(table[:4])
    np.testing.assert_allclose(found, plain.predict(made[:4]), rtol=1e-4)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"lead": 0.0}, {}, "log\\(lead\\).*finite"),
        ({}, {"exposures": ["log(led)"]}, "led"),
        ({}, {"modifier": "sexx"}, "modifier names no column: 'sexx'"),
        ({}, {"exposures": ["lead * y"]}, "'lead \\* y' is an exposure"),
        ({}, {"modifier": "zinc", "exposures": ["lead"]}, "'zinc' must have 2 to 8 levels"),
        ({}, {"exposures": ["log(y)"]}, "log\\(y\\)"),
    ],
)
def test_bad_input_is_named(table, change, options, message):
    table = table.copy()
    for name, value in change.items():
        table.loc[3, name] = value
    with pytest.raises(ValueError, match=message):
        fitted(table, **options)


def test_names_that_could_be_mistaken(table):
    with pytest.raises(ValueError, match=r"Did you mean 'lead \(ug/dL\)'"):
        fitted(table.rename(columns={"lead": "lead (ug/dL)"}), ["lead (ug/dl)"])
    with pytest.raises(ValueError, match="'y' is part of the response"):
        fitted(table.assign(y=1 * (table.y > 0)), modifier="y")


def test_a_new_level_is_refused(fit, table):
    with pytest.raises(ValueError, match="other"):
        fit.predict(table[:2].assign(sex="other"))


def test_plots_show_each_level(fit):
    assert len(fit.plot("single")) == 2
    assert [t.get_text() for t in fit.plot("overall").get_legend().get_texts()] == [
        "female",
        "male",
    ]
    assert fit.plot("slices", stratum="male").shape == (2, 2)
    with pytest.raises(ValueError, match="stratum="):
        fit.plot("slices")
