"""The `features` stage: fbank or MFCC features, stored as Kaldi's ark and scp files."""

from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path

import numpy as np

from stapes.audio.archive import read_foreign
from stapes.audio.config import FeatureSettings
from stapes.audio.extraction import Archive, Item, index_archives, plan_archives, write_missing
from stapes.audio.store import SHARDS, FeatureStore
from stapes.corpus.config import SPLITS
from stapes.corpus.manifest import read_split, require_audio, split_digests
from stapes.errors import StapesError
from stapes.io import shards
from stapes.io.digests import digest
from stapes.io.files import write_json
from stapes.io.machine import usable_cores
from stapes.io.project import ProjectPaths
from stapes.io.shards import Shard
from stapes.recipe import Recipe
from stapes.recipe.origin import origin_of, write_origin
from stapes.recipe.revisions import code_of
from stapes.recipe.sections import SECTIONS
from stapes.stages import StrPath, explaining_os_errors


@explaining_os_errors()
def features(
    data: StrPath,
    out: StrPath,
    recipe: Recipe,
    *,
    jobs: int | None = None,
    gather: int | None = None,
    pool: StrPath | None = None,
    project: StrPath | None = None,
) -> FeatureStore:
    """Compute the features of every split, with speed-perturbed copies of the training set.

    Args:
        data: The output of `prepare`.
        out: The folder for the features. Archives in it that are still up to date are reused.
        recipe: Its `features` section is used.
        jobs: The most processes to use. By default, one per core.
        gather: If `features_shard` has computed the archives, the number of shards.
        pool: A folder through which several stores share archives. Those that it has are
            hard-linked into `out`, or else copied, and the others are added to it.
        project: If `out` is inside this folder, the scp files have paths relative to it.

    Returns:
        The features, opened for reading.

    Raises:
        StapesError: If the corpus has no audio, if it has precomputed features that do not match
            the recipe, or if a shard is missing or out of date.
    """
    data, out = Path(data), Path(out)
    paths = ProjectPaths(Path(project) if project else None, [out])
    plan = _plan(data, out, recipe)
    if gather:
        shards.gather(out, gather, _plan_digest(plan))
    audio_digests = {split: split_digests(data, split)["audio"] for split in SPLITS}
    write_missing([*chain(*plan.values())], jobs or usable_cores(), _checked_pool(pool, out))
    index_archives(plan, recipe.features, audio_digests, out, paths)
    write_origin(out, origin_of(recipe, "features"))
    return FeatureStore(out)


@explaining_os_errors()
def features_shard(
    data: StrPath,
    out: StrPath,
    recipe: Recipe,
    *,
    shard: Shard,
    jobs: int | None = None,
    pool: StrPath | None = None,
) -> None:
    """Compute one shard of the features, as one of several jobs.

    When all are done, call `features` with `gather` to finish the stage.

    Args:
        data: The output of `prepare`.
        out: The folder for the features, the same for every shard.
        recipe: Its `features` section is used.
        shard: This job's share, such as `Shard(1, 4)` for the first of four.
        jobs: The most processes to use. By default, one per core.
        pool: As for `features`.
    """
    data, out = Path(data), Path(out)
    plan = _plan(data, out, recipe)
    archives = shard.pick([*chain(*plan.values())])
    write_missing(archives, jobs or usable_cores(), _checked_pool(pool, out))
    write_json(shards.shard_file(out, *shard), {"subject": _plan_digest(plan)})


def _plan(data: Path, out: Path, recipe: Recipe) -> dict[str, list[Archive]]:
    """Check the inputs, and return the archives that each split is to have."""
    recipe.refuse_idle(SECTIONS["features"])
    require_audio(data)
    settings = recipe.features
    items = {split: _items_to_store(data, split, settings.max_stored) for split in SPLITS}
    precomputed = (item for item in chain(*items.values()) if item.matrix is not None)
    if first := next(precomputed, None):
        _check_precomputed(first, settings)
    return plan_archives(items, settings, out, code_of("features", recipe))


def _checked_pool(pool: StrPath | None, out: Path) -> Path | None:
    if not pool:
        return None
    if (folder := Path(pool)).is_file():
        raise StapesError(f"{folder}: is a file. Name a folder for the pool of archives.")
    if folder.resolve() == (out / SHARDS).resolve():
        raise StapesError(f"{folder}: is the store's own folder. Name another for the pool.")
    return folder


def _plan_digest(plan: Mapping[str, Sequence[Archive]]) -> str:
    return digest([archive.file.name for archive in chain(*plan.values())])


def _items_to_store(data: Path, split: str, max_stored: int) -> list[Item]:
    """A split's utterances. Of the training set, at most `max_stored`, evenly spaced."""
    utterances = read_split(data, split)
    count = min(max_stored, len(utterances)) if max_stored and split == "train" else len(utterances)
    indices = np.linspace(0, len(utterances) - 1, count).round()
    chosen = (utterances[int(index)] for index in indices)
    return [Item(u.id, u.speaker, u.checksum, u.clip, u.matrix) for u in chosen]


def _check_precomputed(item: Item, settings: FeatureSettings) -> None:
    """A corpus's own features must have the recipe's dimension, and cannot be speed-perturbed."""
    width = read_foreign(item.clip.path, item.matrix or 0).shape[1]
    if width != settings.dimension or settings.speeds != (1,):
        setting = "cepstra" if settings.type == "mfcc" else "bins"
        raise StapesError(
            f"{item.clip.path}: the corpus gives features of {width} dimensions, and no audio. Set "
            f"features.speeds=[1] and features.{setting}={width}."
        )
