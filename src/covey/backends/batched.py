"""What every back end shares: one evaluation that gives values, and gradients if asked."""

import abc

import numpy as np


class BatchedLikelihood(abc.ABC):
    def values(self, coefficients: np.ndarray) -> np.ndarray:
        return _without_overflow(self._evaluate(coefficients, with_gradient=False)[0])

    def values_and_gradients(self, coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values, gradients = self._evaluate(coefficients, with_gradient=True)
        return _without_overflow(values), gradients

    @abc.abstractmethod
    def _evaluate(
        self, coefficients: np.ndarray, with_gradient: bool
    ) -> tuple[np.ndarray, np.ndarray]: ...


def _without_overflow(values: np.ndarray) -> np.ndarray:
    """Nothing else can make a log likelihood infinitely high."""
    values[values == np.inf] = -np.inf
    return values
