"""Modes that a search from one start misses while its run converges, against quadrature."""

import numpy as np
import pytest
from by_quantiles import cells, worst_quantile
from scipy import special, stats

import covey
from covey.models.glm import places
from covey.priors import cauchy, exponential, gamma, laplace, normal, student_t

pytestmark = pytest.mark.filterwarnings("ignore::covey.PriorWarning")


def absorbed_error(rows, slope, prior, twin):
    """Either the slope leaves its prior's peak, or sigma takes the whole effect for noise."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=rows)
    y, priors = slope * x + 5 * rng.normal(size=rows), {"x": prior, "sigma": exponential(slope)}
    draws = covey.glm_cmcmc("y ~ 0 + x", {"y": y, "x": x}, prior=priors, seed=1).draws

    def log_density(b, sigma):
        squares = y @ y - 2 * b * (x @ y) + b**2 * (x @ x)
        return twin.logpdf(b) - sigma / slope - rows * np.log(sigma) - squares / (2 * sigma**2)

    edges = (
        cells((0, 0.02, 3 * slope), (slope, 0.5, slope), count=400),
        np.geomspace(1, 30 * slope, 400),
    )
    return worst_quantile((draws["x"], draws["sigma2"] ** 0.5), log_density, edges)


@pytest.mark.parametrize(
    "case",
    [
        (30, 100, laplace(0, 1), stats.laplace(0, 1)),
        (30, 100, exponential(0.2), stats.expon(0, 0.2)),
        (10, 100, student_t(7, 0, 0.1), stats.t(7, 0, 0.1)),
        (6, 1000, student_t(3, 0, 2.5), stats.t(3, 0, 2.5)),
    ],
    ids=lambda case: str(case[2]),
)
def test_sigma_may_absorb_a_shaped_priors_conflict(case):
    assert absorbed_error(*case) < 4


def test_a_search_from_the_data_alone_is_caught(monkeypatch):
    monkeypatch.setattr(places, "narrowed", lambda *_: [])
    assert absorbed_error(30, 100, laplace(0, 1), stats.laplace(0, 1)) > 4


@pytest.mark.parametrize("events", [45, 52, 60])
def test_several_slopes_may_sit_in_their_spikes_together(events):
    data = {"k": [events] + [10_000] * 5, "n": [200] + [20_000] * 5, "g": list("abcdef")}
    prior = {"Intercept": normal(0, 100), "g": cauchy(0, 0.01)}
    fit = covey.glm_cmcmc("cbind(k, n - k) ~ g", data, "binomial", prior=prior, seed=1)

    def log_density(a):
        # Given the intercept the levels are independent, and the level's vague prior is flat.
        eta = np.linspace(-0.1, 0.1, 401)[:, None]
        each = 1e4 * (special.log_expit(eta) + special.log_expit(-eta)) + stats.cauchy.logpdf(
            eta - a, 0, 0.01
        )
        own = events * special.log_expit(a) + (200 - events) * special.log_expit(-a)
        return own + 5 * special.logsumexp(each, axis=0)

    assert (
        worst_quantile([fit.draws["Intercept"]], log_density, [cells((0, 0.01, 3), count=900)]) < 4
    )


@pytest.mark.parametrize("rows", [20, 40, 60])
@pytest.mark.parametrize("family", ["negative_binomial", "gamma"])
def test_an_extra_may_leave_its_priors_peak(family, rows):
    rng, key = np.random.default_rng(0), "alpha" if family == "gamma" else "theta"
    y = rng.gamma(7, 1, rows) if family == "gamma" else rng.negative_binomial(2, 2 / 7, rows)
    prior = {"Intercept": normal(0, 5), key: student_t(7, 50, 2)}
    draws = covey.glm_cmcmc("y ~ 1", {"y": y}, family, prior=prior, seed=1).draws

    def log_density(b, own):
        if family == "gamma":
            each = (stats.gamma.logpdf(value, own, scale=np.exp(b) / own) for value in y)
        else:
            each = (stats.nbinom.logpmf(value, own, own / (own + np.exp(b))) for value in y)
        return sum(each) - b**2 / 50 + stats.t.logpdf(own, 7, 50, 2)

    edges = np.linspace(0.5, 3, 150), np.geomspace(0.3, 120, 400)
    assert worst_quantile((draws["Intercept"], draws[key]), log_density, edges) < 4


def test_a_prior_far_below_any_data_still_gives_the_posterior():
    y = np.random.default_rng(0).normal(size=30)
    prior = {"Intercept": normal(0, 5), "sigma": gamma(0.001, 0.001)}

    def log_density(b, sigma):
        return (
            sum(stats.norm.logpdf(value, b, sigma) for value in y)
            - b**2 / 50
            + stats.gamma.logpdf(sigma, 0.001, scale=1000)
        )

    draws = covey.glm_cmcmc("y ~ 1", {"y": y}, prior=prior, seed=1).draws
    edges = np.linspace(-1.5, 1.5, 200), np.linspace(0.3, 3, 200)
    assert worst_quantile((draws["Intercept"], draws["sigma2"] ** 0.5), log_density, edges) < 4
    assert covey.glm_cmcmc("y ~ 1", {"y": y}, "student_t", prior=prior, seed=1).converged
    with pytest.raises(ValueError, match="shape must be at least"):
        covey.glm_cmcmc("y ~ 1", {"y": y}, prior={"Intercept": gamma(0.01, 0.01)})


@pytest.mark.parametrize("family", ["gamma", "gaussian", "student_t", "binomial", "ordinal"])
def test_aliased_columns_share_a_tight_prior(family):
    rng = np.random.default_rng(0)
    x, _, noise = rng.normal(size=(3, 40))
    y = {"gamma": np.exp, "binomial": lambda y: y > 0, "ordinal": np.rint}.get(family, np.positive)(
        0.7 * x + noise
    )
    prior = cauchy(0, 0.1, autoscale=True)
    draws = covey.glm_cmcmc(
        "y ~ x + z", {"y": y, "x": x, "z": 2 * x}, family, prior=prior, seed=1
    ).draws
    assert (draws["x"] > 2 * draws["z"]).mean() == pytest.approx(0.5, abs=0.035)


def test_outliers_do_not_lead_a_heavy_tailed_prior_astray():
    rng = np.random.default_rng(0)
    x = rng.normal(size=40)
    y = 40 * x + rng.normal(size=40)
    x[:6], y[:6] = 10 + 0.3 * rng.normal(size=6), rng.normal(size=6)
    fit = covey.glm_cmcmc("y ~ x", {"x": x, "y": y}, "student_t", prior=cauchy(0, 2.5), seed=1)
    assert (np.abs(fit.draws["x"] - 40) < 3).all()


@pytest.mark.parametrize(("wide", "shifted", "rows"), [(160, 140, 4000), (45, 40, 1000)])
def test_a_large_level_that_splits_in_two(wide, shifted, rows):
    y, g = np.random.default_rng(0).normal(size=rows), np.arange(rows) < wide + shifted
    y[:wide] *= 3
    y[wide : wide + shifted] += 20
    prior = {"C(g)": normal(0, 100), "sigma": exponential(5)}
    draws = covey.glm_cmcmc(
        "y ~ 0 + C(g)", {"g": g, "y": y}, "student_t", prior=prior, seed=1
    ).draws

    def log_likelihood(values, b, sigma, nu):
        peak = -special.betaln(nu / 2, 0.5) - np.log(nu**0.5 * sigma)
        return len(values) * peak - (nu + 1) / 2 * np.log1p(
            np.square((values - b[..., None]) / sigma[..., None]) / nu[..., None]
        ).sum(axis=-1)

    def log_density(b, sigma, nu):
        # The other level is so well settled that only its volume, which follows sigma, matters.
        others = log_likelihood(y[~g], np.array(y[~g].mean()), sigma, nu) + np.log(sigma)
        return (
            log_likelihood(y[g], b, sigma, nu)
            + others
            - sigma / 5
            + stats.gamma.logpdf(nu, 2, scale=10)
        )

    edges = (
        np.r_[np.linspace(-2, 3, 41), np.linspace(18.5, 21, 41)],
        np.linspace(0.6, 1, 31),
        np.linspace(1.3, 2.9, 31),
    )
    assert (
        worst_quantile(
            (draws["C(g)[True]"], draws["sigma2"] ** 0.5, draws["nu"]), log_density, edges
        )
        < 4
    )


def test_a_level_split_evenly_keeps_both_modes():
    y, g = np.random.default_rng(0).normal(size=3000), np.arange(3000) < 200
    y[100:200] = 20 - y[:100]
    fit = covey.glm_cmcmc("y ~ 0 + C(g)", {"g": g, "y": y}, "student_t", prior_var=1e6, seed=1)
    assert (fit.draws["C(g)[True]"] > 10).mean() == pytest.approx(0.5, abs=0.035)


def test_ties_at_the_very_edge_of_properness_are_refused():
    y = np.r_[np.zeros(11), 3 * np.random.default_rng(0).normal(size=9)]
    with pytest.raises(ValueError, match="improper"):
        covey.glm_cmcmc("y ~ 1", {"y": y}, "student_t", seed=1)
