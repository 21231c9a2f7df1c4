"""Exact decisions and summaries from a pivoted factor, against the dense one."""

import numpy as np
import pandas as pd
import pytest

import covey
from covey.gp import certified
from covey.gp.cholesky import DenseFactor
from covey.models.mixture import chain, metropolis, surface
from covey.models.mixture.bracket import Bracket
from covey.models.mixture.effect import surface_of

EXPOSURES = ["a", "b", "c"]
MODELS = {
    "gaussian": ("y ~ x", "gaussian", {}),
    "clusters and weights": ("y ~ x", "gaussian", {"id": "g", "survey_weights": "w"}),
    "logit": ("case ~ x", "binomial", {}),
    "poisson": ("count ~ x", "poisson", {}),
}
pytestmark = pytest.mark.filterwarnings("ignore::covey.ConvergenceWarning")


def cohort(rows):
    rng = np.random.default_rng(1)
    table = pd.DataFrame(rng.normal(size=(rows, 4)), columns=[*EXPOSURES, "x"])
    eta = 1.5 * np.tanh(table.a) + 0.3 * table.x
    table = table.assign(y=eta + rng.normal(size=rows), count=rng.poisson(np.exp(eta)))
    return table.assign(case=table.y > 0, g=np.arange(rows) % 40, w=rng.uniform(0.2, 3, rows))


@pytest.fixture(scope="module", params=MODELS)
def fit(request):
    formula, family, options = MODELS[request.param]
    return covey.kmr_mixture(
        formula, cohort(240), EXPOSURES, family, ess=20, chains=2, seed=1, threads=1, **options
    )


def parts_of(fit):
    progress = fit._record.state.progress
    return surface_of(fit._posterior).model, progress.tuning, progress.states[0]


def brackets_and_truths(fit, spread):
    model, tuning, state = parts_of(fit)
    rng, responses = np.random.default_rng(2), chain.responses_at(model, tuning, state)

    def marginal(factor):
        return metropolis.marginal_of(model, tuning, factor)

    for _ in range(40):
        rates = np.exp(rng.uniform(-5, -2, 3)) * (rng.random(3) < 0.6)
        theta = np.append(rates, np.exp(rng.normal(0, 1.5, 2)) * [1, model.has_clusters])
        sigma2 = np.exp(rng.normal(0, 0.5)) if model.is_linear else 1.0
        factor = certified.exact_factor(model, theta, responses, spread)
        if isinstance(factor, certified.PivotedFactor):
            truth = marginal(DenseFactor(model, theta, responses)).log_density(sigma2)
            yield Bracket(factor, marginal(factor), sigma2, marginal), truth


@pytest.mark.parametrize("spread", [certified.SPREAD, 5, 150])
def test_the_bracket_always_holds_the_dense_value(fit, spread):
    found = list(brackets_and_truths(fit, spread))
    assert len(found) > 25
    assert all(own.low - 1e-5 <= truth <= own.high + 1e-5 for own, truth in found)
    # The factor's own value is not enough.
    assert spread < 150 or max(abs(own.value - truth) for own, truth in found) > 0.3


def test_a_bracket_narrows_until_it_can_decide(fit):
    found = list(brackets_and_truths(fit, 150))
    for (one, first), (other, second) in zip(found[::2], found[1::2], strict=False):
        assert one.exceeds(other, first - second - 1e-3)
        assert not one.exceeds(other, first - second + 1e-3)


def test_decisions_equal_the_dense_sampler_s_on_the_same_random_numbers(fit, monkeypatch):
    model, tuning, state = parts_of(fit)
    responses = chain.responses_at(model, tuning, state)

    def path(factor_at):
        monkeypatch.setattr(metropolis, "exact_factor", factor_at)
        first, sigma2 = factor_at(model, state.theta, responses), state.sigma2
        given = first, sigma2, state.held, metropolis.no_counts(), lambda: None
        own, thetas = metropolis.CollapsedMetropolis(model, tuning, *given), []
        own.holds_sigma2, rng = True, np.random.default_rng(3)
        for _ in range(250):
            own.exact_step(rng)
            own.step_sigma2(rng) if model.is_linear else None
            thetas.append([*own.theta, own.sigma2])
        return np.array(thetas)

    def coarse(*given):
        return certified.rough_factor(*given, 3)

    dense = path(DenseFactor)
    assert len(np.unique(dense[:, :-1], axis=0)) > 25
    np.testing.assert_array_equal(path(certified.exact_factor), dense)
    np.testing.assert_array_equal(path(coarse), dense)
    monkeypatch.setattr(certified.PivotedFactor, "slack", lambda *_: (0.0, 0.0))
    assert not np.array_equal(path(coarse), dense)


def test_summaries_err_far_less_than_monte_carlo(fit):
    """At the default ESS, that is a twentieth of an sd."""
    own, origin = surface_of(fit._posterior), np.zeros((1, 3))
    points, errors = np.vstack([origin, np.random.default_rng(4).normal(size=(30, 3))]), []
    for number in range(0, len(own.draws), len(own.draws) // 20):
        b, sigma2, theta, _ = own.parts(number)
        if not isinstance(factor := own.factor(number), certified.PivotedFactor):
            continue
        dense, given = DenseFactor(own.model, theta, factor.responses), factor.conditional(b)
        features = dense.features(points)
        means = dense.known(b) @ features
        sds = np.sqrt(sigma2 * theta[-2] * (1 - np.square(features).sum(axis=0)))
        centre, above = given.marginal(points, np.array([[0], [sigma2**0.5]]))
        # A count's draw pins h down, so its error is set against h's spread over the draws.
        unit = np.maximum(sds, own.model.is_of_counts * 0.05)
        errors.append([(centre - means) / unit, (above - centre - sds) / unit])
    assert len(errors) > 10
    assert np.sqrt(np.square(errors).mean()) < 0.01


def test_kept_factors_change_no_summary(fit, monkeypatch):
    kept = fit.overall_risk()
    pd.testing.assert_frame_equal(fit.overall_risk(), kept)
    surface_of(fit._posterior)._kept.clear()
    monkeypatch.setattr(surface, "_MOST_KEPT_VALUES", 0)
    pd.testing.assert_frame_equal(fit.overall_risk(), kept)
    assert not surface_of(fit._posterior)._kept


def test_a_kernel_that_cannot_be_afforded_stops_the_run_and_names_rank(monkeypatch):
    monkeypatch.setattr(certified, "MOST_DENSE_ROWS", 100)
    monkeypatch.setattr(certified, "MOST_EXACT_RANK", 8)
    with pytest.raises(ValueError, match=r"rank over 8\. Pass rank='auto'"):
        covey.kmr_mixture("y ~ x", cohort(240), EXPOSURES, varsel=False, seed=1)
