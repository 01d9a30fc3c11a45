"""What the commands that write audio share."""

import logging
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from stapes.audio.blocks import WRITTEN, check_writable, read_blocks, write_blocks
from stapes.audio.reading import Samples
from stapes.errors import StapesError
from stapes.stages.files_given import each_file, find_audio, outputs_for
from stapes.stages.options import add_model, add_overrides, decode_changes

log = logging.getLogger(__name__)


def add_recordings(parser: ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument("audio", nargs="+", help="files or folders, at any sample rate")
    parser.add_argument(
        "--out", type=Path, required=True, metavar="FILE_OR_DIR", help="a file for one, or a folder"
    )


def add_voice(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--voice",
        "--speaker",
        default="",
        metavar="NAME",
        help="if the model has several speakers or accents",
    )
    parser.add_argument(
        "--vocoder", metavar="DIR", help="a WaveGlow's bundle (default: Griffin-Lim)"
    )
    add_overrides(parser)


def load_speaker(options: Namespace, *families: str) -> tuple[Any, Any]:
    """The bundle, and what it assembles."""
    from stapes.bundle import Bundle
    from stapes.inference.inputs import best_device

    bundle = Bundle.load(options.model)
    bundle.require_family(*families)
    bundle.model.to(best_device())
    changes = decode_changes(getattr(options, "set", []))
    if vocoder := getattr(options, "vocoder", None):
        changes["vocoder"] = vocoder
    return bundle, bundle.assembled(**changes)


def plan_outputs(options: Namespace) -> dict[str, Path]:
    """Where each recording's result goes."""
    given, out = find_audio(options.audio, options.out), options.out
    if (
        out.suffix
        and not out.is_dir()
        and ([*given] == options.audio[:1] or out.suffix.lower() in WRITTEN)
    ):
        check_writable(out)
        if len(given) > 1:
            raise StapesError(f"{out}: is one file, for {len(given)} recordings. Name a folder.")
        outputs = dict.fromkeys(given, out)
    else:
        outputs = outputs_for(given, out, ".wav")
    if lost := {Path(file).resolve() for file in given} & {
        file.resolve() for file in outputs.values()
    }:
        raise StapesError(f"{min(lost)}: would be overwritten. Name another --out.")
    return outputs


def write_each(
    outputs: dict[str, Path], rate: int, process: Callable[[Iterable[Samples]], Iterable[Samples]]
) -> None:
    each_file(
        outputs,
        lambda file: write_audio(outputs[file], process(read_blocks(Path(file), rate)), rate),
    )


def write_audio(path: Path, blocks: Iterable[Samples], rate: int) -> None:
    seconds = write_blocks(path, blocks, rate)
    log.info("Wrote %s: %.1f s at %d Hz", path, seconds, rate)
