"""The coordinates for one wide factor: the posterior is the same in them."""

import numpy as np
import pytest
from invariance import worst_departure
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
from truth import log_likelihood

import covey
from covey.models.glm.levels import LevelPosterior

pytestmark = pytest.mark.filterwarnings("ignore::covey.PriorWarning")
FAMILIES = [covey.poisson(), *map(covey.binomial, ("logit", "probit", "cloglog"))]
EVENTS = [5000, *(2 + np.arange(109) % 20)]
WIDTH = 111
PRIORS = {
    "default": {},
    "diagonal": {"prior_var": 2.0, "prior_mean": 0.1},
    "dense": {"prior_var": 4 * 0.1 ** np.abs(np.subtract.outer(*[np.arange(WIDTH)] * 2))},
}


def wide_table(family):
    return with_rare_levels(family, 4000, 3 + np.arange(WIDTH - 3) % 30)


def by_levels(*table, **options):
    found = planned(*table, **options)
    assert isinstance(found.posterior, LevelPosterior)
    return found


def test_the_move_is_invariant_but_not_without_the_jacobian(monkeypatch):
    target = LevelRates(EVENTS)
    assert isinstance(target.posterior, LevelPosterior)
    assert target.fit.move == "independence"
    assert target.worst_error(target.fit) < 4.5  # The largest of 220, each with 127 degrees.
    assert worst_departure(target.move, target, ensembles=500) < 4
    without_jacobians(monkeypatch)
    assert worst_departure(target.move, target, ensembles=500) > 6


@pytest.mark.parametrize("prior", PRIORS)
@pytest.mark.parametrize("family", FAMILIES, ids=str)
def test_the_density_its_gradient_and_the_inverse(family, prior):
    formula, data, _ = wide_table(family)
    _, model, posterior, _ = by_levels(formula, data, family, ess=1000, **PRIORS[prior])
    points = np.random.default_rng(1).normal(size=(6, WIDTH))
    points[0, :2] = -4.5, 4.2
    assert_gradient_matches(posterior, points)
    coefficients, steps = posterior.parameters(points), 1e-5 * np.eye(WIDTH)
    np.testing.assert_allclose(posterior.points_of(coefficients), points, atol=1e-8)

    levels = np.eye(WIDTH - 1)[data.g.str[1:].astype(int), 1:]
    eta = coefficients @ np.column_stack([np.ones(len(data)), data.x, levels]).T + data.o.to_numpy()
    wanted = log_likelihood(family, eta, data.y.to_numpy()).sum(axis=1)
    changes = [posterior.parameters(at + steps) - posterior.parameters(at - steps) for at in points]
    wanted += model.prior.log_density(coefficients) + np.linalg.slogdet(changes)[1]
    assert np.ptp(posterior.log_density(points) - wanted) < 1e-4


@pytest.mark.parametrize("origin", [1e4, 1e8])
def test_the_density_keeps_its_digits_beside_a_column_far_from_zero(origin):
    formula, data, family = wide_table(covey.poisson())
    _, model, posterior, _ = by_levels(formula, data.assign(x=data.x + origin), family, ess=1000)
    points = np.random.default_rng(1).normal(size=(50, WIDTH))
    # The last coordinates are not warped, so the Jacobian is the same at all of these.
    points[:, :-2] = points[0, :-2]
    coefficients, _, rest = posterior.parts(points)
    assert np.ptp(rest - model.prior.log_density(coefficients)) < 1e-5


def test_a_saved_fit_goes_on_exactly(tmp_path):
    target = LevelRates(EVENTS)
    assert isinstance(target.posterior, LevelPosterior)
    target.fit.save(tmp_path / "fit.covey")
    assert target.worst_error(covey.load(tmp_path / "fit.covey").extend(20_000)) < 4.5


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES[:2], ids=str)
def test_rare_levels_agree_with_plain_hmc(family):
    table = wide_table(family)
    fit = by_levels(*table, ess=100_000).fit
    means, sds = disagreement(fit, by_plain_hmc(*table, ess=100_000))
    assert means < 4
    assert sds < 0.02


@pytest.mark.slow
def test_the_mcse_is_honest():
    target = LevelRates(EVENTS)
    means = assert_honest_mcse(
        lambda **options: by_levels(*target.table, prior_var=1e8, **options).fit
    )
    target.assert_unbiased(means)
