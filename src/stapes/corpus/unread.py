"""Finding the files in a source's folder that look like data, but that no row came from."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path

from stapes.audio.reading import SUFFIXES as AUDIO
from stapes.corpus.config import PrepareSettings
from stapes.corpus.entry import Entry, Rejection, Unread
from stapes.corpus.formats import json_rows, listings
from stapes.corpus.formats.annotations import READERS
from stapes.corpus.formats.written import AUDIO_NAME
from stapes.corpus.manifest import REJECTED
from stapes.corpus.sets import Reading
from stapes.errors import StapesError, some_of
from stapes.io.text_files import first_characters, numbered_lines, uncompressed_name

FEW = 20  # up to this many files with one cause are listed singly, and more are listed by folder
MOST_FOLDERS = 100  # with more folders than this, only the source's top-level folders are listed
MOST_EXAMINED = 500  # at most this many text files with one suffix are opened to find the cause
ABOUT = re.compile(
    r"readme|licen[cs]e|copying|credits|changelog|_about|(speakers|chapters|books)\.txt"
)
NOT_CHOSEN = "it is in none of the sets that were read. To use it, see prepare.train, dev and test."
ODD_ENDING = (
    "it names audio files, but in a folder only tables and JSON are read, by endings such as .csv "
    "and .jsonl. Rename or convert it."
)
CAUSES = {
    **dict.fromkeys(AUDIO, "no row that could be read names it. Add one, or move it."),
    **dict.fromkeys(listings.WORKBOOKS, "it is a workbook. Save its sheet as CSV UTF-8."),
    **dict.fromkeys((".zip", ".tgz", ".7z", ".rar"), "it is an archive. Unpack it."),
    **dict.fromkeys(
        (".doc", ".docx", ".odt", ".rtf", ".pdf", ".epub"),
        "it is not plain text. Save it as a .txt file.",
    ),
    **dict.fromkeys(
        (".arrow", ".trn", ".trs", ".tmx"),
        "Stapes takes no corpus in this format. Write it as a table.",
    ),
    **dict.fromkeys(READERS, "the transcripts came from other files. Move those, or this."),
    ".parquet": f"name it as the source, or else {NOT_CHOSEN}",
    ".tar": f"if it is a shard, {NOT_CHOSEN}",
    "wav.scp": NOT_CHOSEN,
    "feats.scp": "beside a wav.scp, features are read only with prepare.kaldi_features.",
}
TEXTS = (*listings.SUFFIXES, ".txt", ".lab")  # for these, the cause depends on the content


def unread_files(folder: Path, reading: Reading, settings: PrepareSettings) -> Iterator[Unread]:
    """Yield each unread file with the cause. Many with one cause are grouped by their folder."""
    is_text_only = not any(isinstance(row, Entry) and row.audio for row in reading.rows)
    rejected = (row.where for row in reading.rows if isinstance(row, Rejection))
    real_folder = lru_cache(4096)(os.path.realpath)

    def identity(file: str) -> str:
        """The same for two paths to a file through linked folders."""
        parent, _, name = file.rpartition("/")
        return file if "\0" in parent else f"{real_folder(parent)}/{name}"

    accounted = set(map(identity, (*reading.files, *rejected)))
    by_kind, folder_errors = defaultdict(list), list[OSError]()
    for file in _files_below(folder, folder_errors):
        if identity(file) not in accounted:
            name = uncompressed_name(Path(file)).lower()
            kind = name if name in CAUSES else os.path.splitext(name)[1]
            if not ABOUT.match(name):
                by_kind[kind].append(file)
    for error in folder_errors:
        yield Unread(error.filename, f"{error.strerror}. Check its permissions.")
    causes = defaultdict(list)
    for kind, files in by_kind.items():
        for count, file in enumerate(files):
            if kind in TEXTS and count < MOST_EXAMINED:
                cause = _cause_of_text(Path(file), settings, is_text_only)
            elif kind in TEXTS or (kind in AUDIO and settings.train):
                cause = NOT_CHOSEN
            elif kind in CAUSES:
                cause = CAUSES[kind]
            elif is_text_only:
                cause = (
                    "text is read from .txt and .tsv files, and from pairs whose endings "
                    "prepare.suffixes names. Rename it."
                )
            else:
                cause = ODD_ENDING if count < FEW and _lists_audio(Path(file)) else ""
            if cause:
                causes[cause].append(file)
    for cause, files in causes.items():
        yield from _unread_by_folder(files, cause, folder)


def _files_below(root: Path, folder_errors: list[OSError]) -> Iterator[str]:
    """Yield all files but hidden ones, DVC's and `prepare`'s. A linked folder is entered once."""
    seen = set(map(str, root.resolve().parents))  # a link may lead upwards
    for parent, folders, names in os.walk(root, onerror=folder_errors.append, followlinks=True):
        if REJECTED in names or (real := os.path.realpath(parent)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__")))
        shown = (name for name in sorted(names) if not name.startswith((".", "~")))
        yield from (f"{parent}/{name}" for name in shown if not name.endswith(".dvc"))


def _lists_audio(file: Path) -> bool:
    """Whether a file names several audio files. Kaldi's tables and logs do, and are excepted."""
    is_kaldis = file.suffix in (".scp", ".log") or file.with_name("wav.scp").exists()
    if is_kaldis or not file.is_file():
        return False
    try:
        start = first_characters(file, 4096)
    except StapesError:
        return False
    return "\0" not in start and len(AUDIO_NAME.findall(start)) >= 3


