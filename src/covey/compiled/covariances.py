"""Small covariance matrices from sds and partial correlations, and gradients back again.

A covariance is M M', where M is lower triangular. Row i of M has the length sd_i, and each of its
entries takes a share, the partial correlation, of the length that is left (Lewandowski, Kurowicka
and Joe 2009). Triangles are packed row by row. Each row of a `table` has a matrix's order, and
where its sds, its partial correlations and its entries start.
"""

import numpy as np

from covey.compiled.building import compile_loop, inlined


@inlined
def _packed(row: int, column: int) -> int:
    return max(row, column) * (max(row, column) + 1) // 2 + min(row, column)


@compile_loop
def fill_matrices(
    table: np.ndarray, sds: np.ndarray, shares: np.ndarray, rests: np.ndarray, out: np.ndarray
) -> None:
    """`out` has M, its inverse and the precision, by particle. `rests` are sqrt(1 - share^2)."""
    for at in range(len(sds)):
        for number in range(len(table)):
            order, sd, pair = table[number, 0], table[number, 1], table[number, 2]
            first = table[number, 3]
            for row in range(order):
                left, start = sds[at, sd + row], first + _packed(row, 0)
                for column in range(row):
                    out[0, at, start + column] = left * shares[at, pair]
                    left *= rests[at, pair]
                    pair += 1
                out[0, at, start + row], out[1, at, start + row] = left, 1 / left
                for column in range(row):
                    total = 0.0
                    for k in range(column, row):
                        total += out[0, at, start + k] * out[1, at, first + _packed(k, column)]
                    out[1, at, start + column] = -total / left
            for row in range(order):
                for column in range(row + 1):
                    total = 0.0
                    for k in range(row, order):
                        start = first + _packed(k, 0)
                        total += out[1, at, start + row] * out[1, at, start + column]
                    out[2, at, first + _packed(row, column)] = total


@compile_loop
def pull_back_precisions(
    table: np.ndarray,
    parameters: tuple[np.ndarray, ...],
    matrices: np.ndarray,
    slopes: np.ndarray,
    out: np.ndarray,
) -> None:
    """Slopes in the precisions' entries, as slopes in the log sds and then the shares' atanhs."""
    sds, shares, rests = parameters
    product = np.empty(slopes.shape[1])
    for at in range(len(sds)):
        for number in range(len(table)):
            order, sd, pairs = table[number, 0], table[number, 1], table[number, 2]
            first = table[number, 3]
            for row in range(order):
                # With symmetric slopes S in the precision P, those in M are -2 P S inverse(M)'.
                for column in range(row + 1):
                    product[column] = 0.0
                    for k in range(order):
                        slope = slopes[at, first + _packed(k, column)] * (2 if k == column else 1)
                        product[column] -= matrices[2, at, first + _packed(row, k)] * slope
                later, pair = 0.0, pairs + _packed(row, 0) - row
                for column in range(row, -1, -1):
                    slope = 0.0
                    for k in range(column + 1):
                        slope += product[k] * matrices[1, at, first + _packed(column, k)]
                    if column < row:
                        left = sds[at, sd + row] * rests[at, pair + column] ** 2
                        for k in range(column):
                            left *= rests[at, pair + k]
                        own = slope * left - shares[at, pair + column] * later
                        out[at, sds.shape[1] + pair + column] = own
                    later += slope * matrices[0, at, first + _packed(row, column)]
                out[at, sd + row] = later
