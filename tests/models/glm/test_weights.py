"""Frequencies against the repeated rows, and survey weights against their population."""

import numpy as np
import pandas as pd
import pytest
from by_quantiles import worst_quantile
from scipy import special, stats

import covey
from covey.families.base import Outcome
from covey.priors import normal, student_t

RESPONSES = {
    "binomial": "ill",
    "beta_binomial": "cbind(count, 30 - count)",
    "poisson": "count",
    "negative_binomial": "count",
    "ordinal": "score",
    "gaussian": "y",
    "student_t": "y",
    "gamma": "exp(y / 3)",
    "beta": "share",
}


def table(rows=60):
    rng = np.random.default_rng(1)
    x, g = rng.integers(0, 8, rows) / 2, rng.choice(["a", "b", "c"], rows)
    y = (0.4 * x + (g == "b") + rng.standard_t(6, rows)).round()
    data = pd.DataFrame({"x": x, "g": g, "y": y, "t": rng.integers(1, 3, rows)})
    # The weights follow the outcome, so nothing would agree if they were left out anywhere.
    return data.assign(
        n=rng.poisson(np.exp(0.3 * y.clip(-2, 4) + 0.2 * x)),
        ill=y > 1,
        count=rng.poisson(np.exp(0.4 * y.clip(-3, 4))),
        score=y.clip(-1, 2),
        share=special.expit(y / 2),
    )


def repeated(data):
    return data.loc[data.index.repeat(data.n)]


def assert_alike(one, other):
    first, second = one.summary(), other.summary()
    pd.testing.assert_index_equal(first.index, second.index)
    for name in first.index:
        for level in (0.1, 0.5, 0.9):
            share = (one.draws[name] < other.draws[name].quantile(level)).mean()
            assert abs(share - level) < 4.5 * np.sqrt(level * (1 - level) * 2 / 4000), name


@pytest.mark.filterwarnings("ignore::covey.LooWarning")
@pytest.mark.parametrize("rows", [60, 900])
@pytest.mark.parametrize("family", RESPONSES)
def test_frequencies_equal_the_repeated_rows(family, rows):
    data, formula = table(rows), f"{RESPONSES[family]} ~ x + g + offset(log(t))"
    weighted = covey.glm_cmcmc(formula, data, family, weights="n", seed=1)
    whole = covey.glm_cmcmc(formula, repeated(data), family, seed=2)
    assert_alike(weighted, whole)
    priors = [fit._specification.prior for fit in (weighted, whole)]
    np.testing.assert_allclose(priors[0].mean, priors[1].mean, atol=1e-9)
    np.testing.assert_allclose(priors[0].precision, priors[1].precision, rtol=0.02, atol=1e-4)
    states = [fit._record.state for fit in (weighted, whole)]
    ours, theirs = ([prior.description for prior in state.scale_priors] for state in states)
    assert ours == theirs
    assert (states[0].overdispersion or 1) == pytest.approx(states[1].overdispersion or 1, rel=0.01)
    ours, theirs = weighted.loo(), whole.loo()
    assert (ours.elpd, ours.p_loo) == pytest.approx((theirs.elpd, theirs.p_loo), abs=0.6)
    assert ours.se == pytest.approx(theirs.se, rel=0.02)
    assert f"over {data.n.sum():,} rows" in str(ours)


@pytest.mark.parametrize("term", ["scale(x)", "ns(x, 3)", "poly(x, 2)", "I(x - mean(x))"])
def test_terms_learn_from_the_repeated_rows(term, tmp_path):
    data, prior = table(), normal(0, 0.1, autoscale=True)
    covey.glm_cmcmc(f"y ~ {term}", data, weights="n", prior=prior, seed=1).save(tmp_path / "fit.nc")
    whole = covey.glm_cmcmc(f"y ~ {term}", repeated(data), prior=prior, seed=2)
    weighted, new = covey.load(tmp_path / "fit.nc"), {"x": [0.2, 3.1]}
    assert_alike(weighted, whole)
    assert_alike(weighted.extend(ess=12_000), whole)
    np.testing.assert_allclose(weighted.predict(new), whole.predict(new), atol=0.03)


def test_rows_of_no_weight_are_as_if_absent():
    data = table().assign(n=lambda d: d.n * (d.g != "c"))
    fit = covey.glm_cmcmc("y ~ .", data[["y", "g", "n"]], weights="n", seed=1)
    assert list(fit.coef().index) == ["Intercept", "g[T.b]"]
    assert fit.predict().index.equals(data.index[data.n > 0])
    assert (fit.n_dropped, fit.n_rows) == (0, (data.n > 0).sum())
    assert f"{(data.n == 0).sum()} left out for a weight of 0" in str(fit)
    assert f"n, as frequencies, which stand for {data.n.sum()} rows" in str(fit)


def test_weights_are_dropped_with_their_rows():
    data = table().astype({"n": float})
    data.loc[[3, 9], "x"], data.loc[20, "n"] = np.nan, np.nan
    with pytest.warns(covey.MissingDataWarning, match="Dropped 3 of 60"):
        fit = covey.glm_cmcmc("y ~ x", data, weights="n", seed=1)
    assert fit.draws.equals(covey.glm_cmcmc("y ~ x", data.dropna(), weights="n", seed=1).draws)


def test_a_whole_population_costs_no_more_than_its_cells():
    cells = {"ill": [0, 1, 0, 1], "x": [0, 0, 1, 1], "n": [9e9, 1e9, 4e9, 1e9]}
    found = covey.glm_cmcmc("ill ~ x", cells, "binomial", weights="n", seed=1).summary().loc["x"]
    sd = sum(1 / n for n in cells["n"]) ** 0.5
    assert (found["mean"], found["sd"]) == pytest.approx((np.log(9 / 4), sd), abs=0.07 * sd)


