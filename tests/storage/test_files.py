"""Saving and loading when the disk is full or the file is damaged."""

import pickle
import sys

import h5netcdf
import pytest
import xarray
from saved_files import SMALL, in_another_process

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
        lambda header: header.update(state=[]),
        lambda header: header["specification"].update(transforms={"code": ["print(1)"]}),
        lambda header: header["specification"]["columns"]["columns"]["x"].update(
            dtype="S900000000"
        ),
    ],
    ids=["no names", "no draws", "model", "state", "transforms", "dtype"],
)
def test_a_header_that_makes_no_sense_is_refused(saved, edit):
    path = saved[1]
    _, header, arrays = read_file(path)
    edit(header)
    write_file(path, header, arrays)
    with pytest.raises(ValueError, match=r"fit\.nc (is not a whole|needs a newer)"):
        covey.load(path)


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
