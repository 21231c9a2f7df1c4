"""How a fit uses the machine: threads, progress, BLAS and Ctrl-C."""

import pickle
import threading
from concurrent import futures
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import threadpoolctl
from interrupts import PATIENCE, LongCall
from normal_target import normal
from simulated import patients

import covey
from covey.models.glm import sampler
from covey.runtime import progress, workers

ROWS = pd.DataFrame(np.random.default_rng(1).normal(size=(600, 2)), columns=["x", "y"])
METHODS = {
    "predict": lambda fit: fit.predict(),
    "posterior_predict": lambda fit: fit.posterior_predict(seed=1),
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


@pytest.mark.parametrize("repeats", [1, 3])
@pytest.mark.parametrize("method", ["predict", "posterior_predict", "loo"])
def test_the_number_of_threads_changes_no_result(method, repeats, pools):
    def found(threads):
        rows = pd.concat([ROWS] * repeats, ignore_index=True)
        fit = covey.glm_cmcmc("y ~ x", rows, seed=1, threads=threads, progress=False)
        pools.clear()
        result = METHODS[method](fit)
        assert max(pools, default=1) == threads
        return np.asarray(getattr(result, "pointwise", result))

    np.testing.assert_array_equal(found(1), found(2))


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


def test_ctrl_c_gives_the_users_own_blas_limit_back(ctrl_c, three_blas_threads):
    seen = []

    def density(points):
        seen.append(blas_limits())
        ctrl_c()
        return normal(points)

    with pytest.raises(KeyboardInterrupt):
        covey.cmcmc(density, [0.0])
    assert (seen, blas_limits()) == ([{1}], {3})


@pytest.mark.parametrize("step", ["under_default_prior", "plan"])
def test_ctrl_c_does_not_wait_for_a_wide_glm_and_its_work_stops(step, ctrl_c, monkeypatch):
    long_call, right, sampled = LongCall(ctrl_c), getattr(sampler, step), []
    monkeypatch.setattr(sampler, step, lambda *given: long_call() or right(*given))
    monkeypatch.setattr(sampler, "sample", lambda *given: sampled.append(given))
    rows = np.arange(2000)
    with long_call.not_waited_for():
        covey.glm_cmcmc("y ~ C(g)", {"y": rows % 7, "g": rows // 2}, "poisson")
    assert not sampled


@pytest.fixture(scope="module")
def data():
    return patients()


@pytest.mark.parametrize("move", ["thinning", "hmc"])
def test_a_seed_gives_the_same_draws_whatever_the_threads(move):
    rng = np.random.default_rng(2)
    data = {"y": rng.poisson(2, 20_000), "x": rng.normal(size=20_000)}

    def draws(**options):
        return covey.glm_cmcmc("y ~ x", data, "poisson", move=move, ess=500, **options).draws

    assert draws(seed=1, threads=1).equals(draws(seed=1, threads=3))
    assert not draws(seed=1).equals(draws(seed=2))


def test_an_unseeded_fit_can_be_repeated_from_its_seed(data):
    fit = covey.glm_cmcmc("y ~ x", data)
    assert fit.draws.equals(covey.glm_cmcmc("y ~ x", data, seed=fit.seed).draws)


def test_fits_on_several_threads_agree_and_give_blas_back(data):
    before = threadpoolctl.threadpool_info()
    with ThreadPoolExecutor(4) as pool:
        fits = list(
            pool.map(lambda _: covey.glm_cmcmc("ill ~ x", data, "binomial", seed=1), range(8))
        )
    assert all(fit.draws.equals(fits[0].draws) for fit in fits)
    assert threadpoolctl.threadpool_info() == before


def test_the_progress_bar_waits_and_can_be_turned_off(data, capsys, monkeypatch):
    def error_output(quiet_seconds, **options):
        monkeypatch.setattr(progress, "_QUIET_SECONDS", quiet_seconds)
        covey.glm_cmcmc("y ~ x", data, **options)
        return capsys.readouterr().err

    assert "Sampling" in error_output(0)
    assert error_output(0, progress=False) == error_output(1e9) == ""
