"""Small, skewed, bounded and many-moded posteriors, against quadrature."""

import numpy as np
import pytest
from scipy import stats
from truth import Truth, assert_matches, simulate, worst_error

import covey
from covey.priors.scale import ScalePrior

pytestmark = pytest.mark.filterwarnings("ignore::covey.PriorWarning")

MOVES = ["auto", "thinning", "independence", "hmc", "random_walk"]
SIGMA_PRIORS = [
    {"sigma_prior": "uniform_sigma2", "sigma2_lower": 0.2, "sigma2_upper": 1.5, "sigma2_init": 1},
    {"sigma_prior": "uniform_sigma", "sigma_lower": 0.1, "sigma_upper": 0.7},
    {"sigma_prior": "exponential_sigma", "sigma_upper": 0.8, "sigma_tail_prob": 0.1},
    {"sigma_prior": "half_cauchy_sigma", "sigma_upper": 2, "sigma2_init": 30},
]
CV_PRIORS = [
    {"cv_prior": "uniform_cv", "cv_lower": 0.3, "cv_upper": 0.6, "alpha_init": 4},
    {"cv_prior": "exponential_cv", "cv_upper": 0.5, "cv_tail_prob": 0.02},
    {"cv_prior": "half_cauchy_cv", "cv_upper": 1.5, "cv_tail_prob": 0.2, "alpha_init": 500},
]
POSITIVE = np.array([2.9, 1.4, 2.2, 3.6, 1.1, 2.4])


def dense_near(centre, width, reach, count=500):
    return centre + width * np.sinh(np.linspace(-1, 1, count) * np.arcsinh(reach / width))


def log_scale_edges(override):
    bounds = {key.rpartition("_")[2]: value for key, value in override.items()}
    if not bounds["prior"].startswith("uniform"):
        return np.linspace(-4, 5, 200)
    power = 2 if bounds["prior"] == "uniform_sigma2" else 1
    return np.linspace(np.log(bounds["lower"]), np.log(bounds["upper"]), 200) / power


def fit_and_truth_of_a_mean(family, y, override, variance=9.0, **options):
    fit = covey.glm_cmcmc(
        "y ~ 1", {"y": y}, family, prior_var=variance, prior_override=override, seed=1, **options
    )
    truth = Truth(family, np.ones((len(y), 1)), y, variance, override)
    centre = np.median(fit.draws["Intercept"])
    edges = dense_near(centre, 0.2, abs(centre) + 7 * variance**0.5)
    return fit, truth.on_grid(edges, log_scale_edges(override))


@pytest.mark.parametrize("override", SIGMA_PRIORS, ids=lambda fields: fields["sigma_prior"])
@pytest.mark.parametrize("link", ["identity", "log", "inverse"])
def test_every_sigma_prior_with_every_link(link, override):
    assert_matches(*fit_and_truth_of_a_mean(covey.gaussian(link), POSITIVE, override))


@pytest.mark.parametrize("override", CV_PRIORS, ids=lambda fields: fields["cv_prior"])
@pytest.mark.parametrize("move", MOVES)
def test_every_cv_prior_with_every_move(move, override):
    assert_matches(*fit_and_truth_of_a_mean(covey.gamma(), POSITIVE, override, move=move))


def test_a_missing_jacobian_would_be_caught(monkeypatch):
    right = ScalePrior.log_density
    monkeypatch.setattr(ScalePrior, "log_density", lambda self, axis: right(self, axis) - axis)
    assert worst_error(*fit_and_truth_of_a_mean(covey.gaussian(), POSITIVE, SIGMA_PRIORS[2])) > 8


@pytest.mark.parametrize("move", MOVES)
@pytest.mark.parametrize(
    ("family", "trials"),
    [(covey.binomial(link), n) for link in ("logit", "probit") for n in (1, 3)]
    + [(covey.poisson(), 1)],
    ids=str,
)
def test_few_rows_with_an_offset_and_a_correlated_prior(family, trials, move):
    rng = np.random.default_rng(2)
    x, offset = np.column_stack([np.ones(8), rng.normal(size=8)]), rng.normal(0, 0.5, 8)
    y = simulate(family, x @ [-0.8, 1] + offset, rng, trials=trials)
    mean, covariance = np.array([0.5, -0.2]), np.array([[4, 1.5], [1.5, 3]])
    response = "y" if trials == 1 else f"cbind(y, {trials} - y)"
    fit = covey.glm_cmcmc(
        f"{response} ~ x + offset(o)",
        {"y": y, "x": x[:, 1], "o": offset},
        family,
        prior_mean=mean,
        prior_var=covariance,
        move=move,
        seed=1,
    )
    truth = Truth(family, x, y, covariance, None, mean, offset, trials)
    assert_matches(fit, truth.on_grid(*[np.linspace(-11, 11, 120)] * 2))


@pytest.mark.parametrize("variance", [100, 1e6])
def test_complete_separation(variance):
    x = np.array([-2, -1, -0.5, 0.4, 1, 3])
    y = (x > 0).astype(int)
    fit = covey.glm_cmcmc("y ~ x", {"y": y, "x": x}, "binomial", prior_var=variance, seed=1)
    truth = Truth(covey.binomial(), np.column_stack([np.ones(6), x]), y, variance)
    assert_matches(fit, truth.on_grid(*[np.linspace(-6, 6, 400) * variance**0.5] * 2))


