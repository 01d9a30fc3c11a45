"""What the commands that write audio share."""

import json
import logging
import math
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stapes.audio.blocks import WRITTEN, check_writable, write_unclipped
from stapes.audio.recording import Recording, truncation
from stapes.audio.samples import Samples
from stapes.errors import StapesError
from stapes.stages.files_given import find_audio, names_folder, outputs_for, printable
from stapes.stages.options import add_model, add_overrides, decode_changes
from stapes.stages.overwriting import add_overwrite, check_outputs, mark_as_result

if TYPE_CHECKING:
    from stapes.synthesis.recordings import Speech

log = logging.getLogger(__name__)


def add_recordings(parser: ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument("audio", nargs="+", help="files or folders, at any sample rate")
    add_output(parser, "FILE_OR_DIR", "a file for one, or a folder")


def add_output(parser: ArgumentParser, kind: str, meaning: str) -> None:
    parser.add_argument("--out", required=True, metavar=kind, help=meaning)
    parser.add_argument("--json", action="store_true", help="print an object for each file written")
    add_overwrite(parser)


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
    from stapes.assembling import checked
    from stapes.bundle import Bundle
    from stapes.inference.inputs import best_device

    bundle = Bundle.load(options.model)
    bundle.require_family(*families)
    bundle.model.to(best_device())
    changes = decode_changes(getattr(options, "set", []))
    if vocoder := getattr(options, "vocoder", None):
        changes["vocoder"] = vocoder
    decode = checked(bundle.blueprint, None, changes)
    if "audio" in options:
        bundle.require_audio(decode)
    return bundle, bundle.assembled(decode)


def plan_outputs(options: Namespace) -> dict[str, Path]:
    """Where each recording's result goes."""
    out = Path(options.out)
    given = find_audio(options.audio, out)
    if (
        out.suffix
        and not names_folder(options.out)
        and ([*given] == options.audio[:1] or out.suffix.lower() in WRITTEN)
    ):
        check_writable(out)
        if len(given) > 1:
            raise StapesError(f"{out}: is one file, for {len(given)} recordings. Name a folder.")
        outputs = dict.fromkeys(given, out)
    else:
        outputs = outputs_for(given, out, ".wav")
    check_outputs(outputs.values(), given, options.overwrite)
    return outputs


@dataclass(frozen=True)
class Written:
    """A result, as `--json` prints it."""

    out: str
    duration: float  # seconds
    sample_rate: int
    channels: int
    gain: float  # under 1 if its peaks were brought down to full scale
    highest_hz: float  # that the model makes
    path: str | None = None  # of the recording that it was made from
    truncated: bool = False  # that recording lacks some of its audio
    cut_off: bool = False  # the model did not end by itself


def write_audio(
    out: Path, blocks: Iterable[Samples], rate: int, channels: int = 1, coding: str = "PCM_16"
) -> Written:
    seconds, gain = write_unclipped(out, blocks, rate, channels, coding)
    mark_as_result(out)
    return Written(printable(out), seconds, rate, channels, gain, rate / 2)


def write_speech(out: Path, parts: Iterable["Speech"], rate: int) -> Written:
    cut_off = False

    def samples() -> Iterator[Samples]:
        nonlocal cut_off
        for part in parts:
            cut_off |= part.cut_off
            yield part

    written = write_audio(out, samples(), rate)
    return replace(written, cut_off=cut_off)


def report(written: Written, as_json: bool, source: Recording | None = None) -> None:
    """Say what was written. Raises StapesError if it is not all that was asked for."""
    if source:
        written = replace(written, path=printable(source.path), truncated=source.truncated)
    said = f"Wrote {written.out}: {written.duration:.1f} s at {written.sample_rate} Hz"
    if written.highest_hz < written.sample_rate / 2:
        said += f", with nothing above {written.highest_hz:g} Hz, where the model's band ends"
    if written.gain < 1:
        said += f", turned down by {-20 * math.log10(written.gain):.2g} dB so as not to clip"
    log.info("%s", said)
    if as_json:
        print(json.dumps({"version": 1, **asdict(written)}, ensure_ascii=False), flush=True)
    if written.truncated:
        raise truncation(written.path)
    if written.cut_off:
        raise StapesError(
            f"{written.out}: was cut off, as the model did not end by itself. Raise "
            "decode.max_ratio with --set, or train the model for longer."
        )
