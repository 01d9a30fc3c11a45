"""The folder that the `features` stage writes."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from stapes.audio.archive import Location, Matrix, read_matrix
from stapes.audio.config import FeatureSettings
from stapes.errors import StapesError
from stapes.files import digest, numbered_lines, read_json, write_json, write_text

VERSION = 1
INDEX = "features.json"
SHARDS = "shards"


def feature_key(utterance_id: str, speed: float) -> str:
    """Copies at other speeds are named as Kaldi names them."""
    return utterance_id if speed == 1 else f"sp{speed:g}-{utterance_id}"


def audio_digest(clips: Iterable[Any]) -> str:
    """Names the audio of some utterances or clips."""
    return digest([(clip.id, clip.checksum) for clip in clips])


def write_index(
    folder: Path,
    settings: FeatureSettings,
    splits: Mapping[str, Mapping[str, Location]],
    audio: Mapping[str, str],
) -> None:
    for split, locations in splits.items():
        scp = (f"{key} {at.archive.absolute()}:{at.offset}\n" for key, at in locations.items())
        write_text(folder / f"{split}.scp", "".join(scp))
        frames = (f"{key} {at.frames}\n" for key, at in locations.items())
        write_text(folder / f"{split}.utt2num_frames", "".join(frames))
    shards = {
        split: sorted({at.archive.name for at in locations.values()})
        for split, locations in splits.items()
    }
    content = {
        "version": VERSION,
        "settings": settings.model_dump(mode="json"),
        "audio": audio,
        "shards": shards,
    }
    write_json(folder / INDEX, content)


class FeatureStore:
    def __init__(self, folder: Path) -> None:
        if not (folder / INDEX).is_file():
            raise StapesError(f"{folder}: has no {INDEX}. Name the output of `stapes features`.")
        index = read_json(folder / INDEX, VERSION)
        self.folder = folder
        self.settings = FeatureSettings.model_validate(index["settings"])
        self.audio: dict[str, str] = index["audio"]  # for each split, its `audio_digest`
        self.shards: dict[str, list[str]] = index["shards"]  # named after their content

    def locations(self, split: str) -> dict[str, Location]:
        # Kaldi's tools need the scp's absolute paths. We go by name, so the folder can move.
        archives = {name: self.folder / SHARDS / name for name in self.shards[split]}
        lengths = numbered_lines(self.folder / f"{split}.utt2num_frames")
        locations = {}
        for (_, line), (_, length) in zip(
            numbered_lines(self.folder / f"{split}.scp"), lengths, strict=True
        ):
            key, frames = length.split()
            name, offset = line.rpartition("/")[2].split(":")
            locations[key] = Location(archives[name], int(offset), int(frames))
        return locations

    def read(self, location: Location) -> Matrix:
        return read_matrix(location, self.settings.bins)
