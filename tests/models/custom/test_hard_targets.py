"""Modes, tails and necks that ordinary diagnostics cannot see: each is sampled, or warned of."""

import numpy as np
import pytest
from scipy import special, stats

import covey
from covey.models.custom import modes, planning, sampler
from covey.models.custom.target import UserTarget
from covey.sampling.run import Start


def values(fit):
    return fit.draws.iloc[:, 2:].to_numpy()


def assert_uniform(levels):
    """In the bulk, and in each tail of 1%."""
    assert stats.kstest(levels, "uniform").statistic < 2 / 4000**0.5
    assert [(levels < 0.01).mean(), (levels > 0.99).mean()] == pytest.approx([0.01] * 2, abs=0.005)


def levels_in_two_parts(part, share, centre, scale, dimension):
    """Half of the particles start in a narrow part that has this share, and half in a broad one."""
    narrow = part(centre, scale)

    def density(x):
        logs = narrow.logpdf(x).sum(axis=1), part.logpdf(x).sum(axis=1)
        return np.logaddexp(np.log(share) + logs[0], np.log1p(-share) + logs[1])

    init = np.vstack([each.rvs(size=(48, dimension), random_state=1) for each in (narrow, part)])
    first = covey.cmcmc(density, init, seed=1).draws["x1"]
    return share * narrow.cdf(first) + (1 - share) * part.cdf(first)


@pytest.mark.parametrize(
    "parts",
    [
        (stats.norm, 0.3, 7, 0.03, 12),
        (stats.norm, 0.02, -6, 0.005, 6),
        (stats.laplace, 0.6, 9, 0.05, 4),
        (stats.norm, 0.4, 0, 0.01, 7),
        (stats.norm, 0.5, 0.4, 0.03, 9),
    ],
    ids=["apart", "with little mass", "with kinks", "at one centre", "with no valley"],
)
def test_a_narrow_part_does_not_swallow_a_broad_one(parts):
    assert_uniform(levels_in_two_parts(*parts))


def test_without_the_search_for_modes_it_does(monkeypatch):
    monkeypatch.setattr(planning, "modes_reached", lambda *_: ([], True))
    levels = levels_in_two_parts(stats.norm, 0.3, 7, 0.03, 12)
    assert stats.kstest(levels, "uniform").statistic > 0.5


def six_modes(x):
    return special.logsumexp(-8 * (x - 5 * np.arange(6)) ** 2 + np.log(np.arange(1, 7)), axis=1)


