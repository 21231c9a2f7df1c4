"""`kmr` with weights and stated priors, against importance sampling and the repeated rows."""

import functools

import numpy as np
import pandas as pd
import pytest
from importance import TWINS, Reweighted, coefficients, process
from scipy import special, stats
from scipy.spatial.distance import cdist

import covey
from covey.gp import held, stretching
from covey.models.kmr import jumps
from covey.models.kmr.conditional import Conditional
from covey.priors import cauchy, laplace, normal, student_t, uniform
from covey.results.criticism import Criticism

Z = np.array([[0, 0], [0.4, 0.1], [1.5, 0], [1.5, 0], [0.7, 1.2]])
DATA = pd.DataFrame(
    {
        "y": [0, 1, 3, 2, 0],
        "n": [3, 4, 4, 2, 1],
        "x": [-1, 0, 1, 0.5, 2],
        "weights": [1, 3, 2, 1, 4],
        "survey_weights": [5, 30, 12, 2.5, 41],
        "separated": [0, 0, 4, 2, 1],
    }
)
PRIOR = {"sigma2_h_shape": 3, "sigma2_h_scale": 2, "phi_lower": 0.2, "phi_upper": 3}


@functools.cache
def kernel_draws(count=200_000):
    rng = np.random.default_rng(1)
    variances, phis = 2 / rng.gamma(3, size=count), rng.uniform(0.2, 3, count)
    h = process(cdist(Z, Z, "sqeuclidean") / phis[:, None, None] ** 2, rng)
    return variances, phis, np.sqrt(variances)[:, None] * h, rng.exponential(0.5, count)


def compared(level="normal", slope="normal", weighting=None, nugget=False, y="y", **options):
    """The fit, its worst error in standard errors, and the truth."""
    variances, phis, h, sds = kernel_draws()
    weights = DATA[weighting].to_numpy() if weighting else np.ones(5)
    beta = coefficients(level, slope, DATA.x, weights, len(h), np.random.default_rng(2))
    eta = beta[:, :1] + beta[:, 1:] * DATA.x.to_numpy() + h
    successes, trials = DATA[y].to_numpy(), DATA.n.to_numpy()
    points, shares = np.polynomial.hermite_e.hermegauss(15 if nugget else 1)
    densities = 1e-300
    for point, share in zip(points, shares / shares.sum(), strict=True):
        rates = special.expit(eta + point * sds[:, None])
        densities += share * rates**successes * (1 - rates) ** (trials - successes)
    logs = np.log(special.comb(trials, successes) * densities)
    truth = Reweighted(logs * (not options.get("prior_only")), weights, weighting != "weights")
    options |= {"prior": {"Intercept": TWINS[level][0], "x": TWINS[slope][0]}, "nugget": nugget}
    options |= {weighting: weighting} if weighting else {}
    formula = f"cbind({y}, n - {y}) ~ x"
    fit = covey.kmr(formula, DATA, Z, prior_override=PRIOR, ess=3000, seed=1, **options)
    drawn = [beta, variances, phis, *[sds**2] * nugget, h, h[:, 0] - h[:, 1]]
    found = [fit.draws.iloc[:, 2:], fit.h, fit.h[:, 0] - fit.h[:, 1]]
    return fit, truth.worst_error(np.column_stack(drawn), np.column_stack(found), 2500), truth


@pytest.mark.parametrize("weighting", ["weights", "survey_weights"])
@pytest.mark.parametrize(("nugget", "rank"), [(False, None), (True, None), (True, 4)])
def test_weights_are_powers_of_the_likelihood(weighting, nugget, rank):
    fit, error, truth = compared(weighting=weighting, nugget=nugget, rank=rank)
    assert error < 4
    np.testing.assert_allclose(
        fit.loo(refit=0).pointwise.elpd, truth.loo(), atol=0.12 if rank else 0.08
    )


