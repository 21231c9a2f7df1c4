"""The Student t family's several modes and heavy tails, against quadrature."""

import numpy as np
import pytest
from by_quantiles import cells, worst_quantile
from scipy import stats

import covey
from covey.models.glm import jumping, rivals
from covey.priors import exponential, normal, uniform

pytestmark = pytest.mark.filterwarnings("ignore::covey.PriorWarning")


def two_lines_error(rivals_rows, seed):
    """Some rows far out lie on another line. The fit either bends to them or leaves them out."""
    rng = np.random.default_rng(seed)
    x = np.append(rng.normal(0, 1, 24), rng.normal(8, 0.3, rivals_rows))
    y = np.where(np.arange(len(x)) < 24, x, -0.5 * x) + rng.normal(0, 0.55, len(x))
    prior = {"x": normal(0, 5), "sigma": exponential(2)}
    fit = covey.glm_cmcmc("y ~ 0 + x", {"y": y, "x": x}, "student_t", prior=prior, seed=seed)

    def log_density(b, sigma, nu):
        rows = sum(stats.t.logpdf((v - b * at) / sigma, nu) for v, at in zip(y, x, strict=True))
        priors = stats.norm(0, 5).logpdf(b) - sigma / 2 + stats.gamma(2, scale=10).logpdf(nu)
        return rows - len(y) * np.log(sigma) + priors

    edges = np.linspace(-1.5, 2, 140), np.geomspace(0.1, 5, 50), 0.9 + np.geomspace(0.1, 200, 45)
    draws = fit.draws["x"], fit.draws["sigma2"] ** 0.5, fit.draws["nu"]
    return worst_quantile(draws, log_density, edges), (fit.draws["x"] > 0.3).mean()


@pytest.mark.parametrize(("rows", "seed"), [(2, 1), (3, 1), (3, 2), (3, 3), (3, 4), (4, 3), (4, 4)])
def test_outliers_of_high_leverage(rows, seed):
    assert two_lines_error(rows, seed)[0] < 4


def test_a_search_that_stops_at_its_first_mode_is_caught(monkeypatch):
    assert 0.02 < two_lines_error(3, 3)[1] < 0.98
    monkeypatch.setattr(rivals, "other_modes", lambda *_: [])
    monkeypatch.setattr(jumping, "outlier_lines", lambda *_: None)
    assert two_lines_error(3, 3)[0] > 4


def rare_levels_errors():
    """With sigma and nu pinned, each level's mean has a posterior of its own."""
    rng = np.random.default_rng(1)
    levels = {
        "common": rng.standard_t(2, 200),
        "one": [3.0],
        "two": [0.0, 40.0],
        "three": [-20.0, 0.0, 25.0],
    }
    levels |= {"split": [0.1, -0.4, 0.3, 24.0, 25.5, 24.6], "outvoted": [0.0, 0.5, 9.0]}
    data = {
        "y": np.concatenate([*levels.values()]),
        "g": [g for g, own in levels.items() for _ in own],
    }
    prior = {"g": normal(0, 100), "sigma": uniform(1, 1 + 1e-6), "nu": uniform(2, 2 + 1e-6)}
    fit, errors = covey.glm_cmcmc("y ~ 0 + g", data, "student_t", prior=prior, seed=1), {}
    for name, own in levels.items():

        def log_density(b, own=own):
            return sum(stats.t.logpdf(y - b, 2) for y in own) + stats.norm(0, 100).logpdf(b)

        edges = np.union1d(np.linspace(-50, 50, 5001), cells((0, 1, 600)))
        errors[name] = worst_quantile([fit.draws[f"g[{name}]"]], log_density, [edges])
    return errors


def test_each_rare_level_has_its_own_modes_and_tails():
    assert max(rare_levels_errors().values()) < 4


@pytest.mark.filterwarnings("ignore::covey.ConvergenceWarning")
def test_those_are_missed_without_jumps(monkeypatch):
    monkeypatch.setattr("covey.sampling.run.LEAST_DRAWS_PER_ESS", 5)
    monkeypatch.setattr("covey.sampling.run.DRAWS_PER_ESS_AND_DIMENSION", 1)
    monkeypatch.setattr(jumping, "outlier_lines", lambda *_: None)
    assert max(rare_levels_errors().values()) > 4


@pytest.mark.parametrize("size", [1e3, 1e9, 1e30])
def test_a_gross_outlier_moves_nothing(size):
    rng = np.random.default_rng(2)
    x = rng.normal(size=300)
    y = np.append(size, (2 * x + rng.standard_t(3, 300))[1:])
    fit = covey.glm_cmcmc("y ~ x", {"y": y, "x": x}, "student_t", seed=1)
    np.testing.assert_allclose(fit.coef(), [0, 2], atol=0.2)


def test_an_exactly_fitted_majority_is_refused_unless_sigma_has_a_floor():
    rng = np.random.default_rng(3)
    data = {"y": rng.normal(size=200) * (np.arange(200) >= 110), "x": rng.normal(size=200)}
    with pytest.raises(ValueError, match=r"fit 55% of the responses exactly.*improper"):
        covey.glm_cmcmc("y ~ x", data, "student_t", seed=1)
    assert covey.glm_cmcmc(
        "y ~ x", data, "student_t", prior={"sigma": uniform(0.1, 9)}, seed=1
    ).converged
