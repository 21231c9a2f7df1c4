"""Bad arguments get an error that names the cause, before memory is spent."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

import covey

DATA = pd.DataFrame({"y": [1.2, 0.4, 2.2, 3.1, 0.9], "x": [0.0, 1, 2, 3, 5], "g": list("abcab")})


@pytest.mark.parametrize(
    ("left", "y", "family", "message"),
    [
        ("y", [0, 1, 2, 1, 0], "binomial", "0 or 1, but y is 2 in row 2"),
        ("y", [0, 0.5, 1, 1, 0], "binomial", "cbind"),
        ("y", ["yes"] * 5, "binomial", "two levels, but y has 1"),
        ("g", 0, "binomial", "two levels, but g has 3"),
        ("cbind(y, 3 - y)", [0, 1, 2, 3, 4], "binomial", "row 4.*more successes than trials"),
        ("cbind(y, y)", 0, "binomial", "no trials"),
        ("y", [0, 1, -2, 1, 0], "poisson", "y is -2 in row 2"),
        ("y", [0, 1.5, 2, 1, 0], "poisson", "y is 1.5 in row 1"),
        ("cbind(y, x)", 1, "poisson", "two columns"),
        ("y", [1, 2, 3, 0, 1], "gamma", "positive response, but y is 0 in row 3"),
        ("g", 0, "gaussian", "categories"),
        ("y", ["1", "2", "3", "10", "2"], "gaussian", "reads as numbers"),
        ("y", 2.5, "gaussian", "constant"),
        ("y", 2.5, "gamma", "constant"),
        ("y", 0.1 + 0.3 * DATA.x, "gaussian", "improper"),
        ("y", np.exp(0.3 * DATA.x), "gamma", "improper"),
        ("y", 1 / (1 + DATA.x), covey.gaussian("inverse"), "improper"),
    ],
)
def test_a_response_outside_its_family(left, y, family, message):
    with pytest.raises(ValueError, match=message):
        covey.glm_cmcmc(f"{left} ~ x", DATA.assign(y=y), family)


def test_an_exact_fit_is_proper_with_a_floor_on_sigma():
    floor = {"sigma_prior": "uniform_sigma", "sigma_lower": 0.01, "sigma_upper": 1}
    with pytest.warns(covey.PriorWarning, match="holds sigma"):
        fit = covey.glm_cmcmc("y ~ x", DATA.assign(y=3 * DATA.x), prior_override=floor, seed=1)
    assert fit.coef()["x"] == pytest.approx(3, abs=0.001)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"family": "normal"}, "family must be one of 'binomial'"),
        ({"k": 127}, "k must be even"),
        ({"k": 0}, "k must be a whole number of at least 2"),
        ({"it": 2.5}, "it must be a whole number"),
        ({"it": "100"}, "it must be a number"),
        ({"covit": 0}, "covit"),
        ({"saved_iterations": -1}, "saved_iterations"),
        ({"ess": np.inf}, "ess must be finite"),
        ({"seed": -1}, "seed"),
        ({"threads": 0}, "threads"),
        ({"move": "nuts"}, "move must be one of"),
        ({"move": "direct", "family": "gamma"}, "only for gaussian"),
        ({"backend": "gpu"}, "backend must be one of"),
        ({"prior_mean": 1}, "prior_mean needs a prior_var"),
        ({"prior_var": 0}, "prior_var must be positive"),
        ({"prior_var": np.inf}, "prior_var must be finite"),
        ({"prior_var": "wide"}, "prior_var must hold numbers"),
        ({"prior_var": [1, 2, 3]}, "2 coefficients: 'Intercept', 'x'"),
        ({"prior_var": [[1, 2], [2, 1]]}, "positive definite"),
        ({"prior_var": [[1, 0.5], [0, 1]]}, "symmetric"),
        ({"prior_var": {"x": 1}}, "no value for 'Intercept'"),
        ({"prior_var": 1, "prior_mean": {"intercept": 1}}, "Did you mean 'Intercept'"),
        ({"prior_override": {"sigma_uper": 1}}, "'sigma_uper'.*'sigma_upper'"),
        ({"prior_override": {"cv_upper": 1}}, "'cv_upper'.*keys are 'sigma_prior'"),
        ({"prior_override": {"sigma_lower": 1}}, "'sigma_lower'.*'uniform_sigma'"),
        ({"prior_override": {"sigma_prior": "flat"}}, "sigma_prior must be one of"),
        ({"prior_override": {"sigma_prior": "uniform_sigma"}}, "needs sigma_upper"),
        ({"prior_override": {"sigma_upper": -1}}, "sigma_upper must be positive"),
        ({"prior_override": {"sigma_upper": 1, "sigma_tail_prob": 1}}, "between 0 and 1"),
        ({"prior_override": ["uniform_sigma"]}, "must be a dict"),
        (
            {
                "prior_override": {
                    "sigma_prior": "uniform_sigma",
                    "sigma_lower": 2,
                    "sigma_upper": 1,
                }
            },
            "sigma_lower < sigma_upper",
        ),
        (
            {
                "prior_override": {
                    "sigma_prior": "uniform_sigma",
                    "sigma_upper": 1,
                    "sigma2_init": 4,
                }
            },
            "sigma2_init puts sigma at 2",
        ),
    ],
)
def test_a_bad_argument(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        covey.glm_cmcmc("y ~ x", DATA, **options)


def test_an_unknown_link_and_a_key_for_a_family_with_no_scale():
    with pytest.raises(ValueError, match="link must be one of 'logit', 'probit'"):
        covey.binomial("cauchit")
    with pytest.raises(ValueError, match=r"poisson family\. It takes no keys"):
        covey.glm_cmcmc("x ~ y", DATA, "poisson", prior_override={"sigma_upper": 1})


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ C(id)", {}, r"C\(id\) alone has 300,000: is it an identifier"),
        ("y ~ C(a):C(b)", {}, "past the limit of 5,000"),
        ("y ~ id * C(a %% 40, contr.sum) * C(id %% 50, contr.sum)", {}, "300,000 rows and 4,000 c"),
        ("y ~ 1", {"it": 10**9}, "it=1,000,000,000"),
        ("y ~ 1", {"k": 10**9}, "k=1,000,000,000"),
        ("y ~ 1", {"ess": 1e12}, "ess=1,000,000,000,000"),
    ],
)
def test_too_large_a_job_is_refused_before_it_is_allocated(formula, options, message):
    rows = np.arange(300_000)
    data = {"y": rows % 7, "id": rows, "a": rows % 4000, "b": rows % 11}
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=message):
            covey.glm_cmcmc(formula, data, **options)
        assert tracemalloc.get_traced_memory()[1] < 100e6
    finally:
        tracemalloc.stop()
