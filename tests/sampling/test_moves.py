"""Every move leaves its target invariant, and the harness sees it when one does not."""

from dataclasses import replace

import numpy as np
import pytest
from covey.models.glm.settling import settle
from invariance import Skewed, worst_departure

import covey
from covey.backends.cpu import CpuLikelihood
from covey.families.base import Outcome
from covey.fixed_effects.newton import ModeSearch
from covey.fixed_effects.scale import Scale
from covey.formula.design import build_design
from covey.models.glm.linear import LinearPosterior
from covey.models.glm.posterior import ScaledPosterior
from covey.runtime.workers import working
from covey.sampling.box import Box
from covey.sampling.location_scale import LocationScale, Student
from covey.sampling.mixture import Mixture
from covey.sampling.moves import hmc, random_walk, scaling
from covey.sampling.moves.direct import Direct
from covey.sampling.moves.independence import Independence
from covey.sampling.moves.jump_and_walk import JumpAndWalk, WithJumps
from covey.sampling.moves.rescale import Funnel, WithRescaling
from covey.sampling.moves.scaling import WithScaling

TARGET = Skewed()
# Deliberately a poor fit, so that the acceptance step has work to do.
SHAPE = LocationScale(np.array([0.2, 1.6, 1.0]), np.diag([0.9, 0.8, 0.7]))
NARROW = LocationScale(SHAPE.centre - 0.3, 0.3 * SHAPE.root)
BROAD = LocationScale(SHAPE.centre + np.array([3, 3, -3]), SHAPE.root)
JUMPS = JumpAndWalk(Mixture.even([NARROW, BROAD]), repeats=2)
# Its uneven levels cover only a part of the target.
FUNNEL = Funnel(
    0,
    np.array([1, 2]),
    np.array([-1.2, -0.3, 0.1, 1.5]),
    np.array([[1.0, 2], [1, 1.5], [1.8, 1.2], [2.4, 1]]),
    np.multiply.outer([0.5, 0.6, 1, 1.3], [[0.6, 0], [0.2, 0.7]]),
    np.array([-2.0, -1, 0, -1]),
)
BOX = Box(SHAPE.centre, SHAPE.centre - 1.5, SHAPE.centre + 2)
MOVES = {
    "random_walk": random_walk.RandomWalk(SHAPE, covit=2),
    "independence": Independence(Student(SHAPE, 8), 1.0),
    "hmc": hmc.Hmc(SHAPE, step=0.6, length=1.5),
    "jump_and_walk": JUMPS,
    "with_jumps": WithJumps(hmc.Hmc(SHAPE, step=0.6, length=1.0), JUMPS),
    "with_rescaling": WithRescaling(random_walk.RandomWalk(NARROW, 1, frozen=True), [FUNNEL]),
    "with_scaling": WithScaling(random_walk.RandomWalk(NARROW, 1, frozen=True), BOX),
    "direct": Direct(TARGET.exact),
}
WIDE = {"particles": 256, "ensembles": 200}


@pytest.mark.parametrize("name", MOVES)
@pytest.mark.parametrize("sizes", [{"ensembles": 500}, WIDE], ids=["small", "wide"])
def test_move_is_invariant(name, sizes):
    assert worst_departure(MOVES[name], TARGET, **sizes) < 4


def test_random_walk_on_its_own_halfs_covariance_is_caught(monkeypatch):
    right = random_walk.walk

    def wrong(target, points, values, root, path, rng):
        return right(target, points, values, (points - points.mean(axis=0))[:3].T, path, rng)

    monkeypatch.setattr(random_walk, "walk", wrong)
    assert worst_departure(MOVES["random_walk"], TARGET, particles=6, iterations=20) > 5


def test_independence_with_the_wrong_proposal_density_is_caught(monkeypatch):
    monkeypatch.setattr(Student, "_log_density", lambda self, z: -0.5 * np.square(z).sum(axis=1))
    assert worst_departure(MOVES["independence"], TARGET, **WIDE) > 5


