"""Cut long recordings with loose transcripts into utterances. Text that was never spoken, and
speech that was never written, are left out. The result is a manifest that corpus= takes."""

from argparse import ArgumentParser, Namespace

from stapes.cli.recordings import add_curation, arguments_for
from stapes.stages.segment import segment


def add_arguments(parser: ArgumentParser) -> None:
    source = "a folder of recordings, each with NAME.txt or subtitles beside it"
    add_curation(parser, source, "for segments.jsonl and its account")


def run(options: Namespace) -> None:
    segment(**arguments_for("segment", options))
