"""The folder that the `features` stage writes."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from stapes.audio.archive import Location, Matrix, read_matrix
from stapes.audio.config import FeatureSettings
from stapes.errors import StapesError
from stapes.files import read_json, replacing, write_json, write_lines
from stapes.text_files import raw_lines

VERSION = 1
INDEX = "features.json"
SHARDS = "shards"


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
    with replacing(folder / f"{split}.index.npy") as scratch, scratch.open("wb") as stream:
        np.save(stream, np.array(index, np.int64).reshape(-1, speeds, 3))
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
        index = read_json(folder / INDEX, VERSION)
        self.folder = folder
        self.settings = FeatureSettings.model_validate(index["settings"])
        self.audio: dict[str, str] = index["audio"]  # for each split, its digest
        self.shards: dict[str, list[str]] = index["shards"]  # named after their content

    def table(self, split: str) -> Table:
        archives = [self.folder / SHARDS / name for name in self.shards[split]]
        return Table(archives, np.load(self.folder / f"{split}.index.npy"), self.settings.dimension)

    def owners(self, split: str) -> Iterator[list[str]]:
        """The key and the speaker of each matrix in the table."""
        return (line.split(" ") for _, line in raw_lines(self.folder / f"{split}.utt2spk"))
