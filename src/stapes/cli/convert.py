"""Convert recordings to a chosen voice with an autoencoder, or resynthesise them by a vocoder."""

from argparse import ArgumentParser, Namespace

from stapes.audio.blocks import read_blocks
from stapes.audio.recording import Recording
from stapes.cli.audio_files import each_file
from stapes.cli.audio_output import (
    add_recordings,
    add_voice,
    load_bundle,
    plan_outputs,
    report_written,
    voice_changes,
    write_speech,
)


def add_arguments(parser: ArgumentParser) -> None:
    add_recordings(parser)
    add_voice(parser)


def run(options: Namespace) -> None:
    outputs = plan_outputs(options)

    from stapes.synthesis.voices import checked_voice

    bundle = load_bundle(options)
    converter = bundle.converter(**voice_changes(options))
    bundle.require_audio(bundle.blueprint.recipe.decode)
    voice = checked_voice(options.voice, converter)

    def convert(file: str) -> None:
        recording, rate = Recording(file), bundle.sample_rate
        parts = bundle.conversion(read_blocks(recording, rate), voice, converter)
        report_written(write_speech(outputs[file], parts, rate), options.json, recording)

    each_file(outputs, convert)
