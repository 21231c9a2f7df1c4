"""`loo`'s refits and `kfold`, against closed forms and against fits made by hand."""

import numpy as np
import pandas as pd
import pytest
from kinds import EVERY_FAMILY, left_side
from scipy import special, stats
from simulated import example

import covey
from covey.priors import exponential, normal
from covey.results.refitting import bridged

PRIOR = {"prior_var": 25.0, "prior": {"sigma": exponential(3)}}


def line(rows, seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"x": rng.normal(size=rows), "g": np.arange(rows) % 6})
    return data.assign(y=1 + data.x + rng.normal(size=6)[data.g] + 0.5 * rng.normal(size=rows))


def log_evidence(data, weights=None, groups=False):
    """Of y ~ x under PRIOR, and an exponential(1) on any sd of g: by a grid over the sds."""
    weights = np.ones(len(data)) if weights is None else np.asarray(weights, dtype=float)
    data, weights = data[weights > 0], weights[weights > 0]
    roots, sigmas = weights**0.5, np.geomspace(0.02, 300, 500)[:, None]
    sds = np.geomspace(0.005, 20, 60) if groups else [0]
    logs = []
    for sd in sds:
        covariance = 25 * (1 + np.outer(data.x, data.x)) + sd**2 * np.equal.outer(
            *[data.g.to_numpy()] * 2
        )
        values, vectors = np.linalg.eigh(roots * covariance * roots[:, None])
        variances = values.clip(0) + sigmas**2
        total = (np.log(variances) + ((roots * data.y.to_numpy()) @ vectors) ** 2 / variances).sum(
            axis=1
        )
        total += (weights.sum() - len(data)) * np.log(sigmas[:, 0] ** 2) + weights.sum() * np.log(
            2 * np.pi
        )
        logs.append(
            np.log(sigmas[:, 0]) - sigmas[:, 0] / 3 - total / 2 + (np.log(sd) - sd if groups else 0)
        )
    return special.logsumexp(logs)


def exact(data, row, weights, groups=False):
    """The log density of one more unit of a row."""
    more = np.array(weights, dtype=float)
    more[row] += 1
    return log_evidence(data, more, groups) - log_evidence(data, weights, groups)


def test_the_bridge_finds_a_ratio_that_neither_side_could():
    rng = np.random.default_rng(0)
    # exp(5 x) takes a standard normal to one about 5, with 12.5 more of log evidence.
    ratio, overlap = bridged(5 * rng.normal(size=4000), 5 * rng.normal(5, 1, 3000))
    assert ratio == pytest.approx(12.5, abs=0.5)
    assert 15 < overlap < 60


@pytest.mark.parametrize(("x", "y"), [(0, 12), (9, 2), (0, 300)])
def test_an_influential_row_is_refitted_to_its_exact_density(x, y):
    data = line(20)
    data.loc[7, ["x", "y"]] = x, y
    fit, truth = covey.glm_cmcmc("y ~ x", data, **PRIOR, seed=1), exact(data, 7, np.arange(20) != 7)
    with pytest.warns(covey.LooWarning, match=r"worst is row 7\. .* Call loo\(refit=1\)"):
        plain = fit.loo(refit=0)
    loo = fit.loo()
    assert (loo.n_unreliable, loo.refitted.idxmax(), loo.refitted.sum()) == (0, 7, 1)
    assert loo.pointwise.elpd[7] == pytest.approx(truth, abs=0.4)
    assert loo.elpd + loo.p_loo == pytest.approx(plain.elpd + plain.p_loo)
    assert "Refits replaced 1 influential row" in repr(loo)
    assert fit.kfold(20).pointwise.elpd[7] == pytest.approx(truth, abs=0.4)
    if not x:
        assert plain.pointwise.elpd[7] > truth + 1


@pytest.mark.parametrize("kind", ["weights", "survey_weights"])
def test_a_refit_leaves_out_one_unit_of_a_frequency_and_all_of_a_sampled_row(kind):
    data = line(20).assign(w=[1, 2, 3, 2] * 5)
    data.loc[5, "y"] = 25
    fit = covey.glm_cmcmc("y ~ x", data, **PRIOR, **{kind: "w"}, seed=1)
    loo = fit.loo()
    found, weights = (
        (loo.pointwise.elpd[5], loo.refitted[5]),
        loo.pointwise.weight.to_numpy().copy(),
    )
    weights[5] = 1 if kind == "weights" else 0
    assert found == (pytest.approx(exact(data, 5, weights), abs=0.35), True)


