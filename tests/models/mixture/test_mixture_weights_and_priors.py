"""Mixtures with weights and stated priors, against importance sampling from the prior."""

import functools
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from importance import TWINS, Reweighted, coefficients, process
from scipy import stats

import covey
from covey.gp import stretching
from covey.models.mixture import chain, chains, marginal, metropolis, model, sampler, tuning
from covey.priors import exponential, normal, uniform

DATA = pd.DataFrame(
    {
        "a": [0, 0.4, 1.5, -1, 0.7],
        "b": [1, 0.1, 0, -0.6, 1.2],
        "x": [-1, 0, 1, 0.5, 2],
        "id": [1, 0, 1, 2, 0],
        "gaussian": [-0.5, 1, 1.5, 0, 0.8],
        "probit": [0, 1, 1, 0, 1],
        "logit": [0, 1, 3, 2, 0],
        "separated": [0, 0, 4, 2, 1],
        "n": [3, 4, 4, 2, 1],
        "weights": [1, 3, 2, 1, 2],
        "survey_weights": [5, 30, 12, 2.5, 41],
    }
)
PRIOR = {"lambda_mean": 1, "lambda_sd": 0.5, "r_prior": "gamma", "r_mean": 0.6, "r_sd": 0.3}
SIGMAS = {
    "wide": (exponential(1), stats.expon()),
    "half": (normal(0.5, 1), stats.truncnorm(-0.5, np.inf, 0.5)),
    "bounded": (uniform(0.8, 1.5), stats.uniform(0.8, 0.7)),
    "tight": (normal(1.5, 0.001), stats.norm(1.5, 0.001)),
}
FAMILIES = {"gaussian": covey.gaussian(), "probit": covey.binomial("probit")}
COUNT, ESS = 200_000, 800


@functools.cache
def kernel_draws():
    rng, z = np.random.default_rng(1), DATA[["a", "b"]].to_numpy()
    rates = rng.gamma(4, 0.15, (COUNT, 2)) * (rng.random((COUNT, 2)) < rng.random((COUNT, 1)))
    variances = rng.gamma(4, 0.25, (COUNT, 2))
    h = process(np.einsum("km,ijm->kij", rates, (z[:, None] - z) ** 2), rng)
    u = rng.normal(size=(COUNT, 3))[:, DATA.id]
    return rates, variances, h * np.sqrt(variances[:, :1]), u * np.sqrt(variances[:, 1:])


def compared(kind, level="normal", slope="normal", sigma="bounded", weighting=None, **options):
    """The fit, its worst error in standard errors, and the truth."""
    (rates, variances, h, u), rng = kernel_draws(), np.random.default_rng(2)
    family, has_id = FAMILIES.get(kind, covey.binomial()), "id" in options
    weights = DATA[weighting].to_numpy() if weighting else np.ones(5)
    beta = coefficients(level, slope, DATA.x, weights, COUNT, rng)
    prior, override = {"Intercept": TWINS[level][0], "x": TWINS[slope][0]}, dict(PRIOR)
    override |= {"lambda_id_mean": 1, "lambda_id_sd": 0.5} if has_id else {}
    sds = np.ones((COUNT, 1))
    if kind == "gaussian" and sigma:
        prior["sigma"], sds = SIGMAS[sigma][0], SIGMAS[sigma][1].rvs((COUNT, 1), random_state=rng)
    elif kind == "gaussian":
        override |= {"sigma2_shape": 6, "sigma2_scale": 6}
        sds = np.sqrt(6 / rng.gamma(6, size=(COUNT, 1)))
    eta = beta[:, :1] + beta[:, 1:] * DATA.x.to_numpy() + sds * (h + has_id * u)
    y = DATA[kind].array
    if kind == "gaussian":
        logs = stats.norm.logpdf(y, eta, sds)
    else:
        logs = stats.binom.logpmf(y, 1 if kind == "probit" else DATA.n, family.mean(eta))
    logs = np.maximum(logs, -1e3) * (not options.get("prior_only"))
    truth = Reweighted(logs, weights, weighting != "weights")
    options |= {weighting: weighting} if weighting else {}
    options |= {"prior": prior, "prior_override": override, "standardize": False, "threads": 1}
    formula = f"{kind} ~ x" if kind in FAMILIES else f"cbind({kind}, n - {kind}) ~ x"
    fit = covey.kmr_mixture(formula, DATA, ["a", "b"], family, ess=ESS, seed=1, **options)
    drawn = [beta, *[sds**2] * (kind == "gaussian"), variances[:, : 1 + has_id], rates, sds * h]
    found = np.column_stack([fit.draws.iloc[:, 2:], fit.h])
    return fit, truth.worst_error(np.column_stack(drawn), found, 0.9 * ESS), truth


