"""log(1 + exp(x)) and its derivative for whole arrays, several times quicker than NumPy."""

import numpy as np

from covey.compiled import maths
from covey.compiled.building import compile_loop
from covey.compiled.simd import WIDTH, if_less, load, negative_size, store


@compile_loop
def _fill_logistic(values: np.ndarray, softplus: np.ndarray, rates: np.ndarray) -> None:
    for step in range(0, len(values), WIDTH):
        start = min(step, len(values) - WIDTH)
        x = load(values, start)
        odds = maths.exp_of_negative(negative_size(x))
        store(softplus, start, if_less(x, 0.0, 0.0, x) + maths.log1p(odds))
        store(rates, start, if_less(x, 0.0, odds, 1.0) / (1.0 + odds))


def softplus_and_logistic(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    flat = values.ravel() if values.size >= WIDTH else np.resize(values, WIDTH)
    softplus, rates = np.empty((2, len(flat)))
    _fill_logistic(flat, softplus, rates)
    return softplus[: values.size].reshape(values.shape), rates[: values.size].reshape(values.shape)
