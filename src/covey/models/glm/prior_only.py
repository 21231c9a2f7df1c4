"""Independent draws from a GLM's prior."""

from dataclasses import dataclass
from typing import cast

import numpy as np

from covey.families.ordinal import Ordinal
from covey.fixed_effects.model import Glm


@dataclass
class PriorAlone:
    """A target whose points are its parameters."""

    model: Glm

    def __post_init__(self) -> None:
        self.dimension = self.model.dimension

    def parameters(self, points: np.ndarray) -> np.ndarray:
        return points

    def points_of(self, parameters: np.ndarray) -> np.ndarray:
        return parameters

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        model, family = self.model, self.model.outcome.family
        coefficients = model.prior.draw(count, rng)
        if model.cut_prior:
            cuts = model.cut_prior.draw(cast(Ordinal, family), coefficients, rng)
            return np.hstack([coefficients[:, 1:], cuts])
        pairs = zip(model.scale_priors, family.parameters, strict=True)
        others = [prior.quantile(rng.random(count)) ** own.power for prior, own in pairs]
        return np.column_stack([coefficients, *np.clip(others, 1e-100, 1e100)])
