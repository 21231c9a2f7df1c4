"""Covey: the exact posterior of a regression, about as fast as a point estimate."""

from covey.errors import ConvergenceWarning, MissingDataWarning, PriorWarning
from covey.families import Family, binomial, gamma, gaussian, poisson
from covey.models.glm.entry import glm_cmcmc
from covey.models.glm.fit import GlmFit

__version__ = "0.1.0"

__all__ = [
    "ConvergenceWarning",
    "Family",
    "GlmFit",
    "MissingDataWarning",
    "PriorWarning",
    "binomial",
    "gamma",
    "gaussian",
    "glm_cmcmc",
    "poisson",
]
