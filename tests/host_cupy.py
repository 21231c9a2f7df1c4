"""As much of CuPy as Covey uses, on the host. Kernels are the real source, built by a C++ compiler.

Its arrays refuse to mix with NumPy's, as CuPy's do, and it counts what is copied between them.
"""

import ctypes
import functools
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy

uploads, downloads, free_bytes = [], [], 2**40

_SHIM = """
#include <cmath>
#define __device__
#define __global__
static struct { long long x, y; } blockIdx, blockDim, threadIdx;
static double erfcx(double x) {
    if (x < 100) return expl((long double)x * x) * erfcl(x);
    double step = 1 / (2 * x * x);
    return (1 - step * (1 - 3 * step * (1 - 5 * step))) / (x * sqrt(M_PI));
}
typedef long long Word;
extern "C" void launch(void (*kernel)(...), Word chunks, Word blocks, Word threads, Word* a) {
    blockDim.x = threads;
    for (blockIdx.x = 0; blockIdx.x < chunks; blockIdx.x++)
        for (blockIdx.y = 0; blockIdx.y < blocks; blockIdx.y++)
            for (threadIdx.x = 0; threadIdx.x < threads; threadIdx.x++)
                ((void (*)(Word, Word, Word, Word, Word, Word, Word, Word, Word, Word))kernel)(
                    a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8], a[9]);
}
"""


def _unwrapped(value):
    if isinstance(value, list | tuple):
        return type(value)(map(_unwrapped, value))
    if type(value) is numpy.ndarray and value.ndim:
        raise TypeError("A host array met a device array.")
    return value.view(numpy.ndarray) if isinstance(value, DeviceArray) else value


def _applied(function, arguments, options):
    result = function(*_unwrapped(arguments), **{k: _unwrapped(v) for k, v in options.items()})
    return result.view(DeviceArray) if isinstance(result, numpy.ndarray) else result


class DeviceArray(numpy.ndarray):
    def __array_ufunc__(self, ufunc, method, *arguments, **options):
        assert method in ("__call__", "reduce"), f"CuPy has no {ufunc.__name__}.{method}"
        return _applied(getattr(ufunc, method), arguments, options)

    def __array_function__(self, function, types, arguments, options):
        return _applied(function, arguments, options)

    def __setitem__(self, key, value):
        self.view(numpy.ndarray)[_unwrapped(key)] = _unwrapped(value)


def asarray(values, dtype=None):
    if isinstance(values, DeviceArray):
        return values
    uploads.append(numpy.shape(values))
    return numpy.array(values, dtype).view(DeviceArray)


def asnumpy(values):
    downloads.append(values.shape)
    return values.view(numpy.ndarray).copy()


def empty(shape, dtype=float):
    return numpy.full(shape, numpy.nan).astype(dtype).view(DeviceArray)


def zeros(shape):
    return numpy.zeros(shape).view(DeviceArray)


def eye(size):
    return numpy.eye(size).view(DeviceArray)


def arange(size):
    return numpy.arange(size).view(DeviceArray)


def ascontiguousarray(values):
    return values.copy(order="C")


@functools.cache
def _built(code):
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "kernels.so")
        command = ["c++", "-O1", "-shared", "-fPIC", "-w", "-x", "c++", "-", "-o", library]
        subprocess.run(command, input=_SHIM + code, text=True, check=True)
        return ctypes.CDLL(str(library))


class RawModule:
    def __init__(self, code):
        self.library = _built(code)

    def get_function(self, name):
        def word(argument):
            if isinstance(argument, numpy.int64):
                return argument
            assert isinstance(argument, DeviceArray) and argument.dtype == float
            assert argument.flags.c_contiguous
            return argument.ctypes.data

        def launch(grid, block, arguments):
            assert grid[1] <= 65535 and block[0] <= 1024
            words = (ctypes.c_longlong * 10)(*map(word, arguments))
            self.library.launch(
                getattr(self.library, name), *map(ctypes.c_longlong, (*grid, *block)), words
            )

        return launch


cuda = SimpleNamespace(
    runtime=SimpleNamespace(getDeviceCount=lambda: 1, memGetInfo=lambda: (free_bytes, 2**40))
)


def get_default_memory_pool():
    return SimpleNamespace(free_bytes=lambda: 0)
