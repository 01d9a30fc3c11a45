"""What defines a run. Imports no torch, so that a finished run is found at once."""

import logging
from pathlib import Path
from typing import Any

from stapes.audio.cmvn import CmvnStatistics
from stapes.audio.config import CmvnSettings
from stapes.audio.store import FeatureStore
from stapes.batching.libraries import libraries_digest
from stapes.config import named_models, with_value
from stapes.corpus.config import MORE_TEXT, PrepareSettings
from stapes.corpus.manifest import read_summary, split_digests
from stapes.digests import digest, file_digest
from stapes.errors import StapesError
from stapes.pipeline.graph import STAGES
from stapes.pipeline.named import check_bundle, content_digest, locate
from stapes.pipeline.recipe import Recipe
from stapes.provenance import source_digest
from stapes.text.config import VocabSettings
from stapes.text.vocabulary import Vocabulary
from stapes.training import runs
from stapes.training.config import HOW_TO_RUN, ExtraSettings

log = logging.getLogger(__name__)


class RunDefinition:
    """The stage's inputs, checked against each other, and the key of the run that they define."""

    def __init__(
        self,
        recipe: Recipe,
        data: Path,
        features: Path | None,
        cmvn: Path | None,
        vocab: Path | None,
        runs_folder: Path,
        out: Path,
    ) -> None:
        self.data, self.runs, self.out = data, runs_folder, out
        for name, given in (("features", features), ("cmvn", cmvn), ("vocab", vocab)):
            if bool(given) == (name in recipe.unused):
                remedy = "has no use for it. Leave it out" if given else "needs it. Give it"
                raise StapesError(f"--{name}: this model of the family {recipe.family} {remedy}.")
        self.vocabulary = Vocabulary.load(vocab) if vocab else Vocabulary.empty()
        self.inputs = {"vocab": self.vocabulary.digest}
        summary = read_summary(data)
        more = MORE_TEXT in summary["splits"] and recipe.metric in ("bleu", "perplexity")
        for split in ["train", "dev", *[MORE_TEXT] * more]:
            digests = split_digests(data, split)
            self.inputs[split] = digest(digests["audio"], digests["labels"])

        # The earlier stages' sections come from what they wrote, not from the recipe.
        earlier: dict[str, Any] = {"prepare": PrepareSettings(text=summary.get("text", {}))}
        if vocab:
            earlier["vocab"] = _settings_of(self.vocabulary)
        self.store: FeatureStore | None = None
        self.cmvn: CmvnStatistics | None = None
        if features and cmvn:
            earlier |= self._read_features(features, cmvn)
        self.recipe = recipe.model_copy(update=earlier)
        self.recipe.check_for_training()
        if recipe.augment.noise.folder or recipe.augment.reverb.folder:
            self.inputs["sounds"] = libraries_digest(recipe.augment)

        self.start: Path | None = None
        self.named: dict[str, Path] = {}  # bundles, by the last word of their settings' keys
        for key, name, mark in named_models(self.recipe):
            if key[0] in STAGES["train"].sections:
                path = locate(setting := ".".join(key), name)
                self.inputs[setting] = content_digest(setting, name, mark)
                if mark.families:
                    check_bundle(setting, path, mark, self.recipe, self.vocabulary)
                    self.named[key[-1]] = path
                else:
                    self.start = runs.weights_in(path)
        self.key = self._key(recipe.train.extra)
        self.code = source_digest()

    def _read_features(self, features: Path, cmvn: Path) -> dict[str, Any]:
        self.store, self.cmvn = FeatureStore(features), CmvnStatistics.load(cmvn)
        if self.cmvn.overall.bins != self.store.settings.dimension:
            raise StapesError(f"{cmvn}: is for other features. Run `stapes cmvn` on these.")
        for split in ("train", "dev"):
            if split_digests(self.data, split)["audio"] != self.store.audio[split]:
                raise StapesError(
                    f"{features}: is for other audio. Run `stapes features` on {self.data}."
                )
        self.inputs["cmvn"] = file_digest(cmvn)
        scope = CmvnSettings(scope=self.cmvn.scope, utterance_mean=self.cmvn.utterance_mean)
        return {"features": self.store.settings, "cmvn": scope}

    def folder(self) -> Path:
        return runs.find_run(self.runs, self.key, self.code)

    def reuse(self) -> None:
        log.info("Reusing the finished run in %s", folder := self.folder())
        runs.Training.load(folder).publish(self.out)

    def parent(self) -> Path | None:
        """The longest finished run whose steps are the first steps of this one."""
        train = self.recipe.train
        shorter = [] if train.schedule.has_end else range(train.extra.epochs - 1, 0, -1)
        extras = [train.extra.model_copy(update={"epochs": epochs}) for epochs in shorter]
        for extra in [*extras, ExtraSettings()] if train.extra.epochs else []:
            folder = runs.find_run(self.runs, self._key(extra), self.code)
            if runs.is_finished(folder) and (folder / runs.CHECKPOINT).exists():
                if len(runs.Training.load(folder).history) < train.max_epochs + extra.epochs:
                    raise StapesError(
                        f"{folder}: ended early, so train.extra.epochs cannot continue it. Start "
                        "from its weights with train.warm_start.path."
                    )
                return folder
        return None

    def _key(self, extra: ExtraSettings) -> str:
        recipe = self.recipe  # the inputs have the content of its paths
        for key, _, _ in named_models(self.recipe):
            recipe = with_value(recipe, key, "")
        settings = recipe.sections(
            *STAGES["train"].sections, "features" if recipe.hears else "prepare"
        )
        train = {key: value for key, value in settings["train"].items() if key not in HOW_TO_RUN}
        train["extra"] = extra.model_dump(mode="json")
        del settings["augment"]["noise"]["folder"], settings["augment"]["reverb"]["folder"]
        return digest(settings | {"train": train}, self.inputs)


def _settings_of(vocabulary: Vocabulary) -> VocabSettings:
    others = {name: {"type": own.kind, "size": len(own)} for name, own in vocabulary.others.items()}
    size = "auto" if vocabulary.kind == "none" else len(vocabulary)
    own = {"type": vocabulary.kind, "size": size, "of": vocabulary.of}
    return VocabSettings.model_validate({**own, "voices": vocabulary.voice_kind, **others})
