"""The table of `effects`, as a forest plot."""

import re
from typing import Any

import numpy as np
import pandas as pd

from covey.formula.levels import written
from covey.results import figures
from covey.results.figures import GUIDE, panel, plain
from covey.terms.regression import Regression

_MOST_ROWS, _LONGEST_SIDE = 300, 26
_RATIO_RANGE = (1e-100, 1e100)


def contrasts(
    table: pd.DataFrame, model: Regression, are_ratios: bool, level: float, ax: Any
) -> Any:
    """The rows of one contrast stand together, so that its groups are easy to compare."""
    if len(table) > _MOST_ROWS:
        raise ValueError(
            f"This plot takes up to {_MOST_ROWS} effects, not {len(table):,}. Name a variable."
        )
    groups = list(table.columns[: table.columns.get_loc("variable")])
    codes = table.groupby(["variable", "contrast"], sort=False).ngroup().to_numpy()
    table = table.iloc[np.argsort(codes, kind="stable")]
    labels, places, headings = list[str](), [], []
    for (variable, contrast), rows in table.groupby(["variable", "contrast"], sort=False):
        sides = re.split("( [-/] )", contrast, maxsplit=1)
        name = f"{plain(variable)}: {''.join(plain(side, _LONGEST_SIDE) for side in sides)}"
        if groups and codes.any():
            headings.append(len(labels))
            labels.append(name)
        for values in rows[groups].itertuples(index=False) if groups else [()]:
            places.append(len(labels))
            labels.append(
                ", ".join(plain(f"{g} = {written(v)}") for g, v in zip(groups, values, strict=True))
                or name
            )
    ax = panel(ax, 4.6 + 0.075 * max(map(len, labels)), 1.2 + 0.25 * len(labels))
    if are_ratios:
        table = table.assign(**table[["mean", "lower", "upper"]].clip(*_RATIO_RANGE))
    ax.axvline(float(are_ratios), color=GUIDE, linewidth=0.8, linestyle="--")
    figures.point_ranges(ax, places, table, across=True)
    figures.note_rows(ax, np.array(places)[table["lower"].isna()], "not determined by the data")
    ax.set_yticks(range(len(labels)), labels)
    ax.set_ylim(len(labels) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)
    if groups and not headings:
        ax.set_title(name, fontsize=10)
    for at in headings:
        ax.get_yticklabels()[at].set_fontweight("bold")
    if are_ratios:
        figures.ratio_axis(ax, "x")
    else:
        ax.locator_params(axis="x", nbins=6)
    what = f"{'Ratio of' if are_ratios else 'Difference in'} {plain(expected_label(model))}"
    ax.set_xlabel(f"{what}\nwith {100 * level:g}% interval")
    return ax


def expected_label(model: Regression) -> str:
    family, response = model.outcome.family, model.design.response
    if family.counts_successes and model.outcome.trials is None:
        return f"P({response.success})"
    return "probability" if family.counts_successes or family.has_cuts else response.label