@pytest.mark.parametrize(
    ("argument", "value", "message"),
    [
        ("weights", -1, r"not negative, but n is -1 in row 7\. Correct it"),
        ("weights", 1.5, r"n is 1.5 in row 7\. .*use survey_weights"),
        ("weights", 1e13, "limit of 1,000,000,000,000 rows"),
        ("survey_weights", -0.5, "n is -0.5 in row 7"),
        ("survey_weights", np.inf, "n is inf in row 7"),
        ("survey_weights", "heavy", "'n' must hold numbers.*'heavy'"),
    ],
)
def test_a_bad_weight_is_named(argument, value, message):
    data = table().astype({"n": object})
    data.loc[7, "n"] = value
    with pytest.raises(ValueError, match=message):
        covey.glm_cmcmc("y ~ x", data, **{argument: "n"})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": "N"}, "weights names no column: 'N'. Did you mean 'n'"),
        ({"weights": np.ones(60)}, "must be the name of a column"),
        ({"weights": "n", "survey_weights": "n"}, "not both"),
        ({"weights": "none"}, "is 0 in every row"),
    ],
)
def test_a_bad_argument_is_named(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        covey.glm_cmcmc("y ~ x", table().assign(none=0), **options)


def test_survey_weights_give_the_pseudo_posterior_on_any_scale():
    data = table().assign(w=lambda d: 0.3 + d.n)
    weights, prior = data.w * data.w.sum() / (data.w**2).sum(), {"Intercept": student_t(3, 0, 1)}
    fits = [
        covey.glm_cmcmc(
            "count ~ 1",
            data.assign(w=size * data.w),
            "poisson",
            survey_weights="w",
            prior=prior,
            seed=1,
        )
        for size in (1e-200, 1e200)
    ]
    pd.testing.assert_frame_equal(fits[0].draws, fits[1].draws)
    assert f"add up to {weights.sum():.1f}: Kish's" in str(fits[0])
    assert "strata or clusters" in " ".join(str(fits[0]).split())

    edges = np.linspace(0, 2, 801)
    rows = stats.poisson.logpmf(
        data["count"].to_numpy()[:, None], np.exp(edges[1:] + edges[:-1]) ** 0.5
    )
    logs = weights.to_numpy() @ rows + stats.t.logpdf((edges[1:] + edges[:-1]) / 2, 3)
    assert worst_quantile([fits[0].draws["Intercept"]], lambda _: logs, [edges]) < 4
    without = logs - weights.to_numpy()[:, None] * rows
    elpds = special.logsumexp(without + rows, axis=1) - special.logsumexp(without, axis=1)
    loo = fits[0].loo()
    np.testing.assert_allclose(loo.pointwise["elpd"], elpds, rtol=0.04)
    assert loo.elpd == pytest.approx(weights @ elpds, abs=0.5)


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_survey_weights_cover_the_population_under_informative_sampling(family):
    rng, covered = np.random.default_rng(2), {"w": [], None: []}
    for seed in range(150):
        x = rng.normal(size=4000)
        latent = 0.5 * x + (rng.normal if family == "gaussian" else rng.logistic)(size=4000)
        y = latent if family == "gaussian" else 1.0 * (latent > 0)
        chances = np.where((y - np.mean(y)) * x > 0, 0.15, 0.06)
        sample = pd.DataFrame({"y": y, "x": x, "w": 1 / chances})[rng.random(4000) < chances]
        for column, found in covered.items():
            fit = covey.glm_cmcmc(
                "y ~ x", sample, family, survey_weights=column, ess=500, seed=seed
            )
            found.append(fit.draws["x"].quantile(0.025) < 0.5 < fit.draws["x"].quantile(0.975))
    assert np.mean(covered["w"]) >= 0.9
    assert np.mean(covered[None]) < 0.5


def test_imputed_tables_keep_their_own_weights():
    data = table().assign(w=lambda d: 0.5 + d.n)
    tables = [data, data.assign(w=data.w * 10)]
    pooled = covey.glm_cmcmc("y ~ x", tables, survey_weights="w", seed=1)
    assert_alike(pooled, covey.glm_cmcmc("y ~ x", data, survey_weights="w", seed=2))
    with pytest.raises(ValueError, match="0 in all the imputed tables or in none"):
        covey.glm_cmcmc("y ~ x", [data, data.assign(w=data.n)], survey_weights="w")


def test_only_fits_with_the_same_weights_compare():
    data = table().assign(n=lambda d: 1 + d.n)
    fits = {f: covey.glm_cmcmc(f"y ~ {f}", data, weights="n", seed=1) for f in ("g", "x + g")}
    whole = {f: covey.glm_cmcmc(f"y ~ {f}", repeated(data), seed=1) for f in fits}
    pd.testing.assert_frame_equal(covey.compare(fits), covey.compare(whole), atol=0.4)
    with pytest.raises(ValueError, match="different weights"):
        covey.compare(fits | {"plain": covey.glm_cmcmc("y ~ x", data, seed=1)})


@pytest.mark.parametrize("level", [0.05, 0.25, 0.5])
def test_weighted_quantiles_lean_to_neither_side(level):
    values, counts = np.linspace(-1, 1, 100), np.arange(100) % 3 + 1
    light = Outcome(covey.gaussian(), values, weights=np.full(100, 0.1))
    assert light.quantile(values, level) == pytest.approx(
        -light.quantile(values, 1 - level), abs=0.03
    )
    whole = Outcome(covey.gaussian(), values, weights=1.0 * counts)
    assert whole.quantile(values, level) == pytest.approx(np.quantile(values.repeat(counts), level))
