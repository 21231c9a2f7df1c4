"""A term that the library has never seen works in predictions, simulations and leave-one-out."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import covey
from covey import pipeline
from covey.models.glm.sampler import GlmSampler
from covey.priors.stated import PriorArguments
from covey.runtime.workers import Runtime
from covey.sampling.settings import Settings
from covey.terms.term import Term

pytestmark = pytest.mark.filterwarnings("ignore::covey.LooWarning")
JITTER = 0.5


class Season(Term):
    """A wave with an amplitude for each draw, and noise of its own in a simulation."""

    columns = ("day",)

    def __init__(self, amplitudes):
        self.amplitudes = amplitudes

    def effect(self, rows, chosen, rng):
        waves = np.outer(self.amplitudes[chosen], np.sin(rows.columns.values["day"]))
        if rng is not None:
            waves += rng.normal(0, JITTER, (len(chosen), 1))
        return lambda block: waves[:, block]


class SeasonalFit(covey.GlmFit):
    def _own_terms(self, model, record):
        return [Season(0.5 * record.of("x"))]


def fitted(data):
    sampler = GlmSampler(covey.gaussian(), Settings(4000), 1, "cpu", None)
    sampler.extra_columns = Season.columns
    priors, runtime = PriorArguments(None, None, None, False), Runtime(1, False)
    return pipeline.fit(SeasonalFit, sampler, "y ~ x", data, priors, None, runtime, False)


def table(rows, seed):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"x": rng.normal(size=rows), "day": rng.uniform(0, 6, rows)})
    return data.assign(y=1 + data.x + rng.normal(size=rows))


DATA, NEW = table(300, 1), table(5, 2)


@pytest.fixture(scope="module")
def fit():
    return fitted(DATA)


def predictor(fit, data):
    draws = fit.draws
    return draws[["Intercept"]].to_numpy() + np.outer(draws.x, data.x + 0.5 * np.sin(data.day))


@pytest.mark.parametrize("new", [None, NEW], ids=["fitted", "new"])
def test_predictions_include_it(fit, new):
    eta, found = predictor(fit, DATA if new is None else new), fit.predict(new)
    np.testing.assert_allclose(found["mean"], eta.mean(axis=0))
    np.testing.assert_allclose(found["sd"], eta.std(axis=0), rtol=1e-3)


def test_new_rows_need_its_columns(fit):
    with pytest.raises(ValueError, match="day"):
        fit.predict(NEW.drop(columns="day"))
    gap = fit.predict(NEW.assign(day=NEW.day.mask(NEW.index == 1)))
    assert gap["mean"].isna().tolist() == [0, 1, 0, 0, 0]
    np.testing.assert_allclose(gap.drop(1), fit.predict(NEW).drop(1))


def test_simulations_include_it_and_its_own_noise(fit):
    noise = fit.posterior_predict(NEW, seed=1) - predictor(fit, NEW)
    assert np.abs(noise.mean(axis=0) / stats.sem(noise)).max() < 4
    expected = JITTER**2 + fit.draws.sigma2.mean() * np.eye(len(NEW))
    np.testing.assert_allclose(np.cov(noise.T), expected, atol=0.1)


def test_leave_one_out_includes_it(fit):
    logs = stats.norm.logpdf(DATA.y, predictor(fit, DATA), fit.draws[["sigma2"]] ** 0.5)
    unsmoothed = np.log(len(logs)) - special.logsumexp(-logs, axis=0)
    np.testing.assert_allclose(fit.loo().pointwise["elpd"], unsmoothed, atol=0.01)


def test_each_imputed_table_gives_it_its_own_rows():
    tables = [DATA, DATA.assign(day=DATA.day + 1)]
    fit = fitted(tables)
    first = (fit.draws.particle <= fit.draws.particle.max() / 2).to_numpy()[:, None]
    eta = np.where(first, *(predictor(fit, one) for one in tables))
    np.testing.assert_allclose(fit.predict()["mean"], eta.mean(axis=0))
