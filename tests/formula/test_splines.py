"""Splines, polynomials and bands against their definitions, within and beyond the fitted range."""

import numpy as np
import pandas as pd
import pytest
from designs import design
from scipy.interpolate import BSpline, CubicSpline

import covey

X = np.random.default_rng(1).gamma(3, size=60)
DATA = pd.DataFrame({"x": X, "y": np.log(X) + np.random.default_rng(2).normal(0, 0.2, 60)})
LOW, HIGH = X.min(), X.max()
GRID = np.linspace(LOW - 1, HIGH + 2, 40)


def on_grid(right):
    """The mean coefficients, and the curve that is predicted from them."""
    fit = covey.glm_cmcmc(f"y ~ {right}", DATA, seed=1)
    return fit.coef().to_numpy(), fit.predict({"x": GRID})["mean"].to_numpy()


def b_splines(x, inner, degree=3, ends=(LOW, HIGH)):
    knots = np.r_[[ends[0]] * (degree + 1), inner, [ends[1]] * (degree + 1)]
    return BSpline(knots, np.eye(len(knots) - degree - 1), degree)(x)


def natural_splines(x, knots):
    """One for each knot, which is 1 there and 0 at the others; straight beyond the last."""
    curves = CubicSpline(knots, np.eye(len(knots)), bc_type="natural")
    nearest = np.clip(x, knots[0], knots[-1])
    return curves(nearest) + curves(nearest, 1) * (x - nearest)[:, None]


@pytest.mark.parametrize(
    ("term", "definition"),
    [
        ("bs(x, df=6)", {"inner": np.quantile(X, [0.25, 0.5, 0.75])}),
        ("bs(x, knots=c(4, 1.5, 3))", {"inner": [1.5, 3, 4]}),
        ("bs(x, knots=2, degree=1)", {"inner": [2], "degree": 1}),
        ("bs(x, knots=quantile(x, c(0.8, 0.4)))", {"inner": np.quantile(X, [0.4, 0.8])}),
        ("bs(x, knots=3, Boundary.knots=c(1, 5))", {"inner": [3], "ends": (1, 5)}),
        ("bs(x, df=5, intercept=TRUE)", {"inner": [np.median(X)]}),
    ],
)
def test_bs_is_the_b_splines_but_the_first(term, definition):
    found = design(f"y ~ {term}", DATA).matrix.toarray()[:, 1:]
    np.testing.assert_allclose(found, b_splines(X, **definition)[:, 1:], atol=1e-10)
    coefficients, curve = on_grid(term)
    expected = coefficients[0] + b_splines(GRID, **definition)[:, 1:] @ coefficients[1:]
    np.testing.assert_allclose(curve, expected, atol=1e-9)


@pytest.mark.parametrize(
    ("right", "knots"),
    [
        ("ns(x)", [LOW, HIGH]),
        ("ns(x, 3)", np.quantile(X, [0, 1 / 3, 2 / 3, 1])),
        ("ns(x, knots=c(4, 2))", [LOW, 2, 4, HIGH]),
        ("ns(x, knots=3, Boundary.knots=c(1, 5))", [1, 3, 5]),
        ("ns(x, df=3, intercept=TRUE)", [LOW, np.median(X), HIGH]),
        ("0 + ns(x, df=3, intercept=TRUE)", [LOW, np.median(X), HIGH]),
        ("cr(x, df=5)", np.quantile(X, np.linspace(0, 1, 5))),
    ],
)
def test_a_natural_spline_spans_the_natural_cubics_once(right, knots):
    found, truth = design(f"y ~ {right}", DATA).matrix.toarray(), natural_splines(X, knots)
    assert found.shape[1] == np.linalg.matrix_rank(found) == len(knots)
    change = np.linalg.lstsq(truth, found)[0]
    np.testing.assert_allclose(truth @ change, found, atol=1e-10)
    coefficients, curve = on_grid(right)
    np.testing.assert_allclose(curve, natural_splines(GRID, knots) @ change @ coefficients)