@pytest.mark.parametrize("seed", range(12))
def test_a_row_with_a_coefficient_of_its_own_is_refitted_whatever_its_k(seed):
    data = line(60).assign(own=np.arange(60) == 0)
    assert covey.glm_cmcmc("y ~ x + own", data, seed=seed).loo().refitted[0]


def test_a_levels_only_row_is_predicted_as_a_new_levels():
    data = line(25)
    data.loc[24, ["g", "y"]] = 6, 7.0
    prior = PRIOR | {"prior": PRIOR["prior"] | {"sd": exponential(1)}}
    loo = covey.glm_cmcmc("y ~ x + (1 | g)", data, **prior, seed=1).loo()
    assert loo.refitted[24]
    assert loo.pointwise.elpd[24] == pytest.approx(
        exact(data, 24, np.arange(25) != 24, True), abs=0.35
    )


@pytest.mark.parametrize(("groups", "by"), [(False, None), (False, "g"), (True, None), (True, "g")])
def test_each_fold_has_the_exact_density_given_the_others(groups, by):
    data, prior = (
        line(36),
        PRIOR | {"prior": PRIOR["prior"] | {"sd": exponential(1)} if groups else PRIOR["prior"]},
    )
    fit = covey.glm_cmcmc("y ~ x" + " + (1 | g)" * groups, data, **prior, seed=1)
    found = fit.kfold(3, by=by and data[by]).pointwise
    assert found.fold.value_counts().tolist() == [12] * 3
    assert (found.fold.groupby(data.g).nunique().max() == 1) == bool(by)
    rows = range(0, 36, 5)
    truth = [exact(data, row, found.fold != found.fold[row], groups) for row in rows]
    np.testing.assert_allclose(found.elpd[rows], truth, atol=0.2)


@pytest.mark.parametrize("family", EVERY_FAMILY, ids=str)
def test_folds_of_every_family_agree_with_leave_one_out(family):
    fit = covey.glm_cmcmc(f"{left_side(family)[0]} ~ x", example(family, 400), family, seed=1)
    folds, loo = fit.kfold(), fit.loo()
    assert np.corrcoef(folds.pointwise.elpd, loo.pointwise.elpd)[0, 1] > 0.98
    assert folds.elpd == pytest.approx(loo.elpd, abs=3)
    assert folds.n_unreliable == 0


def test_the_units_of_a_frequency_go_to_different_folds():
    counts = pd.DataFrame({"g": [*"abcdefghij"] * 2, "y": [0] * 10 + [1] * 10, "n": range(30, 50)})
    rows = counts.loc[counts.index.repeat(counts.n)].reset_index()
    fits = [
        covey.glm_cmcmc("y ~ g", t, "binomial", weights=w, seed=1)
        for t, w in [(counts, "n"), (rows, None)]
    ]
    ours, theirs = (np.mean([fit.kfold(5, seed=seed).p_loo for seed in range(6)]) for fit in fits)
    assert ours == pytest.approx(theirs, abs=4)
    assert 6 < ours < 16


def test_imputed_tables_are_each_refitted():
    tables = [line(30), line(30).assign(x=lambda table: table.x[::-1].to_numpy())]
    found = covey.glm_cmcmc("y ~ x", tables, **PRIOR, seed=1).kfold(3).pointwise
    truth = [
        np.mean([exact(t, row, found.fold != found.fold[row]) for t in tables]) for row in range(4)
    ]
    np.testing.assert_allclose(found.elpd[:4], truth, atol=0.08)


@pytest.mark.parametrize("nugget", [False, True])
def test_a_fold_of_schools_agrees_with_a_fit_without_them(nugget):
    schools, bounds = covey.datasets.schools(30), {"phi_lower": 0.5, "phi_upper": 6}
    data, options = (
        schools.data,
        {"prior": normal(0, 1), "prior_override": bounds, "nugget": nugget, "seed": 1},
    )
    options |= {"z_kind": "coordinates", "prior": {"Intercept": normal(0, 2)}}
    found = covey.kmr("cbind(obese, healthy) ~ 1", data, schools.Z, **options).kfold(2).pointwise
    held = (found.fold == 1).to_numpy()
    rest = covey.kmr(
        "cbind(obese, healthy) ~ 1", data[~held], schools.Z[~held], ess=4000, **options
    )
    eta = rest.posterior_epred(data[held], "link", Z=schools.Z[held])
    if nugget:
        eta += np.random.default_rng(0).normal(0, rest.draws[["sigma2_nugget"]] ** 0.5, eta.shape)
    logs = stats.binom.logpmf(
        data.obese[held], (data.obese + data.healthy)[held], special.expit(eta)
    )
    gaps = found.elpd[held] - special.logsumexp(logs, axis=0) + np.log(len(logs))
    assert abs(gaps.mean()) < 0.1
    assert abs(gaps).median() < 0.1


