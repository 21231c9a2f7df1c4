"""Pareto smoothing, which rows count as reliable, and how `compare` pairs the rows of two fits."""

import numpy as np
import pandas as pd
import pytest
from arviz_stats.base import array_stats
from kinds import WITH_EXTRAS
from scipy import special, stats
from simulated import FAMILIES, exposed_counts
from truth import log_likelihood, parameters_of, simulate

import covey
from covey.results.pareto import smoothed


def normal_rows(draws, outcomes, sd):
    """Log likelihoods of unit normal outcomes, under a normal posterior of their mean."""
    means = np.random.default_rng(1).normal(0, sd, (draws, 1))
    return stats.norm.logpdf(outcomes, means)


@pytest.mark.parametrize(("draws", "efficiency"), [(100, 1), (900, 1), (3600, 1), (3600, 0.25)])
def test_smoothing_agrees_with_arviz(draws, efficiency):
    """These give a tail of a whole number of draws. ArviZ rounds that down, and Covey up."""
    logs = normal_rows(draws, [0, 0.5, 2, 4, 7], 0.7)
    weights, shapes = array_stats.psislw(logs.T, r_eff=efficiency, axis=-1)
    weights = weights - special.logsumexp(weights, axis=1, keepdims=True)
    elpd, p_loo, k = smoothed(logs, efficiency).T
    assert shapes.min() < 0.7 < shapes.max()
    np.testing.assert_allclose(k, shapes, atol=1e-6)
    np.testing.assert_allclose(elpd, special.logsumexp(weights + logs.T, axis=1), atol=1e-6)
    np.testing.assert_allclose(elpd + p_loo, np.log(np.exp(logs).mean(axis=0)))


