"""The school model as its users meet it: Z in its several forms, predictions, and errors."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from scipy.spatial.distance import cdist

import covey

FORMULA = "cbind(obese, healthy) ~ poverty + urban"
SCHOOLS = covey.datasets.schools(40, seed=1)
DATA, SQUARE = SCHOOLS.data, SCHOOLS.Z


def without_diagonal(square):
    return square[~np.eye(len(square), dtype=bool)].reshape(len(square), -1)


def fitted(z, data=DATA, **options):
    return covey.kmr(FORMULA, data, z, seed=1, **options)


@pytest.fixture(scope="module")
def fit():
    return fitted(SQUARE)


def test_coclustering_counts_shared_labels():
    found = covey.coclustering([["a", "a", "b"], ["b", "a", "a"], ["c", "c", "c"], ["a", "b", "c"]])
    assert found.tolist() == [[1, 0.5, 0.25], [0.5, 1, 0.5], [0.25, 0.5, 1]]
    labels = SCHOOLS.partitions
    np.testing.assert_allclose(SQUARE, (labels[:, :, None] == labels[:, None]).mean(axis=0))
    with pytest.raises(ValueError, match="unit 1 in partition 0"):
        covey.coclustering([[1, np.nan]])


def test_what_a_fit_holds(fit):
    names = ["iter", "chain", "Intercept", "poverty", "urban", "sigma2_h", "phi"]
    assert list(fit.draws) == [*names, "sigma2_nugget"]
    assert list((without := fitted(SQUARE, nugget=False)).draws) == names
    assert fit.h.shape == (len(fit.draws), 40)
    assert list(fit.h_summary()) == ["mean", "sd", "lower", "upper"]
    # These schools were simulated with no nugget.
    assert np.corrcoef(without.h_summary()["mean"], SCHOOLS.h)[0, 1] > 0.9
    assert np.corrcoef(fit.h_summary()["mean"], without.h_summary()["mean"])[0, 1] > 0.98
    assert "phi uniform from" in str(fit)
    assert fit.draws.equals(fitted(SQUARE, threads=1).draws)


def test_the_diagonal_is_restored_before_rows_are_dropped(fit):
    assert fitted(without_diagonal(SQUARE)).draws.equals(fit.draws)
    gaps = DATA.assign(poverty=DATA.poverty.mask(DATA.index == 3))
    with pytest.warns(covey.MissingDataWarning):
        dropped = fitted(without_diagonal(SQUARE), gaps)
    by_hand = fitted(np.delete(SQUARE, 3, axis=0), DATA.drop(3), z_kind="coordinates")
    assert dropped.draws.equals(by_hand.draws)
    assert dropped.h_summary().index.equals(DATA.index.drop(3))


def test_coordinates_by_array_frame_or_name():
    data = DATA.assign(east=SQUARE[:, 0], north=SQUARE[:, 1])
    draws = [
        fitted(z, data).draws for z in (SQUARE[:, :2], data[["east", "north"]], ["east", "north"])
    ]
    assert draws[0].equals(draws[1])
    assert draws[0].equals(draws[2])


def test_the_order_of_rows_does_not_matter(fit):
    order = np.random.default_rng(1).permutation(40)
    shuffled = fitted(without_diagonal(SQUARE[np.ix_(order, order)]), DATA.iloc[order])
    for ours, theirs in (
        (fit.summary(), shuffled.summary()),
        (fit.h_summary(), shuffled.h_summary()),
    ):
        assert ((ours["mean"] - theirs["mean"]).abs() / ours["sd"]).max() < 0.2


def test_duplicate_rows_share_their_h():
    h = fitted(SQUARE[np.arange(40) // 2]).h
    np.testing.assert_allclose(h[:, ::2], h[:, 1::2], atol=1e-5)


def test_a_bound_that_phi_leans_on_is_pointed_out(fit):
    assert "leans" not in str(fit)
    assert "leans on its upper bound of 0.8" in str(
        fitted(SQUARE, prior_override={"phi_upper": 0.8})
    )
    assert fitted(SQUARE, prior_override={"phi_lower": 0}).converged


def test_new_rows_against_a_slow_twin():
    train, new = slice(0, 34), slice(34, 40)
    z, newdata = SQUARE[:, train], DATA[new]
    fit = fitted(without_diagonal(z[train]), DATA[train], ess=4000)
    squares, means, variances = cdist(z, z, "sqeuclidean"), [], []
    for draw, h in zip(fit.draws.itertuples(), fit.h, strict=True):
        kernel = np.exp(-squares / fit._record.state.node_phis[draw.Index] ** 2)
        weights = np.linalg.solve(kernel[train, train] + 1e-11 * np.eye(34), kernel[train, new])
        fixed = (
            draw.Intercept
            + draw.poverty * newdata.poverty.to_numpy()
            + draw.urban * newdata.urban.to_numpy()
        )
        means.append(fixed + h @ weights)
        variances.append(draw.sigma2_h * (1 - (weights * kernel[train, new]).sum(axis=0)))
    sd = np.sqrt(np.var(means, axis=0) + np.mean(variances, axis=0))
    found = fit.predict(newdata, "link", Z=z[new])
    assert found.index.equals(newdata.index)
    assert (np.abs(found["mean"] - np.mean(means, axis=0)) < 0.06 * sd).all()
    np.testing.assert_allclose(found["sd"], sd, rtol=0.05)


def test_new_rows_at_fitted_places_and_far_from_them():
    fit = fitted(SQUARE, nugget=False)
    np.testing.assert_allclose(fit.predict(DATA, Z=SQUARE), fit.predict(), atol=1e-4)
    twins = DATA.iloc[[0, 0]].assign(obese=0, healthy=10**6)
    far = fit.posterior_predict(twins, Z=np.full((2, 40), 50.0), seed=1) / 10**6
    assert np.corrcoef(far.T)[0, 1] > 0.999
    assert np.log(far / (1 - far)).var() > fit.draws.sigma2_h.median()


@pytest.mark.parametrize(
    ("z", "options", "message"),
    [
        (SQUARE[:39], {}, r"shape \(39, 40\), but the data have 40 rows"),
        (np.where(SQUARE[2, 5] == SQUARE, np.nan, SQUARE), {}, "Z must be finite.*row"),
        (np.ones((40, 2)), {}, "same in every row"),
        (without_diagonal(SQUARE)[::-1], {}, "reordered without its columns"),
        (2 * SQUARE, {"z_kind": "coclustering"}, "values from 0 to 1"),
        (pd.DataFrame(SQUARE)[::-1], {}, "another order"),
        (["poverty", "nort"], {}, "no column 'nort'"),
        (SQUARE, {"z_kind": "distances"}, "z_kind must be"),
        (SQUARE, {"nugget": "yes"}, "nugget must be True, False or 'auto'"),
        (SQUARE, {"nugget": False, "prior_override": {"nugget_sd_mean": 1}}, "has no nugget"),
        (SQUARE, {"nugget": True, "data": DATA.assign(obese=1, healthy=0)}, "needs counts"),
        (SQUARE, {"family": "gamma"}, "fits binomial.*not gamma"),
        (SQUARE, {"prior_var": np.ones((3, 3))}, "positive definite"),
        (SQUARE, {"prior_override": {"phi_lower": 50}}, "must be below phi_upper"),
        (SQUARE, {"prior_override": {"sigma2_h_shape": 0}}, "must be positive"),
        (SQUARE, {"prior_override": {"sigma_upper": 1}}, "'sigma2_h_shape'"),
        (SQUARE, {"data": DATA.assign(healthy=-1)}, "more successes than trials"),
        (
            np.zeros(5001),
            {"data": DATA.sample(5001, replace=True, random_state=1)},
            "limit of 5,000",
        ),
    ],
)
def test_bad_input(z, options, message):
    with pytest.raises(ValueError, match=message):
        fitted(z, **options)


def test_new_rows_need_a_matching_z(fit):
    with pytest.raises(ValueError, match="need their Z"):
        fit.predict(DATA)
    with pytest.raises(ValueError, match="39 columns, but the fit's had 40"):
        fit.predict(DATA, Z=without_diagonal(SQUARE))


# One row does much to set the nugget's variance, which may rightly earn it a high k.
@pytest.mark.parametrize(
    "nugget", [False, pytest.param(True, marks=pytest.mark.filterwarnings("ignore:1 of 14 rows"))]
)
def test_loo_matches_refits_where_plain_weights_would_fail(nugget):
    schools = covey.datasets.schools(14, seed=2)
    data, z = schools.data, schools.Z
    options = {"prior_var": 4, "prior_override": {"phi_lower": 0.2, "phi_upper": 1}, "ess": 4000}
    options |= {"z_kind": "coordinates", "nugget": nugget}
    fit, exact, own = fitted(z, data, **options), [], stats.norm.ppf(np.arange(0.01, 1, 0.02))
    for row in range(14):
        rest = fitted(np.delete(z, row, axis=0), data.drop(row), **options)
        eta = rest._posterior.predictor(
            rest._rows_at(data[row : row + 1], z[[row]]), np.arange(len(rest.h))
        )
        obese, healthy = data.iloc[row, :2]
        sds = np.sqrt(rest.draws[["sigma2_nugget"]].to_numpy()) if nugget else 0
        rates = special.expit(eta(slice(0, 1)) + sds * own)
        exact.append(np.log(stats.binom.pmf(obese, obese + healthy, rates).mean()))
    np.testing.assert_allclose(fit.loo().pointwise["elpd"], exact, atol=0.15)


@pytest.mark.filterwarnings("ignore:1 of 14 rows")
def test_loo_is_not_flattered_where_a_pareto_k_is_low_by_chance():
    schools = covey.datasets.schools(14, seed=2)
    options = {"prior_var": 4, "prior_override": {"phi_lower": 0.2, "phi_upper": 1}, "ess": 4000}
    fits = (
        covey.kmr(FORMULA, schools.data, schools.Z, z_kind="coordinates", seed=seed, **options)
        for seed in range(1, 21)
    )
    elpds = np.array([fit.loo().pointwise["elpd"] for fit in fits])
    assert (elpds - np.median(elpds, axis=0)).max() < 0.3
