"""Set finished experiments side by side, and test whether each differs from the first."""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path

from stapes.console import harmless
from stapes.report.comparison import compare
from stapes.report.comparison_text import as_lines
from stapes.report.runs import find_runs

SHOWN = 6  # settings of each run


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
        print(harmless("\n".join(as_lines(comparison, 1 << 30 if options.all else SHOWN))))
