"""Speech enhancement: remove the noise from recordings of any length."""

from argparse import Namespace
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

add_arguments = add_recordings


def run(options: Namespace) -> None:
    outputs = plan_outputs(options)

    from stapes.synthesis.recordings import denoised_recording

    bundle = load_bundle(options)
    denoiser = bundle.enhancer()

    def denoise(file: str) -> None:
        noisy = Recording(file)
        blocks = denoised_recording(denoiser, noisy)
        written = write_audio(outputs[file], blocks, noisy.rate, noisy.channels, noisy.coding)
        highest_hz = min(noisy.rate, bundle.sample_rate) / 2
        report_written(replace(written, highest_hz=highest_hz), options.json, noisy)

    each_file(outputs, denoise)
