"""The `parquet` format: a Hugging Face data set, whose rows may hold their audio files' bytes."""

import re
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

from stapes.audio.reading import SUFFIXES
from stapes.corpus.config import PrepareSettings
from stapes.corpus.entry import Entry, Item, Sets, Unusable
from stapes.corpus.formats import CorpusFormat
from stapes.corpus.formats.columns import TIMES, Columns, choose_columns, chosen_columns, roles
from stapes.corpus.formats.fields import RowReader
from stapes.corpus.formats.names import split_named
from stapes.errors import StapesError, needing_extra
from stapes.io.files import write_named_by_content

if TYPE_CHECKING:
    from pyarrow import ChunkedArray
    from pyarrow.parquet import ParquetFile

DESCRIPTION = "Parquet files, as Hugging Face's data sets have them"
SHARD_NUMBER = re.compile(r"[-_.]?\d+-of-\d+(-[0-9a-f]+)?$|^\d+$")
_reading = threading.Lock()  # so that the threads that check a row group read it once


def find_sets(path: Path, settings: PrepareSettings) -> Sets:
    """Return a set for a Parquet file, or for the shards of each split in a folder."""
    shards = defaultdict(list)
    for file in sorted(path.glob("[!.]*")) if path.is_dir() else [path]:
        if file.suffix.lower() == ".parquet" and file.is_file():
            shards[SHARD_NUMBER.sub("", file.stem) or path.name].append(file)
    is_sharded = any(SHARD_NUMBER.search(own[0].stem) for own in shards.values())
    if path.is_dir() and not (is_sharded or any(map(split_named, shards))):
        return {}  # it may be a table of speakers, say, beside a corpus of another format
    return {name: partial(_read, own, chosen_columns(settings)) for name, own in shards.items()}


def _read(files: Sequence[Path], chosen: Columns) -> Iterator[Item]:
    items = [item for file in files for item in _read_shard(file, chosen)]
    embedded = [item for item in items if isinstance(item, Entry) and item.cell]
    # In some data sets the id is a sentence's, which several speakers read.
    if len({entry.id for entry in embedded} - {""}) < len(embedded):
        for entry in embedded:
            shard, row = Path(entry.audio), entry.cell[1] if entry.cell else 0
            entry.id = f"{shard.parent.name}-{shard.stem}-{row:06}"
    return iter(items)


def _read_shard(path: Path, chosen: Columns) -> Iterator[Item]:
    with _opened(path) as file:
        leaves = [file.schema.column(n).path for n in range(len(file.schema))]
        bare = [field.name for field in file.schema_arrow if "binary" in str(field.type)[:12]]
        holders = [leaf.removesuffix(".bytes") for leaf in leaves if leaf.endswith(".bytes")]
        holders += [name for name in bare if name in leaves]
        audio = next((name for role, name in roles(holders, chosen) if role == "audio"), "")
        names = [name for name in file.schema_arrow.names if name in leaves and name not in bare]
        if audio:  # a clip is cut out already, so other paths and times say where it came from
            about_origin = roles(names, {}) if "audio" not in chosen else roles(names, chosen)
            idle = {name for role, name in about_origin if role in ("audio", "channel", *TIMES)}
            names = [name for name in names if name not in idle or name in chosen.values()]
        is_pairs = not audio and any(leaf.startswith("translation.") for leaf in leaves)
        names += ["translation"] * is_pairs
        rows = file.read([*names, *[f"{audio}.path"] * (f"{audio}.path" in leaves)]).to_pylist()
        is_embedded = audio in bare or (audio and _has_bytes(file, leaves.index(f"{audio}.bytes")))
    try:
        if not is_pairs:
            choose_columns([*names, *[audio] * bool(audio)], str(path), chosen)
    except Unusable as fault:
        raise StapesError(f"{path}: {fault}") from None
    to_row = RowReader(path, chosen, duration_cuts=False)
    for number, row in enumerate(rows):
        if audio:
            row[audio] = path.name if is_embedded else (row.get(audio) or {}).get("path")
        entry = to_row(row, f"{path}:{number + 1}")
        if is_embedded and isinstance(entry, Entry):
            entry.audio, entry.cell = str(path), (audio, number)
            entry.written_path, entry.missing_times, entry.possible_length = "", "", None
        yield entry
    yield from to_row.remarks()


def _has_bytes(file: "ParquetFile", column: int) -> bool:
    """Whether any row holds its audio, rather than a path to it. No audio is read."""
    chunks = (file.metadata.row_group(n).column(column) for n in range(file.num_row_groups))
    return any(not c.statistics or c.statistics.null_count < c.num_values for c in chunks)


@contextmanager
def _opened(path: Path) -> Iterator["ParquetFile"]:
    with needing_extra("parquet", str(path)):
        from pyarrow import ArrowException
        from pyarrow.parquet import ParquetFile
    try:
        with ParquetFile(path) as file:
            yield file
    except ArrowException as error:
        raise StapesError(
            f"{path}: is not a whole Parquet file ({error}). Download it again, with Git LFS if it "
            "is from a repository."
        ) from None


def extract(path: str, column: str, row: int, folder: Path) -> Path:
    """Copy one row's audio into a file in `folder`, which is named after its content."""
    with _reading:
        for group, size in enumerate(_group_sizes(path, stamp := Path(path).stat().st_mtime_ns)):
            if row < size:
                cell = _row_group(path, stamp, column, group)[row].as_py() or {}
                break
            row -= size
    cell = {"bytes": cell} if isinstance(cell, bytes) else cell
    if not (content := cell.get("bytes")):
        raise StapesError(f"its {column} holds no audio. Fill that in, or remove the row.")
    suffix = Path(cell.get("path") or "").suffix.lower()
    return write_named_by_content(folder, content, suffix if suffix in SUFFIXES else ".wav")


@lru_cache(2)
def _group_sizes(path: str, stamp: int) -> list[int]:
    with _opened(Path(path)) as file:
        return [file.metadata.row_group(n).num_rows for n in range(file.num_row_groups)]


@lru_cache(2)
def _row_group(path: str, stamp: int, column: str, group: int) -> "ChunkedArray":
    with _opened(Path(path)) as file:
        return file.read_row_group(group, [column]).column(0)


FORMAT = CorpusFormat(DESCRIPTION, find_sets)
