"""Runs the quick start on an installed Covey, away from the checkout. `make wheel` calls this."""

import contextlib
import re
import tempfile
from pathlib import Path

import numpy as np

import covey
from covey.backends.cuda import source_for
from covey.families.base import Outcome
from covey.families.registry import FAMILIES

root = Path(__file__).resolve().parent.parent
assert not Path(covey.__file__).is_relative_to(root / "src")
for make in FAMILIES.values():
    rows = make().rows(Outcome(make(), np.full(2, 0.5)))
    assert "fused_values" in source_for(rows, 2)
page = (root / "docs" / "quick-start.md").read_text(encoding="utf-8")
with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.S)), {})
