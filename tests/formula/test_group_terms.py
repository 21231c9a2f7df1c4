"""Group terms give lme4's effects, as indicator matrices built by hand show."""

import datetime
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from designs import VISITS, coded_rows, design, reloaded

import covey
from covey.formula.design import build_design
from covey.formula.identifiability import check_components
from covey.formula.parsing import parse
from covey.formula.safety import check_safe
from covey.formula.splitting import has_components
from covey.runtime.workers import working

V = VISITS
ONE, IS_V = np.ones(len(V)), 1.0 * (V.f == "v")
PAIR = V.a + ":" + V.g.astype(str)


def spread(component):
    """The columns of lme4's Z, by level and name."""
    return {
        (level, name): (component.codes == code) * component.values[:, at]
        for code, level in enumerate(component.levels)
        for at, name in enumerate(component.names)
    }


def labels(component):
    return component.levels[component.codes].tolist()


def intercepts(group, ids):
    return group, "independent", ids, {"Intercept": ONE}


@pytest.mark.parametrize(
    ("right", "expected"),
    [
        ("(1|g)", [intercepts("g", V.g)]),
        ("((1 || g))", [intercepts("g", V.g)]),
        ("(1 | factor(g)) + (1 | C(a))", [intercepts("g", V.g), intercepts("a", V.a)]),
        ("(1 | g + a)", [intercepts("g", V.g), intercepts("a", V.a)]),
        ("(1 | `the site`)", [intercepts("the site", V.a)]),
        ("(1 | a:g)", [intercepts("a:g", PAIR)]),
        (
            "(1 | a / as.factor(g) / f)",
            [intercepts("a", V.a), intercepts("a:g", PAIR), intercepts("a:g:f", PAIR + ":" + V.f)],
        ),
        ("(1 | I(x > 0 | z > 2))", [intercepts("I(x > 0 | z > 2)", (V.x > 0) | (V.z > 2))]),
        ("(x | g)", [("g", "correlated", V.g, {"Intercept": ONE, "x": V.x})]),
        ("(0 + x | g)", [("g", "independent", V.g, {"x": V.x})]),
        ("(x - 1 | g) + (1 | g)", [("g", "independent", V.g, {"x": V.x}), intercepts("g", V.g)]),
        ("(0 + f | g)", [("g", "correlated", V.g, {"f[u]": 1 - IS_V, "f[v]": IS_V})]),
        (
            "(1 + log(z) + f || g)",
            [("g", "independent", V.g, {"Intercept": ONE, "log(z)": np.log(V.z), "f[T.v]": IS_V})],
        ),
        (
            "(0 + x:f | a:g)",
            [("a:g", "correlated", PAIR, {"x:f[u]": V.x * (1 - IS_V), "x:f[v]": V.x * IS_V})],
        ),
    ],
)
def test_a_term_has_the_effects_that_it_names(right, expected):
    found = design(f"y ~ {right}", V.assign(**{"the site": V.a}))
    assert found.names == ["Intercept"]
    for component, (group, kind, ids, columns) in zip(found.components, expected, strict=True):
        assert (component.group, component.kind, component.names) == (group, kind, list(columns))
        assert component.codes.dtype == np.intp
        assert component.values.dtype == float
        assert component.values.flags.c_contiguous
        truth = {(id, name): (ids == id) * own for id in set(ids) for name, own in columns.items()}
        pd.testing.assert_frame_equal(
            pd.DataFrame(spread(component)), pd.DataFrame(truth), check_like=True
        )


@pytest.mark.parametrize(
    ("right", "names"),
    [
        ("(1 | g) + x", ["Intercept", "x"]),
        ("x + (z | g) + z - 1", ["x", "z"]),
        ("(1 | g) - 1 + x", ["x"]),
        ("0 + (1 | g) + f", ["f[u]", "f[v]"]),
        (". + (x | a/g)", ["Intercept", "x", "z", "f[T.v]"]),
        ("(1 | g) + . - a - f", ["Intercept", "x", "z"]),
        ("(x + z)^2 + (1 | g) + offset(z)", ["Intercept", "x", "z", "x:z"]),
    ],
)
def test_the_fixed_terms_are_those_that_are_left(right, names):
    assert design(f"y ~ {right}", V).names == names


def test_a_factor_with_many_levels_can_vary_without_correlations():
    data = V.assign(item=np.arange(len(V)) % 30)
    (component,) = design("y ~ (0 + C(item) || a)", data).components
    np.testing.assert_array_equal(component.values, np.eye(30)[data.item])


