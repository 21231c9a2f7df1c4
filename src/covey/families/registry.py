"""Every family, by the name that users give it."""

from typing import Any

from covey.errors import check_choice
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

_DISCRETE = binomial, beta_binomial, poisson, negative_binomial, ordinal
FAMILIES = {make.__name__: make for make in (*_DISCRETE, gaussian, student_t, gamma, beta)}
_IN_R = {"student": "student_t", "cumulative": "ordinal", "polr": "ordinal"}
_IN_R |= dict.fromkeys(("negbinomial", "neg_binomial_2", "negativebinomial"), "negative_binomial")


def as_family(family: Any) -> Family:
    """A family, its name, or its function left uncalled as R allows."""
    if isinstance(family, Family):
        return family
    if any(family is make for make in FAMILIES.values()):
        return family()
    named = FAMILIES | {"bernoulli": binomial}
    name = family.lower() if isinstance(family, str) else family
    if isinstance(name, str) and name in _IN_R:
        raise ValueError(f"Covey calls the family {family!r} {_IN_R[name]!r}.")
    return named[check_choice("family", name, named)]()
