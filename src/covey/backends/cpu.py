"""The GLM likelihood on CPU threads."""

import numpy as np

from covey.backends.batched import BatchedLikelihood
from covey.compiled.likelihood import TILE_ROWS, likelihood_loop
from covey.compiled.rows import PackedRows
from covey.compiled.simd import WIDTH
from covey.linalg.design_matrix import DesignMatrix
from covey.runtime.workers import Workers, slices

# Fixed, so that sums are added in one order whatever the number of threads.
_BLOCK_ROWS = 128 * TILE_ROWS
# The coefficients and gradients of one task should stay in the second-level cache.
_COEFFICIENTS_PER_TASK = 2**14
# In multiplications: about ten times the cost of handing a task to a thread.
_LEAST_WORK_PER_TASK = 2e6


class CpuLikelihood(BatchedLikelihood):
    name = "cpu"

    def __init__(self, design: DesignMatrix, rows: PackedRows, workers: Workers) -> None:
        self._design, self._rows, self._workers = design, rows, workers
        self.cost = float(design.dense.size + 3 * design.codes.size + 12 * len(design))

    def _evaluate(
        self, coefficients: np.ndarray, with_gradient: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        design, rows = self._design, self._rows
        count, width = (coefficients := design.for_loops(coefficients)).shape
        loop = likelihood_loop(rows.likelihood, with_gradient, not design.is_dense)
        packed = _pack(coefficients)
        gradient_width = width * WIDTH if with_gradient else 0

        def task(piece: tuple[slice, slice]) -> tuple[np.ndarray, np.ndarray]:
            block, lanes = piece
            values = np.zeros((lanes.stop - lanes.start, WIDTH))
            gradients = _aligned_zeros(len(values), gradient_width)
            response = rows.shift[block], rows.first[block], rows.second[block]
            tile = _aligned_zeros(1, TILE_ROWS * WIDTH)[0]
            entries = design.dense[block], design.codes[block], design.values[block]
            loop(*entries, *response, packed[lanes], values, gradients, tile)
            return values, gradients

        pieces = self._pieces(len(packed))
        values, gradients = np.zeros((len(packed), WIDTH)), np.zeros((len(packed), gradient_width))
        for (_, lanes), part in zip(pieces, self._workers.map(task, pieces), strict=True):
            values[lanes] += part[0]
            gradients[lanes] += part[1]
        if with_gradient:
            gradients = gradients.reshape(-1, width, WIDTH).transpose(0, 2, 1).reshape(-1, width)
            gradients = design.from_loops(gradients)
        return values.ravel()[:count], gradients[:count]

    def _pieces(self, lane_count: int) -> list[tuple[slice, slice]]:
        blocks = slices(self._design.shape[0], _BLOCK_ROWS)
        shares = min(
            self._workers.threads, int(self.cost * lane_count * WIDTH / _LEAST_WORK_PER_TASK)
        )
        size = max(1, _COEFFICIENTS_PER_TASK // (WIDTH * max(self._design.width, 1)))
        if shares > 1 and len(blocks) < 4 * shares:
            size = min(size, -(-lane_count // shares))
        return [(block, lanes) for block in blocks for lanes in slices(lane_count, size)]


def _aligned_zeros(rows: int, columns: int) -> np.ndarray:
    """A vector that straddles two cache lines takes twice as long to load."""
    raw = np.zeros(rows * columns + 8)
    skip = -raw.__array_interface__["data"][0] // 8 % 8
    return raw[skip : skip + rows * columns].reshape(rows, columns)


def _pack(coefficients: np.ndarray) -> np.ndarray:
    """(particles, p) as (blocks, p * WIDTH), with the last particle repeated to fill a block."""
    count, width = coefficients.shape
    if count % WIDTH:
        coefficients = coefficients[np.minimum(np.arange(count + -count % WIDTH), count - 1)]
    packed = _aligned_zeros(len(coefficients) // WIDTH, width * WIDTH)
    packed.reshape(-1, width, WIDTH)[:] = coefficients.reshape(-1, WIDTH, width).transpose(0, 2, 1)
    return packed
