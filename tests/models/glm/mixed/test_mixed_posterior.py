"""Each move of the mixed models against quadrature, and with a bug planted in it."""

import numpy as np
import pytest
from by_quantiles import cells, worst_quantile
from mixed_rigs import in_gibbs_blocks, with_sds_too_large, without_other_blocks
from scipy import special, stats

import covey
from covey.models.glm.bent import Bends
from covey.models.glm.mixed import bent_coefficients, level_jumps, summits
from covey.models.glm.mixed.marginal import Marginal
from covey.priors import cauchy, exponential, gamma, normal, uniform

pytestmark = pytest.mark.filterwarnings("ignore::covey.PriorWarning")
SD = "sd[Intercept|g]"


def one_way(groups, size, sd, mean=0.0):
    rng, g = np.random.default_rng(2), np.repeat(np.arange(groups), size)
    return {"g": g, "y": mean + sd * rng.normal(size=groups)[g] + rng.normal(size=len(g))}


def one_way_error(data, prior, twin, variance=100.0, move="auto"):
    """The groups' means, their own mean, and the residuals are independent normals."""
    priors = {"sd": prior, "sigma": exponential(5)}
    fit = covey.glm_cmcmc(
        "y ~ (1 | g)", data, prior=priors, prior_var=variance, move=move, ess=4000, seed=1
    )
    y = data["y"].reshape(data["g"].max() + 1, -1)
    (groups, size), means = y.shape, y.mean(axis=1)

    def log_density(sd, sigma):
        between = sd**2 + sigma**2 / size
        total = -groups * (size - 1) * np.log(sigma) - y.var(axis=1).sum() * size / (2 * sigma**2)
        total = total - (groups - 1) / 2 * np.log(between) - groups * means.var() / (2 * between)
        total += stats.norm.logpdf(means.mean(), 0, np.sqrt(variance + between / groups))
        return total + twin.logpdf(sd) - sigma / 5

    edges = np.append(0, np.geomspace(1e-7, 1e4, 2500)), np.geomspace(0.2, 50, 700)
    return worst_quantile((fit.draws[SD], fit.draws["sigma2"] ** 0.5), log_density, edges)


ONE_WAY = {
    "near zero": (one_way(6, 5, 0), exponential(1), stats.expon()),
    "three levels": (one_way(3, 8, 3), cauchy(0, 5), stats.cauchy(0, 5)),
    "pairs": (one_way(40, 2, 0.6), gamma(2, 2), stats.gamma(2, scale=0.5)),
    "bounded": (one_way(8, 4, 2), uniform(0.5, 1.5), stats.uniform(0.5, 1)),
}
# Either the intercept leaves its prior, or every level's effect takes its place.
TWO_MODES = one_way(20, 4, 0.5, 12), cauchy(0, 5), stats.cauchy(0, 5), 1.3


@pytest.mark.parametrize("move", ["auto", "hmc"])
@pytest.mark.parametrize("case", ONE_WAY)
def test_a_linear_model(case, move):
    assert one_way_error(*ONE_WAY[case], move=move) < 4


@pytest.mark.filterwarnings("ignore::covey.ConvergenceWarning")
@pytest.mark.parametrize("move", ["auto", "hmc"])
def test_a_wrong_jacobian_is_caught(move, monkeypatch):
    with_sds_too_large(monkeypatch)
    assert one_way_error(*ONE_WAY["near zero"], move=move) > 8


@pytest.mark.parametrize("move", ["auto", "hmc"])
def test_an_sd_may_absorb_a_priors_conflict(move, monkeypatch):
    assert one_way_error(*TWO_MODES, move=move) < 4
    monkeypatch.setattr(summits, "_other_starts", lambda *_: [])
    assert one_way_error(*TWO_MODES, move=move) > 8


def slope_error(prior, twin, edges, truth=-1):
    """Of a slope between levels, with the intercept integrated out."""
    data, x = one_way(20, 4, 1), np.linspace(-1, 1, 20)
    data |= {"x": x[data["g"]], "y": data["y"] + truth * x[data["g"]]}
    priors = {"x": prior, "Intercept": normal(0, 3), "sd": exponential(1), "sigma": exponential(1)}
    fit = covey.glm_cmcmc("y ~ x + (1 | g)", data, prior=priors, ess=4000, seed=1)
    y = data["y"].reshape(20, 4)
    means = y.mean(axis=1)

    def log_density(slope, sd, sigma):
        between = sd**2 + sigma**2 / 4
        squares = 20 * means.var() - 2 * slope * (x @ means) + slope**2 * (x @ x)
        total = -60 * np.log(sigma) - 2 * y.var(axis=1).sum() / sigma**2 - sd - sigma
        total = total - 9.5 * np.log(between) - squares / (2 * between) + twin.logpdf(slope)
        return total + stats.norm.logpdf(means.mean(), 0, np.sqrt(9 + between / 20))

    draws = fit.draws["x"], fit.draws[SD], fit.draws["sigma2"] ** 0.5
    return worst_quantile(draws, log_density, (edges, *[np.linspace(0.1, 2.6, 130) ** 2] * 2))


@pytest.mark.parametrize(
    "case",
    [
        (exponential(1), stats.expon(), np.linspace(0, 2, 200) ** 2),
        (uniform(2, 3), stats.uniform(2, 1), np.linspace(2, 3, 400)),
    ],
    ids=["positive", "far from the data"],
)
def test_a_coefficient_against_its_bound(case, monkeypatch):
    assert slope_error(*case) < 4
    right = Bends.log_jacobian
    monkeypatch.setattr(Bends, "log_jacobian", lambda *arguments: 1.5 * right(*arguments))
    assert slope_error(*case) > 6


