"""Posteriors whose rows take extras: their density, gradient and draws, against SciPy's."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from joint_tables import case_of, small_table, with_half_the_jacobian
from kinds import WITH_EXTRAS
from planned import assert_gradient_matches, planned
from scipy import stats
from truth import MEANS, assert_matches, coordinates, worst_error

import covey
from covey.fixed_effects.cuts import CutPrior
from covey.models.glm.joint import JointPosterior

pytestmark = pytest.mark.filterwarnings("ignore::covey.PriorWarning")
ORDINAL = [family for family in WITH_EXTRAS if family.has_cuts]
UNEVEN = 0.7, 6, 2.5


@pytest.mark.parametrize(
    ("family", "concentrations"),
    [
        *((family, (1, 1, 1)) for family in WITH_EXTRAS),
        *((f, own) for f in ORDINAL for own in [UNEVEN, (3, 0.5), (2, 1, 0.4, 5, 1, 3)]),
    ],
    ids=str,
)
def test_the_density_its_gradient_and_the_inverse_of_the_parameters(family, concentrations):
    cuts = np.linspace(-0.5, 1.5, len(concentrations) - 1) if family.has_cuts else None
    data = small_table(family, 30, cuts)
    case = case_of(family, data, ["x"], concentrations=concentrations)
    found = planned(*case.table, **case.options, move="hmc", ess=200)
    posterior = getattr(found.posterior, "_inner", found.posterior)
    assert isinstance(posterior, JointPosterior)
    points = np.random.default_rng(1).normal(0, 1.2, (25, posterior.dimension))
    assert_gradient_matches(posterior, points)
    np.testing.assert_allclose(posterior.points_of(posterior.parameters(points)), points, atol=1e-8)

    def placed(at):
        return coordinates(pd.DataFrame(posterior.parameters(at), None, names), family)

    names, steps = found.fit.draws.columns[2:], 1e-5 * np.eye(posterior.dimension)
    volumes = [np.linalg.slogdet(placed(at + steps) - placed(at - steps))[1] for at in points]
    gaps = posterior.log_density(points) - case.truth.log_density(placed(points))
    assert np.ptp(gaps - volumes) < 1e-4


def fit_and_truth(case, ess=4000, **options):
    fit = covey.glm_cmcmc(*case.table, **case.options, ess=ess, seed=1, **options)
    return fit, case.quadrature(), ess


@pytest.mark.parametrize("family", WITH_EXTRAS, ids=str)
def test_draws_match_quadrature_but_not_with_half_a_jacobian(family, monkeypatch):
    case = case_of(family, small_table(family, 12).drop(columns="w"), ["x"])
    fit, *truth = fit_and_truth(case, 10_000)
    assert_matches(fit, *truth)
    with_half_the_jacobian(monkeypatch)
    assert worst_error(covey.glm_cmcmc(*case.table, **case.options, seed=1), *truth) > 8


def with_a_rare_level(data, level):
    """It is left with one row, and the next level takes its others."""
    rare = data.index[data.y == level][1:]
    return data.assign(y=data.y.mask(data.index.isin(rare), (level + 1) % 3))


ORDINAL_CASES = {
    "two levels": (lambda data: data.assign(y=data.y // 2)[["x", "y"]], (1, 1)),
    "two levels, uneven prior": (lambda data: data.assign(y=data.y // 2), (8, 0.6)),
    "uneven prior": (lambda data: data, UNEVEN),
    "a rare middle level": (lambda data: with_a_rare_level(data, 1).drop(columns="w"), (1, 1, 1)),
    "a rare lowest level": (lambda data: with_a_rare_level(data, 0), (0.5, 0.5, 0.5)),
    "separated": (lambda data: data.assign(y=np.digitize(data.x, [0.6, 1.4])), (1, 1, 1)),
}


@pytest.mark.parametrize("family", ORDINAL, ids=str)
@pytest.mark.parametrize("name", ORDINAL_CASES)
@pytest.mark.parametrize(
    "move", ["auto", *(pytest.param(own, marks=pytest.mark.slow) for own in ("hmc", "random_walk"))]
)
def test_awkward_ordinal_posteriors(family, name, move):
    change, concentrations = ORDINAL_CASES[name]
    case = case_of(family, change(small_table(family, 20)), ["x"], concentrations=concentrations)
    assert_matches(*fit_and_truth(case, move=move))


@pytest.mark.parametrize("family", ORDINAL, ids=str)
def test_with_no_predictors_the_levels_probabilities_are_dirichlet(family):
    counts = np.array([3, 1, 9])
    data, prior = {"y": np.repeat([0, 1, 2], counts)}, {"cut": covey.priors.dirichlet(UNEVEN)}
    cuts = covey.glm_cmcmc("y ~ 1", data, family, prior=prior, seed=1).draws.iloc[:, 2:]
    exact = stats.dirichlet(counts + UNEVEN)
    shares = np.diff(MEANS[family.link](cuts.to_numpy()), prepend=0, append=1)
    assert (np.abs(shares.mean(axis=0) - exact.mean()) < 4 * np.sqrt(exact.var() / 4000)).all()
    np.testing.assert_allclose(shares.var(axis=0), exact.var(), rtol=0.1)


@pytest.mark.parametrize("field", ["level_row", "offset"])
def test_a_dirichlet_at_the_unweighted_means_would_be_caught(field, monkeypatch):
    family, right = covey.ordinal("probit"), CutPrior.of
    data = small_table(family, 20)
    means = {"level_row": np.array([1, data.x.mean()]), "offset": data.o.mean()}
    case = case_of(family, data, ["x"], concentrations=(30, 30, 30))
    assert_matches(*fit_and_truth(case))
    wrong = {field: means[field]}
    monkeypatch.setattr(CutPrior, "of", lambda *given: replace(right(*given), **wrong))
    assert worst_error(*fit_and_truth(case)) > 8


SMALL = {
    "shares at both ends": ("beta", [1e-30, 1e-4, 0.5, 1 - 1e-9, 0.999]),
    "underdispersed trials": ("beta_binomial", [3, 3, 3, 2, 3, 4, 3, 3]),
    "all or none": ("beta_binomial", [0, 6, 6, 0, 0, 0, 6]),
    "no successes": ("beta_binomial", [0] * 6),
    "one far outlier": ("student_t", [0.1, -0.4, 0.8, 0.3, -1.1, 0.5, 0.0, -0.2, 60.0]),
    "three rows": ("student_t", [0.2, 1.0, 1.3]),
}


@pytest.mark.parametrize("name", SMALL)
def test_other_awkward_posteriors(name):
    family, y = SMALL[name]
    assert_matches(*fit_and_truth(case_of(getattr(covey, family)(), pd.DataFrame({"y": y}))))


def test_shares_that_hardly_vary():
    """Their posterior is a funnel, which needs a grid."""
    case = case_of(covey.beta(), pd.DataFrame({"y": [0.3, 0.3001, 0.2999, 0.30005]}))
    edges = np.log(3 / 7) + 1e-5 * np.sinh(np.linspace(-13, 13, 600)), np.linspace(-12, 1, 200)
    fit = covey.glm_cmcmc(*case.table, **case.options, seed=1)
    assert_matches(fit, case.truth.on_grid(*edges))
