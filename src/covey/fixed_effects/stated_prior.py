"""The prior on the coefficients, from what the user has stated and the scales of the data."""

from covey.families.base import Outcome
from covey.formula.design import Design
from covey.priors.coefficients import NormalPrior
from covey.priors.stated import Spreads, StatedPriors


def coefficient_prior(
    design: Design, outcome: Outcome, given: StatedPriors, default: NormalPrior | None
) -> NormalPrior:
    return given.on_coefficients(default, lambda: Spreads(*design.moments(), link_unit(outcome)))


def link_unit(outcome: Outcome) -> float:
    """What `autoscale` multiplies by: the outcome's sd if the linear predictor has its units."""
    return (outcome.sd(outcome.y) or 1.0) if outcome.family.link_function.keeps_units else 1.0
