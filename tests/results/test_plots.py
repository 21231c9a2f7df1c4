"""Plots draw what the tables say, on the axes given, with labels as plain text; and ArviZ."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
from kinds import WITH_EXTRAS, left_side
from simulated import FAMILIES, example

import covey

NAME = r"cost $\frac{$"


@pytest.fixture(scope="module")
def fit():
    data = example(covey.poisson(), 100).assign(g=["$a", "b$"] * 50).rename(columns={"x": NAME})
    return covey.glm_cmcmc(f"y ~ `{NAME}` + g + flag", data, "poisson", seed=1)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        *((kind, {}) for kind in ("intervals", "densities", "traces", "pairs", "check")),
        *(("effect", {"predictor": name}) for name in (NAME, "g", "flag")),
    ],
)
@pytest.mark.parametrize("given", [False, True])
def test_every_kind_draws_on_the_figure_given(fit, kind, options, given):
    ax = plt.subplots()[1] if given else None
    axes = np.ravel(fit.plot(kind, ax=ax, **options))
    axes[0].figure.canvas.draw()
    assert axes[0].has_data()
    assert len(plt.get_fignums()) == 1


def test_intervals_and_effects_show_the_tables_numbers(fit):
    ax = fit.plot("intervals", exponentiate=True, parameters=["flag"])
    ratios = np.exp(fit.draws["flag"])
    assert ax.lines[-1].get_xdata()[0] == pytest.approx(ratios.median())
    drawn = [lines.get_segments()[0][:, 0] for lines in ax.collections]
    np.testing.assert_allclose(drawn, np.quantile(ratios, [[0.25, 0.75], [0.025, 0.975]]))
    x, y = fit.plot("effect", predictor=NAME).lines[0].get_data()
    new = {NAME: x, "g": ["$a"] * 100, "flag": [0] * 100}
    np.testing.assert_allclose(y, fit.predict(new)["mean"])


@pytest.mark.parametrize("family", [*FAMILIES[1:5], *WITH_EXTRAS], ids=str)
def test_each_family_has_a_check(family):
    left = left_side(family)[0]
    ax = covey.glm_cmcmc(f"{left} ~ x", example(family, 200), family, seed=1).plot("check")
    assert "Observed" in [text.get_text() for text in ax.get_legend().get_texts()]


def test_the_school_models_plots():
    schools = covey.datasets.schools(50)
    fit = covey.kmr("cbind(obese, healthy) ~ poverty", schools.data, schools.Z, seed=1)
    assert len(fit.plot("h").lines[-1].get_xdata()) == 50
    assert np.all(np.diff(fit.plot("effect", predictor="poverty").lines[0].get_ydata()) > 0)


def test_a_wrong_kind_or_name_lists_the_right_ones(fit):
    with pytest.raises(ValueError, match="kind must be one of 'intervals'"):
        fit.plot("forest")
    with pytest.raises(ValueError, match="Did you mean 'flag'"):
        fit.plot("traces", parameters="flags")
    with pytest.raises(ValueError, match="predictor must name a column"):
        fit.plot("effect")


def test_arviz_raises_no_false_alarm_on_short_particles():
    import arviz

    fit = covey.glm_cmcmc(
        "y ~ I(x / 2)", example(covey.gamma(), 50), "gamma", move="random_walk", seed=1
    )
    table = arviz.summary(fit.to_arviz(), round_to="none")
    assert table.index.tolist() == ["beta[Intercept]", "beta[I(x / 2)]", "alpha"]
    np.testing.assert_allclose(table["mean"].astype(float), fit.summary()["mean"])
    assert table["r_hat"].astype(float).max() < 1.01
