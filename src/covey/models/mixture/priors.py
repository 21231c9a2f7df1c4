"""The mixture model's own priors, read from `prior_override`, and which exposures may drop out."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import special

from covey.compiled.spike_slab import SLABS, PriorTable
from covey.errors import check_choice, check_number, listed, suggestion
from covey.priors.scale import check_override

_SLAB_DEFAULTS = {
    "invunif": {"r_a": 0.0, "r_b": 100.0},
    "unif": {"r_a": 0.0, "r_b": 100.0},
    "gamma": {"r_mean": 5.0, "r_sd": 5.0},
}


def prior_fields(
    override: Any, exposures: Sequence[str], is_gaussian: bool, has_id: bool, selects: bool
) -> dict[str, Any]:
    """Every setting that applies, with the slab's as a list over exposures."""
    slab = override.get("r_prior", "invunif") if isinstance(override, Mapping) else "invunif"
    slab_fields = _SLAB_DEFAULTS[check_choice("r_prior", slab, SLABS)]
    fields: dict[str, Any] = {"lambda_mean": 10.0, "lambda_sd": 10.0}
    fields |= {"sigma2_shape": 0.001, "sigma2_scale": 0.001} if is_gaussian else {}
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
    return fields | {"r_prior": slab}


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
    fields: dict[str, Any], exposures: Sequence[str], groups: list[list[str]]
) -> PriorTable:
    def shape_and_rate(mean: Any, sd: Any) -> np.ndarray:
        return np.array([np.square(np.divide(mean, sd)), np.divide(mean, np.square(sd))]).T.copy()

    slab = fields["r_prior"]
    if slab == "gamma":
        slabs = shape_and_rate(fields["r_mean"], fields["r_sd"])
    else:
        slabs = np.column_stack([fields["r_a"], fields["r_b"]])
    homes = {member: number for number, members in enumerate(groups) for member in members}
    means = [fields.get("lambda_mean", 1.0), fields.get("lambda_id_mean", 1.0)]
    sds = [fields.get("lambda_sd", 1.0), fields.get("lambda_id_sd", 1.0)]
    return PriorTable(
        SLABS.index(slab),
        slabs,
        np.array([homes.get(name, -1) for name in exposures], dtype=np.int64),
        np.array([len(members) for members in groups], dtype=float),
        shape_and_rate(means, sds),
        np.array([fields.get("inclusion_a", 1.0), fields.get("inclusion_b", 1.0)]),
    )


def slab_quantiles(table: PriorTable, level: float) -> np.ndarray:
    first, second = table.slabs.T
    if SLABS[table.slab] == "gamma":
        return np.maximum(special.gammaincinv(first, level) / second, 1e-50)
    if SLABS[table.slab] == "unif":
        return first + level * (second - first)
    return 1 / (second - level * (second - first))


def describe(fields: dict[str, Any]) -> list[str]:
    def brief(key: str) -> str:
        return f"{fields[key][0]:g}" if len(set(fields[key])) == 1 else "(by exposure)"

    if fields["r_prior"] == "gamma":
        lines = [f"r gamma, mean {brief('r_mean')}, sd {brief('r_sd')}"]
    else:
        what = "r" if fields["r_prior"] == "unif" else "1/r"
        lines = [f"{what} uniform from {brief('r_a')} to {brief('r_b')}"]
    for name in ("lambda", "lambda_id"):
        if f"{name}_mean" in fields:
            mean, sd = fields[f"{name}_mean"], fields[f"{name}_sd"]
            lines.append(f"{name} gamma, mean {mean:g}, sd {sd:g}")
    if "sigma2_shape" in fields:
        shape, scale = fields["sigma2_shape"], fields["sigma2_scale"]
        lines.append(f"sigma2 inverse gamma, shape {shape:g}, scale {scale:g}")
    if "inclusion_a" in fields:
        lines.append(f"inclusion rate beta({fields['inclusion_a']:g}, {fields['inclusion_b']:g})")
    return lines
