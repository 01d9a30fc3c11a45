"""The feature store: the folder of Kaldi archives and indexes that the `features` stage writes."""

import io
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tokenize import TokenError

import numpy as np
from numpy.typing import NDArray

from stapes.audio.archive import COMPUTE_AGAIN, Location, Matrix, check_matrix, read_matrix
from stapes.audio.config import FeatureSettings
from stapes.audio.listing import is_whole, listing_of
from stapes.config import stored_section
from stapes.errors import StapesError
from stapes.io.digests import file_digest
from stapes.io.files import read_json, replacing, write_json, write_lines
from stapes.io.machine import usable_cores
from stapes.io.project import ProjectPaths
from stapes.io.text_files import raw_lines

VERSION = 1
INDEX = "features.json"
SHARDS = "shards"
REMEDY = f"To have it written anew, {COMPUTE_AGAIN}"
NEEDS = {
    "settings": {"type": str, "bins": int},
    "audio": dict.fromkeys(("train", "dev"), str),
    "shards": dict.fromkeys(("train", "dev"), list[str]),
    "checksums?": {"*": str},
}
# The files of each split, besides its archives, that Stapes reads.
TABLES = ("index.npy", "utt2spk")


def feature_key(utterance_id: str, speed: float) -> str:
    """An utterance's key in an archive. Speed-perturbed copies get Kaldi's prefix, as `sp0.9-`."""
    return utterance_id if speed == 1 else f"sp{speed:g}-{utterance_id}"


def write_split(
    folder: Path,
    split: str,
    matrices: Iterable[tuple[str, str, Location]],
    speeds: int,
    paths: ProjectPaths,
) -> list[str]:
    """Write a split's index, and the scp, utt2num_frames and utt2spk files for Kaldi's tools.

    Args:
        folder: The store.
        split: Its name, such as `train`.
        matrices: Each matrix's key, speaker and location, in the manifest's order.
        speeds: How many consecutive matrices each utterance has.
        paths: Spells the archives' paths for the scp file.

    Returns:
        The archives' file names, in the order that the index numbers them.
    """
    rows, archive_numbers = list(matrices), dict[Path, int]()
    index = [
        (
            archive_numbers.setdefault(location.archive, len(archive_numbers)),
            location.offset,
            location.frames,
        )
        for *_, location in rows
    ]
    # Through memory, since numpy's own writing loses the reason for a failure.
    np.save(content := io.BytesIO(), np.array(index, np.int64).reshape(-1, speeds, 3))
    with replacing(folder / f"{split}.index.npy") as scratch:
        scratch.write_bytes(content.getvalue())
    # The scp file is for Kaldi's tools. Stapes reads only the index, so the folder can be moved.
    spelt = {archive: paths.relative(os.path.abspath(archive)) for archive in archive_numbers}
    write_lines(
        folder / f"{split}.scp",
        (f"{key} {spelt[location.archive]}:{location.offset}" for key, _, location in rows),
    )
    write_lines(
        folder / f"{split}.utt2num_frames",
        (f"{key} {location.frames}" for key, _, location in rows),
    )
    write_lines(folder / f"{split}.utt2spk", (f"{key} {speaker}" for key, speaker, _ in rows))
    return [archive.name for archive in archive_numbers]


def write_index(
    folder: Path,
    settings: FeatureSettings,
    shards: Mapping[str, Sequence[str]],
    audio: Mapping[str, str],
) -> None:
    """Write features.json: the settings, and each split's archives, audio digest and checksums."""
    content = {"settings": settings.model_dump(mode="json"), "audio": audio, "shards": shards}
    checksums = {name: file_digest(folder / name) for name in _table_names(shards)}
    write_json(folder / INDEX, {"version": VERSION, **content, "checksums": checksums})


def _table_names(splits: Iterable[str]) -> list[str]:
    return [f"{split}.{table}" for split in splits for table in TABLES]


@dataclass(frozen=True)
class Table:
    """One split's feature matrices, read on demand."""

    archives: Sequence[Path]
    index: NDArray[np.int64]  # (utterances, speeds, 3): the archive's number, offset and frames
    dimension: int

    @property
    def frames(self) -> NDArray[np.int64]:
        """The length of each matrix, as (utterances, speeds)."""
        return self.index[:, :, 2]

    def read(self, utterance: int, speed: int = 0) -> Matrix:
        """Read one matrix (frames, dimension). `speed` is a position in `features.speeds`."""
        archive, offset, frames = self.index[utterance, speed].tolist()
        return read_matrix(Location(self.archives[archive], offset, frames), self.dimension)

    def __iter__(self) -> Iterator[Matrix]:
        return (self.read(*position) for position in np.ndindex(self.frames.shape))


