"""Formulas as R users write them give R's model, or a message that says what to write."""

import formulaic
import numpy as np
import pytest
from designs import DATA, column, design

import covey


@pytest.mark.parametrize(
    "right",
    [
        "g * h + x",
        "0 + g + h",
        "g:h",
        "z:g - 1",
        "g / z",
        "(x + g + h)**2",
        "C(x) + z",
        "C(g, contr.sum) * z",
        "C(g, contr.poly) + C(h, Treatment('v'))",
        "C(g, levels=['c', 'a', 'b']):h",
        "poly(x, 2):g + scale(z)",
        "bs(z, df=4) + center(x)",
        "0 + cr(z, df=3)",
        "np.log(z) + I(x * z) + {x / 2}",
        "I((x > 2) & (z < 2)) + C(x > 3)",
    ],
)
def test_the_matrix_and_its_names_are_formulaics(right):
    ours, theirs = design(f"y ~ {right}"), formulaic.model_matrix(right, DATA)
    assert ours.names == list(theirs.columns)
    np.testing.assert_allclose(ours.matrix.toarray(), theirs.to_numpy(float), atol=1e-14)


@pytest.mark.parametrize(
    ("term", "values"),
    [
        ("I(x^2)", DATA.x**2),
        ("I(2*x^2 + 1)", 2 * DATA.x**2 + 1),
        ("I(-x^2)", -(DATA.x**2)),
        ("I(x**-1)", 1 / DATA.x),
        ("sqrt(z)", DATA.z**0.5),
        ("log1p(z)", np.log(1 + DATA.z)),
        ("log(z, base=2)", np.log2(DATA.z)),
        ("exp10(z)", 10**DATA.z),
        ("poly(x, 2, raw=TRUE)", DATA.x**2),
        ("I((x > 1) + (z > 1))", [0, 1, 2, 2, 1, 2]),
        ("I(x > 1 & z < 1 | g == 'c')", [0, 1, 1, 0, 1, 1]),
        ("I(!x > 2)", [1, 1, 0, 0, 0, 0]),
        ("I(g %in% c('a', 'b'))", [1, 1, 0, 1, 1, 0]),
        ("I(10 * (x %/% 4))", [0, 0, 0, 10, 10, 10]),
        ("pmax(x, 2 * z, 3)", [3, 3, 4, 4, 5, 7]),
        ("I(round(z, digits=0) / max(x, z))", np.array([0, 0, 2, 2, 1, 3]) / 7),
        ("I(x %% 2)", [1, 0, 1, 0, 1, 1]),
        ("ifelse(h == 'u', z, 0)", [0.5, 0.1, 2, 0, 0, 0]),
        ("I(x - mean(x))", DATA.x - DATA.x.mean()),
        ("I(x / sd(x, na.rm=TRUE) - mean(x, na.rm=T))", DATA.x / DATA.x.std() - DATA.x.mean()),
        ("trunc(1 - z)", [0, 0, -1, 0, 0, -2]),
        ("as.integer(1 - z)", [0, 0, -1, 0, 0, -2]),
        ("pmin(x, Inf, 4)", [1, 2, 3, 4, 4, 4]),
        ("I(x - quantile(x, 0.9))", DATA.x - 6),
        ("I(x %in% seq(1, 7, 3))", [1, 0, 0, 1, 0, 1]),
        ("I(x %in% seq(4, 2))", [0, 1, 1, 1, 0, 0]),
        ("I(x %in% seq(from=1, to=5, length.out=3))", [1, 0, 1, 0, 1, 0]),
        ("I(x * 2^-1)", DATA.x / 2),
    ],
)
def test_r_arithmetic(term, values):
    np.testing.assert_allclose(column(f"y ~ {term}"), values)


def test_r_spellings_of_factors():
    assert design("y ~ as.factor(x)").names[1] == "as.factor(x)[T.2]"
    assert design("y ~ factor(x %/% 4)").names[1] == "factor(x // 4)[T.1]"
    assert column("y ~ relevel(factor(h), ref='v')") == [1, 1, 1, 0, 0, 0]
    assert design("y ~ (x + h)^2").names == ["Intercept", "x", "h[T.v]", "x:h[T.v]"]


