"""A GLM with its priors settled: everything that defines the posterior."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from covey.compiled.rows import PackedRows
from covey.fixed_effects.collapsing import Collapsed
from covey.fixed_effects.scale import Scale
from covey.priors.coefficients import NormalPrior
from covey.priors.scale import ScalePrior


@dataclass(frozen=True)
class Glm(Collapsed):
    prior: NormalPrior
    scale_priors: Sequence[ScalePrior]

    @classmethod
    def of(cls, data: Collapsed, prior: NormalPrior, scale_priors: Sequence[ScalePrior]) -> "Glm":
        return cls(
            data.matrix, data.outcome, data.original, data.sizes, data.qr, prior, scale_priors
        )

    @property
    def count(self) -> float:
        """Of the rows that the merged ones stand for."""
        return self.outcome.total()

    @property
    def dimension(self) -> int:
        return self.matrix.width + len(self.scale_priors)

    @functools.cached_property
    def scale(self) -> Scale | None:
        family = self.outcome.family
        if not (family.dispersion and self.scale_priors):
            return None
        return Scale(family.parameters[0], family.dispersion, self.count, *self.scale_priors)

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
        return self.outcome.packed()

    def with_prior(self, prior: NormalPrior) -> "Glm":
        other = replace(self, prior=prior)
        vars(other).update(rows=self.rows)
        return other
