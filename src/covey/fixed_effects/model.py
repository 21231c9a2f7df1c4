"""A GLM with its priors settled: everything that defines the posterior."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from covey.compiled.rows import PackedRows
from covey.families.base import Outcome
from covey.fixed_effects.collapsing import Collapsed
from covey.fixed_effects.cuts import CutPrior, Cuts
from covey.fixed_effects.extras import Extras
from covey.fixed_effects.scale import Scale
from covey.linalg.design_matrix import DesignMatrix
from covey.priors.coefficients import NormalPrior
from covey.priors.scale import ScalePrior


@dataclass(frozen=True)
class Glm(Collapsed):
    prior: NormalPrior
    scale_priors: Sequence[ScalePrior]
    cut_prior: CutPrior | None = None

    @classmethod
    def of(
        cls,
        data: Collapsed,
        prior: NormalPrior,
        scale_priors: Sequence[ScalePrior],
        cut_prior: CutPrior | None = None,
    ) -> "Glm":
        rows = data.matrix, data.outcome, data.original, data.sizes, data.qr
        return cls(*rows, prior, scale_priors, cut_prior)

    @property
    def count(self) -> float:
        """Of the rows that the merged ones stand for."""
        return self.outcome.total()

    @property
    def dimension(self) -> int:
        return self.matrix.width + len(self.extras.start if self.extras else self.scale_priors)

    @functools.cached_property
    def scale(self) -> Scale | None:
        family = self.outcome.family
        if not (family.dispersion and self.scale_priors):
            return None
        return Scale(
            family.parameters[0],
            family.dispersion,
            self.count,
            self.scale_priors[0],
            family.typical_scales(self.original)[0],
        )

    @functools.cached_property
    def extras(self) -> Extras | None:
        if self.cut_prior:
            return Cuts(self.original, self.cut_prior)
        return (
            Extras(self.original, self.scale_priors)
            if self.scale_priors and not self.scale
            else None
        )

    @functools.cached_property
    def rows(self) -> PackedRows:
        return self.outcome.packed()

    def with_prior(self, prior: NormalPrior) -> "Glm":
        other = replace(self, prior=self.cut_prior.completed(prior) if self.cut_prior else prior)
        vars(other).update(rows=self.rows, extras=self.extras)
        return other

    def compact(self) -> "Glm":
        """A linear model with the same likelihood, in a row for each row of its QR's factor."""
        qr, rank = self.qr, max(len(self.qr.pivots), 1)
        rows, weight = np.zeros((rank, self.matrix.width + 1)), self.count / rank
        rows[: len(qr.pivots)] = np.column_stack([qr.factor, qr.response]) / weight**0.5
        weights, leftover = np.full(rank, weight), -0.5 * qr.residual**2
        outcome = Outcome(self.outcome.family, rows[:, -1], weights=weights, leftover=leftover)
        return replace(self, matrix=DesignMatrix.of(rows[:, :-1].copy()), outcome=outcome)
