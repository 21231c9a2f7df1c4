"""The school model's samplers against importance sampling from the prior, and by calibration."""

from dataclasses import replace

import numpy as np
import pytest
from designs import design
from scipy import special, stats
from scipy.spatial.distance import cdist

import covey
from covey.compiled.logit_normal import logit_normal
from covey.families.base import Outcome
from covey.models.kmr import model, moves
from covey.models.kmr.conditional import Conditional
from covey.models.kmr.grid import build_grid
from covey.models.kmr.locations import Locations
from covey.models.kmr.posterior import KmrPosterior
from covey.priors.vignette import explicit_prior
from covey.runtime.workers import working
from covey.terms.regression import Regression

PRIOR = {"sigma2_h_shape": 3, "sigma2_h_scale": 4, "phi_lower": 0.2, "phi_upper": 3}


def prior_draws(z, count, rng, prior=PRIOR):
    """sigma2_h, phi and h, with phi continuous."""
    variances = prior["sigma2_h_scale"] / rng.gamma(prior["sigma2_h_shape"], size=count)
    phis = rng.uniform(prior["phi_lower"], prior["phi_upper"], count)
    kernels = np.exp(-cdist(z, z, "sqeuclidean") / phis[:, None, None] ** 2) + 1e-10 * np.eye(
        len(z)
    )
    h = (np.linalg.cholesky(kernels) @ rng.normal(size=(count, len(z), 1)))[..., 0]
    return variances, phis, np.sqrt(variances)[:, None] * h


@pytest.fixture(scope="module", params=[False, True], ids=["no nugget", "nugget"])
def worst_error(request):
    rng, count, nugget = np.random.default_rng(1), 600_000, request.param
    z = np.array([[0, 0], [0.4, 0.1], [1.5, 0], [1.5, 0], [0.7, 1.2]])
    data = {
        "y": [0, 1, 4, 2, 0],
        "n": [3, 4, 4, 2, 1],
        "x": [-1, 0, 1, 0.5, 2],
        "o": [0, 1, 0, -1, 0],
    }
    mean, covariance = [0.3, -0.2], [[1, 0.3], [0.3, 0.5]]
    beta = rng.multivariate_normal(mean, covariance, count)
    variances, phis, h = prior_draws(z, count, rng)
    eta = beta[:, :1] + beta[:, 1:] * data["x"] + data["o"] + h
    sds = rng.exponential(0.5, (count, int(nugget)))
    eta += sds.sum(axis=1, keepdims=True) * rng.normal(size=eta.shape)
    weights = stats.binom.pmf(data["y"], data["n"], special.expit(eta)).prod(axis=1)
    weights /= weights.sum()

    def statistics(beta, variances, phis, h, sds):
        first = np.column_stack([beta, np.log(variances), phis, h, sds])
        return np.column_stack(
            [first, first**2, phis * np.log(variances), phis * h[:, 0] * h[:, 1]]
        )

    truth = statistics(beta, variances, phis, h, sds)
    centre = weights @ truth
    errors = np.sqrt(weights @ (truth - centre) ** 2 * (weights @ weights + 1 / 7000))

    def worst(move=None, rank=None):
        fit = covey.kmr(
            "cbind(y, n - y) ~ x + offset(o)",
            data,
            z,
            prior_mean=mean,
            prior_var=covariance,
            prior_override=PRIOR,
            nugget=nugget,
            rank=rank,
            ess=10_000,
            seed=1,
        )
        assert move in (None, fit.move)
        draws, sds = fit.draws, np.sqrt(fit.draws.filter(["sigma2_nugget"]))
        found = statistics(draws[["Intercept", "x"]], draws.sigma2_h, draws.phi, fit.h, sds)
        return np.abs((found.mean(axis=0) - centre) / errors).max()

    return worst


@pytest.mark.parametrize("rank", [None, 4])  # There are four distinct rows, so both are exact.
@pytest.mark.parametrize(("move", "most_sd"), [("independence", 9), ("hmc", 0)])
def test_each_move_matches_and_fails_with_a_planted_bug(
    worst_error, move, most_sd, rank, monkeypatch
):
    monkeypatch.setattr(moves, "_MOST_WEIGHT_SD", most_sd)
    assert worst_error(move, rank) < 4
    monkeypatch.setattr(KmrPosterior, "log_node_weights", lambda self, numbers: 0.0 * numbers)
    assert worst_error(rank=rank) > 8


def test_the_correction_for_the_sites_matters(worst_error, monkeypatch):
    right = Conditional.draw

    def halved(*given):
        draws = right(*given)
        return replace(draws, correction=0.5 * draws.correction)

    monkeypatch.setattr(moves, "_MOST_WEIGHT_SD", 9)
    monkeypatch.setattr(Conditional, "draw", halved)
    assert worst_error() > 6


