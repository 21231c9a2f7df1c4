"""Posteriors under priors that are not normal, against quadrature of SciPy's densities."""

import numpy as np
import pytest
from by_quantiles import cells, worst_quantile
from scipy import special, stats

import covey
from covey.models.glm.bent import Bent, WithUnbentJumps
from covey.priors import cauchy, exponential, gamma, laplace, normal, student_t, uniform
from covey.priors.coefficients import NormalPrior
from covey.sampling.moves.line_jumps import Cone, Lines

pytestmark = pytest.mark.filterwarnings("ignore::covey.PriorWarning")

TWINS = {
    "normal": (normal(0.2, 0.3), stats.norm(0.2, 0.3)),
    "t": (student_t(3, -0.2, 0.2), stats.t(3, -0.2, 0.2)),
    "spike": (cauchy(0, 0.002), stats.cauchy(0, 0.002)),
    "laplace": (laplace(0.1, 0.1), stats.laplace(0.1, 0.1)),
    "exponential": (exponential(0.1), stats.expon(scale=0.1)),
    "gamma": (gamma(3, 10), stats.gamma(3, scale=0.1)),
    "uniform": (uniform(-1, 0.6), stats.uniform(-1, 1.6)),
}
X = np.random.default_rng(1).normal(3, 1, 60)
CASES = 1 * (np.random.default_rng(2).logistic(size=60) < 1.3 * (X - 3))
SEPARATED = 1 * (np.sort(X)[33] < X)


def logit_error(y, slope, level, edges, **options):
    """The intercept's prior is on the level at the predictor's mean."""
    prior = {"x": slope[0], "Intercept": level[0]}
    fit = covey.glm_cmcmc("y ~ x", {"y": y, "x": X}, "binomial", prior=prior, seed=1, **options)

    def log_density(a, b):
        rows = (
            special.log_expit((2 * c - 1) * (a + b * x))
            for c, x in zip(y, X - X.mean(), strict=True)
        )
        return sum(rows) + level[1].logpdf(a) + slope[1].logpdf(b)

    draws = fit.draws["Intercept"] + X.mean() * fit.draws["x"], fit.draws["x"]
    return worst_quantile(draws, log_density, edges)


def bulk_error(name, **options):
    slopes = np.union1d(cells((0, 0.001, 0.3)), np.linspace(-1, 4, 251))
    level = student_t(4, 1, 0.5), stats.t(4, 1, 0.5)
    return logit_error(CASES, TWINS[name], level, [np.linspace(-2, 2, 121), slopes], **options)


def separated_error(df):
    edges = cells((0, 0.3, 1e6), count=1100), cells((0, 2, 1e7), count=1100)[549:]
    priors = [(student_t(df, 0, scale), stats.t(df, 0, scale)) for scale in (2.5, 10)]
    return logit_error(SEPARATED, *priors, edges)


@pytest.mark.parametrize("name", TWINS)
def test_each_shape_on_a_slope(name):
    assert bulk_error(name) < 4


@pytest.mark.parametrize("move", ["thinning", "independence", "hmc", "random_walk"])
def test_every_move_has_the_true_prior(move):
    assert bulk_error("t", move=move) < 4


@pytest.mark.parametrize("df", [1, 4])
def test_separation_takes_the_priors_tail(df):
    assert separated_error(df) < 4


def test_sampling_the_stand_in_is_caught(monkeypatch):
    monkeypatch.setattr(NormalPrior, "exact_log_density", NormalPrior.log_density)
    monkeypatch.setattr(
        NormalPrior, "exact_slope", lambda self, at: (self.mean - at) @ self.precision
    )
    assert bulk_error("spike") > 4


@pytest.mark.filterwarnings("ignore::covey.ConvergenceWarning")
@pytest.mark.parametrize("kind", [Lines, Cone])
def test_a_jump_without_its_ratio_is_caught(kind, monkeypatch):
    right = kind.proposed
    monkeypatch.setattr(kind, "proposed", lambda *given: (right(*given)[0], 0.0))
    assert (separated_error(4) if kind is Cone else bulk_error("spike")) > 4


@pytest.mark.filterwarnings("ignore::covey.ConvergenceWarning")
def test_a_bend_without_its_jacobian_is_caught(monkeypatch):
    right = Bent.with_gradient

    def planted(self, points):
        values, gradients = right(self, points)
        return values - self._bends.log_jacobian(self._axes(points)), gradients

    # The jumps would mend much of it.
    monkeypatch.setattr(WithUnbentJumps, "jump", lambda self, target, points, rng: (points, 0))
    assert bulk_error("exponential") < 4
    monkeypatch.setattr(Bent, "with_gradient", planted)
    assert bulk_error("exponential", it=100) > 4


