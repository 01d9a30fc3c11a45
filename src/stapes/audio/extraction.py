"""Computing a corpus's features in parallel, one archive at a time."""

import logging
import zlib
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import NamedTuple

from stapes.audio.archive import Location, Matrix, read_foreign, write_archive
from stapes.audio.config import FeatureSettings
from stapes.audio.reading import Clip, read_clip, resample
from stapes.audio.store import SHARDS, feature_key, write_index, write_split
from stapes.errors import StapesError
from stapes.io.console import track
from stapes.io.digests import digest
from stapes.io.files import read_json, write_json
from stapes.io.machine import die_with_parent

log = logging.getLogger(__name__)

MEAN_ARCHIVE_SIZE = 128  # utterances


class Item(NamedTuple):
    """An utterance whose features are to be stored."""

    id: str
    speaker: str
    checksum: str  # of the samples
    clip: Clip
    matrix: int | None  # a byte offset, if the clip's file is a Kaldi archive of ready features


@dataclass(frozen=True)
class Archive:
    """One ark file of features, named after its audio and settings so it never goes stale."""

    folder: Path
    settings: FeatureSettings
    items: Sequence[Item]

    @cached_property
    def file(self) -> Path:
        settings = self.settings.model_dump(exclude={"max_stored"})
        return self.folder / f"{digest(settings, [(i.id, i.checksum) for i in self.items])}.ark"

    @property
    def listing(self) -> Path:
        """The JSON file beside the archive, with its size and each matrix's offset and frames."""
        return self.file.with_suffix(".json")

    def write(self) -> None:
        """Compute the features, and write the archive and then its listing."""
        locations = write_archive(self.file, self._matrices())
        matrices = {key: [location.offset, location.frames] for key, location in locations.items()}
        write_json(self.listing, {"bytes": self.file.stat().st_size, "matrices": matrices})

    def contents(self) -> Iterator[tuple[str, str, Location]]:
        """Yield each matrix's key, speaker and location."""
        matrices = read_json(self.listing)["matrices"]
        for item, speed in product(self.items, self.settings.speeds):
            key = feature_key(item.id, speed)
            yield key, item.speaker, Location(self.file, *matrices[key])

    def _matrices(self) -> Iterator[tuple[str, Matrix]]:
        import torch  # imported late, so that a run that reuses every archive never loads it

        from stapes.audio.front_end import build_front_end

        torch.set_num_threads(1)
        front_end = build_front_end(self.settings)
        for item in self.items:
            if item.matrix is not None:
                yield item.id, self._precomputed(item, item.matrix)
                continue
            samples, rate = read_clip(item.clip)
            for speed in self.settings.speeds:
                waveform = resample(samples, rate, self.settings.sample_rate, speed)
                features, _ = front_end([torch.from_numpy(waveform)])
                yield feature_key(item.id, speed), features[0].numpy()

    def _precomputed(self, item: Item, offset: int) -> Matrix:
        matrix = read_foreign(item.clip.path, offset)
        if matrix.shape[1] != self.settings.dimension:
            raise StapesError(
                f"{item.clip.path}: {item.id} has {matrix.shape[1]} dimensions, and the others "
                f"{self.settings.dimension}. Use features of one kind."
            )
        return matrix.astype("float32")


def is_whole(archive: Path) -> bool:
    """Whether the archive was written completely: its listing exists, and gives its size."""
    try:
        listing = read_json(archive.with_suffix(".json"), needs={"bytes": int, "matrices": dict})
        return bool(listing["bytes"] == archive.stat().st_size)
    except (StapesError, FileNotFoundError):
        return False


def plan_archives(
    splits: Mapping[str, Sequence[Item]], settings: FeatureSettings, folder: Path
) -> dict[str, list[Archive]]:
    """Group each split's utterances into archives. Only `train` gets speed-perturbed copies."""
    unperturbed = settings.model_copy(update={"speeds": (1.0,)})
    return {
        split: [
            Archive(folder / SHARDS, settings if split == "train" else unperturbed, group)
            for group in _groups(items)
        ]
        for split, items in splits.items()
    }


def write_missing(archives: Sequence[Archive], jobs: int) -> None:
    """Compute the archives that are missing or incomplete, in up to `jobs` processes."""
    missing = [archive for archive in archives if not is_whole(archive.file)]
    log.info(
        "Features: computing %d archives, reusing %d", len(missing), len(archives) - len(missing)
    )
    if missing:
        missing.sort(key=lambda archive: -len(archive.items))
        try:
            with ProcessPoolExecutor(min(jobs, len(missing)), initializer=die_with_parent) as pool:
                list(track(pool.map(Archive.write, missing), len(missing), "Features"))
        except BrokenExecutor:
            raise StapesError(
                "a worker was killed. Run the same command to go on, with fewer --jobs if memory "
                "ran out."
            ) from None


def extract(
    plan: Mapping[str, Sequence[Archive]],
    settings: FeatureSettings,
    audio: Mapping[str, str],
    folder: Path,
    jobs: int,
) -> None:
    """Bring a feature store up to date: compute missing archives, index all, and delete the rest.

    Args:
        plan: Each split's archives, from `plan_archives`.
        settings: The features to compute.
        audio: The digest of each split's audio, which the index records.
        folder: The store.
        jobs: The most processes to use.
    """
    wanted = [archive for group in plan.values() for archive in group]
    write_missing(wanted, jobs)
    shards = {
        split: write_split(
            folder,
            split,
            (matrix for archive in group for matrix in archive.contents()),
            len(settings.speeds) if split == "train" else 1,
        )
        for split, group in plan.items()
    }
    write_index(folder, settings, shards, audio)
    current = {archive.file for archive in wanted}
    for file in set((folder / SHARDS).glob("[0-9a-f]" * 16 + ".ark")) - current:
        file.unlink()
        file.with_suffix(".json").unlink(missing_ok=True)


def _groups(items: Sequence[Item]) -> Iterator[Sequence[Item]]:
    """Split after ids with certain hashes, so that a new utterance changes only one archive."""
    start = 0
    for end, item in enumerate(items, 1):
        if end == len(items) or zlib.crc32(item.id.encode()) % MEAN_ARCHIVE_SIZE == 0:
            yield items[start:end]
            start = end
