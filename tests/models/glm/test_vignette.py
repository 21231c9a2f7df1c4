"""The examples of the R package's GLM vignette, at its settings, against quadrature."""

import numpy as np
import pandas as pd
import pytest
from prior_twin import default_prior
from truth import Truth, assert_matches, simulate

import covey

UNIFORM_CV = {"cv_prior": "uniform_cv", "cv_upper": 1}
TAIL = {"cv_upper": 0.75, "cv_tail_prob": 0.05}
EXAMPLES = {
    "logit": (covey.binomial("logit"), 1, [-0.3, 0.8, -0.5], None, None, 100),
    "probit": (covey.binomial("probit"), 1, [-0.3, 0.8, -0.5], None, None, None),
    "poisson": (covey.poisson("log"), 2, [0.2, 0.4, -0.3], None, None, 100),
    "gaussian": (
        *(covey.gaussian("identity"), 3, [0.5, 1.2, -0.7], 0.4),
        *({"sigma_prior": "uniform_sigma", "sigma_upper": 1}, 100),
    ),
    "gaussian_log": (
        *(covey.gaussian("log"), 4, [0.2, 0.15, -0.1], 0.2),
        *({"sigma_prior": "exponential_sigma", "sigma_upper": 1, "sigma_tail_prob": 0.05}, None),
    ),
    "gaussian_inverse": (
        *(covey.gaussian("inverse"), 5, [1.4, 0.2, -0.1], 0.05),
        *({"sigma_prior": "uniform_sigma", "sigma_upper": 0.3}, None),
    ),
    "gamma": (covey.gamma("log"), 6, [0.3, 0.4, -0.2], 8**-0.5, UNIFORM_CV, 100),
    "gamma_exponential": (
        *(covey.gamma("log"), 6, [0.3, 0.4, -0.2], 8**-0.5),
        *({"cv_prior": "exponential_cv", **TAIL}, None),
    ),
    "gamma_half_cauchy": (
        *(covey.gamma("log"), 6, [0.3, 0.4, -0.2], 8**-0.5),
        *({"cv_prior": "half_cauchy_cv", **TAIL}, None),
    ),
}


@pytest.mark.parametrize("example", EXAMPLES)
def test_example_recovers_the_posterior(example, capsys):
    family, seed, coefficients, scale, override, prior_var = EXAMPLES[example]
    rng, rows = np.random.default_rng(seed), 100 if family.name == "binomial" else 120
    x = (
        rng.uniform(-0.5, 0.5, (rows, 3))
        if family.link == "inverse"
        else rng.normal(size=(rows, 3))
    )
    x[:, 0] = 1
    y = simulate(
        covey.binomial() if family.link == "probit" else family, x @ coefficients, rng, scale
    )
    data = pd.DataFrame({"y": y, "x1": x[:, 1], "x2": x[:, 2]})

    fit = covey.glm_cmcmc(
        "y ~ x1 + x2",
        data,
        family,
        k=128,
        it=100,
        covit=10,
        prior_var=prior_var,
        prior_override=override,
        seed=seed,
        verbose=True,
    )

    assert "cpu" in capsys.readouterr().out
    assert len(fit.draws) == 128 * 100
    assert list(fit.coef().index) == ["Intercept", "x1", "x2"]
    # Binary rows are weak enough for the default prior to show. In the other examples that leave
    # prior_var out, it vanishes in the data, as does the R package's 100.
    mean, variance = default_prior(family, x, y) if example == "probit" else (0, 100)
    start = [*coefficients, np.log(scale)] if scale else coefficients
    assert_matches(fit, Truth(family, x, y, variance, override, mean).about_mode(start))
