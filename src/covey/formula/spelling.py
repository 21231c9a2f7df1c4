"""Rewrites a formula as R users type it into one that formulaic cannot misread.

Every column is replaced by an alias, so that no name is taken for a keyword, an attribute, an
operator or a function, and every name is resolved before anything is evaluated.
"""

import ast
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from covey.errors import listed, suggestion
from covey.formula.columns import quoted
from covey.formula.functions import LEVEL_FUNCTIONS, NAMESPACE, R_SPELLINGS
from covey.formula.limits import check_width

STRING = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
TOKEN = re.compile(
    rf"""(?P<quoted>`[^`]+`|Q\(\s*(?:{STRING})\s*\))
    |(?P<string>{STRING})
    |(?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?(?![\w.]))
    |(?P<name>[\w.]+)
    |(?P<symbol>\*\*|[=!<>]=|%in%|%%|%/%|//|&&|\|\||\S)""",
    re.VERBOSE,
)
_ALIAS = re.compile(rf"{STRING}|\b(_v\d+_)")
_ARITHMETIC = {"^": "**", "%%": "%", "%/%": "//"}
_LOGIC = {"!": "not", "&&": "&", "||": "|", "%in%": "in"}
_PYTHON_SYMBOLS = _ARITHMETIC | _LOGIC
_ADVICE = {
    "weights": " Name the column in the argument weights= or survey_weights=.",
    "trials": " Write the response as cbind(successes, trials - successes).",
    "s": " A smooth must be a term of its own, added with '+'. For a curve in each group, write "
    "s(x, by=g).",
    **dict.fromkeys(
        ("te", "ti", "t2"),
        " Smooths are of one number. For a surface, cross two splines: ns(x, df=4) * ns(z, df=4).",
    ),
    **dict.fromkeys(
        ("gr", "mm", "us", "diag", "ar1"),
        " A group term is written (1 + x | g), or (1 + x || g) for no correlations.",
    ),
}
_PYTHON_WORDS = ("True", "False", "None", "and", "or", "not", "in")

# Its kind, which is a group of `TOKEN`, and its text.
Token = tuple[str, str]


@dataclass(frozen=True)
class Variable:
    column: str
    spelling: str = field(compare=False)
    as_stored: bool = False


class Speller:
    def __init__(self, columns: Collection[str]) -> None:
        self.columns = columns
        self.variables: dict[str, Variable] = {}
        self._aliases: dict[Variable, str] = {}
        self._dot: list[str] = []
        self._taken = 0

    def set_dot(self, outside: Collection[str]) -> None:
        """From now on, '.' stands for the columns that are neither spelt yet nor `outside` it."""
        taken = {variable.column for variable in self.variables.values()} | set(outside)
        self._dot = [column for column in self.columns if column not in taken]
        self._taken = len(taken)

    def fixed_terms(self, tokens: Sequence[Token]) -> str:
        right = self.rewrite(tokens)
        check_width(len(self.variables) - self._taken - right.count("-"))
        return right

    def variables_in(self, code: str) -> dict[str, Variable]:
        return {alias: self.variables[alias] for alias in _ALIAS.findall(code) if alias}

    def label(self, code: str) -> str:
        """Rewritten code under the user's names again."""
        if code in self.variables:
            variable = self.variables[code]
            return variable.spelling if variable.spelling.startswith("Q(") else variable.column
        for r_name, python_name in R_SPELLINGS.items():
            code = code.replace(f"{python_name}(", f"{r_name}(")
        return _ALIAS.sub(lambda at: self.variables[at[1]].spelling if at[1] else at[0], code)

    def _alias(self, variable: Variable) -> str:
        alias = self._aliases.setdefault(variable, f"_v{len(self._aliases)}_")
        self.variables.setdefault(alias, variable)
        return alias

    def rewrite(self, tokens: Sequence[Token], as_code: bool = False, as_ids: bool = False) -> str:
        """As a Python expression, or as terms for formulaic. Ids are taken as they are stored."""
        texts = ["", "", *(text for _, text in tokens), ""]
        in_code = [as_code]  # One entry for each open bracket: is it Python inside?
        rewritten = []
        for position, (kind, text) in enumerate(tokens):
            earlier, before, _, after = texts[position : position + 4]
            if kind == "symbol":
                called = position > 0 and tokens[position - 1][0] == "name"
                if text in "([{":
                    in_code.append(in_code[-1] or called or text == "{")
                elif text in ")]}":
                    in_code.pop()
                if not in_code:
                    break
                if in_code[-1]:
                    _check_precedence(text, texts, position + 2)
                    text = _PYTHON_SYMBOLS.get(text, text)
                else:
                    _check_operator(text, texts[: position + 2], after)
            elif kind == "number" and not in_code[-1] and before not in ("^", "**"):
                nested = len(in_code) > 1 and not {"|", "||"} & set(texts)
                if text not in ("0", "1") or nested or {before, after} & set("*/:"):
                    raise ValueError(
                        f"The {text} in the formula is not a term. Put arithmetic in I()."
                    )
            elif kind == "string":
                text = _without_brackets(text)
            elif text == "." and not in_code[-1]:
                if not self._dot:
                    raise ValueError("The '.' in the formula stands for no columns.")
                check_width(len(self._dot) - texts.count("-"))
                aliases = (self._alias(Variable(column, quoted(column))) for column in self._dot)
                text = f"({' + '.join(aliases)})"
            elif kind == "name" and in_code[-1] and after == "=":
                # An argument such as R's include.lowest.
                text = "from_" if text == "from" else text.replace(".", "_")
            elif kind in ("name", "quoted"):
                function = R_SPELLINGS.get(earlier, earlier)
                stored = function in LEVEL_FUNCTIONS and before == "(" and after in (",", ")")
                stored |= as_ids and not in_code[-1]
                text = self._resolve(kind, text, in_code[-1], after == "(", stored)
            rewritten.append(text if text == "(" and called else f" {text}")
        _check_brackets(tokens)
        return "".join(rewritten).strip()

    def _resolve(self, kind: str, text: str, in_code: bool, called: bool, stored: bool) -> str:
        name = unquoted(kind, text)
        if name in self.columns and not called:
            return self._alias(Variable(name, text, stored))
        if kind == "name" and (called or in_code):
            root, _, attributes = text.partition(".")
            if text in R_SPELLINGS:
                return R_SPELLINGS[text]
            if attributes and root in self.columns and root not in ("np", "contr"):
                return f"{self._alias(Variable(root, root, '.' in attributes))}.{attributes}"
            if root in NAMESPACE or text in (*_PYTHON_WORDS, "offset") or (attributes and not root):
                return text
        if called:
            raise ValueError(
                f"The formula calls {name!r}, which is not a function that Covey knows."
                + (
                    _ADVICE.get(name)
                    or suggestion(name, NAMESPACE)
                    or " Compute that column in the data first."
                )
            )
        raise ValueError(
            f"The formula uses {name!r}, which is not a column of the data."
            + (suggestion(name, self.columns) or f" Its columns are {listed(self.columns)}.")
        )

    def refuse_unquoted_columns(self, formula: str) -> None:
        bare = re.sub(rf"`[^`]*`|{STRING}", "``", formula)
        for column in self.columns:
            if column not in bare or quoted(column) == column or not re.search(r"[^\W\d]", column):
                continue
            is_call = column.partition("(")[0] in (*NAMESPACE, "s")
            is_word = re.fullmatch(r"[\w.]+", column)
            stands_alone = rf"(?<![\w.]){re.escape(column)}(?![\w.])"
            if not (is_call or is_word) and re.search(stands_alone, bare):
                raise ValueError(f"Put the column {column!r} between backticks: `{column}`.")