@pytest.mark.parametrize("weighting", ["weights", "survey_weights"])
@pytest.mark.parametrize("nugget", [False, True])
@pytest.mark.filterwarnings("ignore::covey.LooWarning")
def test_loo_with_every_rows_h_integrated_out(weighting, nugget, monkeypatch):
    def all_doubtful(*given):
        return right(*given) + np.array([0, 0, 9])

    right = Criticism.pointwise
    monkeypatch.setattr(Criticism, "pointwise", all_doubtful)
    fit, _, truth = compared(weighting=weighting, nugget=nugget)
    np.testing.assert_allclose(fit.loo(refit=0).pointwise.elpd, truth.loo(), atol=0.12)


@pytest.mark.parametrize("rank", [None, 12])
@pytest.mark.filterwarnings("ignore::covey.LooWarning")
def test_frequencies_give_the_fit_of_the_repeated_rows(rank):
    rng = np.random.default_rng(3)
    data = pd.DataFrame(rng.random((30, 3)), columns=["east", "north", "x"])
    eta = np.sin(4 * data.east) + data.x + 0.4 * rng.normal(size=30)
    data = data.assign(y=rng.binomial(20, special.expit(eta)), w=1 + 4 * (data.east > 0.6))
    repeated = data.loc[data.index.repeat(data.w)]
    call = functools.partial(covey.kmr, "cbind(y, 20 - y) ~ x", Z=["east", "north"], rank=rank)
    short, long = call(data, weights="w", ess=3000, seed=1), call(repeated, ess=3000, seed=2)
    assert vars(short._record.state.prior) == pytest.approx(vars(long._record.state.prior))
    one, other = short.summary(), long.summary()
    assert (abs(one["mean"] - other["mean"]) < 4 * np.hypot(one.mcse, other.mcse)).all()
    assert short.loo(refit=0).elpd == pytest.approx(long.loo(refit=0).elpd, abs=0.5)
    centred = [fit._h_table(0.9, centred=True)["mean"] for fit in (short, long)]
    np.testing.assert_allclose(centred[0][repeated.index], centred[1], atol=0.03)


@pytest.mark.parametrize("people", [10**6, 10**9])
def test_large_frequencies_of_0_and_1_give_the_fit_of_their_counts(people):
    rng = np.random.default_rng(5)
    data = pd.DataFrame(rng.normal(size=(15, 3)), columns=["east", "north", "x"])
    data["y"] = rng.binomial(people, special.expit(np.sin(data.east) + data.x - 2))
    cells = pd.concat([data.assign(ill=1, w=data.y), data.assign(ill=0, w=people - data.y)])
    call = functools.partial(covey.kmr, Z=["east", "north"], nugget=False, ess=3000)
    one = call("ill ~ x", cells, weights="w", seed=1).summary()
    other = call(f"cbind(y, {people} - y) ~ x", data, seed=2).summary()
    assert (abs(one["mean"] - other["mean"]) < 4 * np.hypot(one.mcse, other.mcse)).all()


@pytest.mark.parametrize(
    ("level", "slope", "options"),
    [
        ("normal", "exponential", {}),
        ("uniform", "t", {"weighting": "weights", "nugget": True}),
        ("laplace", "gamma", {"rank": 4}),
        ("narrow", "spike", {"weighting": "survey_weights"}),
        ("cauchy", "cauchy", {"y": "separated"}),
    ],
)
def test_priors_of_every_shape(level, slope, options):
    fit, error, _ = compared(level, slope, **options)
    assert fit.converged
    assert error < 4


