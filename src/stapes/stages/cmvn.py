"""Gather the mean and variance of the features: overall, or for each speaker."""

import logging
from argparse import ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path

from stapes.audio.archive import write_foreign_archive
from stapes.audio.cmvn import CmvnStatistics, Moments, moments_by_owner
from stapes.audio.config import CmvnSettings
from stapes.audio.store import FeatureStore
from stapes.errors import StapesError, some_of
from stapes.pipeline.origin import features_digest, origin_of
from stapes.stages.options import add_paths, add_recipe, recipe_for

log = logging.getLogger(__name__)

USED = ("train", "dev")  # decoding gathers the speakers of whatever it is given


def add_arguments(parser: ArgumentParser) -> None:
    add_paths(parser, "features", out=("FILE", "the statistics, as JSON that WeNet reads too"))
    parser.add_argument(
        "--kaldi",
        type=Path,
        metavar="FILE",
        help="also write the training set's as Kaldi does: a matrix, or an archive by cmvn.scope",
    )
    add_recipe(parser)


def run(options: Namespace) -> None:
    recipe = recipe_for("cmvn", options)
    settings, store = recipe.cmvn, FeatureStore(options.features)
    if settings.scope == "speaker" and store.settings.max_stored:
        raise StapesError("cmvn.scope=speaker needs every speaker. Unset features.max_stored.")
    statistics = _read(settings, store) if settings.file else _gather(settings, store)
    if not statistics.overall.frames:
        raise StapesError(f"{options.features}: has no training frames. Lower features.frame_ms.")
    origin = origin_of(recipe, "cmvn", statistics.digest, features_digest(store))
    statistics.save(options.out, origin.model_dump())
    if options.kaldi:
        named = {"": statistics.overall}
        if settings.scope != "global":
            named = dict(statistics.speakers.get("train") or _by(store, "train", owner=0))
        write_foreign_archive(options.kaldi, {key: named[key].matrix for key in sorted(named)})
    log.info("CMVN: %d frames", statistics.overall.frames)


def _gather(settings: CmvnSettings, store: FeatureStore) -> CmvnStatistics:
    overall = Moments.of(store.table("train"), store.settings.dimension, settings.utterance_mean)
    speakers = {split: _by(store, split, owner=1) for split in USED if settings.scope == "speaker"}
    return CmvnStatistics(overall, settings.scope, settings.utterance_mean, speakers)


def _by(store: FeatureStore, split: str, owner: int) -> dict[str, Moments]:
    """`owner` is 0 for the utterance, and 1 for the speaker."""
    owners = (names[owner] for names in store.owners(split))
    return moments_by_owner(zip(owners, store.table(split), strict=True), store.settings.dimension)


def _read(settings: CmvnSettings, store: FeatureStore) -> CmvnStatistics:
    found, dimension = (
        CmvnStatistics.load(Path(settings.file).expanduser()),
        store.settings.dimension,
    )
    if found.overall.bins != dimension:
        raise StapesError(
            f"{settings.file}: has {found.overall.bins} bins, and the features {dimension}. Set "
            "the features as they were for that file."
        )
    if found.utterance_mean != settings.utterance_mean:
        raise StapesError(
            f"{settings.file}: was gathered otherwise. Set "
            f"cmvn.utterance_mean={str(found.utterance_mean).lower()}."
        )
    if settings.scope == "global":
        return replace(found, scope="global", speakers={})
    for split in USED:
        needed = {speaker for _, speaker in store.owners(split)}
        if missing := sorted(needed - set(found.speakers.get(split, ()))):
            raise StapesError(
                f"{settings.file}: lacks the speakers {some_of(missing)}. Unset cmvn.file to "
                "gather them."
            )
    return found
