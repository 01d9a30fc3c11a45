"""What a run trains on: the earlier stages' outputs, and the copies of them that it keeps."""

import logging
import os
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain
from os.path import dirname
from pathlib import Path

from stapes.audio.cmvn import CmvnStatistics
from stapes.audio.config import CmvnSettings
from stapes.audio.store import FeatureStore
from stapes.config import Settings, stored_section
from stapes.corpus.config import MORE_TEXT, SPLITS, PrepareSettings
from stapes.corpus.manifest import (
    SUMMARY,
    Utterance,
    copy_manifests,
    read_split,
    read_summary,
    split_digests,
    write_split,
)
from stapes.errors import StapesError
from stapes.io.files import link_all, read_json, remove, replacing, write_json
from stapes.recipe import Recipe
from stapes.recipe.origin import split_digest
from stapes.text.config import TextSettings, VocabSettings
from stapes.text.vocabulary import Vocabulary
from stapes.training.run_folder import BEGAN_WITH, checksums_matching

log = logging.getLogger(__name__)

FEATURE_SPLITS = ("train", "dev")  # those whose features training reads
# What a run copies into `began_with/`, and the stage that made each. Features and named models are
# only linked, and have checksums of their own.
COPIES = {"data": "prepare", "vocab": "vocab", "cmvn.json": "cmvn"}
START = "warm_start"  # the links to an unfinished run that this one began from
CHECKSUMS, VERSION = "checksums.json", 1  # of those copies


@dataclass(frozen=True)
class InputPaths:
    """Where the outputs of the earlier stages are. A stage that the model skips has None."""

    data: Path
    features: Path | None
    cmvn: Path | None
    vocab: Path | None
    bundles: Mapping[str, Path] = field(default_factory=dict)  # named models, by dotted key
    start: Path | None = None  # a warm start's checkpoint, if its run may yet replace it
    resolved: Path | None = None  # only recorded: the other inputs were made with its values


class Inputs:
    """The earlier stages' outputs, opened and checked against each other.

    Attributes:
        paths: Where they are.
        is_text: Whether the model works on text alone.
        vocabulary: The tokenizer, which is empty for a model without one.
        splits: The splits that training reads.
        digests: The digest of each of those splits, of `vocab`, and of any `cmvn`.
        store: The features, if the model uses them.
        cmvn: The CMVN statistics, if the model uses them.
        recipe: The recipe, with the earlier stages' sections replaced by what their outputs say.
    """

    def __init__(self, recipe: Recipe, paths: InputPaths) -> None:
        self.paths, self.is_text = paths, not recipe.spec.uses_audio
        self.vocabulary = Vocabulary.load(paths.vocab) if paths.vocab else Vocabulary.empty()
        summary = read_summary(paths.data)
        reads_more = MORE_TEXT in summary["splits"] and recipe.spec.learns_from_more_text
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
        if paths.features:
            self.store = self._open_features(paths.features)
            earlier["features"] = self.store.settings
        if paths.cmvn and self.store:
            self.cmvn = CmvnStatistics.load(paths.cmvn)
            if self.cmvn.overall.bins != self.store.settings.dimension:
                raise StapesError(
                    f"{paths.cmvn}: is for other features. Run `stapes cmvn` on these."
                )
            self.digests["cmvn"] = self.cmvn.digest
            scope, utterance_mean = self.cmvn.scope, self.cmvn.utterance_mean
            earlier["cmvn"] = CmvnSettings(scope=scope, utterance_mean=utterance_mean)
        self.recipe = recipe.model_copy(update=earlier)

    def _open_features(self, folder: Path) -> FeatureStore:
        if not are_features_of(store := FeatureStore(folder), self.paths.data):
            raise StapesError(
                f"{folder}: is for other audio. Run `stapes features` on {self.paths.data}."
            )
        return store


def are_features_of(store: FeatureStore, data: Path) -> bool:
    """Whether the features were computed from the train and dev audio of these manifests."""
    return all(split_digests(data, s)["audio"] == store.audio[s] for s in ("train", "dev"))


def _settings_of(vocabulary: Vocabulary) -> VocabSettings:
    """The `vocab` section that describes a trained tokenizer."""
    others = {
        name: {"type": other.kind, "size": len(other)} for name, other in vocabulary.others.items()
    }
    size = "auto" if vocabulary.kind == "none" else len(vocabulary)
    main = {"type": vocabulary.kind, "size": size, "of": vocabulary.of}
    return VocabSettings.model_validate({**main, "voices": vocabulary.voice_kind, **others})


def keep_inputs(paths: InputPaths, run: Path) -> None:
    """Give the run its own copy of its inputs, which no later stage or release can change.

    Features are far too large to copy. They are hard-linked if that is possible, and else not kept.
    """
    with replacing(run / BEGAN_WITH) as kept:
        kept.mkdir()
        _copy_inputs(paths, kept, COPIES)
        for setting, bundle in paths.bundles.items():
            link_all(bundle, kept / setting)
        if paths.start:
            (kept / START).mkdir()
            link_all(paths.start, kept / START / paths.start.name)
            link_all(paths.start.with_name("inputs"), kept / START / "inputs")
        if paths.features:
            try:
                _link_features(paths.features, kept / "features")
            except OSError:
                remove(kept / "features")


def _copy_inputs(paths: InputPaths, kept: Path, names: Collection[str]) -> None:
    """Write these of the `COPIES` into the folder `kept`."""
    if "data" in names:
        copy_manifests(paths.data, kept / "data")
    if "vocab" in names and paths.vocab:
        Vocabulary.load(paths.vocab).save(kept / "vocab")
    if "cmvn.json" in names and paths.cmvn:
        CmvnStatistics.load(paths.cmvn).save(kept / "cmvn.json")
    _save_checksums(kept)


