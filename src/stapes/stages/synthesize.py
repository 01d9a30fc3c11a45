"""Speak text of any length into an audio file."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from stapes.audio.blocks import check_writable
from stapes.stages.options import add_model
from stapes.stages.speaking import add_voice, load_speaker, write_audio
from stapes.text_files import raw_lines


def add_arguments(parser: ArgumentParser) -> None:
    add_model(parser)
    source = parser.add_mutually_exclusive_group()
    source.add_argument("text", nargs="?", help="what to say (default: standard input)")
    source.add_argument("--file", type=Path, metavar="FILE", help="or a text file to read out")
    parser.add_argument(
        "--out", type=Path, required=True, metavar="FILE", help="wav, flac, ogg or mp3"
    )
    add_voice(parser)


def run(options: Namespace) -> None:
    check_writable(options.out)
    bundle, synthesiser = load_speaker(options, "tacotron")
    text, place = options.text, "the text"
    if text is None:
        text = "\n".join(line.strip() for _, line in raw_lines(options.file or Path("/dev/stdin")))
        place = str(options.file or "standard input")
    write_audio(
        options.out, bundle.speech(text, options.voice, synthesiser, place), bundle.sample_rate
    )
