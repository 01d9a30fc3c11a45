"""Write one TorchScript file that needs only torch, and accept it on its dev results."""

import logging
from argparse import ArgumentParser, Namespace
from typing import Any

import numpy as np

from stapes.corpus.manifest import read_split
from stapes.files import replacing_folder, write_json, write_text
from stapes.stages.options import add_paths, add_recipe, recipe_for

log = logging.getLogger(__name__)

FILE, RECORD, UNITS = "model.pt", "export.json", "units.txt"
TOKENS = "input"  # the folder of the vocabulary that a model of text reads


def add_arguments(parser: ArgumentParser) -> None:
    add_paths(parser, "model", "data", out=("DIR", f"where {FILE} goes"))
    add_recipe(parser, default=None)


def run(options: Namespace) -> None:
    recipe = recipe_for("export", options)
    dev = sorted(read_split(options.data, "dev"), key=lambda u: u.duration or len(u.text))
    positions = np.linspace(len(dev) - 1, 0, min(len(dev), recipe.export.check_utterances))
    chosen = [dev[round(position)] for position in positions]

    import torch

    from stapes.bundle import Bundle
    from stapes.export import torchscript
    from stapes.export.standalone import answer, takes_audio
    from stapes.inference.inputs import input_of

    bundle = Bundle.load(options.model)
    assembled, vocabulary = bundle.assembled(recipe.decode), bundle.blueprint.vocabulary
    inputs: dict[str, Any]
    rate = getattr(assembled, "sample_rate", 0)
    if takes_audio(assembled):
        inputs = {u.id: input_of(u, rate) for u in chosen}
        inputs = {key: given[None] if given.dim() == 2 else given for key, given in inputs.items()}
    else:
        inputs = {u.id: bundle.blueprint.input_vocabulary.encode(u.text) for u in chosen}
    with torch.inference_mode():
        expected = {key: answer(assembled, given) for key, given in inputs.items()}
    with replacing_folder(options.out, (FILE, RECORD, UNITS, TOKENS)) as scratch:
        torchscript.save_scripted(assembled, scratch / FILE)
        torchscript.check_scripted(scratch / FILE, inputs, expected)
        record = {
            "version": torchscript.VERSION,
            "sample_rate": rate or None,
            "decode": recipe.decode.model_dump(exclude={"also"}),
            "methods": assembled.exported_methods(),
            "voices": vocabulary.voices,
            "checked_utterances": len(expected),
            "checked_words": sum(
                len(own.split()) for own in expected.values() if isinstance(own, str)
            ),
        }
        if not recipe.speaks:
            write_text(scratch / UNITS, vocabulary.table)
        if not takes_audio(assembled):
            bundle.blueprint.input_vocabulary.save(scratch / TOKENS)
        write_json(scratch / RECORD, record)
    log.info(
        "Exported %s; it agrees with the bundle on %d dev utterances",
        options.out / FILE,
        len(expected),
    )
