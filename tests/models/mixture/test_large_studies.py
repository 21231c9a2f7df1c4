"""Low rank, imputed tables, executors and checkpoints."""

import os
import signal
import subprocess
import sys
import time
import tracemalloc
from concurrent.futures import Executor, Future
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import covey
from covey.models.mixture import chains, running, tuning
from covey.models.mixture.chains import SAMPLING
from covey.storage.netcdf import read_file

COHORT = covey.datasets.mixture(60, 3, seed=2)
DATA, EXPOSURES = COHORT.data, COHORT.exposures


def fitted(data=DATA, **options):
    return covey.kmr_mixture("outcome ~ age", data, EXPOSURES, **({"seed": 1} | options))


@pytest.fixture(scope="module")
def unbroken():
    return fitted()


def test_an_automatic_rank_matches_the_dense_fit_and_says_so(unbroken):
    fit = fitted(rank="auto")
    assert f"an approximation on {fit.rank} knots" in str(fit)
    assert "error is over" not in str(fit)
    ours, theirs = fit.pips(), unbroken.pips()
    assert ((ours.pip - theirs.pip).abs() <= 4 * np.hypot(ours.mcse, theirs.mcse) + 0.005).all()
    ours, theirs = (one.overall_risk([0.1, 0.9]) for one in (fit, unbroken))
    assert ((ours["mean"] - theirs["mean"]).abs() < 0.2 * theirs["sd"]).all()
    far = DATA[:2].assign(z1=[8, 60])
    np.testing.assert_allclose(fit.predict(far)["sd"], unbroken.predict(far)["sd"], rtol=0.25)
    assert "error is over" in str(fitted(rank=3))


@pytest.mark.parametrize("rank", [None, 40, "auto"])
def test_a_wavy_effect_is_found_at_any_rank(rank):
    z, noise = np.random.default_rng(1).normal(size=(2, 250))
    fit = covey.kmr_mixture("y ~ 1", {"y": np.sin(7 * z) + noise, "z": z}, ["z"], rank=rank, seed=1)
    assert fit.draws["r[z]"].quantile(0.05) > 2


def test_a_rank_that_proves_too_low_after_warm_up_is_raised(monkeypatch):
    right, stages = tuning.retuned, []

    def too_few_at_first(model, now, draws, *rest):
        stages.append(len(draws))
        found = right(model, now, draws, *rest)
        return found if len(draws) > 40 else replace(found, model_knots=found.model_knots[:3])

    monkeypatch.setattr(chains, "retuned", too_few_at_first)
    fit = fitted(rank="auto")
    assert max(stages) > 40
    assert fit.rank > 3
    assert "error is over" not in str(fit)


@pytest.mark.filterwarnings("ignore::covey.ConvergenceWarning")
def test_low_rank_never_forms_a_square_matrix(monkeypatch):
    monkeypatch.setattr("covey.models.mixture.chains.DRAWS_PER_ESS", 1)
    data = covey.datasets.mixture(6000, 3).data
    tracemalloc.start()
    fit = fitted(data, rank=12, chains=2, ess=10, threads=1)
    shapes = fit.overall_risk().shape, fit.predict().shape, fit.posterior_predict(draws=5).shape
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert shapes == ((11, 5), (6000, 4), (5, 6000))
    assert peak < 0.3 * 8 * 6000**2


def test_a_cohort_is_sampled_through_a_sketch_and_recovers_the_truth():
    cohort = covey.datasets.mixture(8000, 4, seed=3)
    fit = covey.kmr_mixture(
        "outcome ~ age + male", cohort.data, cohort.exposures, rank="auto", ess=100, seed=1
    )
    assert (fit.move, fit.pips().pip.round().tolist()) == ("sketch", [1, 1, 1, 0])
    assert fit.acceptance_rate > 0.7
    people = cohort.data[cohort.exposures][:200]
    found = fit.contrast(people[1:], people.iloc[0])
    assert (np.abs(found["mean"] - (cohort.h[1:200] - cohort.h[0])) < 4 * found["sd"]).mean() > 0.98


def imputed(count=3):
    rng, gaps = np.random.default_rng(1), DATA.index < 20
    return [
        DATA.assign(
            age=DATA.age.mask(gaps, rng.integers(20, 80, 60)),
            z1=DATA.z1.mask(gaps, rng.normal(size=60)),
            g=np.where(DATA.index == 0, "ab"[number == 0], np.where(DATA.male, "b", "c")),
        )
        for number in range(count)
    ]


