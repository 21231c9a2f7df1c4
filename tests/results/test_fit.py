"""What a fit holds and prints."""

import pickle
import re

import numpy as np
import pandas as pd
import pytest
from simulated import patients

import covey


@pytest.fixture(scope="module")
def data():
    return patients()


def test_draws_coefficients_and_summary(data):
    fit = covey.glm_cmcmc("y ~ x + g", data, k=100, it=60, seed=1)
    assert list(fit.draws) == ["iter", "particle", "Intercept", "x", "g[T.b]", "sigma2"]
    assert fit.draws.iloc[[0, 1, -1], :2].to_numpy().tolist() == [[1, 1], [1, 2], [60, 100]]
    pd.testing.assert_series_equal(fit.coef(), fit.draws.iloc[:, 2:5].mean(), check_names=False)
    summary = fit.summary()
    assert list(summary) == ["mean", "sd", "q2.5", "q50", "q97.5", "mcse", "ess", "r_hat"]
    assert summary.loc["sigma2", "q97.5"] == pytest.approx(fit.draws.sigma2.quantile(0.975))
    np.testing.assert_allclose(summary["mcse"], summary["sd"] / 6000**0.5, rtol=0.1)
    assert (fit.backend, fit.move, fit.acceptance_rate) == ("cpu", "direct", 1)
    assert pickle.loads(pickle.dumps(fit)).summary().equals(summary)


def test_the_printout_tells_the_whole_story(data):
    with pytest.warns(covey.MissingDataWarning):
        fit = covey.glm_cmcmc("ill ~ x", data.assign(x=data.x.shift(2)), "binomial", prior_var=9)
    for part in ("ill ~ x", "198 used, 2 dropped", "ill = 'yes'", "variance 9", "Converged"):
        assert part in str(fit)
    assert re.search(rf"\nx +{fit.coef()['x']:z.2f} ", str(fit))


def test_labels_stay_text(data):
    fit = covey.glm_cmcmc("y ~ g", data.replace({"g": {"b": "b<script>\x1b[2J"}}), seed=1)
    assert "<script>" not in fit._repr_html_()
    assert "b&lt;script&gt;" in fit._repr_html_()
    assert "\x1b" not in str(fit)
