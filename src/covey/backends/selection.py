"""What a back end provides, and the choice of one."""

from typing import Protocol

import numpy as np

from covey.errors import check_choice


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