@pytest.mark.parametrize("term", ["cr(x, df=4)", "cc(x, df=4)", "bs(x, df=4, intercept=TRUE)"])
def test_a_basis_that_adds_up_to_one_drops_a_column_beside_an_intercept(term):
    alone, beside = (design(f"y ~ {first} + {term}", DATA) for first in "01")
    np.testing.assert_allclose(alone.matrix.toarray().sum(axis=1), 1)
    assert beside.names == ["Intercept", *alone.names[1:]]
    np.testing.assert_array_equal(beside.matrix.toarray()[:, 1:], alone.matrix.toarray()[:, 1:])
    by_group = design(f"y ~ g * {term}", DATA.assign(g=["a", "b"] * 30)).matrix.toarray()
    assert by_group.shape[1] == np.linalg.matrix_rank(by_group) == 8


@pytest.mark.parametrize("term", ["bs(x, df=7)", "ns(x, 5)"])
def test_ties_at_the_boundary_leave_no_column_empty(term):
    found = design(f"y ~ {term}", DATA.assign(x=np.maximum(X, np.median(X)))).matrix.toarray()
    assert np.linalg.matrix_rank(found) == found.shape[1] > 3


def test_raw_powers_are_numbered_by_their_exponents():
    found = design("y ~ 0 + poly(x, 3, raw=TRUE)", DATA)
    assert [name[-3:] for name in found.names] == ["[1]", "[2]", "[3]"]
    np.testing.assert_allclose(found.matrix.toarray(), X[:, None] ** [1, 2, 3])


@pytest.mark.parametrize(
    ("arguments", "labels", "bands"),
    [
        ("c(6, -1, 2)", ["(-1,2]", "(2,6]"], [0, 0, 0, 1, 1, 1]),
        ("c(0, 2, 7), right=FALSE", ["[0,2)", "[2,7)"], [0, 0, 1, 1, 1, 1]),
        ("seq(0, 6, 3), include.lowest=TRUE", ["[0,3]", "(3,6]"], [0, 0, 0, 0, 1, 1]),
        ("c(0, 3, 6), right=F, include.lowest=T", ["[0,3)", "[3,6]"], [0, 0, 0, 1, 1, 1]),
        ("c(-Inf, 1, Inf)", ["(-Inf,1]", "(1,Inf]"], [0, 0, 1, 1, 1, 1]),
        ("3", ["(-0.006,2]", "(2,4]", "(4,6.01]"], [0, 0, 0, 1, 1, 2]),
        ("c(-1, 3, 9), labels=c('young', 'old')", ["young", "old"], [0, 0, 0, 0, 1, 1]),
        ("c(-1, 2.0001, 2.0002, 9)", ["(-1,2.0001]", "(2.0002,9]"], [0, 0, 0, 1, 1, 1]),
    ],
)
def test_cut_has_rs_bands_and_labels(arguments, labels, bands):
    table = {"x": [0, 1, 2, 3, 4, 6], "y": [1, 3, 2, 5, 4, 7]}
    found = design(f"y ~ 0 + cut(x, {arguments})", table)
    assert [name.partition(")[")[2][:-1] for name in found.names] == labels
    np.testing.assert_array_equal(found.matrix.toarray(), np.eye(len(labels))[bands])


def test_a_band_can_be_the_baseline_and_new_rows_must_fall_in_one():
    fit = covey.glm_cmcmc("y ~ relevel(cut(x, c(0, 2, 20)), '(2,20]')", DATA, seed=1)
    above, below = DATA.y[X > 2].mean(), DATA.y[X <= 2].mean()
    np.testing.assert_allclose(fit.coef(), [above, below - above], atol=0.03)
    with pytest.raises(ValueError, match="has no level in row 1"):
        fit.predict({"x": [20, 21]})


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("poly(x > 2, 2)", "below its 2 distinct values"),
        ("ns(x, df=3, knots=2)", "df or knots, not both"),
        ("ns(x, knots=99)", "knots must lie between"),
        ("ns(0 * x, 2)", "needs a range of values"),
        ("bs(x, df=2)", "df must be a whole number of at least 3"),
        ("cut(x, c(0, 2, 2, 99))", "not all different"),
        ("cut(x, 3, labels=c('a', 'b'))", "3 bands, but 2 labels"),
        ("cut(x, quantile(x))", f"no level in row {X.argmin()}"),
    ],
)
def test_a_basis_that_cannot_be_made_says_why(term, message):
    with pytest.raises(ValueError, match=message):
        design(f"y ~ {term}", DATA)
