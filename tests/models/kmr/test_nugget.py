"""What the nugget does for overdispersed counts."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

import covey
from covey.models.kmr import sampler


def clinics(seed, rows=60, sd=0.6):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.random((rows, 2)), columns=["east", "north"])
    data["x"] = rng.normal(size=rows)
    eta = 0.25 * data.x + np.sin(3 * data.east) - data.north + sd * rng.normal(size=rows)
    return data.assign(y=rng.binomial(300, special.expit(eta)))


def fitted(data, **options):
    return covey.kmr("cbind(y, 300 - y) ~ x", data, ["east", "north"], seed=1, **options)


@pytest.fixture(scope="module")
def fit():
    return fitted(clinics(0))


def test_overdispersion_is_not_taken_for_a_rough_h(fit):
    assert fit.draws.sigma2_nugget.median() ** 0.5 == pytest.approx(0.6, abs=0.15)
    assert fit.draws.phi.median() > 5 * fitted(clinics(0), nugget=False).draws.phi.median()
    assert "the nugget's sd exponential, mean 0.5" in str(fit)


def test_intervals_cover_where_rows_share_their_places():
    covered = {"auto": 0, False: 0}
    for seed in range(20):
        data = clinics(seed, rows=40).round({"east": 0, "north": 1})
        for nugget in covered:
            low, high = fitted(data, nugget=nugget, ess=200).draws.x.quantile([0.025, 0.975])
            covered[nugget] += low < 0.25 < high
    assert covered["auto"] >= 17
    assert covered[False] <= 10


def test_counts_that_are_not_overdispersed_get_a_small_nugget():
    assert fitted(clinics(0, sd=0)).draws.sigma2_nugget.quantile(0.95) < 0.12**2


def test_rows_of_one_trial_get_none():
    data = clinics(0).assign(y=np.arange(60) % 2)
    for formula in ("y ~ x", "cbind(y, 1 - y) ~ x"):
        assert "sigma2_nugget" not in covey.kmr(formula, data, ["east", "north"], seed=1).draws


def test_each_simulated_row_draws_its_own(fit):
    twins = clinics(0).iloc[[0, 0]]
    logits = special.logit((fit.posterior_predict(twins, seed=1) + 0.5) / 301)
    binomial_part = np.mean(1 / (300 * special.expit(logits) * special.expit(-logits)))
    expected = 2 * (fit.draws.sigma2_nugget.mean() + binomial_part)
    assert np.diff(logits).var() == pytest.approx(expected, rel=0.15)


def test_a_prediction_is_for_a_nugget_of_zero(fit):
    data, draws = clinics(0), fit.draws
    eta = draws[["Intercept"]].to_numpy() + np.outer(draws.x, data.x) + fit.h
    np.testing.assert_allclose(fit.predict(scale="link")["sd"], eta.std(axis=0), rtol=1e-2)
    np.testing.assert_allclose(fit.predict(data), fit.predict(), atol=1e-3)


def test_its_prior_can_be_set_and_is_kept_by_a_saved_fit(tmp_path):
    fitted(clinics(0, rows=12), prior_override={"nugget_sd_mean": 1e-3}).save(tmp_path / "fit.nc")
    assert covey.load(tmp_path / "fit.nc").extend().draws.sigma2_nugget.max() < 0.03**2


def test_a_large_nugget_that_leaves_many_rows_at_none_or_all():
    data = clinics(2, sd=4)
    assert data.y.isin([0, 300]).sum() > 5
    assert fitted(data).draws.sigma2_nugget.median() ** 0.5 == pytest.approx(4, abs=0.8)


def test_sites_that_fit_badly_do_not_collapse_the_rule_in_phi(monkeypatch):
    """With every row at none or all, a rough h and a large nugget are both likely."""

    def stop(model, grid):
        raise StopIteration(grid)

    monkeypatch.setattr(sampler, "KmrPosterior", stop)
    for seed in range(3):
        data = clinics(seed, rows=12)
        with pytest.raises(StopIteration) as stopped:
            fitted(data.assign(y=300 * (data.index % 3 == 0)), threads=1)
        grid = stopped.value.value
        assert np.ptp(grid.log_phis) > 2
        assert grid.masses.max() < 0.5
