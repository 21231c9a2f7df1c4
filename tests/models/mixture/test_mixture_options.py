"""Weights, `prior` and `prior_only` with the rest of a mixture's features."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from small_cohort import DATA, EXPOSURES

import covey
from covey.models.mixture import running
from covey.models.mixture.contrasts import Options
from covey.priors import cauchy, exponential, laplace, normal, student_t, uniform

OPTIONS = Options("link", 0.9, difference=False, draws=False)
WEIGHTED = DATA.assign(w=1 + 2 * (DATA.z1 > 0.3), sex=1.0 * (DATA.z1 > 0.3), g=DATA.index // 3)
WEIGHTED = WEIGHTED.assign(v=WEIGHTED.w + DATA.age / 100)
PROBIT = covey.binomial("probit")
# A smooth h keeps the runs short.
SMOOTH = {"r_prior": "gamma", "r_mean": 0.05, "r_sd": 0.03, "lambda_mean": 2, "lambda_sd": 1}


def fitted(formula="outcome ~ age", data=WEIGHTED, family="gaussian", names=EXPOSURES, **options):
    options = {"seed": 1, "ess": 100, "threads": 1, "prior_override": SMOOTH} | options
    return covey.kmr_mixture(formula, data, names, family, **options)


@pytest.mark.parametrize("family", ["gaussian", "binomial", PROBIT])
def test_frequencies_give_the_fit_of_the_repeated_rows(family):
    formula = f"{'outcome' if family == 'gaussian' else 'case'} ~ age"
    options = {"family": family, "names": ["z1", "z2", "sex"], "ess": 400}
    short = fitted(formula, weights="w", **options)
    long = fitted(formula, WEIGHTED.loc[WEIGHTED.index.repeat(WEIGHTED.w)], seed=2, **options)
    for name, values in vars(short._record.state.units).items():
        np.testing.assert_allclose(values, getattr(long._record.state.units, name))
    one, other = short.summary(), long.summary()
    assert (abs(one["mean"] - other["mean"]) < 4 * np.hypot(one.mcse, other.mcse)).all()
    assert short.loo(refit=0).elpd == pytest.approx(long.loo(refit=0).elpd, abs=0.6)
    for level in (0, 0.1, 0.3, 0.5, 0.75, 1):
        doses = (fit._contrasts(OPTIONS).quantile("", level) for fit in (short, long))
        np.testing.assert_allclose(*doses)
    if family != "gaussian":
        h = np.array([[[-1.0, 0.5]]])
        risks = []
        for fit in (short, long):
            fit._record.draws[0, 0, :2] = -3, 0.06
            risks.append(fit._contrasts(OPTIONS).risk(0, h))
        np.testing.assert_allclose(*risks)


def test_large_frequencies_do_not_let_h_part_the_rows_at_one_dose():
    doses = np.linspace(-2, 2, 8)
    ill = np.random.default_rng(1).binomial(10**5, special.expit(np.sin(doses)))
    cells = {"a": np.tile(doses, 2), "y": np.repeat([1.0, 0], 8), "w": np.append(ill, 10**5 - ill)}
    options = {"names": ["a"], "weights": "w", "varsel": False, "prior_override": {}}
    # With a knot at every dose, the low-rank model is the exact one.
    one, other = (fitted("y ~ 1", cells, rank=rank, **options).summary() for rank in (None, 8))
    assert not (abs(one["mean"] - other["mean"]) > 4 * np.hypot(one.mcse, other.mcse)).any()


def test_equal_survey_weights_change_nothing():
    plain = fitted("case ~ age", family=PROBIT)
    equal = fitted("case ~ age", WEIGHTED.assign(v=7.5), PROBIT, survey_weights="v")
    one, other = plain.summary().dropna(), equal.summary().dropna()
    assert (abs(one["mean"] - other["mean"]) < 4 * np.hypot(one.mcse, other.mcse)).all()


@pytest.mark.filterwarnings("ignore::covey.ConvergenceWarning")
def test_repeated_outcomes_that_h_passes_through_are_pointed_out(monkeypatch):
    monkeypatch.setattr("covey.models.mixture.chains.DRAWS_PER_ESS", 2)
    data = DATA.assign(w=4)
    assert "share one outcome" in " ".join(
        str(fitted(data=data, weights="w", prior_override={})).split()
    )
    smooth = fitted(data=data, weights="w", prior_override={"r_a": 10})
    assert "share one outcome" not in " ".join(str(smooth).split())


@pytest.mark.parametrize(
    ("formula", "family"), [("outcome ~ age", "gaussian"), ("case ~ age", "binomial")]
)
def test_a_row_of_next_to_no_weight_is_predicted_as_a_new_one(formula, family):
    data = WEIGHTED.assign(v=np.where(DATA.index < 3, 1e-30, 1))
    fit = fitted(formula, data, family, survey_weights="v", ess=400)
    sigma2 = fit.draws.filter(["sigma2"]).to_numpy().T[..., None]
    eta = fit.draws[["Intercept"]].to_numpy() + np.outer(fit.draws.age, DATA.age[:3]) + fit.h[:, :3]
    densities = np.exp(fit.family.log_density(fit._model.outcome[:3], eta, *sigma2))
    np.testing.assert_allclose(fit.loo().pointwise.elpd[:3], np.log(densities.mean(0)), atol=0.06)


def test_a_tight_prior_on_sigma_does_not_hold_up_the_rest():
    assert fitted(prior={"sigma": normal(1, 0.001)}, prior_override={}, ess=400).converged


def test_sigmas_prior_is_in_the_outcomes_units():
    data = WEIGHTED.assign(outcome=1000 * DATA.outcome)
    fit = fitted(data=data, prior={"sigma": uniform(9000, 20_000)})
    assert fit.converged
    assert fit.draws.sigma2.between(9000**2, 11_000**2).all()
    alone = fitted(data=data, prior={"sigma": normal(0, 2, autoscale=True)}, prior_only=True)
    twin = stats.halfnorm(scale=2 * data.outcome.std())
    assert stats.kstest(alone.draws.sigma2**0.5, twin.cdf).pvalue > 0.001


@pytest.mark.parametrize("prior", [cauchy(0, 2.5), uniform(-50, 50)])
@pytest.mark.parametrize("formula", ["whole ~ x + w", "part ~ x + g"])
def test_separated_outcomes_converge(prior, formula):
    rng = np.random.default_rng(3)
    data = pd.DataFrame(rng.normal(size=(40, 4)), columns=["a", "b", "x", "w"])
    data = data.assign(whole=data.x > 0, g=data.index < 10, part=(data.index < 10) | (data.w > 0))
    assert fitted(formula, data, "binomial", ["a", "b"], prior=prior).converged


def test_collinear_columns_under_huge_bounds_have_the_flat_priors_posterior():
    formula = "outcome ~ age + I(age**2) + I(age**3)"
    flat = fitted(formula, prior={"Intercept": uniform(-1e9, 1e9), "slopes": uniform(-1e9, 1e9)})
    one, other = flat.summary().dropna(), fitted(formula, prior_var=1e8).summary().dropna()
    assert flat.converged
    assert (abs(one["mean"] - other["mean"]) < 4 * np.hypot(one.mcse, other.mcse)).all()


@pytest.mark.parametrize("prior", [uniform(-1e9, 1e9), cauchy(0, 1e9), normal(0, 1e9)])
def test_a_vague_prior_leaves_the_predictions_as_they_were(prior):
    usual, vague = (fitted(prior={"age": own}).predict() for own in (normal(0, 10), prior))
    np.testing.assert_allclose(vague["mean"], usual["mean"], atol=0.15)
    np.testing.assert_allclose(vague["sd"], usual["sd"], rtol=0.3)


@pytest.mark.parametrize("prior_only", [False, True])
@pytest.mark.parametrize(("family", "rank"), [("gaussian", None), ("binomial", 10)])
def test_every_feature_combines(family, rank, prior_only, tmp_path):
    is_binary, tables = family == "binomial", [WEIGHTED, WEIGHTED.assign(z2=DATA.z2 + DATA.z3 / 9)]
    prior = {"age": student_t(4, 0, 0.1)} | ({} if is_binary else {"sigma": exponential(2)})
    options = {"survey_weights": "v", "id": "g", "rank": rank, "prior_only": prior_only, "ess": 30}
    fit = fitted(
        f"{'case' if is_binary else 'outcome'} ~ age", tables, family, prior=prior, **options
    )
    fit.save(tmp_path / "fit.nc")
    loaded = covey.load(tmp_path / "fit.nc")
    assert str(loaded) == str(fit)
    assert "age student_t(4, 0, 0.1)" in str(loaded)
    assert is_binary != ("sigma exponential(mean=2)" in str(loaded))
    assert "inverse gamma" not in str(loaded)
    longer = loaded.extend(40)
    assert longer.draws.equals(fit.extend(40).draws)
    assert len(longer.draws) > len(fit.draws)
    assert longer.predict(DATA.head()).notna().all(axis=None)
    assert np.isfinite(longer.posterior_predict(draws=5, seed=1)).all()
    assert longer.overall_risk(scale="difference" if is_binary else "link").notna().all(axis=None)
    fit.plot("check")
    fit.plot("curves", points=4)
    fit.plot("surface", a="z1", b="z2", points=4)


def test_a_large_study_has_h_from_its_exact_prior():
    data = pd.DataFrame({"a": np.linspace(0, 60, 6001), "y": np.arange(6001.0)})
    override = {"r_prior": "unif", "r_a": 0.999, "r_b": 1, "lambda_mean": 1e4, "lambda_sd": 1}
    options = {"prior": {"sigma": uniform(0.999, 1), "Intercept": normal(0, 1)}, "varsel": False}
    options |= {"prior_override": override, "standardize": False, "prior_only": True}
    fit = fitted("y ~ 1", data, names=["a"], rank="auto", **options)
    h = fit.posterior_predict(draws=200, seed=1) / 100
    for lag in (0, 50, 150):
        found = np.mean(h[:, lag:] * h[:, : len(data) - lag])
        assert found == pytest.approx(np.exp(-((lag / 100) ** 2)), abs=0.06)


STATED = {"weights": "w", "prior": {"age": laplace(0, 1), "sigma": exponential(1)}}


@pytest.fixture(scope="module")
def stopped(tmp_path_factory):
    def stop(runs, workers):
        if runs[0].stage == 2:
            raise KeyboardInterrupt

    path = tmp_path_factory.mktemp("checkpoint") / "run.nc"
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(running, "_show_progress", stop)
        fitted(checkpoint=path, **STATED)
    return path


def test_a_checkpoint_resumes_to_the_same_draws(stopped):
    assert fitted(checkpoint=stopped, **STATED).draws.equals(fitted(**STATED).draws)


@pytest.mark.parametrize(
    "change",
    [
        {"weights": None, "survey_weights": "w"},
        {"weights": None},
        {"data": WEIGHTED.assign(w=WEIGHTED.w + 1)},
        {"prior": STATED["prior"] | {"age": laplace(0, 1.0000001)}},
        {"prior": STATED["prior"] | {"sigma": exponential(2)}},
        {"prior_only": True},
    ],
)
def test_a_checkpoint_of_other_weights_or_priors_is_refused(stopped, change):
    with pytest.raises(ValueError, match="not a checkpoint of these data"):
        fitted(checkpoint=stopped, **(STATED | change))


BINARY = {"formula": "case ~ age", "family": PROBIT}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (BINARY | {"survey_weights": "v"}, "survey_weights cannot go with the probit link"),
        (BINARY | {"data": DATA.assign(w=10**5), "weights": "w"}, "6,000,000 trials"),
        ({"data": DATA.assign(w=10**7), "weights": "w"}, "squares of the weights.*rank='auto'"),
        (BINARY | {"prior": {"sigma": exponential(1)}}, "does not have"),
        ({"prior": {"lambda": exponential(1)}}, "Its keys are .*sigma.*set by prior_override"),
        ({"prior": {"sigma": exponential(1)}, "prior_override": {"sigma2_shape": 2}}, "both"),
        ({"prior_only": True}, "prior={'sigma'"),
    ],
)
def test_what_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        fitted(**options)


@pytest.mark.filterwarnings("ignore::covey.ConvergenceWarning")
@pytest.mark.parametrize("options", [{}, {"weights": "w"}, {"survey_weights": "w"}])
@pytest.mark.parametrize("is_imputed", [False, True])
def test_the_call_for_overdispersion_runs_as_printed(options, is_imputed, monkeypatch):
    monkeypatch.setattr("covey.models.mixture.chains.DRAWS_PER_ESS", 1)
    monkeypatch.setattr("covey.models.mixture.overdispersion.is_like_noise", lambda *_: True)
    rng = np.random.default_rng(5)
    table = pd.DataFrame(rng.normal(size=(12, 2)), columns=["a", "row"])
    table = table.assign(y=rng.binomial(9, special.expit(table.a)), w=1.0 + table.index % 2)
    data = [table, table] if is_imputed else table
    fit = fitted("cbind(y, 9 - y) ~ row", data, "binomial", ["a"], **options)
    call = re.search(r"covey\.kmr_mixture\(.*\)", str(fit), re.DOTALL)[0]
    mended = eval(call, {"covey": covey, "np": np, "fit": fit, "data": data})
    assert "lambda_id" in mended.draws
    assert mended.n_rows == (18 if "weights" in options else 12)
    assert ("sampling weights" in str(mended)) == ("survey_weights" in options)
