"""Each row's normalised log likelihood at each draw, from its family's compiled row."""

from dataclasses import replace

import numpy as np

from covey.compiled.rows import PackedRows
from covey.compiled.summaries import pointwise_loop
from covey.families.base import Outcome

# The constant that a compiled row leaves out is found at the likeliest of this many draws.
_TRIED = 16


def log_likelihoods(outcome: Outcome, eta: np.ndarray, *extras: np.ndarray) -> np.ndarray:
    """As `Family.log_density`, but several times quicker."""
    family, eta = outcome.family, np.ascontiguousarray(eta.T)
    packed = replace(outcome, offset=None).packed()
    draws = np.zeros((2 + packed.extras, len(eta.T)))
    draws[0] = 1
    if packed.extras:
        draws[2:] = family.arguments(np.hstack(extras)).T
    if family.dispersion:
        scale = extras[0][:, 0] ** (1 / family.parameters[0].power)
        draws[:2] = scale**-2.0, family.dispersion.normaliser(scale)

    def of(rows: PackedRows, eta: np.ndarray) -> np.ndarray:
        out = np.empty(eta.shape)
        pointwise_loop(rows.likelihood)(eta, rows.of_block(slice(None)), draws, out)
        return out

    values = of(packed, eta)
    if packed.normaliser is not None:
        values += of(packed.normaliser, eta[: len(packed.normaliser.shift)])[packed.normaliser_rows]
    best = np.arange(len(eta)), np.fmax(values[:, :_TRIED], -np.inf).argmax(axis=1)
    if extras:
        tried = (own[:_TRIED] for own in extras)
        whole = family.log_density(outcome, eta[:, :_TRIED].T, *tried).T[best]
    else:
        whole = family.log_density(outcome, eta[best])
    values += (whole - values[best])[:, None]
    return values.T
