"""The levels' effects as tables, in plots and for ArviZ; and a mixed model's printout."""

from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from mixed_fits import (
    SLOPES,
    SMOOTH,
    VISITS,
    assert_summarises,
    fitted,
    of_imputed,
    of_visits,
    thinned,
)

import covey
from covey.models.glm.mixed.plots import caterpillar
from covey.models.glm.mixed.ranef import Group
from covey.runtime.workers import Runtime


@pytest.fixture
def fit():
    return of_visits(SLOPES)


def test_the_table_summarises_the_draws(fit):
    draws, table = fit.ranef_draws("patient"), fit.ranef("patient", level=0.8)
    assert draws.index.equals(fit.draws.index)
    assert table.index.equals(draws.columns)
    assert table.index.names == ["level", "term"]
    assert table.index[:3].tolist() == [
        ("p001", "Intercept"),
        ("p001", "month"),
        ("p002", "Intercept"),
    ]
    assert_summarises(table, draws.to_numpy(), 0.8)


def test_each_effect_is_under_its_own_label(fit):
    """Given a draw's parameters, the effects are normal, with a mean that algebra gives."""
    patients, clinics = (pd.get_dummies(VISITS[g], dtype=float) for g in ("patient", "clinic"))
    z = np.hstack([patients, patients.mul(VISITS.month, axis=0), clinics])
    means = []
    for draw in fit.draws.sample(100, random_state=0).to_dict("records"):
        a, b = draw["sd[Intercept|patient]"], draw["sd[month|patient]"]
        both = a * b * draw["cor[Intercept,month|patient]"]
        prior = draw["sd[Intercept|clinic]"] ** 2 * np.eye(130)
        prior[:120, :120] = np.kron([[a * a, both], [both, b * b]], np.eye(60))
        rest = VISITS.score - draw["Intercept"] - draw["month"] * VISITS.month
        means.append(np.linalg.solve(z.T @ z + draw["sigma2"] * np.linalg.inv(prior), z.T @ rest))
    by_term = fit.ranef("patient").swaplevel()
    found = pd.concat([by_term.loc["Intercept"], by_term.loc["month"], fit.ranef("clinic")])
    assert (np.abs(found["mean"] - np.mean(means, axis=0)) < 0.4 * found["sd"]).all()


