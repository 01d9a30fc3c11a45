"""Text to speech (TTS): synthesise text of any length into an audio file."""

import os
import shutil
import sys
import tempfile
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from stapes.audio.blocks import WRITTEN, check_writable
from stapes.cli.audio_files import names_folder
from stapes.cli.audio_output import (
    Written,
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
from stapes.synthesis.script import PARAGRAPH_PAUSE, SENTENCE_PAUSE, as_text, has_words, with_pauses
from stapes.text.normalise import clean

if TYPE_CHECKING:
    from stapes.synthesis.recordings import Speech

STANDARD_OUTPUT = "-"


class Text(NamedTuple):
    """What one audio file will say."""

    words: str
    place: str  # what messages call it
    line: int = 0  # its number, with `--each-line`


def add_arguments(parser: ArgumentParser) -> None:
    add_model(parser)
    source = parser.add_mutually_exclusive_group()
    source.add_argument("text", nargs="?", help="the text to speak (default: standard input)")
    source.add_argument("--file", type=Path, metavar="FILE", help="or a text file to read out")
    meaning = "the audio file to write: wav, flac, ogg or mp3; or - for wav on standard output"
    add_output(parser, "FILE", meaning, required=False)
    parser.add_argument(
        "--each-line",
        action="store_true",
        help="write a file for each line, named by its number, into the folder that --out names",
    )
    parser.add_argument(
        "--print-text",
        action="store_true",
        help="print what will be spoken; without --out, make no audio",
    )
    parser.add_argument(
        "--speed", type=float, metavar="FACTOR", help="the speaking rate, such as 1.2 (default: 1)"
    )
    for unit, seconds in (("sentence", SENTENCE_PAUSE), ("paragraph", PARAGRAPH_PAUSE)):
        parser.add_argument(
            f"--{unit}-pause",
            type=float,
            default=seconds,
            metavar="SECONDS",
            help=f"the silence between {unit}s (default: {seconds})",
        )
    add_voice(parser)


def run(options: Namespace) -> None:
    from stapes.synthesis.recordings import spoken
    from stapes.synthesis.voices import checked_voice

    _check_destination(options)
    texts = _read_texts(options)
    outputs = _plan_outputs(options, texts)
    bundle, speed = load_bundle(options), {} if options.speed is None else {"speed": options.speed}
    synthesizer = bundle.synthesizer(**voice_changes(options) | speed)
    # Every text is checked before any is spoken.
    scripts = [bundle.script(text.words, synthesizer, text.place) for text in texts]
    timed = [with_pauses(s, options.sentence_pause, options.paragraph_pause) for s in scripts]
    if options.print_text:
        for script in scripts:
            print(" ".join(as_text(script).split()) if options.each_line else as_text(script))
    if options.out is None:
        return
    voice, rate, faults = checked_voice(options.voice, synthesizer), bundle.sample_rate, []
    if options.out == STANDARD_OUTPUT:
        report_written(_to_standard_output(spoken(synthesizer, timed[0], voice), rate), False)
        return
    for out, pieces in zip(outputs, timed, strict=True):
        written = write_speech(out, spoken(synthesizer, pieces, voice), rate)
        try:
            report_written(written, options.json)
        except StapesError as cut_off:  # the other lines are still wanted
            faults.append(str(cut_off))
    if faults:
        raise StapesError("\n".join(faults))


def _check_destination(options: Namespace) -> None:
    out = options.out
    if options.json and options.print_text:
        raise StapesError("--json and --print-text would both print. Give one of them.")
    if out is None:
        if not options.print_text:
            raise StapesError("name the audio file with --out, or give --print-text.")
    elif out == STANDARD_OUTPUT:
        if options.each_line or options.json or options.print_text:
            raise StapesError(
                "--out - fills standard output with one recording. With --each-line, --json or "
                "--print-text, name a file or a folder."
            )
        if sys.stdout.isatty():
            raise StapesError("--out - would write audio to the terminal. Pipe it into a player.")
    elif options.each_line:
        if os.path.isfile(out) or (Path(out).suffix.lower() in WRITTEN and not names_folder(out)):
            raise StapesError(f"{out}: is one file. With --each-line, name a folder.")
    elif names_folder(out):
        raise StapesError(
            f"{out}: is a folder. Name a file to write, such as said.wav, or give --each-line."
        )
    else:
        check_writable(Path(out))


def _read_texts(options: Namespace) -> list[Text]:
    if options.text is None:
        lines = [line.strip() for _, line in raw_lines(options.file or Path("/dev/stdin"))]
        place = str(options.file or "standard input")
    elif Path(options.text).suffix and os.path.isfile(options.text):
        raise StapesError(f"{options.text}: is a file. To read it out, give it as --file.")
    else:
        lines, place = options.text.split("\n"), "the text"
    if not options.each_line:
        return [Text("\n".join(lines), place)]
    texts = [
        Text(line, f"{place}:{n}", n) for n, line in enumerate(lines, 1) if has_words(clean(line))
    ]
    if not texts:
        raise StapesError(f"{place}: has nothing to say. Give some words.")
    return texts


def _plan_outputs(options: Namespace, texts: list[Text]) -> list[Path]:
    """The file for each text, checked so that writing it loses nothing."""
    if options.out in (None, STANDARD_OUTPUT):
        return []
    out = Path(options.out)
    outputs = [out / f"{text.line:04}.wav" for text in texts] if options.each_line else [out]
    check_outputs(outputs, [options.file or "/dev/stdin"], options.overwrite)
    return outputs


def _to_standard_output(parts: Iterable["Speech"], rate: int) -> Written:
    """Write a wav file there. It is made whole first, since its header states its length."""
    with tempfile.TemporaryDirectory() as folder:
        written = write_speech(file := Path(folder) / "speech.wav", parts, rate)
        with file.open("rb") as audio:
            shutil.copyfileobj(audio, sys.stdout.buffer)
    sys.stdout.buffer.flush()
    return replace(written, out="standard output")
