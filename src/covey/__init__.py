"""Covey: the exact posterior of a regression, about as fast as a point estimate.

The examples in these docstrings assume ``import covey``.
"""

from covey import datasets, priors
from covey.errors import (
    ConvergenceWarning,
    LooWarning,
    MissingDataWarning,
    NotEstimableWarning,
    PriorWarning,
)
from covey.families.base import Family
from covey.families.beta import beta
from covey.families.beta_binomial import beta_binomial
from covey.families.binomial import binomial
from covey.families.gamma import gamma
from covey.families.gaussian import gaussian
from covey.families.negative_binomial import negative_binomial
from covey.families.ordinal import ordinal
from covey.families.poisson import poisson
from covey.families.student_t import student_t
from covey.loading import load
from covey.models.custom.entry import cmcmc, inca
from covey.models.custom.fit import CustomFit
from covey.models.glm.entry import glm_cmcmc
from covey.models.glm.fit import GlmFit
from covey.models.glm.mixed.fit import MixedFit
from covey.models.kmr.coordinates import coclustering
from covey.models.kmr.entry import kmr
from covey.models.kmr.fit import KmrFit
from covey.models.mixture.entry import kmr_mixture
from covey.models.mixture.fit import MixtureFit
from covey.results.comparison import compare
from covey.results.loo import Loo

__version__ = "0.1.0"

__all__ = [
    "ConvergenceWarning",
    "CustomFit",
    "Family",
    "GlmFit",
    "KmrFit",
    "Loo",
    "LooWarning",
    "MissingDataWarning",
    "MixedFit",
    "MixtureFit",
    "NotEstimableWarning",
    "PriorWarning",
    "beta",
    "beta_binomial",
    "binomial",
    "cmcmc",
    "coclustering",
    "compare",
    "datasets",
    "gamma",
    "gaussian",
    "glm_cmcmc",
    "inca",
    "kmr",
    "kmr_mixture",
    "load",
    "negative_binomial",
    "ordinal",
    "poisson",
    "priors",
    "student_t",
]
