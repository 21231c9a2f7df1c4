"""The printout of a fit, as text and as HTML."""

import html
import math
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

_WIDTH = 100
_HEADINGS = ["mean", "sd", "2.5%", "50%", "97.5%", "ESS", "R-hat"]
_MOST_ROWS = 60


class Code(str):
    """A remark that is to be copied, so it is never wrapped."""


@dataclass(frozen=True)
class Report:
    title: str
    facts: Sequence[tuple[str, str]]
    summary: pd.DataFrame
    remarks: Sequence[str]

    @property
    def _headings(self) -> list[str]:
        return _HEADINGS + ["PIP"] * ("pip" in self.summary)

    def text(self) -> str:
        margin = max(len(name) for name, _ in self.facts) + 3
        facts, indent = [], " " * margin
        for name, value in self.facts:
            label = f"{name and name + ':':{margin}}"
            wrapper = textwrap.TextWrapper(_WIDTH, initial_indent=label, subsequent_indent=indent)
            facts.append(wrapper.fill(_printable(value)))
        rows = [["", *self._headings]]
        rows += [[_printable(name), *cells] for name, *cells in self._rows()]
        widths = [max(len(row[column]) for row in rows) for column in range(len(rows[0]))]
        table = [
            "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]).rstrip()
            for name, *cells in rows
        ]
        remarks = [
            f"    {_printable(remark)}"
            if isinstance(remark, Code)
            else textwrap.fill(_printable(remark), _WIDTH)
            for remark in self._remarks()
        ]
        return "\n".join([self.title, *facts, "", *table, "", *remarks])

    def html(self) -> str:
        def row(name: str, cells: Sequence[str], tag: str = "td", side: str = "right") -> str:
            inside = (f'<{tag} style="text-align:{side}">{html.escape(c)}</{tag}>' for c in cells)
            return f'<tr><th style="text-align:left">{html.escape(name)}</th>{"".join(inside)}</tr>'

        facts = "".join(row(name, [value], side="left") for name, value in self.facts)
        body = "".join(row(name, cells) for name, *cells in self._rows())
        tags = ((remark, "pre" if isinstance(remark, Code) else "p") for remark in self._remarks())
        remarks = "".join(f"<{tag}>{html.escape(remark)}</{tag}>" for remark, tag in tags)
        # The classes stop notebooks from reading dollar signs in names as mathematics.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{html.escape(self.title)}</b></p>'
            f"<table>{facts}</table><table><thead>{row('', self._headings, 'th')}</thead>"
            f"<tbody>{body}</tbody></table>{remarks}</div>"
        )

    def _rows(self) -> list[list[str]]:
        rows = [_row(str(name), values) for name, values in self.summary.iterrows()]
        if len(rows) <= _MOST_ROWS:
            return rows
        return [*rows[: _MOST_ROWS - 11], ["..."] + [""] * len(self._headings), *rows[-10:]]

    def _remarks(self) -> list[str]:
        if len(self.summary) <= _MOST_ROWS:
            return list(self.remarks)
        return [f"summary() lists all {len(self.summary):,} parameters.", *self.remarks]


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _printable(text: str) -> str:
    """Control characters in a user's labels must not reach the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def _row(name: str, values: pd.Series) -> list[str]:
    """Estimates are rounded at the second digit of their spread."""
    spread = (values["q97.5"] - values["q2.5"]) / (4 if values["sd"] >= 0 else 40)
    # A long tail must not round the rest of the posterior away.
    spread = min(
        spread, values["q50"] - values["q2.5"] or spread, values["q97.5"] - values["q50"] or spread
    )
    place = math.floor(math.log10(spread)) - 1 if 0 < spread < math.inf else -3
    figures = []
    for value in values[["mean", "sd", "q2.5", "q50", "q97.5"]]:
        # Quantiles with no sd can span orders of magnitude, so each keeps two digits of its own.
        has_own = math.isnan(values["sd"]) and 0 < value < math.inf
        own = math.floor(math.log10(value)) - 1 if has_own else place
        figures.append(_figure(value, min(place, own)))
    checks = [(values["ess"], ",.0f"), (values["r_hat"], ".3f")]
    checks += [(values["pip"], ".2f")] if "pip" in values else []
    return [name, *figures, *("" if math.isnan(value) else format(value, f) for value, f in checks)]


def _figure(value: float, place: int) -> str:
    if not math.isfinite(value):
        return "" if math.isnan(value) else str(value)
    if -7 <= place <= 0 and abs(value) < 1e12:
        return f"{value:z,.{-place}f}"
    if 0 < place <= 6 and abs(value) < 1e12:
        return f"{round(value, -place):z,.0f}"
    digits = math.floor(math.log10(abs(value))) - place if value else 0
    return f"{value:.{min(max(digits, 1), 15)}e}"
