"""A formula's parts: the response, the terms and the offsets."""

import ast
import re
from collections.abc import Collection
from dataclasses import dataclass

import formulaic
from formulaic.errors import FormulaicError

from covey.formula.operators import parsed_terms
from covey.formula.spelling import STRING, Speller, Variable

TOO_DEEP = "A term of the formula is too long or nested too deeply. Compute it in the data first."
_OFFSET = re.compile(rf"{STRING}|(\boffset\()")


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


@dataclass(frozen=True)
class Formula:
    """Each term is a product of factors, in formulaic's order; the intercept's is empty.

    `mentioned` has every column that the text names or its '.' covers, in the table's order.
    """

    text: str
    response: Expression
    terms: list[tuple[Expression, ...]]
    offsets: list[Expression]
    mentioned: list[str]

    @property
    def factors(self) -> list[Expression]:
        return list({factor.code: factor for term in self.terms for factor in term}.values())

    def is_level(self, column: str) -> bool:
        """Whether some term takes the column's values as levels, whatever they are."""
        variables = (v for factor in self.factors for v in factor.variables.values())
        return any(variable.column == column and variable.as_stored for variable in variables)

    def expressions(self, *, response: bool = True) -> list[Expression]:
        return [self.response] * response + self.factors + self.offsets

    def columns(self, *, response: bool = True) -> list[str]:
        parts = self.expressions(response=response)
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


def parse(text: str, columns: Collection[str], outside_dot: Collection[str] = ()) -> Formula:
    """Parse against the names of the data's columns. Nothing is evaluated."""
    if not isinstance(text, str):
        raise TypeError(f"formula must be a string such as 'y ~ x', not {type(text).__name__}.")
    speller = Speller(dict.fromkeys(columns))
    left, right = speller.sides(text, outside_dot)

    def expression(code: str) -> Expression:
        return Expression(code, speller.label(code), speller.variables_in(code))

    try:
        response = expression(ast.unparse(ast.parse(left, mode="eval")))
        parsed = parsed_terms(right)
    except (RecursionError, MemoryError):
        raise ValueError(TOO_DEEP) from None
    except (FormulaicError, SyntaxError) as error:
        reason = error.msg if isinstance(error, SyntaxError) else str(error).partition("\n")[0]
        raise ValueError(f"Cannot read the formula {text!r}: {speller.label(reason)}") from None
    if not isinstance(parsed, formulaic.SimpleFormula):
        raise ValueError(f"Cannot read the formula {text!r}: it has several parts.")

    terms, offsets = [], []
    for term in parsed:
        factors = tuple(expression(factor.expr) for factor in term.factors if factor.expr != "1")
        label = ":".join(factor.label for factor in factors)
        if any(not factor.variables for factor in factors) and not label.startswith("offset("):
            raise ValueError(f"The term {label} has a part with no column. Put arithmetic in I().")
        if not any(any(_OFFSET.findall(factor.code)) for factor in factors):
            terms.append(factors)
        elif len(factors) == 1 and (inside := _offset_argument(factors[0].code)):
            offsets.append(Expression(inside, label, factors[0].variables))
        else:
            raise ValueError(f"An offset must be a term of its own, unlike {label}.")
    if right.count("offset(") != len(offsets):
        raise ValueError("Add each offset once, with '+'. To subtract x, write offset(-x).")
    if any(factor.code == response.code for term in terms for factor in term):
        raise ValueError(f"The response {response.label!r} is also a predictor.")
    named = {variable.column for variable in speller.variables.values()}
    return Formula(text.strip(), response, terms, offsets, [c for c in columns if c in named])


def _offset_argument(code: str) -> str | None:
    match ast.parse(code, mode="eval").body:
        case ast.Call(func=ast.Name(id="offset"), args=[argument], keywords=[]):
            return ast.unparse(argument)
    return None