def test_an_interaction_is_one_factor_of_the_combinations_in_use():
    found = design("y ~ 0 + interaction(h, g, sep='/')", DATA.assign(g=list("abbbbc")))
    labels = [name.partition("[")[2] for name in found.names]
    assert labels == ["u/a]", "u/b]", "v/b]", "v/c]"]
    np.testing.assert_array_equal(found.matrix.toarray(), np.eye(4)[[0, 1, 1, 2, 2, 3]])


@pytest.mark.parametrize("level", ["(0,5]", "a) none", "{", "`", "offset(", "this & that | other"])
def test_a_quoted_level_may_hold_any_symbol(level):
    data = DATA.replace({"g": {"b": level}})
    assert column(f"y ~ I(g == '{level}')", data) == [0, 1, 0, 0, 1, 0]
    assert design(f"y ~ relevel(g, '{level}')", data).names[1] == f"relevel(g, '{level}')[T.a]"


@pytest.mark.parametrize("right", ["z:{}", "{} / z", "0 + {}", "h:{}"])
def test_a_logical_that_r_and_python_code_differently_must_be_marked(right):
    data = DATA.assign(f=[True, False] * 3)
    with pytest.raises(ValueError, match=r"Write C\(f\).*as\.numeric\(f\)"):
        design(f"y ~ {right.format('f')}", data)
    for ours, theirs in (("C(f)", "C(f)"), ("as.numeric(f)", "I(1 * f)")):
        np.testing.assert_array_equal(
            design(f"y ~ {right.format(ours)}", data).matrix.toarray(),
            formulaic.model_matrix(right.format(theirs), data),
        )


def test_a_logical_beside_its_margins_needs_no_mark():
    data = DATA.assign(f=[True, False] * 3)
    assert column("y ~ x * f", data) == column("y ~ x + x:f", data) == [1, 0, 3, 0, 5, 0]


def test_bernoulli_is_another_name_for_binomial():
    fits = [covey.glm_cmcmc("h ~ z", DATA, name, seed=1) for name in ("bernoulli", "binomial")]
    assert fits[0].draws.equals(fits[1].draws)


def test_integers_do_not_overflow():
    small = {"y": [1, 2], "a": np.int8([100, 1]), "b": np.int8([2, 1]), "f": [True, False]}
    assert column("y ~ a:b", small) == [200, 1]
    assert column("y ~ I(f + f)", small) == [2, 0]
    assert column("y ~ a:b", {"y": [1], "a": np.int32([50000]), "b": np.int32([50000])}) == [2.5e9]
    assert column("y ~ I(a**3)", {"y": [1], "a": [3_000_000]}) == [2.7e19]


@pytest.mark.parametrize("left", ["y - x", "1 - y", "y / x", "y + x", "log(y)", "y^2"])
def test_the_left_side_is_one_expression(left):
    (response,) = design(f"{left} ~ g").response.columns
    np.testing.assert_allclose(response, DATA.eval(left.replace("^", "**")))


def test_offsets_add_up_and_have_no_coefficient():
    found = design("y ~ offset(log(z)) + h + offset(-x)")
    assert found.names == ["Intercept", "h[T.v]"]
    np.testing.assert_allclose(found.offset, np.log(DATA.z) - DATA.x)


@pytest.mark.parametrize(
    ("name", "term", "label"),
    [
        ("Sepal.Length", "Sepal.Length", "Sepal.Length"),
        ("Sepal.Length", "sqrt(Sepal.Length)", "sqrt(Sepal.Length)"),
        ("body mass", "`body mass`", "body mass"),
        ("body mass", "sqrt(`body mass`)", "sqrt(`body mass`)"),
        ("body mass", "Q('body mass')", "Q('body mass')"),
        ("a-b", "`a-b`", "a-b"),
        ("class", "sqrt(class)", "sqrt(class)"),
        ("class", "sqrt(`class`)", "sqrt(`class`)"),
        ("sqrt", "sqrt(sqrt)", "sqrt(sqrt)"),
        ("offset", "offset", "offset"),
        ("größe", "größe", "größe"),
        ("\ufeffage ", "age", "age"),
        (7, ".", "7"),
    ],
)
def test_awkward_column_names(name, term, label):
    found = design(f"y ~ {term}", {"y": [1, 2], name: [0, 1]})
    assert found.names == ["Intercept", label]
    assert found.matrix.toarray()[:, 1].tolist() == [0, 1]


