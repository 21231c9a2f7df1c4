"""A parsed formula: its response, terms, offsets, group terms and smooths."""

import functools
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from covey.formula.functions import LEVEL_FUNCTIONS
from covey.formula.spelling import Variable


@dataclass(frozen=True)
class Expression:
    """Python `code` over aliased `variables`, and its `label` under the user's names."""

    code: str
    label: str
    variables: dict[str, Variable]

    @property
    def is_lookup(self) -> bool:
        return self.code in self.variables

    @property
    def columns(self) -> list[str]:
        return [variable.column for variable in self.variables.values()]

    @property
    def plain_label(self) -> str:
        """Without any call that only marks a column as a factor."""
        call = re.fullmatch(r"(\w+)\((\w+)\)", self.code)
        return self.columns[0] if call and call[1] in LEVEL_FUNCTIONS else self.label


@dataclass(frozen=True)
class GroupTerm:
    """The columns of `terms` have an effect for each combination of the `ids` that occurs."""

    terms: list[tuple[Expression, ...]]
    ids: tuple[Expression, ...]
    is_correlated: bool

    @property
    def group(self) -> str:
        return ":".join(part.plain_label for part in self.ids)

    @property
    def factors(self) -> list[Expression]:
        return distinct(self.terms)


@dataclass(frozen=True)
class Smooth:
    """It has `k` basis functions. Its `variable` is `centred` if `by` has no term of its own."""

    variable: Expression
    k: int
    at_quantiles: bool
    by: Expression | None = None
    centred: Expression | None = None

    @property
    def label(self) -> str:
        return f"s({self.variable.label})" + (f":{self.by.label}" if self.by else "")

    @property
    def factors(self) -> list[Expression]:
        return [part for part in (self.variable, self.by, self.centred) if part]


@dataclass(frozen=True)
class Formula:
    """Each term is a product of factors, in formulaic's order; the intercept's is empty.

    `mentioned` has every column that the text names or its '.' covers, in the table's order.
    A smooth's line depends on what its `by` holds, so only a design's formula has it in `terms`.
    """

    text: str
    response: Expression
    terms: list[tuple[Expression, ...]]
    offsets: list[Expression]
    mentioned: list[str]
    groups: Sequence[GroupTerm] = ()
    smooths: Sequence[Smooth] = ()
    # What a model computes from the data besides, by the text that it gave.
    others: dict[str, Expression] = field(default_factory=dict)

    @functools.cached_property
    def ids(self) -> list[Expression]:
        return distinct(term.ids for term in self.groups)

    def factors(self, *, groups: bool = True) -> list[Expression]:
        """All that the columns of the terms, the smooths and the group terms are made from."""
        return self._all_factors if groups else self._factors_with(self.smooths)

    @functools.cached_property
    def _all_factors(self) -> list[Expression]:
        return self._factors_with([*self.smooths, *self.groups])

    def _factors_with(self, others: Sequence[Smooth | GroupTerm]) -> list[Expression]:
        return distinct([*self.terms, *(other.factors for other in others)])

    def is_level(self, column: str) -> bool:
        """Whether some term takes the column's values as levels, whatever they are."""
        parts = [*self.factors(), *self.ids, *self.others.values()]
        variables = (variable for part in parts for variable in part.variables.values())
        return any(variable.column == column and variable.as_stored for variable in variables)

    def expressions(self, *, response: bool = True, groups: bool = True) -> list[Expression]:
        predictors = self.factors(groups=groups) + self.offsets + (self.ids if groups else [])
        return [self.response] * response + predictors + [*self.others.values()]

    def columns(self, *, response: bool = True, groups: bool = True) -> list[str]:
        """Without `groups`, those that only group terms use are left out."""
        parts = self.expressions(response=response, groups=groups)
        return list(dict.fromkeys(name for part in parts for name in part.columns))

    def computed_columns(self, *, besides_factors: bool = False) -> set[str]:
        """Those that some expression works on; or does more with than mark them as a factor."""
        return {
            used.column
            for expression in self.expressions()
            for alias, used in expression.variables.items()
            if not expression.is_lookup
            and not (besides_factors and used.as_stored and f"{alias}." not in expression.code)
        }


def distinct(terms: Iterable[Iterable[Expression]]) -> list[Expression]:
    return list({factor.code: factor for term in terms for factor in term}.values())