class FeatureStore:
    """An output folder of `stapes features`. Opening a damaged one raises StapesError."""

    def __init__(self, folder: Path) -> None:
        if not (folder / INDEX).is_file():
            raise StapesError(f"{folder}: has no {INDEX}. Name the output of `stapes features`.")
        index = read_json(folder / INDEX, VERSION, NEEDS, REMEDY)
        self.folder = folder
        try:
            self.settings = stored_section(FeatureSettings, index["settings"], folder / INDEX)
        except StapesError:
            raise _damaged(folder / INDEX) from None
        self.audio: dict[str, str] = index["audio"]  # the digest of each split's audio
        self.shards: dict[str, list[str]] = index["shards"]  # each split's archive names
        self.checksums: dict[str, str] = index.get("checksums", {})  # of the tables, by file name

    def verify(self, splits: Iterable[str]) -> None:
        """Read all the archives and indexes of these splits, and compare their checksums.

        A damaged file is deleted, so that the engines and the `features` stage make it again. A
        store from before checksums is checked by its archives' sizes alone.

        Raises:
            StapesError: If a file is missing or damaged.
        """
        splits = list(splits)
        files = [self.folder / SHARDS / name for split in splits for name in self.shards[split]]
        files += [self.folder / name for name in _table_names(splits) if name in self.checksums]
        with ThreadPoolExecutor(usable_cores()) as threads:
            intact = list(threads.map(self._is_intact, files))
        if damaged := [
            file for file, is_intact in zip(files, intact, strict=True) if not is_intact
        ]:
            for file in damaged:
                _discard(file)
            others = f", and so are {len(damaged) - 1} more files" if damaged[1:] else ""
            raise StapesError(f"{damaged[0]}: is missing, cut short or damaged{others}. {REMEDY}")

    def _is_intact(self, file: Path) -> bool:
        if not file.is_file():
            return False
        if file.name in self.checksums:
            return file_digest(file) == self.checksums[file.name]
        return is_whole(file) or not (self.checksums or listing_of(file).exists())

    def table(self, split: str) -> Table:
        """Open a split. A truncated archive is refused now, and not in the middle of an epoch."""
        archives = [self.folder / SHARDS / name for name in self.shards[split]]
        index = _read_index(self.folder / f"{split}.index.npy", len(archives))
        rows = index.reshape(-1, 3)  # each archive's rows are adjacent, so check its last
        for number, offset, frames in rows[np.diff(rows[:, 0], append=-1) != 0].tolist():
            check_matrix(Location(archives[number], offset, frames), self.settings.dimension)
        return Table(archives, index, self.settings.dimension)

    def owners(self, split: str) -> Iterator[list[str]]:
        """Yield the key and the speaker of each matrix of a split, in the table's order."""
        file, remaining = self.folder / f"{split}.utt2spk", self.table(split).frames.size
        try:
            for _, line in raw_lines(file):
                key, speaker = line.split(" ", 1)
                if (remaining := remaining - 1) < 0:
                    break
                yield [key, speaker]
        except (StapesError, ValueError):
            raise _damaged(file) from None
        if remaining:
            raise _damaged(file)


def _discard(file: Path) -> None:
    """Delete a damaged file, if the store may be written to."""
    # Its other hard links, as in a pool, share the damage. With a new time, they are read again
    # even by a process that remembers their digests.
    with suppress(OSError):
        os.utime(file)
    with suppress(OSError):
        file.unlink()


def _read_index(file: Path, archives: int) -> NDArray[np.int64]:
    try:
        with file.open("rb") as stream:
            index: NDArray[np.int64] = np.lib.format.read_array(stream)
    except (FileNotFoundError, ValueError, EOFError, SyntaxError, TokenError, MemoryError):
        raise _damaged(file) from None
    if index.dtype != np.int64 or index.shape[2:] != (3,):
        raise _damaged(file)
    numbers, offsets, frames = index.reshape(-1, 3).T
    if not ((numbers >= 0) & (numbers < archives) & (offsets > 0) & (frames >= 0)).all():
        raise _damaged(file)
    return index


def _damaged(file: Path) -> StapesError:
    return StapesError(f"{file}: is missing, cut short or damaged. {REMEDY}")
