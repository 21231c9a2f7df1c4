"""Saving and loading when the disk is full, the file is damaged, or the processor is another."""

import errno
import pickle
import shutil
import subprocess
import sys

import h5netcdf
import numpy as np
import pandas as pd
import pytest
import xarray
from storage.test_old_formats import SAVED
from storage.test_saving import SMALL

import covey
from covey.storage.netcdf import read_file, write_file


@pytest.fixture
def saved(tmp_path):
    fit = covey.glm_cmcmc("y ~ x", {"y": [1, 3, 2, 5], "x": [0, 1, 2, 3]}, seed=1)
    fit.save(tmp_path / "fit.nc")
    return fit, tmp_path / "fit.nc"


def test_a_failed_save_leaves_the_earlier_file_alone(saved, monkeypatch):
    fit, path = saved
    before = path.read_bytes()

    def full_disk(*arguments, **options):
        raise OSError("No space left")

    monkeypatch.setattr(h5netcdf.File, "create_variable", full_disk)
    with pytest.raises(OSError, match="No space"):
        fit.save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("harm", ["cut", "flipped", "empty", "pickle", "foreign", "newer"])
def test_a_file_that_cannot_be_read_says_why(saved, harm):
    fit, path = saved
    whole, message = bytearray(path.read_bytes()), "not a Covey file"
    if harm == "flipped":
        whole[len(whole) // 2] ^= 1
        message = "damaged"
    path.write_bytes(
        {"cut": whole[:-999], "empty": b"", "pickle": pickle.dumps(fit)}.get(harm, whole)
    )
    if harm == "foreign":
        xarray.Dataset({"a": ("b", [1])}).to_netcdf(path, engine="h5netcdf")
    if harm == "newer":
        with h5netcdf.File(path, "r+") as file:
            file.attrs["covey_format"], message = 99, "format 99, from a newer Covey"
    with pytest.raises(ValueError, match=message):
        covey.load(path)


def in_another_process(code, folder):
    """HDF5 can crash or never return, which would end the whole run of tests."""
    done = subprocess.run(
        [sys.executable, "-Bc", code], cwd=folder, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


DAMAGE = """
import pathlib, numpy as np, covey
whole, fit = np.fromfile("fit.nc", np.uint8), covey.load("fit.nc")
heap, rng = whole.tobytes().index(b"GCOL"), np.random.default_rng(1)
for at in [*range(heap + 8, heap + 40, 8), *rng.integers(len(whole), size=20)]:
    flipped, wiped = whole.copy(), whole.copy()
    flipped[at] ^= 1 << rng.integers(8)
    wiped[at : at + 100] = 0
    for contents in (flipped, wiped, whole[:at]):
        contents.tofile("harmed.nc")
        try:
            other = covey.load("harmed.nc")
        except ValueError as error:
            print("refused" if "harmed.nc" in str(error) else "unexplained")
        else:
            same = other.draws.equals(fit.draws) and other.predict().equals(fit.predict())
            print("right" if same else "wrong")
"""


def test_a_damaged_file_is_refused_or_gives_the_right_fit(tmp_path):
    covey.glm_cmcmc("y ~ ns(x, 2)", SMALL, ess=100, seed=1).save(tmp_path / "fit.nc")
    outcomes = in_another_process(DAMAGE, tmp_path)
    assert len(outcomes) == 72
    assert set(outcomes) <= {"refused", "right"}


@pytest.mark.parametrize(
    "edit",
    [
        lambda header: header.pop("names"),
        lambda header: header.update(draws="elsewhere"),
        lambda header: header.update(model="forest"),
        lambda header: header.update(options=[]),
        lambda header: header.update(transforms={"code": ["print(1)"]}),
        lambda header: header["data"]["columns"]["x"].update(dtype="S900000000"),
    ],
    ids=["no names", "no draws", "model", "options", "transforms", "dtype"],
)
def test_a_header_that_makes_no_sense_is_refused(saved, edit):
    path = saved[1]
    _, header, arrays = read_file(path)
    edit(header)
    write_file(path, header, arrays)
    with pytest.raises(ValueError, match=r"fit\.nc (is not a whole|needs a newer)"):
        covey.load(path)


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


def test_a_save_clears_away_only_what_a_killed_save_to_its_path_left(saved, monkeypatch):
    fit, path = saved
    with monkeypatch.context() as killed:
        killed.setattr(type(path), "replace", lambda *_: sys.exit())
        killed.setattr(type(path), "unlink", lambda *_, **__: None)
        for name in ("fit.nc", "other.nc"):
            with pytest.raises(SystemExit):
                fit.save(path.with_name(name))
    assert len(list(path.parent.iterdir())) == 3
    fit.save(path)
    assert len(list(path.parent.iterdir())) == 2
    fit.save(path.with_name("other.nc"))
    assert sorted(found.name for found in path.parent.iterdir()) == ["fit.nc", "other.nc"]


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
