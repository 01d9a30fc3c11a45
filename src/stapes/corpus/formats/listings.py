"""Files that list utterances, each known by its content, alone or several in a folder."""

import logging
from collections.abc import Callable, Iterable
from functools import partial
from itertools import chain, islice
from pathlib import Path

from stapes.corpus.config import SPLITS, PrepareSettings
from stapes.corpus.entry import Row, Sets
from stapes.corpus.formats import json_rows, lhotse, shards, table, written
from stapes.corpus.formats.fields import is_header
from stapes.corpus.formats.names import split_named
from stapes.corpus.manifest import Rejection
from stapes.errors import StapesError
from stapes.text_files import first_characters

log = logging.getLogger(__name__)

LAYOUT = (
    "a manifest of NeMo, WeNet, Jasper or Lhotse, WeNet's shards, Common Voice, or a CSV or TSV "
    "file with a header"
)
SUFFIXES = (".json", ".jsonl", ".list", ".csv", ".tsv", ".manifest")
Reader = Callable[[], Iterable[Row]]


def sets(path: Path, settings: PrepareSettings) -> Sets:
    if path.is_file():
        return {_name(path): known} if (known := _reader(path, settings)) else {}
    files = sorted(file for file in path.glob("[!.~]*") if file.is_file())
    if (path / "clips").is_dir() and (path / "validated.tsv").is_file():
        # Common Voice's other tables repeat these rows, or hold the ones voted down.
        files = [f for f in files if f.suffix == ".tsv" and f.stem in SPLITS] or [
            path / "validated.tsv"
        ]
    readers: dict[Path, Reader] = {}
    unread = []
    for file in files:
        if Path(file.name.lower().removesuffix(".gz")).suffix in SUFFIXES:
            try:
                reader = _reader(file, settings)
            except StapesError:
                reader = None
            # One that is named for a split must be reported, not passed over.
            if reader or (split_named(_name(file)) and "recordings" not in file.name):
                readers[file] = reader or partial(_read_anyway, file, settings)
            elif file.suffix.lower() in (".csv", ".tsv"):
                unread.append(file)
    for file in unread if readers else ():
        log.warning("%s: was not read, as it has no header with an audio and a text column.", file)
    kinds = {file: getattr(read, "func", None) for file, read in readers.items()}
    if lhotse.read_cuts in kinds.values():  # they were made from the supervisions
        readers = {f: read for f, read in readers.items() if kinds[f] != lhotse.read_supervisions}
    if (
        kinds
        and all(kind is _read_anyway for kind in kinds.values())
        and written.sets(path, settings)
    ):
        return {}
    if not readers and (tars := [file for file in files if file.suffix == ".tar"]):
        return {path.name: lambda: chain.from_iterable(map(shards.read_shard, tars))}
    names = [_name(file) for file in readers]
    return {_name(f) if names.count(_name(f)) == 1 else f.name: read for f, read in readers.items()}


def whatever_it_is(path: Path, settings: PrepareSettings) -> Sets:
    """For a file that no reader knows."""
    return {_name(path): _fallback(path, settings)} if path.is_file() else {}


def _name(file: Path) -> str:
    return Path(file.name.removesuffix(".gz")).stem


def _reader(file: Path, settings: PrepareSettings) -> Reader | None:
    if file.name.endswith((".tar", ".tar.gz", ".tgz")):
        return partial(shards.read_shard, file)
    start = first_characters(file, 4096).lstrip()
    if start.partition("\n")[0].strip().endswith((".tar", ".tar.gz")):
        return partial(shards.read_list, file)
    if not start.startswith(("{", "[")):
        return partial(table.read, file, settings) if table.find_header(file, settings) else None
    for item in islice(json_rows.objects(file), 20):
        keys = set() if isinstance(item, Rejection) else set(item[1])
        if keys & {"supervisions", "tracks"}:
            return partial(lhotse.read_cuts, file)
        if "recording_id" in keys and not is_header(keys, settings):
            return partial(lhotse.read_supervisions, file)
        if is_header(keys, settings) or {"files", "transcript"} <= keys:
            return partial(json_rows.read, file, settings)
    return None


def _read_anyway(file: Path, settings: PrepareSettings) -> Iterable[Row]:
    return (_reader(file, settings) or _fallback(file, settings))()


def _fallback(file: Path, settings: PrepareSettings) -> Reader:
    """The reader whose complaint will help most."""
    if file.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise StapesError(f"{file}: is a workbook. Save its sheet as CSV UTF-8.")
    if first_characters(file, 4096).lstrip().startswith(("{", "[")):
        return partial(json_rows.read, file, settings)
    return partial(table.read, file, settings)
