"""Write one TorchScript file from waveform to text, and accept it on its dev transcripts."""

import logging
from argparse import ArgumentParser, Namespace

import numpy as np

from stapes.corpus.manifest import read_split
from stapes.files import replacing_folder, write_json, write_text
from stapes.stages.options import add_paths, add_recipe, recipe_for

log = logging.getLogger(__name__)

FILE, RECORD, UNITS = "model.pt", "export.json", "units.txt"


def add_arguments(parser: ArgumentParser) -> None:
    add_paths(parser, "model", "data", out=("DIR", f"where {FILE} goes"))
    add_recipe(parser, default=None)


def run(options: Namespace) -> None:
    recipe = recipe_for("export", options)
    dev = sorted(read_split(options.data, "dev"), key=lambda utterance: utterance.duration)
    positions = np.linspace(len(dev) - 1, 0, min(len(dev), recipe.export.check_utterances))
    chosen = [dev[round(position)] for position in positions]

    import torch

    from stapes.bundle import Bundle
    from stapes.export import torchscript
    from stapes.export.standalone import transcribe
    from stapes.inference import input_of

    bundle = Bundle.load(options.model)
    recogniser = bundle.recogniser(recipe.decode)
    inputs = {u.id: input_of(u, recogniser.sample_rate) for u in chosen}
    inputs = {key: given[None] if given.dim() == 2 else given for key, given in inputs.items()}
    with torch.inference_mode():
        expected = {key: transcribe(recogniser, given) for key, given in inputs.items()}
    with replacing_folder(options.out, (FILE, RECORD, UNITS)) as scratch:
        torchscript.save_scripted(recogniser, scratch / FILE)
        torchscript.check_scripted(scratch / FILE, inputs, expected)
        record = {
            "version": torchscript.VERSION,
            "sample_rate": recogniser.sample_rate,
            "decode": recipe.decode.model_dump(exclude={"also"}),
            "methods": recogniser.exported_methods(),
            "checked_utterances": len(expected),
            "checked_words": sum(len(text.split()) for text in expected.values()),
        }
        write_text(scratch / UNITS, bundle.blueprint.vocabulary.table)
        write_json(scratch / RECORD, record)
    log.info(
        "Exported %s; it agrees with the bundle on %d dev utterances",
        options.out / FILE,
        len(expected),
    )
