"""When a run stops, what it keeps, and when it warns."""

import pytest
from simulated import patients

import covey
from covey.sampling import pilot, run, settings


@pytest.fixture(scope="module")
def data():
    return patients()


@pytest.mark.parametrize("ess", [100, 4000, 30_000])
def test_a_run_stops_soon_after_its_target(data, ess):
    summary = covey.glm_cmcmc("ill ~ x + g", data, "binomial", ess=ess, seed=1).summary()
    assert ess <= summary["ess"].min() < 1.6 * max(ess, 2000)
    assert summary["r_hat"].max() < 1.01


@pytest.mark.parametrize("judged_values", [10**7, 128 * 2 * 70])
def test_saved_iterations_keeps_the_last(data, judged_values, monkeypatch):
    monkeypatch.setattr(settings, "_JUDGED_VALUES", judged_values)
    options = {"family": "binomial", "it": 100, "move": "hmc", "seed": 1}
    whole = covey.glm_cmcmc("ill ~ x", data, **options)
    last = covey.glm_cmcmc("ill ~ x", data, saved_iterations=3, **options)
    assert last.draws.equals(whole.draws.query("iter > 97").reset_index(drop=True))
    assert "last 3 iterations" in str(last)


@pytest.mark.parametrize("move", ["independence", "hmc", "random_walk"])
@pytest.mark.parametrize(("k", "it"), [(2, 1), (6, 40)])
def test_too_short_a_run_warns_at_the_users_line(data, move, k, it):
    with pytest.warns(covey.ConvergenceWarning, match="Not converged.*Raise `it`") as caught:
        fit = covey.glm_cmcmc("ill ~ x", data, "binomial", k=k, it=it, move=move, seed=1)
    assert caught[0].filename == __file__
    assert len(fit.draws) == k * it
    assert "Not converged" in str(fit)


def test_a_run_stops_and_warns_at_its_cap(data, monkeypatch):
    monkeypatch.setattr(run, "LEAST_DRAWS_PER_ESS", 2)
    monkeypatch.setattr(run, "DRAWS_PER_ESS_AND_DIMENSION", 1)
    with pytest.warns(covey.ConvergenceWarning, match="bulk ESS of.*cap on effort"):
        fit = covey.glm_cmcmc("ill ~ x", data, "binomial", move="random_walk", seed=1)
    assert len(fit.draws) <= 8000


def test_a_sticky_independence_move_hands_over_to_hmc(monkeypatch):
    separated = {"y": [0, 0, 0, 1, 1, 1], "x": [1, 2, 3, 4, 5, 6]}
    monkeypatch.setattr(pilot.Pilot, "is_promising", lambda *_: True)
    # With its skew taken out, this posterior would not make the move stick.
    monkeypatch.setattr("covey.models.glm.planning.unskewed", lambda posterior, *_: posterior)
    monkeypatch.setattr("covey.models.glm.planning.unless_a_wedge", lambda posterior: posterior)
    assert covey.glm_cmcmc("y ~ x", separated, "binomial", seed=1).move == "hmc"
