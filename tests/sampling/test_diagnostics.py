"""Covey's quick diagnostics against ArviZ's, and on runs that have not converged."""

import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import signal, stats

from covey.runtime.workers import Workers
from covey.sampling.convergence import Convergence
from covey.sampling.diagnostics import diagnose, groups_of, mean_ess


def autoregressive(correlation, iterations, particles, parameters=2):
    noise = np.random.default_rng(1).normal(size=(iterations, particles, parameters))
    noise[1:] *= np.sqrt(1 - correlation**2)
    return signal.lfilter([1], [1, -correlation], noise, axis=0)


@pytest.mark.parametrize("correlation", [-0.3, 0.0, 0.5, 0.98])
@pytest.mark.parametrize(("iterations", "particles"), [(40, 128), (1000, 4), (50, 34)])
def test_ess_matches_arviz(correlation, iterations, particles):
    path = np.exp(autoregressive(correlation, iterations, particles))
    path[1::3] = path[:-1:3]  # Rejected proposals make ties.
    found, by_chain = diagnose(path, Workers()), path.transpose(2, 1, 0)
    tail = array_stats.ess(by_chain, method="tail", prob=(0.05, 0.95))
    np.testing.assert_allclose(found.ess, array_stats.ess(by_chain, method="bulk"), rtol=1e-3)
    np.testing.assert_allclose(found.tail_ess, tail, rtol=1e-2)
    np.testing.assert_allclose(mean_ess(path), array_stats.ess(by_chain, method="mean"), rtol=1e-3)


@pytest.mark.parametrize("correlation", [0.0, 0.2, 0.5, 0.8])
@pytest.mark.parametrize(("iterations", "particles"), [(40, 128), (1000, 4)])
def test_the_unbiased_ess_gives_the_error_of_a_mean(correlation, iterations, particles):
    path, lags = autoregressive(correlation, iterations, particles, 200), np.arange(iterations)
    variance = np.mean(correlation ** np.abs(lags - lags[:, None])) / particles
    assert 0.98 < np.sqrt(np.mean(1 / mean_ess(path, unbiased=True)) / variance) < 1.06


def test_nested_r_hat_matches_arviz():
    path = autoregressive(0.9, 50, 128, 1) + 0.02 * groups_of(128)[:, None]
    ranks = stats.rankdata(path).reshape(50, 128)
    scores = stats.norm.ppf((ranks - 3 / 8) / (ranks.size + 1 / 4)).T
    wanted = array_stats.rhat_nested(scores, groups_of(128), method="identity")
    assert diagnose(path, Workers()).r_hat[0] == pytest.approx(wanted, abs=1e-4)


def verdict_on(path):
    return Convergence(diagnose(path, Workers()), 4000).verdict(["a", "b"])


def test_a_stationary_run_of_short_particles_passes():
    assert verdict_on(autoregressive(0.8, 60, 1024)).startswith("Converged")


def test_a_shared_drift_is_seen_though_ess_and_r_hat_pass():
    path = autoregressive(0.3, 40, 1024)
    path[:, :, 1] += np.linspace(0.25, 0, 40)[:, None]
    assert verdict_on(path) == "Not converged: b was still drifting."


@pytest.mark.parametrize(("shift", "stretch"), [(1, 1), (0, 2.5)])
def test_a_group_that_kept_its_own_place_or_width_is_seen(shift, stretch):
    path = autoregressive(0.0, 100, 128)
    path[:, :8, 0] = path[:, :8, 0] * stretch + shift
    assert "a has an R-hat of" in verdict_on(path)