def tokens_of(formula: str) -> list[Token]:
    return [(match.lastgroup or "", match.group()) for match in TOKEN.finditer(formula)]


def unquoted(kind: str, text: str) -> str:
    if kind != "quoted":
        return text
    return (text[1:-1] if text[0] == "`" else ast.literal_eval(text[1:])).strip()


def _check_brackets(tokens: Sequence[Token]) -> None:
    brackets = "".join(text for kind, text in tokens if kind == "symbol" and text in "([{}])")
    unclosed = list[str]()
    for bracket in brackets:
        if unclosed and unclosed[-1] + bracket in ("()", "[]", "{}"):
            unclosed.pop()
        else:
            unclosed.append(bracket)
    if unclosed:
        raise ValueError("The formula's brackets do not match.")


def _without_brackets(string: str) -> str:
    """The same text by escapes, since formulaic would try to match the brackets of '(0,5]'."""
    return re.sub(r"\\.|([][(){}`])", lambda at: rf"\x{ord(at[1]):x}" if at[1] else at[0], string)


def _check_precedence(symbol: str, texts: Sequence[str], place: int) -> None:
    """R's remainder and whole division bind more tightly than `*` and `/`, and Python's do not."""
    depth = 0
    for text in reversed(texts[:place] if symbol in ("%%", "%/%") else []):
        depth += (text == ")") - (text == "(")
        if depth < 0 or (depth == 0 and text in ("+", "-", ",", "<", ">", "==", "&", "|")):
            return
        if depth == 0 and text in ("*", "/"):
            raise ValueError(f"Use brackets to show whether {text} or {symbol} comes first.")


def _check_operator(symbol: str, earlier: Sequence[str], after: str) -> None:
    if symbol == "%in%":
        raise ValueError("Write a nested term as g / x or g:x, not with %in%.")
    if symbol in ("|", "||"):
        raise ValueError(
            "A group term must stand in parentheses of its own, added with '+', as in "
            "y ~ x + (1 | g). For a logical or, write I(a | b)."
        )
    if symbol == "~":
        raise ValueError("The formula has more than one '~'.")
    if symbol not in ("^", "**"):
        return
    start, depth = len(earlier) - 1, int(earlier[-1] == ")")
    while depth:
        start -= 1
        depth += (earlier[start] == ")") - (earlier[start] == "(")
    if earlier[start] == "(" and earlier[start - 1][-1:].isalnum():
        start -= 1
    elif {"+", "*", "."} & set(earlier[start:]):
        return  # Several terms, crossed with each other.
    base = "".join(earlier[start:])
    raise ValueError(
        f"In a formula, {base}{symbol}{after} is not a power. Write I({base}^{after})."
    )
