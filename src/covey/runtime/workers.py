"""The threads of one fit. Work is cut by its size alone, so their number changes no result."""

import collections
import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np
import scipy.linalg  # noqa: F401  Loads SciPy's own BLAS, so that the controller finds it.
from threadpoolctl import ThreadpoolController

from covey.errors import check_count
from covey.runtime.progress import Progress

Piece = TypeVar("Piece")
Result = TypeVar("Result")

_CELLS_PER_BLOCK = 2**16


class Workers:
    def __init__(self, threads: int = 1, progress: Progress | None = None) -> None:
        self.threads = threads
        self.progress = progress or Progress(shown=False, verbose=False)
        self._pool: ThreadPoolExecutor | None = None

    def map(self, task: Callable[[Piece], Result], pieces: Sequence[Piece]) -> Iterator[Result]:
        """Results in order. Few tasks are queued at a time, so memory and Ctrl-C stay in hand."""
        if self.threads == 1 or len(pieces) == 1:
            for piece in pieces:
                yield task(piece)
                self.progress.refresh()
            return
        if self._pool is None:
            self._pool = ThreadPoolExecutor(self.threads, initializer=_ignore_float_errors)
        queued: collections.deque[Future[Result]] = collections.deque()
        for piece in pieces:
            queued.append(self._pool.submit(task, piece))
            if len(queued) > 2 * self.threads:
                yield queued.popleft().result()
                self.progress.refresh()
        while queued:
            yield queued.popleft().result()
            self.progress.refresh()

    def close(self) -> None:
        if self._pool is not None:
            self._pool.shutdown(cancel_futures=True)
        self.progress.close()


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
    workers = Workers(count, Progress(shown=progress, verbose=verbose))
    with contextlib.closing(workers), _single_threaded_blas, np.errstate(all="ignore"):
        yield workers


def _ignore_float_errors() -> None:
    """Overflow at a far-flung proposal only gets it rejected; results are checked themselves."""
    np.seterr(all="ignore")


def _available_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


class _SingleThreadedBlas:
    """The limit is the whole process's, so fits on several threads count themselves in and out."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._fits = 0
        self._limit: Any = None

    @functools.cached_property
    def _controller(self) -> ThreadpoolController:
        return ThreadpoolController()

    def __enter__(self) -> None:
        with self._lock:
            if self._fits == 0:
                self._limit = self._controller.limit(limits=1, user_api="blas")
            self._fits += 1

    def __exit__(self, *raised: object) -> None:
        with self._lock:
            self._fits -= 1
            if self._fits == 0:
                self._limit.restore_original_limits()


_single_threaded_blas = _SingleThreadedBlas()
