"""Every public name is documented, with its arguments and an example that runs."""

import ast
import doctest
import inspect
import re

import pytest

import covey

# The rest of a family is for contributors. docs/_templates/autosummary/class.rst has this list too.
OF_FAMILY = {"name", "link", "mean"}


def is_public(kind, name):
    return name in OF_FAMILY if kind is covey.Family else not name.startswith("_")


def own_bases(kind):
    return [base for base in kind.__mro__ if base.__module__.startswith("covey.")]


def public_objects():
    """By name. A member that several classes inherit comes once."""
    found = {
        name: getattr(module, name) for module in (covey, covey.datasets) for name in module.__all__
    }
    for kind in list(filter(inspect.isclass, found.values())):
        for base in own_bases(kind):
            for name, member in vars(base).items():
                if is_public(kind, name) and hasattr(member, "__get__"):
                    found[f"{base.__name__}.{name}"] = member
    return found


def each(is_wanted):
    chosen = {name: one for name, one in public_objects().items() if is_wanted(one)}
    return pytest.mark.parametrize("documented", chosen.values(), ids=list(chosen))


def entries(documented, title):
    """The names in a numpydoc section that have a description under them."""
    text = inspect.cleandoc(documented.__doc__)
    section = re.search(rf"^{title}\n-+\n(.*?)(?=\n\n\w+\n-+\n|\Z)", text, re.M | re.S)
    headings = re.findall(r"^(\S.*)\n +\S", section[1], re.M) if section else []
    return [name.lstrip("*") for heading in headings for name in heading.split(", ")]


@each(lambda one: True)
def test_it_has_a_docstring(documented):
    assert documented.__doc__


@each(inspect.isfunction)
def test_its_arguments_and_result_are_described(documented):
    signature = inspect.signature(documented)
    assert sorted(entries(documented, "Parameters")) == sorted(set(signature.parameters) - {"self"})
    assert bool(entries(documented, "Returns")) == (signature.return_annotation is not None)


def attributes(kind):
    """Each name that a class or its methods assign, and the line above that assignment."""
    source = inspect.getsource(kind)
    tree, lines = ast.parse(source).body[0], source.splitlines()
    for statement in tree.body:
        is_method = isinstance(statement, ast.FunctionDef)
        for node in ast.walk(statement):
            if isinstance(getattr(node, "ctx", None), ast.Store):
                owner, _, name = ast.unparse(node).rpartition(".")
                if owner == ("self" if is_method else "") and name.isidentifier():
                    yield name, lines[node.lineno - 2].strip()


@each(inspect.isclass)
def test_its_attributes_are_described(documented):
    for base in own_bases(documented):
        for name, above in attributes(base):
            assert above.startswith("#: ") or not is_public(documented, name), name


@each(callable)
def test_its_example_runs(documented, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = inspect.cleandoc(documented.__doc__).partition("\nExamples\n--------\n")[2]
    example = doctest.DocTestParser().get_doctest(
        text, {"covey": covey}, documented.__qualname__, None, 0
    )
    failed, attempted = doctest.DocTestRunner(verbose=False).run(example)
    assert attempted
    assert not failed
