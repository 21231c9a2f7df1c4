"""What a mixed model's record holds besides its parameters' draws."""

from dataclasses import dataclass, field

import numpy as np

from covey.formula.components import Component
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
class Outline:
    """Enough of a component to print a loaded fit without evaluating its formula."""

    group: str
    kind: str
    levels: int
    width: int
    parameters: int

    @classmethod
    def of(cls, own: Component) -> "Outline":
        parameters = len(own.sd_names) + len(own.cor_names)
        return cls(own.group, own.kind, len(own.levels), len(own.names), parameters)

    @property
    def size(self) -> int:
        return self.levels * self.width


@dataclass(frozen=True)
class MixedState(GlmState):
    """`effects` is (iterations, particles, every component's in turn).

    Its iterations are those `kept` of the record's: all, or past a cap some, ending with the last.
    The record's diagnostics go on past its parameters, with the worst of each component's effects.
    To extend the run, it has the `last` of the sampler's own draws and, only if `effects` are
    thinned, every draw of those that are `judged`. The fit fills in the `outlines`.
    """

    component_priors: list[ComponentPrior]
    effects: np.ndarray
    kept: np.ndarray
    judged: np.ndarray
    last: np.ndarray
    outlines: list[Outline] = field(default_factory=list)