@pytest.mark.parametrize("name", ["t", "spike", "uniform", "laplace"])
@pytest.mark.parametrize("family", ["gaussian", "gamma"])
def test_with_a_scale_parameter(name, family):
    rng = np.random.default_rng(3)
    x = rng.normal(size=12)
    y = 0.7 * x + rng.normal(0, 0.5, 12)
    y, key = (y, "sigma") if family == "gaussian" else (np.exp(y), "alpha")
    prior = {"x": TWINS[name][0], key: student_t(3, 0.4, 2)}
    fit = covey.glm_cmcmc("y ~ 0 + x", {"y": y, "x": x}, family, prior=prior, seed=1)

    def log_density(b, own):
        rows = [
            stats.norm(b * at, own)
            if key == "sigma"
            else stats.gamma(own, scale=np.exp(b * at) / own)
            for at in x
        ]
        total = sum(row.logpdf(value) for row, value in zip(rows, y, strict=True))
        return total + TWINS[name][1].logpdf(b) + stats.t(3, 0.4, 2).logpdf(own)

    edges = np.union1d(cells((0, 0.001, 0.3)), np.linspace(-1, 3, 201)), np.geomspace(0.05, 60, 300)
    own = fit.draws["sigma2"] ** 0.5 if key == "sigma" else fit.draws["alpha"]
    assert worst_quantile((fit.draws["x"], own), log_density, edges) < 4


@pytest.mark.parametrize(
    ("given", "twin"),
    [(gamma(2, 1), stats.gamma(2)), (uniform(0.5, 3), stats.uniform(0.5, 2.5))],
    ids=["gamma", "uniform"],
)
def test_a_prior_on_theta_is_on_theta_itself(given, twin):
    y = np.array([0, 2, 11, 1, 5, 23, 3, 9])
    prior = {"Intercept": cauchy(0, 0.5), "theta": given}
    fit = covey.glm_cmcmc("y ~ 1", {"y": y}, "negative_binomial", prior=prior, seed=1)

    def log_density(b, theta):
        rows = sum(stats.nbinom.logpmf(count, theta, theta / (theta + np.exp(b))) for count in y)
        return rows + stats.cauchy(0, 0.5).logpdf(b) + twin.logpdf(theta)

    edges = np.linspace(-2, 8, 300), np.linspace(0, 12, 481)
    assert worst_quantile((fit.draws["Intercept"], fit.draws["theta"]), log_density, edges) < 4


@pytest.mark.parametrize("family", ["gaussian", "student_t"])
def test_a_heavy_tail_lets_a_huge_effect_through(family):
    y = 1000 * X + np.random.default_rng(4).normal(size=60)
    fit = covey.glm_cmcmc("y ~ x", {"y": y, "x": X}, family, prior=cauchy(0, 1), seed=1)
    assert fit.coef()["x"] == pytest.approx(np.polyfit(X, y, 1)[0], abs=0.05)


def test_a_wide_factor_keeps_its_quick_move_and_its_prior():
    rng = np.random.default_rng(5)
    g = np.arange(6000) % 120
    y = rng.poisson(np.exp(rng.normal(0, 0.5, 120))[np.arange(6000) % 120])
    data = {"y": y, "g": g, "x": rng.normal(size=6000)}
    prior = {"C(g)": student_t(5, 0, 0.6), "x": normal(0, 1e-6)}
    fit = covey.glm_cmcmc("y ~ 0 + C(g) + x", data, "poisson", prior=prior, seed=1)
    assert fit.move == "independence"
    for level in np.argsort(np.bincount(g, y))[[0, -1]]:
        total = y[g == level].sum()

        def log_density(b, total=total):
            return total * b - 50 * np.exp(b) + stats.t(5, 0, 0.6).logpdf(b)

        assert (
            worst_quantile([fit.draws[f"C(g)[{level}]"]], log_density, [np.linspace(-4, 4, 800)])
            < 4
        )


def test_a_fit_with_jumps_saves_and_extends(tmp_path):
    data, prior = {"y": SEPARATED, "x": X}, student_t(3, 0, 2.5)
    fit = covey.glm_cmcmc("y ~ x", data, "binomial", prior=prior, seed=1)
    fit.save(tmp_path / "fit.nc")
    loaded = covey.load(tmp_path / "fit.nc")
    assert str(loaded) == str(fit)
    new = loaded.extend(ess=16_000).draws["x"][len(fit.draws) :]
    for level in (0.05, 0.5, 0.95):
        assert (new < fit.draws["x"].quantile(level)).mean() == pytest.approx(level, abs=0.03)
