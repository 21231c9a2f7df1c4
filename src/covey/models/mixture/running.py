"""Runs jobs' chains in short segments on an executor, with progress and checkpoints."""

import contextlib
import copy
import hashlib
import itertools
import json
import os
import threading
import time
from collections.abc import Callable, Sequence
from concurrent import futures
from pathlib import Path
from typing import Any

import numpy as np

from covey.models.mixture.chain import advance
from covey.models.mixture.job import DONE, SAMPLING, Job
from covey.models.mixture.problem import Problem
from covey.models.mixture.surrogates import iteration_cost
from covey.results.storage import read_file, write_file
from covey.runtime.workers import Workers

# In multiplications: a few seconds. No result depends on where segments end.
_WORK_PER_SEGMENT = 6e10
_SECONDS_BETWEEN_SAVES = 10.0


class Checkpoint:
    """A file that holds every job as it stood after its last segment."""

    def __init__(
        self, path: str | os.PathLike[str], problems: Sequence[Problem], settings: dict[str, Any]
    ) -> None:
        self._path, self._problems, self._saved = Path(path).expanduser(), problems, -np.inf
        digest = hashlib.sha256(json.dumps(settings, sort_keys=True).encode())
        for problem in problems:
            for values in (
                problem.points,
                problem.design,
                problem.shift,
                problem.y,
                problem.trials,
                problem.starts,
            ):
                digest.update(np.ascontiguousarray(values).data)
        self._identity = digest.hexdigest()

    def load(self) -> list[Job] | None:
        if not self._path.exists():
            return None
        header, arrays = read_file(self._path)
        if header.get("checkpoint") != self._identity:
            raise ValueError(
                f"{self._path} is not a checkpoint of these data and settings, so it was left as "
                "it is. Give another path, or delete it to start afresh."
            )
        jobs = []
        for number, (problem, fields) in enumerate(
            zip(self._problems, header["jobs"], strict=True)
        ):
            own = {name.removeprefix(f"job{number}_"): values for name, values in arrays.items()}
            jobs.append(Job.unpacked(problem, fields, own, own["path"]))
        return jobs

    def save(self, jobs: Sequence[Job], when_due: bool = False) -> None:
        if when_due and time.monotonic() - self._saved < _SECONDS_BETWEEN_SAVES:
            return
        headers, arrays = [], dict[str, np.ndarray]()
        for number, job in enumerate(jobs):
            header, own = job.packed()
            headers.append(header)
            arrays |= {
                f"job{number}_{name}": values for name, values in (own | {"path": job.path}).items()
            }
        write_file(self._path, {"checkpoint": self._identity, "jobs": headers}, arrays)
        self._saved = time.monotonic()


def run_jobs(
    jobs: list[Job], executor: Any, checkpoint: Checkpoint | None, workers: Workers
) -> None:
    stopping, running = threading.Event(), dict[int, list[Any]]()

    def pulse() -> None:
        if stopping.is_set():
            raise futures.CancelledError

    with contextlib.ExitStack() as stack:
        hook = None if executor else pulse
        executor = executor or stack.enter_context(futures.ThreadPoolExecutor(workers.threads))
        stack.callback(lambda: [future.cancel() for future in itertools.chain(*running.values())])
        stack.callback(stopping.set)
        if checkpoint:
            checkpoint.save(jobs)
            stack.callback(checkpoint.save, jobs)
        while unfinished := [number for number, job in enumerate(jobs) if job.stage != DONE]:
            for number in unfinished:
                if number not in running:
                    running[number] = _submit(jobs[number], executor, hook)
            _show_progress(jobs, workers)
            waiting = [f for f in itertools.chain(*running.values()) if not f.done()]
            futures.wait(waiting, 0.2, futures.FIRST_COMPLETED)
            for number in [n for n, chains in running.items() if all(f.done() for f in chains)]:
                # Replaced whole, so that Ctrl-C cannot leave half a change to be saved.
                job = copy.copy(jobs[number])
                job.add([future.result() for future in running.pop(number)], workers)
                jobs[number] = job
                if checkpoint:
                    checkpoint.save(jobs, when_due=True)


def _submit(job: Job, executor: Any, pulse: Callable[[], None] | None) -> list[Any]:
    work = _WORK_PER_SEGMENT * (
        1 if len(job.path) else 0.25
    )  # A first estimate of time comes soon.
    # A segment starts by making its sketch, which costs several iterations.
    least = 16 if job.tuning.move == "sketch" else 2
    length = work / iteration_cost(job.problem, job.tuning)
    length = int(np.clip(length, least, job.target - len(job.path)))
    return [executor.submit(advance, job.problem, job.tuning, s, length, pulse) for s in job.states]


def _show_progress(jobs: Sequence[Job], workers: Workers) -> None:
    """Warm-up's share is of the whole run as first foreseen, so that its estimate is of that."""
    if any(job.stage >= 0 for job in jobs):
        done = [
            job.states[0].count / (job.states[0].count + 3 * job.ess / len(job.states))
            for job in jobs
        ]
        workers.progress.update("Warming up", float(np.mean(done)))
    else:
        done = [len(job.path) / job.target if job.stage == SAMPLING else 1 for job in jobs]
        workers.progress.update(
            "Sampling", float(np.mean(done)), f"acceptance {jobs[0].acceptance:.2f}"
        )
