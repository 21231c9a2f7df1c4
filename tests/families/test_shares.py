"""What the beta and beta-binomial families refuse, and the remedies that they name."""

import numpy as np
import pandas as pd
import pytest

import covey


def refusal(y):
    with pytest.raises(ValueError, match="strictly between 0 and 1") as caught:
        covey.glm_cmcmc("share ~ 1", pd.DataFrame({"share": y}, list("abcde")), "beta")
    return str(caught.value)


@pytest.mark.parametrize(
    ("y", "first", "count"),
    [([0.2, 0.4, 0, 0.7, 0.1], "0 in row 'c'", 1), ([0.2, 1, 0, 0.7, 1], "1 in row 'b'", 3)],
)
def test_a_share_of_0_or_1_is_refused_with_its_row_the_count_and_a_remedy(y, first, count):
    message = refusal(y)
    assert f"share is {first}" in message
    assert f"{count} of 5 rows" in message
    assert "cbind(successes, failures)" in message
    assert "Do not nudge" in message


def test_other_values_get_the_advice_that_fits_them():
    assert "divide by 100" in refusal([20, 45.5, 0.7, 99, 3])
    negative = refusal([0.2, -0.1, 0.5, 0.3, 0.4])
    assert "divide" not in negative
    assert "nudge" not in negative


def test_simulated_shares_can_be_fitted_again():
    fit = covey.glm_cmcmc("y ~ 1", {"y": [1e-40, 1e-9, 0.4, 1 - 1e-12]}, "beta", ess=500, seed=1)
    simulated = fit.posterior_predict(seed=1)
    assert 0 < simulated.min() < simulated.max() < 1
    assert np.isfinite(
        covey.glm_cmcmc("y ~ 1", {"y": simulated[:50, 0]}, "beta", seed=1).coef()
    ).all()


@pytest.mark.parametrize("left", ["y", "cbind(y, 1 - y)"])
def test_a_beta_binomial_needs_more_than_one_trial(left):
    with pytest.raises(ValueError, match=r"more than one trial.*family='binomial'"):
        covey.glm_cmcmc(f"{left} ~ 1", {"y": [0, 1, 1]}, "beta_binomial")
