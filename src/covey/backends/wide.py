"""The GLM likelihood on CPU threads for wide, dense designs, where BLAS beats the fused loop."""

import numpy as np

from covey.backends.batched import BatchedLikelihood
from covey.compiled.predictors import predictor_loop
from covey.compiled.rows import PackedRows
from covey.compiled.simd import padded_order
from covey.runtime.workers import Workers, slices

LEAST_WIDTH = 64
_PARTICLES_PER_TASK = 128
_ROWS_PER_TASK = 480


class WideLikelihood(BatchedLikelihood):
    name = "cpu"

    def __init__(self, design: np.ndarray, rows: PackedRows, workers: Workers) -> None:
        self._design, self._rows, self._workers = design, rows, workers
        self.cost = float(design.size + (12 + rows.likelihood.surcharge) * len(design))

    def _evaluate(
        self, coefficients: np.ndarray, with_gradient: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        count, rows = len(coefficients), self._rows
        loop = predictor_loop(rows.likelihood, rows.weights is not None)
        padded = coefficients[padded_order(count)]

        def task(piece: tuple[slice, slice]) -> tuple[np.ndarray, np.ndarray | None]:
            block, particles = piece
            own, extras = np.split(padded[particles].T, [self._design.shape[1]])
            eta, extras = self._design[block] @ own, extras.copy()
            values, extra_slopes = np.zeros(eta.shape[1]), np.zeros(extras.shape)
            loop(eta, rows.of_block(block), extras, values, extra_slopes)
            if not with_gradient:
                return values, None
            return values, np.hstack([eta.T @ self._design[block], extra_slopes.T])

        groups = slices(len(padded), _PARTICLES_PER_TASK)
        blocks = slices(len(self._design), _ROWS_PER_TASK)
        pieces = [(block, group) for group in groups for block in blocks]
        values, gradients = np.zeros(len(padded)), np.zeros(padded.shape)
        for (_, group), part in zip(pieces, self._workers.map(task, pieces), strict=True):
            values[group] += part[0]
            if part[1] is not None:
                gradients[group] += part[1]
        return values[:count] + rows.constant, gradients[:count]
