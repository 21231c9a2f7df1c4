"""The distributions of one number, in standard form. Each function also takes their shapes."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

Function = Callable[..., np.ndarray]


class Shape(NamedTuple):
    """`log_density`, up to a constant, and its `slope` hold between the `bounds`.

    `above` is the mass above a value, and `with_above` its inverse: both stay accurate far up.
    """

    log_density: Function
    slope: Function
    above: Function
    with_above: Function
    bounds: tuple[float, float] = (-np.inf, np.inf)


SHAPES = {
    "normal": Shape(
        lambda x: -0.5 * x**2, np.negative, lambda x: special.ndtr(-x), lambda p: -special.ndtri(p)
    ),
    "t": Shape(
        lambda x, df: -(df + 1) / 2 * np.log1p(x**2 / df),
        lambda x, df: -(df + 1) * x / (df + x**2),
        lambda x, df: special.stdtr(df, -x),
        lambda p, df: -special.stdtrit(df, p),
    ),
    "laplace": Shape(
        lambda x: -np.abs(x),
        lambda x: -np.sign(x),
        lambda x: np.where(x > 0, np.exp(-np.abs(x)) / 2, 1 - np.exp(-np.abs(x)) / 2),
        lambda p: np.where(p < 0.5, -np.log(2 * p), np.log(2 - 2 * p)),
    ),
    "positive": Shape(
        lambda x, shape: special.xlogy(shape - 1, x) - x,
        lambda x, shape: (shape - 1) / x - 1 if shape != 1 else -np.ones_like(x),
        lambda x, shape: special.gammaincc(shape, x),
        lambda p, shape: special.gammainccinv(shape, p),
        (0.0, np.inf),
    ),
    "uniform": Shape(np.zeros_like, np.zeros_like, lambda x: 1 - x, lambda p: 1 - p, (0.0, 1.0)),
}
