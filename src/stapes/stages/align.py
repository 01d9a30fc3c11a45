"""Find when each word of a known transcript is said."""

from argparse import ArgumentParser, Namespace
from contextlib import closing
from pathlib import Path

from stapes.errors import StapesError
from stapes.recognition.transcript import LONGEST_TEXT
from stapes.stages.files_given import each_file, find_audio
from stapes.stages.options import add_model
from stapes.stages.transcripts_out import Writer, add_formats
from stapes.text_files import read_text


def add_arguments(parser: ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument(
        "audio", nargs="+", help="files or folders, each file with NAME.txt beside it"
    )
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--text", help="for one recording: its words, in place of that file")
    source.add_argument("--transcript", type=Path, metavar="FILE", help="or another file with them")
    parser.add_argument(
        "--channel", type=int, metavar="N", help="take this one alone, from 0 (default: their mix)"
    )
    add_formats(parser, "ctm")


def run(options: Namespace) -> None:
    given, transcripts = find_audio(options.audio), {}
    if options.text is None:
        transcripts = {file: options.transcript or Path(file).with_suffix(".txt") for file in given}
    writer = Writer(options, given, other_inputs=transcripts.values())
    if "text" in writer.formats:
        raise StapesError("the text is known already. Choose json, srt, vtt or ctm.")
    if len(given) > 1 and (options.text is not None or options.transcript):
        raise StapesError(
            "one transcript is for one recording. For several, put NAME.txt beside each."
        )

    from stapes.inference.loading import load

    transcriber = load(options.model)

    def align(file: str) -> None:
        text = read_text(transcripts[file], LONGEST_TEXT) if transcripts else options.text
        try:
            writer(file, transcriber.align(file, text, channel=options.channel))
        except StapesError as error:
            raise StapesError(f"{file}: {str(error).removeprefix(f'{Path(file)}: ')}") from None

    with closing(writer):
        each_file(given, align)
