"""Computing a corpus's features in parallel, one archive at a time."""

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
from stapes.machine import die_with_parent

log = logging.getLogger(__name__)

MEAN_ARCHIVE_SIZE = 128  # utterances


class Clip(NamedTuple):
    id: str
    path: Path
    start: float
    duration: float
    checksum: str  # of the samples


@dataclass(frozen=True)
class Archive:
    """Named after its audio and settings: once written, it never goes stale."""

    folder: Path
    settings: FeatureSettings
    clips: Sequence[Clip]

    @cached_property
    def file(self) -> Path:
        return self.folder / f"{digest(self.settings.model_dump(), audio_digest(self.clips))}.ark"

    @property
    def listing(self) -> Path:
        return self.file.with_suffix(".json")

    def is_written(self) -> bool:
        if not (self.file.is_file() and self.listing.is_file()):
            return False
        return bool(read_json(self.listing)["bytes"] == self.file.stat().st_size)

    def write(self) -> None:
        locations = write_archive(self.file, self._matrices())
        matrices = {key: [at.offset, at.frames] for key, at in locations.items()}
        write_json(self.listing, {"bytes": self.file.stat().st_size, "matrices": matrices})

    def locations(self) -> dict[str, Location]:
        matrices = read_json(self.listing)["matrices"]
        return {key: Location(self.file, *place) for key, place in matrices.items()}

    def _matrices(self) -> Iterator[tuple[str, Matrix]]:
        import torch  # in the workers only: a run that reuses every archive never waits for it

        from stapes.audio.fbank import Fbank

        torch.set_num_threads(1)
        fbank = Fbank(self.settings)
        for clip in self.clips:
            samples, rate = read_audio(clip.path, clip.start, clip.duration)
            for speed in self.settings.speeds:
                waveform = resample(samples, rate, self.settings.sample_rate, speed)
                features, _ = fbank([torch.from_numpy(waveform)])
                yield feature_key(clip.id, speed), features[0].numpy()


def plan_archives(
    splits: Mapping[str, Sequence[Clip]], settings: FeatureSettings, folder: Path
) -> dict[str, list[Archive]]:
    plain = settings.model_copy(update={"speeds": (1.0,)})
    return {
        split: [
            Archive(folder / SHARDS, settings if split == "train" else plain, group)
            for group in _groups(clips)
        ]
        for split, clips in splits.items()
    }


def write_missing(archives: Sequence[Archive], jobs: int) -> None:
    missing = [archive for archive in archives if not archive.is_written()]
    log.info(
        "Features: computing %d archives, reusing %d", len(missing), len(archives) - len(missing)
    )
    if missing:
        missing.sort(key=lambda archive: -len(archive.clips))
        with ProcessPoolExecutor(min(jobs, len(missing)), initializer=die_with_parent) as pool:
            list(track(pool.map(Archive.write, missing), len(missing), "Features"))


def extract(
    splits: Mapping[str, Sequence[Clip]], settings: FeatureSettings, folder: Path, jobs: int
) -> None:
    """Bring `folder` up to date, computing only the archives that it lacks."""
    plan = plan_archives(splits, settings, folder)
    wanted = [archive for group in plan.values() for archive in group]
    write_missing(wanted, jobs)
    locations = {
        split: {key: at for archive in group for key, at in archive.locations().items()}
        for split, group in plan.items()
    }
    audio = {split: audio_digest(clips) for split, clips in splits.items()}
    write_index(folder, settings, locations, audio)
    current = {archive.file for archive in wanted}
    for file in set((folder / SHARDS).glob("[0-9a-f]" * 16 + ".ark")) - current:
        file.unlink()
        file.with_suffix(".json").unlink(missing_ok=True)


def _groups(clips: Sequence[Clip]) -> Iterator[Sequence[Clip]]:
    """Cut where an id's hash says so: adding an utterance then changes one archive, not all."""
    start = 0
    for end, clip in enumerate(clips, 1):
        if end == len(clips) or zlib.crc32(clip.id.encode()) % MEAN_ARCHIVE_SIZE == 0:
            yield clips[start:end]
            start = end
