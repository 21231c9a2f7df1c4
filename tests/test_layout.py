"""Imports run one way, as docs/architecture.md lays out."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import covey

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
