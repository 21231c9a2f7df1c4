"""The threads of one fit. Work is cut by its size alone, so their number changes no result."""

import collections
import contextlib
import ctypes
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from covey.errors import check_count
from covey.runtime import blas
from covey.runtime.progress import Progress

Piece = TypeVar("Piece")
Result = TypeVar("Result")

_CELLS_PER_BLOCK = 2**18
# Decomposing a matrix of this order takes a noticeable time, in one call that ignores Ctrl-C.
_LONG_ORDER = 1000


@dataclass(frozen=True)
class Runtime:
    """How a fit, and everything that is later asked of it, may use the machine and the screen."""

    threads: int | None = None
    progress: bool = True

    def __post_init__(self) -> None:
        if self.threads is not None:
            check_count("threads", self.threads)

    def unless(self, threads: int | None, progress: bool | None) -> "Runtime":
        threads = self.threads if threads is None else threads
        return Runtime(threads, self.progress if progress is None else progress)

    def working(self, verbose: bool = False) -> contextlib.AbstractContextManager["Workers"]:
        return working(self.threads, progress=self.progress, verbose=verbose)


class Workers:
    def __init__(self, threads: int = 1, progress: Progress | None = None) -> None:
        self.threads = threads
        self.progress = progress or Progress(shown=False, verbose=False)
        self._pool: futures.ThreadPoolExecutor | None = None

    def map(self, task: Callable[[Piece], Result], pieces: Sequence[Piece]) -> Iterator[Result]:
        """Results in order. Few tasks are queued at a time, so memory and Ctrl-C stay in hand."""
        if self.threads == 1 or len(pieces) == 1:
            for piece in pieces:
                yield task(piece)
                self.progress.refresh()
            return
        if self._pool is None:
            self._pool = futures.ThreadPoolExecutor(self.threads, initializer=_prepare_thread)
        queued: collections.deque[futures.Future[Result]] = collections.deque()
        for piece in pieces:
            queued.append(self._pool.submit(task, piece))
            if len(queued) > 2 * self.threads:
                yield queued.popleft().result()
                self.progress.refresh()
        while queued:
            yield queued.popleft().result()
            self.progress.refresh()

    def interruptibly(self, order: int, task: Callable[[], Result]) -> Result:
        """Run a task that decomposes matrices of this order, so that Ctrl-C need not wait for it.

        It then ends by itself, when it next reports its progress.
        """
        if order < _LONG_ORDER:
            return task()
        result = on_another_thread(task)
        # glibc would keep that thread's freed matrices, which other threads cannot reuse.
        with contextlib.suppress(AttributeError, TypeError):
            ctypes.CDLL(None).malloc_trim(0)
        return result

    def close(self) -> None:
        self.progress.stop()
        if self._pool is not None:
            self._pool.shutdown(wait=False, cancel_futures=True)


def on_another_thread(task: Callable[[], Result]) -> Result:
    """Ctrl-C reaches only the main thread, so it ends the wait and leaves the task unharmed."""
    pool = futures.ThreadPoolExecutor(1, initializer=_prepare_thread)
    try:
        future = pool.submit(task)
    finally:  # Ctrl-C can come while the thread starts, which would then wait for work for ever.
        pool.shutdown(wait=False)
    while not futures.wait([future], timeout=0.1).done:  # Windows interrupts no endless wait.
        pass
    return future.result()


def slices(length: int, size: int) -> list[slice]:
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]


def row_blocks(rows: int, columns: int) -> list[slice]:
    """Blocks of a matrix that fit in cache, yet are tall enough to repay a matrix product."""
    return slices(rows, max(_CELLS_PER_BLOCK // max(columns, 8), 1024))


@contextlib.contextmanager
def working(
    threads: int | None = None, *, progress: bool = False, verbose: bool = False
) -> Iterator[Workers]:
    """The setting of a fit: its threads, its progress bar, and one thread for each BLAS call."""
    count = _available_cores() if threads is None else check_count("threads", threads)
    # Once glibc has freed so large a block, it keeps smaller ones for reuse. Otherwise each
    # temporary array is paged in afresh, which can cost more than the arithmetic on it.
    np.empty(30 * 2**20, dtype=np.uint8)
    workers = Workers(count, Progress(shown=progress, verbose=verbose))
    with contextlib.closing(workers), blas.single_threaded(), np.errstate(all="ignore"):
        yield workers


def _prepare_thread() -> None:
    # Overflow at a far-flung proposal only gets it rejected; results are checked themselves.
    np.seterr(all="ignore")
    blas.limit_this_thread()


def _available_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
