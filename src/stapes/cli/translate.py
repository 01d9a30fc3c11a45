"""Translate lines of text, or the speech in audio files. It prints one line for each."""

import json
import logging
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from stapes.audio.blocks import read_blocks
from stapes.audio.recording import Recording, truncation
from stapes.cli.audio_files import each_file, find_audio, printable
from stapes.cli.options import add_model, add_overrides, add_overwrite, positive
from stapes.errors import StapesError
from stapes.io.files import replacing
from stapes.io.text_files import raw_lines
from stapes.stages.model_settings import decode_changes
from stapes.stages.overwriting import check_outputs, mark_as_result

if TYPE_CHECKING:
    from stapes.bundle.translating import Translating, Translation

log = logging.getLogger(__name__)

BATCH_LINES = 256

Write = Callable[["list[Translation]", str], None]  # an input's translations, and its audio file


def add_arguments(parser: ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument(
        "files",
        nargs="*",
        type=Path,
        help="audio, or lines of text with a blank one between documents (default: standard input)",
    )
    parser.add_argument("--text", action="append", default=[], help="a line, in place of files")
    parser.add_argument(
        "--to", default="", metavar="LANGUAGE", help="the target language, if the model has several"
    )
    parser.add_argument("--out", type=Path, metavar="FILE", help="write here, and print nothing")
    parser.add_argument("--json", action="store_true", help="give lines of JSON, with the scores")
    parser.add_argument(
        "--nbest", type=positive, metavar="N", help="give the N best translations, as JSON"
    )
    add_overrides(parser)
    add_overwrite(parser)


def run(options: Namespace) -> None:
    from stapes.bundle import Bundle
    from stapes.recognition.inputs import best_device

    bundle = Bundle.load(options.model)
    spec = bundle.spec
    if spec.output != "translation":
        raise StapesError(f"{options.model}: is of the family {spec.name}. Name a translator.")
    takes_speech = spec.input != "text"
    if (options.text and options.files) or (takes_speech and not options.files):
        wanted = "audio files" if takes_speech else "either files or --text"
        raise StapesError(f"give this model {wanted}.")
    files = find_audio([*map(str, options.files)]) if takes_speech else options.files
    if options.out:
        check_outputs([options.out], files or ["/dev/stdin"], options.overwrite)
    bundle.model.to(best_device())
    changes = decode_changes(options.set) | ({"nbest": options.nbest} if options.nbest else {})
    translating, failure = bundle.translating(options.to, **changes), None
    with _output(options.out) as emit:
        write = partial(_write, emit, bool(options.json or options.nbest))
        if takes_speech:
            try:
                each_file(files, partial(_from_speech, translating, write))
            except StapesError as error:  # the other recordings' translations are kept
                failure = error
        else:
            for file in options.files or [None]:
                is_typed = not (file or options.text) and sys.stdin.isatty()
                lines = _lines(file, options.text)
                _from_text(translating, write, lines, 1 if is_typed else BATCH_LINES)
    if failure:
        raise failure


@contextmanager
def _output(out: Path | None) -> Iterator[Callable[[str], None]]:
    """A function that prints a line, or writes it to a file that appears only when it is whole."""
    if not out:
        yield partial(print, flush=True)
        return
    with replacing(out) as scratch, scratch.open("w", encoding="utf-8") as stream:
        yield partial(print, file=stream)
    mark_as_result(out)


def _write(
    emit: Callable[[str], None], as_json: bool, nbest: "list[Translation]", audio: str
) -> None:
    if not as_json:
        emit(f"{audio}\t{nbest[0].text}" if audio else nbest[0].text)
        return
    listed = [{"text": text, "score": round(score, 4)} for text, score in nbest]
    row = {"version": 1, **({"path": audio} if audio else {}), **listed[0], "nbest": listed}
    emit(json.dumps(row, ensure_ascii=False))


def _from_speech(translating: "Translating", write: Write, file: str) -> None:
    recording = Recording(Path(file))
    samples = np.concatenate([*read_blocks(recording, translating.bundle.sample_rate)])
    translating.end_document()
    write(translating.speech(samples), printable(file))
    if recording.truncated:
        raise truncation(recording.path)


def _from_text(
    translating: "Translating", write: Write, lines: Iterable[tuple[str, str]], batch_size: int
) -> None:
    bundle, lines = translating.bundle, iter(lines)
    translating.end_document()
    while batch := list(islice(lines, batch_size)):
        places, texts = zip(*batch, strict=True)
        for place, tokens in zip(places, bundle.encode(texts), strict=True):
            if bundle.blueprint.input_tokenizer.unk_id in tokens:
                log.warning("%s: has characters that the model has never seen.", place)
        for nbest in translating.texts(texts):
            write(nbest, "")


def _lines(file: Path | None, texts: list[str]) -> Iterator[tuple[str, str]]:
    """Each line's place, such as `in.txt:6`, and its text."""
    if texts:
        return ((f"--text {number}", text) for number, text in enumerate(texts, 1))
    name = file or "standard input"
    return ((f"{name}:{number}", text) for number, text in raw_lines(file or Path("/dev/stdin")))
