"""Remove the noise from recordings of any length."""

from argparse import Namespace
from dataclasses import replace

from stapes.audio.recording import Recording
from stapes.stages.files_given import each_file
from stapes.stages.speaking import add_recordings, load_speaker, plan_outputs, report, write_audio

add_arguments = add_recordings


def run(options: Namespace) -> None:
    outputs = plan_outputs(options)

    from stapes.synthesis.recordings import denoised_recording

    bundle, denoiser = load_speaker(options, "denoiser")

    def denoise(file: str) -> None:
        noisy = Recording(file)
        blocks = denoised_recording(denoiser, noisy)
        written = write_audio(outputs[file], blocks, noisy.rate, noisy.channels, noisy.coding)
        highest = min(noisy.rate, bundle.sample_rate) / 2
        report(replace(written, highest_hz=highest), options.json, noisy)

    each_file(outputs, denoise)
