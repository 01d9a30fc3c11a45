"""Opening a recogniser, in whatever form it was stored."""

import os
from pathlib import Path
from typing import Any

from stapes.bundle import Bundle
from stapes.bundle_files import INDEX, model_in
from stapes.errors import StapesError
from stapes.export.config import EXPORT_AGAIN, PLACES, RECORD, has_torchscript
from stapes.export.torchscript import load_scripted
from stapes.files import read_json
from stapes.inference.inputs import best_device
from stapes.inference.portable import PortableRecogniser
from stapes.inference.transcriber import Transcriber


def load(model: str | os.PathLike[str], **decode: Any) -> Transcriber:
    """A recogniser: its bundle, its `export/` folder, or one of the exports in that.

    For a bundle, `decode` has settings of the search, such as `beam=4`.
    """
    path = model_in(Path(model))
    if (path / INDEX).is_file():
        bundle = Bundle.load(path)
        bundle.model.to(best_device())
        return Transcriber(
            bundle.recogniser(**decode), bundle.provenance.get("longest_seconds"), bundle, decode
        )
    if not (path.is_file() or (path / RECORD).is_file()):
        raise StapesError(f"{path}: is no model. Name a model/ folder, or an export.")
    if decode:
        raise StapesError(
            f"{path}: an export's search is fixed. For other settings, name the bundle."
        )
    if path.suffix in (".onnx", ".pt2") and (path.parent / RECORD).is_file():
        path = path.parent
    if path.is_dir() and "formats" in read_json(path / RECORD, remedy=EXPORT_AGAIN):
        present = [path / place for place in PLACES.values() if (path / place).exists()]
        if not (usable := [own for own in present if own.is_dir() or has_torchscript()] or present):
            raise StapesError(f"{path}: holds no export. Name the model/ folder.")
        return load(usable[0])
    if path.is_dir():
        return Transcriber(portable := PortableRecogniser(path), portable.longest_seconds)
    if not hasattr(scripted := load_scripted(path), "transcribe"):
        raise StapesError(f"{path}: is no recogniser. Name the export of one.")
    return Transcriber(scripted, scripted.label.get("longest_seconds"))
