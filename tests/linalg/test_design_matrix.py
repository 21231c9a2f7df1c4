"""A design that keeps codes, against the same one as a dense NumPy array."""

import numpy as np
import pytest

from covey.linalg.design_matrix import DesignMatrix, Whitening, squared_norms
from covey.linalg.qr import qr_of
from covey.runtime.workers import working


def coded(rows=200, dense_columns=(0, 7, 13), origin=0.0, aliased=False):
    """Two factors, the second times a number, with the dense columns scattered among theirs."""
    rng, width = np.random.default_rng(1), 12 + len(dense_columns)
    dense, at = rng.normal(size=(rows, len(dense_columns))), np.array(dense_columns, dtype=int)
    dense[:, :1] = 1
    dense[:, 1:] += origin
    others = np.setdiff1d(np.arange(width), at)
    codes = others[rng.integers(6, size=(rows, 2)) + np.array([0, 6])].astype(np.int32)
    values = np.column_stack([np.ones(rows), rng.normal(size=rows)])
    if aliased:
        dense[:, 2] = 2 * dense[:, 1]
    else:  # A baseline, without which the first factor adds up to the intercept.
        values[rng.random(rows) < 0.2, 0] = 0
    whole = np.zeros((rows, width))
    whole[:, at] = dense
    np.add.at(whole, (np.arange(rows)[:, None], codes), values)
    return DesignMatrix(width, dense, at, codes, values), whole


def plain():
    whole = coded()[1]
    return DesignMatrix.of(whole.copy()), whole


def indicators(rows=300, levels=40):
    """A user's own 0/1 columns for a factor, between two numbers. Some rows have none."""
    rng = np.random.default_rng(2)
    own = np.eye(levels + 5)[rng.integers(levels + 5, size=rows), :levels]
    return np.column_stack([rng.normal(size=rows), own, rng.normal(size=rows)])


def compressed():
    whole = indicators()
    whole[::7, 3] = -2.5  # Rows with unequal numbers of entries.
    return DesignMatrix.of(whole.copy()).compressed(), whole


CASES = {
    "coded": coded,
    "dense": plain,
    "no dense columns": lambda: coded(dense_columns=()),
    "one row": lambda: coded(rows=1),
    "several blocks": lambda: coded(rows=9000),
    "aliased": lambda: coded(aliased=True),
    "far from the origin": lambda: coded(origin=1e7),
    "compressed": compressed,
}
WEIGHTS = {
    "none": lambda rows: None,
    "uneven": lambda rows: 0.5 + np.arange(rows) % 4,
    "some zero": lambda rows: (1 + np.arange(rows)) % 3.0,
    "all zero": np.zeros,
}


@pytest.fixture(params=CASES)
def pair(request):
    return CASES[request.param]()


def assert_product(found, left, right):
    """To the rounding error of each entry's own sum."""
    assert found.shape == (left @ right).shape
    assert (np.abs(found - left @ right) <= 1e-12 * (np.abs(left) @ np.abs(right))).all()


def test_its_entries(pair):
    matrix, whole = pair
    assert (matrix.shape, len(matrix)) == (whole.shape, len(whole))
    np.testing.assert_array_equal(matrix.toarray(), whole)
    np.testing.assert_array_equal([matrix.column(at) for at in range(matrix.width)], whole.T)
    np.testing.assert_array_equal(np.vstack([matrix[b].toarray() for b in matrix.blocks()]), whole)
    for rows in (slice(None, None, 2), slice(0, 0), np.array([0, -1, 0]), whole[:, -1] > 0):
        np.testing.assert_array_equal(matrix[rows].toarray(), whole[rows])


def test_its_products(pair):
    (matrix, whole), rng = pair, np.random.default_rng(3)
    for shape in [(matrix.width,), (matrix.width, 1), (matrix.width, 5)]:
        assert_product(matrix.times(coefficients := rng.normal(size=shape)), whole, coefficients)
    assert_product(matrix.transposed_times(slopes := rng.normal(size=len(whole))), slopes, whole)


