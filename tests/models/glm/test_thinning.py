"""The thinning move: its draws are those of a sampler that reads every row."""

import gc
import weakref
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from kinds import EVERY_FAMILY
from truth import Truth, assert_matches, simulate, worst_error

import covey
from covey.families.poisson import Poisson
from covey.models.glm import expansion, thinning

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
        return covey.glm_cmcmc("y ~ x + offset(o)", data, family, ess=100_000, **options)

    return fit, quadrature


@pytest.fixture
def all_rows_light(monkeypatch):
    """Left alone, a small model would keep its rows exactly and leave nothing to correct."""
    monkeypatch.setattr(expansion, "_MOST_DRAWS_OF_A_ROW", 10.0)
    monkeypatch.setattr(thinning, "_has_the_tails", lambda *_: True)


@pytest.mark.parametrize("family", FAMILIES, ids=str)
def test_exact_where_the_quadratic_is_wrong_but_not_without_its_rows(
    family, all_rows_light, monkeypatch
):
    fit, quadrature = skewed(family)
    assert_matches(fit(), quadrature, ess=100_000)

    def without_rows(*arguments):
        found = expansion.expand(*arguments)
        return replace(found, cumulative=0 * found.cumulative)

    monkeypatch.setattr(thinning, "expand", without_rows)
    assert worst_error(fit(), quadrature, ess=100_000) > 10


def test_full_passes_agree_at_the_same_precision(all_rows_light):
    fit = skewed(covey.binomial())[0]
    ours, theirs = fit().summary(), fit("hmc").summary()
    assert (abs(ours["mean"] - theirs["mean"]) < 4 * np.hypot(ours.mcse, theirs.mcse)).all()
    np.testing.assert_allclose(ours["sd"], theirs["sd"], rtol=0.015)


@pytest.mark.parametrize("family", [covey.binomial(), covey.gamma()], ids=str)
def test_exact_where_points_leave_the_radius_of_the_bounds(family, all_rows_light, monkeypatch):
    monkeypatch.setattr(thinning, "usual_radius", lambda width: 2.6)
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
    thinned, whole = (
        covey.glm_cmcmc(formula, data, family, move=move, ess=10_000, seed=1)
        for move in ("auto", "hmc")
    )
    assert thinned.move == "thinning"
    ours, theirs = thinned.summary(), whole.summary()
    assert (abs(ours["mean"] - theirs["mean"]) < 4 * np.hypot(ours.mcse, theirs.mcse)).all()
    np.testing.assert_allclose(ours["sd"], theirs["sd"], rtol=0.06)


def test_tails_that_the_surrogate_would_miss_get_full_passes():
    y = np.arange(5000) < 2
    fit = covey.glm_cmcmc("y ~ 1", {"y": y}, "poisson", prior_var=100, seed=1)
    truth = Truth(covey.poisson(), np.ones((5000, 1)), y, 100)
    assert fit.move == "hmc"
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
