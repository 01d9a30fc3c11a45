"""Cut long recordings with loose transcripts into utterances. Text that was never spoken, and
speech that was never written, are left out. The result is a manifest that corpus= takes."""

from argparse import ArgumentParser, Namespace

from stapes.cli.recordings import add_recordings
from stapes.stages.segment import segment


def add_arguments(parser: ArgumentParser) -> None:
    add_recordings(parser, "recordings, each with NAME.txt or subtitles beside it")


def run(options: Namespace) -> None:
    segment(
        options.model,
        options.source,
        options.out,
        max_seconds=options.max_seconds,
        settings=options.set,
        shard=options.shard,
        overwrite=options.overwrite,
    )
