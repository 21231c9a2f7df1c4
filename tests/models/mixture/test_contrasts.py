"""A mixture's summaries and plots where quantiles are no guide: binary exposures, and ties."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

import covey


def h(mercury, arsenic, smoker):
    return 1.5 * mercury + arsenic * (1 + smoker) + 2 * smoker


@pytest.fixture(scope="module")
def data():
    """Mercury is detected in a fifth of the people, and two in five smoke."""
    rng, row = np.random.default_rng(1), np.arange(70)
    columns = {
        "mercury": np.where(row % 5 == 2, rng.uniform(0.3, 2, 70), 0.1),
        "arsenic": rng.normal(size=70),
        "smoker": 1 * (row < 28),
    }
    return pd.DataFrame(columns | {"y": h(**columns) + rng.normal(0, 0.15, 70)})


@pytest.fixture(scope="module")
def fit(data):
    exposures = ["mercury", "arsenic", "smoker"]
    return covey.kmr_mixture("y ~ 1", data, exposures, varsel=False, ess=100, seed=1)


def assert_near(table, truth):
    np.testing.assert_allclose(table["mean"], truth, atol=0.2)
    assert (table["sd"] > 0).all()


def test_overall_risk_holds_a_binary_exposure_unless_it_is_named(fit, data):
    rise = data.arsenic.quantile(0.75) - data.arsenic.median()
    assert_near(fit.overall_risk([0.75]), rise)
    both = h(0, data.arsenic.quantile(0.75), 1) - h(0, data.arsenic.median(), 0)
    assert_near(fit.overall_risk([0.75], exposures=["arsenic", "smoker"]), both)


def test_a_binary_exposure_changes_between_its_values_and_is_held_among_the_others(fit, data):
    quartiles = data.arsenic.quantile([0.25, 0.5, 0.75]).to_numpy()
    assert_near(fit.single_risk(exposures=["smoker"], change=(0.1, 0.3)), 2 + quartiles)
    assert_near(fit.single_risk(exposures=["smoker"], change=(0.3, 0.1)), -2 - quartiles)
    assert_near(fit.single_risk(exposures=["arsenic"]), np.ptp(quartiles))
    assert_near(fit.interaction_risk(exposures=["smoker"]), np.ptp(quartiles))


def test_curves_and_surfaces_visit_only_a_binary_exposures_two_values(fit, data):
    curve = fit.response_curves(["smoker"])
    assert curve["value"].tolist() == [0, 1]
    assert_near(curve[1:], 2 + data.arsenic.median())
    for quantiles in (None, [0.25, 0.5]):
        surface = fit.response_surface("arsenic", "smoker", quantiles=quantiles, points=5)
        assert surface["smoker"].tolist() == [0] * 5 + [1] * 5
        truth = h(0, surface.arsenic, surface.smoker) - data.arsenic.median()
        assert_near(surface.iloc[[2, 7]], truth[[2, 7]])


def test_tied_quantiles_give_nan_and_a_warning_and_spare_the_rest(fit, data):
    with pytest.warns(covey.NotEstimableWarning, match="tied in 'mercury'.*`change`"):
        table = fit.single_risk([0.5]).set_index("exposure").drop(columns="quantile")
    assert table.isna().sum(axis=1).to_dict() == {"mercury": 5, "arsenic": 0, "smoker": 0}
    rise = 1.5 * (data.mercury.quantile(0.95) - 0.1)
    assert_near(fit.single_risk([0.5], change=(0.25, 0.95), exposures=["mercury"]), rise)
    with pytest.warns(covey.NotEstimableWarning, match="tied in 'mercury'.*`quantiles`"):
        table = fit.overall_risk([0.25, 0.5, 0.95], exposures=["mercury"])
    np.testing.assert_allclose(table["mean"], [np.nan, 0, rise], atol=0.2)


def test_an_interaction_needs_another_exposure_that_moves(fit):
    with pytest.warns(covey.NotEstimableWarning, match="other than 'arsenic'"):
        assert fit.interaction_risk(exposures=["arsenic"])["mean"].isna().all()


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_plots_show_nothing_between_a_binary_exposures_values(fit):
    assert fit.plot("curves", exposures=["smoker"])[0].get_xticks().tolist() == [0, 1]
    ax = fit.plot("surface", a="arsenic", b="smoker", points=5)
    table = fit.response_surface("arsenic", "smoker", points=5)
    assert ax.get_yticks().tolist() == [0, 1]
    np.testing.assert_allclose(
        ax.collections[0].get_array().filled(np.nan).ravel(), table["mean"].where(table.near_data)
    )
    assert legend(fit.plot("slices", a="arsenic", b="smoker", points=5)) == ["0", "1"]
    ax = fit.plot("slices", a="smoker", b="arsenic")
    assert [line.get_linestyle() for line in ax.lines[1:]] == ["None"] * 3


def test_plots_name_ties(fit):
    ax = fit.plot("slices", a="arsenic", b="mercury", quantiles=[0.25, 0.5, 0.9], points=5)
    assert legend(ax) == ["25%, 50% (tied)", "90%"]
    with pytest.warns(covey.NotEstimableWarning):
        ax = fit.plot("single")
    assert [(text.get_text(), text.get_position()[1]) for text in ax.texts] == [
        ("not estimable", 0)
    ]


@pytest.fixture(scope="module")
def steep():
    """Nobody at a low dose is a case, so a ratio to their risk has no upper bound to speak of."""
    rng = np.random.default_rng(2)
    dose, other = rng.normal(size=(2, 50))
    data = {"y": rng.random(50) < special.expit(5 * dose - 2), "dose": dose, "other": other}
    family = covey.binomial("probit")
    return covey.kmr_mixture("y ~ 1", data, ["dose", "other"], family, ess=100, seed=1)


def test_a_risk_ratio_with_no_mean_still_has_its_median(steep):
    up, down = (
        steep.contrast({"dose": to}, {"dose": -to}, scale="ratio", level=0.01).iloc[0]
        for to in (1, -1)
    )
    assert np.isnan(up["mean"])
    assert 10 < up["lower"] < up["median"] < up["upper"]
    assert up["median"] * down["median"] == pytest.approx(1)


def test_risk_ratios_are_drawn_as_medians_on_log_scales(steep):
    ax = steep.plot("single", quantiles=[0.5], scale="ratio")
    assert ax.get_xscale() == "log"
    np.testing.assert_allclose(
        ax.lines[-1].get_xdata(), steep.single_risk([0.5], scale="ratio")["median"]
    )
    assert steep.plot("curves", points=4, scale="ratio")[0].get_yscale() == "log"
    ax = steep.plot("surface", a="dose", b="other", points=5, scale="ratio")
    ax.figure.canvas.draw()
    assert ax.figure.axes[-1].get_yscale() == "log"
