"""Average marginal effects, against statsmodels' margins and against draws averaged by hand."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from kinds import EVERY_FAMILY, left_side
from scipy import special
from simulated import example

import covey

COLUMNS = ["variable", "contrast", "mean", "sd", "lower", "upper", "p_positive"]


def people(rows, seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(
        {
            "x": rng.normal(1, 1, rows),
            "z": rng.uniform(1, 9, rows),
            "g": rng.choice(["a", "b", "c"], rows),
            "male": rng.integers(0, 2, rows),
            "t": rng.uniform(1, 4, rows),
            "site": rng.integers(0, 12, rows),
            "w": rng.integers(1, 5, rows),
        }
    )
    eta = -0.8 + 0.5 * data.x - 0.15 * data.x**2 + np.sin(data.z / 2) + 0.4 * data.male * data.x
    eta += 0.4 * (data.g == "b") + rng.normal(0, 0.4, 12)[data.site]
    data["case"], data["y"] = rng.binomial(1, special.expit(eta)), eta + rng.normal(size=rows)
    return data.assign(count=rng.poisson(np.exp(eta) * data.t))


DATA = people(400)


def by_hand(fit, data, name, values, weights=None, **options):
    """(values, draws, ...): the mean over the rows, with the column set to each of the values."""
    each = [fit.posterior_epred(data.assign(**{name: value}), **options) for value in values]
    return np.array([np.average(draws, 1, weights) for draws in each])


def slope_by_hand(fit, data, name, **options):
    low, high = by_hand(fit, data, name, [data[name] - 1e-5, data[name] + 1e-5], **options)
    return (high - low) / 2e-5


def assert_draws(found, expected):
    found = found.to_numpy().reshape(np.shape(expected))
    np.testing.assert_allclose(found, expected, rtol=0, atol=0.01 * np.std(expected, axis=0).min())


@pytest.mark.parametrize(
    ("model", "family", "y"), [("logit", "binomial", "case"), ("poisson", "poisson", "count")]
)
def test_they_are_statsmodels_margins(model, family, y):
    data, formula = people(5000), f"{y} ~ x + male + z"
    theirs = getattr(smf, model)(formula, data).fit(disp=0).get_margeff(dummy=True)
    ours = covey.glm_cmcmc(formula, data, family, seed=1).effects()
    assert list(ours) == COLUMNS
    assert ours.contrast.tolist() == ["slope", "1 - 0", "slope"]
    assert (abs(ours["mean"] - theirs.margeff) < 0.2 * theirs.margeff_se).all()
    np.testing.assert_allclose(ours.sd, theirs.margeff_se, rtol=0.1)


def test_they_are_the_delta_methods_through_squares_splines_interactions_and_an_offset():
    data, right = people(8000), "x * male + I(x**2) + bs(z, df=5) + g"
    theirs = smf.glm(f"count ~ {right}", data, family=sm.families.Poisson(), exposure=data.t).fit()
    data = data[data.z.between(1.01, 8.99)]
    fit = covey.glm_cmcmc(f"count ~ {right} + offset(log(t))", people(8000), "poisson", seed=1)
    ours = fit.effects(newdata=data).set_index(["variable", "contrast"])

    def mean_and_slopes(name, value):
        matrix = theirs.get_prediction(data.assign(**{name: value}), exposure=data.t)
        rows = theirs._transform_predict_exog(data.assign(**{name: value}))[0]
        return np.append(matrix.predicted_mean.mean(), matrix.predicted_mean @ rows / len(data))

    cases = {(n, "slope"): (data[n] - 1e-4, data[n] + 1e-4, 2e-4) for n in "xz"}
    cases |= {("male", "1 - 0"): (0, 1, 1), ("g", "c - a"): ("a", "c", 1)}
    for key, (low, high, step) in cases.items():
        mean, *slopes = (mean_and_slopes(key[0], high) - mean_and_slopes(key[0], low)) / step
        sd = (slopes @ theirs.cov_params().to_numpy() @ slopes) ** 0.5
        assert abs(ours.loc[key, "mean"] - mean) < 0.2 * sd
        assert ours.loc[key, "sd"] == pytest.approx(sd, rel=0.1)


@pytest.mark.parametrize("family", EVERY_FAMILY, ids=str)
def test_every_family_averages_within_each_draw(family):
    data = example(family, 120).assign(u=np.linspace(1, 2, 120), g=["a", "b", "c"] * 40)
    fit = covey.glm_cmcmc(
        f"{left_side(family)[0]} ~ x + u * flag + g", data, family, seed=1, ess=400
    )
    for name in ("x", "u"):
        assert_draws(fit.effects(name, draws=True), slope_by_hand(fit, data, name))
    for name, values in {"flag": [0, 1], "g": ["a", "b", "c"]}.items():
        first, *others = by_hand(fit, data, name, values)
        assert_draws(fit.effects(name, draws=True), np.stack(others - first, axis=1))


@pytest.fixture(scope="module")
def fit():
    return covey.glm_cmcmc("case ~ x * male + I(x**2) + log(z) + g", DATA, "binomial", seed=1)


def test_by_at_and_ratios(fit):
    options = {"by": ["male", "g"], "at": (0, 1, 2.5), "scale": "ratio"}
    table, draws = fit.effects("x", **options, level=0.8), fit.effects("x", **options, draws=True)
    assert list(table) == ["male", "g", *COLUMNS]
    assert table.contrast.tolist() == ["1 / 0", "2.5 / 0"] * 6
    first, last = by_hand(fit, DATA[(DATA.male == 1) & (DATA.g == "b")], "x", [0, 2.5])
    np.testing.assert_allclose(own := draws[1, "b", "x", "2.5 / 0"], last / first)
    expected = [own.mean(), own.std(), *own.quantile([0.1, 0.9]), (own > 1).mean()]
    np.testing.assert_allclose(table.iloc[9, -5:].astype(float), expected)


def test_a_rate_ratio_is_the_exp_of_its_coefficient():
    fit = covey.glm_cmcmc("count ~ x + g + offset(log(t))", DATA, "poisson", seed=1)
    expected = np.exp(fit.draws[["x", "g[T.b]", "g[T.c]"]].to_numpy())
    np.testing.assert_allclose(fit.effects(scale="ratio", draws=True), expected, rtol=1e-5)
    np.testing.assert_allclose(fit.effects("t", at=(1, 3), scale="ratio")["mean"], 3)


def test_by_takes_a_column_that_the_model_lacks(fit):
    expected = fit.effects("x", by="site", newdata=DATA)
    pd.testing.assert_frame_equal(fit.effects("x", by=DATA.site[::-1]), expected)
    with pytest.raises(ValueError, match=r"by=data\['site'\]"):
        fit.effects("x", by="site")
    with pytest.raises(ValueError, match="cannot be matched"):
        fit.effects("x", by=DATA.site[1:])


@pytest.mark.parametrize("given", [False, True])
def test_counts_and_frequencies_stand_for_their_rows(given):
    rows = people(3000).assign(x=lambda table: table.x.round())
    cells = rows.groupby(["x", "g"]).case.agg(k="sum", n="size").reset_index()
    counted = rows.groupby(["x", "g", "case"]).size().reset_index(name="n")
    for formula, data, options in [
        ("cbind(k, n - k)", cells, {}),
        ("case", counted, {"weights": "n"}),
    ]:
        fit = covey.glm_cmcmc(f"{formula} ~ x * g", data, "binomial", seed=1, **options)
        found = fit.effects("x", newdata=data if given else None, draws=True)
        assert_draws(found, slope_by_hand(fit, rows, "x"))


def test_repeated_rows_and_survey_weights():
    data = people(2000).assign(x=lambda table: table.x.round())
    fit = covey.glm_cmcmc("case ~ x + g", data, "binomial", survey_weights="w", seed=1)
    first, second = by_hand(fit, data, "g", ["a", "b"], data.w)
    assert_draws(fit.effects("g", draws=True).iloc[:, 0], second - first)


@pytest.mark.parametrize("group_effects", ["fitted", "zero"])
def test_group_terms_and_smooths(group_effects):
    fit = covey.glm_cmcmc("case ~ x + s(z) + g + (x | site)", DATA, "binomial", seed=1)
    assert fit.effects().variable.unique().tolist() == ["x", "g", "z"]
    for name in "xz":
        found = fit.effects(name, draws=True, group_effects=group_effects)
        assert_draws(found, slope_by_hand(fit, DATA, name, group_effects=group_effects))
    first, second = by_hand(fit, DATA, "z", [2, 7], group_effects=group_effects)
    assert_draws(
        fit.effects("z", at=(2, 7), draws=True, group_effects=group_effects), second - first
    )


def test_each_imputed_table_averages_over_its_own_rows():
    tables = [DATA, DATA.assign(x=DATA.x + 0.3 * (DATA.index % 2)), DATA.assign(x=DATA.x * 0.8)]
    fit = covey.glm_cmcmc("case ~ x + I(x**2) + male", tables, "binomial", seed=1)
    owners = (fit.draws.particle - 1) * 3 // fit.draws.particle.max()
    expected = np.choose(owners, [slope_by_hand(fit, table, "x") for table in tables])
    assert_draws(fit.effects("x", draws=True), expected)
    assert fit.effects("x").sd[0] > expected.std()
    linear = covey.glm_cmcmc("y ~ x + male", tables, seed=1)
    limits = linear.summary().loc["x", ["q2.5", "q97.5"]]
    np.testing.assert_allclose(linear.effects("x").loc[0, ["lower", "upper"]].astype(float), limits)
    level = 2 * linear.effects("male").p_positive[0] - 1
    assert abs(linear.effects("male", level=min(level, 0.999)).lower[0]) < 0.02 or level > 0.999


@pytest.mark.parametrize(
    ("term", "ends"),
    [
        ("cut(z, c(0, 3, 9))", (2, 6)),
        ("I(z > 8)", (5, 9)),
        ("I(z == 4)", (4, 6)),
        ("I(x * (z > 4))", (3, 7)),
        ("sqrt(z - 1)", None),
    ],
)
def test_a_number_with_no_slope_moves_between_its_steps(term, ends):
    data = DATA.assign(z=DATA.z.round())
    if not ends:
        data = DATA.assign(z=DATA.z.clip(2) - 1)
        ends = data.z.quantile([0.25, 0.75])
    fit = covey.glm_cmcmc(f"case ~ x + {term}", data, "binomial", seed=1)
    found, (first, second) = fit.effects("z", draws=True), by_hand(fit, data, "z", ends)
    assert_draws(found, second - first)


def test_a_log_that_bends_within_a_tiny_part_of_an_sd():
    data = DATA.assign(income=np.exp(DATA.z + 4) * DATA.male)
    fit = covey.glm_cmcmc("y ~ log(income + 1)", data, seed=1)
    expected = fit.draws["log(income + 1)"] * (1 / (data.income + 1)).mean()
    assert_draws(fit.effects(draws=True), expected)


@pytest.mark.parametrize("index", [range(1, 401), np.arange(400) % 50])
def test_by_follows_the_rows_that_were_dropped(index):
    data = DATA.assign(x=DATA.x.where(DATA.index % 7 != 0)).set_axis(index)
    with pytest.warns(covey.MissingDataWarning):
        fit = covey.glm_cmcmc("y ~ x * z", data, seed=1)
    expected = fit.effects("x", by="g", newdata=data.dropna())["mean"]
    for by in (data.g, data.g.to_numpy(), data.dropna().g):
        np.testing.assert_allclose(fit.effects("x", by=by)["mean"], expected)


@pytest.mark.parametrize(
    "term", ["I((z - 4) * (z > 4))", "log(z)", "poly(z, 3)", "scale(z)", "ns(z, df=3)"]
)
def test_a_bend_is_not_a_jump(term):
    data = DATA.assign(z=np.exp(DATA.z - 4))
    fit = covey.glm_cmcmc(f"case ~ x + {term}", data, "binomial", seed=1)
    assert_draws(fit.effects("z", draws=True), slope_by_hand(fit, data, "z"))


def test_units_and_origins_change_nothing():
    def slopes(data):
        fit = covey.glm_cmcmc("y ~ x + z + I(z**2)", data, seed=1)
        return fit.effects()[["mean", "sd"]].to_numpy()

    moved = slopes(DATA.assign(x=DATA.x * 1e6, z=DATA.z + 2000, y=DATA.y + 1e4)) * [[1e6], [1]]
    plain = slopes(DATA)
    assert (abs(moved - plain) < 0.1 * plain[:, 1:]).all()


def test_the_baseline_is_that_of_the_coefficients():
    fit = covey.glm_cmcmc("y ~ relevel(g, ref='c') + C(w)", DATA, seed=1)
    table = fit.effects()
    assert table.contrast.tolist() == ["a - c", "b - c", "2 - 1", "3 - 1", "4 - 1"]
    np.testing.assert_allclose(table["mean"], fit.coef()[1:])
    assert fit.effects("g", at=("b", "a")).contrast.tolist() == ["a - b"]


def test_an_effect_that_needs_an_empty_cell_is_blank():
    data = DATA[(DATA.g != "c") | (DATA.male == 0)]
    fit = covey.glm_cmcmc("y ~ g * male + x", data, seed=1)
    with pytest.warns(covey.NotEstimableWarning, match=r"male \(1 - 0\)"):
        table = fit.effects(["male", "x"], by="g")
    assert table["mean"].isna().tolist() == [False] * 4 + [True, False]
    twins = covey.glm_cmcmc("y ~ x + twice + z", DATA.assign(twice=2 * DATA.x), seed=1)
    with pytest.warns(covey.NotEstimableWarning):
        assert twins.effects().p_positive.isna().tolist() == [True, True, False]


def test_a_schools_h_stays_with_it():
    schools = covey.datasets.schools(40)
    data, trials = schools.data, schools.data.obese + schools.data.healthy
    fit = covey.kmr("cbind(obese, healthy) ~ poverty + urban", data, schools.Z, seed=1)
    eta = fit.posterior_epred(scale="link") - np.outer(fit.draws.urban, data.urban)
    gaps = special.expit(eta + fit.draws[["urban"]].to_numpy()) - special.expit(eta)
    assert_draws(fit.effects("urban", draws=True), np.average(gaps, 1, trials))


@pytest.mark.parametrize("rank", [None, 30])
def test_an_exposures_effect_draws_h_jointly(rank):
    cohort = covey.datasets.mixture(60, 3)
    fit = covey.kmr_mixture(
        "outcome ~ age", cohort.data, ["z1", "z2"], varsel=False, rank=rank, seed=1
    )
    row = cohort.data[:1]
    for at, scale in [((-0.2, 0.3), 1), (None, 100)]:
        ends = at or (row.z1[0], row.z1[0] + 0.01)
        truth = scale * fit.contrast(
            {"z1": ends[1], "z2": row.z2[0]}, {"z1": ends[0], "z2": row.z2[0]}
        )
        found = fit.effects("z1", at=at, newdata=row)
        assert abs(found["mean"][0] - truth["mean"][0]) < 0.2 * truth.sd[0]
        assert found.sd[0] == pytest.approx(truth.sd[0], rel=0.12)
    assert fit.effects().variable.tolist() == ["age"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"variable": "mal"}, "Did you mean 'male'"),
        ({"variable": []}, "needs a variable"),
        ({"at": (0, 1)}, "at is for one variable"),
        ({"variable": "x", "at": 1}, "two or more values"),
        ({"variable": "x", "at": (0, None)}, "missing value"),
        ({"variable": "g", "at": ("a", "d")}, "the level 'd'"),
        ({"variable": "z", "at": (0, 1)}, r"log\(z\) must be finite"),
        ({"scale": "odds"}, "scale must be one of"),
        ({"by": DATA.g.rename("mean")}, "two columns named 'mean'"),
        ({"by": DATA.g.where(DATA.index != 3)}, "row 3 lacks"),
        ({"by": "g", "newdata": DATA[:0]}, "no complete row"),
        ({"variable": "x", "at": range(100), "by": "z"}, "past the limit"),
    ],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_bad_arguments_are_named(fit, options, message):
    with pytest.raises(ValueError, match=message):
        fit.effects(**options)


def test_a_ratio_of_means_that_can_be_negative_is_refused():
    with pytest.raises(ValueError, match="needs a positive expected outcome"):
        covey.glm_cmcmc("y ~ x", DATA.assign(y=DATA.y - 5), seed=1).effects(scale="ratio")


def test_another_models_option_is_refused(fit):
    with pytest.raises(TypeError, match="GlmFit takes no argument 'group_effects'"):
        fit.effects(group_effects="zero")


def test_threads_and_saving_change_nothing(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    for threads in (1, 3):
        again = covey.load(tmp_path / "fit.nc", threads=threads)
        pd.testing.assert_frame_equal(again.effects(by="g"), fit.effects(by="g"), check_exact=True)
