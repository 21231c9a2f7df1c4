"""Files of every model and format open whole.

Those in saved/ must never be written again: they stand for the ones that users hold. Beside each is
what the code that wrote it gave. `write_saved.py` writes those of a new format.
"""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from saved_files import SAVED
from write_saved import CHECKPOINTS, Stopping

import covey
from covey.storage.netcdf import FORMAT, read_file

PATHS = sorted(SAVED.glob("*.nc"))


def known_of(path):
    return json.loads(path.with_suffix(".json").read_text())


@pytest.fixture(scope="module", params=PATHS, ids=lambda path: path.stem)
def opened(request):
    return covey.load(request.param), known_of(request.param)


def assert_as_recorded(fit, known):
    summary = fit.summary()
    np.testing.assert_allclose(summary["q50"], known["medians"])
    assert known["title"] in str(fit)
    if "summary" in known:
        recorded = pd.DataFrame(**known["summary"], dtype=float)
        pd.testing.assert_frame_equal(summary[recorded.columns], recorded, check_names=False)
    if "predictions" in known:
        np.testing.assert_allclose(fit.predict()["mean"], known["predictions"], rtol=known["rtol"])
    if "new" in known:
        found = fit.predict(known["new"])["mean"]
        np.testing.assert_allclose(found, known["new_predictions"], rtol=known["rtol"])


def test_a_file_gives_what_it_gave_when_it_was_written(opened):
    assert_as_recorded(*opened)


def test_a_file_can_be_saved_again_in_the_present_format(opened, tmp_path):
    fit, known = opened
    fit.save(tmp_path / "again.nc")
    assert_as_recorded(covey.load(tmp_path / "again.nc"), known)


def standard_normal(points):
    return -0.5 * (points**2).sum(axis=-1)


@pytest.mark.filterwarnings("ignore::covey.ConvergenceWarning")
def test_a_file_extends_under_the_model_that_it_was_fitted_with(opened):
    fit, known = opened
    functions = {} if "predictions" in known else {"log_density": standard_normal}
    reached = min(fit.summary()["ess"].min(), len(fit.draws))
    longer = fit.extend(ess=max(100, int(1.3 * reached)), **functions)
    assert len(longer.draws) > len(fit.draws)
    if not functions:
        np.testing.assert_array_equal(
            longer._specification.prior.mean, fit._specification.prior.mean
        )
        np.testing.assert_array_equal(
            longer._specification.prior.root, fit._specification.prior.root
        )
    # Imputed tables are each extended, and then pooled afresh.
    for pair in zip(fit._record.tables, longer._record.tables, strict=True):
        old, whole = (one.flat[:, : len(fit.coef())] for one in pair)
        np.testing.assert_allclose(whole[: len(old)], old, equal_nan=False)
        shift = np.median(whole[len(old) :], axis=0) - np.median(old, axis=0)
        assert (np.abs(shift) < old.std(axis=0)).all()


def test_every_model_has_a_file_of_every_format_that_could_hold_it():
    """The tests above open, predict from and extend each of them."""
    first_formats = {covey.CustomFit: 1, covey.GlmFit: 1, covey.KmrFit: 1, covey.MixtureFit: 2}
    first_formats[covey.MixedFit] = 6
    assert set(first_formats) == {getattr(covey, n) for n in covey.__all__ if n.endswith("Fit")}
    found = {kind: set() for kind in first_formats}
    for path in PATHS:
        kind, version = type(covey.load(path)), read_file(path)[0]
        found[kind].add(version)
        assert path.stem.endswith(f"_format_{version}")
        assert ("predictions" in known_of(path)) == hasattr(kind, "predict")
    assert found == {kind: set(range(first, FORMAT + 1)) for kind, first in first_formats.items()}


@pytest.mark.parametrize("version", range(4, FORMAT + 1))
@pytest.mark.parametrize("name", CHECKPOINTS)
@pytest.mark.filterwarnings("ignore::covey.ConvergenceWarning")
def test_a_half_finished_checkpoint_resumes_to_the_draws_of_its_unbroken_run(
    name, version, tmp_path
):
    path = SAVED / "checkpoints" / f"{name}_format_{version}.nc"
    known, executor = known_of(path), Stopping()
    draws = CHECKPOINTS[name](checkpoint=shutil.copy(path, tmp_path), executor=executor).draws
    assert known["stopped"] <= min(executor.starts) < known["stopped"] + 16
    assert len(draws) == known["draws"]
    np.testing.assert_allclose(draws.mean(), known["means"], rtol=1e-6)
    np.testing.assert_allclose(draws[-2:], known["last"], rtol=1e-6)


def test_an_old_fit_takes_the_bytes_that_it_was_fitted_to():
    path = SAVED / "quirks_format_3.nc"
    fit, known = covey.load(path), known_of(path)
    found = fit.predict(known["new"] | {"sex": [b"F", b"M"]})["mean"]
    np.testing.assert_allclose(found, known["new_predictions"])
    assert str(fit.predict().index[0]) == "2022-06-01 00:00:00-04:00"
