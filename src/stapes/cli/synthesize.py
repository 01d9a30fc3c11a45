"""Text to speech (TTS): synthesise text of any length into an audio file."""

import os
from argparse import ArgumentParser, Namespace
from pathlib import Path

from stapes.audio.blocks import check_writable
from stapes.cli.audio_files import names_folder
from stapes.cli.audio_output import (
    add_output,
    add_voice,
    load_bundle,
    report_written,
    voice_changes,
    write_speech,
)
from stapes.cli.options import add_model
from stapes.errors import StapesError
from stapes.io.text_files import raw_lines
from stapes.stages.overwriting import check_outputs


def add_arguments(parser: ArgumentParser) -> None:
    add_model(parser)
    source = parser.add_mutually_exclusive_group()
    source.add_argument("text", nargs="?", help="the text to speak (default: standard input)")
    source.add_argument("--file", type=Path, metavar="FILE", help="or a text file to read out")
    add_output(parser, "FILE", "the audio file to write: wav, flac, ogg or mp3")
    add_voice(parser)


def run(options: Namespace) -> None:
    if names_folder(options.out):
        raise StapesError(f"{options.out}: is a folder. Name a file to write, such as said.wav.")
    check_writable(out := Path(options.out))
    check_outputs([out], [options.file or "/dev/stdin"], options.overwrite)
    if options.text and Path(options.text).suffix and os.path.isfile(options.text):
        raise StapesError(f"{options.text}: is a file. To read it out, give it as --file.")
    bundle = load_bundle(options)
    synthesizer = bundle.synthesizer(**voice_changes(options))
    text, place = options.text, "the text"
    if text is None:
        text = "\n".join(line.strip() for _, line in raw_lines(options.file or Path("/dev/stdin")))
        place = str(options.file or "standard input")
    parts = bundle.speech(text, options.voice, synthesizer, place)
    report_written(write_speech(out, parts, bundle.sample_rate), options.json)
