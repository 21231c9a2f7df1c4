"""How a fit uses the machine: threads, progress, BLAS, Ctrl-C and the cache of compiled loops."""

import _thread
import contextlib
import pickle
import signal
import struct
import threading
from concurrent import futures

import numba
import numpy as np
import pandas as pd
import pytest
import threadpoolctl
from numba.core import event

import covey
from covey.compiled.building import compile_loop
from covey.models.glm import entry
from covey.runtime import progress, workers

# Only so that a fault fails a test, where it would otherwise hang it.
PATIENCE = 60
ROWS = pd.DataFrame(np.random.default_rng(1).normal(size=(600, 2)), columns=["x", "y"])
METHODS = {
    "predict": lambda fit: fit.predict(),
    "loo": lambda fit: fit.loo(),
    "extend": lambda fit: fit.extend().predict(),
}


@pytest.fixture
def pools(monkeypatch):
    """The size of each pool that is started, on a machine with six cores and no patience."""
    sizes = []

    class Counted(futures.ThreadPoolExecutor):
        def __init__(self, size, **options):
            sizes.append(size)
            super().__init__(size, **options)

    monkeypatch.setattr(futures, "ThreadPoolExecutor", Counted)
    monkeypatch.setattr(workers, "_available_cores", lambda: 6)
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    return sizes


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("way", ["fitted", "pickled", "loaded"])
def test_threads_and_progress_hold_after_the_fit(way, method, pools, capsys, tmp_path):
    def used(**options):
        fit = covey.glm_cmcmc("y ~ x", ROWS, seed=1, **({} if way == "loaded" else options))
        if way == "pickled":
            fit = pickle.loads(pickle.dumps(fit))
        if way == "loaded":
            fit.save(tmp_path / "fit.nc")
            fit = covey.load(tmp_path / "fit.nc", **options)
        pools.clear()
        capsys.readouterr()
        METHODS[method](fit)
        return max(pools, default=1), "%|" in capsys.readouterr().err

    assert used() == (6, True)
    assert used(threads=1, progress=False) == (1, False)


def test_an_extension_may_have_settings_of_its_own(pools, capsys):
    fit = covey.glm_cmcmc("y ~ x", ROWS, seed=1, threads=1, progress=False)
    fit.extend(threads=3, progress=True).predict()
    assert max(pools) == 3
    assert "Predicting" in capsys.readouterr().err


@pytest.mark.filterwarnings("ignore::covey.ConvergenceWarning")
def test_the_other_models_stay_quiet_and_on_one_thread(pools, capsys):
    study, quiet = covey.datasets.mixture(20, 3), {"ess": 50, "seed": 1, "progress": False}
    mixture = covey.kmr_mixture("outcome ~ 1", study.data, ["z1", "z2"], threads=1, **quiet)
    mixture.overall_risk()
    for fit in (mixture, covey.kmr("case ~ 1", study.data, ["z1", "z2"], threads=1, **quiet)):
        fit.extend().predict()
    covey.cmcmc(normal, [0.0], **quiet).extend()
    assert max(pools) == 1
    assert "%|" not in capsys.readouterr().err


def normal(points):
    return -0.5 * (points**2).sum(axis=-1)


def blas_limits():
    libraries = threadpoolctl.ThreadpoolController().select(user_api="blas")
    return {library.num_threads for library in libraries.lib_controllers}


@pytest.fixture
def three_blas_threads():
    with threadpoolctl.threadpool_limits(3, "blas"):
        if blas_limits() != {3}:
            pytest.skip("needs a BLAS whose threads can be limited")
        yield


@pytest.mark.parametrize("ending", [(0, 1), (1, 0)], ids=["in turn", "nested"])
def test_blas_has_one_thread_until_the_last_fit_ends(ending):
    before, seen = blas_limits(), []
    entered, released = ([threading.Event() for _ in range(2)] for _ in range(2))

    def run(number):
        def density(points):
            if not entered[number].is_set():
                entered[number].set()
                released[number].wait(PATIENCE)
                seen.append(blas_limits())
            return normal(points)

        covey.cmcmc(density, [0.0], ess=100, seed=1)

    threads = [threading.Thread(target=run, args=[number]) for number in range(2)]
    for thread, inside in zip(threads, entered, strict=True):
        thread.start()
        inside.wait(PATIENCE)
    for number in ending:
        released[number].set()
        threads[number].join()
    assert seen == [{1}, {1}]
    assert blas_limits() == before


@pytest.fixture
def ctrl_c():
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield _thread.interrupt_main
    signal.signal(signal.SIGINT, earlier)


def test_ctrl_c_gives_the_users_own_blas_limit_back(ctrl_c, three_blas_threads):
    seen = []

    def density(points):
        seen.append(blas_limits())
        ctrl_c()
        return normal(points)

    with pytest.raises(KeyboardInterrupt):
        covey.cmcmc(density, [0.0])
    assert (seen, blas_limits()) == ([{1}], {3})


class LongCall:
    """Presses Ctrl-C, and goes on until it is told to end, as one call into LAPACK or LLVM does."""

    def __init__(self, ctrl_c):
        self.ctrl_c, self.may_end, self.has_ended = ctrl_c, threading.Event(), False

    def __call__(self):
        self.thread = threading.current_thread()
        try:
            self.ctrl_c()
            self.may_end.wait(PATIENCE)
        finally:
            self.has_ended = True

    @contextlib.contextmanager
    def not_waited_for(self):
        with pytest.raises(KeyboardInterrupt):
            yield
        has_ended = self.has_ended
        self.may_end.set()
        assert not has_ended
        self.thread.join(PATIENCE)
        assert not self.thread.is_alive()


def test_ctrl_c_does_not_wait_for_a_wide_glm_and_its_work_stops(ctrl_c, monkeypatch):
    long_call, settle, sampled = LongCall(ctrl_c), entry.settle, []
    monkeypatch.setattr(entry, "settle", lambda *given: long_call() or settle(*given))
    monkeypatch.setattr(entry, "sample", lambda *given: sampled.append(given))
    rows = np.arange(2000)
    with long_call.not_waited_for():
        covey.glm_cmcmc("y ~ C(g)", {"y": rows % 7, "g": rows // 2}, "poisson")
    assert not sampled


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


def test_ctrl_c_leaves_a_compilation_to_finish(cache, ctrl_c):
    long_call, loop = LongCall(ctrl_c), compile_loop(scaled)

    class Slow(event.RecordingListener):
        def on_start(self, started):
            if not long_call.has_ended:
                long_call()

    with event.install_listener("numba:compile", Slow()), long_call.not_waited_for():
        loop(np.ones(1))
    assert run_afresh(loop) == (1234.5678, False)
