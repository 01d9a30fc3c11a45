"""Files that list utterances, each known by its content, alone or several in a folder."""

import re
from collections.abc import Iterable
from functools import partial
from itertools import chain, islice
from pathlib import Path

from stapes.corpus.config import SPLITS, PrepareSettings
from stapes.corpus.entry import Item, Reader, Rejection, Sets
from stapes.corpus.formats import json_rows, lhotse, shards, table, written
from stapes.corpus.formats.columns import chosen_columns, is_header
from stapes.corpus.formats.json_rows import JSON_START
from stapes.corpus.formats.names import split_named
from stapes.errors import StapesError
from stapes.tables import find_table
from stapes.text_files import first_characters, uncompressed_name

LAYOUT = (
    "a manifest of NeMo, WeNet, Jasper or Lhotse, WeNet's shards, Common Voice, or a CSV or TSV "
    "file with a header"
)
SUFFIXES = (".json", ".jsonl", ".ndjson", ".list", ".csv", ".tsv", ".manifest")
WORKBOOKS = (".xlsx", ".xls", ".ods")
SAMPLE = 1 << 16  # characters that decide what a file is
JSON_KEY = re.compile(r'"([^"\n]{1,80})"\s*:')


def sets(path: Path, settings: PrepareSettings) -> Sets:
    if path.is_file():
        return {_name(path): known} if (known := reader_of(path, settings)) else {}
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
                readers[file] = partial(_read_anyway, file, settings)  # for its complaint
    kinds = {file: getattr(read, "func", None) for file, read in readers.items()}
    if lhotse.read_cuts in kinds.values():  # they were made from the supervisions
        readers = {f: read for f, read in readers.items() if kinds[f] != lhotse.read_supervisions}
    if set(kinds.values()) == {_read_anyway} and written.sets(path, settings):
        return {}
    if not readers and (tars := [file for file in files if file.suffix == ".tar"]):
        return {path.name: lambda: chain.from_iterable(map(shards.read_shard, tars))}
    names = [_name(file) for file in readers]
    return {_name(f) if names.count(_name(f)) == 1 else f.name: read for f, read in readers.items()}


def whatever_it_is(path: Path, settings: PrepareSettings) -> Sets:
    """For a file that no reader knows."""
    return {_name(path): _fallback(path, settings)} if path.is_file() else {}


def _name(file: Path) -> str:
    return Path(uncompressed_name(file)).stem


def reader_of(file: Path, settings: PrepareSettings) -> Reader | None:
    """None if it is no listing. One with a fault, such as its encoding, has a reader to say so."""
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
            if is_header(keys, chosen) or {"files", "transcript"} <= keys:
                return partial(json_rows.read, file, chosen)
    if JSON_START.match(start.lstrip()):
        return None
    is_table = find_table(enumerate(start.split("\n"), 1), partial(is_header, chosen=chosen))
    return partial(table.read, file, chosen) if is_table else None


def _keys_of_objects(file: Path, start: str) -> list[set[str]]:
    """Of the first few. If the file cannot be parsed, of all that are in its `start`."""
    try:
        items = list(islice(json_rows.objects(file), 20))
    except StapesError:
        return [set(JSON_KEY.findall(start))]
    return [set(item[1]) for item in items if not isinstance(item, Rejection)]


def _read_anyway(file: Path, settings: PrepareSettings) -> Iterable[Item]:
    return _fallback(file, settings)()


def _fallback(file: Path, settings: PrepareSettings) -> Reader:
    """The reader whose complaint will help most."""
    if file.suffix.lower() in WORKBOOKS:
        raise StapesError(f"{file}: is a workbook. Save its sheet as CSV UTF-8.")
    if first_characters(file, 4096).lstrip().startswith(("{", "[")):
        return partial(json_rows.read, file, chosen_columns(settings))
    return partial(table.read, file, chosen_columns(settings))
