"""Fits that show which coordinates and move they used, and a GLM whose posterior is known."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pytest
from kinds import left_side
from scipy import special
from truth import simulate

import covey
from covey.compiled.simd import WIDTH
from covey.models.glm import planning, sampler
from covey.runtime.workers import Workers
from covey.sampling.warp import Warp


class Planned(NamedTuple):
    fit: Any
    model: Any
    posterior: Any
    move: Any


def planned(*arguments, **options):
    found = []

    def plan(model, *given):
        posterior, start = planning.plan(model, *given)
        found.extend([model, posterior, start.move])
        return posterior, start

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sampler, "plan", plan)
        # So that the posterior can still be evaluated. One thread leaves nothing to close.
        patch.setattr(Workers, "close", lambda _: None)
        return Planned(
            covey.glm_cmcmc(*arguments, **{"seed": 1, "threads": 1, "progress": False, **options}),
            *found,
        )


def by_plain_hmc(*arguments, **options):
    """Full passes in the mode's own coordinates. Left alone, move="hmc" would take the warp too."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(planning, "unskewed", lambda posterior, *_: posterior)
        patch.setattr(planning, "unless_a_wedge", lambda posterior: posterior)
        found = planned(*arguments, **{"seed": 2, **options, "move": "hmc"})
    assert found.fit.move == "hmc"
    assert type(found.posterior).__name__ in ("Posterior", "ScaledPosterior", "JointPosterior")
    return found.fit


def without_jacobians(monkeypatch):
    """A planted bug: every warp still maps its points, but claims a slope of 1."""
    right = Warp.__call__

    def wrong(*given):
        points, slopes, _ = right(*given)
        return points, np.ones_like(slopes), np.zeros_like(slopes)

    monkeypatch.setattr(Warp, "__call__", wrong)


def disagreement(fit, other):
    """The largest gap between two fits' means in standard errors, and between their sds."""
    ours, theirs = fit.summary(), other.summary()
    gaps = (ours["mean"] - theirs["mean"]) / np.hypot(ours.mcse, theirs.mcse)
    means, sds = gaps.abs().max(), (ours["sd"] / theirs["sd"] - 1).abs().max()
    print(f"Means within {means:.2f} standard errors, and sds within {sds:.2%}")
    return means, sds


def with_rare_levels(family, rows=2000, sizes=(4, 8, 15, 40)):
    """A formula, a table and the family. Two common levels have the rows that these leave."""
    rng = np.random.default_rng(5)
    levels = rng.integers(0, 2, rows)
    levels[: sum(sizes)] = 2 + np.repeat(np.arange(len(sizes)), sizes)
    data = pd.DataFrame({"x": rng.normal(size=rows), "o": rng.normal(0, 0.2, rows)})
    data["g"] = [f"g{level:03}" for level in levels]
    eta = -1.2 + 0.3 * data.x + data.o + rng.normal(0, 0.3, levels.max() + 1)[levels]
    left, trials = left_side(family)
    data["y"] = simulate(family, eta, rng, 0.9, trials, [0, 0.5, 1.3] if family.has_cuts else None)
    return f"{left} ~ x + g + offset(o)", data, family


def assert_honest_mcse(fit_with, seeds=200):
    """Each ratio of spread to `mcse` has a standard error of 5%."""
    particles, errors = [], []
    for seed in range(seeds):
        fit = fit_with(seed=seed)
        particles.append(fit.draws.drop(columns="iter").groupby("particle").mean().to_numpy())
        errors.append(fit.summary().mcse)
    means, gaps = np.mean(particles, axis=1), particles - np.mean(particles, axis=(0, 1))
    ratios = means.std(axis=0, ddof=1) / np.sqrt(np.square(errors).mean(axis=0))
    blocks = gaps.reshape(-1, WIDTH, len(ratios)).mean(axis=1)
    ties = (WIDTH * blocks.var(axis=0) / gaps.var(axis=(0, 1))).mean()
    print(f"Spread over mcse: {ratios.min():.3f} to {ratios.max():.3f}, mean {ratios.mean():.3f}")
    print(f"A block's mean has {ties:.3f} times the variance of independent particles'")
    assert np.abs(ratios - 1).max() < 0.2
    assert abs(ratios.mean() - 1) < 0.05 + 0.1 / len(ratios) ** 0.5
    assert ties < 1.15
    return means


def assert_gradient_matches(posterior, points):
    changes = [
        posterior.log_density(points + step) - posterior.log_density(points - step)
        for step in 1e-5 * np.eye(posterior.dimension)
    ]
    values, gradients = posterior.with_gradient(points)
    np.testing.assert_allclose(values, posterior.log_density(points), rtol=1e-10, atol=1e-8)
    np.testing.assert_allclose(gradients, np.transpose(changes) / 2e-5, rtol=1e-4, atol=1e-4)


class LevelRates:
    """Poisson counts by level under a flat prior, so that each level's rate is a Gamma variable.

    It is a target for the harness. With `rows` for each level, none of them can be merged.
    """

    def __init__(self, events, rows=1, **options):
        self.events, rng = np.asarray(events), np.random.default_rng(1)
        levels = np.repeat(np.arange(len(events)), rows)
        y = np.concatenate([rng.multinomial(count, np.full(rows, 1 / rows)) for count in events])
        self.data = pd.DataFrame({"y": y, "o": rng.normal(0, 0.3, len(y))})
        self.exposures = np.bincount(levels, np.exp(self.data.o))
        self.data["g"], terms = [f"g{level:03}" for level in levels], "g"
        if rows > 1:
            columns = np.eye(len(events))[levels] + 1e-9 * rng.random((len(y), 1))
            columns[:, 0] = 1 + 1e-9 * rng.random(len(y))
            names = [f"x{level}" for level in range(len(events))]
            self.data[names], terms = columns, " + ".join(["0", *names])
        self.table = f"y ~ {terms} + offset(o)", self.data, "poisson"
        found = planned(*self.table, prior_var=1e8, **options)
        self.fit, self.posterior, self.move = found.fit, found.posterior, found.move

    def __getattr__(self, name):
        return getattr(self.posterior, name)

    def exact(self, count, rng):
        logs = np.log(rng.gamma(self.events, size=(count, len(self.events))) / self.exposures)
        logs[:, 1:] -= logs[:, :1]
        return self.posterior.points_of(logs)

    def zero_mean_statistics(self, points):
        return self.statistics_of(self.posterior.parameters(points))

    def statistics_of(self, coefficients):
        logs = coefficients + np.log(self.exposures) - special.digamma(self.events)
        logs[:, 1:] += coefficients[:, :1]
        return np.hstack([logs, logs**2 - special.polygamma(1, self.events)])

    def worst_error(self, fit):
        """Of a fit's draws, in standard errors from the spread between its particles."""
        draws = fit.draws
        statistics = pd.DataFrame(self.statistics_of(draws.iloc[:, 2:].to_numpy()))
        means = statistics.groupby(draws.particle.to_numpy()).mean()
        return (means.mean() / means.sem()).abs().max()

    def assert_unbiased(self, means):
        """Of the posterior means from many seeds."""
        gaps = self.statistics_of(means)[:, : len(self.events)]
        worst = np.abs(gaps.mean(axis=0) / gaps.std(axis=0, ddof=1)).max() * len(gaps) ** 0.5
        print(f"Their average is within {worst:.2f} standard errors of the truth")
        assert worst < 4
