"""A smooth is the cubic smoothing spline, as SciPy's splines and quadrature show."""

import numpy as np
import pytest
from designs import VISITS, coded_rows, design, reloaded
from scipy import integrate, interpolate, linalg

V = VISITS


def basis(right, data=V, **options):
    return design(f"y ~ {right}", data, **options).components[0].values


def assert_same_prior(first, second):
    np.testing.assert_allclose(first @ first.T, second @ second.T, atol=1e-7)


@pytest.mark.parametrize(("name", "k"), [("x", 10), ("z", 10), ("z", 25), ("x", 3), ("g", 7)])
@pytest.mark.parametrize("bs", ["tp", "cr"])
def test_it_is_a_natural_spline_whose_penalty_is_a_sum_of_squares(name, k, bs):
    data = V[:50]
    found, knots = design(f"y ~ s({name}, k={k}, bs='{bs}')", data), np.unique(data[name])
    if bs == "cr":
        knots = np.quantile(knots, np.linspace(0, 1, k))
    heights = coded_rows(found, {name: knots}).components[0].values
    spline = interpolate.CubicSpline(knots, heights, bc_type="natural")
    np.testing.assert_allclose(found.components[0].values, spline(data[name]), atol=1e-10)
    penalty = integrate.quad_vec(
        lambda at: np.outer(spline(at, 2), spline(at, 2)), knots[0], knots[-1], points=knots
    )[0]
    np.testing.assert_allclose(penalty / penalty[0, 0], np.eye(k - 2), atol=1e-8)
    ends, beyond = knots[[0, -1]], np.array([-3.0, 40.0])
    np.testing.assert_allclose(
        coded_rows(found, {name: ends + beyond}).components[0].values,
        spline(ends) + beyond[:, None] * spline(ends, 1),
        atol=1e-8,
    )


def thin_plate(x, k=10):
    """Wood's regression spline, scaled so that its penalty is a sum of squares."""
    cubes, line = np.abs(x[:, None] - x) ** 3, np.column_stack([np.ones(len(x)), x])
    sizes, vectors = np.linalg.eigh(cubes)
    kept = vectors[:, np.argsort(-np.abs(sizes))[:k]]
    kept = kept @ linalg.null_space(line.T @ kept)
    columns = cubes @ kept @ np.linalg.inv(np.linalg.cholesky(kept.T @ cubes @ kept)).T
    columns -= line @ np.linalg.lstsq(line, columns, rcond=None)[0]
    return columns / np.sqrt(np.square(columns).sum(axis=1).mean())


@pytest.mark.parametrize("shape", ["uniform", "exponential", "lognormal"])
def test_by_default_it_smooths_as_a_thin_plate_spline_does(shape):
    rng = np.random.default_rng(1)
    x = getattr(rng, shape)(size=300)
    y = np.sin(12 * x / x.max()) + 0.3 * rng.normal(size=300)

    def smoothed(columns):
        whole = np.column_stack([np.ones(300), x, columns])
        hat = whole @ np.linalg.solve(whole.T @ whole + np.diag([0, 0, *[0.02] * 8]), whole.T)
        return hat @ y, 0.3 * np.sqrt(np.diag(hat))

    truth, errors = smoothed(thin_plate(x))
    assert (np.abs(smoothed(basis("s(x)", {"x": x, "y": y}))[0] - truth) < 0.5 * errors).all()


@pytest.mark.parametrize("far", [1e3, 1e6])
@pytest.mark.parametrize("bs", ["tp", "cr"])
def test_a_far_outlier_leaves_the_basis_accurate(far, bs):
    x = np.append(V.x[1:], far)
    columns = basis(f"s(x, bs='{bs}')", V.assign(x=x))
    np.testing.assert_allclose([np.ones(len(x)), x / far] @ columns, 0, atol=1e-4)
    assert np.square(columns).sum() == pytest.approx(len(x), rel=1e-4)


def test_with_a_knot_at_every_value_its_mode_is_the_smoothing_spline():
    data = V[:30].sort_values("z")
    found = design("y ~ s(z, k=30)", data)
    columns = found.components[0].values
    bends = interpolate.CubicSpline(data.z, columns[:, 0], bc_type="natural").derivative(2)
    unit = integrate.quad(lambda at: bends(at) ** 2, *data.z.iloc[[0, -1]], points=data.z)[0]
    whole = np.hstack([found.matrix.toarray(), columns])
    ridge = np.diag([0, 0, *[0.1 * unit] * 28])
    mode = whole @ np.linalg.solve(whole.T @ whole + ridge, whole.T @ data.y)
    truth = interpolate.make_smoothing_spline(data.z, data.y, lam=0.1)(data.z)
    np.testing.assert_allclose(mode, truth, atol=1e-6)


@pytest.mark.parametrize(
    ("right", "names", "multipliers"),
    [
        ("s(z)", ["z"], {"s(z)": 1}),
        ("z + s(z, bs='cr')", ["z"], {"s(z)": 1}),
        (". - a - f - g + s(z)", ["x", "z"], {"s(z)": 1}),
        ("s(z, by=x)", ["x", "z:x"], {"s(z):x": V.x}),
        ("x * z + s(z, by=x)", ["x", "z", "x:z"], {"s(z):x": V.x}),
        (
            "f + s(z, by=f)",
            ["f[T.v]", "z:f[u]", "z:f[v]"],
            {"s(z):f[u]": V.f == "u", "s(z):f[v]": V.f == "v"},
        ),
        (
            "s(z, by=f) + s(z) + f",
            ["f[T.v]", "z", "z:f[T.v]"],
            {"s(z):f[u]": V.f == "u", "s(z):f[v]": V.f == "v", "s(z)": 1},
        ),
    ],
)
def test_the_line_is_fixed_and_the_rest_is_orthogonal_to_it(right, names, multipliers):
    found = design(f"y ~ {right}", V)
    assert found.names == ["Intercept", *names]
    assert [component.group for component in found.components] == list(multipliers)
    for component in found.components:
        times = np.ones(len(V)) * np.asarray(multipliers[component.group])
        assert (component.kind, len(component.levels), len(component.names)) == ("smooth", 1, 8)
        assert not component.codes.any()
        assert not component.values[times == 0].any()
        np.testing.assert_allclose([times, times * V.z] @ component.values, 0, atol=1e-9)
        assert np.square(component.values).sum() == pytest.approx(np.count_nonzero(times))


