"""What all plots share. They rely on lightness and line style, so they read well in greyscale."""

import math
import textwrap
from typing import Any

import numpy as np

INK, BAND, GUIDE = "#17365d", "#b9cde5", "#8c8c8c"
# They differ in lightness too.
COLOURS = (INK, "#d55e00", "#009e73", "#8e44ad", "#56b4e9", "#b8860b", "#cc79a7", "#555555")
LINE_STYLES = ("-", "--", ":", "-.")
MARKERS = ("o", "s", "^", "D")
_LONGEST_LABEL = 48


def plain(label: Any, longest: int = _LONGEST_LABEL) -> str:
    """A user's text as text: matplotlib would read dollar signs as mathematics."""
    text = "".join(c if c.isprintable() else " " for c in str(label))
    if len(text) > longest:
        text = f"{text[: longest // 2]}…{text[1 - longest // 2 :]}"
    return text.replace("$", r"\$")


def title(ax: Any, label: Any) -> None:
    """Of a narrow panel."""
    ax.set_title(
        textwrap.fill(plain(label), 26, break_on_hyphens=False).replace("\\\n$", "\n\\$"),
        fontsize=10,
    )


def panel(ax: Any, width: float = 6.0, height: float = 4.0) -> Any:
    return panels(ax, 1, size=(width, height))[0]


def panels(
    ax: Any, count: int, columns: int | None = None, size: tuple[float, float] = (2.8, 2.0)
) -> np.ndarray:
    """`count` axes: those given, a grid drawn in the place of one given, or a new figure's."""
    columns = columns or min(count, max(3, math.ceil(math.sqrt(count * 0.7))))
    rows = math.ceil(count / columns)
    if ax is None:
        import matplotlib.pyplot as plt

        inches = columns * size[0], rows * size[1]
        axes = plt.subplots(rows, columns, figsize=inches, squeeze=False, layout="constrained")[1]
    elif np.size(ax) >= count:
        return _tidy(np.ravel(ax)[:count])
    elif np.size(ax) == 1:
        whole = np.ravel(ax)[0]
        axes = whole.get_subplotspec().subgridspec(rows, columns).subplots(squeeze=False)
        whole.set_axis_off()
    else:
        raise ValueError(f"This plot has {count} panels, but ax holds {np.size(ax)} axes.")
    for spare in axes.ravel()[count:]:
        spare.remove()
    return _tidy(axes.ravel()[:count])


def _tidy(axes: np.ndarray) -> np.ndarray:
    for ax in axes:
        ax.spines[["top", "right"]].set_visible(False)
    return axes


def band(ax: Any, x: Any, table: Any, number: int = 0, label: str | None = None) -> None:
    """A table's mean as a line, within its interval. Each `number` has a style of its own."""
    ax.fill_between(
        x, table["lower"], table["upper"], color=COLOURS[number], alpha=0.2, linewidth=0
    )
    ax.plot(x, table["mean"], color=COLOURS[number], linestyle=LINE_STYLES[number % 4], label=label)


def share_limits(axes: Any, which: str = "xy") -> None:
    """The widest of any, so that panels can be read against each other."""
    for axis in which:
        limits = np.array([getattr(ax, f"get_{axis}lim")() for ax in axes])
        widest = limits.min(), limits.max()
        for ax in axes:
            ax.set(**{f"{axis}lim": widest if limits[0, 0] < limits[0, 1] else widest[::-1]})


def point_ranges(ax: Any, places: Any, table: Any, across: bool = False, **style: Any) -> None:
    """A table's mean as a point on its interval, which runs upwards or `across`."""
    lines = ax.hlines if across else ax.vlines
    lines(places, table["lower"], table["upper"], color=style.get("color", INK), linewidth=1.1)
    where = (table["mean"], places) if across else (places, table["mean"])
    ax.plot(*where, **({"marker": "o", "markersize": 4.5, "color": INK} | style), linestyle="none")


def label_rows(ax: Any, labels: Any) -> None:
    """Rows from the top down, at 0, 1, 2 and so on."""
    ax.set_yticks(range(len(labels)), [plain(label) for label in labels])
    ax.set_ylim(len(labels) - 0.4, -0.6)


def label_columns(ax: Any, labels: Any) -> None:
    """At 0, 1, 2 and so on. Of many, only some are named."""
    ticks = range(0, len(labels), 1 + len(labels) // 13)
    names = [plain(labels[at]) for at in ticks]
    is_crowded = len(names) * max(map(len, names)) > 45
    ax.set_xticks(ticks, names, **({"rotation": 35, "ha": "right"} if is_crowded else {}))
    ax.set_xlim(-0.5, len(labels) - 0.5)


def legend(ax: Any, title: str) -> None:
    """Beside the axes, where it hides nothing. matplotlib would drop a label such as "_a"."""
    lines = [line for line in ax.lines if not line.get_label().startswith("_child")]
    options = {"frameon": False, "loc": "upper left", "bbox_to_anchor": (1, 1), "title": title}
    ax.legend(
        lines,
        [f" {line.get_label()}"[not line.get_label().startswith("_") :] for line in lines],
        **options,
    )


def note_rows(ax: Any, places: Any, text: str) -> None:
    """Says why these rows have nothing to show."""
    style = {"color": GUIDE, "style": "italic", "ha": "center", "va": "center"}
    for place in places:
        ax.text(0.5, place, text, transform=ax.get_yaxis_transform(), **style)


def ratio_axis(ax: Any, which: str) -> None:
    """Make "x" or "y" a log axis in plain numbers, once everything is drawn."""
    ax.set(**{f"{which}scale": "log"})
    ax.autoscale_view()
    label_ratios(getattr(ax, f"{which}axis"), *getattr(ax, f"get_{which}lim")())


def label_ratios(axis: Any, low: float, high: float) -> None:
    """matplotlib's own labels, such as 1.05 x 10^0, run into each other on a short range."""
    from matplotlib import ticker

    if high < 8 * low:
        axis.set_major_locator(ticker.MaxNLocator(5, steps=[1, 2, 5, 10]))
    else:
        subs = (1, 2, 5) if high < 200 * low else (1,)
        axis.set_major_locator(ticker.LogLocator(subs=subs, numticks=7))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_locator(ticker.NullLocator())
