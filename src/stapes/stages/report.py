"""Write an experiment's scores, learning curves and errors as one HTML page."""

import logging
from argparse import ArgumentParser, Namespace
from pathlib import Path

from stapes.stages.options import add_paths
from stapes.stages.overwriting import add_overwrite, check_outputs
from stapes.text_files import first_characters

log = logging.getLogger(__name__)

TITLE_END = " · Stapes</title>"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--results",
        type=Path,
        required=True,
        metavar="DIR",
        help="the folder with train/, model/, export/, test.hyp and metrics.json",
    )
    parser.add_argument(
        "--about", type=Path, metavar="FILE", help="the run's settings/report.yaml, for its command"
    )
    add_paths(parser, "data", out=("FILE", "the page; the clips that it plays go beside it"))
    add_overwrite(parser)


def run(options: Namespace) -> None:
    from stapes.report.page import write_page

    results, page = options.results, options.out
    folders = results / "train", results / "model", results / "export", options.data
    inputs = [file for folder in folders for file in folder.glob("*") if file.suffix != ".html"]
    inputs += filter(None, [results / "metrics.json", *results.glob("*.hyp"), options.about])
    check_outputs([page], inputs, options.overwrite or _is_report(page))
    write_page(page, results, options.data, options.about)
    log.info("Wrote %s", page)


def _is_report(file: Path) -> bool:
    """Then it is an earlier result of this command, wherever it was copied or restored from."""
    return file.is_file() and TITLE_END in first_characters(file, 1000)
