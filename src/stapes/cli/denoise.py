"""Speech enhancement: remove the noise from recordings of any length."""

import math
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from dataclasses import replace

from stapes.audio.recording import Recording
from stapes.cli.audio_files import each_file
from stapes.cli.audio_output import (
    add_recordings,
    load_bundle,
    plan_outputs,
    report_written,
    write_audio,
)


def add_arguments(parser: ArgumentParser) -> None:
    add_recordings(parser)
    parser.add_argument(
        "--max-attenuation",
        type=_decibels,
        default=math.inf,
        metavar="DB",
        help="lower the noise by at most this much, which is gentler on speech (default: no limit)",
    )


def _decibels(text: str) -> float:
    if not float(text) >= 0:
        raise ArgumentTypeError("give 0 dB or more, such as 12")
    return float(text)


def run(options: Namespace) -> None:
    outputs = plan_outputs(options)

    from stapes.synthesis.recordings import denoised_recording

    bundle = load_bundle(options)
    denoiser = bundle.enhancer()

    def denoise(file: str) -> None:
        noisy = Recording(file)
        blocks = denoised_recording(denoiser, noisy, options.max_attenuation)
        written = write_audio(outputs[file], blocks, noisy.rate, noisy.channels, noisy.coding)
        is_limited = math.isfinite(options.max_attenuation)  # then some of every band stays
        highest_hz = (noisy.rate if is_limited else min(noisy.rate, bundle.sample_rate)) / 2
        report_written(replace(written, highest_hz=highest_hz), options.json, noisy)

    each_file(outputs, denoise)
