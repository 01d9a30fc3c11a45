"""Say recordings again through an autoencoder, in a chosen voice, or through a vocoder."""

from argparse import ArgumentParser, Namespace

from stapes.stages.speaking import add_recordings, add_voice, load_speaker, plan_outputs, write_each


def add_arguments(parser: ArgumentParser) -> None:
    add_recordings(parser)
    add_voice(parser)


def run(options: Namespace) -> None:
    outputs = plan_outputs(options)

    from stapes.synthesis.voices import checked_voice

    bundle, converter = load_speaker(options, "autoencoder", "waveglow")
    voice = checked_voice(options.voice, converter)
    write_each(
        outputs, bundle.sample_rate, lambda blocks: bundle.conversion(blocks, voice, converter)
    )
