"""`kmr` through knots: against the dense fit, the search for a rank, and what a fit offers."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import special
from scipy.spatial.distance import cdist

import covey
from covey.gp.spectrum import DenseSpectrum
from covey.models.kmr import moves

FORMULA, Z = "cbind(yes, no) ~ x", ["east", "north"]


def survey(rows, waves=4.0, noise=0.0, trials=40):
    rng = np.random.default_rng(1)
    data = pd.DataFrame(rng.random((rows, 3)), columns=[*Z, "x"])
    h = np.sin(waves * data.east) * np.cos(waves * data.north) + noise * rng.normal(size=rows)
    yes = rng.binomial(trials, special.expit(-1 + 0.5 * data.x + h))
    return data.assign(yes=yes, no=trials - yes, h=h)


DATA = survey(200)
# sigma2_h has a kurtosis of 150, so at an ESS of 1,000 its sd would have an error of 20%.
LONG = 20_000


def fitted(data=DATA, z=Z, **options):
    return covey.kmr(FORMULA, data, z, **({"seed": 1, "rank": "auto"} | options))


def assert_alike(ours, theirs):
    assert ((ours["mean"] - theirs["mean"]).abs() / theirs["sd"]).max() < 0.17
    np.testing.assert_allclose(ours["sd"], theirs["sd"], rtol=0.2)


@pytest.fixture(scope="module")
def fit():
    return fitted()


@pytest.fixture(scope="module")
def dense():
    return fitted(rank=None, ess=LONG)


@pytest.mark.parametrize(("move", "most_sd"), [("independence", 9), ("hmc", 0)])
def test_an_automatic_rank_matches_the_dense_fit(dense, move, most_sd, monkeypatch):
    monkeypatch.setattr(moves, "_MOST_WEIGHT_SD", most_sd)
    fit, new = fitted(ess=LONG), DATA[:4].assign(east=[0.5, 1.1, 1.4, 9])
    assert (fit.move, dense.rank) == (move, None)
    assert fit.rank < 100
    assert f"an approximation on {fit.rank} knots" in str(fit)
    assert "higher rank" not in str(fit)
    assert_alike(fit.summary(), dense.summary())
    assert_alike(fit.h_summary(), dense.h_summary())
    assert_alike(fit.predict(), dense.predict())
    assert_alike(fit.predict(new, "link"), dense.predict(new, "link"))


def test_the_stated_error_is_the_variance_left_out():
    fit = fitted(rank=14)
    points, knots, phi = DATA[Z], fit._record.state.knots, fit.draws.phi.quantile(0.05)
    across, among = (np.exp(-cdist(a, knots, "sqeuclidean") / phi**2) for a in (points, knots))
    left = 1 - (across * np.linalg.solve(among, across.T).T).sum(axis=1)
    rates, low = fit.predict()["mean"], fit.draws.query("phi < 1.05 * @phi and phi > 0.95 * @phi")
    error = low.sigma2_h.mean() * (40 * rates * (1 - rates)) @ left
    assert fit._record.state.rank_error == pytest.approx(error, rel=0.3)
    assert "The rank's error is over 1" in str(fit)


def test_detail_that_the_first_knots_hide_is_found():
    data = survey(400, waves=22)
    fit = fitted(data)
    assert fit.draws.phi.max() < 0.15
    assert_alike(fit.h_summary(), fitted(data, rank=None, ess=3000).h_summary())


def test_detail_too_faint_to_show_in_the_residuals_is_found():
    data = survey(400, waves=30, trials=3)

    def fine_shares(nugget):
        fits = (fitted(data, rank=rank, nugget=nugget) for rank in ("auto", None))
        return [(fit.draws.phi < 0.12).mean() for fit in fits]

    ours, dense = fine_shares(nugget=False)
    assert dense > 0.15
    assert ours == pytest.approx(dense, abs=0.07)
    ours, dense = fine_shares(nugget=True)
    assert dense > 0.1
    assert ours == pytest.approx(dense, abs=0.07)


def test_detail_that_the_knots_cannot_follow_is_pointed_out():
    assert "vary on a finer scale" in str(fitted(survey(2000, noise=0.3), rank=120, nugget=False))
    assert "higher rank" in str(fitted(survey(1000, waves=30), rank=30))


def test_a_nugget_takes_the_rows_own_noise_so_that_few_knots_do():
    fit = fitted(survey(2000, noise=0.3))
    assert fit.rank < 100
    assert "higher rank" not in str(fit)
    assert fit.draws.sigma2_nugget.mean() ** 0.5 == pytest.approx(0.3, abs=0.03)


def test_rows_at_a_few_places_need_only_those_as_knots():
    fit = fitted(DATA.assign(east=DATA.east.round(0), north=(4 * DATA.north).round() / 4))
    assert fit.rank == 10
    assert fit._record.state.rank_error < 1e-4


def test_units_origins_and_threads_do_not_matter(fit):
    assert fitted(threads=1).draws.equals(fit.draws)
    metres = fitted(z=5e6 + 1e4 * DATA[Z].to_numpy())
    assert_alike(metres.h_summary(), fit.h_summary())


@pytest.mark.filterwarnings("ignore::covey.LooWarning")
def test_no_square_matrix_is_formed(fit):
    data = survey(6000, trials=1)
    fit.loo()  # Its imports are not to be counted.
    tracemalloc.start()
    fit = fitted(data, rank=24, ess=100, threads=1)
    tables = fit.h_summary(), fit.predict(data), fit.loo().pointwise
    simulated = fit.posterior_predict(data, draws=5)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert [len(table) for table in (*tables, simulated.T)] == [6000] * 4
    assert np.corrcoef(tables[0]["mean"], data.h)[0, 1] > 0.95
    assert peak < 0.3 * 8 * 6000**2


@pytest.mark.filterwarnings("ignore::covey.LooWarning")
def test_what_else_a_fit_offers(fit, dense):
    np.testing.assert_allclose(fit.h.mean(axis=0), fit.h_summary()["mean"])
    assert abs(fit.loo().pointwise.elpd.sum() - dense.loo().pointwise.elpd.sum()) < 2
    assert set(fit.to_arviz().posterior.data_vars) == {"beta", "sigma2_h", "phi", "sigma2_nugget"}
    for kind, options in {"h": {}, "check": {}, "effect": {"predictor": "east"}}.items():
        assert np.ravel(fit.plot(kind, **options))[0].has_data()


def test_imputed_tables_may_differ_in_rank(tmp_path):
    tables = [DATA, DATA.assign(east=DATA.east.round(0), north=DATA.north.round(1))]
    fitted(tables).save(tmp_path / "fit.nc")
    fit = covey.load(tmp_path / "fit.nc").extend()
    assert fit.converged
    parts = [
        covey.KmrFit(
            replace(
                record, specification=replace(fit._specification, columns=table.design.columns)
            ),
            fit._runtime,
        )
        for record, table in zip(fit._record.tables, fit._model.parts(), strict=True)
    ]
    assert [part.rank for part in parts] == [fit.rank, 22]
    each = np.mean([part.h_summary()["mean"] for part in parts], axis=0)
    np.testing.assert_allclose(fit.h_summary()["mean"], each, atol=0.05)
    assert len(fit.predict(DATA[:3])) == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rank": "full"}, "rank must be 'auto' or a number"),
        ({"rank": 1}, "rank must be"),
        ({"z": covey.datasets.schools(200).Z}, "rank is for coordinates"),
        ({"data": survey(5001), "rank": None}, "limit of 5,000.*rank='auto'"),
        ({"data": survey(300_000), "rank": 1000}, "Give a lower rank"),
        ({"data": survey(500_001)}, "up to 500,000 rows"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(ValueError, match=message):
        fitted(**options)


@pytest.mark.parametrize("phi", [0.5, 3, 100])
def test_a_smooth_kernel_is_decomposed_at_its_numerical_rank(phi):
    rng = np.random.default_rng(1)
    z, weights = rng.random((600, 2)), rng.lognormal(2, 2, 600)
    kernel = np.exp(-np.square(z[:, None] - z).sum(axis=2) / phi**2)
    found = DenseSpectrum(kernel.copy(), np.ones((600, 1)), weights)
    assert not found.values[300:].any()
    np.testing.assert_allclose(found.basis.T * found.values @ found.basis, kernel, atol=1e-9)
    np.testing.assert_allclose(found.basis * weights @ found.basis.T, np.eye(600), atol=1e-10)
