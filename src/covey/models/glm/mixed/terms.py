"""What a mixed model adds to the formula's coefficients, under each meaning of a prediction."""

import numpy as np

from covey.formula.components import Component
from covey.models.glm.mixed.state import MixedState
from covey.models.glm.mixed.stored import effect_columns, flat_effects
from covey.storage.record import Record
from covey.terms.effects import Effects, Population
from covey.terms.regression import Regression
from covey.terms.term import Term

GROUP_EFFECTS = "fitted", "new", "zero"
# Sets the streams of unseen levels apart from the sampler's, whose purposes start with 0.
_UNSEEN = 1


def terms_of(group_effects: str, table: Regression, record: Record[MixedState]) -> list[Term]:
    flat, read = flat_effects(record), table.design.formula.columns(response=False)
    terms: list[Term] = []

    pairs = zip(table.design.components, effect_columns(record.state), strict=True)
    for number, (own, columns) in enumerate(pairs):
        draws = flat[:, columns[0, 0] : columns[-1, -1] + 1].reshape(-1, *columns.shape)
        if own.kind == "smooth":
            terms.append(Effects(number, draws, None))
        elif group_effects == "fitted":
            terms.append(Effects(number, draws, read))
        elif group_effects == "new":
            stream = record.seed, _UNSEEN, table.number, number
            population = population_of(own, record, stream)
            terms.append(Effects(number, draws, read, population))
    return terms


def population_of(
    component: Component, record: Record[MixedState], stream: tuple[int, ...]
) -> Population:
    def draws_of(names: list[str]) -> np.ndarray:
        return record.flat[:, [record.names.index(name) for name in names]]

    return Population(draws_of(component.sd_names), draws_of(component.cor_names), stream)
