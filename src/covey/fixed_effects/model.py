"""A GLM with its priors settled: everything that defines the posterior."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from covey.compiled.rows import PackedRows
from covey.families.base import Outcome
from covey.fixed_effects.scale import Scale
from covey.formula.design import Design
from covey.linalg.design_matrix import DesignMatrix
from covey.linalg.qr import QR, qr_of
from covey.priors.coefficients import NormalPrior
from covey.priors.scale import ScalePrior
from covey.runtime.workers import Workers

# Outside these sizes the squares of a column, or of its coefficient, leave the range of float64.
_COLUMN_SIZES = (1e-100, 1e100)


@dataclass(frozen=True)
class Glm:
    """`qr` weighs rows by their trials, and projects `on_link_scale` of the response."""

    matrix: DesignMatrix
    outcome: Outcome
    qr: QR
    prior: NormalPrior
    scale_priors: Sequence[ScalePrior]

    @property
    def dimension(self) -> int:
        return self.matrix.width + len(self.scale_priors)

    @functools.cached_property
    def scale(self) -> Scale | None:
        family = self.outcome.family
        if not (family.dispersion and self.scale_priors):
            return None
        return Scale(family.parameters[0], family.dispersion, len(self.matrix), *self.scale_priors)

    @property
    def first_extras(self) -> np.ndarray:
        """Where the search for the mode starts them: at the middle of their priors."""
        pairs = zip(self.outcome.family.parameters, self.scale_priors, strict=False)
        logs = [
            own.power * np.log(prior.scale(np.array(prior.axis_centre))) for own, prior in pairs
        ]
        return np.array(logs[: self.rows.likelihood.extras])

    @functools.cached_property
    def rows(self) -> PackedRows:
        return self.outcome.family.rows(self.outcome)

    def with_prior(self, prior: NormalPrior) -> "Glm":
        other = replace(self, prior=prior)
        vars(other).update(rows=self.rows)
        return other


def qr_for(design: Design, outcome: Outcome, workers: Workers) -> QR:
    qr = qr_of(design.matrix, design.has_intercept, on_link_scale(outcome), outcome.trials, workers)
    sizes = np.abs(qr.factor).max(axis=0, initial=0)
    for at in np.flatnonzero(~((sizes > _COLUMN_SIZES[0]) & (sizes < _COLUMN_SIZES[1]))):
        size = np.abs(design.matrix.column(int(at))).max()
        if size and not _COLUMN_SIZES[0] < size < _COLUMN_SIZES[1]:
            raise ValueError(f"{design.names[at]} has values of size {size:.3g}. Rescale it.")
    return qr


def on_link_scale(outcome: Outcome) -> np.ndarray | None:
    """The response through the link, less the offset, where that is defined."""
    if outcome.family.is_discrete:
        return None
    linked = outcome.family.link_function.predictor(outcome.y)
    if not (outcome.family.is_linear or np.isfinite(linked).all()):
        return None
    return linked if outcome.offset is None else linked - outcome.offset
