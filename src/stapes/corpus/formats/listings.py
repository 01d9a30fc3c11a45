"""The `manifest` format: files that list utterances, recognised by their content.

A source is one such file, or a folder with one for each set.
"""

import re
from collections.abc import Iterable
from functools import partial
from itertools import chain, islice
from pathlib import Path

from stapes.corpus.config import SPLITS, PrepareSettings
from stapes.corpus.entry import Item, Reader, Rejection, Sets
from stapes.corpus.formats import CorpusFormat, json_rows, lhotse, shards, table, written
from stapes.corpus.formats.columns import chosen_columns, is_header
from stapes.corpus.formats.json_rows import JSON_START
from stapes.corpus.formats.names import split_named
from stapes.errors import StapesError
from stapes.io.tables import find_table
from stapes.io.text_files import first_characters, uncompressed_name

DESCRIPTION = (
    "a manifest of NeMo, WeNet, Jasper or Lhotse, WeNet's shards, Common Voice, or a CSV or TSV "
    "file with a header"
)
SUFFIXES = (".json", ".jsonl", ".ndjson", ".list", ".csv", ".tsv", ".manifest")
WORKBOOKS = (".xlsx", ".xls", ".ods")
SAMPLE = 1 << 16  # how many characters are read to recognise a file
JSON_KEY = re.compile(r'"([^"\n]{1,80})"\s*:')


def find_sets(path: Path, settings: PrepareSettings) -> Sets:
    """Return a set for a file that lists utterances, or for each such file in a folder."""
    if path.is_file():
        return {_name(path): reader} if (reader := reader_of(path, settings)) else {}
    files = sorted(file for file in path.glob("[!.~]*") if file.is_file())
    if (path / "clips").is_dir() and (path / "validated.tsv").is_file():
        # Common Voice's other tables repeat these rows, or hold the ones voted down.
        files = [f for f in files if f.suffix == ".tsv" and f.stem in SPLITS] or [
            path / "validated.tsv"
        ]
    readers: dict[Path, Reader] = {}
    for file in files:
        if uncompressed_name(file).lower().endswith(SUFFIXES):
            if reader := reader_of(file, settings):
                readers[file] = reader
            elif split_named(_name(file)) and "recordings" not in file.name:
                readers[file] = partial(_read_anyway, file, settings)  # to say what is wrong
    kinds = {file: getattr(read, "func", None) for file, read in readers.items()}
    if lhotse.read_cuts in kinds.values():  # the cuts repeat the supervisions
        readers = {f: read for f, read in readers.items() if kinds[f] != lhotse.read_supervisions}
    if set(kinds.values()) == {_read_anyway} and written.find_sets(path, settings):
        return {}
    if not readers and (tars := [file for file in files if file.suffix == ".tar"]):
        return {path.name: lambda: chain.from_iterable(map(shards.read_shard, tars))}
    names = [_name(file) for file in readers]
    return {_name(f) if names.count(_name(f)) == 1 else f.name: read for f, read in readers.items()}


def unrecognised_file(path: Path, settings: PrepareSettings) -> Sets:
    """Return a set for a file that no format recognises. Its reader says what is wrong with it."""
    return {_name(path): _fallback(path, settings)} if path.is_file() else {}


def only_complains(read: Reader) -> bool:
    """Whether a reader is for a file that is not a listing, and exists only to say why not."""
    return getattr(read, "func", None) is _read_anyway


def _name(file: Path) -> str:
    return Path(uncompressed_name(file)).stem


def reader_of(file: Path, settings: PrepareSettings) -> Reader | None:
    """Return the reader for a file, or None if the file does not list utterances.

    A listing with a fault, such as a wrong encoding, still gets a reader, which reports the fault.
    """
    if file.name.endswith((".tar", ".tar.gz", ".tgz")):
        return partial(shards.read_shard, file)
    start, chosen = first_characters(file, SAMPLE).replace("\0", ""), chosen_columns(settings)
    if start.lstrip().partition("\n")[0].strip().endswith((".tar", ".tar.gz")):
        return partial(shards.read_list, file)
    if start.lstrip().startswith(("{", "[")) or '\n{"' in start[:4096]:  # perhaps under a comment
        for keys in _keys_of_objects(file, start):
            if keys & {"supervisions", "tracks"}:
                return partial(lhotse.read_cuts, file)
            if "recording_id" in keys and not is_header(keys, chosen):
                return partial(lhotse.read_supervisions, file)
            if is_header(keys, chosen) or {"files", "transcript"} <= keys or "translation" in keys:
                return partial(json_rows.read, file, chosen)
    if JSON_START.match(start.lstrip()):
        return None
    is_table = find_table(enumerate(start.split("\n"), 1), partial(is_header, chosen=chosen))
    return partial(table.read, file, chosen) if is_table else None


def _keys_of_objects(file: Path, start: str) -> list[set[str]]:
    """The keys of each of the first 20 JSON objects.

    If the file cannot be parsed, all the keys in `start`, its first characters, count as one
    object's.
    """
    try:
        items = list(islice(json_rows.objects(file), 20))
    except StapesError:
        return [set(JSON_KEY.findall(start))]
    return [set(item[1]) for item in items if not isinstance(item, Rejection)]


def _read_anyway(file: Path, settings: PrepareSettings) -> Iterable[Item]:
    return _fallback(file, settings)()


def _fallback(file: Path, settings: PrepareSettings) -> Reader:
    """The reader whose error message will help most."""
    if file.suffix.lower() in WORKBOOKS:
        raise StapesError(f"{file}: is a workbook. Save its sheet as CSV UTF-8.")
    if first_characters(file, 4096).lstrip().startswith(("{", "[")):
        return partial(json_rows.read, file, chosen_columns(settings))
    return partial(table.read, file, chosen_columns(settings))


FORMAT = CorpusFormat(DESCRIPTION, find_sets)
