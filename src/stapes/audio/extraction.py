"""Computing a corpus's features in parallel, one archive at a time."""

import logging
import zlib
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import NamedTuple

from stapes.audio.archive import Location, Matrix, read_foreign, write_archive
from stapes.audio.config import FeatureSettings
from stapes.audio.listing import is_whole, listing_of, read_listing, write_listing
from stapes.audio.pool import Pool
from stapes.audio.reading import Clip, read_clip, resample
from stapes.audio.store import SHARDS, feature_key, write_index, write_split
from stapes.errors import StapesError
from stapes.io.console import track
from stapes.io.digests import digest
from stapes.io.machine import die_with_parent
from stapes.io.project import ProjectPaths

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
    """One ark file of features, named after its audio, settings and code so it never goes stale."""

    folder: Path
    settings: FeatureSettings
    items: Sequence[Item]
    code: str  # a digest of the code that computes features

    @cached_property
    def file(self) -> Path:
        settings = self.settings.model_dump(exclude={"max_stored"})
        audio = [(item.id, item.checksum) for item in self.items]
        return self.folder / f"{digest(settings, audio, self.code)}.ark"

    def write(self) -> Path:
        """Compute the features, write the archive and then its listing, and return its path."""
        write_listing(self.file, write_archive(self.file, self._matrices()))
        return self.file

    def contents(self) -> Iterator[tuple[str, str, Location]]:
        """Yield each matrix's key, speaker and location."""
        locations = read_listing(self.file)
        for item, speed in product(self.items, self.settings.speeds):
            key = feature_key(item.id, speed)
            yield key, item.speaker, locations[key]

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


def plan_archives(
    splits: Mapping[str, Sequence[Item]], settings: FeatureSettings, folder: Path, code: str
) -> dict[str, list[Archive]]:
    """Group each split's utterances into archives. Only `train` gets speed-perturbed copies.

    Args:
        splits: The utterances to store, by split.
        settings: The features to compute.
        folder: The store.
        code: A digest of the code that computes features. Other code gives other names.
    """
    unperturbed = settings.model_copy(update={"speeds": (1.0,)})
    return {
        split: [
            Archive(folder / SHARDS, settings if split == "train" else unperturbed, group, code)
            for group in _groups(items)
        ]
        for split, items in splits.items()
    }


def write_missing(archives: Sequence[Archive], jobs: int, pool: Path | None = None) -> None:
    """Compute the archives that are missing or damaged, in up to `jobs` processes.

    With a `pool`, those that it has are taken from it, and all the others are added to it.
    """
    shared = Pool(pool) if pool else None

    def reuse(archive: Archive) -> bool:
        if not is_whole(archive.file):
            return bool(shared and shared.fetch(archive.file))
        if shared:
            shared.add(archive.file)
        return True

    with ThreadPoolExecutor(jobs) as threads:
        reused = list(threads.map(reuse, archives))
    missing = [archive for archive, is_there in zip(archives, reused, strict=True) if not is_there]
    log.info("Features: computing %d archives, reusing %d", len(missing), sum(reused))
    if not missing:
        return
    missing.sort(key=lambda archive: -len(archive.items))
    try:
        with ProcessPoolExecutor(min(jobs, len(missing)), initializer=die_with_parent) as workers:
            for file in track(workers.map(Archive.write, missing), len(missing), "Features"):
                if shared:
                    shared.add(file)
    except BrokenExecutor:
        raise StapesError(
            "a worker was killed. Run the same command to go on, with fewer --jobs if memory "
            "ran out."
        ) from None


def index_archives(
    plan: Mapping[str, Sequence[Archive]],
    settings: FeatureSettings,
    audio: Mapping[str, str],
    folder: Path,
    paths: ProjectPaths,
) -> None:
    """Finish a feature store: index the planned archives, and delete any others.

    Args:
        plan: Each split's archives, from `plan_archives`. They have all been written.
        settings: The features that they hold.
        audio: The digest of each split's audio, which the index records.
        folder: The store.
        paths: Spells the archives' paths for the scp files.
    """
    shards = {
        split: write_split(
            folder,
            split,
            (matrix for archive in group for matrix in archive.contents()),
            len(settings.speeds) if split == "train" else 1,
            paths,
        )
        for split, group in plan.items()
    }
    write_index(folder, settings, shards, audio)
    current = {archive.file for group in plan.values() for archive in group}
    for file in set((folder / SHARDS).glob("[0-9a-f]" * 16 + ".ark")) - current:
        file.unlink()
        listing_of(file).unlink(missing_ok=True)


def _groups(items: Sequence[Item]) -> Iterator[Sequence[Item]]:
    """Split after ids with certain hashes, so that a new utterance changes only one archive."""
    start = 0
    for end, item in enumerate(items, 1):
        if end == len(items) or zlib.crc32(item.id.encode()) % MEAN_ARCHIVE_SIZE == 0:
            yield items[start:end]
            start = end
