"""Each fused loop against SciPy, in the bulk and far into the tails."""

import numpy as np
import pytest
from covey.backends.rows import rows_of
from scipy import sparse, special, stats

import covey
from covey.backends.dispatch import cpu_likelihood
from covey.families.base import Outcome
from covey.runtime.workers import Workers

KINDS = [
    *((covey.binomial(link), counts) for link in ("logit", "probit") for counts in (False, True)),
    *((family, False) for family in (covey.poisson(), covey.gamma())),
    *((covey.gaussian(link), False) for link in ("identity", "log", "inverse")),
]
every_kind = pytest.mark.parametrize(("family", "counts"), KINDS, ids=str)


def outcome_of(family, counts, rows, rng):
    trials = rng.integers(0, 30, rows).astype(float) if counts else None
    y = {
        "binomial": np.floor(rng.random(rows) * (2 if trials is None else trials + 1)),
        "poisson": rng.poisson(2, rows).astype(float),
        "gamma": rng.gamma(0.5, size=rows),
        "gaussian": rng.normal(1, 1, rows),
    }[family.name]
    return Outcome(family, y, trials, rng.normal(0, 0.1, rows))


def expected(outcome, eta):
    """Each row's log likelihood, less the constant that the loops leave out, and its slope."""
    y, family = outcome.y, outcome.family
    failures = (1 if outcome.trials is None else outcome.trials) - y
    if family.link == "logit":
        value = y * special.log_expit(eta) + failures * special.log_expit(-eta)
        return value, y * special.expit(-eta) - failures * special.expit(eta)
    if family.link == "probit":
        up, down = (np.sqrt(2 / np.pi) / special.erfcx(-side / 2**0.5) for side in (eta, -eta))
        return y * special.log_ndtr(eta) + failures * special.log_ndtr(
            -eta
        ), y * up - failures * down
    mean = family.mean(eta)
    if family.name == "poisson":
        return stats.poisson.logpmf(y, mean) - stats.poisson.logpmf(y, np.maximum(y, 1)), y - mean
    if family.name == "gamma":
        return stats.expon.logpdf(y, scale=mean) - stats.expon.logpdf(y, scale=y), y / mean - 1
    growth = {"identity": 1, "log": mean, "inverse": -(mean**2)}[family.link]
    return stats.norm.logpdf(y, mean) - stats.norm.logpdf(0), (y - mean) * growth


def check(outcome, design, coefficients, threads=1, form=np.asarray):
    workers = Workers(threads)
    likelihood = cpu_likelihood(form(design), rows_of(outcome), workers)
    values, gradients = likelihood.values_and_gradients(coefficients)
    only_values = likelihood.values(coefficients)
    workers.close()
    rows, slopes = expected(outcome, coefficients @ design.T + outcome.offset)
    np.testing.assert_allclose(values, rows.sum(axis=1), rtol=1e-11, atol=1e-12)
    np.testing.assert_allclose(only_values, values, rtol=1e-13, atol=1e-13)
    assert (
        np.abs(gradients - slopes @ design) <= 1e-10 * (np.abs(slopes) @ np.abs(design) + 0.01)
    ).all()
    return values, gradients


@every_kind
@pytest.mark.parametrize(
    "shape", [(1, 1, 1), (47, 2, 15), (50, 7, 17), (6200, 4, 33), (9, 63, 300), (500, 70, 130)]
)
def test_awkward_sizes(family, counts, shape):
    rows, width, particles = shape
    rng = np.random.default_rng(1)
    design = rng.normal(size=(rows, width)) / width**0.5
    design[:, 0] = 1
    coefficients = rng.normal(0, 0.2, (particles, width))
    coefficients[:, 0] += 2
    check(outcome_of(family, counts, rows, rng), design, coefficients)


@every_kind
def test_a_sparse_design(family, counts):
    rng = np.random.default_rng(6)
    design = rng.random((6300, 30)) * (rng.random((6300, 30)) < 0.1)
    outcome = outcome_of(family, counts, len(design), rng)
    check(outcome, design, rng.random((20, 30)), form=sparse.csr_array)


@every_kind
def test_far_tails_row_by_row(family, counts):
    rng = np.random.default_rng(2)
    sizes = np.geomspace(1e-9, 300 if family.link == "log" else 1e5, 400)
    for _ in range(8):
        check(outcome_of(family, counts, 1, rng), np.ones((1, 1)), np.r_[sizes, -sizes][:, None])


@every_kind
def test_numpy_derivatives_agree(family, counts):
    rng = np.random.default_rng(3)
    outcome, eta = outcome_of(family, counts, 200, rng), rng.normal(0, 4, 200)
    slopes, curvatures = outcome.derivatives(eta)
    np.testing.assert_allclose(slopes, expected(outcome, eta)[1], rtol=1e-9, atol=1e-12)
    if family.name != "gaussian" or family.link == "identity":
        change = expected(outcome, eta - 1e-5)[1] - expected(outcome, eta + 1e-5)[1]
        np.testing.assert_allclose(curvatures, change / 2e-5, rtol=1e-5, atol=1e-8)


@pytest.mark.parametrize("rows", [3000, 60_000])
def test_threads_change_no_bit(rows):
    rng = np.random.default_rng(4)
    problem = outcome_of(covey.binomial(), False, rows, rng), rng.normal(size=(rows, 5))
    coefficients = rng.normal(size=(100, 5))
    for one, three in zip(
        check(*problem, coefficients), check(*problem, coefficients, 3), strict=True
    ):
        np.testing.assert_array_equal(one, three)


@every_kind
def test_overflow_and_nan_never_look_likely(family, counts):
    outcome = outcome_of(family, counts, 100, np.random.default_rng(5))
    likelihood = cpu_likelihood(np.ones((100, 1)), rows_of(outcome), Workers())
    extremes = [[np.nan], [0.7]]
    if family.name != "gaussian" or family.link == "identity":
        extremes[:0] = [[1e4], [-1e4], [1e200], [-1e200], [np.inf], [-np.inf]]
    values = likelihood.values(np.array(extremes))
    assert not (values[:-1] > values[-1] - 1000).any()
