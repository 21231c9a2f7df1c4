"""The default prior is as the manual defines it, has its invariances, and stays with a fit."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from prior_twin import default_prior
from truth import simulate

import covey
from covey.families.links import LINKS
from covey.results.rows import rows_of

COUNTS = [covey.binomial("logit"), covey.binomial("probit"), covey.poisson()]
FAMILIES = [*COUNTS, covey.gamma(), covey.gaussian(), covey.gaussian("log")]


def plots(family, rows):
    """Field plots, with every soil on both sides of the fence once there are six rows."""
    rng, row = np.random.default_rng(7), np.arange(rows)
    soil, fenced = np.array(["clay", "loam", "sand"])[row % 3], row // 3 % 2
    rain, slope, area = rng.gamma(4, 0.25, rows), rng.normal(size=rows), rng.uniform(1, 3, rows)
    eta = 0.9 * rain - 0.6 * slope + 0.5 * (soil == "loam") - 0.8
    columns = {"soil": soil, "fenced": fenced, "rain": rain, "slope": slope, "area": area}
    return pd.DataFrame(columns | {"y": simulate(family, eta, rng, 0.1)})


def prior_of(fit):
    prior = fit._specification.prior
    inverse = np.linalg.inv(prior.root)
    return prior.mean, inverse @ inverse.T


def assert_same_normal(ours, theirs, tolerance):
    """The means in prior sds, and the variance in every direction."""
    whitening = np.linalg.inv(np.linalg.cholesky(theirs[1]))
    assert np.abs(whitening @ (ours[0] - theirs[0])).max() < tolerance
    np.testing.assert_allclose(
        np.linalg.eigvalsh(whitening @ ours[1] @ whitening.T), 1, rtol=tolerance
    )


@pytest.mark.parametrize("family", COUNTS, ids=str)
@pytest.mark.parametrize("intercept", [1, 0])
def test_counts_get_the_prior_as_defined(family, intercept):
    rng, data = np.random.default_rng(1), plots(family, 40)
    trials = 1 if family.name == "poisson" else rng.integers(1, 9, 40)
    eta = 1.1 * data.rain - 0.5 * data.slope - 1.5 + np.log(data.area)
    data = data.assign(y=simulate(family, eta, rng, trials=trials), n=trials)
    response = "y" if family.name == "poisson" else "cbind(y, n - y)"
    formula = f"{response} ~ {intercept} + rain + slope + fenced + offset(log(area))"
    fit = covey.glm_cmcmc(formula, data, family, ess=400, seed=1)
    x = data.assign(Intercept=1)[fit.coef().index]
    assert_same_normal(
        prior_of(fit), default_prior(family, x, data.y, trials, np.log(data.area)), 0.02
    )


def test_saturated_rows_count_for_less_as_defined():
    dose, dead = np.array([0, 1, 2, 4, 6, 90, 400]), np.array([1, 3, 5, 10, 12, 12, 12])
    fit = covey.glm_cmcmc("cbind(y, 12 - y) ~ x", {"x": dose, "y": dead}, "binomial", seed=1)
    x = np.c_[np.ones(7), dose]
    assert_same_normal(prior_of(fit), default_prior(covey.binomial(), x, dead, 12), 0.03)


def test_the_identity_link_gets_a_g_prior_of_ten_response_sds():
    data = plots(covey.gaussian(), 40)
    fit, x = (
        covey.glm_cmcmc("y ~ rain + slope", data, seed=1),
        np.c_[np.ones(40), data.rain, data.slope],
    )
    covariance = 100 * data.y.var(ddof=0) * np.linalg.inv(x.T @ x / 40)
    assert_same_normal(prior_of(fit), ([data.y.mean(), 0, 0], covariance), 1e-8)
    assert f"scale of {10 * data.y.std(ddof=0):.3g} is set from the data" in str(fit)


MODEL = "soil * fenced + rain + I(rain^2) + slope + area"
RESPELT = {
    "order": ("area + I(rain^2) + fenced * soil + slope + rain", {}),
    "baseline": (MODEL, {"soil": lambda frame: frame.soil.replace("clay", "till")}),
    "coding": (MODEL.replace("soil", "C(soil, contr.sum)"), {}),
    "units and origins": (
        MODEL,
        {
            "rain": lambda frame: 40 + 25 * frame.rain,
            "slope": lambda frame: -frame.slope / 1e4,
            "fenced": lambda frame: 2 - frame.fenced,
        },
    ),
}


@pytest.mark.parametrize("family", FAMILIES, ids=str)
@pytest.mark.parametrize("rows", [45, 13, 8], ids=["tall", "crowded", "wide"])
@pytest.mark.filterwarnings("ignore::covey.ConvergenceWarning")  # Only the prior is looked at.
def test_respelling_a_model_leaves_the_prior_of_every_prediction(family, rows):
    def of_predictions(terms, changes):
        data = plots(family, rows).assign(**changes)
        fit = covey.glm_cmcmc(f"y ~ {terms}", data, family, it=2, seed=1)
        new = rows_of(fit._posterior, plots(family, 60).assign(**changes))
        new = new.matrix(slice(0, 60)).toarray()
        mean, covariance = prior_of(fit)
        return new @ mean, new @ covariance @ new.T

    mean, covariance = of_predictions(MODEL, {})
    sds = np.sqrt(np.diag(covariance))
    for name, respelt in RESPELT.items():
        other = of_predictions(*respelt)
        assert np.abs((other[0] - mean) / sds).max() < 0.02, name
        assert np.abs((other[1] - covariance) / np.outer(sds, sds)).max() < 0.02, name


def test_trials_count_as_their_rows_would():
    groups = pd.DataFrame({"x": [0.0, 1, 2, 5], "y": [1, 2, 9, 2], "n": [6, 9, 14, 2]})
    rows = groups.loc[groups.index.repeat(groups.n)]
    rows = rows.assign(y=rows.groupby("x").cumcount() < rows.y)
    grouped = covey.glm_cmcmc("cbind(y, n - y) ~ x", groups, "binomial", seed=1)
    single = covey.glm_cmcmc("y ~ x", rows, "binomial", seed=1)
    assert_same_normal(prior_of(grouped), prior_of(single), 0.01)


def test_copies_of_one_table_as_imputations_get_its_prior():
    data = plots(covey.binomial(), 30)
    one, pooled = (
        covey.glm_cmcmc("y ~ rain + slope + soil", tables, "binomial", ess=400, seed=1)
        for tables in (data, [data] * 4)
    )
    assert_same_normal(prior_of(pooled), prior_of(one), 0.01)


def test_kernel_machines_take_the_prior_of_the_glm():
    data = plots(covey.binomial(), 30)
    linear = covey.glm_cmcmc("y ~ rain + soil", data, "binomial", ess=400, seed=1)
    kernel = covey.kmr("y ~ rain + soil", data, ["slope", "area"], ess=400, seed=1)
    assert_same_normal(prior_of(kernel), prior_of(linear), 1e-8)


def test_a_design_of_zeros_gives_back_the_least_prior():
    fit = covey.glm_cmcmc("y ~ 0 + x", {"y": [0, 1, 1], "x": [0, 0, 0]}, "binomial", seed=1)
    assert fit.draws.x.std() == pytest.approx(2, rel=0.05)


def test_a_fit_is_saved_and_extended_under_its_own_prior(tmp_path, monkeypatch):
    """The outcomes are separated, so the slope's posterior is as wide as its prior lets it be."""
    data = {"x": [-3, -2, -1, 1, 2, 3], "y": [0, 0, 0, 1, 1, 1]}
    fit = covey.glm_cmcmc("y ~ x", data, "binomial", seed=1)
    fit.save(tmp_path / "fit.nc")
    monkeypatch.setitem(LINKS, "logit", replace(LINKS["logit"], least_sd=30.0))
    assert covey.glm_cmcmc("y ~ x", data, "binomial", seed=1).coef().x > 3 * fit.coef().x
    longer = covey.load(tmp_path / "fit.nc").extend(ess=12_000)
    added = longer.draws.x[len(fit.draws) :]
    assert abs(added.mean() - fit.coef().x) < 0.08 * added.std()
    assert_same_normal(prior_of(longer), prior_of(fit), 1e-12)