@pytest.mark.parametrize(
    "kind",
    [
        lambda ids: ids,
        lambda ids: ids + 2**62,
        lambda ids: ids.astype("Int16"),
        lambda ids: ids / 4,
        lambda ids: ids > 50,
        lambda ids: "no. " + ids.astype(str),
        lambda ids: ids.astype(str).str.zfill(4),
        lambda ids: ids.astype(pd.CategoricalDtype(range(200))),
        lambda ids: pd.to_datetime(ids, unit="D"),
        lambda ids: ids.map(lambda day: datetime.date.fromordinal(730_000 + day)),
    ],
)
@pytest.mark.parametrize("term", ["(1 | g)", "(1 | C(g))"])
def test_levels_are_the_users_labels_in_any_order_of_rows(kind, term):
    data = V.assign(g=kind(V.g))
    for rows in (data, data[::-1]):
        found = design(f"y ~ {term}", rows)
        for component in (found.components[0], reloaded(found).components[0]):
            assert component.levels.tolist() == sorted(set(data.g))
            assert labels(component) == rows.g.tolist()
        assert labels(coded_rows(found, data[5:9]).components[0]) == data.g[5:9].tolist()


def test_a_declared_order_is_kept_without_its_unused_levels():
    data = V.assign(a=pd.Categorical(V.a, ["r", "unused", "p", "q"]))
    assert design("y ~ (1 | a)", data).components[0].levels.tolist() == ["r", "p", "q"]


@pytest.mark.parametrize(("column", "gap"), [("g", np.nan), ("a", None), ("a", " ")])
def test_a_row_with_no_id_is_dropped_and_counted(column, gap):
    data = V.assign(**{column: V[column].where(V.index > 2, gap)})
    with pytest.warns(covey.MissingDataWarning, match=f"Dropped 3 of 120 rows.*'{column}'"):
        found = design("y ~ (1 | g) + (1 | a:g)", data)
    assert found.rows_dropped == 3
    assert found.components[0].levels.dtype.kind == "i"
    assert labels(found.components[1]) == PAIR[3:].tolist()


def test_a_design_does_not_change_with_the_users_table():
    data = {name: V[name].to_numpy(copy=True) for name in ("y", "x", "g")}
    (component,) = design("y ~ x + (0 + x | g)", data).components
    data["x"][:], data["g"][:] = 0, 0
    assert (labels(component), component.values[:, 0].tolist()) == (V.g.tolist(), V.x.tolist())


def test_imputed_tables_share_their_levels():
    tables = [V, V.assign(x=V.x + 1, g=V.g.replace(10, 15))]
    for part, table in zip(design("y ~ (x | g)", tables).parts(), tables, strict=True):
        (component,) = part.components
        assert component.levels.tolist() == sorted({*V.g, 15})
        assert labels(component) == table.g.tolist()
        np.testing.assert_array_equal(component.values[:, 1], table.x)


def test_a_level_with_no_weight_is_left_out():
    found = design("y ~ . + (1 | g)", V.assign(w=2 * (V.g != 10)), weights="w")
    assert found.components[0].levels.tolist() == sorted(set(V.g) - {10})


