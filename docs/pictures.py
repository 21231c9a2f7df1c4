"""Draws the manual's pictures by running its pages. `make pictures` calls this."""

import contextlib
import re
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).resolve().parent
plt.switch_backend("agg")

for page in sorted(DOCS.glob("*.md")):
    text = page.read_text(encoding="utf-8")
    if not re.search(r"```\n\n!\[", text):
        continue
    names = {}
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        # A picture straight after a block of code is that block's last figure.
        for code, picture in re.findall(
            r"```python\n(.*?)```\n(?:\n!\[[^\]]*\]\((.*?)\))?", text, re.S
        ):
            exec(code, names)
            if picture:
                plt.savefig(DOCS / picture, dpi=90)
            plt.close("all")
