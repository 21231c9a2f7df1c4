"""The mixture sampler against its prior, against importance sampling, and by calibration."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import covey
from covey.compiled.latents import draw_polya_gamma, draw_utilities
from covey.models.mixture import job, surrogates, tuning, walker
from covey.models.mixture.sketch import Sketch

EXPOSURES = ["a", "b", "c"]
PRIOR = {"lambda_mean": 2, "lambda_sd": 1.5, "r_prior": "gamma", "r_mean": 0.6, "r_sd": 0.5}
NOISE = {"sigma2_shape": 4, "sigma2_scale": 2}
CLUSTERS = {"lambda_id_mean": 1, "lambda_id_sd": 0.7}
FAMILIES = {
    "gaussian": covey.gaussian(),
    "probit": covey.binomial("probit"),
    "logit": covey.binomial(),
}


def from_the_prior(table, count, rng, kind, with_id):
    """Parameters by name, and the linear predictor, drawn as the manual defines the model."""
    z = table[EXPOSURES].to_numpy()
    rates = rng.gamma(1.44, 0.25 / 0.6, (count, 3)) * (
        rng.random((count, 3)) < rng.random((count, 1))
    )
    drawn = {"Intercept": rng.normal(size=count), "x": rng.normal(0.5, 0.1, count)}
    sigma2 = 2 / rng.gamma(4, size=count) if kind == "gaussian" else np.ones(count)
    drawn |= {"sigma2": sigma2} if kind == "gaussian" else {}
    drawn["lambda"] = rng.gamma(4 / 2.25, 2.25 / 2, count)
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


def worst_error(kind, with_id, **options):
    rng = np.random.default_rng(1)
    table = table_of(6, rng).assign(
        y=[2.5, -1, 0.5, 3, 0, 1.5] if kind == "gaussian" else [1, 0, 1, 1, 0, 0]
    )
    drawn, h, eta, sigma = from_the_prior(table, 400_000, rng, kind, with_id)
    if kind == "gaussian":
        weights = stats.norm.pdf(table.y.to_numpy(), eta, sigma).prod(axis=1)
    else:
        trials = table.n.to_numpy() if kind == "logit" else 1
        weights = stats.binom.pmf(table.y.to_numpy(), trials, FAMILIES[kind].mean(eta)).prod(axis=1)
    weights /= weights.sum()

    def statistics(parameters, h):
        rest = np.arcsinh(np.column_stack([parameters, h[:, :3], h[:, 0] - h[:, 1]]))
        return np.column_stack([parameters.iloc[:, -3:] > 0, rest, rest**2])

    truth, fit = statistics(drawn, h), fitted(table, kind, with_id, ess=800, seed=1, **options)
    centre = weights @ truth
    errors = np.sqrt(weights @ (truth - centre) ** 2 * (weights @ weights + 1 / 750))
    return np.abs((statistics(fit.draws.iloc[:, 2:], fit.h).mean(axis=0) - centre) / errors).max()


@pytest.mark.parametrize("kind", FAMILIES)
@pytest.mark.parametrize(("with_id", "rank"), [(False, None), (True, None), (True, 6)])
def test_the_posterior_and_h_match_importance_sampling(kind, with_id, rank):
    assert worst_error(kind, with_id, rank=rank) < 4


@pytest.mark.filterwarnings("ignore::covey.ConvergenceWarning")
def test_a_poor_surrogate_is_corrected_and_must_be(monkeypatch):
    def one_knot(problem, now, *_):
        return tuning.replace(now, surrogate_knots=problem.points[:1], steps=10)

    monkeypatch.setattr(tuning, "with_surrogate", one_knot)
    monkeypatch.setattr(job, "DRAWS_PER_ESS", 25)
    assert worst_error("gaussian", False) < 4
    right = walker.Walker._offer

    def uncorrected(self, theta, log_ratio, row, rng):
        right(self, theta, 0.0 if row == walker.CORRECTIONS else log_ratio, row, rng)

    monkeypatch.setattr(walker.Walker, "_offer", uncorrected)
    assert worst_error("gaussian", False) > 5


@pytest.mark.filterwarnings("ignore::covey.ConvergenceWarning")
@pytest.mark.parametrize("kind", FAMILIES)
def test_a_poor_sketch_is_corrected_and_must_be(kind, monkeypatch):
    def three_points(problem, now, rates, *_):
        return tuning.replace(now, surrogate_knots=problem.points[:3], sketch_rates=rates, steps=5)

    monkeypatch.setattr(tuning, "with_surrogate", three_points)
    monkeypatch.setattr(job, "DRAWS_PER_ESS", 12)
    assert worst_error(kind, kind != "logit", rank=6, threads=1) < 4
    if kind == "gaussian":
        right = Sketch.walk
        monkeypatch.setattr(Sketch, "walk", lambda *given: -right(*given))
        assert worst_error(kind, False, rank=6, threads=1) > 5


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
    monkeypatch.setattr(walker.Marginal, "log_weight", lambda *_: 0.0)
    monkeypatch.setattr(walker.Marginal, "log_density", lambda *_: 0.0)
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


@pytest.mark.slow
@pytest.mark.parametrize("kind", FAMILIES)
@pytest.mark.parametrize("with_id", [False, True])
def test_simulation_based_calibration(kind, with_id):
    rng, ranks = np.random.default_rng(3), []
    table = table_of(24, rng)
    drawn, _, etas, sigmas = from_the_prior(table, 40, rng, kind, with_id)
    for seed, (truth, eta, sigma) in enumerate(zip(drawn.to_numpy(), etas, sigmas, strict=True)):
        if kind == "gaussian":
            y = rng.normal(eta, sigma)
        else:
            y = rng.binomial(table.n if kind == "logit" else 1, FAMILIES[kind].mean(eta))
        draws = (
            fitted(table.assign(y=y), kind, with_id, ess=100, seed=seed)
            .draws.iloc[:, 2:]
            .to_numpy()
        )
        ranks.append(
            (draws < truth).mean(axis=0) + rng.random(len(truth)) * (draws == truth).mean(axis=0)
        )
    assert stats.kstest(np.array(ranks), "uniform").pvalue.min() > 0.001


@pytest.mark.parametrize("eta", [0, 0.7, -3, 3.3, 12, 80])
@pytest.mark.parametrize("count", [1, 7])
def test_polya_gamma_draws_have_the_right_laplace_transform(eta, count):
    draws = np.empty(100_000)
    draw_polya_gamma(
        np.full(len(draws), 1.0 * count),
        np.full(len(draws), 1.0 * eta),
        np.random.default_rng(4),
        draws,
    )
    for rate in np.array([0.3, 1, 3]) / draws.mean():
        values, exact = (
            np.exp(-rate * draws),
            (np.cosh(eta / 2) / np.cosh(np.sqrt(eta**2 / 4 + rate / 2))) ** count,
        )
        assert abs(values.mean() - exact) < 4 * values.std() / len(draws) ** 0.5


@pytest.mark.parametrize("eta", [-40, -3, 0, 0.39, 0.41, 5])
@pytest.mark.parametrize("y", [0.0, 1.0])
def test_utilities_are_truncated_normals(eta, y):
    draws, rng = np.empty(50_000), np.random.default_rng(4)
    draw_utilities(np.full(len(draws), y), np.full(len(draws), 1.0 * eta), rng, draws)
    truth = stats.truncnorm(*((-eta, np.inf) if y else (-np.inf, -eta)), loc=eta)
    assert stats.kstest(draws, truth.cdf).pvalue > 0.001
