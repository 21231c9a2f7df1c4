"""What all regressions share, built alike on fitting and after loading."""

from dataclasses import dataclass

from covey.families.base import Outcome
from covey.formula.design import Design
from covey.priors.coefficients import NormalPrior


@dataclass(frozen=True)
class Regression:
    """Imputed tables come stacked. Each of their `parts` has its `number`, which seeds its run."""

    design: Design
    outcome: Outcome
    prior: NormalPrior
    number: int = 0

    def parts(self) -> list["Regression"]:
        if self.design.imputations == 1:
            return [self]
        outcome_of = self.outcome.family.outcome
        return [
            Regression(part, outcome_of(part.response, part.offset), self.prior, number)
            for number, part in enumerate(self.design.parts())
        ]
