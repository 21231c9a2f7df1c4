"""A GLM with its priors settled: everything that defines the posterior."""

import functools
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from covey.backends.rows import Rows, rows_of
from covey.families.outcome import Outcome
from covey.fixed_effects.scale import Scale
from covey.formula.design import Design
from covey.linalg.qr import QR, qr_of
from covey.priors.coefficients import NormalPrior
from covey.runtime.workers import Workers, row_blocks

# Outside these sizes the squares of a column, or of its coefficient, leave the range of float64.
_COLUMN_SIZES = (1e-100, 1e100)


@dataclass(frozen=True)
class Glm:
    """`qr` weighs rows by their trials, and projects `on_link_scale` of the response."""

    matrix: np.ndarray
    outcome: Outcome
    qr: QR
    prior: NormalPrior
    scale: Scale | None

    @property
    def dimension(self) -> int:
        return self.matrix.shape[1] + (self.scale is not None)

    @functools.cached_property
    def rows(self) -> Rows:
        return rows_of(self.outcome)

    @functools.cached_property
    def compact(self) -> np.ndarray | sparse.csr_array:
        """The design, without its zeros if factors with many levels have filled it with them."""
        rows, width = self.matrix.shape
        sample = self.matrix[:: 1 + rows // 500]
        if width < 24 or np.count_nonzero(sample) > 0.2 * sample.size:
            return self.matrix
        parts = [sparse.csr_array(self.matrix[block]) for block in row_blocks(rows, width)]
        return sparse.vstack(parts, format="csr")

    def with_prior(self, prior: NormalPrior) -> "Glm":
        other = replace(self, prior=prior)
        vars(other).update(rows=self.rows, compact=self.compact)
        return other


def qr_for(design: Design, outcome: Outcome, workers: Workers) -> QR:
    qr = qr_of(design.matrix, design.has_intercept, on_link_scale(outcome), outcome.trials, workers)
    sizes = np.abs(qr.factor).max(axis=0, initial=0)
    for at in np.flatnonzero(~((sizes > _COLUMN_SIZES[0]) & (sizes < _COLUMN_SIZES[1]))):
        size = np.abs(design.matrix[:, at]).max()
        if size and not _COLUMN_SIZES[0] < size < _COLUMN_SIZES[1]:
            raise ValueError(f"{design.names[at]} has values of size {size:.3g}. Rescale it.")
    return qr


def on_link_scale(outcome: Outcome) -> np.ndarray | None:
    """The response through the link, less the offset, where that is defined."""
    y, family = outcome.y, outcome.family
    if family.link == "identity":
        return y if outcome.offset is None else y - outcome.offset
    if family.counts_events:
        return None
    linked = np.log(y) if family.link == "log" else 1 / y
    return linked - outcome.shift if np.isfinite(linked).all() else None