def test_memory_grows_with_the_rows_and_not_with_rows_times_levels():
    rows = np.arange(100_000)
    data = {"y": rows % 2, "x": np.sin(rows), "g": rows // 5, "a": rows // 500}
    with working() as workers:
        build_design("y ~ x", data, workers, [])  # Loads the compiled loops.
        tracemalloc.start()
        found = build_design("y ~ x + (x | a/g)", data, workers, [])
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert [component.size for component in found.components] == [400, 40_000]
    assert peak < 300 * len(rows)


@pytest.mark.parametrize("ids", [[20, 7, 10, 7], [20.0, 7.0, 10.0, 7.0], ["20", "7", " 10", "7 "]])
@pytest.mark.parametrize("is_text", [False, True])
@pytest.mark.parametrize("group", ["g", "factor(g)"])
def test_an_unseen_level_follows_the_fitted_ones(ids, is_text, group):
    found = design(f"y ~ (x | {group})", V.assign(g=V.g.astype(str)) if is_text else V)
    (new,) = coded_rows(found, {"g": ids, "x": [1, 2, 3, 4]}).components
    fitted = found.components[0].levels.tolist()
    assert new.levels.tolist()[:-1] == fitted
    assert [str(label) for label in labels(new)] == ["20", "7", "10", "7"]
    assert (new.codes == len(fitted)).tolist() == [False, True, False, True]
    assert new.values.tolist() == [[1, 1], [1, 2], [1, 3], [1, 4]]


def test_a_long_id_is_matched_by_every_digit():
    found = design("y ~ (1 | g)", V.assign(g=(V.g + 123_456_700).astype(str)))
    (new,) = coded_rows(found, {"g": [123_456_720.0, 123_456_721.0]}).components
    assert labels(new) == ["123456720", 123_456_721]


def test_a_pair_is_unseen_if_it_did_not_occur():
    found = design("y ~ (1 | a/g)", V[(V.a != "p") | (V.g != 10)])
    outer, inner = coded_rows(found, {"a": ["p", "p", "s"], "g": [20.0, 10.0, 20.0]}).components
    assert (labels(outer), labels(inner)) == (["p", "p", "s"], ["p:20", "p:10", "s:20"])
    assert (inner.codes >= len(found.components[1].levels)).tolist() == [False, True, True]


def test_new_rows_use_the_fitted_transforms_and_levels_of_a_slope():
    found = design("y ~ (scale(x) + f | g) + (1 | cut(z, 5))", V)
    rows = np.flatnonzero(V.f == "v")[:4]
    for new, fitted in zip(
        coded_rows(found, V.iloc[rows]).components, found.components, strict=True
    ):
        np.testing.assert_allclose(new.values, fitted.values[rows])
        np.testing.assert_array_equal(new.codes, fitted.codes[rows])
    with pytest.raises(ValueError, match="f has the level 'w'"):
        coded_rows(found, V.assign(f="w"))


def test_a_group_that_is_also_a_fixed_factor_has_no_new_levels():
    with pytest.raises(ValueError, match="a has the level 's'"):
        coded_rows(design("y ~ a + (0 + x | a)", V), V.assign(a="s"))


def test_without_groups_their_columns_are_not_read():
    found = design("y ~ f + (x | g) + s(z)", V)
    assert found.formula.columns(response=False, groups=False) == ["f", "z"]
    assert set(found.formula.columns()) == {"y", "f", "z", "x", "g"}
    for data in (V[["f", "z"]], V.assign(g=None, x="text")):
        nothing, smooth = coded_rows(found, data, with_groups=False).components
        assert nothing is None
        np.testing.assert_allclose(smooth.values, found.components[1].values)


def test_new_rows_may_all_be_incomplete():
    new = coded_rows(design("y ~ (x | a:g) + s(z)", V), V.assign(g=np.nan))
    assert [own.values.shape for own in new.components] == [(0, 2), (0, 8)]


@pytest.mark.parametrize(
    ("right", "message"),
    [
        ("x + 1 | g", "parentheses of its own"),
        ("1 || g", "parentheses of its own"),
        ("x:(1 | g)", "parentheses of its own"),
        ("(1 | g) * x", "parentheses of its own"),
        ("((1 | a) | g)", "parentheses of its own"),
        ("x - (1 | g)", r"\(1 \| g\) can only be added"),
        ("(1 |p| g)", r"\|ID\|"),
        ("(1 | gr(g, by=f))", r"'gr'.*\(1 \+ x \| g\)"),
        ("diag(x | g)", r"\|\| g"),
        ("(| g)", "each side of its bar"),
        ("(1 |)", "each side of its bar"),
        ("(1 | 1)", "must name the groups"),
        ("(1 | .)", "must name the groups"),
        ("(1 | 0 + g)", "must name the groups"),
        ("(1 | gg)", "'gg', which is not a column.*'g'"),
        ("(1 | poly(x, 2))", "one value for each row"),
        ("(0 | g)", "has no effects"),
        ("(offset(x) | g)", "Move it out"),
        ("(y | g)", "also a predictor"),
        ("(1 | y)", "also a predictor"),
        ("(1 | g", "parentheses of its own"),
        ("(1 | g) +", "Cannot read"),
        ("0 + (1 | g)", "no coefficients"),
        ("(1 | same)", "same has the one level 3"),
        ("(same | g)", "same is 3 in every row"),
        ("(0 + I(0 * x) | g)", "is 0 in every row"),
        ("(1 | g) + (x | g)", r"Intercept varies by g in two terms.*0 \+ x"),
        ("(x | g) + (0 + x | C(g))", "x varies by g in two terms"),
        ("(1 | a:g) + (1 | g:a)", "a:g and g:a put the rows in the same groups"),
        ("(1 | g/same)", "g and g:same put the rows in the same groups"),
        ("(C(many) | a)", "21 correlated effects.*limit of 20"),
        ("(1 | marked)", "'NA', which may mean a missing value"),
        ("(1 | long)", "as large as 1e\\+17, held as floats"),
        ("(1 | cased)", "differ only in case"),
        ("(1 | left:right)", "would have the label 'k:l:m'"),
    ],
)
def test_a_group_term_that_cannot_be_fitted_is_refused(right, message):
    data = V.assign(
        same=3,
        long=V.g + 1e17,
        many=V.index % 21,
        marked=V.a.replace("p", "NA"),
        cased=V.a.replace("p", "Q"),
        left=np.where(IS_V, "k:l", "k"),
        right=np.where(IS_V, "m", "l:m"),
    )
    with pytest.raises(ValueError, match=message):
        design(f"y ~ {right}", data)


def test_doubtful_ids_are_levels_once_they_are_marked():
    data = V.assign(a=V.a.map({"p": "NA", "q": "b", "r": "B"}))
    assert design("y ~ (1 | C(a))", data).components[0].levels.tolist() == ["B", "NA", "b"]


def test_too_many_effects_are_refused():
    rows = np.arange(100_001)
    with pytest.raises(ValueError, match="2,000,020 effects, past the limit of 2,000,000"):
        design("y ~ (C(f) || g)", {"y": rows, "f": rows % 20, "g": rows})


@pytest.mark.parametrize(
    ("formula", "family", "options", "is_refused"),
    [
        ("z ~ (1 | row)", covey.gaussian(), {}, True),
        ("z ~ (x | row)", covey.gamma(), {}, True),
        ("z ~ (0 + f || row)", covey.gaussian(), {}, True),
        ("z ~ (1 | row)", covey.gaussian(), {"survey_weights": "n"}, True),
        ("k ~ (1 | row)", covey.binomial(), {}, True),
        ("cbind(k, 1 - k) ~ (1 | row)", covey.binomial(), {}, True),
        ("n ~ (1 | row)", covey.ordinal(), {}, True),
        ("z ~ (1 | row)", covey.gaussian(), {"weights": "n"}, False),
        ("z ~ (0 + x | row)", covey.gaussian(), {}, False),
        ("n ~ (1 | row)", covey.poisson(), {}, False),
        ("cbind(k, n) ~ (1 | row)", covey.binomial(), {}, False),
    ],
)
@pytest.mark.parametrize("tables", [1, 2])
def test_a_level_for_each_row_needs_counts(formula, family, options, is_refused, tables):
    data = V.assign(row=V.index, k=V.index % 2, n=1 + V.index % 3)
    found = design(formula, [data] * tables, **options)
    if is_refused:
        with pytest.raises(ValueError, match="Every row has its own level of row"):
            check_components(found, family)
    else:
        check_components(found, family)


@pytest.mark.parametrize(
    ("right", "starts"),
    [
        ("(x | g) + s(z)", []),
        ("(1 | a) + (0 + x | a)", ["a has only 3 levels"]),
        ("(x + dose | g)", ["dose is constant within each level of g"]),
        ("C(g) + (1 | g)", ["g is also a fixed factor"]),
        ("g + (1 | g)", []),
    ],
)
def test_what_the_data_say_little_about_is_noted(right, starts):
    tables = [V.assign(dose=V.g % 7), V.assign(dose=V.g % 3)]
    notes = check_components(design(f"y ~ {right}", tables), covey.gaussian())
    assert len(notes) == len(starts)
    assert all(map(str.startswith, notes, starts))


@pytest.mark.parametrize("text", ["y~(1|g)", "y ~ x + ((x || a/b)) - 1", "y ~ s (x)", "s ~ s(s)"])
def test_a_component_is_seen_without_data(text):
    assert has_components(text)


@pytest.mark.parametrize(
    "text",
    [
        *("y ~ I(a | b)", "y ~ {a | b}", "y ~ (I((a | b)) + x)", "y ~ `(1 | g)` + `s(x)`"),
        *("y ~ I(g == '+ (1 | g)')", "y ~ bs(x) + ns(x) + abs(x) + s", "(a | b) ~ x"),
        *("", "|", "y ~ (|", "y ~ )|(", "y ~ s(", "(1 | g)", None, 3, ["y ~ (1 | g)"]),
    ],
)
def test_nothing_else_is_taken_for_one(text):
    assert not has_components(text)


@pytest.mark.parametrize("term", ["({} | g)", "(1 | {})", "s({})", "s(z, by={})"])
def test_a_saved_formula_is_checked_inside_every_term(term):
    check_safe(parse("y ~ " + term.format("log(x)"), V.columns))
    with pytest.raises(ValueError, match="not on the list of safe expressions"):
        check_safe(parse("y ~ " + term.format("np.cumsum(x)"), V.columns))
