"""What defines a run. Imports no torch, so that a finished run is found at once."""

import logging
from pathlib import Path

from stapes.audio.cmvn import CmvnStatistics
from stapes.audio.config import CmvnSettings
from stapes.audio.store import FeatureStore
from stapes.batching.libraries import libraries_digest
from stapes.corpus.manifest import split_digests
from stapes.errors import StapesError
from stapes.files import digest, file_digest
from stapes.pipeline.graph import STAGES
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
        features: Path,
        cmvn: Path,
        vocab: Path,
        runs_folder: Path,
        out: Path,
    ) -> None:
        self.data, self.runs, self.out = data, runs_folder, out
        self.store = FeatureStore(features)
        self.cmvn = CmvnStatistics.load(cmvn)
        self.vocabulary = Vocabulary.load(vocab)
        if self.cmvn.overall.bins != self.store.settings.dimension:
            raise StapesError(f"{cmvn}: is for other features. Run `stapes cmvn` on these.")

        # The earlier stages' sections come from what they wrote, not from the recipe.
        earlier = {
            "features": self.store.settings,
            "cmvn": CmvnSettings(scope=self.cmvn.scope, utterance_mean=self.cmvn.utterance_mean),
            "vocab": VocabSettings(type=self.vocabulary.kind, size=len(self.vocabulary)),
        }
        self.recipe = recipe.model_copy(update=earlier)
        self.recipe.check_augmentation()

        self.inputs = {}
        for split in ("train", "dev"):
            digests = split_digests(data, split)
            if digests["audio"] != self.store.audio[split]:
                raise StapesError(
                    f"{features}: is for other audio. Run `stapes features` on {data}."
                )
            self.inputs[split] = digest(digests["audio"], digests["labels"])
        self.inputs |= {"cmvn": file_digest(cmvn), "vocab": self.vocabulary.digest}
        if recipe.augment.noise.folder or recipe.augment.reverb.folder:
            self.inputs["sounds"] = libraries_digest(recipe.augment)
        start = recipe.train.warm_start.path
        self.start = runs.weights_in(Path(start).expanduser()) if start else None
        if self.start:
            self.inputs["warm_start"] = file_digest(self.start)
        self.key = self._key(recipe.train.extra)
        self.code = source_digest()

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
        settings = self.recipe.sections(*STAGES["train"].sections, "features")
        train = {key: value for key, value in settings["train"].items() if key not in HOW_TO_RUN}
        train["extra"] = extra.model_dump(mode="json")
        augment = settings["augment"]  # the inputs have the content of these paths
        del train["warm_start"]["path"], augment["noise"]["folder"], augment["reverb"]["folder"]
        return digest(settings | {"train": train}, self.inputs)