def test_a_column_may_be_named_like_a_function():
    assert design("y ~ C(h) + C", DATA.assign(C=DATA.z)).names[1:] == ["C(h)[T.v]", "C"]


def test_the_dot_leaves_out_the_responses_columns():
    data = DATA.rename(columns={"y": "Sepal.Length"}).assign(h=[None] * 6)
    assert design("log(`Sepal.Length`) ~ . - g - h", data).names == ["Intercept", "x", "z"]


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x^2", r"I\(x\^2\)"),
        ("y ~ x**2", r"I\(x\^2\)"),
        ("y ~ log(x)^2", r"I\(log\(x\)\^2\)"),
        ("y ~ x | g", "parentheses of its own"),
        ("y ~ . - gg", "'gg', which is not a column.*'g'"),
        ("y ~ DATA", "'DATA', which is not a column"),
        ("y ~ I(x * DATA)", "'DATA', which is not a column"),
        ("y ~ sqr(x)", "'sqr'.*Did you mean 'sqrt'"),
        ("y ~ x-z", "backticks"),
        ("y ~ Intercept", "'Intercept' would stand for two"),
        ("y ~ sigma2", "'sigma2' would stand for two"),
        ("y ~ iter", "'iter' would stand for two"),
        ("y ~ log(x - 1)", r"log\(x - 1\) must be finite, but is -inf in row 0"),
        ("y ~ log(x - 2):g", r"log\(x - 2\) must be finite, but is nan in row 0"),
        ("y ~ offset(log(7 - x))", r"offset\(log\(7 - x\)\) must be finite.*row 5"),
        ("log(y - 1) ~ x", r"log\(y - 1\) must be finite.*row 2"),
        ("y ~ offset(x):g", "offset must be a term of its own"),
        ("y ~ z - offset(x)", r"offset\(-x\)"),
        ("y ~ y + x", "also a predictor"),
        ("y ~ 2*x", r"I\(\)|Cannot read"),
        ("y ~ x/100", r"100 in the formula.*I\(\)"),
        ("y ~ x + (z - 1)", "1 in the formula"),
        ("y ~ x %in% g", "nested term"),
        ("y ~ I(10 * x %/% 10)", "brackets"),
        ("y ~ I(x == '1' | z > 1)", "compares text with numbers"),
        ("y ~ I(g %in% c(1, 2))", "compares text with numbers"),
        ("y ~ I(g == 'A')", "no level 'A'. Did you mean 'a'"),
        ("y ~ I(g != 'd' & x > 2)", "no level 'd'. Its levels are 'a', 'b', 'c'"),
        ("y ~ ifelse(h %in% c('u', 'w'), x, 0)", "no level 'w'"),
        ("y ~ I(x > 9)", "same in every row"),
        ("y ~ I(g <= 'b')", "levels have no order"),
        ("y ~ I(1 < x < 4)", "each comparison by itself"),
        ("y ~ I(z * min(x, 3))", r"write pmin\(\)"),
        ("y ~ log(max(1, x))", r"write pmax\(\)"),
        ("y ~ I(x %in% seq(1, 5, -1))", "do not lead from 1 to 5"),
        ("y ~ I(x %in% seq(1, 5, 2, 4))", "by or length.out"),
        ("y ~ as.numeric(factor(x))", "holds categories"),
        ("y ~ log(g)", r"Cannot compute log\(g\)"),
        ("y ~ C(g, levels=['a', 'b'])", "leaves out 'c'"),
        ("y ~ relevel(g, 'd')", "no level 'd'"),
        ("y ~ cbind(x, z)", "only be the response"),
        ("cbind(x, z, y) ~ 1", "two parts"),
        ("y ~ 0", "no coefficients"),
        ("y ~ (x + z", "brackets"),
        ("y ~ x + [z)", "brackets"),
        ("y ~ x +", "Cannot read"),
        ("y ~ x z", "Cannot read"),
        ("x + z", "response ~ predictors"),
        ("~ x", "response ~ predictors"),
    ],
)
def test_a_formula_that_would_be_misread_is_refused(formula, message):
    data = DATA.assign(**dict.fromkeys(["x-z", "Intercept", "sigma2", "iter"], DATA.z))
    with pytest.raises(ValueError, match=message):
        covey.glm_cmcmc(formula, data)
