"""The mixture sampler against its prior, against importance sampling, and by calibration."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import covey
from covey.models.mixture import (
    chain,
    chains,
    counts,
    inputs,
    metropolis,
    sampler,
    sites,
    surrogates,
    tuning,
)
from covey.models.mixture.sketch import Sketch

EXPOSURES = ["a", "b", "c"]
PRIOR = {"lambda_mean": 2, "lambda_sd": 1.5, "r_prior": "gamma", "r_mean": 0.6, "r_sd": 0.5}
NOISE = {"sigma2_shape": 4, "sigma2_scale": 2}
CLUSTERS = {"lambda_id_mean": 1, "lambda_id_sd": 0.7}
FAMILIES = {
    "gaussian": covey.gaussian(),
    "probit": covey.binomial("probit"),
    "logit": covey.binomial(),
    "poisson": covey.poisson(),
    "negative_binomial": covey.negative_binomial(),
}


def from_the_prior(table, count, rng, kind, with_id, widened=False):
    """Parameters by name, and the linear predictor, drawn as the manual defines the model."""
    z = table[EXPOSURES].to_numpy()
    rates = rng.gamma(1.44, 0.25 / 0.6, (count, 3)) * (
        rng.random((count, 3)) < rng.random((count, 1))
    )
    drawn = {"Intercept": rng.normal(size=count), "x": rng.normal(0.5, 0.1, count)}
    sigma2 = 2 / rng.gamma(4, size=count) if kind == "gaussian" else np.ones(count)
    drawn |= {"sigma2": sigma2} if kind == "gaussian" else {}
    drawn |= {"theta": rng.exponential(size=count) ** -2} if kind == "negative_binomial" else {}
    drawn["lambda"] = rng.gamma(4 / 2.25, 2.25 / 2, count)
    if widened:
        alike = (1 + 4 * rates * z.var(axis=0)).prod(axis=1) ** -0.5
        rough = drawn["lambda"] * (1 - 1 / (1 + (15 * (1 / alike - 1) / len(z)) ** 2))
        sds = np.sqrt(1 + rough / (1.7**2 if kind == "logit" else 1))
        drawn |= {"Intercept": sds * drawn["Intercept"], "x": 0.5 + sds * (drawn["x"] - 0.5)}
    kernels = np.exp(-np.einsum("km,ijm->kij", rates, (z[:, None] - z) ** 2)) + 1e-9 * np.eye(
        len(z)
    )
    h = (np.linalg.cholesky(kernels) @ rng.normal(size=(count, len(z), 1)))[..., 0]
    h *= np.sqrt(sigma2 * drawn["lambda"])[:, None]
    eta = (
        drawn["Intercept"][:, None]
        + drawn["x"][:, None] * table.x.to_numpy()
        + table.o.to_numpy()
        + h
    )
    if with_id:
        drawn["lambda_id"] = rng.gamma(1 / 0.49, 0.49, count)
        eta += (np.sqrt(sigma2 * drawn["lambda_id"])[:, None] * rng.normal(size=h.shape))[
            :, table.id
        ]
    drawn |= {f"r[{name}]": rates[:, at] for at, name in enumerate(EXPOSURES)}
    return pd.DataFrame(drawn), h, eta, sigma2[:, None] ** 0.5


def distribution(table, kind, eta, theta):
    """Of an outcome that is not Gaussian."""
    mean = FAMILIES[kind].mean(eta)
    if kind == "negative_binomial":
        return stats.nbinom(theta, theta / (theta + mean))
    if kind == "poisson":
        return stats.poisson(mean)
    return stats.binom(table.n.to_numpy() if kind == "logit" else 1, mean)


def table_of(rows, rng):
    table = pd.DataFrame(rng.normal(size=(rows, 5)), columns=[*EXPOSURES, "x", "o"])
    return table.assign(id=np.arange(rows) % (rows // 2), n=1 + np.arange(rows) % 3)


def fitted(table, kind, with_id, **options):
    """The prior on x's coefficient is tight, so sigma2 cannot be integrated out with it."""
    return covey.kmr_mixture(
        f"{'cbind(y, n - y)' if kind == 'logit' else 'y'} ~ x + offset(o)",
        table,
        EXPOSURES,
        FAMILIES[kind],
        id="id" if with_id else None,
        standardize=False,
        prior_mean=[0, 0.5],
        prior_var=[1, 0.01],
        prior_override=PRIOR
        | (NOISE if kind == "gaussian" else {})
        | (CLUSTERS if with_id else {}),
        **options,
    )


