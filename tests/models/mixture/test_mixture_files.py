"""A mixture's file and checkpoint, on a full disk and on another processor."""

import errno
import shutil

import numpy as np
import pandas as pd
import pytest
from saved_files import SAVED, in_another_process

import covey


def cohort():
    rng = np.random.default_rng(4)
    table = pd.DataFrame(rng.normal(size=(30, 6)), columns=[*"abcd", "z1", "z2"])
    return table.assign(y=2 * table.a - 3 * table.c + np.sin(table.z1) + rng.normal(0, 0.5, 30))


def mixture(data, **options):
    return covey.kmr_mixture("y ~ a + b + c + d", data, ["z1", "z2"], ess=100, seed=1, **options)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """A mixture, and a folder with its file and its checkpoint."""
    folder = tmp_path_factory.mktemp("mixture")
    fit = mixture(cohort(), checkpoint=folder / "run.nc")
    fit.save(folder / "fit.nc")
    return fit, folder


@pytest.fixture
def folder(finished, tmp_path):
    return shutil.copytree(finished[1], tmp_path / "copy")


NO_ROOM = """
import gc, resource, pandas as pd, covey
fit, table = covey.load("fit.nc"), pd.read_pickle("cohort.pickle")
for room in (0, 3000, 12_000):
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, 12_000))
    for write in (
        lambda: fit.save("fit.nc"),
        lambda: covey.kmr_mixture(
            fit.formula, table, ["z1", "z2"], ess=100, seed=1, checkpoint="run.nc"
        ),
    ):
        try:
            write()
        except OSError as error:
            print(error.errno)
        gc.collect()
"""


def test_a_full_disk_is_an_os_error_and_harms_no_file(folder):
    pytest.importorskip("resource", reason="a limit on a file's size stands in for a full disk")
    cohort().to_pickle(folder / "cohort.pickle")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    assert in_another_process(NO_ROOM, folder) == [str(errno.EFBIG)] * 6
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


@pytest.fixture
def another_processor(finished, monkeypatch):
    """Its singular vectors have other signs, which is as valid a decomposition."""
    svd = np.linalg.svd

    def other_svd(matrix, *arguments, **options):
        found = svd(matrix, *arguments, **options)
        if isinstance(found, tuple):
            found.U[..., :, : found.S.shape[-1] : 2] *= -1
            found.Vh[..., : found.S.shape[-1] : 2, :] *= -1
        return found

    monkeypatch.setattr(np.linalg, "svd", other_svd)


@pytest.fixture(scope="module")
def at_home(finished):
    return finished[0].predict(), finished[0].h, finished[0].loo().pointwise


@pytest.mark.filterwarnings("ignore::covey.LooWarning")
def test_a_mixture_loads_the_same_on_another_processor(at_home, folder, another_processor):
    moved = covey.load(folder / "fit.nc")
    for found, known in zip(
        (moved.predict(), moved.h, moved.loo().pointwise), at_home, strict=True
    ):
        np.testing.assert_allclose(found, known, rtol=1e-6, atol=1e-8, equal_nan=False)


def test_a_mixture_extends_the_same_on_another_processor(finished, folder, another_processor):
    fit = finished[0]
    longer, names = covey.load(folder / "fit.nc").extend(ess=1500), fit.coef().index
    assert len(longer.draws) > 1.5 * len(fit.draws)
    np.testing.assert_allclose(longer.draws[: len(fit.draws)], fit.draws, equal_nan=False)
    old, new = fit.draws[names].to_numpy(), longer.draws[names][len(fit.draws) :].to_numpy()
    assert (np.abs(new.mean(axis=0) - old.mean(axis=0)) < 0.4 * old.std(axis=0)).all()
    np.testing.assert_allclose(new.std(axis=0), old.std(axis=0), rtol=0.3)


def test_a_checkpoint_resumes_on_another_processor(finished, folder, another_processor):
    resumed = mixture(cohort(), checkpoint=folder / "run.nc")
    np.testing.assert_allclose(resumed.draws, finished[0].draws, equal_nan=False)


def test_a_checkpoint_of_one_table_is_not_taken_for_its_parts(folder):
    before, table = (folder / "run.nc").read_bytes(), cohort()
    with pytest.raises(ValueError, match="not a checkpoint of these data"):
        mixture([table[:15], table[15:].reset_index()], checkpoint=folder / "run.nc")
    assert (folder / "run.nc").read_bytes() == before


def test_a_checkpoint_of_an_earlier_format_is_refused_and_kept(tmp_path):
    """Its draws were in a basis that it did not hold."""
    path = shutil.copy(SAVED / "checkpoints" / "mixture_format_3.nc", tmp_path / "run.nc")
    before = path.read_bytes()
    with pytest.raises(ValueError, match="delete it to start afresh"):
        mixture(cohort(), checkpoint=path)
    assert path.read_bytes() == before
