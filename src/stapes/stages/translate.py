"""Translate lines of text, or audio files. Prints a line for each."""

import logging
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from itertools import groupby, islice
from pathlib import Path
from typing import Any

import numpy as np

from stapes.audio.blocks import read_blocks
from stapes.audio.recording import Recording, truncation
from stapes.errors import StapesError
from stapes.stages.files_given import each_file, find_audio, printable
from stapes.stages.options import add_model, add_overrides, decode_changes
from stapes.text.vocabulary import UNKNOWN
from stapes.text_files import raw_lines

log = logging.getLogger(__name__)

TOGETHER, LONGEST = 256, 1000  # lines, and the tokens of one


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
    parser.add_argument("--to", default="", metavar="LANGUAGE", help="if the model has several")
    add_overrides(parser)


def run(options: Namespace) -> None:
    import torch

    from stapes.assembling import checked
    from stapes.bundle import Bundle
    from stapes.inference.inputs import best_device

    bundle = Bundle.load(options.model)
    recipe = bundle.blueprint.recipe
    if recipe.metric != "bleu":
        raise StapesError(f"{options.model}: is of the family {recipe.family}. Name a translator.")
    if (options.text and options.files) or (recipe.hears and not options.files):
        wanted = "audio files" if recipe.hears else "either files or --text"
        raise StapesError(f"give this model {wanted}.")
    bundle.check_language(options.to)
    bundle.model.to(best_device())
    decode = checked(bundle.blueprint, None, decode_changes(options.set))
    if recipe.hears:
        bundle.require_audio(decode)
    translator = bundle.assembled(decode)
    with torch.inference_mode():
        if recipe.hears:
            _from_speech(translator, options)
        else:
            _from_text(bundle, translator, options)


def _from_speech(translator: Any, options: Namespace) -> None:
    import torch

    def translate(file: str) -> None:
        recording = Recording(Path(file))
        samples = np.concatenate(list(read_blocks(recording, translator.sample_rate)))
        text = translator(torch.from_numpy(samples), options.to)
        print(f"{printable(file)}\t{text}", flush=True)
        if recording.truncated:
            raise truncation(recording.path)

    each_file(find_audio(list(map(str, options.files))), translate)


def _from_text(bundle: Any, translator: Any, options: Namespace) -> None:
    for file in options.files or [None]:
        typed = not (file or options.text) and sys.stdin.isatty()
        most = None if translator.state_size else 1 if typed else TOGETHER
        runs = groupby(_lines(file, options.text), lambda line: bool(line[1].strip()))
        for filled, lines in runs:
            while part := list(islice(lines, most if filled else 1)):
                texts = translator.translate(_encoded(bundle, part), options.to) if filled else [""]
                print(*texts, sep="\n", flush=True)


def _encoded(bundle: Any, lines: list[tuple[str, str]]) -> list[list[int]]:
    sentences = bundle.encode([text for _, text in lines])
    for (place, _), tokens in zip(lines, sentences, strict=True):
        if len(tokens) > LONGEST:
            raise StapesError(f"{place}: has {len(tokens)} tokens. Give each sentence a line.")
        if UNKNOWN in tokens:
            log.warning("%s: has characters that the model has never seen.", place)
    return sentences


def _lines(file: Path | None, given: list[str]) -> Iterator[tuple[str, str]]:
    if given:
        return ((f"--text {number}", text) for number, text in enumerate(given, 1))
    name = file or "standard input"
    return ((f"{name}:{number}", line) for number, line in raw_lines(file or Path("/dev/stdin")))
