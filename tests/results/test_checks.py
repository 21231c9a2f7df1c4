"""Draws of the mean, intervals of outcomes, R², sensitivity, residuals, and ArviZ's groups."""

import arviz
import numpy as np
import pandas as pd
import pytest
from arviz_stats import loo as new_loo
from arviz_stats import psense
from kinds import EVERY_FAMILY, KINDS, coordinates_of, left_side, outcome_of, values_of
from scipy import special, stats
from simulated import example

import covey
from covey.families.base import Outcome
from covey.models.mixture.loo import log_evidence
from covey.priors import dirichlet, exponential, gamma, lkj, normal
from covey.results.residual_plot import quantile_residuals

COHORT = covey.datasets.mixture(300, 3).data
VISITS = covey.datasets.visits(30)


def test_draws_of_the_mean_are_in_the_order_of_the_fits():
    fit = covey.glm_cmcmc("case ~ age", COHORT, "binomial", seed=1)
    eta = fit.draws[["Intercept", "age"]].to_numpy() @ [[1, 1, 1], [30, np.nan, 70]]
    new = {"age": [30, None, 70]}
    np.testing.assert_allclose(fit.posterior_epred(new, "link"), eta)
    np.testing.assert_allclose(fit.posterior_epred(new), special.expit(eta))
    assert np.array_equal(fit.posterior_epred(draws=7), fit.posterior_epred(COHORT, draws=7))
    with pytest.raises(ValueError, match="Pass draws=333333 or fewer"):
        fit.posterior_epred(draws=10**6)


def test_a_prediction_interval_is_the_classical_one():
    data, new = COHORT[:60], {"z1": [0, np.nan, 4]}
    found = covey.glm_cmcmc("outcome ~ z1", data, prior_var=1e4, ess=20_000, seed=1).predict(
        new, interval="prediction"
    )
    matrix, rows = np.column_stack([np.ones(60), data.z1]), np.column_stack([np.ones(3), new["z1"]])
    slopes, (squares,), *_ = np.linalg.lstsq(matrix, data.outcome)
    scales = (
        squares / 58 * (1 + (rows @ np.linalg.inv(matrix.T @ matrix) * rows).sum(axis=1))
    ) ** 0.5
    truth = stats.t(58, rows @ slopes, scales)
    expected = np.column_stack([truth.mean(), truth.std(), *truth.interval(0.95)])
    np.testing.assert_allclose(found, expected, atol=0.1)


@pytest.mark.parametrize("family", EVERY_FAMILY, ids=str)
def test_every_family_predicts_covers_and_has_normal_residuals(family):
    data = example(family, 500)
    fit = covey.glm_cmcmc(f"{left_side(family)[0]} ~ x + flag", data, family, seed=1, ess=1000)
    means = fit.posterior_epred(data[:5]).mean(axis=0).ravel()
    np.testing.assert_allclose(means, fit.predict(data[:5])["mean"])
    limits = fit.predict(level=0.8, interval="prediction")
    inside, within = (
        data.y.between(limits.lower, limits.upper),
        data.y.between(limits.lower, limits.upper, "neither"),
    )
    assert within.mean() - 0.06 < 0.8 < inside.mean() + 0.06
    assert not family.is_discrete or not (limits.upper % 1).any()
    assert stats.kstest(quantile_residuals(fit._posterior, fit._runtime)[2], "norm").pvalue > 0.01


@pytest.mark.parametrize(("family", "counts"), KINDS, ids=str)
def test_a_cdf_is_that_of_simulated_outcomes(family, counts):
    outcome = outcome_of(family, counts, 12, rng := np.random.default_rng(0))
    family, eta = outcome.family, np.linspace(0.3, 1, 12)[None]
    extras = np.full((1, len(family.parameters)), 1.7)
    extras = values_of(family, coordinates_of(outcome, 1)) if family.has_cuts else extras
    simulated = family.simulate(rng, eta.repeat(40_000, axis=0), outcome.trials, *extras.T[:, None])
    found = family.cdf(outcome, eta, *extras.T[:, None])
    np.testing.assert_allclose(found[0], (simulated <= outcome.y).mean(axis=0), atol=0.012)


def test_residuals_show_overdispersion():
    fit = covey.glm_cmcmc(
        "y ~ 1", {"y": np.random.default_rng(0).geometric(0.2, 500)}, "poisson", seed=1
    )
    assert quantile_residuals(fit._posterior, fit._runtime)[2].std() > 1.5


@pytest.mark.parametrize("formula", ["outcome ~ age + z1", "outcome ~ male + (1 | g)"])
def test_r2_is_that_of_each_draw(formula):
    data = COHORT.assign(
        w=np.arange(300) % 3 + 1, g=np.arange(300) % 7, outcome=COHORT.outcome + 1e4
    )
    fit, rows = (
        covey.glm_cmcmc(formula, data, weights="w", seed=1),
        data.loc[data.index.repeat(data.w)],
    )
    means = fit.posterior_epred(rows)
    draws = 1 / (1 + (rows.outcome.to_numpy() - means).var(axis=1) / means.var(axis=1))
    np.testing.assert_allclose(
        fit.r2(level=0.5), [draws.mean(), draws.std(ddof=1), *np.quantile(draws, [0.25, 0.75])]
    )


