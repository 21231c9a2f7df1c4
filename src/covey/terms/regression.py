"""What all regressions share, built alike on fitting and after loading."""

from dataclasses import dataclass, replace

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

    def parts(self) -> list["Regression"]:
        if self.design.imputations == 1:
            return [self]
        return [
            replace(self, design=part, outcome=part.outcome(self.outcome.family), number=number)
            for number, part in enumerate(self.design.parts())
        ]
