"""The GLM likelihood on CPU threads."""

import numpy as np

from covey.backends.batched import BatchedLikelihood
from covey.compiled.coded import interleave
from covey.compiled.likelihood import TILE_ROWS, likelihood_loop
from covey.compiled.rows import PackedRows
from covey.compiled.simd import WIDTH, aligned_zeros, padded_order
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
        self.cost = float((design.row_cost + rows.likelihood.surcharge) * len(design))
        self._plans = dict[int, tuple[np.ndarray, list[tuple[slice, slice]]]]()

    def _evaluate(
        self, coefficients: np.ndarray, with_gradient: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        design, count = self._design, len(coefficients)
        if count not in self._plans:
            self._plans[count] = padded_order(count), self._pieces(-(-count // WIDTH))
        order, pieces = self._plans[count]
        loop = likelihood_loop(self._rows.likelihood, with_gradient, self._rows.weights is not None)
        packed = pack(coefficients, order, design)
        length = packed.shape[1] * with_gradient

        def task(piece: tuple[slice, slice]) -> tuple[np.ndarray, np.ndarray]:
            block, lanes = piece
            values = np.zeros((lanes.stop - lanes.start, WIDTH))
            room = aligned_zeros(1, TILE_ROWS * WIDTH + len(values) * length)[0]
            tile, gradients = room[: TILE_ROWS * WIDTH], room[TILE_ROWS * WIDTH :]
            gradients, response = gradients.reshape(len(values), length), self._rows.of_block(block)
            loop(design.arrays(block), response, packed[lanes], values, gradients, tile)
            return values, gradients

        parts = self._workers.map(task, pieces)
        if len(pieces) == 1:
            ((values, gradients),) = parts
        else:
            values, gradients = np.zeros((len(packed), WIDTH)), np.zeros((len(packed), length))
            for (_, lanes), part in zip(pieces, parts, strict=True):
                values[lanes] += part[0]
                gradients[lanes] += part[1]
        if with_gradient:
            gradients = gradients.reshape(len(packed), -1, WIDTH).transpose(0, 2, 1)
            gradients = design.from_loops(gradients.reshape(len(order), -1))
        return values.ravel()[:count] + self._rows.constant, gradients[:count]

    def _pieces(self, lane_count: int) -> list[tuple[slice, slice]]:
        design = self._design
        # Coded rows are cheap, so it takes more of them to repay reading many coefficients. A long
        # table can spare its threads some hand-overs.
        times = max(1 if design.is_dense else 1 + design.width // 256, min(len(design) // 2**17, 8))
        blocks = slices(len(design), times * _BLOCK_ROWS)
        shares = min(
            self._workers.threads, int(self.cost * lane_count * WIDTH / _LEAST_WORK_PER_TASK)
        )
        size = max(1, _COEFFICIENTS_PER_TASK // (WIDTH * max(design.width, 1)))
        if shares > 1 and len(blocks) < 4 * shares:
            size = min(size, -(-lane_count // shares))
        return [(block, lanes) for block in blocks for lanes in slices(lane_count, size)]


def pack(coefficients: np.ndarray, order: np.ndarray, design: DesignMatrix) -> np.ndarray:
    """The particles in `order`, as (blocks, WIDTH for each of the design's `loop_columns`)."""
    columns = design.loop_columns(coefficients.shape[1])
    packed = aligned_zeros(len(order) // WIDTH, len(columns) * WIDTH)
    interleave(np.require(coefficients, float, ["C", "W"]), order, columns, packed)
    return packed
