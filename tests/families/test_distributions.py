"""Every family of the registry is a distribution that SciPy knows, and fits as quadrature says."""

import numpy as np
import pytest
from kinds import (
    EVERY_FAMILY,
    KINDS,
    WITH_EXTRAS,
    coordinates_of,
    every_family,
    every_kind,
    expected,
    left_side,
    outcome_of,
    values_of,
)
from scipy import stats
from truth import CutTruth, Truth, assert_matches, distribution, log_likelihood, simulate, values_at

import covey
from covey.backends.dispatch import cpu_likelihood
from covey.families.base import Outcome
from covey.families.registry import FAMILIES
from covey.linalg.design_matrix import DesignMatrix
from covey.runtime.workers import Workers

SCALE = 0.6


def extras_of(family):
    return [np.full((1, 1), value) for value in values_at(family, SCALE)]


def test_every_family_is_exported_and_known_by_its_name():
    for name, make in FAMILIES.items():
        assert getattr(covey, name) is make
        assert name in covey.__all__
        assert (make().name, make().link) == (name, make().links[0])
        with pytest.raises(ValueError, match=f"{name} family's link must be one of"):
            make("cauchit")


@every_kind
def test_the_density_is_scipys(family, counts):
    rng = np.random.default_rng(1)
    outcome, eta = outcome_of(family, counts, 300, rng), rng.uniform(-3, 2, (4, 300))
    truth = distribution(family, eta, SCALE, outcome.trials_or_ones)
    wanted = (truth.logpmf if family.is_discrete else truth.logpdf)(outcome.y)
    found = outcome.family.log_density(outcome, eta, *extras_of(family))
    np.testing.assert_allclose(found, wanted, rtol=1e-9, atol=1e-11)
    if family.has_cuts:
        shares = np.stack([*family.probabilities(eta, *extras_of(family))], axis=-1)
        np.testing.assert_allclose(truth.shares(), shares)
    else:
        np.testing.assert_allclose(truth.mean(), outcome.trials_or_ones * family.mean(eta))
    np.testing.assert_allclose(family.link_function.predictor(family.mean(eta)), eta, atol=1e-9)


@pytest.mark.parametrize(("family", "counts"), [k for k in KINDS if k[0] in WITH_EXTRAS], ids=str)
def test_so_are_the_closed_forms_that_other_tests_rely_on(family, counts):
    rng = np.random.default_rng(1)
    outcome = outcome_of(family, counts, 50, rng)
    point = np.column_stack([rng.uniform(-3, 2, 20), coordinates_of(outcome, 20)]).T[:, :, None]

    def scipys(at):
        values = values_of(family, at[1:])
        return log_likelihood(family, at[0], outcome.y, None, outcome.trials_or_ones, values)

    value, *slopes = expected(outcome, point[0], *values_of(family, point[1:]))
    np.testing.assert_allclose(value, scipys(point), rtol=1e-10, atol=1e-11)
    for step, slope in zip(1e-5 * np.eye(len(point))[:, :, None, None], slopes, strict=True):
        change = scipys(point + step) - scipys(point - step)
        np.testing.assert_allclose(slope, change / 2e-5, rtol=1e-6, atol=1e-7)


@every_kind
def test_simulated_outcomes_follow_it(family, counts):
    rng = np.random.default_rng(2)
    eta = rng.uniform(0.2, 1.5, (1, 20_000)) - family.counts_successes
    trials = rng.integers(1, 9, 20_000).astype(float) if counts else None
    y = family.simulate(rng, eta, trials, *extras_of(family))
    truth = distribution(family, eta, SCALE, 1 if trials is None else trials)
    levels = truth.cdf(y) - (rng.random(y.shape) * truth.pmf(y) if family.is_discrete else 0)
    assert stats.kstest(levels.ravel(), "uniform").pvalue > 0.001