def test_an_extension_keeps_every_mode(tmp_path):
    covey.inca(six_modes, np.linspace(-2, 27, 64)[:, None], seed=1).save(tmp_path / "run.nc")
    drawn = values(covey.load(tmp_path / "run.nc").extend(log_density=six_modes))
    shares = np.bincount((drawn[len(drawn) // 2 :, 0] / 5).round().astype(int)) / (len(drawn) / 2)
    np.testing.assert_allclose(shares, np.arange(1, 7) / 21, atol=0.025)


def test_more_modes_than_can_be_weighed_are_warned_of(monkeypatch, tmp_path):
    monkeypatch.setattr(modes, "_MOST_MODES", 3)
    with pytest.warns(covey.ConvergenceWarning, match="too many modes"):
        covey.cmcmc(six_modes, np.linspace(-2, 27, 64)[:, None], seed=1).save(tmp_path / "run.nc")
    assert not covey.load(tmp_path / "run.nc").converged


@pytest.mark.parametrize("run", [covey.cmcmc, covey.inca], ids=["cmcmc", "inca"])
@pytest.mark.parametrize(("freedom", "dimension"), [(1, 1), (1, 7), (2, 12)])
def test_a_multivariate_t(run, freedom, dimension):
    def density(x):
        return -(freedom + dimension) / 2 * np.log1p(((x - 3) ** 2).sum(axis=1) / freedom)

    assert_uniform(
        stats.t.cdf(values(run(density, np.zeros(dimension), seed=1))[:, -1], freedom, 3)
    )


def test_tails_that_are_heavy_in_single_parameters():
    parts = [stats.cauchy(0, 100), stats.norm(), stats.invgamma(1.5), stats.t(2, 5, 0.01)]
    fit = covey.cmcmc(
        lambda x: sum(part.logpdf(x[:, at]) for at, part in enumerate(parts)), np.ones(4), seed=1
    )
    for part, draws in zip(parts, values(fit).T, strict=True):
        assert_uniform(part.cdf(draws))


TURN = stats.ortho_group.rvs(7, random_state=2)


def banana(x):
    x = x @ TURN
    return -0.5 * (x[:, 0] ** 2 + (x[:, 1] - 4 * x[:, 0] ** 2) ** 2 + (x[:, 2:] ** 2).sum(axis=1))


def assert_both_arms(fit):
    assert_uniform(stats.norm.cdf(values(fit) @ TURN[:, 0]))


def keep_out_of_an_arm(monkeypatch, runs):
    """So many runs stop short of the arm's last 2%, which none of their diagnostics can show."""
    right, made = sampler.sample, []
    short = UserTarget(lambda x: np.where(x @ TURN[:, 0] < 2.05, banana(x), -np.inf), None, 7)

    def sample(target, start, *rest):
        made.append(start)
        if len(made) > runs:
            return right(target, start, *rest)
        inside = start.points[np.isfinite(short.log_density(start.points))]
        return right(short, Start(start.move, np.resize(inside, start.points.shape)), *rest)

    monkeypatch.setattr(sampler, "sample", sample)


def test_both_arms_of_a_banana():
    assert_both_arms(covey.cmcmc(banana, np.zeros(7), seed=1))


def test_a_run_that_missed_an_arm_is_made_again_and_extends(monkeypatch):
    keep_out_of_an_arm(monkeypatch, runs=1)
    assert_both_arms(fit := covey.inca(banana, np.zeros(7), seed=1))
    assert_both_arms(fit.extend(5000))


def test_runs_that_keep_missing_it_say_so(monkeypatch):
    keep_out_of_an_arm(monkeypatch, runs=3)
    with pytest.warns(covey.ConvergenceWarning, match="a tail of x. holds about .* A longer run"):
        assert not covey.inca(banana, np.zeros(7), ess=2000, seed=1).converged


def test_a_neck_that_cannot_be_followed_is_warned_of(monkeypatch):
    def funnel(x):
        return -(x[:, 0] ** 2) / 2 - 0.5 * (x[:, 1:] ** 2 * np.exp(-x[:, :1]) + x[:, :1]).sum(1)

    monkeypatch.setattr(sampler, "with_funnels", lambda start, *_: (start, set()))
    with pytest.warns(covey.ConvergenceWarning, match="x1 sets the scale of other parameters"):
        covey.cmcmc(funnel, np.zeros(6), ess=1000, seed=1)


def test_two_scales_that_no_single_parameter_tells_apart():
    def density(x):
        squares = (x**2).sum(axis=1)
        return np.logaddexp(-squares / 2, -squares / 0.5 - 25 * np.log(0.5))

    init = np.random.default_rng(1).normal(size=(128, 25)) * np.tile([[1], [0.5]], (64, 1))
    squares = (values(covey.cmcmc(density, init, seed=1)) ** 2).sum(axis=1)
    assert_uniform((stats.chi2.cdf(squares, 25) + stats.chi2.cdf(4 * squares, 25)) / 2)


@pytest.mark.parametrize("seed", range(4))
def test_a_search_stays_where_the_arithmetic_holds(seed):
    """Past a log size of about 35, the differences of log gammas are all rounding error."""
    counts = np.array([0, 4, 1, 7, 2, 0, 3, 9, 2, 5, 1])

    def density(x):
        size = np.exp(x)
        logs = special.gammaln(counts + size) - special.gammaln(size)
        logs += size * np.log(size / (size + 3)) + counts * np.log(3 / (size + 3))
        return logs.sum(axis=1) + stats.logistic.logpdf(x[:, 0])

    grid = np.linspace(-6, 20, 3000)
    below = special.softmax(density(grid[:, None])).cumsum()
    fit = covey.cmcmc(density, [0], move="random_walk", seed=seed)
    assert_uniform(np.interp(fit.draws["x1"], grid, below))


def test_a_neck_whose_end_underflows():
    """The climb to a mode goes down the neck until its sd is 0, where SciPy gives NaN."""
    estimates = np.array([1.9, -0.4, 0.3, 1.1, -1.2, 0.6])

    def density(x):
        means, log_sd = x[:, 1:], x[:, 0]
        logs = stats.norm.logpdf(means, 0, np.exp(x[:, :1])) + stats.norm.logpdf(estimates, means)
        return logs.sum(axis=1) + log_sd - np.exp(log_sd)

    grid = np.linspace(-14, 3, 3000)
    logs = stats.norm.logpdf(estimates, 0, np.hypot(1, np.exp(grid))[:, None]).sum(axis=1)
    below = special.softmax(logs + grid - np.exp(grid)).cumsum()
    assert_uniform(np.interp(covey.cmcmc(density, np.zeros(7), seed=1).draws["x1"], grid, below))
