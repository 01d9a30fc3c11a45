"""Transcribe recordings of any length. By default, prints each one's path, a tab and its text."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from contextlib import closing
from pathlib import Path

from stapes.errors import StapesError
from stapes.stages.files_given import each_file, find_audio
from stapes.stages.options import add_overrides, decode_changes
from stapes.stages.transcripts_out import Writer, add_formats


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--model", type=Path, required=True, metavar="DIR_OR_FILE", help="a bundle, or an export"
    )
    parser.add_argument("audio", nargs="+", help="files or folders, at any sample rate")
    add_formats(parser, "text")
    parser.add_argument(
        "--max-seconds",
        type=_seconds,
        metavar="N",
        help="cut longer audio at its pauses (default: the longest in training, from 5 to 30)",
    )
    add_overrides(parser)


def run(options: Namespace) -> None:
    from stapes.inference.loading import load

    writer = Writer(options, given := find_audio(options.audio))
    transcriber = load(options.model, **decode_changes(options.set))
    transcriber.max_seconds = options.max_seconds or transcriber.max_seconds
    if (timed := writer.formats != ["text"]) and transcriber.obstacle_to_times:
        raise StapesError(f"{options.model}: {transcriber.obstacle_to_times}")
    with closing(writer):
        each_file(given, lambda file: writer(file, transcriber.transcribe(file, times=timed)))


def _seconds(text: str) -> float:
    if not 1 <= float(text) <= 3600:
        raise ArgumentTypeError("give from 1 to 3600 seconds")
    return float(text)
