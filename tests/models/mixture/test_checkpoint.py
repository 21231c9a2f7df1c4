"""A run that was stopped resumes to the same draws."""

import subprocess
import sys
import time
from concurrent.futures import Executor, Future

import pytest
from small_cohort import DATA, fitted

from covey.models.mixture.chains import SAMPLING
from covey.storage.netcdf import read_file


def test_a_killed_run_resumes_to_the_same_draws(unbroken, tmp_path):
    path = tmp_path / "run.nc"
    code = f"""
import covey, time
from covey.models.mixture import checkpoint, running
checkpoint._SECONDS_BETWEEN_SAVES, running._WORK_PER_SEGMENT = 0, 1e8
cohort = covey.datasets.mixture(60, 3, seed=2)
covey.kmr_mixture("outcome ~ age", cohort.data, cohort.exposures, seed=1, checkpoint={str(path)!r})
"""

    def is_sampling():
        _, header, arrays = read_file(path)
        return (
            header["tables"][0]["stage"] == SAMPLING
            and len(arrays[header["tables"][0]["draws"]]) > 20
        )

    with subprocess.Popen([sys.executable, "-c", code], stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not (path.exists() and is_sampling()):
            time.sleep(0.02)
        process.kill()
    assert is_sampling()
    assert fitted(checkpoint=path).draws.equals(unbroken.draws)


class Interrupted(Executor):
    """Runs some segments, and then acts as Ctrl-C would."""

    def __init__(self, segments):
        self.segments = segments

    def submit(self, task, *arguments):
        if not self.segments:
            raise KeyboardInterrupt
        self.segments, future = self.segments - 1, Future()
        future.set_result(task(*arguments))
        return future


def test_an_interrupted_run_resumes_where_it_was(unbroken, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        fitted(checkpoint=tmp_path / "run.nc", executor=Interrupted(9))
    assert read_file(tmp_path / "run.nc")[1]["tables"][0]["stage"] == 2
    assert fitted(checkpoint=tmp_path / "run.nc").draws.equals(unbroken.draws)


@pytest.mark.parametrize(
    "change",
    [{"seed": 2}, {"varsel": False}, {"prior_var": 4}, {"data": DATA[1:]}, "saved fit", "text"],
)
def test_another_runs_file_is_refused_and_untouched(unbroken, tmp_path, change):
    path = tmp_path / "run.nc"
    with pytest.raises(KeyboardInterrupt):
        fitted(checkpoint=path, executor=Interrupted(0))
    if change == "saved fit":
        unbroken.save(path)
    elif change == "text":
        path.write_text("notes")
    before = path.read_bytes()
    with pytest.raises(ValueError, match=r"not a checkpoint of these data|not a Covey file"):
        fitted(checkpoint=path, **(change if isinstance(change, dict) else {}))
    assert path.read_bytes() == before
