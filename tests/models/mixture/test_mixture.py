"""The mixture model as its users meet it: summaries, predictions, plots, units and errors."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import covey
from covey.models.mixture import metropolis
from covey.runtime.workers import Workers

COHORT = covey.datasets.mixture(80, 4, seed=1)
DATA, EXPOSURES = COHORT.data.assign(id=np.arange(80) // 4), COHORT.exposures
MEDIANS = DATA[EXPOSURES].median()


def fitted(formula="outcome ~ age", data=DATA, exposures=EXPOSURES, **options):
    return covey.kmr_mixture(formula, data, exposures, **({"seed": 1} | options))


@pytest.fixture(scope="module")
def fit():
    return fitted()


@pytest.fixture(scope="module")
def binary():
    return fitted("case ~ age", exposures=EXPOSURES[:2], family="binomial", id="id")


def slow_contrast(fit, profiles, weights):
    """The mean and sd of a weighted sum of h, from each draw's normal, with a plain inverse."""
    z, means, variances = np.vstack([DATA[EXPOSURES], profiles]), [], []
    for _, draw in fit.draws[:: 1 + len(fit.draws) // 600].iterrows():
        kernel = draw["lambda"] * np.exp(-((z[:, None] - z) ** 2) @ draw.iloc[-4:].to_numpy())
        across = weights @ kernel[80:, :80]
        solved = np.linalg.inv(kernel[:80, :80] + np.eye(80)) @ across
        means.append(solved @ (DATA.outcome - draw.Intercept - draw.age * DATA.age))
        variances.append(draw.sigma2 * (weights @ kernel[80:, 80:] @ weights - solved @ across))
    return np.mean(means), np.sqrt(np.var(means) + np.mean(variances))


def at(quantile, **moved):
    profile = DATA[EXPOSURES].quantile(quantile)
    return {**profile, **{name: DATA[name].quantile(level) for name, level in moved.items()}}


@pytest.mark.parametrize(
    ("summary", "profiles", "weights"),
    [
        (lambda f: f.overall_risk([0.9], 0.2), [at(0.9), at(0.2)], [1, -1]),
        (
            lambda f: f.overall_risk(0.8, exposures=["z2", "z3"]),
            [at(0.5, z2=0.8, z3=0.8), at(0.5)],
            [1, -1],
        ),
        (lambda f: f.single_risk()[2:], [at(0.75), at(0.75, z1=0.25)], [1, -1]),
        (
            lambda f: f.interaction_risk()[2:],
            [at(0.75), at(0.75, z3=0.25), at(0.25, z3=0.75), at(0.25)],
            [1, -1, -1, 1],
        ),
        (lambda f: f.response_curves()[50:], [at(0.5, z2=0.01), at(0.5)], [1, -1]),
        (lambda f: f.response_curves(span=(0, 1))[50:], [at(0.5, z2=0), at(0.5)], [1, -1]),
        (
            lambda f: f.response_surface("z3", "z1", points=9)[8:],
            [at(0.5, z3=0.99, z1=0.01), at(0.5)],
            [1, -1],
        ),
        (
            lambda f: f.contrast({"z4": 1, "z1": 2}, {"z1": -1}),
            [{**MEDIANS, "z4": 1, "z1": 2}, {**MEDIANS, "z1": -1}],
            [1, -1],
        ),
    ],
)
def test_each_summary_against_a_slow_twin(fit, summary, profiles, weights):
    row, (mean, sd) = (
        summary(fit).iloc[0],
        slow_contrast(fit, pd.DataFrame(profiles), np.array(weights)),
    )
    assert abs(row["mean"] - mean) < 0.12 * sd
    assert row["sd"] == pytest.approx(sd, rel=0.1)
    assert row["lower"] < mean < row["upper"]


def test_a_summary_factorises_each_draw_once(fit, monkeypatch):
    factorised, right = [], np.linalg.cholesky
    monkeypatch.setattr(np.linalg, "cholesky", lambda m: factorised.append(1) or right(m))
    assert len(fit.response_curves()) == 200
    assert len(factorised) == len(fit._posterior.usual_draws)


def test_what_a_fit_holds(fit):
    assert list(fit.draws)[1:7] == ["chain", "Intercept", "age", "sigma2", "lambda", "r[z1]"]
    assert fit.h.shape == (len(fit.draws), 80)
    assert np.corrcoef(fit.h.mean(axis=0), COHORT.h)[0, 1] > 0.75
    assert fit.pips().loc["z1", "pip"] > 0.7
    assert fit.pips()["mcse"].max() <= 0.025
    assert fit.summary().loc["r[z1]"].isna().tolist()[:4] == [True, True, False, False]
    assert "PIP" in str(fit)


def test_groups_have_one_member_in_at_most():
    fit = fitted(groups={"first": ["z1", "z4"], "second": ["z2", "z3"]})
    assert not ((fit.draws["r[z2]"] > 0) & (fit.draws["r[z3]"] > 0)).any()
    pips = fit.pips()
    assert pips["prior"].tolist() == [0.25] * 4
    np.testing.assert_allclose(pips.groupby("group")["conditional_pip"].sum(), 1)
    assert len(fit.plot("pips").patches) == 4


def test_units_change_no_pip_and_results_follow_them(fit):
    other = fitted(data=DATA.assign(outcome=100 + DATA.outcome / 1000, z2=50 + 300 * DATA.z2))
    np.testing.assert_allclose(other.pips(), fit.pips(), atol=0.04)
    for name, factor in (("sigma2", 1e-6), ("r[z2]", 300**-2), ("age", 1e-3)):
        assert other.draws[name].median() == pytest.approx(
            factor * fit.draws[name].median(), rel=0.1
        )
    np.testing.assert_allclose(
        1000 * other.overall_risk()["mean"], fit.overall_risk()["mean"], atol=0.03
    )


def test_predictions_match_columns_by_name(fit):
    found = fit.predict(DATA[:5].iloc[:, ::-1], "link")
    eta = (
        fit.draws.Intercept.to_numpy()[:, None]
        + np.outer(fit.draws.age, DATA.age[:5])
        + fit.h[:, :5]
    )
    assert (np.abs(found["mean"] - eta.mean(axis=0)) < 0.15 * found["sd"]).all()
    np.testing.assert_allclose(found["sd"], eta.std(axis=0), rtol=0.12)
    with pytest.raises(ValueError, match="no column 'z3'"):
        fit.predict(DATA.drop(columns="z3"))


def test_risks_are_averaged_over_covariates_and_clusters(binary, fit):
    chosen, profiles = (
        binary._posterior.usual_draws,
        DATA[EXPOSURES[:2]].quantile([0.75, 0.5]).to_numpy(),
    )
    h, draws = binary._h_at(profiles, chosen, Workers()), binary.draws.iloc[chosen]
    eta = draws.Intercept.to_numpy()[:, None] + np.outer(draws.age, DATA.age)
    eta = eta + np.sqrt(draws.lambda_id.to_numpy())[:, None] * np.random.default_rng(1).normal(
        size=(5, *eta.shape)
    )
    risks = special.expit(eta[..., None] + h[:, None]).mean(axis=(0, 2))
    for scale, values in (
        ("difference", risks[:, 0] - risks[:, 1]),
        ("ratio", risks[:, 0] / risks[:, 1]),
    ):
        found = binary.overall_risk([0.75], scale=scale).iloc[0]
        assert abs(found["mean"] - values.mean()) < 0.12 * values.std()
    with pytest.raises(ValueError, match="for binary outcomes"):
        fit.overall_risk(scale="ratio")


@pytest.mark.filterwarnings("ignore::covey.LooWarning")
@pytest.mark.parametrize(
    ("family", "rank"), [("gaussian", None), ("gaussian", 12), ("binomial", None), ("binomial", 12)]
)
def test_loo_matches_refits_with_clusters(family, rank):
    data, response = DATA[:24], "outcome" if family == "gaussian" else "case"
    prior = {"lambda_mean": 1, "lambda_sd": 1, "lambda_id_mean": 0.5, "lambda_id_sd": 0.5}
    options = {"family": family, "id": "id", "prior_var": 4, "standardize": False, "varsel": False}
    options |= {"formula": f"{response} ~ 1", "exposures": ["z1"], "prior_override": prior}
    elpd = fitted(data=data, rank=rank, **options).loo().pointwise["elpd"]
    rest, rng = fitted(data=data[1:], **options), np.random.default_rng(1)
    chosen = rest._posterior.usual_draws
    draws = rest.draws.iloc[chosen]
    eta = (
        rest._h_at(data[["z1"]][:4].to_numpy(), chosen, Workers()) + draws[["Intercept"]].to_numpy()
    )
    sigma = np.sqrt(draws[["sigma2"]].to_numpy()) if family == "gaussian" else 1
    eta = eta + sigma * np.sqrt(draws[["lambda_id"]].to_numpy()) * rng.normal(
        size=(300, len(eta), 1)
    )
    y = data[response][:4].to_numpy()
    densities = (
        stats.norm.pdf(y, eta, sigma)
        if family == "gaussian"
        else stats.bernoulli.pmf(y, special.expit(eta))
    )
    exact = np.mean(
        densities.prod(axis=2).mean(axis=0) / densities[..., 1:].prod(axis=2).mean(axis=0)
    )
    assert elpd[0] == pytest.approx(np.log(exact), abs=0.1)


@pytest.mark.parametrize(
    "kind",
    ["pips", "overall", "single", "interactions", "curves", "surface", "slices", "check", "effect"],
)
def test_every_figure_draws(fit, kind):
    options = {
        "surface": {"a": "z1", "b": "z2", "points": 8},
        "slices": {"a": "z1", "b": "z3"},
        "effect": {"predictor": "z1"},
    }
    axes = np.ravel(fit.plot(kind, **options.get(kind, {})))
    axes[0].figure.canvas.draw()
    assert axes[0].has_data()


def test_a_proposal_that_cannot_be_factorised_is_counted_and_refused(monkeypatch):
    right = metropolis.factorise

    def fragile(model, tuning, theta, responses):
        if theta[-2] > 20:
            raise np.linalg.LinAlgError
        return right(model, tuning, theta, responses)

    monkeypatch.setattr(metropolis, "factorise", fragile)
    fit = fitted(exposures=["z1"])
    assert fit.draws["lambda"].max() <= 20
    assert "proposals were rejected" in str(fit)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"data": DATA.assign(z2=1.5)}, "'z2' is constant"),
        ({"data": DATA.assign(z2=["lo", "hi"] * 40)}, "'z2' must hold numbers"),
        ({"data": DATA.assign(z2=["<0.1", "0.5"] * 40)}, "'z2' must hold numbers.*'<0.1'"),
        (
            {"data": DATA.assign(z2=DATA.z2.mask(DATA.index == 7, -np.inf))},
            "'z2' must be finite.*row 7",
        ),
        ({"exposures": ["z1", "z2", "z1"]}, "'z1' is listed twice"),
        ({"exposures": ["z1", "age"]}, "'age' is an exposure"),
        ({"exposures": DATA[EXPOSURES]}, "list of the data's column names"),
        (
            {"groups": {"a": ["z1", "z2"], "b": ["z2", "z3", "z4"]}},
            "'z2' is in the groups 'a', 'b'",
        ),
        ({"groups": {"a": ["z1", "z2", "z3"]}}, "'z4' is in no group"),
        ({"varsel": ["z5"]}, "varsel names 'z5'"),
        ({"family": "gamma"}, "gaussian.*and binomial"),
        (
            {"formula": "cbind(case, male) ~ 1", "family": covey.binomial("probit")},
            "need the logit link",
        ),
        ({"id": "outcome"}, "its own 'outcome'"),
        ({"prior_override": {"r.a": 1}}, "'r.a'.*'r_a'"),
        ({"prior_override": {"lambda_id_mean": 1}}, "'lambda_id_mean'"),
        ({"prior_override": {"r_a": {"z1": 200}}}, "r_a must be below r_b"),
        ({"rank": "full"}, "rank must be"),
        (
            {"data": DATA.sample(20_001, replace=True, random_state=1)},
            "limit of 20,000.*rank='auto'",
        ),
    ],
)
def test_bad_input(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fitted(**options)


@pytest.mark.filterwarnings("ignore::covey.ConvergenceWarning")
def test_a_mixture_points_out_overdispersed_counts_and_its_remedy_works():
    rng = np.random.default_rng(5)
    data = pd.DataFrame(rng.normal(size=(60, 3)), columns=["a", "b", "c"]).assign(row=range(60))
    own = rng.normal(0, 0.6, 60)

    def fitted(noise, **options):
        table = data.assign(y=rng.binomial(80, special.expit(np.tanh(data.a) + noise)))
        return covey.kmr_mixture(
            "cbind(y, 80 - y) ~ 1", table, ["a", "b", "c"], "binomial", ess=50, seed=1, **options
        )

    assert "overdispersed" not in str(fitted(0))
    assert "overdispersed" in str(fitted(own))
    mended = fitted(own, id="row")
    assert "overdispersed" not in str(mended)
    assert mended.pips().pip.round().tolist() == [1, 0, 0]
