"""Which formulas may be evaluated when they come from a file."""

import ast
import re

import numpy as np

from covey.formula.functions import NAMESPACE
from covey.formula.parts import Expression, Formula

_NUMPY_NAMES = {
    *(name for name, value in vars(np).items() if isinstance(value, np.ufunc)),
    *("clip", "e", "mean", "median", "min", "max", "pi", "quantile", "round", "std", "where"),
}
_CONTRASTS = ("treatment", "sum", "helmert", "diff", "poly", "SAS")
_PLAIN_NODES = (
    *(ast.Expression, ast.Call, ast.BoolOp, ast.UnaryOp, ast.Compare, ast.List, ast.Tuple),
    *(ast.operator, ast.boolop, ast.unaryop, ast.cmpop, ast.Load),
)


def check_safe(formula: Formula) -> None:
    """Arithmetic, comparisons and the documented functions pass; nothing else does."""
    for expression in formula.expressions():
        if not _is_safe(ast.parse(expression.code, mode="eval"), expression):
            raise ValueError(
                f"This fit's formula would run {expression.label!r}, which is not on the list of "
                "safe expressions. If you trust the file, open it with load(path, trusted=True)."
            )


def _is_safe(node: ast.AST, expression: Expression) -> bool:
    match node:
        case ast.Attribute(value=ast.Name(id="np"), attr=name):
            return name in _NUMPY_NAMES
        case ast.Attribute(value=ast.Name(id="contr"), attr=name):
            return name in _CONTRASTS
        case ast.Name(id=name):
            return name in expression.variables or (name in NAMESPACE and name != "np")
        case ast.Constant(value=str(text)):
            # formulaic parses a term's text again, so quotes could break out of it.
            return text.isprintable() and not re.search(r"""['"`\\]""", text)
        case ast.Constant(value=value):
            return value is None or isinstance(value, int | float)
        case ast.keyword(arg=name):
            allowed = name is not None and not name.startswith("_")
        case ast.BinOp(left=left, right=right):
            # A repeated list, or 9 ** 9 ** 9, is no model's arithmetic. A unit such as 10 ** 5 is.
            numbers = all(_is_number(side) for side in (left, right))
            has_column = any(getattr(n, "id", "") in expression.variables for n in ast.walk(node))
            powers = sum(isinstance(n, ast.Pow | ast.LShift) for n in ast.walk(node))
            allowed = numbers and (has_column or powers <= 1)
        case _:
            allowed = isinstance(node, _PLAIN_NODES)
    return allowed and all(_is_safe(child, expression) for child in ast.iter_child_nodes(node))


def _is_number(node: ast.expr) -> bool:
    is_text = isinstance(node, ast.Constant) and isinstance(node.value, str)
    return not (is_text or isinstance(node, ast.List | ast.Tuple))
