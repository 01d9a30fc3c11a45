"""The `text` format: corpora with no audio, for language models and machine translation."""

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
    readers = {}
    for file in sorted(path.rglob("*")) if path.is_dir() else [path]:
        parts = file.relative_to(folder).parts
        is_skipped = file != path and (
            any(part.lower().startswith((".", "~", "readme", "licen", "_about")) for part in parts)
            or _is_symbol_table(file)
        )
        if file.is_file() and not is_skipped and (suffix := _suffix(file, settings)):
            name = "-".join([*parts[:-1], uncompressed_name(file)])[: -len(suffix) - 1]
            if not first_characters(file, SAMPLE).strip():
                if file == path or split_named(name):
                    raise StapesError(f"{file}: is empty. Fill it, or remove it.")
                continue
            if name in readers:
                raise StapesError(f"{file}: another file has the name {name} too. Rename one.")
            if not (reader := _reader(file, name, suffix, settings)):
                return {}
            readers[name] = reader
    if len(readers) > 1 and not any(map(split_named, readers)):
        return {path.name: lambda: chain.from_iterable(read() for read in readers.values())}
    return dict(readers)


def _is_symbol_table(file: Path) -> bool:
    """Whether it lists a model's tokens, as when results are kept inside the corpus's folder."""
    indexes = (file.with_name(name) for name in ("vocab.json", "export.json"))
    return file.name in ("tokens.txt", "units.txt") and any(map(Path.exists, indexes))


def _suffix(file: Path, settings: PrepareSettings) -> str:
    name = uncompressed_name(file).lower()
    kinds = (settings.suffixes[0].lower(), "txt", "tsv")
    return next((kind for kind in kinds if name.endswith(f".{kind}")), "")


def _reader(file: Path, name: str, suffix: str, settings: PrepareSettings) -> Reader | None:
    """The file's reader, or None if it may be a faulty list of audio.

    Such a list must get the error message of the reader for manifests.
    """
    if suffix == settings.suffixes[0].lower():
        return partial(parallel_text.read_aligned, file, name, settings.suffixes)
    lines = [line for line in first_characters(file, SAMPLE).split("\n") if line.strip()]
    lines_naming_audio = sum(bool(AUDIO_NAME.search(line)) or ".tar" in line for line in lines)
    if 4 * lines_naming_audio >= len(lines):
        return None
    if 2 * sum("\t" in line.strip() for line in lines) > len(lines):
        return partial(parallel_text.read_tabbed, file, name, chosen_columns(settings))
    return partial(plain_text.read, file, name, settings.plain) if suffix == "txt" else None


FORMAT = CorpusFormat(DESCRIPTION, find_sets)
