"""Compare finished experiments, with a paired significance test of each against the first. A page
shows their curves overlaid, and the utterances that changed."""

import json
import logging
import os
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from stapes.cli.options import add_overwrite
from stapes.errors import StapesError
from stapes.io.console import harmless
from stapes.report.comparison import RunComparison, compare
from stapes.report.comparison_text import as_lines
from stapes.report.runs import Run, find_runs
from stapes.stages.overwriting import check_outputs
from stapes.stages.report import is_page

log = logging.getLogger(__name__)

SHOWN_SETTINGS = 6  # for each run, without --all


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "runs",
        nargs="+",
        type=Path,
        metavar="DIR",
        help="experiments, such as exp/an4/rnnt, or folders of them, such as exp/an4",
    )
    parser.add_argument(
        "--out",
        type=Path,
        metavar="FILE",
        help="the HTML page (default: compare.html beside the first experiment; none with --json)",
    )
    add_overwrite(parser)
    printed = parser.add_mutually_exclusive_group()
    printed.add_argument("--all", action="store_true", help="list every setting that differs")
    printed.add_argument("--json", action="store_true", help="print one JSON object")


def run(options: Namespace) -> None:
    comparison = compare(runs := find_runs(options.runs))
    if options.json:
        print(json.dumps(comparison))
    else:
        lines = as_lines(comparison, sys.maxsize if options.all else SHOWN_SETTINGS)
        print(harmless("\n".join(lines)), flush=True)
    if options.out:
        _write_page(options.out, runs, comparison, options.overwrite)
    elif not options.json:
        page = Path(os.path.normpath(runs[0].folder / ".." / "compare.html"))
        try:
            _write_page(page, runs, comparison, options.overwrite)
        except (StapesError, OSError) as error:  # the experiments may be a colleague's
            log.warning("No page was written. %s", StapesError.of(error))


def _write_page(page: Path, runs: list[Run], comparison: RunComparison, overwrite: bool) -> None:
    from stapes.report.comparison_page import write_comparison  # matplotlib is slow to import

    check_outputs([page], [run.folder / "report.html" for run in runs], overwrite or is_page(page))
    write_comparison(page, runs, comparison)
    log.info("Wrote %s", page)