@pytest.mark.parametrize("move", ["auto", "hmc", "random_walk"])
@pytest.mark.parametrize("link", ["log", "inverse"])
def test_a_mean_that_may_be_zero_or_have_either_sign(link, move):
    y = np.array([0.9, -0.4, 1.7, 0.3, 1.2, 2.1, -0.6, 1.4, 0.8, 1.5])
    fit, truth = fit_and_truth_of_a_mean(covey.gaussian(link), y, SIGMA_PRIORS[3], 100, move=move)
    assert 0.02 < (fit.draws["Intercept"] < -3).mean() < 0.9
    assert_matches(fit, truth)


def test_one_group_on_the_plateau_of_the_log_link():
    g = np.repeat([0.0, 1.0], 6)
    y = np.array([9.1, 10.4, 9.7, 10.9, 9.4, 10.2, 1.3, 0.2, 1.6, 0.9, 0.3, 1.4])
    family, override = covey.gaussian("log"), SIGMA_PRIORS[3]
    fit = covey.glm_cmcmc(
        "y ~ g", {"y": y, "g": g}, family, prior_var=100, prior_override=override, seed=1
    )
    truth = Truth(family, np.column_stack([np.ones(12), g]), y, 100, override)
    edges = np.linspace(2, 2.6, 40), dense_near(-2.3, 0.2, 60, 150), np.linspace(-1.8, 1.5, 25)
    assert_matches(fit, truth.on_grid(*edges))


@pytest.mark.parametrize("move", ["direct", "hmc"])
def test_prior_and_data_in_conflict_give_two_modes(move):
    y = 8.0 + np.array([0.3, -0.2, 0.1, -0.4, 0.25, -0.05, 0.15, -0.1, 0.0])
    override = SIGMA_PRIORS[3]
    fit = covey.glm_cmcmc(
        "y ~ 1", {"y": y}, prior_var=1, prior_override=override, move=move, seed=1
    )
    assert 0.05 < (fit.draws["Intercept"] > 5).mean() < 0.95
    truth = Truth(covey.gaussian(), np.ones((9, 1)), y, 1, override)
    assert_matches(fit, truth.on_grid(dense_near(7.9, 0.05, 14), np.linspace(-3, 5, 200)))


@pytest.mark.parametrize("level", [-8.5, -10])
def test_a_gamma_model_has_two_modes_too(level):
    y, override = (
        np.exp(level) * np.linspace(0.85, 1.15, 10),
        {"cv_prior": "exponential_cv", "cv_upper": 3},
    )
    fit = covey.glm_cmcmc("y ~ 1", {"y": y}, "gamma", prior_var=1, prior_override=override, seed=1)
    truth = Truth(covey.gamma(), np.ones((10, 1)), y, 1, override)
    assert_matches(fit, truth.on_grid(dense_near(level, 0.03, 16), np.linspace(-4, 3, 200)))


def test_the_log_link_can_fit_either_end_of_the_data():
    x = np.linspace(-1, 1, 60)
    fit = covey.glm_cmcmc("y ~ x", {"x": x, "y": np.cosh(5 * x)}, covey.gaussian("log"), seed=1)
    assert (fit.draws["x"] > 0).mean() == pytest.approx(0.5, abs=0.03)


def test_more_coefficients_than_rows_against_the_closed_form():
    rng = np.random.default_rng(3)
    x, y = rng.normal(size=(5, 12)), rng.normal(size=5)
    x[:, 3] = x[:, 0] - x[:, 1]
    data = {"y": y} | {f"x{j}": x[:, j] for j in range(12)}
    known_sigma = {"sigma_prior": "uniform_sigma", "sigma_lower": 0.5, "sigma_upper": 0.500001}
    covariance = np.linalg.inv(x.T @ x / 0.25 + np.eye(12) / 2)
    fit = covey.glm_cmcmc("y ~ 0 + .", data, prior_var=2, prior_override=known_sigma, seed=1)
    centred = fit.draws.iloc[:, 2:-1].to_numpy() - covariance @ x.T @ y / 0.25
    standard = centred @ np.linalg.inv(np.linalg.cholesky(covariance)).T
    assert np.abs(standard.mean(axis=0)).max() < 4 / 4000**0.5
    assert np.abs(np.cov(standard.T) - np.eye(12)).max() < 4 * (2 / 4000) ** 0.5


@pytest.mark.parametrize("family", [covey.binomial("probit"), covey.gamma()], ids=str)
def test_simulation_based_calibration_with_a_factor(family):
    rng, rows, ranks = np.random.default_rng(4), 24, []
    g, x = np.arange(rows) % 3, rng.normal(size=rows)
    design = np.column_stack([np.ones(rows), g == 1, g == 2, x])
    override = {"cv_prior": "uniform_cv", "cv_lower": 0.1, "cv_upper": 1.2}
    for seed in range(100):
        drawn, cv = rng.normal(size=4), rng.uniform(0.1, 1.2)
        data = {"y": simulate(family, design @ drawn, rng, cv), "g": g, "x": x}
        fields = override if family.name == "gamma" else None
        fit = covey.glm_cmcmc(
            "y ~ C(g) + x", data, family, prior_var=1, prior_override=fields, ess=200, seed=seed
        )
        draws = fit.draws.iloc[:, 2:].to_numpy()
        ranks.append((draws < np.append(drawn, cv**-2)[: draws.shape[1]]).mean(axis=0))
    assert stats.kstest(np.array(ranks), "uniform").pvalue.min() > 0.002