def condition(table, drawn, h, simulated):
    """Correct the coefficients and h for a Gaussian outcome. Returns the weights of the rest.

    Weights that left them as drawn would be too uneven to trust.
    """
    z, x = table[EXPOSURES].to_numpy(), np.column_stack([np.ones(len(table)), table.x])
    sigma2, variance, cluster_variance = (
        np.reshape(drawn.get(name, 0), (-1, 1, 1)) for name in ("sigma2", "lambda", "lambda_id")
    )
    squares = np.einsum("km,ijm->kij", drawn.iloc[:, -3:], (z[:, None] - z) ** 2)
    of_h, of_beta = sigma2 * variance * np.exp(-squares), x * [1, 0.01]
    alike = np.equal.outer(table.id.to_numpy(), table.id.to_numpy())
    covariance = of_h + of_beta @ x.T + sigma2 * (np.eye(len(z)) + cluster_variance * alike)
    inverse, gaps = np.linalg.inv(covariance), (table.y - table.o - 0.5 * table.x).to_numpy()
    duals = np.einsum("kij,kj->ki", inverse, table.y.to_numpy() - simulated)
    h += np.einsum("kij,kj->ki", of_h, duals)
    drawn[["Intercept", "x"]] += duals @ of_beta
    return np.sqrt(np.linalg.det(inverse)) * np.exp(-0.5 * inverse @ gaps @ gaps)


def worst_error(kind, with_id, widened=False, **options):
    rng = np.random.default_rng(1)
    y = [3, 0, 1, 5, 0, 1] if FAMILIES[kind].counts_events else [1, 0, 1, 1, 0, 0]
    table = table_of(6, rng).assign(y=[2.5, -1, 0.5, 3, 0, 1.5] if kind == "gaussian" else y)
    drawn, h, eta, sigma = from_the_prior(table, 200_000, rng, kind, with_id, widened)
    if kind == "gaussian":
        weights = condition(table, drawn, h, rng.normal(eta, sigma))
    else:
        theta = drawn.filter(["theta"]).to_numpy()
        weights = distribution(table, kind, eta, theta).pmf(table.y.to_numpy()).prod(axis=1)
    weights /= weights.sum()

    def statistics(parameters, h):
        rest = np.arcsinh(np.column_stack([parameters, h[:, :3], h[:, 0] - h[:, 1]]))
        return np.column_stack([parameters.iloc[:, -3:] > 0, rest, rest**2])

    truth, fit = statistics(drawn, h), fitted(table, kind, with_id, ess=800, seed=1, **options)
    centre = weights @ truth
    errors = np.sqrt((weights**2 + weights / 750) @ (truth - centre) ** 2)
    return np.abs((statistics(fit.draws.iloc[:, 2:], fit.h).mean(axis=0) - centre) / errors).max()


@pytest.mark.parametrize("kind", FAMILIES)
@pytest.mark.parametrize(("with_id", "rank"), [(False, None), (True, None), (True, 6)])
def test_the_posterior_and_h_match_importance_sampling(kind, with_id, rank):
    assert worst_error(kind, with_id, rank=rank, threads=1) < 4


def widening(table, mixture, units):
    variances = np.array([table.design.columns.values[name].var(ddof=0) for name in EXPOSURES])
    return inputs.model_of(table, mixture, replace(units, widening=variances))


def one_knot(model, now, *_):
    return replace(now, surrogate_knots=model.points[:1], steps=10)


@pytest.mark.filterwarnings("ignore::covey.ConvergenceWarning")
def test_utilities_are_rescaled_with_their_jacobian_and_must_be(monkeypatch):
    monkeypatch.setattr(sampler, "model_of", widening)
    monkeypatch.setattr(tuning, "with_surrogate", one_knot)
    monkeypatch.setattr(tuning, "fitted_sites", lambda *_: sites.NO_SITES)
    monkeypatch.setattr(chains, "DRAWS_PER_ESS", 8)
    assert worst_error("probit", False, widened=True, threads=1) < 4
    right = metropolis.CollapsedMetropolis._offer

    def without_it(self, theta, log_ratio, row, rng, responses=None):
        if responses:
            spreads = [metropolis.widened(self.model.widening, own) for own in (theta, self.theta)]
            log_ratio -= self.model.count / 2 * np.log(spreads[0] / spreads[1])
        return right(self, theta, log_ratio, row, rng, responses)

    monkeypatch.setattr(metropolis.CollapsedMetropolis, "_offer", without_it)
    assert worst_error("probit", False, widened=True, threads=1) > 5


