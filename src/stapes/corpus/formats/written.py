"""Finding corpora that have no audio."""

import re
from functools import partial
from itertools import chain
from pathlib import Path

from stapes.audio.reading import SUFFIXES, audio_files
from stapes.corpus.config import PrepareSettings
from stapes.corpus.entry import Reader, Sets
from stapes.corpus.formats import parallel_text, plain_text
from stapes.corpus.formats.columns import chosen_columns
from stapes.corpus.formats.names import split_named
from stapes.errors import StapesError
from stapes.text_files import first_characters, uncompressed_name

LAYOUT = (
    "text alone: .txt files, pairs of sentences with a tab between, or NAME.src beside NAME.tgt"
)
SAMPLE = 1 << 16  # characters that decide what a file is
AUDIO_NAME = re.compile(rf"({'|'.join(map(re.escape, [*SUFFIXES, '.ark']))})\b", re.IGNORECASE)


def sets(path: Path, settings: PrepareSettings) -> Sets:
    if path.is_dir() and audio_files(path):
        return {}
    folder = path if path.is_dir() else path.parent
    readers = {}
    for file in sorted(path.rglob("*")) if path.is_dir() else [path]:
        parts = file.relative_to(folder).parts
        passed_over = file != path and any(
            part.lower().startswith((".", "~", "readme", "licen", "_about")) for part in parts
        )
        if file.is_file() and not passed_over and (kind := _suffix(file, settings)):
            name = "-".join([*parts[:-1], uncompressed_name(file)])[: -len(kind) - 1]
            if not first_characters(file, SAMPLE).strip():
                if file == path or split_named(name):
                    raise StapesError(f"{file}: is empty. Fill it, or remove it.")
                continue
            if name in readers:
                raise StapesError(f"{file}: another file has the name {name} too. Rename one.")
            if not (reader := _reader(file, name, kind, settings)):
                return {}
            readers[name] = reader
    if len(readers) > 1 and not any(map(split_named, readers)):
        return {path.name: lambda: chain.from_iterable(read() for read in readers.values())}
    return dict(readers)


def _suffix(file: Path, settings: PrepareSettings) -> str:
    name = uncompressed_name(file).lower()
    kinds = (settings.suffixes[0].lower(), "txt", "tsv")
    return next((kind for kind in kinds if name.endswith(f".{kind}")), "")


def _reader(file: Path, name: str, kind: str, settings: PrepareSettings) -> Reader | None:
    """None for what may be a faulty list of audio, which must get its own reader's complaint."""
    if kind == settings.suffixes[0].lower():
        return partial(parallel_text.read_aligned, file, name, settings.suffixes)
    lines = [line for line in first_characters(file, SAMPLE).split("\n") if line.strip()]
    naming_audio = sum(bool(AUDIO_NAME.search(line)) or ".tar" in line for line in lines)
    if 4 * naming_audio >= len(lines):
        return None
    if 2 * sum("\t" in line.strip() for line in lines) > len(lines):
        return partial(parallel_text.read_tabbed, file, name, chosen_columns(settings))
    return partial(plain_text.read, file, name, settings.plain) if kind == "txt" else None
