"""What a back end provides, and the choice of one."""

from typing import Any, Protocol

import numpy as np

from covey.backends.cpu import CpuLikelihood
from covey.backends.rows import Rows
from covey.backends.wide import LEAST_WIDTH, WideLikelihood
from covey.errors import check_choice
from covey.runtime.workers import Workers


class Likelihood(Protocol):
    """The log likelihood at a scale parameter of 1, up to a constant, for many particles at once.

    Coefficients are (particles, p). `cost` is about the multiplications that one particle takes.
    """

    name: str
    cost: float

    def values(self, coefficients: np.ndarray) -> np.ndarray: ...

    def values_and_gradients(self, coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray]: ...


def check_backend(backend: str) -> None:
    if check_choice("backend", backend, ("auto", "cpu", "cuda")) == "cuda":
        raise ValueError("This release of Covey has no CUDA back end. Use backend='cpu'.")


def choose_likelihood(design: Any, rows: Rows, backend: str, workers: Workers) -> Likelihood:
    workers.progress.say(f"Back end: cpu, with up to {workers.threads} threads.")
    is_wide = isinstance(design, np.ndarray) and design.shape[1] >= LEAST_WIDTH
    return (WideLikelihood if is_wide else CpuLikelihood)(design, rows, workers)