@pytest.mark.parametrize(
    ("family", "id", "rank", "by"),
    [
        ("gaussian", None, None, None),
        ("gaussian", "g", 12, None),
        (covey.binomial("probit"), "g", None, "g"),
        ("binomial", "g", 12, "g"),
    ],
    ids=str,
)
def test_a_fold_of_a_mixture_agrees_with_a_fit_without_it(family, id, rank, by):
    data = covey.datasets.mixture(48, 3).data.assign(g=np.arange(48) % 8)
    data["y"] = data.outcome + np.sin(data.g) if family == "gaussian" else data.case
    options = {
        "varsel": False,
        "standardize": False,
        "prior_var": 4.0,
        "id": id,
        "rank": rank,
        "seed": 1,
    }
    options["prior_override"] = {"r_a": 5, "lambda_mean": 1, "lambda_sd": 1}
    found = covey.kmr_mixture("y ~ 1", data, ["z1"], family, **options).kfold(2, by=by).pointwise
    held = (found.fold == 1).to_numpy()
    rest = covey.kmr_mixture("y ~ 1", data[~held], ["z1"], family, ess=1000, **options)
    if by:
        chances = rest.posterior_predict(data[held], draws=8000, seed=1) == data.y[held].to_numpy()
        truth = np.log(chances.mean(axis=0))
    else:
        truth = normal_densities(rest.draws[:: len(rest.draws) // 800], data, held)
    np.testing.assert_allclose(found.elpd[held], truth, atol=0.15)


def normal_densities(draws, data, held):
    logs = []
    for _, draw in draws.iterrows():
        covariance = draw["lambda"] * np.exp(
            -draw["r[z1]"] * np.subtract.outer(*[data.z1.to_numpy()] * 2) ** 2
        )
        covariance += draw.get("lambda_id", 0) * np.equal.outer(*[data.g.to_numpy()] * 2) + np.eye(
            len(data)
        )
        slopes = np.linalg.solve(covariance[~held][:, ~held], covariance[~held][:, held])
        means = draw.Intercept + (data.y[~held] - draw.Intercept) @ slopes
        variances = covariance.diagonal()[held] - (slopes * covariance[~held][:, held]).sum(axis=0)
        logs.append(stats.norm.logpdf(data.y[held], means, (draw.sigma2 * variances) ** 0.5))
    return special.logsumexp(logs, axis=0) - np.log(len(logs))


def test_a_large_kernel_machine_is_not_refitted_unasked(monkeypatch):
    data = covey.datasets.mixture(110, 3).data
    data.loc[3, "outcome"] = 12
    fit = covey.kmr_mixture("outcome ~ 1", data, ["z1"], varsel=False, seed=1)
    monkeypatch.setattr(fit._CRITICISM, "refitted", None)
    with pytest.warns(covey.LooWarning, match=r"as long as the fit.*loo\(refit=1\)"):
        assert fit.loo().n_unreliable == 1


def test_compare_takes_results_of_one_kind():
    data = line(60)
    small, large = (
        covey.glm_cmcmc(f"y ~ {right}", data, seed=seed)
        for right, seed in [("x", 1), ("x + C(g)", 2)]
    )
    folds = {"small": small.kfold(5), "large": large.kfold(5)}
    assert folds["small"].pointwise.fold.equals(folds["large"].pointwise.fold)
    assert not small.kfold(5, seed=1).pointwise.fold.equals(folds["small"].pointwise.fold)
    with pytest.raises(ValueError, match="their folds differ"):
        covey.compare({"a": folds["small"], "b": small.kfold(5, seed=1)})
    table = covey.compare(folds)
    assert table.elpd_diff["small"] == pytest.approx(folds["small"].elpd - folds["large"].elpd)
    assert covey.compare({"a": small.loo(), "b": large}).equals(
        covey.compare({"a": small, "b": large})
    )
    with pytest.raises(ValueError, match=r"kfold\(5\), and the other by kfold\(5, by='g'\)"):
        covey.compare({"a": folds["small"], "b": large.kfold(5, by="g")})


def test_bad_arguments_are_named():
    fit = covey.glm_cmcmc("y ~ x", line(12), seed=1)
    for call, message in [
        (lambda: fit.kfold(1), "k must be"),
        (lambda: fit.kfold(13), "at most the 12 rows"),
        (lambda: fit.kfold(by=np.ones(12)), "one value in every row"),
        (lambda: fit.loo(refit=-1), "refit must be"),
        (lambda: covey.glm_cmcmc("y ~ x", line(12), prior_only=True).kfold(), "prior_only"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    assert fit.kfold(by=line(12).g).folds == 6