def test_hmc_with_stale_gradients_is_caught(monkeypatch):
    right = hmc.State
    monkeypatch.setattr(right, "at", lambda target, x: right(x, target.log_density(x), 0 * x))
    assert worst_departure(MOVES["hmc"], TARGET, **WIDE, iterations=1) > 5


def test_a_step_that_ignores_its_parts_share_is_caught(monkeypatch):
    right = Mixture.shares

    class Blind(np.ndarray):
        def __truediv__(self, other):
            return np.ones(self.shape)

    def wrong(self, points):
        log_density, shares = right(self, points)
        return log_density, shares.view(Blind)

    monkeypatch.setattr(Mixture, "shares", wrong)
    assert worst_departure(JUMPS, TARGET, **WIDE, iterations=10) > 5


def test_rescaling_without_its_jacobian_is_caught(monkeypatch):
    right = Funnel.jump

    def wrong(self, points, afresh, rng):
        proposed, ratio = right(self, points, afresh, rng)
        old, new = (np.linalg.det(self._at(both[:, 0])[2]) for both in (points, proposed))
        return proposed, ratio - np.log(new / old)

    monkeypatch.setattr(Funnel, "jump", wrong)
    assert worst_departure(MOVES["with_rescaling"], TARGET, **WIDE) > 5


def test_scaling_without_its_jacobian_is_caught(monkeypatch):
    right = scaling.scaled
    monkeypatch.setattr(scaling, "scaled", lambda *given: (right(*given)[0], 0))
    assert worst_departure(MOVES["with_scaling"], TARGET, **WIDE) > 5


def model_of(family, override, workers):
    rng = np.random.default_rng(1)
    data = {"y": rng.gamma(9, 0.3, 7), "x": rng.normal(size=7)}
    design = build_design("y ~ x", data, workers, reserved=[])
    outcome = Outcome(family, data["y"])
    model, _ = settle(design, outcome, 0.5, 0.3, override, workers)
    return model, CpuLikelihood(model.matrix, model.rows, workers)


@pytest.mark.parametrize("planted", [False, True])
def test_direct_draws_satisfy_steins_identity_for_the_full_density(planted, monkeypatch):
    if planted:
        right = Scale.grid
        monkeypatch.setattr(
            Scale,
            "grid",
            lambda self, *given, **options: right(replace(self, rows=6), *given, **options),
        )
    with working() as workers:
        model, likelihood = model_of(covey.gaussian(), None, workers)
        linear = LinearPosterior.of(model, model.scale)
        posterior = ScaledPosterior(likelihood, linear.laplace(), model.scale)
        points = linear.draw_points(50_000, np.random.default_rng(2))
        gradients = posterior.with_gradient(points)[1]
    zeros = np.hstack([gradients, gradients * points + 1, gradients[:, :2] * points[:, 2:]])
    worst = np.abs(zeros.mean(axis=0) / zeros.std(axis=0)).max() * len(zeros) ** 0.5
    assert (worst > 4) == planted


@pytest.mark.parametrize(
    ("family", "override"),
    [
        (covey.gamma(), {"cv_prior": "uniform_cv", "cv_lower": 0.01, "cv_upper": 0.05}),
        (covey.gamma(), {"cv_prior": "half_cauchy_cv", "cv_upper": 1}),
        (covey.gaussian("log"), {"sigma_prior": "uniform_sigma2", "sigma2_upper": 2}),
        (covey.gaussian("inverse"), None),
    ],
)
def test_gradients_match_differences(family, override):
    points = np.random.default_rng(3).normal(size=(5, 3))
    with working() as workers:
        model, likelihood = model_of(family, override, workers)
        search = ModeSearch(model, likelihood, workers)
        laplace = search.mode(search.starting_point(model.outcome.constant_predictor()))
        posterior = ScaledPosterior(likelihood, laplace, model.scale)
        changes = [
            posterior.log_density(points + step) - posterior.log_density(points - step)
            for step in 1e-5 * np.eye(3)
        ]
        gradients = posterior.with_gradient(points)[1]
    np.testing.assert_allclose(gradients, np.transpose(changes) / 2e-5, rtol=1e-5, atol=1e-6)
