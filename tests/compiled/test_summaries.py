"""The compiled summaries of many draws, against NumPy and SciPy."""

import numpy as np
import pytest
from scipy import special

from covey.compiled import summaries
from covey.compiled.simd import WIDTH
from covey.results.tables import interval_values

every_length = pytest.mark.parametrize("draws", [WIDTH, WIDTH + 1, 100, 1003])


@pytest.fixture(autouse=True)
def as_in_a_fit():
    with np.errstate(all="ignore"):
        yield


def awkward(draws):
    """Rows of finite values."""
    rng = np.random.default_rng(1)
    normal = rng.normal(size=draws)
    rows = [normal, np.sort(normal), 1e9 + normal, 1e-140 * normal, 1e200 * normal, normal.round()]
    rows += [np.exp(9 * normal), rng.standard_cauchy(draws), 1.0 * (normal > 1), 0 * normal + 0.1]
    return np.array([*rows, np.r_[1e12, normal[1:]], np.r_[normal[1:], -1e12]])


def with_infinities(draws):
    rows = np.vstack([awkward(draws), awkward(draws)[:3]])
    rows[-3, 0], rows[-2, -1], rows[-1, ::2] = np.inf, -np.inf, np.inf
    return rows


@every_length
def test_moments(draws):
    values = with_infinities(draws)
    means, sds = summaries.moments(values)
    sizes = np.abs(np.nan_to_num(values, posinf=1, neginf=1)).max(axis=1)
    np.testing.assert_allclose(means / sizes, values.mean(axis=1) / sizes, rtol=0, atol=1e-13)
    np.testing.assert_allclose(sds, (values - values[:, [1]]).std(axis=1, ddof=1), rtol=1e-10)


@every_length
@pytest.mark.parametrize("sign", [1.0, -1.0])
def test_lowest(draws, sign):
    values = with_infinities(draws)
    for count in {1, 1 + draws // 40, draws // 2, draws}:
        found = summaries.lowest(values, count, summaries.moments(values), sign)
        np.testing.assert_array_equal(found, np.sort(sign * values)[:, :count])


@every_length
def test_weight_sums(draws):
    values = awkward(draws)
    least, cutoff = np.sort(values)[:, [0, draws // 5]].T
    weights, counts, likelihoods = summaries.weight_sums(values, least, cutoff)
    is_above = values > cutoff[:, None]
    wanted = (np.exp(least[:, None] - values) * is_above).sum(axis=1)
    np.testing.assert_allclose(weights, wanted, rtol=1e-12, atol=1e-300)
    np.testing.assert_array_equal(counts, is_above.sum(axis=1))
    np.testing.assert_allclose(likelihoods, special.logsumexp(values, axis=1), rtol=1e-12)


@pytest.mark.parametrize("steepest", [1, 1e6, 1e100, 1e300])
def test_log_products_stay_in_range(steepest):
    excess = np.sort(np.random.default_rng(2).random((3, 401)) ** [[1], [0.001], [30]])[:, ::-1]
    rates = (1 - np.geomspace(steepest, 1e-3, 37)) / excess[:, :1]
    wanted = np.log1p(-rates[:, :, None] * excess[:, None]).sum(axis=2)
    np.testing.assert_allclose(summaries.log_products(rates, excess), wanted, 1e-11, 1e-11)


@pytest.mark.parametrize("level", [0.001, 0.5, 0.95, 0.99999])
@pytest.mark.parametrize("draws", [499, 1001, 1024])
def test_intervals_are_numpys_quantiles(draws, level):
    values = np.tile(awkward(draws), (12, 1))
    assert values.size > summaries.MANY_VALUES
    wanted = np.quantile(values, [(1 - level) / 2, (1 + level) / 2], axis=1).T
    np.testing.assert_allclose(interval_values(values.T, level)[:, 2:], wanted, rtol=1e-9)
