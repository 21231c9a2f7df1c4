"""The thinning move: its draws are those of a sampler that reads every row."""

import gc
import weakref
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from invariance import worst_departure
from kinds import EVERY_FAMILY, KINDS, expected
from planned import (
    LevelRates,
    assert_gradient_matches,
    assert_honest_mcse,
    by_plain_hmc,
    disagreement,
    planned,
    with_rare_levels,
)
from thinning_rigs import Zeros, keeping_every_visit, no_rows, with_inner, with_radius
from truth import Truth, assert_matches, simulate, worst_error

import covey
from covey.families.poisson import Poisson
from covey.models.glm import expansion, planning, thinning
from covey.runtime.workers import Workers

FAMILIES = [family for family in EVERY_FAMILY if family.third_derivative_bound]


def skewed(family):
    """Few events, so that the quadratic is wrong, with an offset and one row of high leverage."""
    rng, rows = np.random.default_rng(2), 40 if family.name == "gamma" else 1500
    x, offset = np.r_[6, rng.normal(size=rows - 1)], rng.normal(0, 0.2, rows)
    eta = (-2.1 if family.link == "probit" else -4.0) + 0.15 * x + offset
    y = simulate(family, eta, rng, 0.7)
    override = {"cv_prior": "exponential_cv", "cv_upper": 2} if family.name == "gamma" else None
    truth = Truth(family, np.column_stack([np.ones(rows), x]), y, 100, override, offset=offset)
    quadrature = truth.about_mode([-3, 0, -0.3] if override else [-3, 0])

    def fit(move="thinning"):
        options = {"prior_var": 100, "prior_override": override, "move": move, "seed": 1}
        data = {"y": y, "x": x, "o": offset}
        run = by_plain_hmc if move == "hmc" else covey.glm_cmcmc
        found = run("y ~ x + offset(o)", data, family, ess=100_000, **options)
        assert found.move == move
        return found

    return fit, quadrature


@pytest.fixture
def all_rows_light(monkeypatch):
    """Left alone, a small model would keep its rows exactly and leave nothing to correct."""
    monkeypatch.setattr(thinning, "_MOST_VISITS_OF_A_ROW", 10.0)
    monkeypatch.setattr(thinning, "_QUIET", (0.0, 0.0))


@pytest.mark.parametrize("family", FAMILIES, ids=str)
def test_exact_where_the_quadratic_is_wrong_but_not_without_its_rows(
    family, all_rows_light, monkeypatch
):
    fit, quadrature = skewed(family)
    assert_matches(fit(), quadrature, ess=100_000)
    # Tilts all but put the means right, so without them the rows have far more to correct.
    monkeypatch.setattr(expansion, "_LEAST_SHIFT", np.inf)
    assert_matches(fit(), quadrature, ess=100_000)
    monkeypatch.setattr(thinning.Rates, "visited", no_rows)
    assert worst_error(fit(), quadrature, ess=100_000) > 10


@pytest.mark.parametrize("family", FAMILIES, ids=str)
def test_exact_at_the_usual_rates(family):
    fit, quadrature = skewed(family)
    assert_matches(fit(), quadrature, ess=100_000)


def test_full_passes_agree_at_the_same_precision(all_rows_light):
    fit = skewed(covey.binomial())[0]
    ours, theirs = fit().summary(), fit("hmc").summary()
    assert (abs(ours["mean"] - theirs["mean"]) < 4 * np.hypot(ours.mcse, theirs.mcse)).all()
    np.testing.assert_allclose(ours["sd"], theirs["sd"], rtol=0.015)


@pytest.mark.parametrize("family", [covey.binomial(), covey.gamma()], ids=str)
def test_exact_where_points_leave_the_radius_of_the_bounds(family, all_rows_light, monkeypatch):
    with_radius(2.6, monkeypatch)
    fit, quadrature = skewed(family)
    assert_matches(fit(), quadrature, ess=100_000)


def test_a_broken_bound_raises(all_rows_light, monkeypatch):
    right = Poisson.third_derivative_bound
    monkeypatch.setattr(Poisson, "third_derivative_bound", lambda *given: right(*given) / 50)
    with pytest.raises(RuntimeError, match="broke its bound"):
        skewed(covey.poisson())[0]()


@pytest.mark.parametrize("family", FAMILIES, ids=str)
def test_awkward_data_are_thinned_and_agree_with_full_passes(family):
    """Outliers of high leverage, a rare level with few events, overdispersion and trials."""
    rng, rows = np.random.default_rng(3), 2500
    data = pd.DataFrame({"x": rng.standard_t(2, rows).clip(-15, 15), "n": rng.integers(0, 4, rows)})
    data["g"] = np.where(np.arange(rows) < 5, "rare", rng.choice(["a", "b"], rows))
    eta = -0.8 + 0.1 * data.x - 0.7 * (data.g == "rare") + rng.normal(0, 0.6, rows)
    data["y"] = simulate(family, eta, rng, 1.0, data.n)
    formula = f"{'cbind(y, n - y)' if family.name == 'binomial' else 'y'} ~ x + g"
    thinned = covey.glm_cmcmc(formula, data, family, ess=10_000, seed=1)
    whole = by_plain_hmc(formula, data, family, ess=10_000, seed=1)
    assert thinned.move == "thinning"
    ours, theirs = thinned.summary(), whole.summary()
    assert (abs(ours["mean"] - theirs["mean"]) < 4 * np.hypot(ours.mcse, theirs.mcse)).all()
    np.testing.assert_allclose(ours["sd"], theirs["sd"], rtol=0.06)