def test_r2_of_an_ordinal_outcome_is_on_its_latent_scale():
    x, noise = np.random.default_rng(0).normal(size=(2, 3000))
    fit = covey.glm_cmcmc(
        "y ~ x", {"x": x, "y": np.digitize(x + noise, [-1, 0, 2])}, covey.ordinal("probit"), seed=1
    )
    assert fit.r2()["mean"] == pytest.approx(0.5, abs=0.04)


@pytest.mark.filterwarnings("ignore::covey.PriorWarning")
@pytest.mark.filterwarnings("ignore:DataTree.ds is deprecated")  # Within ArviZ 1.
def test_sensitivity_is_arvizs():
    prior = {"prior_var": {"Intercept": 4, "z1": 0.01}, "prior": {"sigma": exponential(0.1)}}
    fit = covey.glm_cmcmc("outcome ~ z1", COHORT[:80], **prior, seed=1)
    tree = as_tree(fit.to_arviz())
    beta, sigma = tree.posterior["beta"], tree.posterior["sigma2"] ** 0.5
    logs = -(beta**2 / [8, 0.02]).sum("coefficient") - 10 * sigma
    tree["log_prior"] = logs.to_dataset(name="all")
    for part in ("prior", "likelihood"):
        theirs = psense(tree, group=part)
        expected = np.append(theirs["beta"], theirs["sigma2"])
        np.testing.assert_allclose(fit.sensitivity()[part], expected, rtol=0.03)
    assert fit.sensitivity().diagnosis["z1"] == "prior and data both pull"


def test_a_weak_prior_is_let_off_and_one_that_decides_is_named():
    data = COHORT.assign(rare=np.linspace(0, 1e-3, 300))
    fit = covey.glm_cmcmc("outcome ~ z1 + rare", data, prior=normal(0, 5), seed=1)
    assert fit.sensitivity().diagnosis.tolist() == ["", "", "the prior decides", ""]


def ordinal_fit(power):
    data = COHORT[:40].assign(y=np.digitize(COHORT.outcome[:40], [-0.5, 0.5]))
    prior = {"z1": normal(0, 0.2 / power**0.5), "cut": dirichlet(1 + power * np.array([9, 0, 3]))}
    return covey.glm_cmcmc("y ~ z1", data, "ordinal", prior=prior, ess=40_000, seed=1)


def mixed_fit(power):
    prior = {
        "sd": gamma(1 + 3 * power, 6 * power),
        "cor": lkj(1 + 5 * power),
        "sigma": exponential(0.2 / power),
    }
    formula, data = "score ~ month + (month | patient)", VISITS.assign(month=VISITS.month - 6)
    return covey.glm_cmcmc(formula, data, prior=prior, prior_var=1e5 / power, ess=15_000, seed=1)


def kmr_fit(power):
    schools = covey.datasets.schools(20)
    fields = {
        "sigma2_h_shape": 4 * power - 1,
        "sigma2_h_scale": 4 * power,
        "nugget_sd_mean": 0.1 / power,
    }
    return covey.kmr(
        "cbind(obese, healthy) ~ poverty",
        schools.data,
        schools.Z,
        prior_var=0.1 / power,
        prior_override=fields,
        ess=15_000,
        seed=1,
    )


def mixture_fit(power):
    def moments(name, shape, rate):
        return {f"{name}_mean": shape / rate, f"{name}_sd": shape**0.5 / rate}

    fields = moments("lambda", 1 + 2 * power, 4 * power) | moments("r", 2 * power, 4 * power)
    fields |= {
        "r_prior": "gamma",
        "inclusion_b": 1 + 6 * power,
        "sigma2_shape": 5 * power - 1,
        "sigma2_scale": power,
    }
    return covey.kmr_mixture(
        "outcome ~ male",
        COHORT[:30],
        ["z1", "z2"],
        prior_var=0.1 / power,
        prior_override=fields,
        ess=6000,
        seed=1,
    )


