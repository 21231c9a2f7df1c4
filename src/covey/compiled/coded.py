"""Sums over the coded entries of a design's rows."""

import numpy as np

from covey.compiled.building import compile_loop


@compile_loop
def add_coded_gram(
    dense: np.ndarray,
    codes: np.ndarray,
    values: np.ndarray,
    weights: np.ndarray,
    among: np.ndarray,
    across: np.ndarray,
) -> None:
    """The weighted products `among` the coded columns, and `across` to the dense ones."""
    for row in range(len(codes)):
        for entry in range(codes.shape[1]):
            column, weighted = np.uintp(codes[row, entry]), weights[row] * values[row, entry]
            for other in range(codes.shape[1]):
                among[column, np.uintp(codes[row, other])] += weighted * values[row, other]
            for other in range(dense.shape[1]):
                across[column, other] += weighted * dense[row, other]


@compile_loop
def add_coded_squares(
    codes: np.ndarray, values: np.ndarray, products: np.ndarray, squares: np.ndarray
) -> None:
    """Each row's quadratic form in `products`, rounded up by what its terms may have cancelled."""
    for row in range(len(codes)):
        for entry in range(codes.shape[1]):
            for other in range(codes.shape[1]):
                term = products[np.uintp(codes[row, entry]), np.uintp(codes[row, other])]
                term *= values[row, entry] * values[row, other]
                squares[row] += term + 1e-14 * abs(term)
