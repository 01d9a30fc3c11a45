"""Rank a corpus's utterances by how likely their labels are to be wrong. Its page plays each one
beside both texts, and saves your corrections for prepare.corrections."""

from argparse import ArgumentParser, Namespace

from stapes.cli.recordings import add_curation, arguments_for
from stapes.stages.audit import audit
from stapes.stages.evaluate import READING


def add_arguments(parser: ArgumentParser) -> None:
    source = "the corpus: a folder, a file, or a known name"
    add_curation(parser, source, "for audit.jsonl and audit.html")


def run(options: Namespace) -> None:
    audit(**arguments_for("audit", options, {*READING} - {"text"}))
