"""Mixtures of low rank: against the dense fit, and on cohorts too large for it."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from small_cohort import DATA, fitted

import covey
from covey.models.mixture import chains, tuning


def test_an_automatic_rank_matches_the_dense_fit_and_says_so(unbroken):
    fit = fitted(rank="auto")
    assert f"an approximation on {fit.rank} knots" in str(fit)
    assert "error is over" not in str(fit)
    ours, theirs = fit.pips(), unbroken.pips()
    assert ((ours.pip - theirs.pip).abs() <= 4 * np.hypot(ours.mcse, theirs.mcse) + 0.005).all()
    ours, theirs = (one.overall_risk([0.1, 0.9]) for one in (fit, unbroken))
    assert ((ours["mean"] - theirs["mean"]).abs() < 0.2 * theirs["sd"]).all()
    far = DATA[:2].assign(z1=[8, 60])
    np.testing.assert_allclose(fit.predict(far)["sd"], unbroken.predict(far)["sd"], rtol=0.25)
    assert "error is over" in str(fitted(rank=3))


@pytest.mark.parametrize("rank", [None, 40, "auto"])
def test_a_wavy_effect_is_found_at_any_rank(rank):
    z, noise = np.random.default_rng(1).normal(size=(2, 250))
    fit = covey.kmr_mixture("y ~ 1", {"y": np.sin(7 * z) + noise, "z": z}, ["z"], rank=rank, seed=1)
    assert fit.draws["r[z]"].quantile(0.05) > 2


def test_a_rank_that_proves_too_low_after_warm_up_is_raised(monkeypatch):
    right, stages = tuning.retuned, []

    def too_few_at_first(model, now, draws, *rest):
        stages.append(len(draws))
        found = right(model, now, draws, *rest)
        return found if len(draws) > 40 else replace(found, model_knots=found.model_knots[:3])

    monkeypatch.setattr(chains, "retuned", too_few_at_first)
    fit = fitted(rank="auto")
    assert max(stages) > 40
    assert fit.rank > 3
    assert "error is over" not in str(fit)


@pytest.mark.filterwarnings("ignore::covey.ConvergenceWarning")
def test_low_rank_never_forms_a_square_matrix(monkeypatch):
    monkeypatch.setattr("covey.models.mixture.chains.DRAWS_PER_ESS", 1)
    data = covey.datasets.mixture(6000, 3).data
    tracemalloc.start()
    fit = fitted(data, rank=12, chains=2, ess=10, threads=1)
    shapes = fit.overall_risk().shape, fit.predict().shape, fit.posterior_predict(draws=5).shape
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert shapes == ((11, 6), (6000, 4), (5, 6000))
    assert peak < 0.3 * 8 * 6000**2


def test_a_cohort_is_sampled_through_a_sketch_and_recovers_the_truth():
    cohort = covey.datasets.mixture(8000, 4, seed=3)
    fit = covey.kmr_mixture(
        "outcome ~ age + male", cohort.data, cohort.exposures, rank="auto", ess=100, seed=1
    )
    assert (fit.move, fit.pips().pip.round().tolist()) == ("sketch", [1, 1, 1, 0])
    assert fit.acceptance_rate > 0.7
    people = cohort.data[cohort.exposures][:200]
    found = fit.contrast(people[1:], people.iloc[0])
    assert (np.abs(found["mean"] - (cohort.h[1:200] - cohort.h[0])) < 4 * found["sd"]).mean() > 0.98
