"""Sums over the coded entries of a design's rows."""

import numpy as np

from covey.compiled.building import compile_loop
from covey.compiled.simd import WIDTH, load, load_one, store


@compile_loop
def add_coded_product(
    codes: np.ndarray, values: np.ndarray, coefficients: np.ndarray, out: np.ndarray
) -> None:
    for row in range(len(codes)):
        for entry in range(codes.shape[1]):
            column, value = np.uintp(codes[row, entry]), values[row, entry]
            if out.shape[1] == 1:  # A loop of one step would take longer to set up than to run.
                out[row, 0] += value * coefficients[column, 0]
            elif value:
                for draw in range(out.shape[1]):
                    out[row, draw] += value * coefficients[column, draw]


@compile_loop
def add_coded_sums(
    codes: np.ndarray, values: np.ndarray, slopes: np.ndarray, sums: np.ndarray
) -> None:
    for row in range(len(codes)):
        for entry in range(codes.shape[1]):
            sums[np.uintp(codes[row, entry])] += values[row, entry] * slopes[row]


@compile_loop
def add_gram(
    design: tuple[np.ndarray, ...],
    weights: np.ndarray,
    among: np.ndarray,
    across: np.ndarray,
    scratch: np.ndarray,
) -> None:
    """The weighted products `among` the coded columns, and `across` from them to the dense ones.

    `across` is padded to whole vectors. If one holds them, it ends with the dense columns' own.
    `among` is half the answer, which its transpose completes.
    """
    dense, codes, values = design
    size, padded, coded = dense.shape[1], across.shape[1], len(among)
    for row in range(len(codes)):
        weight = load_one(weights, row)
        for step in range(0, size, WIDTH):
            # A vector reads on into the next row, but must not leave the array.
            if row * size + step + WIDTH <= dense.size:
                own = load(dense, row * size + step) * weight
            else:
                for lane in range(min(WIDTH, size - step)):
                    scratch[lane] = dense[row, step + lane]
                own = load(scratch, 0) * weight
            for entry in range(codes.shape[1]):
                at = codes[row, entry] * padded + step
                store(across, at, load(across, at) + own * values[row, entry])
            for column in range(len(across) - coded):
                at = (coded + column) * padded
                store(across, at, load(across, at) + own * load_one(dense, row * size + column))
        for entry in range(codes.shape[1]):
            level, weighted = np.uintp(codes[row, entry]), weights[row] * values[row, entry]
            among[level, level] += 0.5 * weighted * values[row, entry]
            for other in range(entry):
                among[level, np.uintp(codes[row, other])] += weighted * values[row, other]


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


@compile_loop
def interleave(points: np.ndarray, order: np.ndarray, columns: np.ndarray, out: np.ndarray) -> None:
    """Each row of `out` gets a vector for each of `columns`, over the next WIDTH of `order`."""
    for block in range(len(out)):
        for lane in range(WIDTH):
            point = np.uintp(order[block * WIDTH + lane])
            for place in range(len(columns)):
                out[block, np.uintp(place * WIDTH + lane)] = points[point, np.uintp(columns[place])]