@pytest.mark.parametrize("move", ["auto", "thinning"])
@pytest.mark.parametrize("spread", [0, 1e-9], ids=["merged", "distinct"])
def test_tails_that_the_quadratic_would_miss(spread, move):
    """Two events in 5,000 rows. Merged, they are one row, which takes full passes."""
    y, x = np.arange(5000) < 2, 1 + spread * np.arange(5000) / 5000
    formula = "y ~ 0 + x" if spread else "y ~ 1"
    fit = covey.glm_cmcmc(formula, {"y": y, "x": x}, "poisson", prior_var=100, move=move, seed=1)
    truth = Truth(covey.poisson(), x[:, None], y, 100)
    if move == "thinning" or not spread:
        assert (fit.move == "thinning") == (move == "thinning")
    assert_matches(fit, truth.on_grid(np.linspace(-20, -4, 200)))


def test_the_design_is_freed_with_its_fit_and_not_at_the_next_collection():
    data = {"y": np.arange(3000) % 2, "x": np.random.default_rng(1).normal(size=3000)}
    for _ in range(2):  # Compiling keeps its first arguments for a while.
        gc.collect()
        gc.disable()
        fit = covey.glm_cmcmc("y ~ x", data, "binomial", seed=1)
        matrix, move = weakref.ref(fit._model.design.matrix.dense), fit.move
        del fit
        is_freed = matrix() is None
        gc.enable()
    assert (move, is_freed) == ("thinning", True)


@pytest.mark.parametrize("inner", ["independence", "hmc", "random_walk"])
def test_the_move_is_invariant_but_not_if_rows_ignore_the_particle(
    inner, all_rows_light, monkeypatch
):
    with_inner(inner, monkeypatch)
    monkeypatch.setattr(thinning, "_MOST_VISITS_OF_A_ROW", np.inf)
    with_radius(3.0, monkeypatch)
    target = LevelRates([3, 4], rows=30, move="thinning")
    move, iterations = target.move, 12 if inner == "random_walk" else 4
    assert (move.name, move.inner.name, len(move.thinned._rates.heavy)) == ("thinning", inner, 0)
    assert worst_departure(move, target, particles=72, ensembles=600, iterations=iterations) < 4

    keeping_every_visit(monkeypatch)
    assert worst_departure(move, target, particles=72, ensembles=600, iterations=iterations) > 6


def test_a_walking_particle_does_not_depend_on_the_others(monkeypatch):
    """They share rows, and have only proposed their steps, so their covariance must not be used."""
    with_inner("random_walk", monkeypatch)
    target = LevelRates([40, 60], rows=100, move="thinning")
    assert target.move.inner.name == "random_walk"
    points, ends = target.exact(32, np.random.default_rng(1)), []
    for stretch in (1, 2):
        start = points * np.repeat([1, stretch], 16)[:, None]
        (segment,) = target.move.advance(target, start, 1, np.random.default_rng(2))
        ends.append(segment.draws[0, :16])
    np.testing.assert_allclose(*ends)


def table_of(family, counts, repeated):
    """With a factor that is held as codes. If `repeated`, rows merge and get weights or trials."""
    rng, rows = np.random.default_rng(4), 1500
    x, offset = rng.standard_t(4, rows), rng.normal(0, 0.3, rows)
    data = pd.DataFrame(
        {"x": x.round() if repeated else x, "o": offset > 0 if repeated else offset}
    )
    data["o"], data["n"] = 1.0 * data.o, rng.integers(0, 5, rows) if counts else 1
    data["g"] = [f"g{level:02}" for level in rng.integers(0, 14, rows)]
    data["y"] = simulate(family, -1 + 0.2 * data.x + data.o, rng, 0.8, data.n)
    return f"{'cbind(y, n - y)' if counts else 'y'} ~ x + g + offset(o)", data, family


