"""A level means the same whichever library holds it, and in new rows what it did in the fit."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from designs import column, design

import covey

SIZES = ["small", "medium", "large"]


def table(values, means):
    """Each of the `values` 12 times, with a response close to its own mean."""
    rows = np.tile(np.arange(len(means)), 12)
    noise = np.random.default_rng(1).normal(0, 0.01, len(rows))
    return pd.DataFrame({"v": pd.Series(values).array[rows], "y": np.take(means, rows) + noise})


def assert_predicts(fit, new, means):
    np.testing.assert_allclose(fit.predict({"v": new})["mean"], means, atol=0.02)


def in_arrow(values, ordered):
    levels = list(dict.fromkeys(values))
    codes = pa.array([levels.index(value) for value in values], pa.int8())
    return pd.arrays.ArrowExtensionArray(
        pa.DictionaryArray.from_arrays(codes, pa.array(levels), ordered=ordered)
    )


def test_arrows_order_counts_only_if_it_is_declared():
    data = {"y": [1, 2, 3], "v": in_arrow(SIZES, True), "w": in_arrow(SIZES, False)}
    assert design("y ~ v", data).names[1:] == ["v[T.medium]", "v[T.large]"]
    assert design("y ~ w", data).names[1:] == ["w[T.medium]", "w[T.small]"]
    assert design("v ~ 1", {"v": in_arrow(["well", "ill"], True)}).response.levels[1] == "ill"


@pytest.mark.parametrize("values", [["alive", "dead", "dead"], ["dead", "alive", "dead"]])
def test_the_first_row_does_not_choose_the_success(values):
    for held in (in_arrow(values, False), pl.Series(values, dtype=pl.Categorical)):
        assert design("y ~ 1", {"y": held}).response.success == "y = 'dead'"


@pytest.mark.parametrize("levels", [["well", "ill"], ["Present", "Absent"], ["case", "control"]])
def test_an_unordered_response_whose_order_may_be_an_accident_is_refused(levels):
    data = {"y": pd.Categorical([*levels, levels[1]], levels)}
    with pytest.raises(ValueError, match=f"unclear whether '{levels[1]}' is the success"):
        design("y ~ 1", data)
    assert design(f"y == '{levels[0]}' ~ 1", data).response.columns[0].tolist() == [1, 0, 0]


@pytest.mark.parametrize("hold", [list, pd.Categorical])
def test_a_mark_for_missing_is_never_an_outcome(hold):
    with pytest.raises(ValueError, match=r"'y' has the text '\.', which may mean a missing value"):
        design("y ~ 1", {"y": hold(["relapse", ".", "relapse"])})


def test_a_mark_for_missing_may_be_a_declared_level():
    data = {"y": [1, 2], "country": pd.Categorical(["BW", "NA"])}
    assert design("y ~ country", data).names[1] == "country[T.NA]"


@pytest.mark.parametrize(
    "hold",
    [list, pd.Categorical, pl.Series, lambda values: [value.encode() for value in values]],
    ids=["text", "categorical", "polars", "bytes"],
)
def test_padding_changes_no_level_baseline_or_success(hold):
    data = {"y": [1, 2, 3, 4], "v": hold([" öst", "nord", "nord\t", "öst"])}
    found = design("y ~ v", data)
    assert (found.names[1:], found.matrix.toarray()[:, 1].tolist()) == (["v[T.öst]"], [1, 0, 0, 1])
    assert column("y ~ I(v == 'nord')", data) == [0, 1, 1, 0]
    assert design("v ~ 1", data).response.success == "v = 'öst'"


def test_bytes_of_an_unknown_encoding_are_refused():
    with pytest.raises(ValueError, match="'v' holds bytes that are not UTF-8"):
        design("y ~ v", {"y": [1, 2], "v": ["öst".encode("latin-1"), b"nord"]})


@pytest.mark.parametrize("pattern", ["{} mmHg", "{}.5cm", "<{} µg/L", "{} °C"])
def test_many_numbers_with_a_unit_are_refused_but_a_few_are_levels(pattern):
    values, y = [pattern.format(number) for number in range(100, 130)], np.arange(30)
    with pytest.raises(ValueError, match=r"'v' holds labels, but most of it reads as numbers"):
        design("y ~ v", {"y": y, "v": values})
    assert len(design("y ~ v", {"y": y, "v": values[:3] * 10}).names) == 3


@pytest.mark.parametrize("bands", [["1", "2", "3 or more"], ["0-4", "5-9", "10+"], ["<5", "≥5"]])
def test_a_few_bands_are_levels(bands):
    assert len(design("y ~ v", table(bands, range(len(bands)))).names) == len(bands)


def test_a_number_with_labelled_codes_from_stata_is_refused():
    file, hours = io.BytesIO(), np.r_[-8, -9, 20:48].astype(np.int16)
    labels = {"hours": {-8: "Does not know", -9: "Not asked"}}
    pd.DataFrame({"y": np.arange(30.0), "hours": hours}).to_stata(file, value_labels=labels)
    with pytest.raises(ValueError, match=r"'hours'.*'Not asked', 'Does not know'"):
        design("y ~ hours", pd.read_stata(io.BytesIO(file.getvalue())))


@pytest.mark.parametrize(
    "hold",
    [list, pd.Categorical, lambda values: pd.Categorical(values, ordered=True), pl.Series],
    ids=["text", "categorical", "another order", "polars"],
)
def test_new_rows_are_compared_in_the_fitted_order(hold):
    data = table(pd.Categorical(SIZES, SIZES, ordered=True), [2, 2, 7])
    fit = covey.glm_cmcmc("y ~ I(v <= 'medium')", data, seed=1)
    assert_predicts(fit, hold(["large", " small", "medium"]), [7, 2, 2])
    assert_predicts(fit, hold(["large"]), [7])


@pytest.mark.parametrize("term", ["I(v != 'small')", "ifelse(v %in% c('small'), 1, 0)"])
def test_a_comparison_refuses_a_level_that_the_fit_did_not_have(term):
    fit = covey.glm_cmcmc(f"y ~ {term}", table(SIZES, [1, 4, 4]), seed=1)
    with pytest.raises(ValueError, match="level 'smal' in row 1, which the fit did not have"):
        fit.predict({"v": ["small", "smal"]})


@pytest.mark.parametrize(("term", "hold"), [("v", pd.Categorical), ("C(v)", list)])
def test_truth_values_and_their_numbers_are_the_same_levels(term, hold):
    fit = covey.glm_cmcmc(f"y ~ {term}", table(hold([False, True]), [5, 2]), seed=1)
    for new in ([True, False], [1, 0], [1.0, 0.0]):
        assert_predicts(fit, new, [2, 5])


@pytest.mark.parametrize(
    "term", ["I(v > 0.3)", "I(v < 0.9)", "I(v == 0.9)", "cut(v, c(0, 0.3, 1))", "C(v)"]
)
def test_float32_is_the_decimal_that_was_typed(term):
    """As a float32, 0.3 is a little more and 0.9 a little less."""
    short = np.float32([0.3, 0.9])
    fit = covey.glm_cmcmc(f"y ~ {term}", table(short, [1, 6]), seed=1)
    for new in ([0.3, 0.9], short, short.tolist(), pd.array(short, "Float32"), pl.Series(short)):
        assert_predicts(fit, new, [1, 6])


def test_a_float64_is_taken_as_it_is():
    near = float(np.float32(0.9))
    fit = covey.glm_cmcmc("y ~ I(v < 0.9)", table([near, 0.9], [1, 6]), seed=1)
    assert_predicts(fit, [near, 0.9, 0.9 - 1e-12], [1, 6, 1])