@pytest.mark.parametrize("kind", WEIGHTS)
def test_its_gram_matrix(pair, kind):
    matrix, whole = pair
    weights = WEIGHTS[kind](len(whole))
    assert_product(matrix.gram(weights), whole.T * (1 if weights is None else weights), whole)


def test_the_order_of_columns_that_loops_use(pair):
    (matrix, whole), rng = pair, np.random.default_rng(4)
    as_looped, only_coded = matrix.dense, whole.copy()
    if not matrix.is_dense:
        only_coded[:, matrix.dense_columns] = 0
        as_looped = np.hstack([matrix.dense, only_coded])
    coefficients, slopes = rng.normal(size=(3, matrix.width)), rng.normal(size=(3, len(whole)))
    in_order = coefficients[:, matrix.loop_columns(matrix.width)]
    assert_product(in_order @ as_looped.T, coefficients, whole.T)
    assert_product(matrix.from_loops(slopes @ as_looped), slopes, whole)


@pytest.mark.parametrize("directions", [1, 2, 12])
def test_whitening_by_any_basis(pair, directions):
    matrix, whole = pair
    basis = np.random.default_rng(5).normal(size=(matrix.width, directions))
    whitening, exact = Whitening(matrix, basis), whole @ basis
    rows, size = whitening.rows(slice(None)), np.abs(exact).max()
    assert rows.is_dense == matrix.is_dense
    np.testing.assert_allclose(rows.times(whitening.back), exact, atol=1e-12 * size)
    with working(2) as workers:
        for found in (whitening.squared_norms(rows), squared_norms(matrix, basis, workers)):
            np.testing.assert_allclose(found, (exact**2).sum(axis=1), atol=1e-12 * size**2)


def test_whitening_loses_no_digits_to_a_far_origin():
    """The raw Gram matrix has a condition of 1e28."""
    matrix, whole = coded(origin=1e7)
    whitening = Whitening(matrix, np.linalg.inv(np.linalg.qr(whole, mode="r")))
    gram = whitening.back.T @ whitening.rows(slice(None)).gram() @ whitening.back
    np.testing.assert_allclose(gram, np.eye(matrix.width), atol=1e-6)


@pytest.mark.parametrize("kind", ["none", "uneven", "some zero"])
def test_leverages_are_those_of_the_dense_design(pair, kind):
    matrix, whole = pair
    weights = WEIGHTS[kind](len(whole))
    weighted = whole if weights is None else whole * np.sqrt(weights)[:, None]
    left, sizes, _ = np.linalg.svd(weighted / np.abs(whole).max(axis=0).clip(1), False)
    left = left[:, sizes > 1e-11 * sizes[0]]
    with working(2) as workers:
        qr = qr_of(matrix, False, None, weights, workers)
        found = qr.leverages(matrix, weights, workers)
    assert len(qr.pivots) == left.shape[1]
    np.testing.assert_allclose(found, (left**2).sum(axis=1), atol=1e-6)


def test_only_columns_that_are_mostly_zero_are_compressed():
    matrix = compressed()[0]
    assert (matrix.dense_columns.tolist(), matrix.codes.shape[1]) == ([0, 41], 2)
    with_a_full_row = indicators()
    with_a_full_row[0] = 1
    for whole in (indicators(levels=8), indicators() + 1, with_a_full_row, np.zeros((5, 30))):
        assert DesignMatrix.of(whole).compressed().is_dense


def test_compressing_keeps_the_rows_that_its_sample_passed_over():
    whole = indicators(rows=3000)
    whole[1::7, 5] = 3
    matrix = DesignMatrix.of(whole.copy()).compressed()
    assert not matrix.is_dense
    np.testing.assert_array_equal(matrix.toarray(), whole)


def test_compressing_keeps_the_codes_that_there_were():
    (matrix, whole), own = coded(rows=300), indicators()
    at = np.append(matrix.dense_columns, 15 + np.arange(42))
    both = DesignMatrix(57, np.hstack([matrix.dense, own]), at, matrix.codes, matrix.values)
    assert both.compressed().codes.shape[1] == 3
    np.testing.assert_array_equal(both.compressed().toarray(), np.hstack([whole, own]))
