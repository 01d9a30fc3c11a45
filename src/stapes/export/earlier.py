"""Telling what is left of an earlier export, which may be replaced, from a user's own files.

A name such as `model.pt` or `onnx/encoder.onnx` could be either. An export may be damaged, and
Snakemake deletes its `export.json` before a rerun. So each part is judged by what evidence remains.
"""

import os
import zipfile
from pathlib import Path

from stapes.errors import StapesError
from stapes.export.layout import (
    INPUT_TOKENIZER,
    LABEL,
    PIECES,
    PLACES,
    RECORD,
    SPEED,
    SUFFIXES,
    TOKENS,
    UNITS,
)
from stapes.io.bundle_index import has_users_card
from stapes.io.files import read_json
from stapes.io.layout import CARD, WEIGHTS
from stapes.pretrained.hub import SMALL_FILES
from stapes.text import vocabulary

GRAPHS = ("encoder", "decoder", "joiner")
FILES = {
    name: (TOKENS, PIECES, *(graph + suffix + data for graph in GRAPHS for data in ("", ".data")))
    for name, suffix in SUFFIXES.items()
}
FILES["transformers"] = (*SMALL_FILES, WEIGHTS)
FILES["ctranslate2"] = (*SMALL_FILES, "model.bin", "vocabulary.json")
# How our TorchScript files begin: with a zip member named `archive/...`, whose date, at offset 10,
# is 1 January 1980. torch itself writes no date.
ZIP_MAGIC, ZIP_DATE, FIRST_MEMBER = b"PK\x03\x04", b"\0\0\x21\0", b"archive/"


def earlier_export(folder: Path) -> list[str]:
    """The globs of the files in a folder that an earlier export wrote, however damaged."""
    listed, names = _listed_formats(folder), [RECORD, UNITS]
    if _is_our_script(script := folder / PLACES["torchscript"], "torchscript" in (listed or ())):
        names.append(script.name)
    has_export = any(os.path.lexists(folder / name) for name in names)
    if has_export:
        names += [SPEED] * _has_speeds(folder / SPEED) + _own_page(folder)
    for name, files in FILES.items():
        place = folder / PLACES[name]
        if listed is None:
            is_expected = has_export and os.path.lexists(place / TOKENS)
        else:
            is_expected = name in listed
        if is_expected or os.path.lexists(place / RECORD):
            names += [f"{PLACES[name]}/{file}" for file in (RECORD, *files, *_own_page(place))]
    if has_export or os.path.lexists(folder / INPUT_TOKENIZER / vocabulary.INDEX):
        names += [f"{INPUT_TOKENIZER}/{file}" for file in vocabulary.FILES]
    return names


def _own_page(folder: Path) -> list[str]:
    return [CARD] if _is_damaged(folder / CARD) or not has_users_card(folder) else []


def _has_speeds(file: Path) -> bool:
    try:
        return "real_time_factors" in read_json(file)
    except StapesError:
        return _is_damaged(file)


def _is_damaged(text_file: Path) -> bool:
    return b"\0" in text_file.read_bytes() if text_file.is_file() else not text_file.exists()


def _listed_formats(folder: Path) -> list[str] | None:
    """The formats that the folder's `export.json` lists. None if it is missing or damaged."""
    try:
        return list(read_json(folder / RECORD, needs={"formats": dict})["formats"])
    except StapesError:
        return None


def _is_our_script(file: Path, is_listed: bool) -> bool:
    if not file.is_file():
        return file.is_symlink() and not file.exists()
    try:
        with zipfile.ZipFile(file) as archive:
            return any(member.endswith(LABEL) for member in archive.namelist())
    except (zipfile.BadZipFile, ValueError, NotImplementedError):
        with file.open("rb") as stream:
            head = stream.read(30 + len(FIRST_MEMBER))
        begins_as_ours = (head[:4], head[10:14], head[30:]) == (ZIP_MAGIC, ZIP_DATE, FIRST_MEMBER)
        return is_listed or begins_as_ours or not any(head)
