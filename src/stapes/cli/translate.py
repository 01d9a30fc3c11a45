"""Translate lines of text, or the speech in audio files. It prints one line for each."""

import logging
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from itertools import groupby, islice
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from stapes.audio.blocks import read_blocks
from stapes.audio.recording import Recording, truncation
from stapes.cli.audio_files import each_file, find_audio, printable
from stapes.cli.options import add_model, add_overrides
from stapes.errors import StapesError
from stapes.io.text_files import raw_lines
from stapes.stages.model_settings import decode_changes

if TYPE_CHECKING:
    from torch import Tensor

    from stapes.bundle import Bundle
    from stapes.nn.inference import Translator

log = logging.getLogger(__name__)

BATCH_LINES = 256
MAX_TOKENS = 1000  # in one line


class _Line(NamedTuple):
    place: str  # for messages, such as `in.txt:6`
    text: str

    @property
    def is_blank(self) -> bool:
        return not self.text.strip()


def add_arguments(parser: ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument(
        "files",
        nargs="*",
        type=Path,
        help="audio, or text with a sentence on each line and a blank line between documents "
        "(default: standard input)",
    )
    parser.add_argument("--text", action="append", default=[], help="a sentence, in place of files")
    parser.add_argument(
        "--to", default="", metavar="LANGUAGE", help="the target language, if the model has several"
    )
    add_overrides(parser)


def run(options: Namespace) -> None:
    import torch

    from stapes.bundle import Bundle
    from stapes.nn.inference import Translator
    from stapes.recognition.inputs import best_device

    bundle = Bundle.load(options.model)
    spec = bundle.spec
    if spec.output != "translation":
        raise StapesError(f"{options.model}: is of the family {spec.name}. Name a translator.")
    takes_speech = spec.input != "text"
    if (options.text and options.files) or (takes_speech and not options.files):
        wanted = "audio files" if takes_speech else "either files or --text"
        raise StapesError(f"give this model {wanted}.")
    bundle.check_language(options.to)
    bundle.model.to(best_device())
    decode = bundle.search_settings(None, decode_changes(options.set))
    if takes_speech:
        bundle.require_audio(decode)
    translator = bundle.for_inference(decode)
    assert isinstance(translator, Translator)
    with torch.inference_mode():
        if takes_speech:
            _from_speech(translator, spec.sample_rate, options)
        else:
            _from_text(bundle, translator, options)


def _from_speech(translator: "Translator[Tensor]", sample_rate: int, options: Namespace) -> None:
    import torch

    def translate(file: str) -> None:
        recording = Recording(Path(file))
        samples = np.concatenate(list(read_blocks(recording, sample_rate)))
        text = translator(torch.from_numpy(samples), options.to)
        print(f"{printable(file)}\t{text}", flush=True)
        if recording.truncated:
            raise truncation(recording.path)

    each_file(find_audio(list(map(str, options.files))), translate)


def _from_text(bundle: "Bundle", translator: "Translator[list[int]]", options: Namespace) -> None:
    for file in options.files or [None]:
        is_interactive = not (file or options.text) and sys.stdin.isatty()
        batch_size: int | None = 1 if is_interactive else BATCH_LINES
        if translator.state_size:  # it uses earlier sentences as context, so it takes a document
            batch_size = None
        for is_blank, lines in groupby(_lines(file, options.text), lambda line: line.is_blank):
            if is_blank:
                for _ in lines:
                    print(flush=True)
                continue
            while batch := list(islice(lines, batch_size)):
                translations = translator.translate(_encoded(bundle, batch), options.to)
                print(*translations, sep="\n", flush=True)


def _encoded(bundle: "Bundle", lines: list[_Line]) -> list[list[int]]:
    sentences = bundle.encode([line.text for line in lines])
    for (place, _), tokens in zip(lines, sentences, strict=True):
        if len(tokens) > MAX_TOKENS:
            raise StapesError(f"{place}: has {len(tokens)} tokens. Give each sentence a line.")
        if bundle.blueprint.input_tokenizer.unk_id in tokens:
            log.warning("%s: has characters that the model has never seen.", place)
    return sentences


def _lines(file: Path | None, texts: list[str]) -> Iterator[_Line]:
    if texts:
        return (_Line(f"--text {number}", text) for number, text in enumerate(texts, 1))
    name = file or "standard input"
    numbered = raw_lines(file or Path("/dev/stdin"))
    return (_Line(f"{name}:{number}", text) for number, text in numbered)