def test_terms_of_one_group_are_joined_under_the_users_labels():
    data = VISITS.assign(patient=1000 - VISITS.index // 5)
    fit = fitted("score ~ month + (1 | patient) + (0 + month | patient)", data)
    draws, effects = fit.ranef_draws(), fit._record.state.effects.reshape(-1, 2, 60)
    assert fit.ranef()["mean"].unstack().shape == (60, 2)
    np.testing.assert_array_equal(draws[942][["Intercept", "month"]], effects[:, :, 1])


@pytest.mark.parametrize(
    ("group", "message"),
    [
        (None, "Name one of this model's groups: 'patient', 'clinic'"),
        ("Patient", "'Patient' is not one of the groups.*Did you mean 'patient'"),
        (["patient"], "not one of the groups"),
    ],
)
def test_a_group_must_be_named_rightly(fit, group, message):
    for method in (fit.ranef, fit.ranef_draws, lambda group: fit.plot("ranef", group=group)):
        with pytest.raises(ValueError, match=message):
            method(group)


def test_a_smooth_is_no_group():
    assert len(of_visits(SMOOTH).ranef()) == 120
    with pytest.raises(ValueError, match="no group terms"):
        of_visits("score ~ s(age)").ranef()


def test_changing_the_draws_leaves_the_fit_as_it_is(fit):
    before, draws = fit.ranef("clinic"), fit.ranef_draws("clinic")
    draws.iloc[:] = 0
    pd.testing.assert_frame_equal(fit.ranef("clinic"), before)


def test_thinned_effects_keep_the_rows_of_their_draws(fit):
    some = (few := thinned(fit)).ranef_draws("patient")
    assert few.draws.equals(fit.draws)
    assert len(some) < len(fit.draws) / 2
    np.testing.assert_allclose(some, fit.ranef_draws("patient").loc[some.index], rtol=1e-6)
    assert_summarises(few.ranef("patient"), some.to_numpy(float))
    assert f"use {len(some):,} draws" in " ".join(str(few).split())


@pytest.mark.parametrize("change", [lambda fit: fit, thinned], ids=["whole", "thinned"])
def test_pooled_effects_stay_with_their_parameters(change):
    fit = change(of_imputed())
    drawn = {
        (*parameters, float(np.float32(effect)))
        for table in of_imputed()._record.tables
        for parameters, effect in zip(table.flat, table.state.effects[..., 0].flat, strict=True)
    }
    found = fit.ranef_draws("patient")["p001", "Intercept"]
    assert found.index.equals(fit.draws.index)
    assert {*map(tuple, np.column_stack([fit.draws.iloc[:, 2:], np.float32(found)]))} <= drawn


def test_imputed_tables_follow_rubins_rules():
    fit = of_imputed()
    draws, table = fit.ranef_draws("patient"), fit.ranef("patient")
    by_table = draws.groupby((fit.draws.particle - 1) * 3 // fit.draws.particle.max())
    variance = by_table.var().mean() + (1 + 1 / 3) * by_table.mean().var()
    np.testing.assert_allclose(table["sd"], np.sqrt(variance), rtol=2e-3)
    summary = fit.summary()
    assert np.isfinite(summary.to_numpy()).all()
    assert (summary.filter(like="sd[", axis=0)["q2.5"] > 0).all()
    assert (summary.filter(like="cor[", axis=0)[["q2.5", "q97.5"]].abs() < 1).all(axis=None)


def test_the_printout_has_the_groups_the_smooths_and_their_priors():
    fit = of_visits(SMOOTH)
    text = " ".join(str(fit).split())
    smooth = next(own for own in fit._model.design.components if own.kind == "smooth")
    assert text.startswith("Bayesian mixed model: gaussian family, identity link")
    assert "Groups: patient (60 levels)" in text
    assert f"Smooths: s(age) ({len(smooth.names)} penalised basis functions)" in text
    for own in fit._record.state.component_priors:
        assert all(line in text for line in own.descriptions)
    assert all(name in fit._repr_html_() for name in ["sd[s(age)]", "cor[Intercept,month|patient]"])


def test_the_verdict_names_a_group_whose_effects_are_slow(fit):
    convergence = fit._record.convergence
    slow = replace(convergence.diagnostics, ess=np.r_[convergence.diagnostics.ess[:-1], 12])
    record = replace(fit._record, convergence=replace(convergence, diagnostics=slow))
    assert "an effect of clinic has a bulk ESS of 12" in covey.MixedFit(record, Runtime()).verdict


def test_only_coefficients_are_exponentiated():
    fit = fitted("relapse ~ month + (1 | clinic)", family="binomial")
    ratios, plain = fit.summary(exponentiate=True)["q50"], fit.summary()["q50"]
    np.testing.assert_allclose(ratios, [*np.exp(plain[:2]), plain.iloc[2]], rtol=1e-5)


def test_arviz_gets_the_effects_unless_they_were_thinned(fit):
    posterior = fit.to_arviz().posterior
    slopes = posterior["month|patient"].sel(patient_level="p007").to_numpy().ravel()
    sds = posterior["sd[month|patient]"].to_numpy().ravel()
    expected = fit.ranef_draws("patient")["p007", "month"], fit.draws["sd[month|patient]"]
    assert set(zip(slopes, sds, strict=True)) == set(zip(*expected, strict=True))
    assert "month|patient" not in thinned(fit).to_arviz().posterior


def test_arviz_takes_cuts_and_names_with_slashes():
    data = VISITS.assign(grade=pd.qcut(VISITS.score, 3, labels=False))
    posterior = fitted("grade ~ month + (I(month / 12) || clinic)", data, "ordinal").to_arviz()
    assert posterior.posterior["cut"].shape[2] == 2
    assert "sd[I(month ÷ 12)|clinic]" in posterior.posterior


def test_the_caterpillar_puts_each_level_beside_its_name(fit):
    axes, means = fit.plot("ranef", group="patient"), fit.ranef("patient")["mean"].unstack()
    names = [label.get_text() for label in axes[0].get_yticklabels()]
    assert names == list(means["Intercept"].sort_values(ascending=False).index)
    for ax, term in zip(axes, means, strict=True):
        assert ax.get_title() == term
        np.testing.assert_allclose(ax.lines[-1].get_xdata(), means.loc[names, term])


def drawn(levels, terms, ax=None):
    group = Group("$g$", levels, terms, np.zeros((len(levels), len(terms))))
    mean = np.random.default_rng(0).normal(size=group.columns.size)
    table = pd.DataFrame({"mean": mean, "lower": mean - 1, "upper": mean + 1})
    ax = np.ravel(caterpillar(group, table, 0.95, ax))[0]
    ax.figure.canvas.draw()
    return ax, mean


def test_the_caterpillar_takes_any_text():
    drawn(pd.Index([r"$\oops$", "long " * 60, "a\nb"]), [r"$\x$", "b", "c", "d", "e"])


def test_the_caterpillar_of_very_many_levels_keeps_the_extremes():
    ax, mean = drawn(pd.RangeIndex(100_000), ["Intercept"], plt.subplots()[1])
    shown = ax.lines[-1].get_xdata()
    assert (len(shown), shown[0], shown[-1]) == (400, mean.max(), mean.min())