@pytest.mark.parametrize("options", [{}, {"id": "id", "rank": 5}])
@pytest.mark.parametrize(
    ("kind", "weighting"),
    [
        ("gaussian", "weights"),
        ("gaussian", "survey_weights"),
        ("logit", "weights"),
        ("logit", "survey_weights"),
        ("probit", "weights"),
    ],
)
@pytest.mark.filterwarnings("ignore::covey.LooWarning")
def test_weights_are_powers_of_the_likelihood(kind, weighting, options):
    fit, error, truth = compared(kind, sigma=None, weighting=weighting, **options)
    assert error < 4
    tolerance = 0.25 if "rank" in options else 0.08
    np.testing.assert_allclose(fit.loo(refit=0).pointwise.elpd, truth.loo(), atol=tolerance)


@pytest.mark.parametrize(
    ("kind", "level", "slope", "options"),
    [
        ("gaussian", "normal", "exponential", {"sigma": None}),
        ("gaussian", "t", "normal", {"sigma": "wide"}),
        ("gaussian", "uniform", "spike", {"sigma": "half", "id": "id", "rank": 5}),
        ("gaussian", "narrow", "laplace", {"sigma": "tight", "weighting": "weights"}),
        ("probit", "laplace", "gamma", {"weighting": "weights"}),
        ("probit", "normal", "cauchy", {"id": "id", "rank": 5}),
        ("logit", "uniform", "t", {"weighting": "survey_weights", "id": "id"}),
        ("separated", "cauchy", "cauchy", {}),
    ],
)
def test_priors_of_every_shape(kind, level, slope, options):
    fit, error, _ = compared(kind, level, slope, **options)
    assert fit.converged
    assert error < 4


@pytest.mark.filterwarnings("ignore::covey.ConvergenceWarning")
@pytest.mark.parametrize("sketch", [False, True])
def test_a_poor_surrogate_is_corrected_with_values_held(sketch, monkeypatch):
    def poor(model, now, rates, *_):
        own = rates if sketch else rates[:0]
        return replace(now, surrogate_knots=model.points[:2], sketch_rates=own, steps=5)

    monkeypatch.setattr(chains, "DRAWS_PER_ESS", 12)
    monkeypatch.setattr(tuning, "with_surrogate", poor)
    assert compared("gaussian", "t", "uniform", rank=5 if sketch else None)[1] < 4


