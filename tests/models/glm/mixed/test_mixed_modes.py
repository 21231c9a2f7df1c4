"""Tables that can be explained in two ways, of which the usual start finds the worse."""

import numpy as np
import pytest
from by_quantiles import worst_quantile
from scipy import stats

import covey
from covey.models.glm.mixed import summits
from covey.priors import exponential, uniform

pytestmark = pytest.mark.filterwarnings("ignore::covey.ConvergenceWarning")
SD = "sd[Intercept|g]"


def two_slopes_error():
    """The slope is 1 between levels and -2 within them."""
    rng, g = np.random.default_rng(1), np.repeat(np.arange(30), 6)
    between, within = rng.normal(size=30)[g], 0.05 * rng.normal(size=180)
    x = between + within
    y = between - 2 * within + 0.03 * rng.normal(size=30)[g] + 0.05 * rng.normal(size=180)
    options = {"prior": {"sd": exponential(1), "sigma": exponential(1)}, "prior_var": 100}
    fit = covey.glm_cmcmc("y ~ 0 + x + (1 | g)", {"y": y, "x": x, "g": g}, seed=1, **options)

    def log_density(slope, sd, sigma):
        gaps = (y - slope.reshape(-1, 1) * x).reshape(-1, 30, 6)
        inside = 6 * gaps.var(axis=2).sum(axis=1).reshape(slope.shape)
        of_means = np.square(gaps.mean(axis=2)).sum(axis=1).reshape(slope.shape)
        variance = sd**2 + sigma**2 / 6
        total = -150 * np.log(sigma) - inside / (2 * sigma**2) - sd - sigma - slope**2 / 200
        return total - 15 * np.log(variance) - of_means / (2 * variance)

    edges = np.linspace(-2.8, 1.5, 500), np.geomspace(1e-3, 8, 200), np.geomspace(0.03, 0.5, 150)
    draws = fit.draws["x"], fit.draws[SD], fit.draws["sigma2"] ** 0.5
    return worst_quantile(draws, log_density, edges, ess=1000)


def far_level_error():
    """One level lies 15 sds from the others."""
    rng, g = np.random.default_rng(0), np.repeat(np.arange(15), 5)
    y = rng.normal(size=75) + 0.5 * rng.normal(size=15)[g] + 15 * (g == 0)
    prior = {"sd": exponential(4), "sigma": uniform(0.89, 0.91)}
    fit = covey.glm_cmcmc(
        "y ~ (1 | g)", {"y": y, "g": g}, "student_t", prior=prior, prior_var=1e-6, seed=1
    )
    effects = np.arange(-8, 24, 0.02)

    def log_density(sd, nu):
        rows = stats.t.logpdf(y.reshape(15, 5, 1, 1), nu, effects[:, None], 0.9)
        each = stats.norm.pdf(effects, 0, sd) @ np.exp(rows.sum(axis=1))
        return np.log(each).sum(axis=0) - sd / 4 + stats.gamma.logpdf(nu, 2, scale=10)

    edges = np.geomspace(0.03, 15, 200), np.geomspace(1, 150, 120)
    return worst_quantile((fit.draws[SD], fit.draws["nu"]), log_density, edges, ess=1000)


@pytest.mark.parametrize("error", [two_slopes_error, far_level_error])
def test_the_better_account_is_found(error, monkeypatch):
    assert error() < 4
    monkeypatch.setattr(summits, "_by_other_accounts", lambda *_: [])
    assert error() > 8


def test_fast_wiggles_are_not_taken_for_noise():
    rng = np.random.default_rng(0)
    truth = np.sin(24 * np.pi * (x := rng.random(400)))
    data = {"x": x, "y": truth + 0.7 * rng.normal(size=400)}
    fit = covey.glm_cmcmc("y ~ s(x, k=30)", data, seed=1)
    assert fit.converged
    assert np.std(fit.predict(data)["mean"] - truth) < 0.25
