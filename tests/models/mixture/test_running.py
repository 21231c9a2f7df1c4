"""Chains give the same draws wherever they run."""

import os
import signal
import time
from concurrent.futures import Executor

import pytest
from small_cohort import fitted

from covey.models.mixture import running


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
