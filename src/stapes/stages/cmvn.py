"""The `cmvn` stage: statistics for cepstral mean and variance normalisation (CMVN)."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Literal

from stapes.audio.archive import write_foreign_archive
from stapes.audio.cmvn import CmvnStatistics, Moments, moments_by_owner
from stapes.audio.config import CmvnSettings
from stapes.audio.store import FeatureStore
from stapes.errors import StapesError, some_of
from stapes.recipe import Recipe
from stapes.recipe.origin import features_digest, origin_of
from stapes.recipe.sections import SECTIONS
from stapes.stages import StrPath, explaining_os_errors

log = logging.getLogger(__name__)

# The splits whose speakers' statistics are stored. Decoding computes those of its own input.
SPEAKER_SPLITS = ("train", "dev")


@explaining_os_errors()
def cmvn(
    features: StrPath, out: StrPath, recipe: Recipe, *, kaldi: StrPath | None = None
) -> CmvnStatistics:
    """Compute the mean and variance of the training features: global, and if asked, per speaker.

    With `cmvn.file`, the statistics are read from that file instead.

    Args:
        features: The output of `features`.
        out: The JSON file to write, which WeNet can read too.
        recipe: Its `cmvn` section is used.
        kaldi: A file in which to write the training set's statistics in Kaldi's format as well: one
            matrix, or an archive by speaker or by utterance, according to `cmvn.scope`.

    Returns:
        The statistics.

    Raises:
        StapesError: If the features are damaged or have no frames, or if `cmvn.file` does not match
            them.
    """
    features = Path(features)
    recipe.refuse_idle(SECTIONS["cmvn"])
    settings, store = recipe.cmvn, FeatureStore(features)
    if settings.scope == "speaker" and store.settings.max_stored:
        raise StapesError("cmvn.scope=speaker needs every speaker. Unset features.max_stored.")
    if kaldi or not settings.file:
        store.verify(SPEAKER_SPLITS if settings.scope == "speaker" else ["train"])
    statistics = _read(settings, store) if settings.file else _compute(settings, store)
    if not statistics.overall.frames:
        raise StapesError(f"{features}: has no training frames. Lower features.frame_ms.")
    origin = origin_of(recipe, "cmvn", statistics.digest, features_digest(store))
    statistics.save(Path(out), origin.model_dump())
    if kaldi:
        moments = {"": statistics.overall}
        if settings.scope != "global":
            by_speaker = statistics.speakers.get("train")
            moments = dict(by_speaker or _moments_by("utterance", store, "train"))
        write_foreign_archive(Path(kaldi), {key: moments[key].matrix for key in sorted(moments)})
    log.info("CMVN: %d frames", statistics.overall.frames)
    return statistics


def _compute(settings: CmvnSettings, store: FeatureStore) -> CmvnStatistics:
    overall = Moments.of(store.table("train"), store.settings.dimension, settings.utterance_mean)
    speakers = {}
    if settings.scope == "speaker":
        speakers = {split: _moments_by("speaker", store, split) for split in SPEAKER_SPLITS}
    return CmvnStatistics(overall, settings.scope, settings.utterance_mean, speakers)


def _moments_by(
    group: Literal["utterance", "speaker"], store: FeatureStore, split: str
) -> dict[str, Moments]:
    owners = (speaker if group == "speaker" else key for key, speaker in store.owners(split))
    return moments_by_owner(zip(owners, store.table(split), strict=True), store.settings.dimension)


def _read(settings: CmvnSettings, store: FeatureStore) -> CmvnStatistics:
    """The statistics in `cmvn.file`, checked against the features and the other settings."""
    statistics = CmvnStatistics.load(Path(settings.file).expanduser())
    if (bins := statistics.overall.bins) != store.settings.dimension:
        raise StapesError(
            f"{settings.file}: has {bins} bins, and the features {store.settings.dimension}. Set "
            "the features as they were for that file."
        )
    if statistics.utterance_mean != settings.utterance_mean:
        raise StapesError(
            f"{settings.file}: was gathered otherwise. Set "
            f"cmvn.utterance_mean={str(statistics.utterance_mean).lower()}."
        )
    if settings.scope == "global":
        return replace(statistics, scope="global", speakers={})
    for split in SPEAKER_SPLITS:
        needed = {speaker for _, speaker in store.owners(split)}
        if missing := sorted(needed - set(statistics.speakers.get(split, ()))):
            raise StapesError(
                f"{settings.file}: lacks the speakers {some_of(missing)}. Unset cmvn.file to "
                "gather them."
            )
    return statistics
