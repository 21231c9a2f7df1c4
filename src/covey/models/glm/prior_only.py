"""A GLM's prior, in the parameters that are reported: independent draws, and its density."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np

from covey.families.base import Family
from covey.families.ordinal import Ordinal
from covey.fixed_effects.cuts import CutPrior
from covey.fixed_effects.model import Glm
from covey.priors.coefficients import NormalPrior
from covey.priors.scale import ScalePrior


@dataclass
class PriorAlone:
    """A target whose points are its parameters."""

    family: Family
    prior: NormalPrior
    scale_priors: Sequence[ScalePrior]
    cut_prior: CutPrior | None

    def __post_init__(self) -> None:
        self._width = len(self.prior.mean) - self.family.has_cuts
        self.dimension = self._width + len(self.family.parameter_names)

    @classmethod
    def of(cls, model: Glm) -> "PriorAlone":
        return cls(model.outcome.family, model.prior, model.scale_priors, model.cut_prior)

    def parameters(self, points: np.ndarray) -> np.ndarray:
        return points

    def points_of(self, parameters: np.ndarray) -> np.ndarray:
        return parameters

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        coefficients = self.prior.draw(count, rng)
        if self.cut_prior:
            cuts = self.cut_prior.draw(cast(Ordinal, self.family), coefficients, rng)
            return np.hstack([coefficients[:, 1:], cuts])
        pairs = zip(self.scale_priors, self.family.parameters, strict=True)
        others = [prior.quantile(rng.random(count)) ** own.power for prior, own in pairs]
        return np.column_stack([coefficients, *np.clip(others, 1e-100, 1e100)])

    def log_density(self, points: np.ndarray) -> np.ndarray:
        """Up to a constant, of the quantities that the priors are stated on."""
        coefficients, others = points[:, : self._width], points[:, self._width : self.dimension]
        if self.cut_prior:
            family = cast(Ordinal, self.family)
            coefficients, of_cuts = self.cut_prior.log_density(family, coefficients, others)
            return of_cuts + self.prior.exact_log_density(coefficients)
        parts = zip(self.scale_priors, self.family.parameters, others.T, strict=True)
        of_others = sum(
            prior.stated_log_density(draws ** (1 / own.power)) for prior, own, draws in parts
        )
        return of_others + self.prior.exact_log_density(coefficients)
