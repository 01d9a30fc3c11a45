"""The `text` format: corpora with no audio, for language models and machine translation."""

import glob
import re
from functools import partial
from itertools import chain
from pathlib import Path

from stapes.audio.reading import SUFFIXES, audio_files
from stapes.corpus.config import PrepareSettings
from stapes.corpus.entry import Reader, Sets
from stapes.corpus.formats import CorpusFormat, parallel_text, plain_text
from stapes.corpus.formats.columns import chosen_columns
from stapes.corpus.formats.names import split_named
from stapes.errors import StapesError
from stapes.io.text_files import first_characters, uncompressed_name

DESCRIPTION = (
    "text alone: .txt files, pairs of sentences with a tab between, or NAME.src beside NAME.tgt"
)
SAMPLE = 1 << 16  # how many characters are read to recognise a file
AUDIO_NAME = re.compile(rf"({'|'.join(map(re.escape, [*SUFFIXES, '.ark']))})\b", re.IGNORECASE)


def find_sets(path: Path, settings: PrepareSettings) -> Sets:
    """Return a set for each text file, or one for them all if none is named after a split.

    The result is empty if the folder has audio, or if a file seems to list audio.
    """
    if path.is_dir() and audio_files(path):
        return {}
    folder = path if path.is_dir() else path.parent
    files = sorted(path.rglob("*")) if path.is_dir() else [path]
    files = [f for f in files if f.is_file() and (f == path or not _is_skipped(f, folder))]
    beside = files if path.is_dir() else [*folder.glob(f"{glob.escape(path.stem)}.*")]
    aligned, readers = parallel_text.aligned_files(beside, settings), dict[str, Reader]()
    translations = {other for other, _ in aligned.values()} - {path}
    for file in (file for file in files if file not in translations):
        stem, _, suffix = uncompressed_name(file).rpartition(".")
        if file in aligned or suffix.lower() in ("txt", "tsv"):
            stem = aligned[file][1] or folder.name if file in aligned else stem
            name = "-".join([*file.relative_to(folder).parts[:-1], stem])
            if not first_characters(file, SAMPLE).strip():
                if file == path or split_named(name):
                    raise StapesError(f"{file}: is empty. Fill it, or remove it.")
                continue
            if name in readers:
                raise StapesError(f"{file}: another file has the name {name} too. Rename one.")
            if file in aligned:
                readers[name] = partial(parallel_text.read_aligned, file, aligned[file][0], name)
            elif reader := _reader(file, name, suffix.lower(), settings):
                readers[name] = reader
            else:
                return {}
    if len(readers) > 1 and not any(map(split_named, readers)):
        return {path.name: lambda: chain.from_iterable(read() for read in readers.values())}
    return dict(readers)


def _is_skipped(file: Path, folder: Path) -> bool:
    parts = (part.lower() for part in file.relative_to(folder).parts)
    is_about = any(part.startswith((".", "~", "readme", "licen", "_about")) for part in parts)
    return is_about or _is_symbol_table(file)


def _is_symbol_table(file: Path) -> bool:
    """Whether it lists a model's tokens, as when results are kept inside the corpus's folder."""
    indexes = (file.with_name(name) for name in ("vocab.json", "export.json"))
    return file.name in ("tokens.txt", "units.txt") and any(map(Path.exists, indexes))


def _reader(file: Path, name: str, suffix: str, settings: PrepareSettings) -> Reader | None:
    """The file's reader, or None if it may be a faulty list of audio.

    Such a list must get the error message of the reader for manifests.
    """
    lines = [line for line in first_characters(file, SAMPLE).split("\n") if line.strip()]
    lines_naming_audio = sum(bool(AUDIO_NAME.search(line)) or ".tar" in line for line in lines)
    if 4 * lines_naming_audio >= len(lines):
        return None
    if 2 * sum("\t" in line.strip() for line in lines) > len(lines):
        return partial(parallel_text.read_tabbed, file, name, chosen_columns(settings))
    return partial(plain_text.read, file, name, settings.plain) if suffix == "txt" else None


FORMAT = CorpusFormat(DESCRIPTION, find_sets)
