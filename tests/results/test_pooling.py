"""Pooled summaries follow Rubin's rules, which are worked here from each table's own answer."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import special, stats
from small_cohort import DATA

import covey


def rubin(means, variances, level=0.95):
    """From tables by quantities."""
    count, mean = len(means), np.mean(means, axis=0)
    within, between = np.mean(variances, axis=0), np.var(means, axis=0, ddof=1)
    added = (1 + 1 / count) * between
    sd, freedom = np.sqrt(within + added), (count - 1) * (1 + within / added) ** 2
    lower, upper = stats.t.interval(level, freedom, mean, sd)
    columns = {"mean": mean, "sd": sd, "lower": lower, "upper": upper}
    return pd.DataFrame(columns | {"mcse": np.sqrt(between / count), "share": added / sd**2})


def of_draws(draws, count, level=0.95):
    """For draws whose rows run through the tables in order."""
    parts = np.split(np.asarray(draws), count)
    return rubin([p.mean(axis=0) for p in parts], [p.var(axis=0) for p in parts], level)


def by_table(fit, values):
    return np.asarray(values)[np.argsort(fit.draws.iloc[:, 1].to_numpy(), kind="stable")]


def assert_agree(found, truth, tolerance, columns=("mean", "sd", "lower", "upper")):
    """Within so many sds."""
    errors = found[list(columns)].to_numpy() - truth[list(columns)].to_numpy()
    assert np.abs(errors / truth[["sd"]].to_numpy()).max() < tolerance


def summary_of(fit, **options):
    table = fit.summary(**options)
    return table.rename(columns={table.columns[2]: "lower", table.columns[4]: "upper"})


def completed(rows, count):
    """Half of the outcomes were missing, and the tables disagree on their slope and level."""
    rng = np.random.default_rng(1)
    dose, age = rng.normal(size=(2, rows))
    seen, tables = dose + 0.5 * age + rng.normal(size=rows), []
    for lean in np.linspace(-1, 1, count) * 5 / rows**0.5:
        filled = lean + (1 + lean) * dose + 0.5 * age + rng.normal(size=rows)
        y = np.where(np.arange(rows) % 2, seen, filled)
        tables.append(pd.DataFrame({"y": y, "dose": dose, "age": age}))
    return tables


@pytest.fixture(scope="module")
def linear():
    tables = completed(400, 4)
    fit = covey.glm_cmcmc("y ~ dose + age", tables, ess=10_000, seed=1)
    return fit, [smf.ols("y ~ dose + age", table).fit() for table in tables]


@pytest.mark.parametrize("level", [0.8, 0.95])
def test_coefficients_against_least_squares(linear, level):
    fit, each = linear
    truth = rubin([one.params for one in each], [one.bse**2 for one in each], level)
    found = summary_of(fit, level=level)[:3]
    assert_agree(found, truth, 0.04)
    np.testing.assert_allclose(found["mcse"], truth["mcse"], rtol=0.05)
    assert truth["share"].max() > 0.75


def test_the_printout_gives_the_share_between_tables(linear):
    fit, each = linear
    share = rubin([one.params for one in each], [one.bse**2 for one in each])["share"].max()
    text = " ".join(str(fit).split())
    assert "only 4 imputations" in text
    assert float(text.split("Up to ")[1].split("%")[0]) == pytest.approx(100 * share, abs=1.5)


def test_predictions_against_least_squares(linear):
    (fit, each), new = linear, pd.DataFrame({"dose": [-2, 0, 1.5], "age": [0, 3, -1]})
    parts = [one.get_prediction(new) for one in each]
    truth = rubin([p.predicted_mean for p in parts], [p.var_pred_mean for p in parts])
    assert_agree(fit.predict(new), truth, 0.04)


def test_the_draws_are_the_tables_own(linear):
    fit, each = linear
    for slopes, one in zip(np.split(by_table(fit, fit.draws.dose), 4), each, strict=True):
        assert abs(slopes.mean() - one.params.dose) < 0.05 * one.bse.dose
        assert slopes.std() == pytest.approx(one.bse.dose, rel=0.04)


def test_tables_that_agree_widen_nothing():
    table = completed(100, 2)[0]
    alone, pooled = (covey.glm_cmcmc("y ~ dose", data, seed=1) for data in (table, [table] * 2))
    assert_agree(summary_of(pooled), summary_of(alone), 0.15)


def test_limits_stay_within_the_range_of_what_they_bound():
    """Two tables far apart leave one degree of freedom, and limits a dozen sds from the mean."""
    tables = [{"y": np.arange(300) < cases} for cases in (15, 90)]
    fit = covey.glm_cmcmc("y ~ 1", tables, "binomial", seed=1)
    truth = of_draws(by_table(fit, fit.draws[["Intercept"]]), 2).iloc[0][["lower", "upper"]]
    risk, odds = fit.predict().iloc[0], summary_of(fit, exponentiate=True).iloc[0]
    np.testing.assert_allclose(special.logit(risk[["lower", "upper"]]), truth, rtol=0.02)
    np.testing.assert_allclose(np.log(odds[["lower", "upper"]]), truth, rtol=0.02)
    noise = np.random.default_rng(2).normal(size=60)
    fit = covey.glm_cmcmc("y ~ 1", [{"y": noise}, {"y": 3 * noise}], seed=1)
    assert 0 < fit.summary().loc["sigma2", "q2.5"] < fit.draws.sigma2.min()


def test_the_school_effects():
    rng, place = np.random.default_rng(3), np.linspace(0, 1, 12)
    tables = [
        pd.DataFrame({"y": rng.binomial(60, special.expit(tilt * (place - 0.5))), "place": place})
        for tilt in (-2, 1, 4)
    ]
    fit = covey.kmr("cbind(y, 60 - y) ~ 1", tables, ["place"], ess=400, seed=1)
    truth = of_draws(by_table(fit, fit.h), 3)
    assert_agree(fit.h_summary(), truth, 0.01, ["mean", "sd"])
    assert_agree(fit.h_summary(), truth, 0.25)
    assert (truth["sd"] / fit.h.std(axis=0)).max() > 1.1


def test_a_mixtures_risks():
    tables, options = completed(50, 3), {"ess": 200, "varsel": False, "seed": 1}
    profiles = {"dose": [1.0]}, {"dose": -1.0}
    pooled = covey.kmr_mixture("y ~ age", tables, ["dose"], **options).contrast(*profiles)
    each = [
        covey.kmr_mixture("y ~ age", t, ["dose"], **options).contrast(*profiles) for t in tables
    ]
    truth = rubin([one["mean"] for one in each], [one["sd"] ** 2 for one in each])
    assert truth["share"][0] > 0.6
    assert_agree(pooled, truth, 0.05, ["mean", "sd"])
    assert_agree(pooled, truth, 0.2)


def imputed(count=3):
    rng, gaps = np.random.default_rng(1), DATA.index < 20
    return [
        DATA.assign(
            age=DATA.age.mask(gaps, rng.integers(20, 80, 60)),
            z1=DATA.z1.mask(gaps, rng.normal(size=60)),
            g=np.where(DATA.index == 0, "ab"[number == 0], np.where(DATA.male, "b", "c")),
        )
        for number in range(count)
    ]


def test_a_glm_pools_its_imputations_equally():
    tables, options = imputed(), {"prior_var": 100, "seed": 1}
    pooled = covey.glm_cmcmc("case ~ age + z1", tables, "binomial", **options)
    singles = [covey.glm_cmcmc("case ~ age + z1", table, "binomial", **options) for table in tables]
    means, sds = (np.array([single.summary()[key] for single in singles]) for key in ("mean", "sd"))
    assert (np.abs(pooled.coef() - means.mean(axis=0)) < 0.06 * sds[0]).all()
    within = (sds**2).mean(axis=0)
    np.testing.assert_allclose(pooled.draws.var()[2:], within + means.var(axis=0), rtol=0.08)
    np.testing.assert_allclose(
        pooled.summary()["sd"] ** 2, within + 4 / 3 * means.var(axis=0, ddof=1), rtol=0.08
    )
    np.testing.assert_allclose(
        pooled.predict()["mean"], np.mean([s.predict()["mean"] for s in singles], axis=0), atol=0.01
    )
    assert "Converged within each imputation" in str(pooled)


@pytest.mark.filterwarnings("ignore::covey.LooWarning")
@pytest.mark.parametrize("model", ["glm", "kmr", "mixture"])
def test_imputations_share_one_coding_and_survive_saving(model, tmp_path):
    tables = imputed(2)
    fit = {
        "glm": lambda: covey.glm_cmcmc("outcome ~ scale(age) + g", tables, seed=1),
        "kmr": lambda: covey.kmr("case ~ scale(age) + g", tables, ["z1", "z2"], seed=1),
        "mixture": lambda: covey.kmr_mixture(
            "outcome ~ scale(age) + g", tables, ["z1", "z2"], seed=1
        ),
    }[model]()
    assert (fit.n_imputations, fit.n_rows, list(fit.coef().index)[2:]) == (
        2,
        60,
        ["g[T.b]", "g[T.c]"],
    )
    fit.save(tmp_path / "fit.nc")
    loaded = covey.load(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(loaded.predict(tables[0][:3]), fit.predict(tables[0][:3]))
    assert loaded.predict().index.equals(DATA.index)
    assert len(loaded.loo().pointwise) == 60
    assert len(loaded.extend().draws) > len(fit.draws)
    if model == "mixture":
        assert len(fit.response_curves(points=5)) == 10
        assert np.array_equal(*(part.state.units.exposures for part in fit._record.tables))


def test_imputed_tables_must_have_the_same_rows():
    with pytest.raises(ValueError, match="lengths are 60, 59"):
        covey.glm_cmcmc("outcome ~ age", [DATA, DATA[1:]])
    with pytest.raises(ValueError, match="another order"):
        covey.glm_cmcmc("outcome ~ age", [DATA, DATA[::-1]])
    with pytest.warns(covey.MissingDataWarning, match="Dropped 1 of 60"):
        fit = covey.glm_cmcmc("outcome ~ age", [DATA, DATA.assign(age=DATA.age.shift())])
    assert fit.predict().index.equals(DATA.index[1:])
