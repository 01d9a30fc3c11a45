"""Write a bundle as TorchScript, ONNX or torch.export, each accepted on its dev results."""

import logging
import zipfile
from argparse import ArgumentParser, Namespace
from pathlib import Path

import numpy as np

from stapes.corpus.manifest import read_split
from stapes.errors import StapesError
from stapes.export.config import LABEL, PLACES, RECORD, VERSION
from stapes.export.sherpa import tell_if_unsuited
from stapes.files import replacing_folder, write_json, write_text
from stapes.stages.options import add_paths, add_recipe, recipe_for
from stapes.text import vocabulary
from stapes.text.pieces import renumbered

log = logging.getLogger(__name__)

UNITS = "units.txt"
TOKENS = "input"  # the folder of the vocabulary that a model of text reads


def add_arguments(parser: ArgumentParser) -> None:
    add_paths(parser, "model", "data", out=("DIR", "where the exports go"))
    add_recipe(parser, default=None)


def run(options: Namespace) -> None:
    recipe = recipe_for("export", options)
    dev = sorted(read_split(options.data, "dev"), key=lambda u: u.duration or len(u.text))
    positions = np.linspace(len(dev) - 1, 0, min(len(dev), recipe.export.check_utterances))
    checked = [dev[round(position)] for position in positions]

    from stapes.bundle import Bundle
    from stapes.export.standalone import takes_audio
    from stapes.inference.exporting import Exporter

    bundle = Bundle.load(options.model)
    blueprint = bundle.blueprint
    formats = sorted(recipe.export.chosen(blueprint.recipe.obstacle_to_graphs))
    if why_no_audio := bundle.why_no_audio(recipe.decode):
        # Every export is run on audio. Only a pipeline's default goes on without one.
        if formats and (recipe.export.formats != "auto" or not options.recipe):
            raise StapesError(f"{options.model}: cannot be exported: {why_no_audio}")
        formats = []
    tell_if_unsuited(blueprint.recipe, formats)
    with replacing_folder(options.out, _earlier_exports(options.out)) as scratch:
        exporter = Exporter(bundle, recipe.decode, recipe.export, checked, scratch)
        written = {name: exporter.write(name) for name in formats}
        record = {
            "version": VERSION,
            "sample_rate": getattr(exporter.assembled, "sample_rate", None),
            "voices": blueprint.vocabulary.voices,
            "checked_utterances": len(checked),
            "formats": written,
        }
        if not recipe.speaks:
            write_text(scratch / UNITS, blueprint.vocabulary.table)
        if not takes_audio(exporter.assembled):
            _save_input_vocabulary(blueprint.input_vocabulary, scratch / TOKENS)
        write_json(scratch / RECORD, record)
    for facts in written.values():
        agreeing = f"{len(checked) - facts['differing']} of {len(checked)}"
        log.info(
            "Exported %s; it agrees with the bundle on %s dev utterances",
            options.out / facts["path"],
            agreeing,
        )
    if not written and recipe.export.formats == "auto":
        obstacle = f"this torch has no TorchScript, and {blueprint.recipe.obstacle_to_graphs}."
        log.warning("Nothing was exported: %s", why_no_audio or obstacle)


def _save_input_vocabulary(tokens: vocabulary.Vocabulary, folder: Path) -> None:
    """With a SentencePiece model that gives the very ids which the exported model takes."""
    tokens = tokens.portable()
    if tokens.piece_model:
        tokens.piece_model = renumbered(tokens.piece_model, tokens.tokens)
    tokens.save(folder)


def _earlier_exports(folder: Path) -> list[str]:
    """Their names are common, and Snakemake has deleted the record, so each is looked into."""
    ours = [RECORD, UNITS, *(name for name in PLACES.values() if (folder / name / RECORD).exists())]
    ours += [TOKENS] * (folder / TOKENS / vocabulary.INDEX).exists()
    if zipfile.is_zipfile(script := folder / PLACES["torchscript"]):
        with zipfile.ZipFile(script) as archive:
            ours += [script.name] * any(name.endswith(LABEL) for name in archive.namelist())
    return ours
