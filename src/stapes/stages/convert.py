"""Say recordings again through an autoencoder, in a chosen voice, or through a vocoder."""

from argparse import ArgumentParser, Namespace

from stapes.audio.blocks import read_blocks
from stapes.audio.recording import Recording
from stapes.stages.files_given import each_file
from stapes.stages.speaking import (
    add_recordings,
    add_voice,
    load_speaker,
    plan_outputs,
    report,
    write_speech,
)


def add_arguments(parser: ArgumentParser) -> None:
    add_recordings(parser)
    add_voice(parser)


def run(options: Namespace) -> None:
    outputs = plan_outputs(options)

    from stapes.synthesis.voices import checked_voice

    bundle, converter = load_speaker(options, "autoencoder", "waveglow")
    voice = checked_voice(options.voice, converter)

    def convert(file: str) -> None:
        recording, rate = Recording(file), bundle.sample_rate
        parts = bundle.conversion(read_blocks(recording, rate), voice, converter)
        report(write_speech(outputs[file], parts, rate), options.json, recording)

    each_file(outputs, convert)
