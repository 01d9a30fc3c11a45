"""Write a prepared corpus in another toolkit's layout, with a folder for each split."""

import logging
from argparse import ArgumentParser, Namespace

from stapes.corpus.config import SPLITS
from stapes.corpus.manifest import read_split, require_audio
from stapes.corpus.writing import WRITERS, Target
from stapes.files import replacing_folder
from stapes.stages.options import add_paths

log = logging.getLogger(__name__)


def add_arguments(parser: ArgumentParser) -> None:
    add_paths(parser, "data", out=("DIR", "a new or empty folder"))
    parser.add_argument("--format", required=True, choices=WRITERS)


def run(options: Namespace) -> None:
    require_audio(options.data)
    with replacing_folder(options.out, owns=()) as scratch:
        for split in SPLITS:
            target = Target(scratch / split, options.out / split)
            WRITERS[options.format](read_split(options.data, split), target)
    log.info("Wrote %s", options.out)
