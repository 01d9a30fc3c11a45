"""`stapes.load`: opening an ASR model from its bundle or from any of its exports."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import cast

from stapes.bundle import Bundle
from stapes.bundle.snapshot import as_model
from stapes.config.export import has_torchscript
from stapes.errors import StapesError
from stapes.export.hosted import HostedRecogniser, pretrained_record
from stapes.export.layout import EXPORT_AGAIN, PLACES, RECORD, VERSION
from stapes.export.portable import PortableRecogniser
from stapes.export.torchscript import load_scripted
from stapes.inference.transcriber import Transcriber
from stapes.io.checksums import verify_checksums
from stapes.io.files import read_json
from stapes.io.layout import INDEX
from stapes.pretrained.hub import how_to_name_published, is_published
from stapes.recognition.inputs import best_device
from stapes.recognition.recogniser import Recogniser


def load(model: str | os.PathLike[str], *, language: str = "", **decode: object) -> Transcriber:
    """Open a trained ASR model for transcription.

    A bundle runs on a GPU if there is one, and an export runs on the CPU. TorchScript and
    `torch.export` files hold code, so open only those that you trust.

    Args:
        model: The path of a bundle (an experiment's `model/` folder), of its `export/` folder, or
            of one export in that, such as `export/model.pt` or `export/onnx`. Or the folder of a
            running or paused run, for its latest checkpoint. Or a published model: a Hugging Face
            folder, or a name on its hub such as `openai/whisper-tiny`.
        language: The language of the speech, such as `nl`, for a model that must be told it.
        **decode: Settings of the `decode` section, such as `beam=4`, which change the search that
            the bundle carries. An export's search is fixed, so it takes none.

    Returns:
        A `Transcriber`, which takes files or samples of any length.

    Raises:
        StapesError: The path holds no ASR model, the model is damaged, or a setting is invalid.
    """
    path = as_model(Path(model))
    if (path / INDEX).is_file() or (is_published(model) and not (path / RECORD).is_file()):
        return _of_bundle(path if path.exists() else os.fspath(model), language, decode)
    if not (path.is_file() or (path / RECORD).is_file()):
        raise StapesError(
            f"{model}: is no model, as it has no {INDEX} or {RECORD}. Name a whole model/ folder, "
            f"an export, {how_to_name_published(model)}"
        )
    if decode:
        raise StapesError(
            f"{path}: an export's search is fixed. For other settings, name the bundle."
        )
    if record := pretrained_record(path := export_in(path)):
        if record.runner.package != "transformers":
            return Transcriber(HostedRecogniser(path, record, language), record.longest_seconds)
        search = {"beam": record.runner.options.get("num_beams", 1)}
        return _of_bundle(path, language or record.language or "", search, record.longest_seconds)
    if path.is_dir():
        portable = PortableRecogniser(path)
        return Transcriber(portable, portable.longest_seconds)
    if not hasattr(scripted := load_scripted(path), "transcribe"):
        raise StapesError(f"{path}: is no recogniser. Name the export of one.")
    label = cast(Mapping[str, float | None], scripted.label)
    # The scripted module has the exported methods of a Recogniser.
    return Transcriber(cast(Recogniser, scripted), label.get("longest_seconds"))


def _of_bundle(
    model: Path | str, language: str, decode: Mapping[str, object], longest: float | None = None
) -> Transcriber:
    bundle = Bundle.load(model, language=language)
    bundle.model.to(best_device())
    recogniser = bundle.recogniser(None, **decode)
    return Transcriber(recogniser, longest or bundle.longest_seconds, bundle, decode)


def export_in(path: Path) -> Path:
    """The TorchScript file or the folder of graphs that the path of an export stands for."""
    if path.suffix in (".onnx", ".pt2") and (path.parent / RECORD).is_file():
        path = path.parent
    if path.is_dir() and "formats" in read_json(path / RECORD, remedy=EXPORT_AGAIN):
        record = read_json(path / RECORD, VERSION, {"checksums?": dict[str, str]}, EXPORT_AGAIN)
        verify_checksums(path / RECORD, record.get("checksums", {}), EXPORT_AGAIN)
        return _first_usable_export(path)
    return path


def _first_usable_export(folder: Path) -> Path:
    """Choose from an `export/` folder. If this torch can run none, loading the first says why."""
    exports = [folder / place for place in PLACES.values() if (folder / place).exists()]
    exports.sort(key=lambda path: ("streaming" in path.name, "int8" in path.name))  # exact first
    if not exports:
        raise StapesError(f"{folder}: holds no export. Name the model/ folder.")
    return next((path for path in exports if path.is_dir() or has_torchscript()), exports[0])
