"""Variances that the data cannot tell apart, which are refused; and those they say little of."""

import numpy as np

from covey.families.base import Family
from covey.formula.components import Component
from covey.formula.design import Design

_FEW_LEVELS = 4


def check_components(design: Design, family: Family) -> list[str]:
    """Refuses effects that only add to the family's own noise. Returns notes on the others."""
    notes = []
    for component in design.components:
        if component.kind == "smooth":
            continue
        group, levels = component.group, len(component.levels)
        if _is_noise(component, design, family):
            raise ValueError(
                f"Every row has its own level of {group}, so the data cannot tell those effects "
                f"from the {family.name} family's own noise. Take that term out of the formula, "
                "or group by a column whose values repeat."
            )
        if levels <= _FEW_LEVELS:
            notes.append(
                f"{group} has only {levels} levels, which say little about their sd, so its prior "
                "matters."
            )
        if "Intercept" in component.names and _is_fixed_too(group, design):
            notes.append(
                f"{group} is also a fixed factor, which leaves the data nothing to say about "
                f"sd[Intercept|{group}]."
            )
        notes += [
            f"{name} is constant within each level of {group}, so its slope by {group} only "
            "models unequal variances."
            for name, column in zip(component.names, component.values.T, strict=True)
            if name != "Intercept" and component.is_by_level(column, design.imputations)
        ]
    return list(dict.fromkeys(notes))


def _is_noise(component: Component, design: Design, family: Family) -> bool:
    """A count has a variance that its mean fixes, so an effect for each row shows as an excess."""
    if len(component.levels) < design.units:
        return False
    if family.is_discrete and not family.has_cuts:
        parts = design.response.columns
        if not family.counts_successes or (len(parts) == 2 and (parts[0] + parts[1]).max() > 1.5):
            return False
    # A slope alone gives the rows unequal variances, which the data can show.
    squares = np.square(component.values).sum(axis=1)
    if "Intercept" not in component.names and np.ptp(squares) > 0:
        return False
    by_table = component.codes.reshape(design.imputations, -1)
    return design.units == design.rows and any(np.bincount(own).max() == 1 for own in by_table)


def _is_fixed_too(group: str, design: Design) -> bool:
    return any(
        len(term) == 1 and term[0].plain_label == group and term[0].code in design.levels
        for term in design.formula.terms
    )
