"""What all regressions share, built alike on fitting and after loading."""

from dataclasses import dataclass, replace

import numpy as np

from covey.families.base import Outcome
from covey.formula.design import Design
from covey.priors.coefficients import NormalPrior


@dataclass(frozen=True)
class Regression:
    """Imputed tables come stacked. Each of their `parts` has its `number`, which seeds its run.

    With `prior_only`, the outcome is to have no say in the draws.
    """

    design: Design
    outcome: Outcome
    prior: NormalPrior
    prior_only: bool = False
    number: int = 0

    @property
    def is_survey(self) -> bool:
        return bool(self.design.weighting and self.design.weighting.is_survey)

    def reweighted(self, weights: np.ndarray) -> "Regression":
        """One table without the rows whose weight is now 0, under the same coding and prior."""
        kept = np.flatnonzero(weights)
        design = self.design.of_rows(kept, self.design.columns.subset(kept))
        own = None if (weights[kept] == 1).all() else weights[kept]
        return replace(self, design=design, outcome=replace(self.outcome[kept], weights=own))

    def faded(self, weights: np.ndarray) -> "Regression":
        """As `reweighted`, but such rows stay with no say, so that they still get their h."""
        return replace(self, outcome=replace(self.outcome, weights=np.maximum(weights, 1e-100)))

    def parts(self) -> list["Regression"]:
        if self.design.imputations == 1:
            return [self]
        return [
            replace(self, design=part, outcome=part.outcome(self.outcome.family), number=number)
            for number, part in enumerate(self.design.parts())
        ]
