"""The warp of skewed directions: it changes the coordinates, and nothing else."""

import numpy as np
import pytest
from by_quantiles import worst_quantile
from invariance import worst_departure
from kinds import EVERY_FAMILY
from planned import (
    LevelRates,
    assert_gradient_matches,
    assert_honest_mcse,
    by_plain_hmc,
    disagreement,
    planned,
    with_rare_levels,
    without_jacobians,
)
from scipy import special, stats
from truth import Truth, assert_matches, worst_error

import covey
from covey.models.glm import jumping, planning
from covey.sampling.grid import Grid
from covey.sampling.warp import Warp

FAMILIES = [family for family in EVERY_FAMILY if not family.has_plateau]
EVENTS = [200, 1, 2, 3, 1]


def test_a_warp_is_smooth_invertible_and_near_the_quantiles():
    nodes, shapes = np.linspace(-30, 6, 2000), np.array([[1.0], [4.0]])
    logs = shapes * nodes - np.exp(nodes)
    warp = Warp.to(Grid(nodes, np.maximum(logs - logs.max(axis=1, keepdims=True), -700)))
    standard = np.repeat(np.linspace(-7.01, 7.02, 400)[:, None], 3, axis=1)
    points, slopes, curvatures = warp(standard)
    ahead, behind = warp(standard + 1e-6), warp(standard - 1e-6)
    np.testing.assert_allclose((ahead[0] - behind[0])[:, :2] / 2e-6, slopes, rtol=1e-6)
    np.testing.assert_allclose((ahead[1] - behind[1]) / 2e-6, curvatures, atol=1e-6)
    np.testing.assert_allclose(warp.inverse(points), standard, atol=1e-10)
    np.testing.assert_array_equal(points[:, 2], standard[:, 2])
    inside = np.abs(standard[:, 0]) < 3
    quantiles = stats.loggamma.ppf(special.ndtr(standard[inside, :2]), shapes[:, 0])
    np.testing.assert_allclose(points[inside, :2], quantiles, atol=0.06)


@pytest.mark.parametrize("move", ["independence", "hmc", "random_walk"])
def test_moves_are_invariant_but_not_without_the_jacobian(move, monkeypatch):
    target = LevelRates(EVENTS, move=move)
    assert (target.fit.move, len(target.warp)) == (move, 4)
    assert target.worst_error(target.fit) < 4
    assert worst_departure(target.move, target, ensembles=500) < 4
    without_jacobians(monkeypatch)
    assert worst_departure(target.move, target, ensembles=500) > 6


def test_a_level_with_no_events_against_quadrature(monkeypatch):
    data = {"y": [0, 14], "n": [12, 40], "x": [1, 0]}
    x, family = [[1, 1], [1, 0]], covey.binomial()
    truth = Truth(family, x, data["y"], 9, trials=np.array(data["n"]))
    quadrature = truth.on_grid(np.linspace(-3, 2, 100), np.linspace(-18, 4, 200))

    def error():
        found = planned("cbind(y, n - y) ~ x", data, family, prior_var=9, ess=50_000)
        assert found.posterior.warp
        return found.fit, quadrature, 50_000

    assert_matches(*error())
    without_jacobians(monkeypatch)
    assert worst_error(*error()) > 10


@pytest.fixture
def always_warped(monkeypatch):
    """Left alone, a t's rare levels would get jumps, and an ordinal probit's are near normal."""
    monkeypatch.setattr(jumping, "outlier_lines", lambda *_: None)
    monkeypatch.setattr(planning, "_NEAR_NORMAL", np.inf)


@pytest.mark.parametrize("family", FAMILIES, ids=str)
def test_the_gradient_the_inverse_and_the_jacobian(family, always_warped):
    posterior = planned(*with_rare_levels(family, 300, (1, 2, 4, 8)), move="hmc").posterior
    assert posterior.warp
    points = np.random.default_rng(1).normal(0, 1.5, (20, posterior.dimension))
    points[:2, 0] = -5, 4.5
    assert_gradient_matches(posterior, points)
    np.testing.assert_allclose(posterior.points_of(posterior.parameters(points)), points, atol=1e-7)

    def unwarped(at):
        return posterior.inner.points_of(posterior.parameters(at))

    steps = 1e-5 * np.eye(posterior.dimension)
    volumes = [np.linalg.slogdet(unwarped(at + steps) - unwarped(at - steps))[1] for at in points]
    gaps = posterior.log_density(points) - posterior.inner.log_density(unwarped(points))
    assert np.ptp(gaps - volumes) < 1e-4


def test_a_saved_fit_goes_on_exactly(tmp_path):
    target = LevelRates(EVENTS)
    assert target.warp
    target.fit.save(tmp_path / "fit.covey")
    assert target.worst_error(covey.load(tmp_path / "fit.covey").extend(50_000)) < 4


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES, ids=str)
def test_rare_levels_agree_with_plain_hmc(family, always_warped):
    table = with_rare_levels(family, 300, (1, 2, 4, 8))
    found = planned(*table, ess=100_000)
    assert found.posterior.warp
    means, sds = disagreement(found.fit, plain := by_plain_hmc(*table, ess=100_000))
    assert means < 4
    if not family.resists_outliers:
        assert sds < 0.02
        return
    # A level of one row has the t's own tails, and no fourth moment to steady its sd.
    ours, theirs = (fit.draws.iloc[:, 2:] for fit in (found.fit, plain))
    for level in (0.01, 0.16, 0.84, 0.99):
        errors = (ours < theirs.quantile(level)).mean() - level
        assert errors.abs().max() < 4 * np.sqrt(level * (1 - level) * 2 / 50_000)


@pytest.mark.slow
def test_the_mcse_is_honest():
    target = LevelRates(EVENTS)
    assert target.warp
    means = assert_honest_mcse(
        lambda **options: planned(*target.table, prior_var=1e8, **options).fit
    )
    target.assert_unbiased(means)


def wedge_error():
    """Of ten fits' draws together, for the slope and the log odds in the gap."""
    rng = np.random.default_rng(0)
    x = np.append(rng.normal(1.5, 0.2, 50), rng.uniform(2.8, 7, 100))
    data = {"x": x, "y": x < 2.5}
    fits = (covey.glm_cmcmc("y ~ x", data, "binomial", prior_var=1e4, seed=s) for s in range(10))
    intercept, slope = np.vstack([fit.draws[["Intercept", "x"]] for fit in fits]).T

    def log_density(middle, slope):
        rows = (special.log_expit(np.sign(2.5 - at) * (middle + slope * (at - 2.5))) for at in x)
        return sum(rows) - ((middle - 2.5 * slope) ** 2 + slope**2) / 2e4

    edges = np.linspace(-130, 130, 400), np.linspace(-220, 0, 300)
    return worst_quantile((intercept + 2.5 * slope, slope), log_density, edges, ess=40_000)


def test_the_wide_end_of_a_wedge_is_reached(monkeypatch):
    assert wedge_error() < 4
    monkeypatch.setattr(planning, "unless_a_wedge", lambda posterior: posterior)
    monkeypatch.setattr("covey.sampling.pilot.compass", lambda size: np.zeros((1, size)))
    assert wedge_error() > 8