@pytest.mark.parametrize("scale", [0.02, 0.001])
def test_a_slope_in_or_out_of_its_priors_spike(scale, monkeypatch):
    case = cauchy(0, scale), stats.cauchy(0, scale), cells((0, scale, 9), (-2, 0.5, 6), count=100)
    assert slope_error(*case, truth=-2) < 4
    monkeypatch.setattr(bent_coefficients, "_MOST_SPIKES", 0)
    assert slope_error(*case, truth=-2) > 4


def crossed_error(move):
    rng, (g, h) = np.random.default_rng(3), np.indices((7, 6)).reshape(2, -1)
    y = rng.normal(size=7)[g] + 0.7 * rng.normal(size=6)[h] + rng.normal(size=42)
    prior = {"sd": exponential(1), "sigma": exponential(1)}
    fit = covey.glm_cmcmc(
        "y ~ (1 | g) + (1 | h)",
        {"y": y, "g": g, "h": h},
        prior=prior,
        prior_var=4,
        move=move,
        ess=4000,
        seed=1,
    )
    assert fit.move == move.replace("auto", "independence")
    cells, mean = y.reshape(7, 6), y.mean()
    of_g, of_h = 42 * cells.mean(axis=1).var(), 42 * cells.mean(axis=0).var()

    def log_density(a, b, sigma):
        # The analysis of variance: each stratum's squares, degrees of freedom and variance.
        strata = [
            (of_g, 6, sigma**2 + 6 * a**2),
            (of_h, 5, sigma**2 + 7 * b**2),
            (42 * y.var() - of_g - of_h, 30, sigma**2),
            (42 * mean**2, 1, sigma**2 + 6 * a**2 + 7 * b**2 + 42 * 4),
        ]
        return -sum(df * np.log(v) + squares / v for squares, df, v in strata) / 2 - a - b - sigma

    draws = fit.draws[SD], fit.draws["sd[Intercept|h]"], fit.draws["sigma2"] ** 0.5
    sds = np.linspace(0, 2.6, 130) ** 2
    return worst_quantile(draws, log_density, (sds, sds, np.linspace(0.4, 2.5, 130)))


@pytest.mark.parametrize("move", ["auto", "hmc"])
def test_gibbs_blocks(move, monkeypatch):
    assert crossed_error(move) < 4
    in_gibbs_blocks(monkeypatch)
    assert crossed_error(move) < 4


def test_a_marginal_that_misreads_the_other_blocks_is_caught(monkeypatch):
    in_gibbs_blocks(monkeypatch)
    right = Marginal.__init__

    def with_less_misfit(self, block):
        right(self, block)
        self.fit *= 0.97

    monkeypatch.setattr(Marginal, "__init__", with_less_misfit)
    assert crossed_error("auto") > 8


@pytest.mark.filterwarnings("ignore::covey.ConvergenceWarning")
def test_blocks_that_misread_each_other_are_caught(monkeypatch):
    in_gibbs_blocks(monkeypatch)
    without_other_blocks(monkeypatch)
    monkeypatch.setattr("covey.sampling.run.LEAST_DRAWS_PER_ESS", 5)
    monkeypatch.setattr("covey.sampling.run.DRAWS_PER_ESS_AND_DIMENSION", 0)
    assert crossed_error("hmc") > 8


@pytest.mark.parametrize("patterns", [(14, 4, 7), (10, 12, 3), (24, 1, 0)], ids=str)
def test_binary_pairs(patterns):
    """With so many pairs of 0, 1 and 2 events, where Laplace's approximation is at its worst."""
    y = np.repeat([[0, 0], [0, 1], [1, 1]], patterns, axis=0).ravel()
    data, prior = {"y": y, "g": np.arange(len(y)) // 2}, {"sd": exponential(2)}
    fit = covey.glm_cmcmc(
        "y ~ (1 | g)", data, "binomial", prior=prior, prior_var=9, ess=4000, seed=1
    )
    z = np.linspace(-7, 7, 401)[:, None, None]

    def log_density(b, sd):
        p, masses = special.expit(b + sd * z), stats.norm.pdf(z)
        each = [(masses * p**k * (1 - p) ** (2 - k)).sum(axis=0) for k in range(3)]
        return np.tensordot(patterns, np.log(each), 1) - b**2 / 18 - sd / 2

    edges = np.linspace(-16, 8, 200), np.linspace(0, 5.5, 120) ** 2
    assert worst_quantile((fit.draws["Intercept"], fit.draws[SD]), log_density, edges) < 4


def split_level_error():
    """One level's rows disagree. With so many other rows, it alone is in doubt."""
    data = one_way(60, 10, 8)
    data["y"][:10] = np.repeat([-9.0, 12.0], 5) + np.tile(np.linspace(-0.5, 0.5, 5), 2)
    prior = {"nu": uniform(2.99, 3.01), "sigma": uniform(0.995, 1.005), "sd": uniform(7.99, 8.01)}
    fit = covey.glm_cmcmc("y ~ (1 | g)", data, "student_t", prior=prior, prior_var=1e-6, seed=1)

    def log_density(u):
        return stats.t.logpdf(data["y"][:10, None] - u, 3).sum(axis=0) - u**2 / 128

    draws = fit.ranef_draws("g")[0, "Intercept"]
    return worst_quantile([draws], log_density, [cells((-9, 1, 30), (12, 1, 30))], ess=1000)


def test_a_level_jumps_between_its_rows(monkeypatch):
    assert split_level_error() < 4
    monkeypatch.setattr(level_jumps, "log_uniform", lambda rng, shape: np.full(shape, -3.0))
    assert split_level_error() > 4
