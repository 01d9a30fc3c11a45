"""Write an experiment's scores, learning curves and errors as one self-contained HTML page."""

import logging
from argparse import ArgumentParser, Namespace
from pathlib import Path

from stapes.files import write_text
from stapes.stages.options import add_paths

log = logging.getLogger(__name__)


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
    add_paths(parser, "data", out=("FILE", "the page"))


def run(options: Namespace) -> None:
    from stapes.report.page import render

    write_text(options.out, render(options.results, options.data, options.about))
    log.info("Wrote %s", options.out)
