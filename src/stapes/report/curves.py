"""Learning curves, scores against the amount of data, and attention plots, as inline SVG."""

import io
import math
import warnings
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import TYPE_CHECKING, NamedTuple

import matplotlib
from matplotlib.axes import Axes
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


class SizedScore(NamedTuple):
    """A model's score with its 95% interval, and the amount of data that it was trained on."""

    size: float
    value: float
    low: float
    high: float


def draw_curves(history: Sequence[ValidationPoint]) -> str:
    """Plot the training loss terms and each dev metric against the epoch, as an `<svg>` element."""
    panels = {"Training loss terms": [point.train for point in history]}
    for name in history[-1].dev:
        panels[_title_of(name)] = [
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
            _finish_curves(axes, title, [value for row in by_point for value in row.values()])
            if len(names) > 1:
                axes.legend(frameon=False)
        return _as_svg(figure)


def draw_overlaid(runs: Sequence[tuple[str, Sequence[ValidationPoint]]]) -> str:
    """Plot the training loss and each dev metric of several named runs together, as an `<svg>`."""
    metrics = dict.fromkeys(name for _, history in runs for name in history[-1].dev)
    panels = {"Main training loss": ""} | {_title_of(metric): metric for metric in metrics}
    rows, columns = _grid(len(panels))
    with matplotlib.rc_context(STYLE):  # type: ignore[arg-type]
        height = 2.6 * rows + 0.2 * len(runs)  # the legend has a line for each run
        figure = Figure(figsize=(3.3 * max(columns, 2), height), layout="constrained")
        for index, (title, metric) in enumerate(panels.items(), 1):
            axes = figure.add_subplot(rows, columns, index, xlabel="epoch")
            plotted: list[float] = []
            for number, (_, history) in enumerate(runs):
                values = [p.dev.get(metric, math.nan) if metric else p.main_loss for p in history]
                epochs = [point.progress.epochs for point in history]
                axes.plot(epochs, values, _dashes(number), marker=".", markersize=3)
                plotted += filter(math.isfinite, values)
            _finish_curves(axes, title, plotted)
        labels = [name for name, _ in runs]
        figure.legend(axes.lines, labels, loc="outside lower left", frameon=False)
        return _as_svg(figure)


def draw_score_by_size(
    panels: Mapping[str, Sequence[tuple[str, Sequence[SizedScore]]]], unit: str
) -> str:
    """Plot scores against the amount of training data, on a log scale, as an `<svg>` element.

    Args:
        panels: By title, the named lines of a panel. A line joins the mean score at each size.
        unit: What the sizes measure.
    """
    with matplotlib.rc_context(STYLE):  # type: ignore[arg-type]
        figure = Figure(figsize=(10, 3), layout="constrained")
        for index, (title, lines) in enumerate(panels.items(), 1):
            axes, means = figure.add_subplot(1, len(panels), index, xlabel=unit, xscale="log"), []
            for _, points in lines:
                sizes = sorted({point.size for point in points})
                scores = [fmean(p.value for p in points if p.size == size) for size in sizes]
                means += axes.plot(sizes, scores)
                at, values, lows, highs = zip(*points, strict=True)
                axes.vlines(at, lows, highs, means[-1].get_color(), alpha=0.4)
                axes.plot(at, values, "o", markersize=4, color=means[-1].get_color())
            ticks = sorted({point.size for _, points in lines for point in points})
            axes.set_xticks(
                ticks, [f"{size:.3g}" if size < 1e3 else f"{size:,.0f}" for size in ticks]
            )
            axes.minorticks_off()
            axes.set_title(title, loc="left")
            axes.grid(alpha=0.25)
            if len(lines) > 1:
                axes.legend(means, [name for name, _ in lines], frameon=False)
        return _as_svg(figure)


def _title_of(metric: str) -> str:
    return f"Dev {metric.upper()}, % in validation" if metric in ("wer", "cer") else f"Dev {metric}"


def _dashes(number: int) -> str:
    """Tells apart the lines of one colour, as there are only ten colours."""
    return ("-", "--", ":", "-.")[number // 10 % 4]


def _finish_curves(axes: Axes, title: str, plotted: Sequence[float]) -> None:
    axes.set_title(title, loc="left")
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    if plotted and min(plotted) > 0 and max(plotted) > 20 * min(plotted):
        axes.set_yscale("log")
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.yaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
        axes.yaxis.set_minor_formatter(NullFormatter())
    axes.grid(alpha=0.25)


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