@pytest.mark.parametrize(
    "fitted", [ordinal_fit, mixed_fit, kmr_fit, pytest.param(mixture_fit, marks=pytest.mark.slow)]
)
def test_the_shifts_are_those_of_fits_with_powered_priors(fitted):
    fits = [fitted(power) for power in (1, 2**-0.5, 2**0.5)]
    middle, low, high = (pd.DataFrame(fit._CRITICISM.quantities(fit._record)) for fit in fits)
    names = [name for name in middle if not name.startswith("r[")]
    expected = ((high.mean() - low.mean()) / middle.std())[names]
    assert abs(expected).max() > 0.35
    np.testing.assert_allclose(
        fits[0].sensitivity().prior_shift[names], expected, atol=0.1, rtol=0.15
    )


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_a_mixtures_likelihood_integrates_its_intercepts_out(family):
    rng, clusters, family = (
        np.random.default_rng(0),
        np.array([0, 0, 0, 1, 2, 2]),
        getattr(covey, family)(),
    )
    outcome = Outcome(family, 1.0 * rng.integers(0, 2, 6), weights=rng.uniform(0.5, 2, 6))
    eta, (sigma2, variances) = rng.normal(size=(3, 6)), rng.uniform(0.3, 2, (2, 3, 1))
    grid = np.linspace(-9, 9, 999)[:, None, None]
    logs = outcome.weighted(family.log_density(outcome, eta + grid, *[sigma2] * family.is_linear))
    logs = np.add.reduceat(logs, [0, 3, 4], axis=2) + stats.norm.logpdf(grid, 0, variances**0.5)
    gaps = log_evidence(outcome, eta, sigma2, variances, clusters) - special.logsumexp(logs, 0).sum(
        axis=1
    )
    assert np.ptp(gaps) < 1e-5


def as_tree(exported):
    return exported.to_datatree() if hasattr(exported, "to_datatree") else exported


FITS = {
    "counts": lambda: covey.glm_cmcmc(
        "y ~ x", example(covey.poisson(), 80), "negative_binomial", seed=1
    ),
    "frequencies": lambda: covey.glm_cmcmc(
        "case ~ age", COHORT[:60].assign(n=[1, 4] * 30), "binomial", weights="n", seed=1
    ),
    "ordinal": lambda: covey.glm_cmcmc(
        "y ~ age", COHORT.assign(y=pd.qcut(COHORT.outcome, 3, [*"lmh"])), "ordinal", seed=1
    ),
    "mixed": lambda: covey.glm_cmcmc(
        "outcome ~ age + (1 | g)", COHORT.assign(g=np.arange(300) % 9), seed=1
    ),
    "kmr": lambda: covey.kmr(
        "cbind(obese, healthy) ~ 1", (s := covey.datasets.schools(30)).data, s.Z, seed=1
    ),
    "mixture": lambda: covey.kmr_mixture("outcome ~ 1", COHORT[:40], ["z1"], chains=3, seed=1),
}


@pytest.mark.filterwarnings("ignore:Passing a dict or None as alias_mapping")  # In ArviZ 0.23.
@pytest.mark.filterwarnings("ignore:Variables .* look (discrete|binary)")  # Advice, in ArviZ 1.
@pytest.mark.parametrize("name", FITS)
def test_arvizs_loo_and_predictive_plot_run_and_agree(name):
    fit = FITS[name]()
    exported, ours = fit.to_arviz(), fit.loo(refit=0)
    theirs = new_loo(as_tree(exported))
    is_old = arviz.__version__.startswith("0.")
    se = theirs.se / (1 - is_old / theirs.n_data_points) ** 0.5  # It divided by n, and not n - 1.
    assert (theirs.elpd, se) == pytest.approx((ours.elpd, ours.se), abs=0.05)
    if is_old:
        assert arviz.loo(exported).elpd_loo == pytest.approx(ours.elpd, abs=0.05)
        assert arviz.plot_ppc(exported, num_pp_samples=5, mean=False).has_data()
    else:
        arviz.plot_ppc_dist(exported, num_samples=5)
    (simulated,), (observed,) = (
        exported[g].data_vars.values() for g in ("posterior_predictive", "observed_data")
    )
    assert simulated.mean() == pytest.approx(
        float(observed.mean()), abs=0.1 * float(observed.std())
    )


def test_arvizs_rows_line_up_with_its_draws_and_are_left_out_past_the_limit(monkeypatch):
    data = COHORT.set_index(COHORT.index + 100)
    fit = covey.glm_cmcmc("outcome ~ 1", data, seed=1)
    tree = as_tree(fit.to_arviz())
    expected = stats.norm.logpdf(
        data.outcome[105], tree.posterior["beta"][..., 0], tree.posterior["sigma2"] ** 0.5
    )
    np.testing.assert_allclose(tree.log_likelihood["outcome"].sel(observation=105), expected)
    assert list(as_tree(fit.to_arviz(by_row=False))) == ["posterior"]
    monkeypatch.setattr("covey.results.observations.USUAL_EXPORTED_VALUES", 1000)
    assert list(as_tree(fit.to_arviz())) == ["posterior"]
    assert len(as_tree(fit.to_arviz(by_row=True))) == 4


def test_the_printout_has_sigma_under_its_square():
    fit = covey.glm_cmcmc("outcome ~ age", COHORT.assign(outcome=10 * COHORT.outcome), seed=1)
    lines = {line.split()[0]: line.split() for line in repr(fit).splitlines() if line[:1].strip()}
    assert list(lines).index("sigma") == list(lines).index("sigma2") + 1
    assert float(lines["sigma"][1]) == pytest.approx((fit.draws.sigma2**0.5).mean(), abs=0.01)
    assert "sigma" not in fit.summary().index
