"""The folder that the `features` stage writes."""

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
from stapes.files import read_json, replacing, write_json, write_lines
from stapes.text_files import raw_lines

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
    """Copies at other speeds are named as Kaldi names them."""
    return utterance_id if speed == 1 else f"sp{speed:g}-{utterance_id}"


def write_split(
    folder: Path, split: str, matrices: Iterable[tuple[str, str, Location]], speeds: int
) -> list[str]:
    """List each matrix's key, speaker and place, in the manifest's order. Returns the archives."""
    rows, numbers = list(matrices), dict[Path, int]()
    index = [
        (numbers.setdefault(at.archive, len(numbers)), at.offset, at.frames) for *_, at in rows
    ]
    # Through memory, since numpy's own writing loses the reason for a failure.
    np.save(content := io.BytesIO(), np.array(index, np.int64).reshape(-1, speeds, 3))
    with replacing(folder / f"{split}.index.npy") as scratch:
        scratch.write_bytes(content.getvalue())
    # For Kaldi's tools, which need absolute paths. We go by name, so the folder can move.
    paths = {archive: archive.absolute() for archive in numbers}
    write_lines(
        folder / f"{split}.scp", (f"{k} {paths[at.archive]}:{at.offset}" for k, _, at in rows)
    )
    write_lines(folder / f"{split}.utt2num_frames", (f"{key} {at.frames}" for key, _, at in rows))
    write_lines(folder / f"{split}.utt2spk", (f"{key} {speaker}" for key, speaker, _ in rows))
    return [archive.name for archive in numbers]


def write_index(
    folder: Path,
    settings: FeatureSettings,
    shards: Mapping[str, Sequence[str]],
    audio: Mapping[str, str],
) -> None:
    content = {"settings": settings.model_dump(mode="json"), "audio": audio, "shards": shards}
    write_json(folder / INDEX, {"version": VERSION, **content})


@dataclass(frozen=True)
class Table:
    """One split's matrices."""

    archives: Sequence[Path]
    index: NDArray[np.int64]  # (utterances, speeds, 3): the archive's number, offset and frames
    dimension: int

    @property
    def frames(self) -> NDArray[np.int64]:
        return self.index[:, :, 2]

    def read(self, utterance: int, speed: int = 0) -> Matrix:
        archive, offset, frames = self.index[utterance, speed].tolist()
        return read_matrix(Location(self.archives[archive], offset, frames), self.dimension)

    def __iter__(self) -> Iterator[Matrix]:
        return (self.read(*at) for at in np.ndindex(self.frames.shape))


class FeatureStore:
    def __init__(self, folder: Path) -> None:
        if not (folder / INDEX).is_file():
            raise StapesError(f"{folder}: has no {INDEX}. Name the output of `stapes features`.")
        index = read_json(folder / INDEX, VERSION, NEEDS, REMEDY)
        self.folder = folder
        try:
            self.settings = stored_section(FeatureSettings, index["settings"], folder / INDEX)
        except StapesError:
            raise _damaged(folder / INDEX) from None
        self.audio: dict[str, str] = index["audio"]  # for each split, its digest
        self.shards: dict[str, list[str]] = index["shards"]  # named after their content

    def table(self, split: str) -> Table:
        """An archive that is cut short is refused now, and not when an epoch comes to its end."""
        archives = [self.folder / SHARDS / name for name in self.shards[split]]
        index = _read_index(self.folder / f"{split}.index.npy", len(archives))
        rows = index.reshape(-1, 3)  # an archive's are together, and in order
        for number, offset, frames in rows[np.diff(rows[:, 0], append=-1) != 0].tolist():
            check_matrix(Location(archives[number], offset, frames), self.settings.dimension)
        return Table(archives, index, self.settings.dimension)

    def owners(self, split: str) -> Iterator[list[str]]:
        """The key and the speaker of each matrix in the table."""
        file, left = self.folder / f"{split}.utt2spk", self.table(split).frames.size
        try:
            for _, line in raw_lines(file):
                key, speaker = line.split(" ", 1)
                if (left := left - 1) < 0:
                    break
                yield [key, speaker]
        except (StapesError, ValueError):
            raise _damaged(file) from None
        if left:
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