def test_a_glm_pools_its_imputations_equally():
    tables, options = imputed(), {"prior_var": 100, "seed": 1}
    pooled = covey.glm_cmcmc("case ~ age + z1", tables, "binomial", **options)
    singles = [covey.glm_cmcmc("case ~ age + z1", table, "binomial", **options) for table in tables]
    means, sds = (np.array([single.summary()[key] for single in singles]) for key in ("mean", "sd"))
    assert (np.abs(pooled.coef() - means.mean(axis=0)) < 0.06 * sds[0]).all()
    within = (sds**2).mean(axis=0)
    np.testing.assert_allclose(pooled.draws.var()[2:], within + means.var(axis=0), rtol=0.08)
    np.testing.assert_allclose(
        pooled.summary()["sd"] ** 2, within + 4 / 3 * means.var(axis=0, ddof=1), rtol=0.08
    )
    np.testing.assert_allclose(
        pooled.predict()["mean"], np.mean([s.predict()["mean"] for s in singles], axis=0), atol=0.01
    )
    assert "Converged within each imputation" in str(pooled)


@pytest.mark.filterwarnings("ignore::covey.LooWarning")
@pytest.mark.parametrize("model", ["glm", "kmr", "mixture"])
def test_imputations_share_one_coding_and_survive_saving(model, tmp_path):
    tables = imputed(2)
    fit = {
        "glm": lambda: covey.glm_cmcmc("outcome ~ scale(age) + g", tables, seed=1),
        "kmr": lambda: covey.kmr("case ~ scale(age) + g", tables, ["z1", "z2"], seed=1),
        "mixture": lambda: covey.kmr_mixture(
            "outcome ~ scale(age) + g", tables, ["z1", "z2"], seed=1
        ),
    }[model]()
    assert (fit.n_imputations, fit.n_rows, list(fit.coef().index)[2:]) == (
        2,
        60,
        ["g[T.b]", "g[T.c]"],
    )
    fit.save(tmp_path / "fit.nc")
    loaded = covey.load(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(loaded.predict(tables[0][:3]), fit.predict(tables[0][:3]))
    assert loaded.predict().index.equals(DATA.index)
    assert len(loaded.loo().pointwise) == 60
    assert len(loaded.extend().draws) > len(fit.draws)
    if model == "mixture":
        assert len(fit.response_curves(points=5)) == 10
        assert np.array_equal(*(part._record.arrays["exposure_units"] for part in fit._parts))


def test_imputed_tables_must_have_the_same_rows():
    with pytest.raises(ValueError, match="lengths are 60, 59"):
        covey.glm_cmcmc("outcome ~ age", [DATA, DATA[1:]])
    with pytest.raises(ValueError, match="another order"):
        covey.glm_cmcmc("outcome ~ age", [DATA, DATA[::-1]])
    with pytest.warns(covey.MissingDataWarning, match="Dropped 1 of 60"):
        fit = covey.glm_cmcmc("outcome ~ age", [DATA, DATA.assign(age=DATA.age.shift())])
    assert fit.predict().index.equals(DATA.index[1:])


def test_threads_and_segments_change_no_draw(unbroken, monkeypatch):
    monkeypatch.setattr(running, "_WORK_PER_SEGMENT", 1e8)
    assert fitted(threads=1).draws.equals(unbroken.draws)


@pytest.mark.filterwarnings("ignore")  # Dask's own, about its sockets and the killed worker.
@pytest.mark.parametrize("kill", [False, True])
def test_a_dask_cluster_gives_the_same_draws_even_if_a_worker_dies(unbroken, kill):
    from distributed import Client, LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
    ):
        executor, victim, sent = client.get_executor(), min(client.run(os.getpid).values()), []

        class Watched(Executor):
            def submit(self, *task):
                sent.append(executor.submit(*task))
                if kill and len(sent) == 12:
                    time.sleep(0.02)
                    os.kill(victim, signal.SIGKILL)
                return sent[-1]

        assert fitted(executor=Watched()).draws.equals(unbroken.draws)
        assert len(sent) > 12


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
        return header["jobs"][0]["stage"] == SAMPLING and len(arrays["job0_path"]) > 20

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
    assert read_file(tmp_path / "run.nc")[1]["jobs"][0]["stage"] == 2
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