def two_modes(scale):
    """Either the slope or h explains a trend. The worst error, against quadrature.

    With so many trials, each row's likelihood is normal in its log odds.
    """
    z, trials = np.linspace(-1, 1, 8), 10**6
    y = np.rint(trials * special.expit(4 * z + 0.1 * np.cos(4 * z)))
    options = {"nugget": False, "ess": 3000, "seed": 1, "prior": cauchy(0, scale)}
    options["prior_override"] = {"sigma2_h_scale": 0.01, "phi_lower": 0.3, "phi_upper": 1.5}
    fit = covey.kmr(f"cbind(y, {trials} - y) ~ 0 + z", {"y": y, "z": z}, z, **options)
    ends = np.append(np.geomspace(scale / 100, 0.1, 150), np.arange(0.12, 12, 0.02))
    edges = np.append(-ends[::-1], ends), np.linspace(-9, 8, 86), np.linspace(0.3, 1.5, 41)
    slopes, logs, phis = ((own[1:] + own[:-1]) / 2 for own in edges)
    kernels = np.exp(-((z[:, None] - z) ** 2) / phis[:, None, None] ** 2)
    covariances = np.exp(logs)[:, None, None, None] * kernels + np.diag(1 / y + 1 / (trials - y))
    gaps = special.logit(y / trials) - slopes[:, None] * z
    total = -0.5 * np.einsum(
        "si,vpij,sj->svp", gaps, np.linalg.inv(covariances), gaps, optimize=True
    )
    total += -0.5 * np.linalg.slogdet(covariances)[1] - (2 * logs + 0.01 / np.exp(logs))[:, None]
    total += (stats.cauchy.logpdf(slopes, 0, scale) + np.log(np.diff(edges[0])))[:, None, None]
    shares, errors = special.softmax(total), []
    for axis, own in enumerate([fit.draws.z, np.log(fit.draws.sigma2_h), fit.draws.phi]):
        below = np.cumsum(np.moveaxis(shares, axis, 0).sum(axis=(1, 2)))
        errors.append(stats.kstest(np.interp(own, edges[axis][1:], below), "uniform").statistic)
    return max(errors)


@pytest.mark.parametrize("scale", [1e-9, 1e-12])
def test_a_spike_that_competes_with_h(scale):
    """The spike has a quarter of the posterior, or nearly all of it."""
    assert two_modes(scale) < 0.04


@pytest.mark.filterwarnings("ignore::covey.ConvergenceWarning")
@pytest.mark.parametrize("bug", ["walk", "stretch", "noise", "jump", "redraw", "turn"])
def test_a_planted_bug_in_each_step_is_caught(bug, monkeypatch):
    walk, propose, standard = held.Held.walk, stretching.propose_along, Conditional.standard
    noise_for = Conditional.noise_for

    def no_ratio(*given):
        propose(*given)
        given[-1][:] = np.where(np.isfinite(given[-1]), 0, -np.inf)

    planted = {
        "walk": (held.Held, "walk", lambda own, p, linear, *rest: walk(own, p, 0 * linear, *rest)),
        "stretch": (stretching, "propose_along", no_ratio),
        "noise": (Conditional, "noise_for", lambda own, b, h, z: noise_for(own, b, 0.3 * h, z)),
        "jump": (Conditional, "standard", lambda *given: (standard(*given)[0], 0.0)),
        "redraw": (jumps.Redraw, "log_density", lambda *_: 0.0),
        "turn": (jumps, "log_uniform", lambda rng, count: np.full(count, -1e9)),
    }
    monkeypatch.setattr(*planted[bug])
    monkeypatch.setattr("covey.sampling.run.LEAST_DRAWS_PER_ESS", 0)
    monkeypatch.setattr("covey.sampling.run.DRAWS_PER_ESS_AND_DIMENSION", 0.2)
    assert two_modes(1e-9) > 0.08 if bug in ("jump", "redraw") else compared("cauchy", "t")[1] > 5


