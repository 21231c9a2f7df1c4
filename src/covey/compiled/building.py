"""How loops are compiled: on first use, without the GIL, and once for each machine."""

import contextlib
import functools
import pickle
import sys
import threading
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core import event, serialize
from numba.extending import register_jitable

from covey.runtime.workers import on_another_thread

Loop = Callable[..., None]

inlined: Callable[[Any], Any] = register_jitable(forceinline=True, error_model="numpy")
# Put into its caller before typing, so branches on the caller's constants are never compiled.
pasted: Callable[[Any], Any] = numba.njit(inline="always")
called: Callable[[Any], Any] = register_jitable(error_model="numpy")


@functools.cache
def _source_checksum(*folders: Path) -> int:
    """Numba's cache does not see edits to the code that a loop calls."""
    files = [path for at in (Path(__file__).parent, *folders) for path in sorted(at.glob("*.py"))]
    return zlib.crc32(b"".join(path.read_bytes() for path in files))


def compile_loop(function: Loop, *folders: Path) -> Loop:
    """`folders` hold any code that it calls from outside this one.

    It may close over no inner function: that pickles anew in each process, and misses the cache.
    """
    loops, lock, is_ready = list[Any](), threading.Lock(), False

    def first_call(*arguments: Any) -> None:
        nonlocal is_ready
        with lock:
            if not loops:
                loops.append(
                    _cached(numba.njit(nogil=True, error_model="numpy")(function), folders)
                )
        loops[0](*arguments)
        is_ready = True

    @functools.wraps(function)
    def call(*arguments: Any) -> None:
        if is_ready:
            loops[0](*arguments)
        else:  # Ctrl-C while Numba sets itself up would leave it broken for every later fit.
            on_another_thread(functools.partial(first_call, *arguments))

    return call


def _cached(loop: Any, folders: tuple[Path, ...]) -> Any:
    with contextlib.suppress(RuntimeError):  # Nowhere to write: compile in every process.
        loop.enable_caching()
        loop._cache._cache_file = _CheckedFiles(loop._cache._cache_file, _source_checksum(*folders))
    return loop


class _CheckedFiles:
    """Numba's cache files, which it would trust even if damaged, and fail on if it had no room."""

    def __init__(self, files: Any, source: int) -> None:
        self._files, self._source = files, source

    def load(self, key: Any) -> Any:
        try:
            entry = self._files.load(key)
            if entry is not None and entry[0] == zlib.crc32(entry[1]):
                own_key, data = pickle.loads(entry[1])
                return data if own_key == (key, self._source) else None
        except Exception:  # A damaged pickle can raise anything.
            with contextlib.suppress(OSError):
                self._files.flush()
        return None

    def save(self, key: Any, data: Any) -> None:
        contents = serialize.dumps(((key, self._source), data))
        with contextlib.suppress(OSError):
            self._files.save(key, (zlib.crc32(contents), contents))


class _Announcer(event.Listener):
    """Says why a fit is slow to start, the first time a loop is missing from the cache."""

    announced = False

    def on_start(self, started: Any) -> None:
        module = started.data["dispatcher"].py_func.__module__ or ""
        if module.startswith("covey.") and not self.announced:
            self.announced = True
            print("Covey is compiling this model's loops; later fits reuse them.", file=sys.stderr)

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _Announcer())
