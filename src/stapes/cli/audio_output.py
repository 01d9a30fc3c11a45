"""What `synthesize`, `convert` and `denoise` share: their options, and writing their audio."""

import json
import logging
import math
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from stapes.audio.blocks import WRITTEN, check_writable, write_unclipped
from stapes.audio.recording import Recording, truncation
from stapes.audio.samples import Samples
from stapes.cli.audio_files import find_audio, names_folder, outputs_for, printable
from stapes.cli.options import add_model, add_overrides, add_overwrite
from stapes.errors import StapesError
from stapes.stages.model_settings import decode_changes
from stapes.stages.overwriting import check_outputs, mark_as_result

if TYPE_CHECKING:
    from stapes.bundle import Bundle
    from stapes.synthesis.recordings import Speech

log = logging.getLogger(__name__)


def add_recordings(parser: ArgumentParser) -> None:
    """Add the options of a command that turns recordings into other recordings."""
    add_model(parser)
    parser.add_argument("audio", nargs="+", help="files or folders, at any sample rate")
    add_output(parser, "FILE_OR_DIR", "a folder, or for one recording, a file")


def add_output(parser: ArgumentParser, metavar: str, meaning: str, required: bool = True) -> None:
    """Add `--out`, with that metavar and help, and `--json` and `--overwrite`."""
    parser.add_argument("--out", required=required, metavar=metavar, help=meaning)
    parser.add_argument("--json", action="store_true", help="print a line of JSON for each file")
    add_overwrite(parser)


def add_voice(parser: ArgumentParser) -> None:
    """Add `--voice`, `--vocoder` and `--set`."""
    parser.add_argument(
        "--voice",
        "--speaker",
        default="",
        metavar="NAME",
        help="the speaker or the accent, if the model has several",
    )
    parser.add_argument(
        "--vocoder", metavar="DIR", help="a WaveGlow vocoder's bundle (default: Griffin-Lim)"
    )
    add_overrides(parser)


def load_bundle(options: Namespace) -> "Bundle":
    """The bundle that `--model` names, on the GPU if there is one."""
    from stapes.bundle import Bundle
    from stapes.recognition.inputs import best_device

    bundle = Bundle.load(options.model)
    bundle.model.to(best_device())
    return bundle


def voice_changes(options: Namespace) -> dict[str, object]:
    """The `decode` settings that the options of `add_voice` ask for."""
    changes = decode_changes(options.set)
    if options.vocoder:
        changes["vocoder"] = options.vocoder
    return changes


def plan_outputs(options: Namespace) -> dict[str, Path]:
    """The output file for each input recording, checked so that writing it loses nothing."""
    out = Path(options.out)
    files = find_audio(options.audio, out)
    is_one_file_given = [*files] == options.audio[:1]
    could_be_file = out.suffix and not names_folder(options.out)
    if could_be_file and (is_one_file_given or out.suffix.lower() in WRITTEN):
        check_writable(out)
        if len(files) > 1:
            raise StapesError(f"{out}: is one file, for {len(files)} recordings. Name a folder.")
        outputs = dict.fromkeys(files, out)
    else:
        outputs = outputs_for(files, out, ".wav")
    check_outputs(outputs.values(), files, options.overwrite)
    return outputs


@dataclass(frozen=True)
class Written:
    """An audio file that was written, as `--json` describes it."""

    out: str
    duration: float  # seconds
    sample_rate: int
    channels: int
    gain: float  # under 1 if it was turned down to avoid clipping
    highest_hz: float  # the highest frequency that the model can produce
    path: str | None = None  # the input recording, if there was one
    truncated: bool = False  # the input file ends before its audio does
    cut_off: bool = False  # the model reached its length limit before it predicted the end


def write_audio(
    out: Path, blocks: Iterable[Samples], rate: int, channels: int = 1, coding: str = "PCM_16"
) -> Written:
    """Write blocks of samples at `rate` Hz as one file, turned down if it would clip."""
    seconds, gain = write_unclipped(out, blocks, rate, channels, coding)
    mark_as_result(out)
    return Written(printable(out), seconds, rate, channels, gain, rate / 2)


def write_speech(out: Path, parts: Iterable["Speech"], rate: int) -> Written:
    """Write generated speech as one file, and note whether any part of it was cut off."""
    cut_off = False

    def samples() -> Iterator[Samples]:
        nonlocal cut_off
        for part in parts:
            cut_off |= part.cut_off
            yield part

    written = write_audio(out, samples(), rate)
    return replace(written, cut_off=cut_off)


def report_written(written: Written, as_json: bool, source: Recording | None = None) -> None:
    """Log what was written. Raises StapesError if the input was truncated or the output cut off."""
    if source:
        written = replace(written, path=printable(source.path), truncated=source.truncated)
    message = f"Wrote {written.out}: {written.duration:.1f} s at {written.sample_rate} Hz"
    if written.highest_hz < written.sample_rate / 2:
        message += f", with nothing above {written.highest_hz:g} Hz, where the model's band ends"
    if written.gain < 1:
        message += f", turned down by {-20 * math.log10(written.gain):.2g} dB so as not to clip"
    log.info("%s", message)
    if as_json:
        print(json.dumps({"version": 1, **asdict(written)}, ensure_ascii=False), flush=True)
    if written.truncated:
        raise truncation(written.path)
    if written.cut_off:
        raise StapesError(
            f"{written.out}: was cut off, as the model did not end by itself. Raise "
            "decode.max_ratio with --set, or train the model for longer."
        )
