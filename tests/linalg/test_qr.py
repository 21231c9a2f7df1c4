"""The second pass over a large design that is aliased or ill-conditioned, against Householder's."""

import numpy as np
import pytest

from covey.linalg import qr
from covey.linalg.design_matrix import DesignMatrix
from covey.runtime.workers import working

ROWS = 9000
# The last column from two numbers and a factor's indicators; whether it is a column of its own;
# and whether the second pass can tell.
LAST_COLUMNS = {
    "far from the origin": (lambda x, z, levels: 3e4 + x * z, True, True),
    "nearly a copy": (lambda x, z, levels: x + 3e-5 * z**2, True, True),
    "a sum": (lambda x, z, levels: 0.1 * x - 3 * z + 7, False, True),
    "the baseline": (lambda x, z, levels: 1 - levels.sum(axis=1), False, True),
    "an empty cell": (lambda x, z, levels: 0 * x, False, True),
    "all but a copy": (lambda x, z, levels: x + 1e-9 * z**2, True, False),
    "a copy but for one row": (lambda x, z, levels: x + 1e-7 * (z == z[5]), True, False),
}


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("is_coded", [False, True])
@pytest.mark.parametrize("place", [3, 42])
@pytest.mark.parametrize("case", LAST_COLUMNS)
def test_the_second_pass(case, place, is_coded, is_weighted, monkeypatch):
    (last, is_own, is_settled), rng = LAST_COLUMNS[case], np.random.default_rng(1)
    (x, z, noise), levels = rng.normal(size=(3, ROWS)), np.eye(40)[rng.integers(40, size=ROWS), 1:]
    whole = np.insert(np.column_stack([x**0, x, z, levels]), place, last(x, z, levels), axis=1)
    y, weights = x + noise, 1.0 + np.arange(ROWS) % 5 if is_weighted else None
    matrix = DesignMatrix.of(whole.copy())
    matrix = matrix.compressed() if is_coded else matrix
    assert matrix.is_dense != is_coded

    def found_with(second_pass):
        monkeypatch.setattr(qr, "_by_second_pass", second_pass)
        with working(1) as workers:
            return qr.qr_of(matrix, True, y, weights, workers)

    real, factors = qr._by_second_pass, []
    found = found_with(lambda *given: factors.append(real(*given)) or factors[0])
    wanted = found_with(lambda *given: None)
    assert [factor is not None for factor in factors] == [is_settled]
    assert found.pivots.tolist() == wanted.pivots.tolist()
    assert len(found.pivots) == 42 + is_own
    assert found.residual == pytest.approx(wanted.residual, rel=1e-9)
    np.testing.assert_allclose(
        whole @ found.solve(found.response), whole @ wanted.solve(wanted.response), atol=1e-8
    )
    assert np.abs(whole @ found.null_directions().T).max(initial=0) < 1e-10
    if is_settled:
        q = whole @ found.solve(np.eye(len(found.pivots)))
        gram = q.T @ (q if weights is None else weights[:, None] * q)
        np.testing.assert_allclose(gram, np.eye(len(gram)), atol=1e-9)


@pytest.mark.parametrize("rows", [200, 20_000])
@pytest.mark.parametrize(("origin", "step"), [(1977, 1), (20_200_101, 1), (1.7e9, 86_400)])
def test_a_date_is_aliased_with_its_indicators(rows, origin, step):
    rng = np.random.default_rng(0)
    periods = np.append(np.arange(6), rng.integers(2, 4, rows - 6))
    indicators = periods[:, None] == np.arange(1, 6)

    def rank(dates):
        matrix = DesignMatrix.of(np.column_stack([np.ones(rows), dates, indicators]))
        with working(1) as workers:
            return len(qr.qr_of(matrix, True, None, None, workers).pivots)

    assert rank(origin + step * periods) == 6
    assert rank(origin + step * (periods + 0.1 * rng.random(rows))) == 7