@pytest.mark.filterwarnings("ignore::covey.ConvergenceWarning")
@pytest.mark.parametrize("bug", ["held", "given", "sigma", "holding", "stretch", "sites"])
def test_a_planted_bug_in_each_step_is_caught(bug, monkeypatch):
    likelihood, given = marginal.Marginal.held_likelihood, marginal._given
    propose, offer = stretching.propose_along, metropolis.CollapsedMetropolis._offer
    sigma_prior, moved = model.MixtureModel.log_sigma_prior, chain._Chain._move_under_sites

    def no_ratio(*arguments):
        propose(*arguments)
        arguments[-1][:] = np.where(np.isfinite(arguments[-1]), 0, -np.inf)

    def tilted(self, theta, log_ratio, row, rng):
        offer(self, theta, log_ratio + 2 * self.holds_sigma2 * (theta - self.theta)[-2], row, rng)

    def always_accepted(self, rng):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(chain.GaussianApproximation, "log_ratio", lambda *_: 0.0)
            weights = self.tuning.sites.weights
            self.tuning = replace(
                self.tuning, sites=replace(self.tuning.sites, weights=weights + 3)
            )
            moved(self, rng)

    planted = {
        "held": (marginal.Marginal, "held_likelihood", lambda own, s: likelihood(own, 4 * s)),
        "given": (marginal, "_given", lambda gram, held: given(gram, -held)),
        "sigma": (model.MixtureModel, "log_sigma_prior", lambda own, s: sigma_prior(own, 9 * s)),
        "holding": (metropolis.CollapsedMetropolis, "_offer", tilted),
        "stretch": (stretching, "propose_along", no_ratio),
        "sites": (chain._Chain, "_move_under_sites", always_accepted),
    }
    monkeypatch.setattr(*planted[bug])
    monkeypatch.setattr(chains, "DRAWS_PER_ESS", 2)
    kind = "logit" if bug in ("stretch", "sites") else "gaussian"
    assert compared(kind, "cauchy", "t", "tight" if bug == "holding" else "half")[1] > 5


@pytest.mark.parametrize("kind", ["gaussian", "logit"])
@pytest.mark.parametrize("options", [{}, {"id": "id", "rank": 3}])
def test_the_prior_alone(kind, options):
    fit, error, _ = compared(kind, "cauchy", "gamma", "wide", prior_only=True, **options)
    assert error < 4
    assert (fit.move, fit.converged) == ("direct", True)
    rates, variances, _, _ = kernel_draws()
    rng = np.random.default_rng(3)
    sds = rng.exponential(size=COUNT) if kind == "gaussian" else 1
    changes = rng.normal(0, sds * np.sqrt(2 * variances[:, 0] * -np.expm1(-4 * rates[:, 0])))
    found = fit.contrast({"a": 9}, {"a": 7}, level=0.8)
    assert found.upper[0] == pytest.approx(np.quantile(changes, 0.9), rel=0.15)


@pytest.mark.parametrize("prior_only", [False, True])
@pytest.mark.parametrize("slope", ["normal", "laplace"])
def test_only_the_default_part_of_a_binary_prior_widens(slope, prior_only, monkeypatch):
    """With the widening made so strong that five rows show it."""

    def strong(*arguments):
        made = model_of(*arguments)
        return replace(made, widening=made.widening._replace(strength=20.0))

    model_of = sampler.model_of
    rates, variances, h, _ = kernel_draws()
    rng = np.random.default_rng(4)
    monkeypatch.setattr(sampler, "model_of", strong)
    options = {"prior_override": PRIOR, "standardize": False, "prior_only": prior_only, "seed": 1}
    options |= {"prior": {"x": TWINS[slope][0]}, "ess": ESS, "threads": 1}
    fit = covey.kmr_mixture("probit ~ x", DATA, ["a", "b"], FAMILIES["probit"], **options)
    assert "that default is wider" in str(fit)
    alike = (1 + 4 * rates * DATA[["a", "b"]].var(ddof=0).to_numpy()).prod(axis=1) ** -0.5
    rough = variances[:, 0] * (1 - 1 / (1 + (3 * (1 / alike - 1)) ** 2))
    default, slopes = fit._specification.prior, TWINS[slope][1].rvs(COUNT, random_state=rng)
    gaps = rng.normal(0, np.sqrt(1 + 20 * rough)) - default.root[0, 1] * (slopes - default.mean[1])
    intercepts = default.mean[0] + gaps / default.root[0, 0]
    eta = intercepts[:, None] + np.outer(slopes, DATA.x) + h
    truth = Reweighted(stats.norm.logcdf((2 * DATA.probit.to_numpy() - 1) * eta) * (not prior_only))
    drawn = np.column_stack([intercepts, slopes, variances[:, 0], rates])
    assert truth.worst_error(drawn, fit.draws.iloc[:, 2:], 0.9 * ESS) < 4
