"""Convert a prepared corpus to the layout of Kaldi, WeNet or NeMo, with a folder per split."""

import logging
from argparse import ArgumentParser, Namespace

from stapes.cli.options import add_paths
from stapes.corpus.config import SPLITS
from stapes.corpus.manifest import read_split, require_audio
from stapes.corpus.writing import WRITERS, Target
from stapes.io.files import replacing_folder

log = logging.getLogger(__name__)


def add_arguments(parser: ArgumentParser) -> None:
    add_paths(parser, "data", out=("DIR", "a new or empty folder"))
    parser.add_argument("--format", required=True, choices=WRITERS, help="the toolkit's layout")


def run(options: Namespace) -> None:
    require_audio(options.data)
    with replacing_folder(options.out, owns=()) as scratch:
        for split in SPLITS:
            target = Target(scratch / split, options.out / split)
            WRITERS[options.format](read_split(options.data, split), target)
    log.info("Wrote %s", options.out)
