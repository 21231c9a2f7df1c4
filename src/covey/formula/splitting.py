"""Finds a formula's group terms and smooths in its text alone, before any data are seen."""

import itertools
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from covey.formula.functions import LEVEL_FUNCTIONS, R_SPELLINGS
from covey.formula.spelling import TOKEN, Token, tokens_of, unquoted

_MAY_HAVE_COMPONENTS = re.compile(r"\||\bs\s*\(")
_BARS = ("|", "||")


@dataclass(frozen=True)
class Summand:
    """A group term or a smooth, as its `text` has it, and the tokens `inside` its brackets.

    `places` are those of all its tokens in the formula, with any sign before it.
    """

    text: str
    inside: Sequence[Token]
    is_smooth: bool
    is_subtracted: bool
    places: range

    def halves(self) -> tuple[Sequence[Token], str, Sequence[Token]]:
        """Of a group term: what varies, the bar, and what it varies by."""
        bar, *others = _outermost(self.inside, _BARS)
        if others:
            raise ValueError(
                f"{self.text} has more than one bar. Covey does not link terms as brms' |ID| "
                "does: put the effects that are correlated in one term, as in (1 + x | g)."
            )
        if not 0 < bar < len(self.inside) - 1:
            raise ValueError(f"{self.text} needs something on each side of its bar, as in (1 | g).")
        return self.inside[:bar], self.inside[bar][1], self.inside[bar + 1 :]


def has_components(text: Any) -> bool:
    """Whether it adds a group term or a smooth. Parsing refuses any that is written otherwise."""
    return bool(summands(text))


def summands(text: Any) -> list[Summand]:
    if not isinstance(text, str) or not _MAY_HAVE_COMPONENTS.search(text):
        return []
    tokens, spans = tokens_of(text), [match.span() for match in TOKEN.finditer(text)]
    if not (first := _right_side(tokens)):
        return []
    signs = (first + at for at in _outermost(tokens[first:], ("+", "-")))
    found = []
    for start, stop in itertools.pairwise(sorted({first, *signs, len(tokens)})):
        sign = tokens[start][1]
        body = start + (sign in ("+", "-"))
        own = _unwrapped(tokens[body:stop])
        is_smooth = own[:1] == [("name", "s")] and _is_wrapped(own[1:])
        if is_smooth or (len(own) < stop - body and _outermost(own, _BARS)):
            written = text[spans[body][0] : spans[stop - 1][1]]
            inside = own[2:-1] if is_smooth else own
            found.append(Summand(written, inside, is_smooth, sign == "-", range(start, stop)))
    return found


def split(text: str) -> tuple[list[Token], list[Token], list[Summand]]:
    """The response, the fixed terms, and the rest."""
    tokens, others = tokens_of(text), summands(text)
    if not (first := _right_side(tokens)):
        raise ValueError(f"The formula must have the form 'response ~ predictors', not {text!r}.")
    fixed = tokens[first:]
    for other in reversed(others):
        if other.is_subtracted:
            raise ValueError(f"{other.text} can only be added to a formula, with '+'.")
        del fixed[other.places.start - first : other.places.stop - first]
    if others and fixed[:1] == [("symbol", "+")] and len(fixed) > 1:
        del fixed[0]
    return tokens[: first - 1], fixed or [("number", "1")], others


def intercept_column(summand: Summand) -> str | None:
    """The g of `(1 | g)`, or None for any other term."""
    if summand.is_smooth or summand.is_subtracted:
        return None
    varying, _, ids = summand.halves()
    if R_SPELLINGS.get(ids[0][1], ids[0][1]) in LEVEL_FUNCTIONS and _is_wrapped(ids[1:]):
        ids = ids[2:-1]
    is_column = len(ids) == 1 and ids[0][0] in ("name", "quoted")
    return unquoted(*ids[0]) if is_column and varying == [("number", "1")] else None


def without(text: str, summand: Summand) -> str:
    """The formula as it would have been written without one term."""
    ends = [match.end() for match in TOKEN.finditer(text)]
    before, after = text[: ends[summand.places[0] - 1]], text[ends[summand.places[-1]] :]
    if before.endswith("~"):
        after = " " + (after.strip().removeprefix("+").strip() if after.strip() else "1")
    return before + after


def _right_side(tokens: list[Token]) -> int:
    """Where it starts, or 0 if the formula lacks a side."""
    return tokens.index(("symbol", "~"), 1) + 1 if ("symbol", "~") in tokens[1:-1] else 0


def _depths(tokens: Sequence[Token]) -> list[int]:
    """How many brackets are open after each."""
    steps = ((text in ("(", "[", "{")) - (text in (")", "]", "}")) for _, text in tokens)
    return list(itertools.accumulate(steps))


def _outermost(tokens: Sequence[Token], symbols: Collection[str]) -> list[int]:
    return [
        at for at, depth in enumerate(_depths(tokens)) if not depth and tokens[at][1] in symbols
    ]


def _is_wrapped(tokens: Sequence[Token]) -> bool:
    """In one pair of parentheses."""
    if len(tokens) < 2 or (tokens[0][1], tokens[-1][1]) != ("(", ")"):
        return False
    *inner, last = _depths(tokens)
    return min(inner) > 0 == last


def _unwrapped(tokens: list[Token]) -> list[Token]:
    while _is_wrapped(tokens):
        tokens = tokens[1:-1]
    return tokens
