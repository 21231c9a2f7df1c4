"""What the benchmarks share: one core, CPU time, and ArviZ's ESS for everyone."""

import os
import platform
import statistics
import time

import numpy as np


def use_one_core():
    """Call before importing a library that starts threads."""
    for name in ("OMP", "OPENBLAS", "MKL", "NUMBA", "RAYON"):
        os.environ[f"{name}_NUM_THREADS"] = "1"
    os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false"
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    from threadpoolctl import threadpool_limits

    threadpool_limits(1)


def timed(call, clock=time.process_time):
    start = clock()
    result = call()
    return result, clock() - start


def median_seconds(call, repeats=5, clock=time.process_time):
    """After one call that is not counted."""
    call()
    return statistics.median(timed(call, clock)[1] for _ in range(repeats))


def least_ess(draws):
    """The least bulk ESS among the parameters of (chains, draws, parameters)."""
    from arviz_stats.base import array_stats

    return float(np.min(array_stats.ess(np.moveaxis(draws, -1, 0), method="bulk")))


def draws_of(fit):
    """A Covey fit's draws as (chains, draws, parameters)."""
    chains = fit.draws.iloc[:, 1].max()
    return (
        fit.draws.iloc[:, 2:].to_numpy().reshape(-1, chains, fit.draws.shape[1] - 2).swapaxes(0, 1)
    )


def machine():
    return f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}"


def rank_of(text):
    return None if text == "exact" else text if text == "auto" else int(text)
