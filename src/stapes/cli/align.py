"""Forced alignment: find when each word of a known transcript is spoken."""

from argparse import ArgumentParser, Namespace
from contextlib import closing
from pathlib import Path

from stapes.cli.audio_files import each_file, find_audio
from stapes.cli.options import add_asr_model, add_overrides
from stapes.cli.transcript_output import TranscriptWriter, add_formats
from stapes.errors import StapesError
from stapes.io.text_files import read_text
from stapes.recognition.transcript import LONGEST_TEXT
from stapes.stages.model_settings import language_and_decode_changes


def add_arguments(parser: ArgumentParser) -> None:
    add_asr_model(parser, "an ASR model's bundle")
    parser.add_argument(
        "audio", nargs="+", help="files or folders; each file has its transcript in NAME.txt"
    )
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--text", help="the transcript itself, for a single recording")
    source.add_argument(
        "--transcript", type=Path, metavar="FILE", help="or a file that holds that transcript"
    )
    parser.add_argument(
        "--channel",
        type=int,
        metavar="N",
        help="use only this channel, from 0 (default: the mix of all)",
    )
    add_formats(parser, "ctm")
    add_overrides(parser, "the language of the speech, as prepare.text.language=nl")


def run(options: Namespace) -> None:
    language, changes = language_and_decode_changes(options.set)
    if changes:
        raise StapesError("--set: aligning does not search. Give only prepare.text.language.")
    files, transcripts = find_audio(options.audio), {}
    if options.text is None:
        transcripts = {file: options.transcript or Path(file).with_suffix(".txt") for file in files}
    writer = TranscriptWriter(options, files, other_inputs=transcripts.values())
    if "text" in writer.formats:
        raise StapesError("the text is known already. Choose json, srt, vtt or ctm.")
    if len(files) > 1 and (options.text is not None or options.transcript):
        raise StapesError(
            "one transcript is for one recording. For several, put NAME.txt beside each."
        )

    from stapes.inference.loading import load

    transcriber = load(options.model, language=language)

    def align(file: str) -> None:
        text = read_text(transcripts[file], LONGEST_TEXT) if transcripts else options.text
        try:
            writer(file, transcriber.align(file, text, channel=options.channel))
        except StapesError as error:
            raise StapesError(f"{file}: {str(error).removeprefix(f'{Path(file)}: ')}") from None

    with closing(writer):
        each_file(files, align)
