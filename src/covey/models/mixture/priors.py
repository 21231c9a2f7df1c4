"""The mixture model's own priors, read from `prior_override`, and which exposures may drop out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from covey.compiled.spike_slab import SLABS, PriorTable
from covey.errors import check_choice, check_number, listed, suggestion
from covey.priors.scale import ScalePrior, check_override

_SLAB_DEFAULTS = {
    "invunif": {"r_a": 0.0, "r_b": 100.0},
    "unif": {"r_a": 0.0, "r_b": 100.0},
    "gamma": {"r_mean": 5.0, "r_sd": 5.0},
}


@dataclass(frozen=True)
class MixturePrior:
    """The settings of `prior_override`, or None for those that do not apply.

    A `sigma` from `prior` takes the place of sigma2's shape and scale. A `dispersion` is that of
    a negative binomial.
    """

    r_prior: str
    lambda_mean: float
    lambda_sd: float
    r_a: list[float] | None = None
    r_b: list[float] | None = None
    r_mean: list[float] | None = None
    r_sd: list[float] | None = None
    lambda_id_mean: float | None = None
    lambda_id_sd: float | None = None
    sigma2_shape: float | None = None
    sigma2_scale: float | None = None
    inclusion_a: float | None = None
    inclusion_b: float | None = None
    sigma: ScalePrior | None = None
    dispersion: ScalePrior | None = None

    @property
    def slabs(self) -> np.ndarray:
        """By exposure: a gamma slab's mean and sd, or another's bounds."""
        return np.array([self.r_a or self.r_mean, self.r_b or self.r_sd]).T.copy()

    @property
    def inclusion(self) -> np.ndarray:
        return np.array([self.inclusion_a or 1.0, self.inclusion_b or 1.0])


def mixture_prior(
    override: Any, exposures: Sequence[str], has_noise: bool, has_id: bool, selects: bool
) -> MixturePrior:
    slab = override.get("r_prior", "invunif") if isinstance(override, Mapping) else "invunif"
    slab_fields = _SLAB_DEFAULTS[check_choice("r_prior", slab, SLABS)]
    fields: dict[str, Any] = {"lambda_mean": 10.0, "lambda_sd": 10.0}
    fields |= {"sigma2_shape": 0.001, "sigma2_scale": 0.001} if has_noise else {}
    fields |= {"lambda_id_mean": 10.0, "lambda_id_sd": 10.0} if has_id else {}
    fields |= {"inclusion_a": 1.0, "inclusion_b": 1.0} if selects else {}
    given = check_override(override, [*fields, "r_prior", *slab_fields], "this mixture model")
    for key in fields.keys() & given.keys():
        fields[key] = _positive(key, given[key])
    for key, default in slab_fields.items():
        values = _by_exposure(key, given.get(key, default), default, exposures)
        fields[key] = [_positive(key, value) for value in values]
    if slab != "gamma" and any(a >= b for a, b in zip(fields["r_a"], fields["r_b"], strict=True)):
        raise ValueError("r_a must be below r_b for every exposure.")
    return MixturePrior(slab, **fields)


def _positive(key: str, value: Any) -> float:
    if (number := check_number(key, value)) < 0 or (number == 0 and key != "r_a"):
        raise ValueError(f"{key} must be positive, not {value}.")
    return number


def _by_exposure(key: str, given: Any, default: float, exposures: Sequence[str]) -> list[Any]:
    if hasattr(given, "keys"):
        check_exposures(key, list(given.keys()), exposures)
        return [given.get(name, default) for name in exposures]
    if np.ndim(given) and len(given) != len(exposures):
        raise ValueError(
            f"{key} has {len(given)} values, but there are {len(exposures)} exposures."
        )
    return list(given) if np.ndim(given) else [given] * len(exposures)


def check_exposures(argument: str, names: Any, exposures: Sequence[str]) -> list[str]:
    names = [names] if isinstance(names, str) else list(names)
    for name in names:
        if name not in exposures:
            hint = suggestion(str(name), exposures) or f" They are {listed(exposures, 20)}."
            raise ValueError(f"{argument} names {name!r}, which is not an exposure.{hint}")
    return names


def selection_groups(exposures: Sequence[str], varsel: Any, groups: Any) -> list[list[str]]:
    """The groups of which at most one member is in. An exposure in none is always in."""
    is_flag = isinstance(varsel, bool | np.bool_)
    if not (is_flag or isinstance(varsel, str) or np.iterable(varsel)):
        raise TypeError(f"varsel must be True, False or a list of exposures, not {varsel!r}.")
    names = list(exposures) * bool(varsel) if is_flag else varsel
    chosen = check_exposures("varsel", names, exposures)
    if groups is None:
        return [[name] for name in exposures if name in chosen]
    if not isinstance(groups, Mapping):
        raise TypeError("groups must map each group's name to its exposures.")
    if not chosen:
        raise ValueError("groups is for selection, so it cannot go with varsel=False.")
    found = {
        name: check_exposures(f"The group {name!r}", members, exposures)
        for name, members in groups.items()
    }
    for exposure in exposures:
        homes = [name for name, members in found.items() for one in members if one == exposure]
        if len(homes) != (exposure in chosen):
            where = f"the groups {listed(homes)}" if homes else "no group"
            rule = "exactly one" if exposure in chosen else "none, since varsel leaves it always in"
            raise ValueError(f"The exposure {exposure!r} is in {where}, but must be in {rule}.")
    if empty := [name for name, members in found.items() if not members]:
        raise ValueError(f"The group {empty[0]!r} has no exposures.")
    return list(found.values())


def prior_table(
    prior: MixturePrior, exposures: Sequence[str], groups: list[list[str]]
) -> PriorTable:
    """`exposures` may begin with a modifier's columns, which take the others' median slab."""
    slabs = np.pad(prior.slabs, ((len(exposures) - len(prior.slabs), 0), (0, 0)), "median")

    def shape_and_rate(mean: Any, sd: Any) -> np.ndarray:
        return np.array([np.square(np.divide(mean, sd)), np.divide(mean, np.square(sd))]).T.copy()

    homes = {member: number for number, members in enumerate(groups) for member in members}
    means = [prior.lambda_mean, prior.lambda_id_mean or 1.0]
    return PriorTable(
        SLABS.index(prior.r_prior),
        shape_and_rate(*slabs.T) if prior.r_prior == "gamma" else slabs,
        np.array([homes.get(name, -1) for name in exposures], dtype=np.int64),
        np.array([len(members) for members in groups], dtype=float),
        shape_and_rate(means, [prior.lambda_sd, prior.lambda_id_sd or 1.0]),
        prior.inclusion,
    )


def slab_quantiles(table: PriorTable, level: np.ndarray | float) -> np.ndarray:
    first, second = table.slabs.T
    if SLABS[table.slab] == "gamma":
        return np.maximum(special.gammaincinv(first, level) / second, 1e-50)
    if SLABS[table.slab] == "unif":
        return first + level * (second - first)
    return 1 / (second - level * (second - first))


def stated_log_density(table: PriorTable, theta: np.ndarray) -> np.ndarray:
    """At each row of theta: the derivative of its log prior in a power to which each is raised.

    A slab is taken as one of log r, since a power would leave a uniform as it is. It keeps its
    total, so that a power changes its shape and not the odds of inclusion.
    """
    is_in, (first, second) = theta[:, :-2] > 0, table.slabs.T
    rates = np.where(is_in, theta[:, :-2], 1)
    if SLABS[table.slab] == "gamma":
        logs = first * (np.log(second * rates) - special.digamma(first) + 1) - second * rates
    else:
        mean = (special.xlogy(second, second) - special.xlogy(first, first)) / (second - first) - 1
        logs = np.log(rates) * (1 if SLABS[table.slab] == "unif" else -1) - mean
    variances, (shapes, falls) = theta[:, -2:], table.gammas.T
    total = (
        (logs * is_in).sum(axis=1)
        + np.log(np.where(variances > 0, variances, 1)) @ (shapes - 1)
        - variances @ falls
    )
    chosen = is_in[:, table.group_of >= 0].sum(axis=1)
    counts = np.column_stack([chosen, len(table.group_sizes) - chosen])
    return total + special.digamma(table.inclusion + counts) @ (table.inclusion - 1)


def select_at_random(
    table: PriorTable, rates: np.ndarray, share: float, rng: np.random.Generator
) -> None:
    """In place. Each group keeps one member's rate with this chance, and the rest become 0."""
    for group in range(len(table.group_sizes)):
        members = rng.permutation(np.flatnonzero(table.group_of == group))
        rates[members[int(rng.random() < share) :]] = 0


def describe(prior: MixturePrior) -> list[str]:
    a, b = (f"{own[0]:g}" if np.ptp(own) == 0 else "(by exposure)" for own in prior.slabs.T)
    uniform = f"{'r' if prior.r_prior == 'unif' else '1/r'} uniform from {a} to {b}"
    lines = [
        ("lambda gamma, mean {:g}, sd {:g}", prior.lambda_mean, prior.lambda_sd),
        ("lambda_id gamma, mean {:g}, sd {:g}", prior.lambda_id_mean, prior.lambda_id_sd),
        ("sigma2 inverse gamma, shape {:g}, scale {:g}", prior.sigma2_shape, prior.sigma2_scale),
        ("inclusion rate beta({:g}, {:g})", prior.inclusion_a, prior.inclusion_b),
    ]
    slab = f"r gamma, mean {a}, sd {b}" if prior.r_prior == "gamma" else uniform
    stated = [own.description for own in (prior.sigma, prior.dispersion) if own]
    return [*stated, slab, *(line.format(*settings) for line, *settings in lines if settings[0])]
