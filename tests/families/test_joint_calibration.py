"""Families whose rows take extras: simulation-based calibration, and maximum likelihood.

Calibration follows Talts et al. (2018), with the likelihood as a further statistic, after Modrák
et al. (2023).
"""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from closed_forms import LATENT
from joint_tables import with_half_the_jacobian
from kinds import WITH_EXTRAS, left_side
from scipy import optimize, stats
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.othermod.betareg import BetaModel
from statsmodels.tools.numdiff import approx_hess
from truth import log_likelihood, parameters_of, simulate

import covey
from covey.priors import dirichlet, exponential, gamma, uniform

pytestmark = pytest.mark.filterwarnings("ignore::covey.PriorWarning")
every_family = pytest.mark.parametrize("family", WITH_EXTRAS, ids=str)
ROWS, SD, CONCENTRATIONS = 15, 0.6, (2, 1.5, 3)
PRIORS = {
    "negative_binomial": {"theta": gamma(1.5, 0.5)},
    "student_t": {"sigma": exponential(1), "nu": gamma(2, 0.4)},
    "beta": {"kappa": gamma(4, 0.2)},
    "beta_binomial": {"kappa": uniform(0.5, 20)},
    "ordinal": {"cut": dirichlet(CONCENTRATIONS)},
}


def drawn_values(family, level, rng):
    """From `PRIORS`. `level` is the linear predictor at the means."""
    if family.has_cuts:
        return level + LATENT[family.link].ppf(rng.dirichlet(CONCENTRATIONS).cumsum()[:-1])
    if family.name == "student_t":
        nu = stats.gamma(2, scale=2.5)
        return [rng.exponential() ** 2, nu.isf(rng.random() * nu.sf(1))]
    priors = {
        "negative_binomial": stats.gamma(1.5, scale=2),
        "beta": stats.gamma(4, scale=5),
        "beta_binomial": stats.uniform(0.5, 19.5),
    }
    return [priors[family.name].rvs(random_state=rng)]


def least_p_value(family, fits):
    """That the truths' ranks are uniform, by Kolmogorov's test or their normal scores' mean."""
    rng, ranks, (left, trials) = np.random.default_rng(7), [], left_side(family)
    data = pd.DataFrame({"x": rng.normal(0.5, 1, ROWS), "g": np.arange(ROWS) % 3 == 0})
    design = np.column_stack([np.full(ROWS, not family.has_cuts), data.x, data.g])
    options = {"prior_var": SD**2, "prior": PRIORS[family.name], "ess": 200}
    while len(ranks) < fits:
        coefficients = rng.normal(0, SD, 3)
        values = drawn_values(family, (eta := design @ coefficients).mean(), rng)
        data["y"] = y = simulate(family, eta, rng, None, trials, values)
        # Choosing tables by their outcomes alone leaves each one's posterior as it is.
        if family.has_cuts and len(set(y)) < len(CONCENTRATIONS):
            continue
        fit = covey.glm_cmcmc(f"{left} ~ x + g", data, family, seed=len(ranks), **options)
        draws, own = parameters_of(fit)
        logs = log_likelihood(family, draws @ design.T, y, None, trials, own).sum(axis=1)
        found = [*draws.T, *np.hstack(own).T, logs]
        truth = [*coefficients, *values, log_likelihood(family, eta, y, None, trials, values).sum()]
        if family.has_cuts:  # It has no intercept, but a gap.
            found[0], truth[0] = (own[1] - own[0])[:, 0], values[1] - values[0]
        below = (truth > np.array(found).T).sum(axis=0)
        ranks.append((below + rng.random(len(truth))) / (len(draws) + 1))
    scores = stats.norm.ppf(ranks).sum(axis=0) / fits**0.5
    levels = *stats.kstest(np.array(ranks), "uniform").pvalue, *2 * stats.norm.sf(np.abs(scores))
    print(f"The least of {len(levels)} p-values is {min(levels):.2g}")
    return min(levels)


@every_family
@pytest.mark.parametrize("fits", [30, pytest.param(1000, marks=pytest.mark.slow)])
def test_ranks_are_uniform(family, fits):
    assert least_p_value(family, fits) > 5e-4


@pytest.mark.slow
@every_family
def test_half_a_jacobian_would_be_caught(family, monkeypatch):
    with_half_the_jacobian(monkeypatch)
    assert least_p_value(family, 1000) < 1e-5


def most_likely(family, design, y):
    """The coefficients and any others, and their standard errors."""
    if family.has_cuts:
        model = OrderedModel(y, design[:, 1:], distr=family.link)
        found = model.fit(method="bfgs", gtol=1e-7, disp=0)
        best = np.append(found.params[:2], model.transform_threshold_params(found.params)[1:-1])
        slopes = np.eye(5)
        slopes[2:, 2:] = np.tri(3) * np.append(1, np.exp(found.params[3:]))
        return best, np.sqrt(np.diag(slopes @ found.cov_params() @ slopes.T))
    if family.name == "beta":
        found = BetaModel(y, design).fit(disp=0)
        best, errors = found.params, found.bse
    elif family.name == "negative_binomial":
        found = sm.NegativeBinomial(y, design).fit(disp=0)
        best, errors = np.append(found.params[:3], -np.log(found.params[3])), found.bse
        errors[3] /= found.params[3]
    else:  # statsmodels has no beta-binomial, and its t is not among its supported models.

        def loss(at):
            return -log_likelihood(family, design @ at[:3], y, None, 6, np.exp(at[3:])).sum()

        best = optimize.minimize(loss, np.zeros(3 + len(family.parameters))).x
        errors = np.sqrt(np.diag(np.linalg.inv(approx_hess(best, loss))))
    sizes = np.append(np.ones(3), np.exp(best[3:]))
    return np.append(best[:3], sizes[3:]), errors * sizes


@every_family
def test_a_well_determined_fit_agrees_with_maximum_likelihood(family):
    rng, rows, (left, trials) = np.random.default_rng(8), 5000, left_side(family)
    data = pd.DataFrame({"x": rng.normal(2, 1, rows), "g": rng.random(rows) < 0.3})
    design = np.column_stack([np.ones(rows), data.x, data.g])
    data["y"] = simulate(family, design @ [-0.6, 0.4, -0.5], rng, 0.5, trials)
    table = covey.glm_cmcmc(f"{left} ~ x + g", data, family, seed=1).summary()
    best, errors = most_likely(family, design, data.y.to_numpy())
    assert (np.abs(table["mean"] - best) < 0.2 * errors).all()
    np.testing.assert_allclose(table["sd"], errors, rtol=0.07)
