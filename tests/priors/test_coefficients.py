"""The prior that a user gives for the coefficients."""

import numpy as np
import pandas as pd
import pytest
from simulated import patients

import covey


@pytest.fixture(scope="module")
def data():
    return patients()


def test_priors_by_name_follow_the_coefficients(data):
    def draws(mean, variance):
        formula = "y ~ x:g + I(x^2)"
        return covey.glm_cmcmc(formula, data, prior_mean=mean, prior_var=variance, seed=1).draws

    variances = {"x:g[b]": 4, "x:g[a]": 3, "I(x^2)": 2, "Intercept": 1}
    matrix = pd.DataFrame(np.diag([4.0, 3, 2, 1]), list(variances), list(variances))
    in_order = draws([0, 0, 0.5, 0], [1, 2, 3, 4])
    pd.testing.assert_frame_equal(draws({"x:g[a]": 0.5}, variances), in_order)
    pd.testing.assert_frame_equal(draws(pd.Series({"x:g[a]": 0.5}), matrix), in_order)


@pytest.mark.parametrize(
    ("formula", "family"), [("I(1e5 * y) ~ x", "gaussian"), ("ill ~ I(x / 1e4)", "binomial")]
)
def test_a_prior_that_overwhelms_the_data_is_obeyed_and_flagged(data, formula, family):
    with pytest.warns(covey.PriorWarning, match="overrules the data"):
        fit = covey.glm_cmcmc(formula, data, family, prior_var=100, seed=1)
    assert fit.summary()["sd"].iloc[1] == pytest.approx(10, rel=0.05)
    assert "overrules" in str(fit)
