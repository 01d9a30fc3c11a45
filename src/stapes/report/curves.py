"""Learning curves and attention plots, as inline SVG."""

import io
import math
import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, StrMethodFormatter

from stapes.training.history import ValidationPoint

if TYPE_CHECKING:  # it imports torch, which a report does not need
    from stapes.task import Picture

STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "stapes",  # makes the SVG's ids reproducible
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 9,
    "text.parse_math": False,  # a token may be a dollar sign
}


def draw_curves(history: Sequence[ValidationPoint]) -> str:
    """Plot the training loss terms and each dev metric against the epoch, as an `<svg>` element."""
    panels = {"Training loss terms": [point.train for point in history]}
    for name in history[-1].dev:
        title = f"Dev {name.upper()}, % in validation" if name in ("wer", "cer") else f"Dev {name}"
        panels[title] = [
            {"dev": point.dev[name]}
            | {each: metrics[name] for each, metrics in point.by_set.items() if name in metrics}
            for point in history
        ]

    epochs = [point.progress.epochs for point in history]
    rows, columns = _grid(len(panels))
    with matplotlib.rc_context(STYLE):  # type: ignore[arg-type]
        figure = Figure(figsize=(3.3 * columns, 2.5 * rows), layout="constrained")
        for index, (title, by_point) in enumerate(panels.items(), 1):
            axes = figure.add_subplot(rows, columns, index, xlabel="epoch")
            for name in (names := dict.fromkeys(name for row in by_point for name in row)):
                values = [row.get(name, float("nan")) for row in by_point]
                axes.plot(epochs, values, ".-", markersize=3, label=name)
            axes.set_title(title, loc="left")
            axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
            plotted = [value for row in by_point for value in row.values()]
            if plotted and min(plotted) > 0 and max(plotted) > 20 * min(plotted):
                axes.set_yscale("log")
                axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
                axes.yaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
                axes.yaxis.set_minor_formatter(NullFormatter())
            axes.grid(alpha=0.25)
            if len(names) > 1:
                axes.legend(frameon=False)
        return _as_svg(figure)


def draw_pictures(pictures: Mapping[str, "Picture"]) -> str:
    """Plot the pictures, such as attention weights, as one `<svg>` element, or "" for none."""
    if not pictures:
        return ""
    with matplotlib.rc_context(STYLE):  # type: ignore[arg-type]
        most_labels = max(len(picture["rows"]) for picture in pictures.values())
        height = 1 + 0.17 * min(most_labels, 60)
        rows, columns = _grid(len(pictures))
        figure = Figure(figsize=(3.3 * columns, height * rows), layout="constrained")
        for index, (title, picture) in enumerate(pictures.items(), 1):
            axes = figure.add_subplot(rows, columns, index, xlabel=picture["columns"])
            axes.imshow(picture["values"], "Blues", aspect="auto", interpolation="none", vmin=0)
            if any(picture["rows"]):
                axes.set_yticks(range(len(picture["rows"])), picture["rows"])
            axes.set_title(title.removeprefix("attention ")[-36:], loc="left")
        return _as_svg(figure)


def _grid(panels: int) -> tuple[int, int]:
    """The numbers of rows and columns for this many panels, with at most four in a row."""
    rows = math.ceil(panels / 4)
    return rows, math.ceil(panels / rows)


def _as_svg(figure: Figure) -> str:
    image = io.StringIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the browser draws the text, in its own fonts
        figure.savefig(
            image, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Type", "Format"])
        )
    return "<svg" + image.getvalue().partition("<svg")[2]
