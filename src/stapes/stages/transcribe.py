"""Transcribe recordings of any length. By default, prints each one's path, a tab and its text."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from contextlib import closing
from pathlib import Path

from stapes.audio.recording import Recording, truncation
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
    parser.add_argument(
        "--channel",
        type=_channel,
        metavar="N|each",
        help="take this channel alone, from 0, or each one apart (default: their mix)",
    )
    add_overrides(parser)


def run(options: Namespace) -> None:
    given = find_audio(options.audio)
    apart = {file: _channels_of(file) for file in given} if options.channel == "each" else None
    writer = Writer(options, given, apart)

    from stapes.inference.loading import load

    transcriber = load(options.model, **decode_changes(options.set))
    transcriber.max_seconds = options.max_seconds or transcriber.max_seconds
    if (timed := writer.formats != ["text"]) and transcriber.obstacle_to_times:
        raise StapesError(f"{options.model}: {transcriber.obstacle_to_times}")

    def transcribe(file: str) -> None:
        for channel in apart[file] if apart else [options.channel]:
            writer(file, transcript := transcriber.transcribe(file, times=timed, channel=channel))
        if transcript.truncated:
            raise truncation(file)

    with closing(writer):
        each_file(given, transcribe)


def _channels_of(file: str) -> range:
    try:
        return range(Recording(file).channels)
    except StapesError:  # it is reported in its turn
        return range(1)


def _channel(text: str) -> int | str:
    if text != "each" and not text.isdecimal():
        raise ArgumentTypeError("give a number from 0, or each")
    return text if text == "each" else int(text)


def _seconds(text: str) -> float:
    if not 1 <= float(text) <= 3600:
        raise ArgumentTypeError("give from 1 to 3600 seconds")
    return float(text)
