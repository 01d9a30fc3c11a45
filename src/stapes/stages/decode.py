"""Transcribe prepared sets with a bundle, from their audio, as SPLIT.hyp files."""

import logging
from argparse import ArgumentParser, Namespace

from stapes.corpus.manifest import read_split
from stapes.scoring.transcripts import write_transcripts
from stapes.stages.options import add_paths, add_recipe, recipe_for

log = logging.getLogger(__name__)


def add_arguments(parser: ArgumentParser) -> None:
    add_paths(parser, "model", "data", out=("DIR", "where the hypotheses go"))
    parser.add_argument(
        "--splits", nargs="+", default=["dev", "test"], metavar="NAME", help="default: dev test"
    )
    add_recipe(parser)


def run(options: Namespace) -> None:
    settings = recipe_for("decode", options).decode
    splits = {split: read_split(options.data, split) for split in options.splits}

    from stapes.bundle import Bundle
    from stapes.inference import best_device, transcribe_all

    recogniser = Bundle.load(options.model).recogniser(settings).to(best_device())
    for split, utterances in splits.items():
        texts = transcribe_all(recogniser, utterances, f"Decoding {split}")
        write_transcripts(options.out / f"{split}.hyp", texts)
        log.info("Decoded %d %s utterances", len(texts), split)
