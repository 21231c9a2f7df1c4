"""A mixed model's priors, weights and settings, and what it refuses."""

import numpy as np
import pytest
from mixed_fits import SLOPES, VISITS, fitted, of_visits
from scipy import stats

import covey
from covey.models.glm.mixed import keeping, pattern, whitening
from covey.priors import exponential, lkj, normal, uniform
from covey.runtime.workers import Workers

pytestmark = pytest.mark.filterwarnings("ignore::covey.PriorWarning")
FORMULA = "score ~ month + s(age) + (month | patient) + (0 + treated | clinic)"


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_units_and_origins_change_no_prediction(family):
    data = (
        VISITS.assign(score=VISITS.score > VISITS.score.median())
        if family == "binomial"
        else VISITS
    )
    moved = data.assign(
        month=2000 + data.month / 12, age=-365 * data.age, treated=1e3 * data.treated
    )
    first, second = (
        fitted(FORMULA, own, family, ess=3000).predict(scale="link") for own in (data, moved)
    )
    assert (np.abs(first["mean"] - second["mean"]) < 0.12 * first["sd"]).all()
    np.testing.assert_allclose(first["sd"], second["sd"], rtol=0.12)


def test_reported_variances_are_those_of_the_raw_effects():
    fit = fitted("score ~ (month + age | patient)", prior_only=True, ess=4000)
    effects = fit.ranef_draws("patient").to_numpy().reshape(len(fit.draws), -1, 3)
    standard = effects / fit.draws.filter(like="sd[").to_numpy()[:, None]
    np.testing.assert_allclose(standard.std(axis=(0, 1)), 1, atol=0.01)
    for name, (a, b) in zip(fit.draws.filter(like="cor["), [(0, 1), (0, 2), (1, 2)], strict=True):
        errors = (standard[..., a] * standard[..., b]).mean(axis=1) - fit.draws[name]
        assert errors.std() < 0.2 and abs(errors.mean()) < 0.015


def test_the_prior_alone_is_the_stated_one():
    prior = {"sd": exponential(2), "sd[month|patient]": uniform(1, 3), "cor": lkj(3)}
    fit = fitted(
        "score ~ (month + age + treated | patient)", prior=prior, prior_only=True, ess=50_000
    )
    twins = {"sd[age|patient]": stats.expon(0, 2), "sd[month|patient]": stats.uniform(1, 2)}
    twins |= dict.fromkeys(fit.draws.filter(like="cor["), stats.beta(4, 4, -1, 2))
    assert (
        min(stats.kstest(fit.draws[name], twin.cdf).pvalue for name, twin in twins.items()) > 1e-3
    )
    assert "sd[month|patient] uniform(1, 3)" in str(fit)


def test_frequencies_are_repeated_rows():
    data = VISITS.assign(n=np.arange(len(VISITS)) % 3 + 1)
    first = fitted(FORMULA, data, weights="n").summary()
    second = fitted(FORMULA, data.loc[data.index.repeat(data.n)]).summary()
    assert (np.abs(first["mean"] - second["mean"]) < 4 * np.hypot(first.mcse, second.mcse)).all()


@pytest.mark.parametrize("move", ["auto", "hmc"])
def test_threads_change_no_draw(move, monkeypatch):
    monkeypatch.setattr(whitening, "_LEAST_WORK_PER_TASK", 1)
    first, second = (fitted(SLOPES, move=move, threads=threads).draws for threads in (1, 3))
    assert first.equals(second)


def test_a_slow_effect_is_judged_though_it_was_not_sampled_for_that():
    fit, rng = of_visits(SLOPES), np.random.default_rng(0)
    variances = keeping.Variances(fit._model.design.components, fit._record.state.component_priors)
    keeper = keeping.Keeper(reported := keeping.Reported(variances, 3))
    draws = rng.uniform(0.1, 1, (40, 64, reported.count + reported.size))
    unjudged = np.setdiff1d(np.arange(1, 100, 2), reported.judged)[5]
    draws[:, :, reported.count + unjudged] = 0.1 * draws[
        :, :, reported.count + unjudged
    ] + rng.random(64)
    keeper.add(draws)
    recorded = reported.parameters(draws.reshape(40 * 64, -1)).reshape(40, 64, -1)
    sizes = keeper.diagnose(recorded, 1, Workers(), 8).ess
    assert sizes[-2] < 200 and np.delete(sizes, -2).min() > 1500


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"move": "random_walk"}, "With group terms or smooths, move"),
        ({"prior": {"cor": normal(0, 1)}}, "must be an lkj"),
        ({"prior": {"sd": lkj(2)}}, r"no prior for 'sd\[Intercept\|patient\]'"),
        ({"prior": {"sd[age|patient]": exponential(1)}}, r"sd\[month\|patient\]"),
        (
            {"data": VISITS.assign(month=VISITS.month + 2000), "prior": {"cor": lkj(1)}},
            "Subtract about 2006",
        ),
        ({"data": VISITS.assign(score=VISITS.age)}, "never varies within a group"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        fitted(SLOPES, **options)


def test_one_matrix_takes_one_prior():
    prior = {"cor[Intercept,month|patient]": lkj(1), "cor[month,age|patient]": lkj(2)}
    with pytest.raises(ValueError, match="two priors"):
        fitted("score ~ (month + age | patient)", prior=prior)


def test_a_factor_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(pattern, "MOST_ENTRIES", 300)
    with pytest.raises(ValueError, match="patient has 120 effects and the model 2 coefficients"):
        fitted(SLOPES)


@pytest.mark.filterwarnings("error")
def test_a_prior_that_overrules_the_data_is_named():
    with pytest.warns(covey.PriorWarning, match="overrules the data on 'month'"):
        fitted(SLOPES, prior={"month": normal(5, 0.01)})