def calibration(trials, intercept, nugget):
    """The least p-value of the truths' ranks, and the moves used."""
    rng, rows, ranks, used = np.random.default_rng(2), 30, [], set()
    z, x = rng.uniform(0, 2, (rows, 2)), rng.normal(size=rows)
    for seed, (variance, phi, h) in enumerate(zip(*prior_draws(z, 60, rng), strict=True)):
        beta, sds = rng.normal([intercept, 0]), rng.exponential(0.5, int(nugget))
        eta = beta[0] + beta[1] * x + h + sum(rng.normal(0, sd, rows) for sd in sds)
        data = {"y": rng.binomial(trials, special.expit(eta)), "x": x}
        options = {"prior_mean": [intercept, 0], "prior_var": 1, "prior_override": PRIOR}
        options |= {"nugget": nugget, "ess": 200, "seed": seed}
        fit = covey.kmr(f"cbind(y, {trials} - y) ~ x", data, z, **options)
        draws = np.column_stack([fit.draws.iloc[:, 2:], fit.h[:, :2], fit.h.std(axis=1)])
        ranks.append((draws < [*beta, variance, phi, *sds**2, *h[:2], h.std()]).mean(axis=0))
        used.add(fit.move)
    return stats.kstest(np.array(ranks), "uniform").pvalue.min(), used


def test_calibration_fails_with_a_nugget_of_half_its_size(monkeypatch):
    def halved(eta, sds, *rest):
        return logit_normal(eta, sds / 2, *rest)

    monkeypatch.setattr("covey.families.binomial.logit_normal", halved)
    assert calibration(60, 0, nugget=True)[0] < 0.002


@pytest.mark.parametrize(
    ("trials", "intercept", "nugget"),
    [(60, 0, False), (1, 0, False), (1, -3.5, False), (60, 0, True), (8, -3, True)],
    ids=["counts", "binary", "rare", "counts with a nugget", "rare counts with a nugget"],
)
def test_simulation_based_calibration(trials, intercept, nugget):
    least, used = calibration(trials, intercept, nugget)
    assert least > 0.002
    assert trials > 1 or "hmc" in used


@pytest.mark.parametrize(("binary", "nugget"), [(False, False), (False, True), (True, False)])
@pytest.mark.parametrize("seed", [1, 2, 3, 7])
def test_the_grid_in_phi_errs_far_less_than_monte_carlo(binary, nugget, seed):
    """At the default ESS, a probability's Monte Carlo error is up to 0.016."""
    schools = covey.datasets.schools(70, seed=seed)
    y = schools.data.obese.to_numpy(float)
    trials = schools.data.iloc[:, :2].sum(axis=1).to_numpy(float)
    if binary:
        y, trials = 1.0 * (np.random.default_rng(seed).random(70) < y / trials), None
    locations, outcome = Locations(schools.Z), Outcome(covey.binomial(), y, trials)
    prior = explicit_prior(0, 10, ["Intercept"])
    hyperprior = model.kernel_prior({}, locations, nugget)
    table = Regression(design("y ~ 1", {"y": y}), outcome, prior)
    kmr = model.Kmr.of(table, locations, hyperprior)
    phis, log_variances = np.geomspace(0.05, 20, 300), np.linspace(-5, 5, 300)

    def below_variance(node, log):
        return node.expectation(
            lambda patch: np.clip((log - patch.edges[:-1]) / np.diff(patch.edges), 0, 1)[:, None]
        )

    def distributions(ess):
        with working() as workers:
            grid = build_grid(kmr, ess, workers)
        numbers, shares = np.divmod(np.arange(len(grid.nodes) * 100) / 100 + 0.005, 1)
        spread, numbers = grid.spread(numbers.astype(int), shares), numbers.astype(int)
        below = [[below_variance(node, log) for log in log_variances] for node in grid.nodes]
        return np.array(
            [(spread < phis[:, None]) @ grid.masses[numbers] / 100, grid.masses @ below]
        ), grid

    (usual, coarse), (exact, fine) = distributions(1000), distributions(10**7)
    assert len(fine.nodes) > 2 * len(coarse.nodes)
    assert np.abs(usual - exact).max() < 0.004


@pytest.mark.parametrize("outcome", ["separated by Z", "separated by x", "one event", "none"])
def test_hard_binary_outcomes_converge(outcome):
    rng = np.random.default_rng(3)
    z, x = rng.normal(size=(80, 2)), rng.normal(size=80)
    y = {"separated by Z": z[:, 0] > 0, "separated by x": x > 0, "one event": np.arange(80) == 0}
    fit = covey.kmr("y ~ x", {"y": y.get(outcome, x > 9), "x": x}, z, seed=1)
    assert (fit.move, fit.converged) == ("hmc", True)
