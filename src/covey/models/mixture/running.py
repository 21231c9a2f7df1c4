"""Runs each table's chains in short segments on an executor, with progress and checkpoints."""

import contextlib
import copy
import itertools
import threading
from collections.abc import Callable, Sequence
from concurrent import futures
from typing import Any

import numpy as np

from covey.models.mixture.chain import advance
from covey.models.mixture.chains import DONE, SAMPLING, Chains
from covey.models.mixture.checkpoint import Checkpoint
from covey.models.mixture.surrogates import iteration_cost
from covey.runtime.workers import Workers

# In multiplications: a few seconds. No result depends on where segments end.
_WORK_PER_SEGMENT = 6e10


def run_chains(
    runs: list[Chains], executor: Any, checkpoint: Checkpoint | None, workers: Workers
) -> None:
    stopping, running = threading.Event(), dict[int, list[Any]]()

    def check_stop() -> None:
        if stopping.is_set():
            raise futures.CancelledError

    with contextlib.ExitStack() as stack:
        hook = None if executor else check_stop
        executor = executor or stack.enter_context(futures.ThreadPoolExecutor(workers.threads))
        stack.callback(lambda: [future.cancel() for future in itertools.chain(*running.values())])
        stack.callback(stopping.set)
        if checkpoint:
            checkpoint.save(runs)
            stack.callback(checkpoint.save, runs)
        while unfinished := [number for number, run in enumerate(runs) if run.stage != DONE]:
            for number in unfinished:
                if number not in running:
                    running[number] = _submit(runs[number], executor, hook)
            _show_progress(runs, workers)
            waiting = [f for f in itertools.chain(*running.values()) if not f.done()]
            futures.wait(waiting, 0.2, futures.FIRST_COMPLETED)
            for number in [n for n, own in running.items() if all(f.done() for f in own)]:
                # Replaced whole, so that Ctrl-C cannot leave half a change to be saved.
                chains = copy.copy(runs[number])
                chains.add([future.result() for future in running.pop(number)], workers)
                runs[number] = chains
                if checkpoint:
                    checkpoint.save(runs, when_due=True)


def _submit(chains: Chains, executor: Any, check_stop: Callable[[], None] | None) -> list[Any]:
    model, tuning = chains.working_model, chains.tuning
    # A short first segment gives an early estimate of the time.
    work = _WORK_PER_SEGMENT * (1 if len(chains.draws) else 0.25)
    # A segment starts by making its sketch, which costs several iterations.
    least = 16 if tuning.move == "sketch" else 2
    length = work / iteration_cost(model, tuning)
    length = int(np.clip(length, least, chains.target - len(chains.draws)))
    return [executor.submit(advance, model, tuning, s, length, check_stop) for s in chains.states]


def _show_progress(runs: Sequence[Chains], workers: Workers) -> None:
    """Warm-up's share is of the whole run as first foreseen, so that its estimate is of that."""
    if any(run.stage >= 0 for run in runs):
        counts = np.array([run.states[0].count for run in runs])
        done = counts / (counts + [3 * run.ess / len(run.states) for run in runs])
        workers.progress.update("Warming up", float(done.mean()))
    else:
        shares = [len(run.draws) / run.target if run.stage == SAMPLING else 1 for run in runs]
        note = f"acceptance {runs[0].acceptance:.2f}"
        workers.progress.update("Sampling", float(np.mean(shares)), note)
