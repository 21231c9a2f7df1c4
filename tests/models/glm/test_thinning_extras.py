"""The thinning move where rows take extras, which are expanded together with eta."""

import numpy as np
import pandas as pd
import pytest
from closed_forms import unnormalised
from invariance import worst_departure
from joint_tables import case_of, small_table
from kinds import WITH_EXTRAS
from planned import assert_gradient_matches, assert_honest_mcse, by_plain_hmc, disagreement, planned
from thinning_rigs import Zeros, keeping_every_visit, no_rows, with_inner, with_radius
from truth import coordinates, simulate

import covey
from covey.models.glm import expansion, planning, thinning
from covey.runtime.workers import Workers
from covey.sampling import pilot

FAMILIES = [family for family in WITH_EXTRAS if family.may_thin]
# The rows, and the families' own parameters.
SKEWED = {
    covey.negative_binomial(): (100, [0.5]),
    covey.student_t(): (100, [0.4, 1.5]),
    covey.beta(): (25, [3.0]),
    covey.ordinal(): (16, [-1.5, 2.5]),
    covey.ordinal("probit"): (25, [-0.3, 0.9]),
}
every_family = pytest.mark.parametrize("family", FAMILIES, ids=str)


@pytest.fixture
def all_rows_light(monkeypatch):
    monkeypatch.setattr(thinning, "_MOST_VISITS_OF_A_ROW", np.inf)
    monkeypatch.setattr(thinning, "_QUIET", (0.0, 0.0))


