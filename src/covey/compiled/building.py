"""How loops are compiled: on first use, without the GIL, and once for each machine."""

import contextlib
import functools
import sys
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core import event
from numba.extending import register_jitable

inlined: Callable[[Any], Any] = register_jitable(forceinline=True, error_model="numpy")
called: Callable[[Any], Any] = register_jitable(error_model="numpy")


@functools.cache
def source_checksum() -> int:
    """For a loop to close over, since Numba's cache does not see edits to the code it calls."""
    files = sorted(Path(__file__).parent.glob("*.py"))
    return zlib.crc32(b"".join(path.read_bytes() for path in files))


def compile_loop(function: Callable[..., None]) -> Callable[..., None]:
    loop = numba.njit(nogil=True, error_model="numpy")(function)
    with contextlib.suppress(RuntimeError):  # Nowhere to write: compile in every process.
        loop.enable_caching()
    return loop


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
