"""Compare finished experiments, with a paired significance test of each against the first."""

import json
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from stapes.io.console import harmless
from stapes.report.comparison import compare
from stapes.report.comparison_text import as_lines
from stapes.report.runs import find_runs

SHOWN_SETTINGS = 6  # for each run, without --all


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "runs",
        nargs="+",
        type=Path,
        metavar="DIR",
        help="experiments, such as exp/an4/rnnt, or folders of them, such as exp/an4",
    )
    printed = parser.add_mutually_exclusive_group()
    printed.add_argument("--all", action="store_true", help="list every setting that differs")
    printed.add_argument("--json", action="store_true", help="print one JSON object")


def run(options: Namespace) -> None:
    comparison = compare(find_runs(options.runs))
    if options.json:
        print(json.dumps(comparison))
    else:
        lines = as_lines(comparison, sys.maxsize if options.all else SHOWN_SETTINGS)
        print(harmless("\n".join(lines)))
