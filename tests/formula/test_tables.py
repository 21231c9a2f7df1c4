"""A table as users really hold it gives the same design as a clean one, or a message."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from designs import column, design

import covey

Y = [1.0, 2.0, 4.0, 3.0]


@pytest.mark.parametrize(
    ("data", "success"),
    [
        (pd.DataFrame({"y": [False, True, True, False]}), "True"),
        (pl.DataFrame({"y": [False, True, True, False]}), "True"),
        ({"y": pd.array([False, True, True, False], dtype="boolean")}, "True"),
        ({"y": np.array([False, True, True, False], dtype=object)}, "True"),
        ({"y": [0, 1, 1, 0]}, "1"),
        ({"y": ["no", "yes", "yes", "no"]}, "'yes'"),
        ({"y": ["no", "Yes", "Yes", "no"]}, "'Yes'"),
        ({"y": pd.Categorical(["well", "ill", "ill", "well"], ["well", "ill"], True)}, "'ill'"),
        (
            {"y": pd.Categorical(["control", "case", "case", "control"], ["control", "case"])},
            "'case'",
        ),
        (
            {
                "y": pd.Categorical(
                    [" safe", "harmed", "harmed", " safe"], [" safe", "harmed"], True
                )
            },
            "'harmed'",
        ),
        ({"y": pl.Series(["well", "ill", "ill", "well"], dtype=pl.Enum(["well", "ill"]))}, "'ill'"),
        ({"y": [b"alive", b"dead", b"dead", b"alive"]}, "'dead'"),
    ],
)
def test_success_is_true_or_one_or_the_second_level(data, success):
    response = design("y ~ 1", data).response
    assert response.columns[0].tolist() == [0, 1, 1, 0]
    assert response.success == f"y = {success}"


@pytest.mark.parametrize(
    ("left", "success"),
    [("factor(y)", "Yes"), ("I(y)", "Yes"), ("C(y, levels=['Yes', 'no'])", "no")],
)
def test_success_does_not_hang_on_how_the_response_is_wrapped(left, success):
    assert design(f"{left} ~ 1", {"y": ["no", "Yes"]}).response.levels[1] == success


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_a_logical_response_with_a_gap(frame):
    with pytest.warns(covey.MissingDataWarning):
        response = design("y ~ 1", frame({"y": [False, True, None, False]})).response
    assert (response.columns[0].tolist(), response.success) == ([0, 1, 0], "y = True")


def test_rows_are_dropped_by_position_from_everything_with_one_warning():
    values = {"y": [1, 2, 3, 4, None], "x": [1, np.nan, 3, 4, np.nan], "t": [5, 6, None, 8, 9]}
    data = pd.DataFrame(values, index=[0, 0, 1, 1, 2]).assign(unused=None)
    before = data.copy()
    with pytest.warns(covey.MissingDataWarning) as caught:
        found = design("y ~ x + offset(t)", data)
    (warning,) = caught
    assert "3 of 5 rows for missing values in 'y' (1), 'x' (2), 't' (1)" in str(warning.message)
    assert found.response.columns[0].tolist() == found.matrix.toarray()[:, 1].tolist() == [1, 4]
    assert found.offset.tolist() == [5, 8]
    pd.testing.assert_frame_equal(data, before)


@pytest.mark.parametrize("term", ["scale(x)", "center(x)", "I(x > 2)", "poly(x, 2)"])
def test_rows_are_dropped_before_transforms(term):
    with pytest.warns(covey.MissingDataWarning):
        found = column(f"y ~ {term}", {"y": Y, "x": [1, np.nan, 3, 4]})
    assert found == column(f"y ~ {term}", {"y": Y[:3], "x": [1, 3, 4]})


@pytest.mark.parametrize(
    "dtype",
    [
        *(object, "str", "string", "string[pyarrow]", "category"),
        *(pd.ArrowDtype(pa.string()), pd.ArrowDtype(pa.dictionary(pa.int8(), pa.string()))),
    ],
    ids=str,
)
def test_every_text_dtype_is_a_factor(dtype):
    found = design("y ~ g", {"y": Y, "g": pd.Series(["b", "a", "b", "a"], dtype=dtype)})
    assert (found.names[1], found.matrix.toarray()[:, 1].tolist()) == ("g[T.b]", [1, 0, 1, 0])


@pytest.mark.parametrize(
    "x",
    [
        *(pd.Series([1, 2, 10, 2], dtype=kind) for kind in ("Int64", "Float64", "uint8", object)),
        *(pd.Series([1, 2, 10, 2], dtype=f"{kind}[pyarrow]") for kind in ("int64", "double")),
        [Decimal("1.0"), Decimal(2), Decimal(10), Decimal(2)],
        np.array([1.0, 2, 10, 2], dtype=object),
        pl.Series([Decimal("1.0"), Decimal(2), Decimal(10), Decimal(2)]),
    ],
)
def test_every_kind_of_number_is_a_number(x):
    assert column("y ~ x", {"y": Y, "x": x}) == [1, 2, 10, 2]


DAYS = [datetime.date(2024, 1, day) for day in (1, 2, 4, 4)]


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (["1.5", "2", "10", "2"], "reads as numbers"),
        (pd.array(["10", "20", "30", "20"], dtype="string"), "reads as numbers"),
        ([1, "?", 3, 3], r"not plain numbers: '\?'"),
        (["1,5", "2,25", "<0.01", "2,25"], "'1,5', '2,25', '<0.01'"),
        (["$1,200", "$900", "15%", "15%"], "reads as numbers"),
        (["USD 12", "EUR 9.50", "R$ 40", "R$ 40"], "reads as numbers"),
        (["Male", "male ", "Female", "Male"], "'Male', 'male'"),
        (["caf\u00e9", "cafe\u0301", "b", "b"], "encoding"),
        (["a", "a\u200b", "b", "b"], "encoding"),
        (["a b", "a  b", "c", "c"], "'a  b', 'a b'"),
        (["x", "#N/A", "z", "z"], "'#N/A', which may mean a missing value"),
        (pl.Series(["x", "NULL ", "z", "z"]), "'NULL', which may mean a missing value"),
        ([b"1.5", b"2", b"10", b"2"], "reads as numbers"),
        (["3rd of May 2021", "4th of May 2021", "1 June 2021", "1 June 2021"], "elapsed days"),
        (["03MAY2021", "04MAY2021", "01JUN2021", "01JUN2021"], "elapsed days"),
        (
            pd.array(pd.to_datetime(DAYS, utc=True), pd.ArrowDtype(pa.timestamp("ms", "UTC"))),
            "days",
        ),
        (DAYS, "elapsed days"),
        (pd.to_datetime(DAYS), "elapsed days"),
        (pd.to_datetime(DAYS, utc=True), "elapsed days"),
        (pl.Series(DAYS), "elapsed days"),
        (pd.to_timedelta([1, 2, 4, 4], unit="D"), "elapsed days"),
        ([str(day) for day in DAYS], "elapsed days"),
    ],
)
def test_an_ambiguous_column_is_refused_unless_marked_as_a_factor(x, message):
    with pytest.raises(ValueError, match=f"'x'.*{message}"):
        design("y ~ x", {"y": Y, "x": x})
    assert len(design("y ~ C(x)", {"y": Y, "x": x}).names) == 3


def test_declared_levels_are_taken_as_they_are():
    assert len(design("y ~ x", {"y": Y, "x": pd.Categorical(["1", "a", "A", "2"])}).names) == 4


def test_padding_is_ignored_and_blanks_are_missing():
    with pytest.warns(covey.MissingDataWarning, match=r"'g' \(1\)"):
        assert design("y ~ g", {"y": Y, "g": [" a", " b", " ", " a"]}).names[1] == "g[T.b]"


def test_the_baseline_is_the_first_level_in_use():
    declared = pd.Categorical(["c", "b", "c", "d"], ["a", "c", "b", "d"], ordered=True)
    with pytest.warns(covey.MissingDataWarning):
        assert design("y ~ g", {"y": [1, 2, 3, None], "g": declared}).names[1:] == ["g[T.b]"]
    assert design("y ~ g", {"y": Y, "g": list("aBca")}).names[1:] == ["g[T.a]", "g[T.c]"]


@pytest.mark.parametrize("kind", ["polars", "lazy", "dict", "converted"])
def test_every_container_gives_the_same_design(kind):
    order = ["lo", "mid", "hi"]
    columns = {
        "y": [1.0, 2, 3, 4, 5],
        "x": [1, np.nan, 3, 4, 0],
        "f": [True, False, False, True, True],
        "g": ["hi", "lo", "mid", "lo", "hi"],
        "t": ["z", "y", "y", "z", "y"],
        "n": [3, 1, 1, 3, 2],
    }
    frame = pd.DataFrame(columns).astype({"g": pd.CategoricalDtype(order)})
    other = pl.DataFrame(
        columns, schema_overrides={"g": pl.Enum(order), "t": pl.Categorical}, strict=False
    )
    data = {
        "polars": other,
        "lazy": other.lazy(),
        "dict": columns | {"g": frame.g.array},
        "converted": frame.convert_dtypes(),
    }[kind]
    with pytest.warns(covey.MissingDataWarning):
        clean, found = (
            design("y ~ x + f + g + x:C(g) + t + C(n)", table) for table in (frame, data)
        )
    assert found.names == clean.names
    assert found.names[2:5] == ["f", "g[T.mid]", "g[T.hi]"]
    np.testing.assert_array_equal(found.matrix.toarray(), clean.matrix.toarray())


@pytest.mark.parametrize(("family", "y"), [("binomial", 0), ("binomial", 1), ("poisson", 0)])
def test_a_constant_count_or_binary_response_is_fitted(family, y):
    fit = covey.glm_cmcmc("y ~ 1", {"y": [y] * 4}, family, seed=1)
    assert 5 < fit.coef().iloc[0] * (2 * y - 1) < 12


def test_rows_with_no_trials_change_nothing():
    def mean(successes, trials):
        data = {"s": successes, "n": trials}
        return covey.glm_cmcmc("cbind(s, n - s) ~ 1", data, "binomial", seed=1).coef().iloc[0]

    assert mean([30, 0], [90, 0]) == pytest.approx(mean([30], [90]), abs=0.02)


@pytest.mark.parametrize(
    ("data", "error", "message"),
    [
        (pd.DataFrame({"y": [], "x": []}), ValueError, "no rows"),
        ({"y": Y, "x": [np.nan] * 4}, ValueError, r"No rows are left.*'x' \(4\)"),
        ({"y": Y, "x": ["a"] * 4}, ValueError, "x has the one level 'a'"),
        ({"y": Y, "x": [1, 2]}, ValueError, "'y' has 4, 'x' has 2"),
        ({"y": pd.Series(Y), "x": pd.Series(Y, [3, 2, 1, 0])}, ValueError, "different indexes"),
        (pd.DataFrame(np.eye(3), columns=["y", "x", "x"]), ValueError, "2 columns named 'x'"),
        (pd.DataFrame({"y": Y, "x": [1, np.inf, 3, 4]}, list("abcd")), ValueError, "x.*row 'b'"),
        ({"y": Y, "x": [1e200, 2, 3, 4]}, ValueError, "x has values of size 1e"),
        ({"y": Y, "x": [[1], [2], [3], [4]]}, TypeError, "'x' must hold one"),
        ({"y": Y, "x": 3}, TypeError, "'x' must be a one-dimensional"),
        ({"y": Y, "x": [1j, 2, 3, 4]}, TypeError, "complex"),
        (np.eye(3), TypeError, "pandas or polars"),
        ("data.csv", TypeError, "pandas or polars"),
    ],
)
def test_a_table_that_cannot_be_fitted(data, error, message):
    with pytest.raises(error, match=message):
        covey.glm_cmcmc("y ~ x", data)


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ g", "y ~ (1 | g)"])
def test_a_row_of_totals_is_refused(formula):
    data = pd.DataFrame({"y": [*Y, 10], "x": [0.1, 0.2, 0.7, 0.4, 1.4], "g": [*"aabb", "Total"]})
    with pytest.raises(ValueError, match="row 4, holds the totals"):
        design(formula, data)
    design(formula, data.assign(y=[*Y, 11]))
    design(formula, data[::-1])


def test_one_column_may_add_up_by_chance():
    design("y ~ 1", {"y": [*Y, 10]})
    design("y ~ x", {"y": [0, 1, 0, 0, 1], "x": [0, 0, 1, 0, 1]})