def test_a_prior_that_widens_matches_importance_sampling(monkeypatch):
    monkeypatch.setattr(sampler, "model_of", widening)
    assert worst_error("probit", False, widened=True) < 4
    assert worst_error("probit", False) > 4


@pytest.mark.filterwarnings("ignore::covey.ConvergenceWarning")
def test_a_poor_surrogate_is_corrected_and_must_be(monkeypatch):
    monkeypatch.setattr(tuning, "with_surrogate", one_knot)
    monkeypatch.setattr(chains, "DRAWS_PER_ESS", 25)
    assert worst_error("gaussian", False) < 4
    right = metropolis.CollapsedMetropolis._offer

    def uncorrected(self, theta, log_ratio, row, rng):
        right(self, theta, 0.0 if row == metropolis.CORRECTIONS else log_ratio, row, rng)

    monkeypatch.setattr(metropolis.CollapsedMetropolis, "_offer", uncorrected)
    assert worst_error("gaussian", False) > 5


@pytest.fixture
def poor_sketch(monkeypatch):
    def three_points(model, now, rates, *_):
        return replace(now, surrogate_knots=model.points[:3], sketch_rates=rates, steps=5)

    monkeypatch.setattr(tuning, "with_surrogate", three_points)
    monkeypatch.setattr(chains, "DRAWS_PER_ESS", 12)


@pytest.mark.filterwarnings("ignore::covey.ConvergenceWarning")
@pytest.mark.parametrize("kind", FAMILIES)
def test_a_poor_sketch_is_corrected(poor_sketch, kind):
    assert worst_error(kind, kind != "logit", rank=6, threads=1) < 4


@pytest.mark.filterwarnings("ignore::covey.ConvergenceWarning")
def test_a_sketch_with_the_wrong_correction_is_caught(poor_sketch, monkeypatch):
    right = Sketch.walk
    monkeypatch.setattr(Sketch, "walk", lambda *given: -right(*given))
    assert worst_error("gaussian", False, rank=6, threads=1) > 5


@pytest.mark.filterwarnings("ignore::covey.ConvergenceWarning")
def test_poor_sites_are_corrected_and_must_be(poor_sketch, monkeypatch):
    """With a sketch, nearly every move of r is under the sites."""
    poor = sites.Sites(np.array([-1.0, 1, 0, -1, 1, 0]), np.linspace(0.3, 0.8, 6))
    monkeypatch.setattr(tuning, "fitted_sites", lambda *_: poor)
    monkeypatch.setattr(chain, "_CHEAP_SWEEPS", 1)
    assert worst_error("probit", True, rank=6, threads=1) < 4
    poor.weights[:] *= 5
    monkeypatch.setattr(chains, "DRAWS_PER_ESS", 4)
    monkeypatch.setattr(sites.GaussianApproximation, "log_ratio", lambda *_: 0.0)
    assert worst_error("probit", True, rank=6, threads=1) > 5


@pytest.mark.filterwarnings("ignore::covey.ConvergenceWarning")
@pytest.mark.parametrize(
    ("caution", "effort"), [pytest.param(0.3, 60, marks=pytest.mark.slow), (3.0, 12)]
)
def test_the_poor_sites_of_counts_are_corrected_and_must_be(caution, effort, monkeypatch):
    poor = sites.Sites(np.array([-1.0, 1, 0, -1, 1, 0]), np.linspace(0.5, 2, 6), caution)
    monkeypatch.setattr(tuning, "tuned_sites", lambda *_: poor)
    monkeypatch.setattr(chains, "DRAWS_PER_ESS", effort)
    assert worst_error("poisson", False, threads=1) < 4
    monkeypatch.setattr(chains, "DRAWS_PER_ESS", 4)
    right = counts.Guide.log_ratio

    def without_the_drift(self, effects):
        drift = self._drift(effects)
        return right(self, effects) - self._precisions * drift @ (self._copy - effects - drift / 2)

    monkeypatch.setattr(counts.Guide, "log_ratio", without_the_drift)
    assert worst_error("poisson", False, threads=1) > 5


