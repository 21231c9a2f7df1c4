"""Every move leaves its target invariant, and the harness sees it when one does not."""

import numpy as np
import pytest
from invariance import Skewed, worst_departure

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
