"""The GLM likelihood on a CUDA device, through CuPy."""

from pathlib import Path
from typing import Any

import numpy as np

from covey.backends.batched import BatchedLikelihood
from covey.compiled.rows import PackedRows
from covey.linalg.design_matrix import DesignMatrix
from covey.runtime.workers import slices

# A thread's coefficients and gradient fit in its 255 registers up to this width.
MOST_FUSED_WIDTH = 52
_BLOCK_THREADS = 128
_PARTICLES_PER_LAUNCH = 1024
# Enough chunks of rows to fill a large device with 128 particles.
_MOST_CHUNKS = 2048
_LEAST_CHUNK_ROWS = 32
_PREDICTORS_PER_PRODUCT = _CELLS_PER_UPLOAD = 2**25
_WORKSPACE_BYTES = 8 * _MOST_CHUNKS * _PARTICLES_PER_LAUNCH * (MOST_FUSED_WIDTH + 1)


class NoGpuError(ValueError):
    """The GPU cannot take a job. The message says why."""


def usable_cupy() -> Any:
    try:
        import cupy
    except ImportError as error:
        raise NoGpuError(
            "CuPy is not installed; install covey[cuda12] or covey[cuda13] to match your driver"
        ) from error
    try:
        devices = cupy.cuda.runtime.getDeviceCount()
    except RuntimeError as error:
        raise NoGpuError(f"CuPy finds no NVIDIA driver or GPU ({error})") from error
    if not devices:
        raise NoGpuError("CuPy finds no NVIDIA GPU")
    return cupy


def is_fused(rows: PackedRows, width: int) -> bool:
    """Registers cannot be indexed by the data."""
    return width <= MOST_FUSED_WIDTH and not rows.likelihood.is_indexed


def source_for(rows: PackedRows, width: int) -> str:
    """The kernels, with the family's own source in its place."""
    row = rows.likelihood
    extras = "".join(f", extras[{number}]" for number in range(row.extras))
    definitions = (
        f"#define ROW(eta, first, second, extras) {row.name}(eta, first, second{extras})\n"
        f"#define EXTRAS {row.extras}\n#define ALL_EXTRAS {rows.extras}\n"
        f"#define WIDTH {width if is_fused(rows, width) else 1}\n"
    )
    here = Path(__file__)
    files = (
        here.with_name("glm.cu"),
        here.with_name("gamma_functions.cu"),
        row.file.with_suffix(".cu"),
    )
    kernels, *family = (file.read_text("utf-8") for file in files)
    return definitions + kernels.replace("// FAMILY", "\n".join(family))


class CudaLikelihood(BatchedLikelihood):
    name = "cuda"

    def __init__(self, design: DesignMatrix, rows: PackedRows) -> None:
        self._cupy = cupy = usable_cupy()
        needed = 8 * len(design) * (design.width + 4) + _WORKSPACE_BYTES
        free = cupy.cuda.runtime.memGetInfo()[0] + cupy.get_default_memory_pool().free_bytes()
        if needed > free:
            raise NoGpuError(
                f"the data need {needed / 1e9:.1f} GB, and the GPU has {free / 1e9:.1f} GB free"
            )
        self._design, self._constant = cupy.empty(design.shape), rows.constant
        for block in slices(len(design), max(1, _CELLS_PER_UPLOAD // design.width)):
            self._design[block] = cupy.asarray(design[block].toarray())
        weights = np.ones(len(design)) if rows.weights is None else rows.weights
        self._response = cupy.asarray(np.column_stack([*rows.of_block(slice(None))[:3], weights]))
        self._module = cupy.RawModule(code=source_for(rows, design.width))
        self._is_fused = is_fused(rows, design.width)
        self.cost = float(len(design) * (design.width + 12))

    def _evaluate(
        self, coefficients: np.ndarray, with_gradient: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        cupy, (count, width) = self._cupy, coefficients.shape
        values, gradients = np.empty(count), np.empty((count, width))
        run = self._fused if self._is_fused else self._by_products
        for part in slices(count, _PARTICLES_PER_LAUNCH):
            found, slopes = run(
                cupy.asarray(np.ascontiguousarray(coefficients[part].T)), with_gradient
            )
            values[part] = cupy.asnumpy(found)
            if with_gradient:
                gradients[part] = cupy.asnumpy(slopes).T
        return values + self._constant, gradients

    def _fused(self, coefficients: Any, with_gradient: bool) -> tuple[Any, Any]:
        grid, sizes = _launch_shape(len(self._design), coefficients.shape[1])
        values = self._cupy.empty((grid[0], coefficients.shape[1]))
        gradients = self._cupy.empty((grid[0], *coefficients.shape) if with_gradient else (1, 1))
        kernel = self._module.get_function("fused_gradients" if with_gradient else "fused_values")
        arguments = self._design, self._response, coefficients, values, gradients, *sizes
        kernel(grid, (_BLOCK_THREADS,), arguments)
        return values.sum(axis=0), gradients.sum(axis=0) if with_gradient else None

    def _by_products(self, coefficients: Any, with_gradient: bool) -> tuple[Any, Any]:
        particles, kernel = coefficients.shape[1], self._module.get_function("from_predictors")
        values, gradients = self._cupy.zeros(particles), self._cupy.zeros(coefficients.shape)
        width = self._design.shape[1]
        # With no extras, a row that is never read stands in, so that no array is empty.
        extras = coefficients[min(width, len(coefficients) - 1) :]
        # Each chunk of rows has slopes of its own for every extra.
        size = _PREDICTORS_PER_PRODUCT // particles // (1 + len(extras) // _LEAST_CHUNK_ROWS)
        for block in slices(len(self._design), size):
            eta = self._cupy.ascontiguousarray(self._design[block] @ coefficients[:width])
            grid, sizes = _launch_shape(len(eta), particles)
            partial = self._cupy.empty((grid[0], particles))
            slopes = self._cupy.empty((grid[0], len(extras), particles))
            kernel(
                grid,
                (_BLOCK_THREADS,),
                (eta, self._response[block], extras, partial, slopes, *sizes),
            )
            values += partial.sum(axis=0)
            if with_gradient:
                gradients[:width] += self._design[block].T @ eta
                gradients[width:] += slopes.sum(axis=0)[: len(coefficients) - width]
        return values, gradients


def _launch_shape(rows: int, particles: int) -> tuple[tuple[int, int], list[np.int64]]:
    """The grid of (chunks, blocks of particles), and the sizes that the kernels take."""
    chunk_rows = max(-(-rows // _MOST_CHUNKS), _LEAST_CHUNK_ROWS)
    grid = -(-rows // chunk_rows), -(-particles // _BLOCK_THREADS)
    return grid, [np.int64(size) for size in (rows, chunk_rows, particles)]
