"""Learning curves and attention plots, as inline SVG."""

import io
import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, StrMethodFormatter

from stapes.training.history import Epoch

STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "stapes",  # the same run draws the same bytes
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 9,
    "text.parse_math": False,  # a token may be a dollar sign
}


def draw_curves(history: Sequence[Epoch]) -> str:
    panels = {"Training loss terms": [epoch.train for epoch in history]}
    for name in history[-1].dev:
        title = (
            f"Dev {name.upper()}, % (greedy search)" if name in ("wer", "cer") else f"Dev {name}"
        )
        panels[title] = [{name: epoch.dev[name]} for epoch in history]

    lines, columns = _grid(len(panels))
    with matplotlib.rc_context(STYLE):  # type: ignore[arg-type]
        figure = Figure(figsize=(3.3 * columns, 2.5 * lines), layout="constrained")
        for index, (title, rows) in enumerate(panels.items(), 1):
            axes = figure.add_subplot(lines, columns, index, xlabel="epoch")
            for name in (names := dict.fromkeys(name for row in rows for name in row)):
                values = [row.get(name, float("nan")) for row in rows]
                axes.plot(
                    [epoch.epoch for epoch in history], values, ".-", markersize=3, label=name
                )
            axes.set_title(title, loc="left")
            axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
            every = [value for row in rows for value in row.values()]
            if every and min(every) > 0 and max(every) > 20 * min(every):
                axes.set_yscale("log")
                axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
                axes.yaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
                axes.yaxis.set_minor_formatter(NullFormatter())
            axes.grid(alpha=0.25)
            if len(names) > 1:
                axes.legend(frameon=False)
        return _as_svg(figure)


def draw_pictures(pictures: Mapping[str, Mapping[str, Any]]) -> str:
    if not pictures:
        return ""
    with matplotlib.rc_context(STYLE):  # type: ignore[arg-type]
        height = 1 + 0.17 * min(max(len(own["rows"]) for own in pictures.values()), 60)
        lines, columns = _grid(len(pictures))
        figure = Figure(figsize=(3.3 * columns, height * lines), layout="constrained")
        for index, (title, own) in enumerate(pictures.items(), 1):
            axes = figure.add_subplot(lines, columns, index, xlabel=own["columns"])
            axes.imshow(own["values"], "Blues", aspect="auto", interpolation="none", vmin=0)
            if any(own["rows"]):
                axes.set_yticks(range(len(own["rows"])), own["rows"])
            axes.set_title(title.removeprefix("attention ")[-36:], loc="left")
        return _as_svg(figure)


def _grid(panels: int) -> tuple[int, int]:
    lines = math.ceil(panels / 4)
    return lines, math.ceil(panels / lines)


def _as_svg(figure: Figure) -> str:
    image = io.StringIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the browser draws the text, in its own fonts
        figure.savefig(
            image, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Type", "Format"])
        )
    return "<svg" + image.getvalue().partition("<svg")[2]
