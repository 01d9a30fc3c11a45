"""Rank a corpus's utterances by how likely their labels are to be wrong. Its page plays each one
beside both texts, and saves your corrections for prepare.corrections."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from stapes.cli.options import add_asr_model, add_overrides, add_overwrite, add_source
from stapes.stages.audit import audit


def add_arguments(parser: ArgumentParser) -> None:
    add_asr_model(parser, "an ASR model's bundle")
    add_source(parser)
    parser.add_argument(
        "--out", type=Path, required=True, metavar="DIR", help="for audit.jsonl and audit.html"
    )
    add_overrides(
        parser, "settings of decode, prepare.text.language, and those for reading the source"
    )
    add_overwrite(parser)


def run(options: Namespace) -> None:
    audit(
        options.model,
        options.source,
        options.out,
        settings=options.set,
        overwrite=options.overwrite,
    )