@pytest.mark.parametrize("family", [f for f in EVERY_FAMILY if f.dispersion], ids=str)
@pytest.mark.parametrize("scale", [0.01, 0.3, 4])
def test_a_dispersion_gives_the_whole_density(family, scale):
    rng = np.random.default_rng(3)
    outcome, eta = outcome_of(family, False, 50, rng), rng.uniform(0.3, 1, 50)
    normaliser, slope = family.dispersion

    likelihood = cpu_likelihood(DesignMatrix.of(eta[:, None]), family.rows(outcome), Workers())

    def gap(at):
        whole = family.log_density(outcome, eta + outcome.offset, at ** family.parameters[0].power)
        return (
            whole.sum() - 50 * normaliser(np.array(at)) - likelihood.values(np.ones((1, 1))) / at**2
        )

    np.testing.assert_allclose(gap(scale), gap(1.0), atol=1e-7)
    change = np.diff(normaliser(scale * np.exp([-1e-5, 1e-5])))[0] / 2e-5
    assert slope(np.array(scale)) == pytest.approx(change, rel=1e-6)


@every_kind
def test_moments_are_those_of_the_distribution(family, counts):
    if family.moments:
        outcome = Outcome(family, np.zeros(5), np.arange(2.0, 7) if counts else None)
        eta = np.linspace(-2, 1, 5)
        mean, variance, skew = distribution(family, eta, None, outcome.trials_or_ones).stats("mvs")
        wanted = mean, variance, skew * variance**0.5
        np.testing.assert_allclose(family.moments(outcome, eta)[:3], wanted, atol=1e-12)


@every_family
@pytest.mark.parametrize("move", ["auto", "hmc"])
def test_a_small_posterior_matches_quadrature(family, move):
    rng = np.random.default_rng(4)
    offset = rng.uniform(0, 0.2, 14)
    level = family.link_function.predictor(0.4 if family.counts_successes else 0.9)
    left, trials = left_side(family)
    y = simulate(family, level + offset, rng, 0.3, trials)
    options = {"move": move, "seed": 1} | ({} if family.has_cuts else {"prior_var": 4})
    fit = covey.glm_cmcmc(f"{left} ~ offset(o)", {"y": y, "o": offset}, family, **options)
    if family.has_cuts:
        levels, y = np.unique(y, return_inverse=True)
        truth = CutTruth(family, np.ones((14, 0)), y, 4, np.ones(len(levels)), offset)
        assert_matches(fit, truth.on_sobol_points(np.zeros(len(levels) - 1)))
        return
    means = family.typical_scales(Outcome(family, y))
    truth = Truth(family, np.ones((14, 1)), y, 4, offset=offset, trials=trials, default_means=means)
    if len(means) > 1:
        assert_matches(fit, truth.on_sobol_points([level, -1, 2]))
        return
    edges = level + 0.02 * np.sinh(np.linspace(-6, 6, 400))
    assert_matches(fit, truth.on_grid(edges, *[np.linspace(-14, 2, 240)] * len(means)))


@every_family
def test_a_fit_predicts_checks_saves_and_extends(family, tmp_path):
    rng = np.random.default_rng(5)
    x = rng.uniform(-1, 1, 400)
    eta = family.link_function.predictor(0.4 if family.counts_successes else 0.8) + 0.3 * x
    left, trials = left_side(family)
    data = {"y": simulate(family, eta, rng, 0.3, trials), "x": x}
    covey.glm_cmcmc(f"{left} ~ x", data, family, ess=500, seed=1).save(tmp_path / "fit.nc")
    fit = covey.load(tmp_path / "fit.nc")
    assert fit.family == family
    names, means = ["Intercept", "x", *(own.name for own in family.parameters)], family.mean(eta)
    if family.has_cuts:
        names = ["x", "cut[0|1]", "cut[1|2]", "cut[2|3]"]
        means = distribution(family, eta).shares().ravel()
    assert list(fit.draws)[2:] == names
    predicted = fit.predict()
    assert (np.abs(predicted["mean"] - means) < 4 * predicted["sd"]).all()
    simulated = fit.posterior_predict(seed=1).mean(axis=1)
    assert abs(simulated.mean() - data["y"].mean()) < simulated.std()
    assert 1 < fit.loo().p_loo < 5
    assert fit.plot("check").get_legend()
    longer = fit.extend(ess=3000)
    old, new = np.split(longer.draws.iloc[:, 2:].to_numpy(), [len(fit.draws)])
    np.testing.assert_array_equal(old, fit.draws.iloc[:, 2:])
    assert (np.abs((new < np.median(old, axis=0)).mean(axis=0) - 0.5) < 0.1).all()
