"""Smooths on some rows: a line among the fixed terms, and a spline's bends as a component."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from covey.formula.coding import Values
from covey.formula.components import Component
from covey.formula.evaluation import Numbers, Transforms
from covey.formula.functions import Levels
from covey.formula.limits import check_cells, check_width
from covey.formula.parts import Expression, Formula, Smooth
from covey.formula.penalised import PenalisedSpline

_ONE_LEVEL = pd.RangeIndex(1)


def with_lines(formula: Formula, values: Values) -> Formula:
    """With the terms that the smooths' penalties leave free, where it lacks them."""
    terms = list(formula.terms)

    def has(*factors: Expression) -> bool:
        codes = {factor.code for factor in factors}
        return any({factor.code for factor in term} == codes for term in terms)

    def add(*factors: Expression) -> None:
        terms.extend([] if has(*factors) else [factors])

    for smooth in sorted(formula.smooths, key=lambda smooth: smooth.by is not None):
        x, by, centred = smooth.variable, smooth.by, smooth.centred
        _number(smooth, x, values)
        if by is None:
            if not any(o.centred and o.variable == x and has(o.centred) for o in formula.smooths):
                add(x)
        elif isinstance(values[by.code], Numbers):
            add(by)
            add(x, by)
        elif centred is None or has(x, by):
            add(x, by)
        else:
            # Lines that share an intercept must cross somewhere, and x's origin is arbitrary.
            terms = [(centred,) if term == (x,) else term for term in terms]
            add(centred, by)
    return replace(formula, terms=sorted(terms, key=len))


def smooth_components(
    smooth: Smooth, values: Values, transforms: Transforms, frequencies: np.ndarray | None = None
) -> list[Component]:
    """One for each level of a factor `by`. The first rows that it sees teach the `transforms`."""
    x, components = _number(smooth, smooth.variable, values), []
    for label, multiplier in _multipliers(smooth, values, len(x)):
        rows = np.flatnonzero(multiplier)
        # An expression's calls are numbered from 1, so this place is free.
        states = transforms.states.setdefault(label, {})
        if 0 not in states:
            weights = np.ones(len(rows)) if frequencies is None else frequencies[rows]
            taught = PenalisedSpline.of(label, x[rows], multiplier[rows], weights, smooth.knots)
            states[0] = taught._asdict()
        spline = PenalisedSpline(**states[0])
        columns = np.zeros((len(x), len(spline.knots) - 2))
        columns[rows] = spline.at(x[rows]) * multiplier[rows, None]
        names = [f"{label}[{number + 1}]" for number in range(columns.shape[1])]
        codes = np.zeros(len(x), np.intp)
        components.append(Component(label, "smooth", names, _ONE_LEVEL, codes, columns))
    return components


def _multipliers(smooth: Smooth, values: Values, rows: int) -> Iterator[tuple[str, np.ndarray]]:
    by = smooth.by and values[smooth.by.code]
    levels = by.values.categories if isinstance(by, Levels) else _ONE_LEVEL
    check_width(width := len(levels) * (smooth.knots - 2), f" They are those of {smooth.label}.")
    check_cells(rows, width)
    if isinstance(by, Levels):
        for code, level in enumerate(levels):
            yield f"{smooth.label}[{level}]", (by.values.codes == code).astype(float)
    else:
        yield smooth.label, _number(smooth, smooth.by, values) if smooth.by else np.ones(rows)


def _number(smooth: Smooth, part: Expression, values: Values) -> np.ndarray:
    value = values[part.code]
    if isinstance(value, Levels):
        raise ValueError(
            f"{smooth.label} needs numbers, but {part.label} holds categories. For an effect of "
            f"each, write (1 | {part.label})."
        )
    if len(value.columns) != 1:
        raise ValueError(f"In {smooth.label}, {part.label} must be one column.")
    return next(iter(value.columns.values()))
