"""The search for the mode of a large table, which starts from a sample of its rows."""

import numpy as np
import pandas as pd
import pytest

import covey


@pytest.mark.parametrize("far", [60.0, 1000.0])
def test_outliers_that_the_sample_lacks_do_not_lose_the_mode(far):
    """At the mode of the other rows, their means would be from e^48 to overflow."""
    rng = np.random.default_rng(1)
    x, z = rng.normal(size=(2, 100_000))
    y = rng.poisson(np.exp(0.8 * x + 0.2 * z))
    x[[11, 50_011, 99_011]], y[[11, 50_011, 99_011]] = far, 2
    fit = covey.glm_cmcmc("y ~ x + z", pd.DataFrame({"x": x, "z": z, "y": y}), "poisson", seed=1)
    design, best = np.column_stack([x**0, x, z]), np.zeros(3)
    for _ in range(100):
        means = np.exp(design @ best)
        covariance = np.linalg.inv(design.T * means @ design)
        step = covariance @ ((y - means) @ design)
        best += step / max(1, np.abs(design @ step).max())
    found, sds = fit.summary(), np.sqrt(np.diag(covariance))
    assert fit.converged
    assert (np.abs(found["mean"] - best) < 0.1 * sds).all()
    np.testing.assert_allclose(found["sd"], sds, rtol=0.06)
