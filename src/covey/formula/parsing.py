"""From a formula's text to its parts."""

import ast
import contextlib
import re
from collections.abc import Collection, Iterator, Sequence

import formulaic
from formulaic.errors import FormulaicError

from covey.formula.limits import MOST_K
from covey.formula.operators import parsed_terms
from covey.formula.parts import Expression, Formula, GroupTerm, Smooth, distinct
from covey.formula.spelling import STRING, Speller
from covey.formula.splitting import Summand, split

TOO_DEEP = "A term of the formula is too long or nested too deeply. Compute it in the data first."
_OFFSET = re.compile(rf"{STRING}|(\boffset\()")
_USUAL_K = 10

_Terms = list[tuple[Expression, ...]]


def parse(
    text: str,
    columns: Collection[str],
    outside_dot: Collection[str] = (),
    computed: Sequence[str] = (),
) -> Formula:
    """Parse against the names of the data's columns. Nothing is evaluated.

    The `computed` expressions are read as a response would be, and are outside the dot too.
    """
    if not isinstance(text, str):
        raise TypeError(f"formula must be a string such as 'y ~ x', not {type(text).__name__}.")
    speller = Speller(dict.fromkeys(columns))
    speller.refuse_unquoted_columns(text)
    left, right, others = split(text)
    bars = [other for other in others if not other.is_smooth]
    with _reading(", ".join(computed), speller):
        besides = {own: _computed(own, speller) for own in computed}
    with _reading(text, speller):
        code = speller.rewrite(left, as_code=True)
        # The dot leaves out the columns that are spelt before it.
        ids = [_ids(bar, speller) for bar in bars]
        speller.set_dot(outside_dot)
        fixed = speller.fixed_terms(right)
        response = _expression(ast.unparse(ast.parse(code, mode="eval")), speller)
        terms, offsets = _terms(fixed, speller)
        groups = [
            term for bar, own in zip(bars, ids, strict=True) for term in _groups(bar, own, speller)
        ]
        smooths = [_smooth(other, terms, speller) for other in others if other.is_smooth]
    named = {variable.column for variable in speller.variables.values()}
    mentioned = [column for column in columns if column in named]
    formula = Formula(text.strip(), response, terms, offsets, mentioned, groups, smooths, besides)
    is_id = any(part.plain_label == response.label for part in formula.ids)
    if is_id or any(factor.code == response.code for factor in formula.factors()):
        raise ValueError(f"The response {response.label!r} is also a predictor.")
    return formula


@contextlib.contextmanager
def _reading(text: str, speller: Speller) -> Iterator[None]:
    try:
        yield
    except (RecursionError, MemoryError):
        raise ValueError(TOO_DEEP) from None
    except (FormulaicError, SyntaxError) as error:
        reason = error.msg if isinstance(error, SyntaxError) else str(error).partition("\n")[0]
        raise ValueError(f"Cannot read the formula {text!r}: {speller.label(reason)}") from None


def _expression(code: str, speller: Speller) -> Expression:
    return Expression(code, speller.label(code), speller.variables_in(code))


def _computed(text: str, speller: Speller) -> Expression:
    speller.refuse_unquoted_columns(text)
    code = speller.rewrite(split(f"{text} ~ 1")[0], as_code=True)
    if not (found := _expression(ast.unparse(ast.parse(code, mode="eval")), speller)).variables:
        raise ValueError(f"{text} uses no column of the data.")
    return found


def _terms(right: str, speller: Speller) -> tuple[_Terms, list[Expression]]:
    """And the offsets."""
    parsed, terms, offsets = parsed_terms(right), [], []
    if not isinstance(parsed, formulaic.SimpleFormula):
        raise SyntaxError("it has several parts.")
    for term in parsed:
        factors = tuple(_expression(f.expr, speller) for f in term.factors if f.expr != "1")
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
    return terms, offsets


def _offset_argument(code: str) -> str | None:
    match ast.parse(code, mode="eval").body:
        case ast.Call(func=ast.Name(id="offset"), args=[argument], keywords=[]):
            return ast.unparse(argument)
    return None


def _ids(bar: Summand, speller: Speller) -> _Terms:
    """One product for each group that the term stands for: `a/b` is `a` and `a:b`."""
    tokens = bar.halves()[2]
    if ("name", ".") not in tokens:
        terms, offsets = _terms(speller.rewrite(tokens, as_ids=True), speller)
        if len(terms) > 1 and not terms[0] and not offsets:
            return terms[1:]
    raise ValueError(f"After its bar, {bar.text} must name the groups, as g, a:b or a/b do.")


def _groups(bar: Summand, ids: _Terms, speller: Speller) -> list[GroupTerm]:
    tokens, symbol, _ = bar.halves()
    terms, offsets = _terms(speller.rewrite(tokens), speller)
    if offsets:
        raise ValueError(f"An offset has no effect to vary by group. Move it out of {bar.text}.")
    if not terms:
        raise ValueError(f"{bar.text} has no effects. Keep its intercept or add a slope.")
    return [GroupTerm(terms, own, symbol == "|") for own in ids]


def _smooth(summand: Summand, terms: _Terms, speller: Speller) -> Smooth:
    text = summand.text
    call = ast.parse(f"s({speller.rewrite(summand.inside, as_code=True)})", mode="eval").body
    assert isinstance(call, ast.Call)
    options, basis = _smooth_options(text, call.keywords)
    if len(call.args) != 1:
        raise ValueError(
            f"A smooth is of one number, as in s(x) or s(x, k=20), unlike {text}. For a surface, "
            "cross two splines: ns(x, df=4) * ns(z, df=4)."
        )
    k = getattr(options["k"], "value", None) if "k" in options else _USUAL_K
    if not isinstance(k, int | float) or k not in range(3, MOST_K + 1):
        raise ValueError(f"In {text}, k must be a whole number from 3 to {MOST_K}.")
    variable = _expression(ast.unparse(call.args[0]), speller)
    by = _expression(ast.unparse(options["by"]), speller) if "by" in options else None
    for part in filter(None, (variable, by)):
        if not part.variables or any(_OFFSET.findall(part.code)):
            raise ValueError(f"In {text}, {part.label} must be a column, or computed from one.")
    alone = distinct(term for term in terms if len(term) == 1)
    if by is None or any(factor.plain_label == by.plain_label for factor in alone):
        return Smooth(variable, int(k), basis == "cr", by)
    return Smooth(
        variable, int(k), basis == "cr", by, _expression(f"center({variable.code})", speller)
    )


def _smooth_options(
    text: str, keywords: Sequence[ast.keyword]
) -> tuple[dict[str | None, ast.expr], str]:
    """Its k and by, as far as they are given; and its basis."""
    options = {keyword.arg: keyword.value for keyword in keywords}
    if len(options) < len(keywords):
        raise ValueError(f"{text} gives an argument twice.")
    basis = getattr(options.pop("bs"), "value", None) if "bs" in options else "tp"
    if basis == "re":
        raise ValueError(f"Write {text} as a group term: (1 | g), or (0 + x | g) for a slope.")
    if basis not in ("cr", "tp"):
        raise ValueError(
            f"A smooth's bs can be 'tp' or 'cr', unlike that of {text}. For a cycle, "
            "write cc(x, df=6); for a curve in each group, s(x, by=g)."
        )
    if unknown := [name for name in options if name not in ("k", "by")]:
        raise ValueError(f"A smooth takes k and by, but {text} has {unknown[0]}.")
    return options, str(basis)
