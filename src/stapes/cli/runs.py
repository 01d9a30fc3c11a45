"""List every run, on any node: its state, epoch, best dev score, time left, size and folder, and
the settings that set it apart from the others on its corpus."""

import json
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from itertools import groupby
from operator import attrgetter

from stapes.cli.options import add_out_folder, out_folder
from stapes.io.console import columns, duration_in_words, harmless, size_in_words
from stapes.runs.listing import ListedRun, list_runs

SHOWN_SETTINGS = 4
HEADER = ("name", "state", "epoch", "best dev", "left", "size", "folder", "set apart by")


def add_arguments(parser: ArgumentParser) -> None:
    add_out_folder(parser)
    parser.add_argument("--json", action="store_true", help="print a JSON list, with every detail")


def run(options: Namespace) -> None:
    out = out_folder(options)
    runs = list_runs(out) if options.out or out.exists() else []
    if options.json:
        print(json.dumps([asdict(each) for each in runs], default=str))
    elif runs:
        tables = (_lines([*same]) for _, same in groupby(runs, attrgetter("corpus")))
        print(harmless("\n\n".join(map("\n".join, tables))))
    else:
        print(f"{out} has no runs.")


def _lines(runs: Sequence[ListedRun]) -> Iterator[str]:
    yield from columns([HEADER, *map(_cells, runs)])
    for each in runs:
        if each.note:
            yield f"  {each.name} ({each.state}): {each.note.splitlines()[0]}"


def _cells(run: ListedRun) -> tuple[object, ...]:
    settings = [
        f"{key}={value if isinstance(value, str) else json.dumps(value, separators=(',', ':'))}"
        for key, value in run.differs.items()
    ]
    if len(settings) > SHOWN_SETTINGS:
        settings[SHOWN_SETTINGS:] = [f"and {len(settings) - SHOWN_SETTINGS} more"]
    return (
        run.name,
        f"running on {run.host}" if run.state == "running" and run.host else run.state,
        f"{round(run.epoch, 1):g}" + (f"/{round(run.epochs, 1):g}" if run.epochs else ""),
        "" if run.best is None else f"{run.metric} {run.best:.4g}",
        duration_in_words(run.seconds_left) if run.seconds_left else "",
        size_in_words(run.bytes),
        run.folder,
        " ".join(settings),
    )
