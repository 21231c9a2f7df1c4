"""Predictions for fitted, new and no groups, against sums worked out one row at a time."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from kinds import EVERY_FAMILY, left_side
from mixed_fits import (
    IMPUTED,
    SLOPES,
    SMOOTH,
    VISITS,
    assert_summarises,
    fitted,
    of_imputed,
    of_visits,
    predictor,
    thinned,
)
from scipy import special, stats

import covey
from covey.results.rows import rows_of
from covey.runtime.workers import Runtime
from covey.terms.effects import Population

pytestmark = pytest.mark.filterwarnings("ignore::covey.LooWarning")
NEW = pd.DataFrame(
    {"month": [1.5, 20, 4], "patient": ["p009", "p002", "p009"], "clinic": ["A", "J", "C"]},
    index=["x", "y", "z"],
)
STRANGERS = pd.DataFrame({"month": [0, 12, 12], "patient": ["u", "u", "v"], "clinic": "A"})


@pytest.fixture
def fit():
    return of_visits(SLOPES)


@pytest.mark.parametrize("change", [lambda fit: fit, thinned], ids=["whole", "thinned"])
@pytest.mark.parametrize("choice", ["fitted", "new"])
@pytest.mark.parametrize("new", [None, NEW], ids=["fitted rows", "new rows"])
def test_a_seen_level_has_its_own_effects(fit, new, choice, change):
    fit = change(fit)
    table, data = fit.predict(new, group_effects=choice), VISITS if new is None else new
    assert table.index.equals(data.index)
    assert_summarises(table, predictor(fit, data))


def test_rows_are_merged_only_if_their_levels_and_slopes_agree():
    data = pd.concat([VISITS] * 2, ignore_index=True)
    fit = fitted("score ~ 1 + (month | clinic)", data)
    assert fit._model.design.repeats
    eta = predictor(fit, data, ["clinic"])
    assert_summarises(fit.predict(), eta)
    assert_summarises(fit.predict(data), eta)


def test_zero_needs_no_groups(fit):
    assert_summarises(fit.predict(NEW[["month"]], group_effects="zero"), predictor(fit, NEW, ()))
    assert_summarises(fit.predict(group_effects="zero"), predictor(fit, VISITS, ()))
    with pytest.raises(ValueError, match="no column 'patient'"):
        fit.predict(NEW[["month", "clinic"]])


def test_a_smooth_always_counts():
    fit = of_visits(SMOOTH)
    components, effects = fit._model.design.components, fit._record.state.effects
    at = [own.kind for own in components].index("smooth")
    first, smooth = sum(own.size for own in components[:at]), components[at]
    curve = effects.reshape(len(fit.draws), -1)[:, first : first + smooth.size] @ smooth.values.T
    line = fit.draws[fit.coef().index].to_numpy() @ fit._model.design.matrix.toarray().T
    assert_summarises(fit.predict(VISITS[["month", "age"]], group_effects="zero"), line + curve)
    own = fit.ranef_draws().to_numpy().reshape(-1, 60, 2)[:, VISITS.index // 5]
    whole = line + curve + own[..., 0] + own[..., 1] * VISITS.month.to_numpy()
    assert_summarises(fit.predict(), whole)
    assert_summarises(fit.predict(VISITS), whole)


def test_an_unseen_level_is_named_with_its_row_and_the_remedy(fit):
    rows = NEW.assign(patient=["p001", None, "p0O3"])
    for method in (fit.predict, fit.posterior_predict):
        with pytest.raises(ValueError, match=r"patient .*'p0O3' in row 'z'.*group_effects='new'"):
            method(rows)
        with pytest.raises(ValueError, match="group_effects must be one of 'fitted', 'new'"):
            method(rows, group_effects="none")


def test_a_row_with_no_label_gets_no_prediction(fit):
    rows = NEW.assign(patient=["p009", None, "p009"])
    assert fit.predict(rows, group_effects="new")["mean"].isna().tolist() == [False, True, False]
    assert fit.predict(rows[1:2])["mean"].isna().all()


def test_a_new_levels_effects_have_each_draws_covariance(fit):
    """Whitened by its own draw's covariance, each new level's pair is standard normal."""
    count, draws = 30, fit.draws
    rows = pd.DataFrame({"month": [0, 1] * count, "patient": np.arange(2 * count) // 2})
    posterior, rows = fit._posterior_with("new"), rows.assign(clinic="A")
    found = rows_of(posterior, rows)
    eta = posterior.predictor(found, posterior.usual_draws)(slice(0, 2 * count))
    effects = eta - predictor(fit, rows, ["clinic"])
    first = effects[:, ::2] / draws[["sd[Intercept|patient]"]].to_numpy()
    second = (effects[:, 1::2] - effects[:, ::2]) / draws[["sd[month|patient]"]].to_numpy()
    cor = draws[["cor[Intercept,month|patient]"]].to_numpy()
    normals = np.hstack([first, (second - cor * first) / np.sqrt(1 - cor**2)])
    assert stats.kstest(normals.ravel(), "norm").pvalue > 1e-3
    assert np.abs(np.cov(normals.T) - np.eye(2 * count)).max() < 6 / len(draws) ** 0.5
    assert abs(np.mean(normals[:, :count] * normals[:, count:] * cor)) < 4 / normals.size**0.5


def test_three_correlated_effects_keep_their_pairs_apart():
    sds, cors = np.array([[1.0, 2.0, 3.0]]), np.array([[0.1, -0.5, 0.7]])
    root = Population(sds, cors, (1,)).roots(np.arange(1))[:, :, 0]
    np.testing.assert_allclose(root @ root.T, [[1, 0.2, -1.5], [0.2, 4, 4.2], [-1.5, 4.2, 9]])


def test_simulated_rows_of_a_new_level_share_its_effects(fit):
    outcomes = fit.posterior_predict(STRANGERS, seed=1, group_effects="new")
    noise, draws = outcomes - predictor(fit, STRANGERS, ["clinic"]), fit.draws
    a, b = draws["sd[Intercept|patient]"], draws["sd[month|patient]"]
    both = (a * b * draws["cor[Intercept,month|patient]"]).mean()
    z = np.column_stack([np.ones(3), STRANGERS.month])
    shared = z @ [[(a * a).mean(), both], [both, (b * b).mean()]] @ z.T
    expected = shared * [[1, 1, 0], [1, 1, 0], [0, 0, 1]] + draws.sigma2.mean() * np.eye(3)
    errors = np.sqrt(2 * np.outer(np.diag(expected), np.diag(expected)) / len(draws))
    assert (np.abs(np.cov(noise.T) - expected) < 4 * errors).all()


def test_a_new_level_is_the_same_in_any_block_call_or_thread(fit):
    others = pd.DataFrame({"month": 3, "patient": [f"n{n}" for n in range(1500)], "clinic": "K"})
    rows = pd.concat([STRANGERS, others, STRANGERS], ignore_index=True)
    one, two = (covey.MixedFit(fit._record, Runtime(threads, False)) for threads in (1, 2))
    table = two.predict(rows, group_effects="new")
    np.testing.assert_allclose(table[-3:], table[:3])
    np.testing.assert_allclose(table[2:3], one.predict(STRANGERS[2:], group_effects="new"))
    np.testing.assert_array_equal(
        *(own.posterior_predict(rows, seed=2, group_effects="new") for own in (one, two))
    )


def test_many_new_levels_take_little_memory(fit):
    rows = pd.DataFrame({"month": 3, "patient": [f"n{n}" for n in range(10_000)], "clinic": "A"})
    fit = covey.MixedFit(fit._record, Runtime(1, False))
    fit.predict(rows[:500], group_effects="new")
    tracemalloc.start()
    fit.predict(rows, group_effects="new")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 60e6 < 8 * len(rows) * len(fit.draws)


def test_each_imputed_table_has_its_own_rows_and_effects():
    fit = of_imputed()
    tables = ((fit.draws.particle - 1) * 3 // fit.draws.particle.max()).to_numpy()[:, None]
    eta = np.choose(tables, [predictor(fit, table) for table in IMPUTED])
    np.testing.assert_allclose(fit.predict()["mean"], eta.mean(axis=0))
    for own in (fit, thinned(fit)):
        np.testing.assert_allclose(own.predict(NEW)["mean"], predictor(own, NEW).mean(axis=0))
        assert np.isfinite(own.predict(STRANGERS, group_effects="new")).all(axis=None)
        assert np.isfinite(own.loo().elpd)


@pytest.mark.parametrize("weights", [None, "w"])
def test_loo_leaves_out_one_row_given_its_group(weights):
    data = VISITS.assign(w=1 + VISITS.index % 3)
    fit = fitted("score ~ month + (1 | clinic)", data, weights=weights)
    logs = stats.norm.logpdf(
        data.score, predictor(fit, data, ["clinic"]), fit.draws[["sigma2"]] ** 0.5
    )
    unsmoothed, loo = np.log(len(logs)) - special.logsumexp(-logs, axis=0), fit.loo()
    np.testing.assert_allclose(loo.pointwise["elpd"], unsmoothed, atol=0.02)
    assert loo.elpd == pytest.approx(np.sum(unsmoothed * (data.w if weights else 1)), abs=1)
    assert "given the other rows of its clinic" in str(loo)


def test_compare_takes_plain_smooth_and_mixed_fits(fit):
    fits = {"plain": fitted("score ~ month"), "smooth": of_visits("score ~ s(age)"), "mixed": fit}
    assert covey.compare(fits).index[0] == "mixed"
    assert "other rows" not in str(fits["smooth"].loo())


def test_an_effect_for_each_row_makes_loo_warn():
    counts = np.random.default_rng(1).poisson(np.exp(3 + np.linspace(-2, 2, 40)))
    fit = fitted("y ~ 1 + (1 | row)", {"y": counts, "row": range(40)}, "poisson")
    with pytest.warns(covey.LooWarning):
        fit.loo(refit=0)
    assert not fit.loo().n_unreliable


@pytest.mark.parametrize("choice", ["zero", "fitted", "new"])
def test_the_effect_plot_is_of_a_typical_the_commonest_or_a_new_group(choice):
    data = pd.concat([VISITS, VISITS[VISITS.patient == "p012"]], ignore_index=True)
    fit = fitted("score ~ month + (1 | clinic / patient)", data)
    options = {} if choice == "zero" else {"group_effects": choice}
    ax = fit.plot("effect", predictor="month", **options)
    labels = {"clinic": "other", "patient": "other"}
    labels = labels if choice == "new" else {"clinic": "B", "patient": "p012"}
    if choice == "fitted":
        assert data.clinic.mode()[0] == "B"
    rows = pd.DataFrame({"month": [0, 12]}).assign(**labels)
    expected, band = fit.predict(rows, group_effects=choice), ax.collections[0].get_paths()[0]
    slack = 0.4 * expected["sd"].max() if choice == "new" else 1e-9
    np.testing.assert_allclose(ax.lines[0].get_ydata()[[0, -1]], expected["mean"], atol=slack)
    assert band.vertices[:, 1].max() == pytest.approx(expected["upper"].max(), abs=slack)


def test_the_effect_plot_can_be_of_a_group(fit):
    with pytest.raises(ValueError, match="only in group terms"):
        fit.plot("effect", predictor="clinic")
    means = fit.plot("effect", predictor="clinic", group_effects="fitted").lines[0].get_xdata()
    np.testing.assert_allclose(np.diff(means), np.diff(fit.ranef("clinic")["mean"]))


@pytest.mark.parametrize("family", EVERY_FAMILY, ids=str)
def test_every_family_predicts_checks_and_plots(family):
    rng, (left, trials) = np.random.default_rng(2), left_side(family)
    data = pd.DataFrame({"x": rng.normal(size=120), "g": np.arange(120) % 8})
    share = special.expit(0.3 * data.x + rng.normal(0, 0.4, 8)[data.g] + rng.normal(0, 0.4, 120))
    draws = rng.binomial(trials if family.counts_successes else 3, share)
    data["y"] = draws if family.is_discrete else share
    fit = fitted(f"{left} ~ x + (1 | g)", data, family, ess=200)
    eta = predictor(fit, data, ["g"])
    assert_summarises(fit.predict(scale="link"), eta)
    if not family.has_cuts:
        assert_summarises(fit.predict(), family.mean(eta))
    rows = {"x": [0, 1], "g": [3, 99]}
    assert fit.posterior_predict(rows, draws=7, seed=1, group_effects="new").shape == (7, 2)
    assert np.isfinite(fit.loo().elpd)
    for kind in ("check", "ranef", "intervals"):
        fit.plot(kind)
    fit.plot("effect", predictor="x")


def test_a_prior_alone_predicts():
    fit = fitted(SLOPES, prior_only=True)
    assert_summarises(fit.predict(NEW), predictor(fit, NEW))
    standard = fit.ranef_draws("clinic").div(fit.draws["sd[Intercept|clinic]"], axis=0)
    assert stats.kstest(standard.to_numpy().ravel(), "norm").pvalue > 1e-3
    fit.plot("check")