@pytest.mark.parametrize(
    ("prior", "formula"),
    [
        (cauchy(0, 2.5), "part ~ x + g"),
        (laplace(0, 10), "whole ~ x + w"),
        (uniform(-50, 50), "whole ~ x + w"),
    ],
)
def test_separated_outcomes_converge(prior, formula):
    rng = np.random.default_rng(3)
    data = pd.DataFrame(rng.normal(size=(60, 4)), columns=["east", "north", "x", "w"])
    data = data.assign(whole=data.x > 0, g=data.index < 15, part=(data.index < 15) | (data.w > 0))
    fit = covey.kmr(formula, data, ["east", "north"], prior=prior, ess=400, seed=1)
    assert fit.converged
    # The outcomes then say little of h, so phi must keep the whole of its range.
    assert fit.draws.phi.std() > 0.2 * fit._record.state.prior.phi_upper


def test_a_tight_prior_in_conflict_is_paid_for_by_h():
    """The intercept is all but fixed, so the fit is that with it as an offset."""
    schools = covey.datasets.schools(40)
    data = schools.data.assign(o=6.0)
    options = {"Z": schools.Z, "data": data, "nugget": False, "seed": 1}
    bound = covey.kmr(
        "cbind(obese, healthy) ~ 1", prior={"Intercept": uniform(6, 6.001)}, **options
    )
    fixed = covey.kmr("cbind(obese, healthy) ~ 1", prior_mean=6.0005, prior_var=1e-7, **options)
    one, other = bound.summary(), fixed.summary()
    assert (abs(one["mean"] - other["mean"]) < 4 * np.hypot(one.mcse, other.mcse)).all()
    assert bound.draws.Intercept.between(6, 6.001).all()


@pytest.mark.parametrize("rank", [None, "auto"])
def test_the_prior_alone(rank):
    fit, error, _ = compared("t", "gamma", nugget=True, rank=rank, prior_only=True)
    assert error < 4
    assert (fit.move, fit.converged) == ("direct", True)
    near = fit.predict({"x": [0.0]}, "link", Z=[[0.2, 0.9]], level=0.5).iloc[0]
    variances, rng = kernel_draws()[0], np.random.default_rng(4)
    beta = coefficients("t", "gamma", DATA.x, None, len(variances), rng)
    quartiles = np.quantile(rng.normal(beta[:, 0], np.sqrt(variances)), [0.25, 0.75])
    np.testing.assert_allclose(near[["lower", "upper"]], quartiles, atol=0.1)


@pytest.mark.parametrize("prior_only", [False, True])
@pytest.mark.parametrize("rank", [None, 8])
def test_every_feature_combines(prior_only, rank, tmp_path):
    schools = covey.datasets.schools(20)
    data = schools.data.assign(w=1 + np.arange(20) % 3, a=schools.Z[:, 0], b=schools.Z[:, 1])
    tables = [data, data.assign(poverty=data.poverty[::-1].to_numpy())]
    options = {"prior": {"poverty": student_t(4, 0, 1)}, "prior_only": prior_only, "rank": rank}
    formula = "cbind(obese, healthy) ~ poverty + urban"
    fit = covey.kmr(formula, tables, ["a", "b"], weights="w", ess=200, seed=1, **options)
    fit.save(tmp_path / "fit.nc")
    loaded = covey.load(tmp_path / "fit.nc")
    assert str(loaded) == str(fit)
    assert "poverty student_t(4, 0, 1)" in str(loaded)
    longer = loaded.extend()
    assert len(longer.draws) > len(fit.draws)
    assert longer.predict(data.drop(columns="w")).notna().all(axis=None)
    assert longer.posterior_predict(draws=5, seed=1).shape == (5, 20)
    for kind in ("h", "check", "intervals"):
        longer.plot(kind)


def test_what_is_refused():
    call = functools.partial(covey.kmr, "cbind(y, n - y) ~ x", DATA, Z)
    with pytest.raises(ValueError, match=r"Its keys are .*set by prior_override"):
        call(prior={"phi": normal(0, 1)})
    with pytest.raises(ValueError, match=r"sigma2_h_shape of at least 0\.2"):
        call(prior_only=True, prior_override={"sigma2_h_shape": 0.001})
