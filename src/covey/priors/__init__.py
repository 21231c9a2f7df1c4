"""Distributions for a model's `prior`. :doc:`/docs/priors` says what each key of it names."""

from covey.priors.distributions import (
    Distribution,
    cauchy,
    dirichlet,
    exponential,
    gamma,
    laplace,
    lkj,
    normal,
    student_t,
    uniform,
)

__all__ = [
    "Distribution",
    "cauchy",
    "dirichlet",
    "exponential",
    "gamma",
    "laplace",
    "lkj",
    "normal",
    "student_t",
    "uniform",
]
