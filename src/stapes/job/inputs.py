"""What a run trains on: the earlier stages' outputs, and the copies of them that it keeps."""

import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain
from os.path import dirname
from pathlib import Path

from stapes.audio.cmvn import CmvnStatistics
from stapes.audio.config import CmvnSettings
from stapes.audio.extraction import is_whole
from stapes.audio.store import FeatureStore
from stapes.config import Settings, stored_section
from stapes.corpus.config import MORE_TEXT, SPLITS, PrepareSettings
from stapes.corpus.manifest import (
    SUMMARY,
    Utterance,
    read_split,
    read_summary,
    split_digests,
    write_split,
)
from stapes.errors import StapesError
from stapes.files import link_all, remove, replacing
from stapes.pipeline.origin import split_digest
from stapes.pipeline.recipe import Recipe
from stapes.text.config import TextSettings, VocabSettings
from stapes.text.vocabulary import Vocabulary
from stapes.training.runs import BEGAN_WITH


@dataclass(frozen=True)
class InputPaths:
    data: Path
    features: Path | None
    cmvn: Path | None
    vocab: Path | None
    bundles: Mapping[str, Path] = field(default_factory=dict)  # such as a teacher, by its setting


class Inputs:
    """Opened, and checked against each other."""

    def __init__(self, recipe: Recipe, paths: InputPaths) -> None:
        self.paths, self.is_text = paths, not (recipe.hears or recipe.speaks)
        self.vocabulary = Vocabulary.load(paths.vocab) if paths.vocab else Vocabulary.empty()
        summary = read_summary(paths.data)
        reads_more = MORE_TEXT in summary["splits"] and recipe.metric in ("bleu", "perplexity")
        self.splits = ["train", "dev", MORE_TEXT] if reads_more else ["train", "dev"]
        self.digests = {split: split_digest(paths.data, split) for split in self.splits}
        self.digests["vocab"] = self.vocabulary.digest

        # The earlier stages' sections come from what they wrote, not from the recipe.
        text = stored_section(TextSettings, summary.get("text", {}), paths.data / SUMMARY)
        earlier: dict[str, Settings] = {"prepare": PrepareSettings(text=text)}
        if paths.vocab:
            earlier["vocab"] = _settings_of(self.vocabulary)
        self.store: FeatureStore | None = None
        self.cmvn: CmvnStatistics | None = None
        if paths.features and paths.cmvn:
            earlier |= self._read_features(paths.features, paths.cmvn)
        self.recipe = recipe.model_copy(update=earlier)

    def _read_features(self, features: Path, cmvn: Path) -> dict[str, Settings]:
        self.store, self.cmvn = FeatureStore(features), CmvnStatistics.load(cmvn)
        if self.cmvn.overall.bins != self.store.settings.dimension:
            raise StapesError(f"{cmvn}: is for other features. Run `stapes cmvn` on these.")
        if not are_features_of(self.store, self.paths.data):
            raise StapesError(
                f"{features}: is for other audio. Run `stapes features` on {self.paths.data}."
            )
        self.digests["cmvn"] = self.cmvn.digest
        scope = CmvnSettings(scope=self.cmvn.scope, utterance_mean=self.cmvn.utterance_mean)
        return {"features": self.store.settings, "cmvn": scope}


def are_features_of(store: FeatureStore, data: Path) -> bool:
    return all(split_digests(data, s)["audio"] == store.audio[s] for s in ("train", "dev"))


def _settings_of(vocabulary: Vocabulary) -> VocabSettings:
    others = {name: {"type": own.kind, "size": len(own)} for name, own in vocabulary.others.items()}
    size = "auto" if vocabulary.kind == "none" else len(vocabulary)
    own = {"type": vocabulary.kind, "size": size, "of": vocabulary.of}
    return VocabSettings.model_validate({**own, "voices": vocabulary.voice_kind, **others})


