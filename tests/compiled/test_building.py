"""The cache of compiled loops, and Ctrl-C while one compiles."""

import os
import struct
import subprocess
import sys

import numba
import numpy as np
import pytest
from interrupts import LongCall
from numba.core import event

from covey.compiled.building import compile_loop


def scaled(values):
    values[0] *= 1234.5678


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    return tmp_path


def run_afresh(loop=None):
    """As a new process would: the loop's result, and whether it had to be compiled."""
    values = np.ones(1)
    with event.install_recorder("numba:compile") as compilations:
        (loop or compile_loop(scaled))(values)
    return values[0], bool(compilations.buffer)


@pytest.mark.parametrize(
    ("suffix", "harm"),
    [
        ("nbc", lambda whole: whole.replace(struct.pack("d", 1234.5678), struct.pack("d", 8765.4))),
        ("nbc", lambda whole: whole[: len(whole) // 2]),
        ("nbi", lambda whole: whole[:-20]),
        ("nbi", lambda whole: bytes(len(whole))),
    ],
    ids=["another constant", "half the code", "a short index", "a blank index"],
)
def test_a_damaged_cache_is_made_again(cache, suffix, harm):
    assert run_afresh() == (1234.5678, True)
    (path,) = cache.rglob(f"*.{suffix}")
    whole = path.read_bytes()
    if harm(whole) == whole:
        pytest.skip("this processor's code holds the constant in pieces")
    path.write_bytes(harm(whole))
    assert run_afresh() == (1234.5678, True)
    assert run_afresh() == (1234.5678, False)


def test_a_loop_runs_with_no_room_for_its_cache(cache, monkeypatch):
    def no_room(*arguments):
        raise OSError("Disk quota exceeded")

    monkeypatch.setattr(numba.core.caching.IndexDataCacheFile, "_open_for_write", no_room)
    assert run_afresh() == run_afresh() == (1234.5678, True)


FITS = """
import covey, numpy as np, pandas as pd
rng = np.random.default_rng(0)
data = pd.DataFrame({"x": rng.normal(size=300), "g": rng.choice(list("abcdefghij"), 300)})
data["y"] = rng.poisson(1, 300)
for move in ["hmc", "thinning"]:
    fit = covey.glm_cmcmc("y ~ x + g", data, "poisson", move=move, ess=200, seed=1)
fit.predict(), fit.loo()
"""


def test_a_second_process_compiles_nothing(tmp_path):
    def says_it_compiles():
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
        command = [sys.executable, "-c", FITS]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
        return "is compiling" in done.stderr

    assert says_it_compiles()
    assert not says_it_compiles()


def test_ctrl_c_leaves_a_compilation_to_finish(cache, ctrl_c):
    long_call, loop = LongCall(ctrl_c), compile_loop(scaled)

    class Slow(event.RecordingListener):
        def on_start(self, started):
            if not long_call.has_ended:
                long_call()

    with event.install_listener("numba:compile", Slow()), long_call.not_waited_for():
        loop(np.ones(1))
    assert run_afresh(loop) == (1234.5678, False)
