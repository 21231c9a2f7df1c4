"""The priors on the sds and correlations of group terms and smooths."""

from collections.abc import Mapping, Sequence

import numpy as np

from covey.families.base import Outcome
from covey.formula.components import Component
from covey.models.glm.mixed.state import ComponentPrior
from covey.priors.distributions import Distribution, cauchy, exponential, lkj
from covey.priors.scale import Parameter, ScalePrior, stated_prior

_DEFAULT_LKJ = 2.0
# In a slope's sds, the furthest that its origin may be from its mean under a stated prior.
_FURTHEST_ORIGIN = 30.0


def prior_keys(components: Sequence[Component]) -> list[str]:
    sds = [name for component in components for name in component.sd_names]
    cors = [name for component in components for name in component.cor_names]
    return ["sd", *["cor"] * bool(cors), *sds, *cors]


def effect_unit(outcome: Outcome) -> float:
    """About the size of a large difference between two levels' linear predictors."""
    link = outcome.family.link_function
    if link.has_pole:
        return 1 / outcome.average(np.abs(outcome.y))
    return (outcome.sd(outcome.y - outcome.shift) or 1.0) if link.keeps_units else 1.0


def column_centres(component: Component, outcome: Outcome) -> np.ndarray:
    """The slopes' means, if centring them would leave the model as it is; else zeros."""
    centres = np.zeros(len(component.names))
    if component.cor_names and component.names[0] == "Intercept":
        centres[1:] = [outcome.average(column) for column in component.values.T[1:]]
    return centres


def column_scales(component: Component, centres: np.ndarray, outcome: Outcome) -> np.ndarray:
    """For each sd, the root mean square of what its effects multiply."""
    if component.kind == "smooth":
        return np.ones(1)
    squares = [outcome.average(np.square(column)) for column in (component.values - centres).T]
    return np.where(np.array(squares) > 0, squares, 1) ** 0.5


def component_prior(
    component: Component, outcome: Outcome, stated: Mapping[str, Distribution]
) -> ComponentPrior:
    """A stated prior is on the raw columns, so only a term with none has its slopes centred."""
    given = [stated.get(name, stated.get("sd")) for name in component.sd_names]
    cor = _stated_cor(component, stated)
    centres = column_centres(component, outcome)
    if cor or any(given):
        _check_origins(component, centres, outcome)
        centres = np.zeros(len(centres))
    units = effect_unit(outcome) / column_scales(component, centres, outcome)
    sds = [
        stated_prior(Parameter(name, name, 2), own, unit)
        if own
        else _default(name, unit, component.kind == "smooth", at == 0 and any(centres))
        for at, (name, own, unit) in enumerate(zip(component.sd_names, given, units, strict=True))
    ]
    lines = [prior.description for prior in sds]
    if component.cor_names:
        default = "" if cor else f"{', of the centred columns' * bool(centres.any())} (default)"
        cor = cor or lkj(_DEFAULT_LKJ)
        lines.append(f"cor[{','.join(component.names)}|{component.group}] {cor}{default}")
    return ComponentPrior(sds, cor, centres, lines)


def _check_origins(component: Component, centres: np.ndarray, outcome: Outcome) -> None:
    if centres.any():
        ratios = np.abs(centres) / column_scales(component, centres, outcome)
        if ratios.max() > _FURTHEST_ORIGIN:
            name, mean = component.names[ratios.argmax()], centres[ratios.argmax()]
            raise ValueError(
                f"A stated sd or cor prior for {component.group} is about its intercepts at {name} "
                f"= 0, which is {ratios.max():,.0f} sds from the data, and would crush its slopes. "
                f"Subtract about {mean:.4g} from {name}, or keep the default priors."
            )


def _default(name: str, unit: float, is_smooth: bool, is_centred: bool) -> ScalePrior:
    """A smooth's sd can be many times the outcome's, since one sd serves all its wiggles."""
    distribution = cauchy(0, unit) if is_smooth else exponential(unit)
    text = f"half-Cauchy, scale {unit:.4g}" if is_smooth else f"exponential, mean {unit:.4g}"
    place = ", at the predictors' means," * is_centred
    return ScalePrior(distribution, f"{name}{place} {text} (default)", is_default=True)


def _stated_cor(component: Component, stated: Mapping[str, Distribution]) -> Distribution | None:
    keys = [name for name in component.cor_names if name in stated]
    if len(keys) > 1:
        raise ValueError(
            f"prior gives one correlation matrix two priors, by {keys[0]!r} and by {keys[1]!r}. "
            "Keep one."
        )
    key = keys[0] if keys else "cor"
    if key in stated and stated[key].kind != "lkj":
        raise ValueError(f"The prior for {key!r} must be an lkj, not {stated[key]}.")
    return stated.get(key) if component.cor_names else None
