"""Imports run one way, as docs/architecture.md lays out, and only families know their names."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import covey
from covey.families.links import LINKS
from covey.families.registry import FAMILIES

PACKAGE = Path(covey.__file__).parent
LAYERS = [
    ["__init__"],
    ["datasets", "loading"],
    ["models"],
    ["pipeline"],
    ["results"],
    ["fixed_effects", "storage", "terms"],
    ["formula", "sampling", "gp", "backends"],
    ["families"],
    ["priors"],
    ["linalg"],
    ["compiled"],
    ["runtime"],
    ["errors"],
]
DEPTH = {name: depth for depth, names in enumerate(LAYERS) for name in names}
ONLY_IMPORTED_BY = {
    "numba": "compiled",
    "llvmlite": "compiled",
    "formulaic": "formula",
    "cupy": "backends",
}


def imported_modules(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


@pytest.mark.parametrize("layer", DEPTH)
def test_imports_run_one_way(layer):
    for path in [*PACKAGE.glob(f"{layer}.py"), *PACKAGE.glob(f"{layer}/**/*.py")]:
        for root, *rest in imported_modules(path):
            assert ONLY_IMPORTED_BY.get(root, layer) == layer, path
            if root == "covey":
                assert rest[0] == layer or DEPTH[rest[0]] > DEPTH[layer], path
            if root == "covey" and layer == rest[0] == "models":
                assert rest[1] == path.relative_to(PACKAGE).parts[1], path


def test_every_module_has_a_layer():
    assert {
        path.relative_to(PACKAGE).parts[0].removesuffix(".py") for path in PACKAGE.rglob("*.py")
    } == set(DEPTH)


def test_importing_covey_loads_no_slow_library():
    slow = {"scipy.stats", "scipy.spatial", "matplotlib", "xarray", "arviz_stats", "h5py"}
    code = f"import sys, covey; print(*{slow} & set(sys.modules))"
    printed = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert printed.stdout.split() == []


def test_no_file_of_tests_imports_another():
    for path in Path(__file__).parent.rglob("*.py"):
        for parts in imported_modules(path):
            assert not any(part.startswith("test_") for part in parts), path


def subclasses(kind):
    return {name for own in kind.__subclasses__() for name in {own.__name__} | subclasses(own)}


NAMES, CLASSES = {*FAMILIES, *LINKS}, subclasses(covey.Family)
# Words that only look alike: a slab's shape, a function in a formula, and ArviZ's name for the
# coefficients. Each is let off in one file,
# and only where it meets one of these expressions or the table of this name.
HOMONYMS = {
    "models/mixture/priors.py": (
        "gamma",
        {"prior.r_prior", "slab", "SLABS[table.slab]", "_SLAB_DEFAULTS"},
    ),
    "formula/functions.py": ("log", {"NAMESPACE"}),
    "results/fit.py": ("beta", {"coefficients"}),
}


def last_name(node):
    return getattr(node, "attr", None) or getattr(node, "id", None)


def names_in(node, constants):
    """The names of families and links that an expression is, or is a collection of."""
    match node:
        case ast.Constant(str(text)):
            return NAMES & {text.lower(), text.partition("(")[0]}
        case ast.Tuple(parts) | ast.List(parts) | ast.Set(parts) | ast.Dict(parts):
            return set().union(*(names_in(part, constants) for part in parts))
        case ast.Call(function, parts) if last_name(function) in {"set", "frozenset", "tuple"}:
            return names_in(ast.Tuple(parts), constants)
        case ast.Call(function) if last_name(function) in FAMILIES:
            return names_in(function, constants)
        case ast.Subscript(table, key) if last_name(table) in {"LINKS", "FAMILIES"}:
            return names_in(key, constants)
        case ast.Attribute(owner, "name" | "link"):
            return names_in(owner, constants)
        case ast.BinOp(left, ast.BitOr() | ast.Add(), right):
            return names_in(ast.Tuple([left, right]), constants)
        case ast.Name(name) | ast.Attribute(ast.Name("covey" | "families"), name) if (
            name in FAMILIES
        ):
            return {name}
    return constants.get(last_name(node)) or CLASSES & {last_name(node)}


def compared(node):
    """The expressions that a node tells apart by value or by class."""
    match node:
        case ast.Compare(left, _, others):
            return [left, *others]
        case ast.MatchValue(value) | ast.MatchClass(value):
            return [value]
        case ast.Dict(keys) | ast.MatchMapping(keys):
            return keys
        case ast.Call(ast.Name("dict"), _, keywords):
            return [ast.Constant(keyword.arg) for keyword in keywords]
        case ast.Call(ast.Name("isinstance" | "issubclass"), [_, kinds]):
            return [kinds]
        case ast.Call(ast.Attribute(_, "startswith" | "endswith" | "fromkeys"), [first, *_]):
            return [first]
    return []


def comparisons_with_names(source, homonym=(None, set())):
    nodes, constants, assigned_to, found = list(ast.walk(ast.parse(source))), {}, {}, []
    for node in nodes:
        match node:
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, value):
                assigned_to[value] = name
                if not isinstance(value, ast.Dict):  # A table is reported where it is written.
                    constants[name] = names_in(value, constants)
    for node in nodes:
        sides = [side for side in compared(node) if side]
        names = set().union(*(names_in(side, constants) for side in sides))
        if homonym[1] & {assigned_to.get(node), *map(ast.unparse, sides)}:
            names.discard(homonym[0])
        found += [f"line {node.lineno}: {name}" for name in sorted(names)]
    return found


def test_only_the_families_compare_with_a_familys_or_a_links_name():
    found = {}
    for path in PACKAGE.rglob("*.py"):
        if not (name := path.relative_to(PACKAGE).as_posix()).startswith("families/"):
            source = path.read_text(encoding="utf-8")
            found[name] = comparisons_with_names(source, HOMONYMS.get(name, (None, set())))
    assert {name: lines for name, lines in found.items() if lines} == {}


@pytest.mark.parametrize(
    "snippet",
    [
        *(f"family.name == {name!r}" for name in FAMILIES),
        *(f"{name!r} != family.link" for name in LINKS),
        *(f"isinstance(family, {name})" for name in sorted(CLASSES)),
        "link in ('logit', 'probit')",
        "name not in {'gamma'}",
        "name in frozenset(['gamma'])",
        "'poisson' in str(family)",
        "(family.name, family.link) == ('gaussian', 'identity')",
        "str(family) == \"binomial('logit')\"",
        "COUNTS = ['poisson']\nname in COUNTS",
        "family == gaussian()",
        "family.name == covey.poisson().name",
        "link is LINKS['log']",
        "link.startswith('log')",
        "match link:\n    case 'other' | 'probit': pass",
        "match name, link:\n    case (_, 'log'): pass",
        "match family:\n    case Family(link='log'): pass",
        "match family:\n    case Binomial(): pass",
        "{'logit': 2.0}[link]",
        "SD = {**others, 'probit': 1.25}",
        "dict(poisson=1)",
        "isinstance(family, int | binomial.Binomial)",
        "issubclass(kind, (Poisson, int))",
        "type(family) is Gamma",
    ],
)
def test_a_planted_comparison_is_caught(snippet):
    assert comparisons_with_names(snippet)


@pytest.mark.parametrize(
    "snippet",
    [
        "def fit(family='gaussian'): pass",
        "ax.set(**{'xscale': 'log'})",
        "isinstance(f, Family)",
        "rng.gamma(2) < 1",
    ],
)
def test_a_mere_mention_is_not(snippet):
    assert not comparisons_with_names(snippet)


def test_a_homonym_lets_nothing_else_off():
    slab = HOMONYMS["models/mixture/priors.py"]
    assert not comparisons_with_names("prior.r_prior == 'gamma'", slab)
    for snippet in ("family.name == 'gamma'", "slab == 'poisson'", "OTHER = {'gamma': 1}"):
        assert comparisons_with_names(snippet, slab)