def table_of(family, rows, repeated=False):
    """With a factor that is held as codes, and weights. If `repeated`, rows merge."""
    rng = np.random.default_rng(4)
    data = pd.DataFrame({"x": rng.standard_t(6, rows), "o": rng.normal(0, 0.3, rows)})
    data["g"] = [f"g{level:02}" for level in rng.integers(0, 14, rows)]
    data["y"] = simulate(family, 0.3 + 0.4 * data.x + data.o, rng, 0.6)
    data = data.iloc[np.arange(rows) // (1 + 2 * repeated)].assign(w=rng.integers(1, 4, rows))
    return "y ~ x + g + offset(o)", data, family


class Known:
    """A thinned posterior as a target for the harness, with draws and moments from quadrature.

    It has so few rows that the quadratic is wrong. The last statistic is the sum of their
    remainders, which a wrong correction moves the most.
    """

    def __init__(self, family, ess=100):
        data = small_table(family, *SKEWED[family])
        case = case_of(family, data.assign(w=1 + (data.w > 1)))
        self.family, (points, self.weights) = family, case.quadrature()
        self.fit, _, self.posterior, self.move = planned(
            *case.table, **case.options, move="thinning", ess=ess
        )
        assert (self.fit.move, len(self.move.thinned._rates.heavy)) == ("thinning", 0)
        is_used = self.weights > 1e-12
        coefficients, values, _ = case.truth.unpacked(points[is_used])
        self.pool = self.posterior.points_of(np.hstack([coefficients, *values]))
        self.weights, self.centre = self.weights[is_used], self.weights @ points
        self.means = self.weights @ self._statistics(self.pool)

    def __getattr__(self, name):
        return getattr(self.posterior, name)

    def exact(self, count, rng):
        return self.pool[rng.choice(len(self.pool), count, p=self.weights / self.weights.sum())]

    def zero_mean_statistics(self, points):
        return self._statistics(points) - self.means

    def worst_error(self):
        """Of the fit's draws, in standard errors from the spread between its particles."""
        draws = self.fit.draws
        found = self.zero_mean_statistics(self.points_of(draws.iloc[:, 2:].to_numpy()))
        means = pd.DataFrame(found).groupby(draws.particle.to_numpy()).mean()
        return (means.mean() / means.sem()).abs().max()

    def _statistics(self, points):
        parameters = pd.DataFrame(self.parameters(points), columns=self.fit.draws.columns[2:])
        gaps, z = coordinates(parameters, self.family) - self.centre, self.parts(points)[0]
        thinned = self.move.thinned
        remainders = self.likelihood.values(z) - thinned._surrogate.values(z)
        return np.column_stack([gaps, gaps**2, remainders * thinned._rates.region.holds(z)])


@every_family
@pytest.mark.parametrize(
    "inner",
    [
        "independence",
        *(pytest.param(own, marks=pytest.mark.slow) for own in ("hmc", "random_walk")),
    ],
)
def test_the_move_is_invariant_but_not_if_rows_ignore_the_particle(
    family, inner, all_rows_light, monkeypatch
):
    with_inner(inner, monkeypatch)
    if inner == "independence":
        monkeypatch.setattr(pilot.Pilot, "is_promising", lambda *_: True)
    with_radius(2.2, monkeypatch, share=0.5)
    target = Known(family)
    move, rates = target.move, target.move.thinned._rates
    assert move.inner.name == inner
    inside = rates.region.holds(target.parts(target.exact(1000, np.random.default_rng(1)))[0])
    assert 0.5 < inside.mean() < 0.99
    sizes = {"particles": 72, "ensembles": 400, "iterations": 12 if inner == "random_walk" else 4}
    assert worst_departure(move, target, **sizes) < 4
    keeping_every_visit(monkeypatch)
    assert worst_departure(move, target, **sizes) > 6


@every_family
def test_exact_where_the_quadratic_is_wrong_but_not_without_its_rows(
    family, all_rows_light, monkeypatch
):
    with_radius(2.2, monkeypatch, share=0.5)
    assert Known(family, ess=20_000).worst_error() < 4
    monkeypatch.setattr(thinning.Rates, "visited", no_rows)
    assert Known(family, ess=20_000).worst_error() > 6


@every_family
def test_a_broken_bound_raises(family, all_rows_light, monkeypatch):
    right, table = type(family).joint_derivative_bound, table_of(family, 300)
    monkeypatch.setattr(type(family), "joint_derivative_bound", lambda *given: right(*given) / 1e4)
    monkeypatch.setattr(expansion, "_LEAST_SHIFT", np.inf)
    monkeypatch.setattr(thinning.Rates, "visited", lambda *_: np.arange(300))
    with pytest.raises(RuntimeError, match="broke its bound"):
        covey.glm_cmcmc("y ~ x", *table[1:], move="thinning", seed=1)


@every_family
@pytest.mark.parametrize("repeated", [False, True])
def test_remainders_are_within_their_rates_and_make_up_the_likelihood(
    family, repeated, all_rows_light, monkeypatch
):
    seen, rng = [], np.random.default_rng(1)
    monkeypatch.setattr(
        planning, "thinning_start", lambda start, own, *_: seen.append(own) or start
    )
    table = table_of(family, 3000, repeated)
    _, model, posterior, _ = planned(*table, weights="w", move="thinning", ess=100)
    found, rates, outcome = seen[0]._expansion, seen[0]._rates, model.outcome
    assert (len(model.matrix) < 3000, model.matrix.is_dense) == (repeated, False)
    laplace, rows, width = found.laplace, np.arange(len(model.matrix)), model.matrix.width
    (slopes, curvatures), places = found.joint, outcome.packed().extra_places

    def remainders(change, arguments):
        shifts = arguments - laplace.extras
        steps = np.column_stack([change, *(shifts[own] + 0 * change for own in places)])
        before, after = (
            unnormalised(outcome, np.array([eta, *(extras[own] + 0 * eta for own in places)]))[0]
            for eta, extras in [(found.eta, laplace.extras), (found.eta + change, arguments)]
        )
        quadratic = np.einsum(
            "ij,ij->i", steps, slopes - np.einsum("ijk,ik->ij", curvatures, steps) / 2
        )
        return outcome.weighted(after - before - quadratic) - found.tilts * change

    changes = np.linspace(-1, 1, 5)[:, None] * rates.region.radius * found.norms
    edges = laplace.extras + rates.region.reaches * rng.choice([-1, 1], (12, len(laplace.extras)))
    worst = np.abs([remainders(change, edge) for change in changes for edge in edges]).max(axis=0)
    assert (worst <= rates.at(rows) + 1e-11).all()
    # A t's bound adds the sizes of terms in nu that mostly cancel.
    assert (worst / rates.at(rows)).max() > (0.02 if family.resists_outliers else 0.1)

    points = 0.7 * rng.normal(size=(3, 19, posterior.dimension))
    is_heavy = rng.random(len(rows)) < 0.2
    z, _, rest = posterior.parts(points.reshape(57, -1))
    assert rates.region.holds(z).all()
    each = np.array(
        [remainders(model.matrix.times(laplace.basis @ at[:width]), at[width:]) for at in z]
    )
    surrogate = expansion.surrogate_of(found, rows[is_heavy], None, rates.region.reaches, Workers())
    whole = surrogate.values(z) + each[:, ~is_heavy].sum(axis=1)
    np.testing.assert_allclose(whole, posterior.likelihood.values(z), rtol=0, atol=1e-7)

    # The compiled loop, made to keep each of some rows once.
    visited = rows[::3]
    monkeypatch.setattr(thinning.Rates, "visited", lambda *_: visited)
    wanted = np.log1p(each[:, visited] / rates.at(visited)).sum(axis=1) + rest
    wanted += expansion.surrogate_of(
        found, rates.heavy, None, rates.region.reaches, Workers()
    ).values(z)
    np.testing.assert_allclose(seen[0].log_densities(points, Zeros()).ravel(), wanted, 1e-9)


@every_family
def test_the_approximations_gradient_within_and_beyond_the_region(family):
    thinned = planned(*table_of(family, 1500), move="thinning", ess=100).move.thinned
    points = np.random.default_rng(1).normal(size=(30, thinned.approximation.dimension))
    points[15:] *= 2.2
    assert 0 < thinned._rates.region.holds(thinned.approximation.parts(points)[0], 1.2).mean() < 1
    assert_gradient_matches(thinned.approximation, points)


@every_family
@pytest.mark.parametrize(
    ("weights", "ess", "tolerance"),
    [
        ("w", 3000, 0.08),
        *(pytest.param(own, 40_000, 0.03, marks=pytest.mark.slow) for own in ("w", None)),
    ],
)
def test_draws_agree_with_plain_hmc(family, weights, ess, tolerance):
    table = table_of(family, 12_000 if family.resists_outliers or ess > 3000 else 2500)
    found = planned(*table, weights=weights, move="thinning", ess=ess)
    assert found.fit.move == "thinning"
    assert found.move.thinned._rates.visits > 5
    means, sds = disagreement(found.fit, by_plain_hmc(*table, weights=weights, ess=ess))
    assert means < 4
    assert sds < tolerance


@every_family
def test_many_rows_are_thinned_unasked_and_a_saved_fit_goes_on(family, tmp_path):
    data = table_of(family, 20_000)[1]
    covey.glm_cmcmc("y ~ x + offset(o)", data, family, ess=1000, seed=1).save(tmp_path / "fit.nc")
    fit = covey.load(tmp_path / "fit.nc")
    longer = fit.extend(ess=5000)
    assert fit.move == longer.move == "thinning"
    old, new = np.split(longer.draws.iloc[:, 2:].to_numpy(), [len(fit.draws)])
    assert (np.abs((new < np.median(old, axis=0)).mean(axis=0) - 0.5) < 0.07).all()


@pytest.mark.slow
@every_family
def test_shared_rows_leave_the_mcse_honest(family):
    # With fewer rows than these, a negative binomial or a t keeps nearly all of them exactly.
    data = table_of(family, 6000 if family.link in ("logit", "probit") else 30_000)[1]

    def fit(**options):
        found = planned("y ~ x + offset(o)", data, family, move="thinning", **options)
        assert found.move.thinned._rates.visits > 5
        return found.fit

    assert_honest_mcse(fit)
