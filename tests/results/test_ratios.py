"""Odds and rate ratios, in tables and in plots, from the well determined to the separated."""

import numpy as np
import pytest
from scipy import stats
from simulated import exposed_counts

import covey


def tick_labels(axis):
    axis.figure.canvas.draw()
    low, high = axis.get_view_interval()
    ticks = axis.get_major_ticks() + axis.get_minor_ticks()
    return [t.label1 for t in ticks if low <= t.get_loc() <= high and t.label1.get_text()]


@pytest.fixture(scope="module")
def rates():
    data = {"y": [900, 1010], "treated": [0, 1]}
    return covey.glm_cmcmc("y ~ treated", data, "poisson", ess=20_000, seed=1)


def test_a_rate_ratio_is_a_ratio_of_gammas(rates):
    row, exact = rates.summary(exponentiate=True).loc["treated"], stats.betaprime(1010, 900)
    truth = [exact.mean(), exact.std(), *exact.ppf([0.025, 0.5, 0.975])]
    np.testing.assert_allclose(row[:5], truth, atol=0.08 * exact.std())
    assert row["mcse"] == pytest.approx(exact.std() / row["ess"] ** 0.5, rel=0.2)


def test_a_short_ratio_axis_has_plain_labels_that_do_not_touch(rates):
    ax = rates.plot(exponentiate=True)
    labels = tick_labels(ax.xaxis)
    boxes = [label.get_window_extent() for label in labels]
    assert ax.get_xscale() == "log"
    assert {"1", "1.1", "1.2"} <= {label.get_text() for label in labels}
    assert all(box.count_overlaps(boxes) == 1 for box in boxes)


def test_a_ratio_that_a_few_draws_would_average_has_only_quantiles():
    data = {"sick": [5, 11, 9], "well": [14, 12, 0], "dish": ["rice", "salad", "shellfish"]}
    fit = covey.glm_cmcmc("cbind(sick, well) ~ dish", data, "binomial", seed=1)
    table, ratios = fit.summary(exponentiate=True), np.exp(fit.draws.iloc[:, 2:])
    assert table[["mean", "sd", "mcse"]].isna().sum(axis=1).tolist() == [0, 0, 3]
    np.testing.assert_allclose(table["mean"][:2], ratios.mean()[:2])
    np.testing.assert_allclose(table.iloc[:, 2:5].T, ratios.quantile([0.025, 0.5, 0.975]))
    points = fit.plot(exponentiate=True).lines[-1].get_xdata()
    np.testing.assert_allclose(points, ratios.median()[1:], rtol=1e-6)


def test_only_coefficients_are_exponentiated():
    data = {"y": np.random.default_rng(1).gamma(5, size=40), "x": np.arange(40) / 40}
    fit = covey.glm_cmcmc("y ~ x", data, "gamma", seed=1)
    np.testing.assert_allclose(
        fit.summary(exponentiate=True).loc["alpha"], fit.summary().loc["alpha"]
    )


def test_a_ratio_past_float64_is_named_in_the_plot_and_spares_the_others():
    rng = np.random.default_rng(2)
    grams = rng.normal(size=60) / 1000
    data = {"y": grams > 0, "grams": grams, "noise": rng.normal(size=60)}
    fit = covey.glm_cmcmc("y ~ grams + noise", data, "binomial", seed=1)
    ax = fit.plot(exponentiate=True)
    assert [(text.get_text(), text.get_position()[1]) for text in ax.texts] == [
        ("too far from 1 to draw", 0)
    ]
    assert ax.lines[-1].get_xdata()[1] == pytest.approx(np.exp(fit.draws.noise.median()))
    assert len(tick_labels(ax.xaxis)) > 1


def test_ratios_and_levels_in_the_summary():
    data = exposed_counts()
    fit = covey.glm_cmcmc("y ~ x + g + C(k) + offset(log(t))", data, "poisson", seed=1)
    summary = fit.summary(exponentiate=True, level=0.9)
    assert list(summary)[2:5] == ["q5", "q50", "q95"]
    assert summary.loc["x", "mean"] == pytest.approx(np.exp(fit.draws.x).mean())
    with pytest.raises(ValueError, match="not log ratios"):
        covey.glm_cmcmc("y ~ x", data).summary(exponentiate=True)
    with pytest.raises(ValueError, match="between 0 and 1"):
        fit.summary(level=95)
