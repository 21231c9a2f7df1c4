"""One wide factor, in a family with parameters of its own: the posterior is the same."""

import numpy as np
import pandas as pd
import pytest
from planned import assert_gradient_matches, planned
from scipy import special, stats

from covey.models.glm.joint_levels import JointLevelPosterior
from covey.priors import student_t

LEVELS = 110
# By family, a row's distribution.
TWINS = {
    "negative_binomial": lambda eta, theta: stats.nbinom(theta, theta / (theta + np.exp(eta))),
    "gamma": lambda eta, alpha: stats.gamma(alpha, scale=np.exp(eta) / alpha),
    "beta": lambda eta, kappa: stats.beta(kappa * special.expit(eta), kappa * special.expit(-eta)),
}


def table(family):
    rng = np.random.default_rng(1)
    g, x = np.arange(6000) % LEVELS, rng.normal(size=6000)
    eta = 0.5 + 0.3 * x + rng.normal(0, 0.4, LEVELS)[g]
    others = {
        "student_t": lambda: eta + rng.standard_t(5, 6000),
        "ordinal": lambda: np.digitize(eta + rng.logistic(size=6000), [-1, 0.5, 2]),
    }
    y = others[family]() if family in others else TWINS[family](eta, 4).rvs(random_state=rng)
    return pd.DataFrame({"y": y, "x": x, "g": [f"g{level:03d}" for level in g]})


def by_levels(family, **options):
    found = planned("y ~ x + g", table(family), family, **options)
    assert isinstance(found.posterior, JointLevelPosterior)
    return found


@pytest.mark.parametrize("prior", [None, student_t(4, 0, 5)], ids=str)
@pytest.mark.parametrize("family", [*TWINS, "student_t", "ordinal"])
def test_the_density_its_gradient_and_the_inverse(family, prior):
    _, model, posterior, _ = by_levels(family, prior=prior, ess=1000)
    points = 2 * np.random.default_rng(1).normal(size=(6, posterior.dimension))
    assert_gradient_matches(posterior, points)
    parameters, steps = posterior.parameters(points), 1e-4 * np.eye(posterior.dimension)
    np.testing.assert_allclose(posterior.points_of(parameters), points, atol=1e-8)
    if family in TWINS:
        data, (coefficients, own) = table(family), np.split(parameters, [-1], axis=1)
        levels = np.eye(LEVELS)[data.g.str[1:].astype(int), 1:]
        rows = TWINS[family](
            coefficients @ np.column_stack([data.x * 0 + 1, data.x, levels]).T, own
        )
        wanted = (rows.logpmf if hasattr(rows.dist, "pmf") else rows.logpdf)(data.y).sum(axis=1)
        wanted += (
            model.prior.exact_log_density(coefficients) - (own**-0.5 + 1.5 * np.log(own))[:, 0]
        )
        changes = [
            posterior.parameters(at + steps) - posterior.parameters(at - steps) for at in points
        ]
        assert np.ptp(posterior.log_density(points) - wanted - np.linalg.slogdet(changes)[1]) < 1e-3


@pytest.mark.parametrize("family", ["student_t", "ordinal"])
def test_the_draws_are_those_of_the_general_coordinates(family):
    ours = by_levels(family, ess=2000).fit.summary()
    theirs = planned("y ~ x + g", table(family), family, move="hmc", ess=2000).fit.summary()
    assert (np.abs(ours["mean"] - theirs["mean"]) < 4.5 * np.hypot(ours.mcse, theirs.mcse)).all()
    np.testing.assert_allclose(ours["sd"], theirs["sd"], rtol=0.12)
