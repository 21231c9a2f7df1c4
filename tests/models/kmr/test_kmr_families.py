"""Poisson and Gaussian outcomes: against importance sampling, by calibration, and after the fit."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from scipy.spatial.distance import cdist

import covey
from covey.families.base import Outcome
from covey.families.gaussian import Gaussian
from covey.families.poisson import Poisson

PRIOR = {"sigma2_h_shape": 3, "sigma2_h_scale": 2, "phi_lower": 0.2, "phi_upper": 3}
MODELS = [("poisson", False), ("poisson", True), ("gaussian", "auto")]


def from_the_prior(table, count, rng, family, nugget):
    """The parameters, h, and the distribution of the outcomes."""
    z = table[["u", "v"]].to_numpy()
    beta, variances = rng.normal([0.5, 0], 1, (count, 2)), 2 / rng.gamma(3, size=count)
    phis, sds = rng.uniform(0.2, 3, count), rng.exponential(0.5, (count, int(bool(nugget))))
    kernels = np.exp(-cdist(z, z, "sqeuclidean") / phis[:, None, None] ** 2)
    roots = np.linalg.cholesky(kernels + 1e-10 * np.eye(len(z)))
    h = np.sqrt(variances)[:, None] * (roots @ rng.normal(size=(count, len(z), 1)))[..., 0]
    eta = beta[:, :1] + beta[:, 1:] * table.x.to_numpy() + table.o.to_numpy() + h
    parameters = np.column_stack([beta, variances, phis, sds**2])
    if family == "gaussian":
        return parameters, h, stats.norm(eta, sds)
    eta += sds.sum(axis=1, keepdims=True) * rng.normal(size=eta.shape)
    return parameters, h, stats.poisson(np.exp(eta))


def fitted(table, family, nugget, **options):
    own = {"sigma_mean": 0.5} if family == "gaussian" else {}
    priors = {"prior_mean": [0.5, 0], "prior_var": 1, "prior_override": PRIOR | own}
    return covey.kmr(
        "y ~ x + offset(o)", table, ["u", "v"], family, nugget=nugget, **priors, **options
    )


def halve_the_effect_of_each_row(monkeypatch):
    for kind in (Poisson, Gaussian):

        def halved(self, outcome, eta, sds, derivatives, right=kind.integrated_likelihood):
            return right(self, outcome, eta, sds / 2, derivatives)

        monkeypatch.setattr(kind, "integrated_likelihood", halved)


@pytest.mark.parametrize(("family", "nugget"), MODELS)
def test_the_posterior_matches_importance_sampling(family, nugget, monkeypatch):
    table = pd.DataFrame({"u": [0, 0.4, 1.5, 1.5], "v": [0, 0.1, 0, 0], "x": [-1, 0, 1, 1]})
    table = table.assign(o=[0, 1, 0, -1], y=[0, 3, 1, 2])
    parameters, h, outcomes = from_the_prior(
        table, 600_000, np.random.default_rng(1), family, nugget
    )
    weights = (outcomes.pdf if family == "gaussian" else outcomes.pmf)(table.y).prod(axis=1)
    weights /= weights.sum()

    def statistics(parameters, h):
        first = np.arcsinh(np.column_stack([parameters, h]))
        return np.column_stack([first, first**2])

    centre = weights @ (truth := statistics(parameters, h))
    errors = np.sqrt((weights**2 + weights / 4000) @ (truth - centre) ** 2)

    def worst(rank=None):
        fit = fitted(table, family, nugget, rank=rank, ess=5000, seed=1)
        return np.abs(
            (statistics(fit.draws.iloc[:, 2:], fit.h).mean(axis=0) - centre) / errors
        ).max()

    assert worst() < 4
    assert worst(rank=3) < 4
    if nugget:
        halve_the_effect_of_each_row(monkeypatch)
        assert worst() > 6


def places(rows, rng):
    z = rng.uniform(0, 2, (2, rows))
    return pd.DataFrame(
        {"u": z[0], "v": z[1], "x": rng.normal(size=rows), "o": rng.normal(size=rows)}
    )


@pytest.mark.parametrize(("family", "nugget"), MODELS)
def test_simulation_based_calibration(family, nugget):
    table, ranks = places(30, rng := np.random.default_rng(2)), []
    parameters, h, outcomes = from_the_prior(table, 50, rng, family, nugget)
    for seed, y in enumerate(outcomes.rvs(random_state=rng)):
        fit = fitted(table.assign(y=y), family, nugget, ess=200, seed=seed)
        draws = np.column_stack([fit.draws.iloc[:, 2:], fit.h[:, :2], fit.h.std(axis=1)])
        ranks.append((draws < [*parameters[seed], *h[seed, :2], h[seed].std()]).mean(axis=0))
    assert stats.kstest(np.array(ranks), "uniform").pvalue.min() > 0.002


@pytest.mark.parametrize("count", [0, 1, 7, 5000, 3e6])
@pytest.mark.parametrize("sd", [1e-3, 0.3, 3])
def test_a_poisson_count_is_averaged_over_its_nugget(count, sd):
    means = np.log(count + 0.5) + sd * np.array([-4, 0, 0.5, 4.0])
    outcome = Outcome(family := covey.poisson(), np.full(4, float(count)))
    grid = np.linspace(-12, 12, 600_001)[:, None]
    terms = family.log_density(outcome, means + sd * grid) + stats.norm.logpdf(grid)
    truth = special.logsumexp(terms, axis=0) + np.log(grid[1] - grid[0])
    logs, slopes, _ = family.integrated_likelihood(outcome, means, np.array(sd), 2)
    np.testing.assert_allclose(logs + family.log_normaliser(outcome), truth, atol=1e-4)
    np.testing.assert_allclose(slopes * sd, (special.softmax(terms, 0) * grid).sum(0), atol=0.01)


@pytest.fixture(scope="module")
def table():
    table = places(60, rng := np.random.default_rng(3))
    eta = 1 + 0.4 * table.x + np.sin(2 * table.u)
    return table.assign(y=eta + rng.normal(0, 0.4, 60), count=rng.poisson(np.exp(eta)))


def test_a_gaussian_outcome_s_units_change_nothing(table):
    own, other = (
        covey.kmr(
            "y ~ x",
            table.assign(y=unit * (table.y + shift)),
            ["u", "v"],
            "gaussian",
            ess=4000,
            seed=1,
        )
        for unit, shift in ((1, 0), (1e7, 300))
    )
    assert list(own.summary().index) == ["Intercept", "x", "sigma2_h", "phi", "sigma2"]
    medians = other.draws.iloc[:, 3:].median() / [1e7, 1e14, 1, 1e14]
    np.testing.assert_allclose(medians, own.draws.iloc[:, 3:].median(), rtol=0.06)


@pytest.mark.parametrize(("family", "y"), [("gaussian", "y"), ("poisson", "count")])
def test_after_the_fit(table, family, y, tmp_path):
    fit = covey.kmr(f"{y} ~ x", table, ["u", "v"], family, seed=1)
    assert fit.converged and f"{family} family" in str(fit)
    simulated = np.asarray(fit.posterior_predict(seed=1))
    assert simulated.std() == pytest.approx(table[y].std(), rel=0.15)
    linear = covey.glm_cmcmc(f"{y} ~ x", table, family, seed=1)
    assert covey.compare({"linear": linear, "kmr": fit}).index[0] == "kmr"
    fit.save(tmp_path / "fit.nc")
    loaded = covey.load(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(loaded.predict(table[:3]), fit.predict(table[:3]))
    last = [own.draws.iloc[-1000:, -1].median() for own in (fit, loaded.extend(ess=3000))]
    assert last[0] == pytest.approx(last[1], rel=0.3)
    assert len(fit.plot("map").collections[0].get_offsets()) == 60


def test_what_a_gaussian_outcome_refuses(table):
    with pytest.raises(ValueError, match="a Gaussian outcome has sigma2"):
        covey.kmr("y ~ x", table, ["u", "v"], "gaussian", nugget=True)
    with pytest.raises(ValueError, match="y is constant"):
        covey.kmr("y ~ x", table.assign(y=2.0), ["u", "v"], "gaussian", prior_var=1)
    with pytest.raises(ValueError, match="poisson and gaussian"):
        covey.kmr("y ~ x", table, ["u", "v"], covey.gaussian("log"))


def test_exact_repeats_that_leave_no_noise_are_refused(table):
    weighted = table.assign(w=1 + table.index % 3)
    for data, weights in ((weighted, "w"), (table.loc[table.index.repeat(weighted.w)], None)):
        with pytest.raises(ValueError, match=r"sigma falls to 0.*survey_weights"):
            covey.kmr("y ~ x", data, ["u", "v"], "gaussian", weights=weights, seed=1)
    fit = covey.kmr("y ~ x", weighted, ["u", "v"], "gaussian", survey_weights="w", seed=1)
    assert fit.draws.sigma2.median() == pytest.approx(0.16, rel=0.5)