def awkward_rows(draws):
    rng = np.random.default_rng(5)
    normal, uniform = rng.normal(size=(draws, 3)), rng.random((draws, 3))
    return {
        "light tails": np.log(0.5 + uniform),
        "heavy tails": np.log(uniform) * [0.8, 1.5, 4],
        "far from zero": normal - [1e3, 1e5, 1e7],
        "sorted": np.sort(-np.square(normal), axis=0),
        "one wild draw": np.vstack([normal[1:], np.full(3, -60)]),
        "two clusters": 0.1 * normal - 5 * (uniform < [0.02, 0.15, 0.5]),
        "ties in the bulk": np.minimum(normal, [-0.3, 0, 1]),
        "ties in the tail": normal[: draws // 5].repeat(5, axis=0),
    }


@pytest.mark.parametrize("draws", [50, 100, 900])
@pytest.mark.parametrize("kind", awkward_rows(100))
def test_awkward_weights_agree_with_arviz(kind, draws):
    logs = awkward_rows(draws)[kind]
    weights, shapes = array_stats.psislw(logs.T, r_eff=1, axis=-1)
    weights = weights - special.logsumexp(weights, axis=1, keepdims=True)
    elpd, p_loo, k = smoothed(logs, 1).T
    np.testing.assert_allclose(k, shapes, atol=1e-6)
    np.testing.assert_allclose(elpd, special.logsumexp(weights + logs.T, axis=1), 1e-12, 1e-6)
    np.testing.assert_allclose(
        elpd + p_loo, special.logsumexp(logs, 0) - np.log(len(logs)), 0, 1e-8
    )


def test_ties_with_the_cutoff_keep_their_weight():
    """With four draws or fewer beyond it, nothing is smoothed."""
    logs = np.repeat([-4.0, -3, -1], [3, 200, 298])[:, None]
    with np.errstate(all="ignore"):
        elpd, _, k = smoothed(np.random.default_rng(6).permutation(logs), 1)[0]
    assert (elpd, k) == pytest.approx((-np.log(np.exp(-logs).mean()), np.inf))


@pytest.mark.parametrize("value", [np.nan, -np.inf])
def test_one_draw_with_no_likelihood_makes_its_row_unreliable(value):
    logs = normal_rows(500, [0, 1], 0.2)
    logs[17, 0] = value
    with np.errstate(all="ignore"):
        found = smoothed(logs, 1)
    assert found[0, 2] == np.inf
    assert not np.isfinite(found[0, 0])
    np.testing.assert_allclose(found[1], smoothed(logs[:, 1:], 1)[0])


def test_smoothing_recovers_the_closed_form():
    """Leaving a row out takes 1 from the posterior's precision of 16."""
    outcomes = np.array([0, 1, 3])
    exact = stats.norm.logpdf(outcomes, -outcomes / 15, np.sqrt(1 + 1 / 15))
    found = smoothed(normal_rows(40_000, outcomes, 0.25), 1)
    np.testing.assert_allclose(found[:, 0], exact, atol=0.02)


@pytest.mark.parametrize("shape", [0.2, 0.6, 1.1])
def test_k_is_the_shape_of_the_weights_tail(shape):
    weights = stats.pareto.rvs(1 / shape, size=(20_000, 20), random_state=2)
    assert smoothed(-np.log(weights), 1)[:, 2].mean() == pytest.approx(shape, abs=0.06)


def test_a_row_that_no_draw_moves_is_exact_and_reliable():
    np.testing.assert_allclose(smoothed(np.full((500, 1), -2.5), 1), [[-2.5, 0, 0]], atol=1e-12)


def test_draws_that_repeat_do_not_break_the_tail():
    logs = normal_rows(4000, [1, 2], 0.3)
    stuck = smoothed(logs[:400].repeat(10, axis=0), 1)
    np.testing.assert_allclose(stuck[:, 0], smoothed(logs, 1)[:, 0], atol=0.08)
    assert (stuck[:, 2] < 0.7).all()


@pytest.fixture(scope="module")
def harvests():
    tonnes = np.array([2e7, 9e7])[np.arange(12) % 2]
    return pd.DataFrame({"irrigated": tonnes > 5e7, "y": np.random.default_rng(3).poisson(tonnes)})


def test_weights_beyond_float64_give_an_estimate_that_is_called_unreliable(harvests):
    fit = covey.glm_cmcmc("y ~ 1", harvests, "poisson", seed=1)
    with pytest.warns(covey.LooWarning, match="12 of 12 rows"):
        loo = fit.loo()
    others = (harvests.y.sum() - harvests.y) / 11
    in_sample, exact = (
        stats.poisson.logpmf(harvests.y, m).sum() for m in (harvests.y.mean(), others)
    )
    assert exact < loo.elpd < in_sample
    assert np.isfinite([loo.se, loo.p_loo]).all()


@pytest.mark.filterwarnings("ignore::covey.LooWarning")
def test_a_model_whose_rows_all_fail_comes_last(harvests):
    fits = {f: covey.glm_cmcmc(f"y ~ {f}", harvests, "poisson", seed=1) for f in ("1", "irrigated")}
    table = covey.compare(fits)
    assert table.index.tolist() == ["irrigated", "1"]
    assert table.n_unreliable["1"] == 12
    assert table.elpd_diff["1"] < -1e7


def test_a_row_with_no_estimate_is_unreliable_and_stays_in_the_sum():
    table = pd.DataFrame({"elpd": [-1, np.nan], "p_loo": [0.1, np.nan], "pareto_k": [0.2, np.nan]})
    loo = covey.Loo(table)
    assert loo.n_unreliable == 1
    assert np.isnan([loo.elpd, loo.p_loo]).all()
    assert "The worst is row 1" in loo.verdict


@pytest.fixture(scope="module")
def trees():
    rng = np.random.default_rng(4)
    girth = rng.uniform(1, 3, 50)
    columns = {"girth": girth, "height": 5 * girth + rng.normal(size=50)}
    return pd.DataFrame(columns, index=[f"tree {number}" for number in range(50)])


@pytest.mark.parametrize(("iterations", "bar"), [(1, 0.5), (10, 2 / 3), (40, 0.7)])
@pytest.mark.filterwarnings("ignore::covey.ConvergenceWarning", "ignore::covey.LooWarning")
def test_fewer_draws_lower_the_bar(trees, iterations, bar):
    loo = covey.glm_cmcmc("height ~ girth", trees, k=100, it=iterations, seed=1).loo(refit=0)
    assert loo.highest_k == pytest.approx(bar)
    assert loo.n_unreliable == (loo.pareto_k > bar).sum()
    assert f" {bar:.2g}," in loo.verdict


@pytest.mark.filterwarnings("ignore::covey.ConvergenceWarning")
def test_each_imputed_table_needs_draws_of_its_own(trees):
    tables = [trees.assign(girth=trees.girth + shift) for shift in np.linspace(0, 0.01, 25)]
    fit = covey.glm_cmcmc("height ~ girth", tables, k=4, it=1, seed=1)
    assert len(fit.draws) == 100
    with pytest.raises(ValueError, match="for each imputed table"):
        fit.loo()


def test_compare_pairs_rows_by_their_labels(trees):
    full = covey.glm_cmcmc("height ~ girth", trees, seed=1)
    null = covey.glm_cmcmc("height ~ 1", trees.sort_values("height"), seed=1)
    gaps = null.loo().pointwise.elpd - full.loo().pointwise.elpd
    for fits in ({"full": full, "null": null}, {"null": null, "full": full}):
        row = covey.compare(fits).loc["null"]
        assert (row.elpd_diff, row.diff_se) == pytest.approx((gaps.sum(), gaps.std() * 50**0.5))


def test_compare_refuses_rows_that_it_cannot_pair(trees):
    def compared(*tables):
        fits = [covey.glm_cmcmc("height ~ 1", table, seed=1) for table in tables]
        return covey.compare(dict(zip("ab", fits, strict=True)))

    repeated = trees.set_axis(np.arange(50) // 2)
    for tables in ((trees[1:], trees[:-1]), (repeated, repeated[::-1])):
        with pytest.raises(ValueError, match="labels of their indexes"):
            compared(*tables)
    with pytest.raises(ValueError, match=r"responses differ.*their order"):
        compared(trees.reset_index(), trees[::-1].reset_index())
    assert compared(repeated, repeated).diff_se.tolist() == [0, 0]


@pytest.mark.parametrize(
    "family", [*FAMILIES, *(pytest.param(f, marks=pytest.mark.slow) for f in WITH_EXTRAS)], ids=str
)
@pytest.mark.filterwarnings("ignore::covey.LooWarning")
def test_loo_matches_refits(family):
    rng = np.random.default_rng(3)
    x = np.linspace(-1, 1, 16)
    # A refit would drop a level with its only row, and be of another model.
    cuts = [0.5, 1.5] if family.has_cuts else None
    table = pd.DataFrame({"x": x, "y": simulate(family, 1 + 0.3 * x, rng, 0.1, 9, cuts)})
    formula = "cbind(y, 9 - y) ~ x" if family.counts_successes else "y ~ x"
    override = {"gaussian": {"sigma_upper": 1}}.get(family.name)
    options = {"prior_var": 4, "prior_override": override, "ess": 20_000, "seed": 1}
    exact = []
    for row in range(16):
        draws, values = parameters_of(covey.glm_cmcmc(formula, table.drop(row), family, **options))
        logs = log_likelihood(family, draws @ [[1], [x[row]]], table.y[row], None, 9, values)
        exact.append(special.logsumexp(logs) - np.log(len(logs)))
    loo = covey.glm_cmcmc(formula, table, family, **options).loo()
    np.testing.assert_allclose(loo.pointwise["elpd"], exact, atol=0.12)
    assert 1 < loo.p_loo < 5


def test_an_influential_row_is_named():
    table = pd.DataFrame({"y": [1.0, 2, 1.5, 1.2, 1.8, 1.1, 1.6, 30]}, list("abcdefgh"))
    with pytest.warns(covey.LooWarning, match="worst is row h"):
        covey.glm_cmcmc("y ~ 1", table, seed=1).loo(refit=0)


def test_compare_ranks_fits_and_refuses_unlike_ones():
    data = exposed_counts()
    fit = covey.glm_cmcmc("y ~ x + g + C(k) + offset(log(t))", data, "poisson", seed=1)

    def other(formula, table=data, family="poisson"):
        return covey.glm_cmcmc(formula, table, family, seed=1)

    table = covey.compare({"null": other("y ~ 1"), "full": fit})
    assert table.index.tolist() == ["full", "null"]
    assert table.elpd_diff["null"] == pytest.approx(table.elpd["null"] - fit.loo().elpd)
    assert table.diff_se["full"] == 0 < table.diff_se["null"]
    for unlike, message in (
        (other("y ~ 1", data[1:]), "different rows"),
        (other("2 * y ~ 1"), "responses differ"),
        (other("y ~ 1", family="gaussian"), "densities"),
    ):
        with pytest.raises(ValueError, match=message):
            covey.compare({"a": fit, "b": unlike})