def keep(paths: InputPaths, run: Path) -> None:
    """Give the run its own copy of its inputs, which no later stage or release can change.

    Features are far too large to copy. They are kept where the file system can link them.
    """
    with replacing(run / BEGAN_WITH) as kept:
        (kept / "data").mkdir(parents=True)
        for file in (paths.data / SUMMARY, *paths.data.glob("*.jsonl")):
            shutil.copyfile(file, kept / "data" / file.name)
        if paths.vocab:
            Vocabulary.load(paths.vocab).save(kept / "vocab")
        if paths.cmvn:
            CmvnStatistics.load(paths.cmvn).save(kept / "cmvn.json")
        for setting, bundle in paths.bundles.items():
            link_all(bundle, kept / setting)
        if paths.features:
            try:
                _link_features(paths.features, kept / "features")
            except OSError:
                remove(kept / "features")


def _link_features(features: Path, target: Path) -> None:
    store = FeatureStore(features)
    files = [file for file in features.iterdir() if file.is_file() and file.suffix != ".scp"]
    archives = [archive for split in ("train", "dev") for archive in store.table(split).archives]
    for file in (*files, *archives, *(archive.with_suffix(".json") for archive in archives)):
        link = target / file.relative_to(features)
        link.parent.mkdir(parents=True, exist_ok=True)
        os.link(file, link)


def let_go(run: Path) -> None:
    """Free what only an unfinished run needs. The manifests stay, to say what it learnt from."""
    for path in (run / BEGAN_WITH).glob("*"):
        if path.name not in ("data", "vocab", "cmvn.json"):
            remove(path)


def kept_data(run: Path) -> Path | None:
    data = run / BEGAN_WITH / "data"
    return data if (data / SUMMARY).is_file() else None


def paths_to_go_on_with(run: Path, today: Inputs) -> InputPaths:
    """What the run began with, and today's inputs in place of whatever it has not kept."""
    kept, given = run / BEGAN_WITH, today.paths

    def kept_or(name: str, path: Path) -> Path:
        return kept / name if (kept / name).exists() else path

    paths = InputPaths(
        kept_data(run) or given.data,
        given.features and _whole_features(kept / "features", given.features),
        given.cmvn and kept_or("cmvn.json", given.cmvn),
        given.vocab and kept_or("vocab", given.vocab),
        {setting: kept_or(setting, path) for setting, path in given.bundles.items()},
    )
    splits = read_summary(paths.data)["splits"].keys() & set(today.splits)
    is_same = all(split_digest(paths.data, split) == today.digests[split] for split in splits)
    if is_same and not today.is_text:
        paths = replace(paths, data=given.data)  # which knows where the audio is now
    elif paths.features and not are_features_of(FeatureStore(paths.features), paths.data):
        paths = replace(paths, data=given.data, features=given.features)
    elif not today.is_text:
        _follow_audio(paths.data, given.data)
    if paths.cmvn and today.cmvn and paths.data == given.data:
        known = CmvnStatistics.load(paths.cmvn).speakers
        if any(named.keys() - known.get(s, {}).keys() for s, named in today.cmvn.speakers.items()):
            paths = replace(paths, cmvn=given.cmvn)
    return paths


def _follow_audio(kept: Path, today: Path) -> None:
    """Point a run's own manifests at where the audio is now, should the corpus have moved."""
    files = {u.id: u.audio for split in SPLITS for u in read_split(today, split)}
    began_with = {split: read_split(kept, split) for split in ("train", "dev")}
    # A row that is now rejected has moved with the others of its folder.
    folders = {
        dirname(u.audio): dirname(files[u.id]) for u in chain(*began_with.values()) if u.id in files
    }

    def present_path(utterance: Utterance) -> str:
        folder, name = os.path.split(utterance.audio)
        return files.get(utterance.id) or os.path.join(folders.get(folder, folder), name)

    for split, utterances in began_with.items():
        if any(u.audio != present_path(u) for u in utterances):
            write_split(kept, split, [replace(u, audio=present_path(u)) for u in utterances])


def _whole_features(kept: Path, given: Path) -> Path:
    """A link shares the damage to its file, which computing the features again has mended."""
    with suppress(StapesError, OSError):
        store = FeatureStore(kept)
        if all(map(is_whole, (a for s in ("train", "dev") for a in store.table(s).archives))):
            return kept
    return given