@pytest.mark.parametrize(
    ("options", "slab", "chances"),
    [
        ({}, stats.uniform(0, 100), [1 / 4] * 4),
        (
            {"prior_override": {"r_prior": "unif", "r_a": 1, "r_b": 3, "inclusion_b": 2}},
            stats.uniform(1, 2),
            [0.4, 0.3, 0.2, 0.1],
        ),
        (
            {"prior_override": {"r_prior": "gamma"}, "varsel": ["a", "c"]},
            stats.expon(0, 5),
            [0, 1 / 3, 1 / 3, 1 / 3],
        ),
        (
            {"groups": {"one": ["a", "b"], "two": ["c"]}},
            stats.uniform(0, 100),
            [1 / 3, 1 / 3, 1 / 3, 0],
        ),
        ({"varsel": False}, stats.uniform(0, 100), [0, 0, 0, 1]),
    ],
)
def test_with_the_likelihood_switched_off_it_returns_the_prior(options, slab, chances, monkeypatch):
    monkeypatch.setattr(metropolis.Marginal, "log_proposal", lambda *_: 0.0)
    monkeypatch.setattr(metropolis.Marginal, "log_density", lambda *_: 0.0)
    monkeypatch.setattr(surrogates, "_RANKS", ())
    table = table_of(8, np.random.default_rng(2))
    fit = covey.kmr_mixture(
        "x ~ 1", table, EXPOSURES, standardize=False, ess=600, seed=1, **options
    )
    rates, pips = fit.draws.iloc[:, -3:].to_numpy(), fit.pips()
    np.testing.assert_allclose(
        np.bincount((rates > 0).sum(axis=1), minlength=4) / len(rates), chances, atol=0.06
    )
    assert ((pips.pip - pips.prior).abs() <= 4 * pips.mcse).all()
    values = 1 / rates[rates > 0] if slab.mean() == 50 else rates[rates > 0]
    assert stats.kstest(values, slab.cdf).statistic < 0.065
    assert stats.kstest(fit.draws["lambda"], stats.expon(0, 10).cdf).statistic < 0.075


def calibration(kind, with_id, rows):
    """The least p-value of the truths' ranks."""
    rng, ranks = np.random.default_rng(3), []
    table = table_of(rows, rng)
    drawn, _, etas, sigmas = from_the_prior(table, 40, rng, kind, with_id)
    for seed, (truth, eta, sigma) in enumerate(zip(drawn.to_numpy(), etas, sigmas, strict=True)):
        if kind == "gaussian":
            y = rng.normal(eta, sigma)
        else:
            y = distribution(table, kind, eta, truth[2]).rvs(random_state=rng)
        draws = (
            fitted(table.assign(y=y), kind, with_id, ess=100, seed=seed)
            .draws.iloc[:, 2:]
            .to_numpy()
        )
        ranks.append(
            (draws < truth).mean(axis=0) + rng.random(len(truth)) * (draws == truth).mean(axis=0)
        )
    return stats.kstest(np.array(ranks), "uniform").pvalue.min()


@pytest.mark.slow
@pytest.mark.parametrize("kind", FAMILIES)
@pytest.mark.parametrize("with_id", [False, True])
def test_simulation_based_calibration(kind, with_id):
    assert calibration(kind, with_id, rows=24) > 0.001


def test_a_short_calibration():
    assert calibration("gaussian", False, rows=24) > 0.001


@pytest.mark.filterwarnings("ignore::covey.ConvergenceWarning")
def test_many_covariates_do_not_turn_a_binary_h_into_noise(monkeypatch):
    """Chains start at a rough h, where a fixed, wide prior holds them."""
    monkeypatch.setattr(tuning, "_smooth_rates", lambda model: np.full(3, 2.0))
    monkeypatch.setattr(chains, "DRAWS_PER_ESS", 4)
    rng, covariates = np.random.default_rng(3), [f"x{number}" for number in range(20)]
    table = pd.DataFrame(rng.normal(size=(160, 23)), columns=covariates + EXPOSURES)
    table["y"] = 0.5 * table.x0 + 0.7 * table.a + rng.normal(size=160) > 0
    formula, probit = "y ~ " + " + ".join(covariates), FAMILIES["probit"]
    truth = covey.glm_cmcmc(formula + " + a", table, probit, seed=1).coef()["x0"]
    options = {"prior_override": {"r_prior": "gamma"}, "seed": 1}
    widened, fixed = (
        covey.kmr_mixture(formula, table, EXPOSURES, probit, prior_var=given, **options).draws.x0
        for given in (None, 100)
    )
    assert widened.mean() == pytest.approx(truth, rel=0.25)
    assert fixed.mean() > 2 * truth