def _checksums_now(kept: Path) -> dict[str, str]:
    return checksums_matching(kept, *COPIES, *(f"{name}/**/[!.]*" for name in COPIES))


def _save_checksums(kept: Path) -> None:
    write_json(kept / CHECKSUMS, {"version": VERSION, "checksums": _checksums_now(kept)})


def repair_kept_inputs(run: Path, today: InputPaths, unchanged: Collection[str]) -> None:
    """Check a run's copies of its inputs, and copy any that is damaged again.

    Args:
        run: The run's folder. One from before checksums were kept is left as it is.
        today: The inputs of today's request.
        unchanged: The stages whose outputs still have the content that the run began with.

    Raises:
        StapesError: If a copy is damaged, and today's input differs from what it held.
    """
    if not ((kept := run / BEGAN_WITH) / CHECKSUMS).exists():
        return
    remedy = "Delete it, and the run resumes without that check."
    stored = read_json(kept / CHECKSUMS, VERSION, {"checksums": dict[str, str]}, remedy)
    to_copy = set()
    for file, _ in sorted(stored["checksums"].items() - _checksums_now(kept).items()):
        name = file.partition("/")[0]
        if COPIES.get(name) not in unchanged:
            raise StapesError(
                f"{kept / file}: is missing or damaged, and the run began with other content than "
                "today's. Restore it, or raise train.attempt to train afresh."
            )
        log.warning("%s is missing or damaged; copying it again", kept / file)
        to_copy.add(name)
    if to_copy:
        _copy_inputs(today, kept, to_copy)


def _link_features(features: Path, target: Path) -> None:
    store = FeatureStore(features)
    files = [file for file in features.iterdir() if file.is_file() and file.suffix != ".scp"]
    archives = [archive for split in FEATURE_SPLITS for archive in store.table(split).archives]
    for file in (*files, *archives, *(archive.with_suffix(".json") for archive in archives)):
        link = target / file.relative_to(features)
        link.parent.mkdir(parents=True, exist_ok=True)
        os.link(file.resolve(), link)  # the file may be a symbolic link into DVC's cache


def free_kept_inputs(run: Path) -> None:
    """Delete a finished run's links to features and named models. Its manifests stay."""
    for path in (run / BEGAN_WITH).glob("*"):
        if path.name not in (*COPIES, CHECKSUMS):
            remove(path)


def kept_data(run: Path) -> Path | None:
    """The folder of the manifests that a run began with, or None if it has kept none."""
    data = run / BEGAN_WITH / "data"
    return data if (data / SUMMARY).is_file() else None


def paths_to_go_on_with(run: Path, today: Inputs) -> InputPaths:
    """The inputs that a run trains or resumes on: those that it began with, wherever possible.

    Today's take the place of any that it has not kept, and of damaged features. If the corpus has
    moved, the audio paths in the run's own manifests are updated.

    Raises:
        StapesError: If it needs today's features, and they are damaged.
    """
    kept, current = run / BEGAN_WITH, today.paths

    def kept_or(name: str, path: Path) -> Path:
        return kept / name if (kept / name).exists() else path

    paths = InputPaths(
        kept_data(run) or current.data,
        current.features and _intact_features(kept / "features", current.features),
        current.cmvn and kept_or("cmvn.json", current.cmvn),
        current.vocab and kept_or("vocab", current.vocab),
        {setting: kept_or(setting, path) for setting, path in current.bundles.items()},
        start=next((kept / START).glob("*.safetensors"), None),
    )
    splits = read_summary(paths.data)["splits"].keys() & set(today.splits)
    is_same = all(split_digest(paths.data, split) == today.digests[split] for split in splits)
    if is_same and not today.is_text:
        paths = replace(paths, data=current.data)  # they have the audio's current paths
    elif paths.features and not are_features_of(FeatureStore(paths.features), paths.data):
        paths = replace(paths, data=current.data, features=current.features)
    elif not today.is_text:
        _follow_audio(paths.data, current.data)
    if today.store and paths.features == current.features:
        today.store.verify(FEATURE_SPLITS)
    if paths.cmvn and today.cmvn and paths.data == current.data:
        # Today's manifests may have speakers for whom the kept statistics have no entry.
        known = CmvnStatistics.load(paths.cmvn).speakers
        needed = today.cmvn.speakers
        if any(needed[split].keys() - known.get(split, {}).keys() for split in needed):
            paths = replace(paths, cmvn=current.cmvn)
    return paths


def _follow_audio(kept: Path, today: Path) -> None:
    """Point a run's own manifests at where the audio is now, should the corpus have moved."""
    files = {u.id: u.audio for split in SPLITS for u in read_split(today, split)}
    began_with = {split: read_split(kept, split) for split in ("train", "dev")}
    # An utterance that is now rejected has no new path. Assume that it moved with its folder.
    folders = {
        dirname(u.audio): dirname(files[u.id]) for u in chain(*began_with.values()) if u.id in files
    }

    def present_path(utterance: Utterance) -> str:
        folder, name = os.path.split(utterance.audio)
        return files.get(utterance.id) or os.path.join(folders.get(folder, folder), name)

    for split, utterances in began_with.items():
        if any(u.audio != present_path(u) for u in utterances):
            (kept.parent / CHECKSUMS).unlink(missing_ok=True)  # so a kill cannot look like damage
            write_split(kept, split, [replace(u, audio=present_path(u)) for u in utterances])
            _save_checksums(kept.parent)


def _intact_features(kept: Path, current: Path) -> Path:
    """The kept features if they are intact, and otherwise today's.

    A hard link shares any damage to its file. Running `features` again repairs only today's.
    """
    with suppress(StapesError, OSError):
        FeatureStore(kept).verify(FEATURE_SPLITS)
        return kept
    return current