def _cause_of_text(file: Path, settings: PrepareSettings, is_text_only: bool) -> str:
    """Why a text file was not read. Empty if it is blank, or seems to hold settings and no data."""
    try:
        if not file.is_file() or not (start := first_characters(file, listings.SAMPLE).strip()):
            return ""
        if listings.reader_of(file, settings):
            return NOT_CHOSEN
        is_one_object = start.startswith("{") and not re.search(r"\}\s*\n\s*\{", start)
        if file.suffix == ".json" and is_one_object and not AUDIO_NAME.search(start):
            return ""
        next(numbered_lines(file), None)  # raises if the encoding is wrong
        if json_rows.JSON_START.match(start) or start.startswith("{"):
            first = next(json_rows.objects(file), None)
            if isinstance(first, Rejection):
                return first.reason
            if first and "sources" in first[1]:
                return "it has Lhotse's recordings, and no supervisions of them were read."
            keys = some_of([f"'{key}'" for key in first[1]], 8) if first else "none"
            return (
                f"its keys ({keys}) do not name an audio file and a text. Rename them, or set "
                "prepare.columns."
            )
    except StapesError as error:
        return str(error).removeprefix(str(file)).lstrip(": ")
    if not uncompressed_name(file).lower().endswith((".txt", ".lab")) or AUDIO_NAME.search(start):
        return "it has no header with an audio and a text column. Add one, or set prepare.columns."
    if is_text_only:
        return NOT_CHOSEN
    return (
        "it is no listing, and the transcripts came from other files. Put it in those, or move it."
    )


def _unread_by_folder(files: list[str], cause: str, root: Path) -> Iterator[Unread]:
    if len(files) <= FEW:
        yield from (Unread(file, cause) for file in files)
        return
    groups = _grouped(files, map(os.path.dirname, files))
    if len(groups) > MOST_FOLDERS:
        tops = (root.joinpath(*Path(file).parent.relative_to(root).parts[:1]) for file in files)
        groups = _grouped(files, map(str, tops))
    for folder, inside in groups.items():
        if len(inside) == 1:
            yield Unread(inside[0], cause)
        else:
            names = some_of([file[len(folder) + 1 :] for file in inside], FEW)
            yield Unread(folder, f"{len(inside)} files ({names}). Of each: {cause}")


def _grouped(files: list[str], folders: Iterable[str]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for file, folder in zip(files, folders, strict=True):
        groups[folder].append(file)
    return groups
