"""Computing a corpus's features in parallel, one shard at a time."""

import logging
import zlib
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from stapes.audio.archive import Location, Matrix, write_archive
from stapes.audio.config import FeatureSettings
from stapes.audio.reading import read_audio, resample
from stapes.audio.store import SHARDS, audio_digest, feature_key, write_index
from stapes.console import track
from stapes.files import digest, read_json, write_json

log = logging.getLogger(__name__)

MEAN_SHARD_SIZE = 128  # utterances


class Clip(NamedTuple):
    id: str
    path: Path
    start: float
    duration: float
    checksum: str  # of the samples


@dataclass(frozen=True)
class Shard:
    """An archive named after its audio and settings: once written, it never goes stale."""

    folder: Path
    settings: FeatureSettings
    clips: Sequence[Clip]

    @cached_property
    def archive(self) -> Path:
        return self.folder / f"{digest(self.settings.model_dump(), audio_digest(self.clips))}.ark"

    @property
    def listing(self) -> Path:
        return self.archive.with_suffix(".json")

    def is_written(self) -> bool:
        if not (self.archive.is_file() and self.listing.is_file()):
            return False
        return bool(read_json(self.listing)["bytes"] == self.archive.stat().st_size)

    def write(self) -> None:
        locations = write_archive(self.archive, self._matrices())
        matrices = {key: [at.offset, at.frames] for key, at in locations.items()}
        write_json(self.listing, {"bytes": self.archive.stat().st_size, "matrices": matrices})

    def locations(self) -> dict[str, Location]:
        matrices = read_json(self.listing)["matrices"]
        return {key: Location(self.archive, *place) for key, place in matrices.items()}

    def _matrices(self) -> Iterator[tuple[str, Matrix]]:
        import torch  # in the workers only: a run that reuses every shard never waits for it

        from stapes.audio.fbank import Fbank

        torch.set_num_threads(1)
        fbank = Fbank(self.settings)
        for clip in self.clips:
            samples, rate = read_audio(clip.path, clip.start, clip.duration)
            for speed in self.settings.speeds:
                waveform = resample(samples, rate, self.settings.sample_rate, speed)
                features, _ = fbank([torch.from_numpy(waveform)])
                yield feature_key(clip.id, speed), features[0].numpy()


def extract(
    splits: Mapping[str, Sequence[Clip]], settings: FeatureSettings, folder: Path, jobs: int
) -> None:
    """Bring `folder` up to date, computing only the shards that it lacks."""
    plain = settings.model_copy(update={"speeds": (1.0,)})
    shards = {
        split: [
            Shard(folder / SHARDS, settings if split == "train" else plain, group)
            for group in _groups(clips)
        ]
        for split, clips in splits.items()
    }
    wanted = [shard for group in shards.values() for shard in group]
    missing = [shard for shard in wanted if not shard.is_written()]
    log.info("Features: computing %d shards, reusing %d", len(missing), len(wanted) - len(missing))
    if missing:
        missing.sort(key=lambda shard: -len(shard.clips))
        with ProcessPoolExecutor(min(jobs, len(missing))) as pool:
            list(track(pool.map(Shard.write, missing), len(missing), "Features"))

    locations = {
        split: {key: at for shard in group for key, at in shard.locations().items()}
        for split, group in shards.items()
    }
    audio = {split: audio_digest(clips) for split, clips in splits.items()}
    write_index(folder, settings, locations, audio)
    current = {shard.archive for shard in wanted}
    for archive in set((folder / SHARDS).glob("[0-9a-f]" * 16 + ".ark")) - current:
        archive.unlink()
        archive.with_suffix(".json").unlink(missing_ok=True)


def _groups(clips: Sequence[Clip]) -> Iterator[Sequence[Clip]]:
    """Cut where an id's hash says so: adding an utterance then changes one shard, not all."""
    start = 0
    for end, clip in enumerate(clips, 1):
        if end == len(clips) or zlib.crc32(clip.id.encode()) % MEAN_SHARD_SIZE == 0:
            yield clips[start:end]
            start = end
