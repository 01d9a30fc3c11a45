"""Remove the noise from recordings of any length."""

from argparse import Namespace
from functools import partial

from stapes.stages.speaking import add_recordings, load_speaker, plan_outputs, write_each

add_arguments = add_recordings


def run(options: Namespace) -> None:
    outputs = plan_outputs(options)

    from stapes.synthesis.recordings import denoised

    bundle, denoiser = load_speaker(options, "denoiser")
    write_each(outputs, bundle.sample_rate, partial(denoised, denoiser))
