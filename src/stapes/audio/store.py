"""The feature store: the folder of Kaldi archives and indexes that the `features` stage writes."""

import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from tokenize import TokenError

import numpy as np
from numpy.typing import NDArray

from stapes.audio.archive import COMPUTE_AGAIN, Location, Matrix, check_matrix, read_matrix
from stapes.audio.config import FeatureSettings
from stapes.config import stored_section
from stapes.errors import StapesError
from stapes.io.files import read_json, replacing, write_json, write_lines
from stapes.io.text_files import raw_lines

VERSION = 1
INDEX = "features.json"
SHARDS = "shards"
REMEDY = f"To have it written anew, {COMPUTE_AGAIN}"
NEEDS = {
    "settings": {"type": str, "bins": int},
    "audio": dict.fromkeys(("train", "dev"), str),
    "shards": dict.fromkeys(("train", "dev"), list[str]),
}


def feature_key(utterance_id: str, speed: float) -> str:
    """An utterance's key in an archive. Speed-perturbed copies get Kaldi's prefix, as `sp0.9-`."""
    return utterance_id if speed == 1 else f"sp{speed:g}-{utterance_id}"


def write_split(
    folder: Path, split: str, matrices: Iterable[tuple[str, str, Location]], speeds: int
) -> list[str]:
    """Write a split's index, and the scp, utt2num_frames and utt2spk files for Kaldi's tools.

    Args:
        folder: The store.
        split: Its name, such as `train`.
        matrices: Each matrix's key, speaker and location, in the manifest's order.
        speeds: How many consecutive matrices each utterance has.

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
    # Kaldi's tools need absolute paths. Stapes reads only the index, so the folder can be moved.
    paths = {archive: archive.absolute() for archive in archive_numbers}
    write_lines(
        folder / f"{split}.scp",
        (f"{key} {paths[location.archive]}:{location.offset}" for key, _, location in rows),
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
    """Write features.json: the settings, and each split's archive names and audio digest."""
    content = {"settings": settings.model_dump(mode="json"), "audio": audio, "shards": shards}
    write_json(folder / INDEX, {"version": VERSION, **content})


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