@pytest.mark.parametrize("written", ["log(z)", "I(z^2)", "z / 10", "scale(z)", "`the dose`"])
def test_the_line_of_an_expression_is_not_doubled(written):
    data = V.assign(**{"the dose": V.z})
    alone = design(f"y ~ s({written}) + x:f", data)
    assert np.linalg.matrix_rank(alone.matrix.toarray()) == len(alone.names) == 4
    if "/" not in written:
        assert design(f"y ~ {written} + s({written}) + x:f", data).names == alone.names


@pytest.mark.parametrize(
    "right",
    ["s(z)", "s(z, by=x)", "f + s(z, by=f)", "s(z, by=f)", "s(z) + s(z, by=f) + s(z, by=a)"],
)
@pytest.mark.parametrize(("shift", "scale"), [(2000, 1), (0, 1e-9), (5e9, -1e6)])
def test_the_model_is_the_same_in_any_units(right, shift, scale):
    first = design(f"y ~ {right}", V)
    second = design(f"y ~ {right}", V.assign(z=shift + scale * V.z, x=7 * V.x))
    for one, other in zip(first.components, second.components, strict=True):
        assert_same_prior(one.values, other.values)
    assert np.linalg.matrix_rank(first.matrix.toarray()) == len(first.names)
    assert_same_prior(*(np.linalg.qr(own.matrix.toarray())[0] for own in (first, second)))


def test_few_values_get_fewer_knots_and_rounding_makes_none():
    thirds = (V.index % 4) / 3
    assert basis("s(z)", V.assign(z=thirds + V.x - V.x)).shape == (len(V), 2)


@pytest.mark.parametrize("right", ["s(z)", "s(scale(z), by=x)", "s(z, by=f)"])
def test_frequencies_are_repeated_rows(right):
    data = V.assign(w=V.index % 4)
    weighted = design(f"y ~ {right}", data, weights="w")
    repeated = design(f"y ~ {right}", data.loc[data.index.repeat(data.w)])
    rows = np.repeat(np.arange(weighted.rows), data.w[data.w > 0])
    np.testing.assert_allclose(weighted.matrix.toarray()[rows], repeated.matrix.toarray())
    np.testing.assert_allclose(
        weighted.components[0].values[rows], repeated.components[0].values, atol=1e-10
    )


def test_imputed_tables_share_one_basis():
    tables = [V, V.assign(z=V.z.where(V.index > 9, 1.0))]
    first, second = (part.components[0].values for part in design("y ~ s(z)", tables).parts())
    np.testing.assert_array_equal(first[10:], second[10:])


@pytest.mark.parametrize("right", ["s(log(z), k=6)", "s(z, by=x)", "s(z) + s(z, by=f)"])
def test_loaded_and_new_rows_get_the_saved_basis(right):
    found = design(f"y ~ {right}", V.assign(w=1 + V.index % 4), weights="w")
    loaded, rows = reloaded(found), np.flatnonzero(V.f == "v")[:3]
    new = coded_rows(loaded, V.iloc[rows])
    assert loaded.names == new.layout.names == found.names
    np.testing.assert_allclose(new.layout.matrix(slice(0, 3)).toarray(), found.matrix[rows].dense)
    for at, component in enumerate(found.components):
        np.testing.assert_array_equal(loaded.components[at].values, component.values)
        np.testing.assert_allclose(new.components[at].values, component.values[rows])


@pytest.mark.parametrize(
    ("right", "message"),
    [
        ("s(x, z)", "of one number"),
        ("s()", "of one number"),
        ("te(x, z)", "'te'.*cross two splines"),
        ("s(g, bs='re')", r"as a group term: \(1 \| g\)"),
        ("s(x, g, bs='re')", r"\(0 \+ x \| g\)"),
        ("s(x, bs='cc')", r"cc\(x, df=6\)"),
        ("s(x, fx=TRUE)", "takes k and by.*has fx"),
        ("s(x, k=4, k=5)", "twice|repeated"),
        *((f"s(x, k={k})", "from 3 to 200") for k in ("2", "-1", "4.5", "201", "z", "'5'")),
        ("s(a)", r"a holds categories.*\(1 \| a\)"),
        ("s(poly(x, 2))", "must be one column"),
        ("s(3)", "3 must be a column"),
        ("s(x, by=2)", "2 must be a column"),
        ("s(y)", "also a predictor"),
        ("s(x > 0)", "at least 3 distinct values.*has 2"),
        ("s(g, by=C(g))", r"s\(g\):C\(g\)\[10\] needs at least 3"),
        ("s(x) + s(x, k=5)", r"smooth s\(x\) twice"),
        ("s(x):f", "term of its own"),
        ("(s(x) | g)", "term of its own"),
        ("z - s(x)", "can only be added"),
        ("s(log(x))", r"log\(x\) must be finite"),
    ],
)
def test_a_smooth_that_cannot_be_fitted_is_refused(right, message):
    with pytest.raises(ValueError, match=message):
        design(f"y ~ {right}", V)
