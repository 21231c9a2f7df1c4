"""What a mixed model's record holds besides its parameters' draws."""

from dataclasses import dataclass

import numpy as np

from covey.models.glm.sampler import GlmState
from covey.priors.distributions import Distribution
from covey.priors.scale import ScalePrior


@dataclass(frozen=True)
class ComponentPrior:
    """On the effects of the columns `values - centres`. `cor` is an LKJ, if they are correlated."""

    sds: list[ScalePrior]
    cor: Distribution | None
    centres: np.ndarray
    descriptions: list[str]


@dataclass(frozen=True)
class MixedState(GlmState):
    """`effects` is (iterations, particles, every component's in turn).

    Its iterations are those `kept` of the record's: all, or past a cap some, ending with the last.
    The record's diagnostics go on past its parameters, with the worst of each component's effects.
    """

    component_priors: list[ComponentPrior]
    effects: np.ndarray
    kept: np.ndarray
