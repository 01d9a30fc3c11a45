"""The `export` stage: a bundle in its runtimes' formats, each verified on dev utterances."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from stapes.corpus.manifest import Utterance, read_split
from stapes.errors import StapesError
from stapes.export.earlier import earlier_export
from stapes.export.layout import INPUT_TOKENIZER, RECORD, SPEED, UNITS, VERSION
from stapes.export.sherpa import tell_if_unsuited
from stapes.io.checksums import checksums_of
from stapes.io.files import replacing_folder, write_json, write_text
from stapes.io.layout import CARD
from stapes.recipe import Recipe
from stapes.recipe.sections import SECTIONS
from stapes.recipe.stored import recipe_for_bundle
from stapes.stages import StrPath, explaining_os_errors
from stapes.stages.given_models import model_at
from stapes.text import vocabulary
from stapes.text.pieces import renumbered
from stapes.text.tokenizer import Tokenizer, symbol_table

if TYPE_CHECKING:
    from stapes.export.agreement import Written

log = logging.getLogger(__name__)


@explaining_os_errors()
def export(
    model: StrPath,
    data: StrPath,
    out: StrPath,
    recipe: Recipe | None = None,
    *,
    may_skip: bool = False,
) -> "dict[str, Written]":
    """Export a bundle, and keep each format only if it agrees with the bundle on dev utterances.

    Args:
        model: A bundle: the output of `average` or `bundle`. Or an experiment's or a run's folder.
        data: The output of `prepare`, for its dev set.
        out: The folder for the exports. It is replaced as a whole.
        recipe: Its `export` and `decode` sections are used. By default it is the bundle's own.
        may_skip: A model that was trained on a corpus's precomputed features cannot be verified on
            audio. With this and `export.formats=auto`, that is a warning and not an error, so that
            a pipeline can go on.

    Returns:
        For each format, its path within `out`, its size, and how well it agrees with the bundle.

    Raises:
        StapesError: If the model cannot be exported in a requested format, if an export disagrees
            with the bundle, or if `out` holds other files.
    """
    model, out = model_at(Path(model)), Path(out)
    recipe = recipe_for_bundle(model, recipe)
    recipe.refuse_idle(SECTIONS["export"])
    checked = _utterances_to_check(Path(data), recipe.export.check_utterances)

    # These import torch, which a mistake found above need not wait for.
    from stapes.bundle import Bundle
    from stapes.export.exporter import Exporter

    bundle = Bundle.load(model)
    blueprint = bundle.blueprint
    formats = sorted(recipe.export.chosen(bundle.spec.why_not_exportable))
    if why_no_audio := bundle.why_no_audio(recipe.decode):
        if formats and not (may_skip and recipe.export.formats == "auto"):
            raise StapesError(f"{model}: cannot be exported: {why_no_audio}")
        formats = []
    if blueprint.base:
        bundle.spec.check_exports(blueprint.base, formats)
    tell_if_unsuited(blueprint.recipe.with_search(recipe.decode).spec, formats)
    with replacing_folder(out, earlier_export(out)) as scratch:
        exporter = Exporter(bundle, recipe.decode, recipe.export, checked, scratch)
        written: dict[str, Written] = {name: exporter.write(name) for name in formats}
        record = {
            "version": VERSION,
            "sample_rate": exporter.sample_rate,
            "voices": blueprint.vocabulary.voices,
            "checked_utterances": len(checked),
            "formats": written,
        }
        if not bundle.spec.outputs_audio:
            write_text(scratch / UNITS, symbol_table(blueprint.tokenizer))
        if bundle.spec.input == "text":
            _save_input_tokenizer(blueprint.input_tokenizer, scratch / INPUT_TOKENIZER)
        write_json(scratch / RECORD, record | {"checksums": checksums_of(scratch, [CARD])})
        if recipe.export.is_timed and (speeds := exporter.speeds(written)):
            write_json(scratch / SPEED, {"version": VERSION, "real_time_factors": speeds})
    for entry in written.values():
        _log_entry(entry, out, len(checked))
    if not written and recipe.export.formats == "auto":
        reason = f"{bundle.spec.why_not_exportable('torch_export')}."
        if "torchscript" in bundle.spec.export_formats:
            reason = f"this torch has no TorchScript, and {reason}"
        elif bundle.spec.export_formats:
            reason += " List those that you want in export.formats."
        log.warning("Nothing was exported: %s", why_no_audio or reason)
    return written


def _log_entry(entry: "Written", out: Path, checked: int) -> None:
    said = f"Exported {out / entry['path']}"
    if "differing" in entry:
        agreeing = checked - entry["differing"]
        said += f"; it agrees with the bundle on {agreeing} of {checked} dev utterances"
    log.info("%s", said)
    if entry.get("is_checked_in_runtime"):
        log.info("It was accepted in %s", entry["runtime"])
    elif "runtime" in entry:
        log.warning("%s was not checked in %s", out / entry["path"], entry["runtime"])


def _utterances_to_check(data: Path, count: int) -> list[Utterance]:
    """Up to `count` dev utterances, evenly spaced from the longest to the shortest."""
    dev = sorted(read_split(data, "dev"), key=lambda u: u.duration or len(u.text))
    positions = np.linspace(len(dev) - 1, 0, min(len(dev), count))
    return [dev[round(position)] for position in positions]


def _save_input_tokenizer(tokenizer: Tokenizer, folder: Path) -> None:
    """Save it with its SentencePiece model renumbered, to give the ids that the export takes."""
    if not isinstance(tokenizer, vocabulary.Vocabulary):
        return  # a family's own has no files here. `Bundle.encode` gives its ids.
    tokenizer = tokenizer.portable()
    if tokenizer.piece_model:
        tokenizer.piece_model = renumbered(tokenizer.piece_model, tokenizer.tokens)
    tokenizer.save(folder)