@pytest.mark.parametrize("repeated", [False, True])
@pytest.mark.parametrize(("family", "counts"), [k for k in KINDS if k[0] in FAMILIES], ids=str)
def test_remainders_are_within_their_rates_and_make_up_the_likelihood(
    family, counts, repeated, monkeypatch
):
    monkeypatch.setattr(thinning, "_MOST_VISITS_OF_A_ROW", np.inf)
    monkeypatch.setattr(thinning, "_QUIET", (0.0, 0.0))
    monkeypatch.setattr(
        planning, "thinning_start", lambda start, own, *_: seen.append(own) or start
    )
    seen = []
    _, model, posterior, _ = planned(*table_of(family, counts, repeated), move="thinning")
    found, outcome, rng = seen[0]._expansion, model.outcome, np.random.default_rng(1)
    assert (len(model.matrix) < 1500) == repeated
    assert found.tilts.any()
    slopes = outcome.derivatives(found.eta)[0] + found.tilts

    def remainders(change):
        rise = expected(outcome, found.eta + change)[0] - expected(outcome, found.eta)[0]
        return outcome.weighted(rise) - change * (slopes - found.curvatures * change / 2)

    basis, rows = found.laplace.basis, np.arange(len(slopes))
    np.testing.assert_allclose(found.norms, np.linalg.norm(model.matrix.times(basis), axis=1))
    for radius, precision in [(0.5, 1.0), (3.0, 2.5), (9.0, 0.4)]:
        rates = thinning.Rates.of(found, thinning.Region(radius), precision, Workers()).at(rows)
        changes = np.linspace(-radius, radius, 21)[:, None] * found.norms
        worst = precision * np.abs([remainders(change) for change in changes]).max(axis=0)
        assert (worst <= rates + 1e-11).all()
        assert radius > 1 or (worst > 0.7 * rates + 1e-11).any()

    z, is_heavy = rng.normal(size=(5, len(basis))), rng.random(len(rows)) < 0.2
    light = [remainders(model.matrix.times(basis @ own))[~is_heavy].sum() for own in z]
    surrogate = expansion.Surrogate(found, rows[is_heavy], None, Workers())
    np.testing.assert_allclose(surrogate.values(z) + light, posterior.likelihood.values(z), 1e-10)

    # The compiled loop, made to keep each of some rows once.
    rates = replace(seen[0]._rates, region=thinning.Region(np.inf), precision=np.inf)
    visited = np.flatnonzero(rates.at(rows) > 0)[::3]
    monkeypatch.setattr(thinning.Rates, "visited", lambda *_: visited)
    thinned = thinning.Thinned(posterior, found, rates, Workers())
    points = 0.8 * rng.normal(size=(3, 19, posterior.dimension))
    z, precisions, rest = posterior.parts(points.reshape(57, -1))
    shares = np.array([remainders(model.matrix.times(basis @ own))[visited] for own in z])
    wanted = np.log1p(precisions[:, None] * shares / rates.at(visited)).sum(axis=1) + rest
    wanted += precisions * expansion.Surrogate(found, rates.heavy, None, Workers()).values(z)
    np.testing.assert_allclose(thinned.log_densities(points, Zeros()).ravel(), wanted, 1e-9)


@pytest.mark.parametrize("family", [covey.binomial(), covey.gamma()], ids=str)
def test_the_approximations_gradient_within_and_beyond_the_radius(family):
    thinned = planned(*with_rare_levels(family), move="thinning").move.thinned
    points = np.random.default_rng(1).normal(size=(30, thinned.approximation.dimension))
    points[15:] *= 3
    lengths = np.linalg.norm(thinned.approximation.parts(points)[0], axis=1)
    assert 0 < (lengths > 1.2 * thinned._rates.region.radius).mean() < 1
    assert_gradient_matches(thinned.approximation, points)


def test_a_saved_fit_goes_on_exactly(tmp_path):
    target = LevelRates([5, 30, 300], rows=1000, move="thinning")
    target.fit.save(tmp_path / "fit.covey")
    longer = covey.load(tmp_path / "fit.covey").extend(50_000)
    assert longer.move == "thinning"
    assert target.worst_error(longer) < 4


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES, ids=str)
def test_rare_levels_agree_with_plain_hmc(family):
    table = with_rare_levels(family, rows=6000)
    found = planned(*table, move="thinning", ess=100_000)
    assert found.fit.move == "thinning"
    assert found.move.thinned._rates.visits > 5
    means, sds = disagreement(found.fit, by_plain_hmc(*table, ess=100_000))
    assert means < 4
    assert sds < 0.02


@pytest.mark.slow
@pytest.mark.parametrize("inner", ["independence", "hmc"])
@pytest.mark.parametrize("events", [[12], [15, 40], [4, 10, 30, 100, 300, 1000]], ids=str)
def test_shared_rows_leave_the_mcse_honest(events, inner, monkeypatch):
    with_inner(inner, monkeypatch)
    target = LevelRates(events, rows=6000 // len(events))

    def fit(**options):
        found = planned(*target.table, prior_var=1e8, move="thinning", **options)
        assert found.move.inner.name == inner
        assert found.move.thinned._rates.visits > 5
        return found.fit

    target.assert_unbiased(assert_honest_mcse(fit))


@pytest.mark.slow
@pytest.mark.parametrize("family", [covey.binomial(), covey.gamma()], ids=str)
def test_the_mcse_is_honest_with_rare_levels(family):
    table = with_rare_levels(family, rows=6000)
    assert_honest_mcse(lambda **options: planned(*table, move="thinning", **options).fit)
