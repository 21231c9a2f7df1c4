"""`cmcmc` and `inca` on the example targets, from poor starts, and with faulty functions."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from normal_target import assert_standard_normal, normal, values
from scipy import stats
from truth import Truth, assert_matches

import covey

TARGETS = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[3] / "examples/targets.py")))
both_samplers = pytest.mark.parametrize("sampler", [covey.cmcmc, covey.inca], ids=["cmcmc", "inca"])
both_moves = pytest.mark.parametrize("move", ["auto", "random_walk"])


def on_grid(log_density, *axes):
    points = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(axes))
    weights = np.exp((logs := log_density(points)) - logs.max())
    return points, weights / weights.sum()


@both_samplers
@both_moves
def test_correlated_normal(sampler, move):
    fit = sampler(TARGETS.correlated_normal, np.zeros(3), move=move, seed=1)
    assert fit.move == {"auto": "independence"}.get(move, move)
    assert_standard_normal(
        (values(fit) - TARGETS.MEAN) @ np.linalg.inv(np.linalg.cholesky(TARGETS.COVARIANCE)).T
    )


@both_samplers
@pytest.mark.parametrize("move", ["auto", "independence", "hmc", "random_walk"])
def test_logistic_regression(sampler, move):
    fit = sampler(
        TARGETS.logistic_regression, [0, 0], gradient=TARGETS.logistic_gradient, move=move, seed=1
    )
    truth = Truth(covey.binomial(), TARGETS.X, TARGETS.Y, 100)
    assert_matches(fit, truth.on_grid(np.linspace(-5, 4, 90), np.linspace(-2, 9, 90)))


@both_samplers
@both_moves
def test_beta_binomial(sampler, move):
    def exact(points):
        total, share = np.exp(points[:, 1:]), 1 / (1 + np.exp(-points[:, :1]))
        groups = stats.betabinom.logpmf(
            TARGETS.EVENTS, TARGETS.TRIALS, total * share, total * (1 - share)
        )
        return groups.sum(axis=1) + np.log(share * (1 - share) / total**0.5)[:, 0]

    fit = sampler(TARGETS.beta_binomial, [0, 0], move=move, seed=1)
    assert_matches(fit, on_grid(exact, np.linspace(-3, 0, 80), np.linspace(0, 12, 150)))


@both_samplers
@pytest.mark.parametrize("form", ["one_way_centred", "one_way_not_centred"])
def test_one_way_normal(sampler, form):
    def marginal(points):
        sds = np.sqrt(TARGETS.ERRORS**2 + np.exp(2 * points[:, 1:]))
        groups = stats.norm.logpdf(TARGETS.ESTIMATES, points[:, :1], sds).sum(axis=1)
        return groups + stats.expon.logpdf(np.exp(points[:, 1]), scale=5) + points[:, 1]

    fit = sampler(getattr(TARGETS, form), np.zeros(8), seed=1)
    first_two = SimpleNamespace(draws=fit.draws.iloc[:, :4])
    assert_matches(first_two, on_grid(marginal, np.linspace(-40, 45, 300), np.linspace(-8, 5, 200)))


@pytest.mark.parametrize("scale", ["log", "raw"])
@pytest.mark.parametrize("groups", [8, 30])
def test_a_centred_model_whose_groups_say_little_reaches_its_neck(scale, groups):
    estimates = np.random.default_rng(groups).normal(0, 1.1, groups)

    def centred(points):
        taus = np.exp(points[:, :1]) if scale == "log" else points[:, :1]
        means, allowed = points[:, 1:], taus[:, 0] > 0
        logs = stats.norm.logpdf(means, 0, np.abs(taus)) - 0.5 * (estimates - means) ** 2
        prior = (scale == "log") * points[:, 0] - taus[:, 0]
        return np.where(allowed, logs.sum(axis=1) + prior, -np.inf)

    taus = np.geomspace(1e-7, 20, 4000)
    logs = stats.norm.logpdf(estimates, 0, np.hypot(1, taus)[:, None]).sum(axis=1) - taus
    below = np.cumsum(taus * np.exp(logs - logs.max()))
    drawn = covey.cmcmc(centred, np.ones(groups + 1), seed=1).draws["x1"]
    levels = np.interp(np.exp(drawn) if scale == "log" else drawn, taus, below / below[-1])
    assert stats.kstest(levels, "uniform").statistic < 2 / 4000**0.5
    assert (levels < 0.02).mean() == pytest.approx(0.02, abs=0.01)


def test_neals_funnel():
    def funnel(points):
        others = points[:, 1:] ** 2 * np.exp(-points[:, :1]) + points[:, :1]
        return -(points[:, 0] ** 2) / 18 - 0.5 * others.sum(axis=1)

    drawn = values(covey.inca(funnel, np.zeros(10), seed=1))
    assert_standard_normal(np.hstack([drawn[:, :1] / 3, drawn[:, 1:] * np.exp(-drawn[:, :1] / 2)]))


@both_moves
@pytest.mark.parametrize("rotated", [False, True])
def test_a_far_start_and_scales_a_million_apart(move, rotated):
    scales, mean = np.geomspace(1e-3, 1e3, 6), np.array([50, -3e3, 1, 0, 2e4, 1e6])
    turn = stats.ortho_group.rvs(6, random_state=1) if rotated else np.eye(6)

    def standardised(points):
        return (points - mean) @ turn / scales

    fit = covey.cmcmc(
        lambda x: -0.5 * (standardised(x) ** 2).sum(axis=1), np.zeros(6), move=move, seed=1
    )
    assert_standard_normal(standardised(values(fit)))


@pytest.mark.parametrize(
    ("parts", "init"),
    [
        ([stats.expon(scale=1e-3), stats.expon(scale=1e3), stats.norm(500, 0.1)], [1, 1, 0]),
        ([stats.uniform(0, 1e-4), stats.uniform(-1e3, 1e4)], [1e-5, 0]),
        ([stats.laplace(3, 0.01), stats.t(6, -40, 50)], [0, 0]),
        ([stats.gamma(2)], [30]),
    ],
    ids=["modes at bounds", "flat", "kinked and heavy", "one dimension"],
)
def test_targets_with_no_smooth_mode(parts, init):
    fit = covey.cmcmc(lambda x: sum(p.logpdf(x[:, j]) for j, p in enumerate(parts)), init, seed=1)
    for part, draws in zip(parts, values(fit).T, strict=True):
        assert stats.kstest(draws, part.cdf).statistic < 2 / 4000**0.5


def test_two_modes_that_the_population_spans_get_their_weights():
    def density(x):
        return np.logaddexp(
            -0.5 * ((x - 8) ** 2).sum(axis=1), np.log(3) - 0.5 * ((x + 8) ** 2).sum(axis=1)
        )

    fit = covey.cmcmc(density, np.random.default_rng(1).normal(0, 8, (128, 2)), seed=1)
    assert (fit.draws["x1"] > 0).mean() == pytest.approx(0.25, abs=0.03)


def test_the_shape_of_a_run():
    init = pd.DataFrame(np.zeros((64, 2)), columns=["a", "b"])
    options = {"it": 900, "saved_iterations": 5, "covit": 3, "move": "random_walk", "seed": 1}
    fit = covey.cmcmc(normal, init, burnin=7, **options)
    assert list(fit.draws) == ["iter", "particle", "a", "b"]
    assert (len(fit.draws), fit.draws["iter"].min()) == (5 * 64, 896)
    assert 0.25 < fit.acceptance_rate < 0.45
    assert fit.draws.equals(covey.cmcmc(normal, init, burnin=7, **options).draws)
    assert not fit.draws.equals(covey.cmcmc(normal, init, **options).draws)


def test_a_function_that_changes_its_argument_does_no_harm():
    def careless(points):
        points -= 3
        return normal(points)

    assert_standard_normal(values(covey.cmcmc(careless, [0, 0], move="random_walk", seed=1)) - 3)


def test_a_saved_run_extends_once_it_has_its_function_again(tmp_path):
    fit = covey.inca(lambda x: normal(x), [0, 0], seed=1)
    fit.save(tmp_path / "run.nc")
    loaded = covey.load(tmp_path / "run.nc")
    with pytest.raises(ValueError, match="holds no code"):
        loaded.extend()
    assert loaded.extend(log_density=normal).draws.equals(fit.extend().draws)
    assert fit.extend().summary()["ess"].min() > 8000


@pytest.mark.parametrize(
    ("density", "init", "options", "message"),
    [
        (lambda x: np.log(x[:, 0]) - x[:, 0], [1], {}, r"returned nan at \[-.*Return -inf"),
        (lambda x: np.full(len(x), np.inf), [1], {}, "returned inf"),
        (lambda x: -(x**2).sum(), [0, 0], {}, r"must return the shape \(129,\)"),
        (lambda x: -(x**2), [0], {}, r"not \(129, 1\)"),
        (lambda x: np.where(x[:, 0] > 99, 0, -np.inf), [0], {}, "Start where it is finite"),
        (lambda x: -(x[:, 0] ** 2), [0, 0], {}, "along parameter 1, so it is improper"),
        (normal, [0, 0], {"gradient": lambda x: x * [-1, 1]}, "does not match.*'x2'"),
        (normal, [0, 0], {"gradient": lambda x: x[:, 0]}, "one row for each"),
        (normal, [0, np.nan], {}, "init must be finite"),
        (normal, np.zeros((7, 2)), {}, "k must be even"),
        (normal, np.zeros((8, 2)), {"k": 10}, "init has 8 rows"),
        (normal, [0, 0], {"move": "hmc"}, "needs a gradient"),
        (normal, [0, 0], {"names": ["a", "iter"]}, "'iter' would stand for two"),
        (normal, [0, 0], {"initial_sd": 0}, "initial_sd"),
        (normal, [0, 0], {"it": 10**9}, "limit"),
    ],
)
def test_faults_are_named(density, init, options, message):
    with pytest.raises(ValueError, match=message):
        covey.cmcmc(density, init, seed=1, **options)
