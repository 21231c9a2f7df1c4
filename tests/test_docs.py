"""The examples run, and each page's Python blocks run in order as one program."""

import re
import runpy
from pathlib import Path

import pytest

import covey

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def code_of(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.S))


@pytest.mark.parametrize("page", [page for page in PAGES if code_of(page)], ids=lambda p: p.name)
def test_a_pages_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(compile(code_of(page), page.name, "exec"), names)
    assert names["fit"].converged


@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda p: p.name)
def test_an_example_converges(script, capsys):
    runpy.run_path(str(script), run_name="__main__")
    assert "Converged" in capsys.readouterr().out


def test_the_table_of_warnings_has_every_one():
    page = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    warnings = [name for name in covey.__all__ if name.endswith("Warning")]
    assert [name for name in warnings if f"| `{name}` |" not in page] == []


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_links_lead_to_files_and_headings():
    for page in [*PAGES, ROOT / "CHANGELOG.md", ROOT / "CONTRIBUTING.md"]:
        text = page.read_text(encoding="utf-8")
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name} links to {path}"
            assert not anchor or anchor in anchors_of(target), f"{page.name} links to #{anchor}"
