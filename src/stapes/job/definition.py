"""What is asked of the `train` stage. Imports no torch, so that a finished run is found at once."""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from stapes.batching.config import AugmentSettings
from stapes.batching.libraries import libraries
from stapes.bundle_files import INDEX
from stapes.config import Settings, named_models
from stapes.corpus.manifest import read_split
from stapes.digests import digest, file_digest
from stapes.errors import StapesError
from stapes.files import read_json
from stapes.job.inputs import InputPaths, Inputs
from stapes.job.record import Parts, Request
from stapes.pipeline import origin as origins
from stapes.pipeline.graph import STAGES
from stapes.pipeline.named import content_digest, locate, refuse_own_output
from stapes.pipeline.origin import Origin, read_origin
from stapes.pipeline.recipe import Recipe
from stapes.pipeline.revisions import revisions_of
from stapes.provenance import source_digest
from stapes.training import runs
from stapes.training.config import HOW_TO_RUN

SOUND_FOLDERS = ("augment.noise.folder", "augment.reverb.folder")


class RunDefinition:
    """The stage's inputs, checked against each other, and the request that they amount to."""

    def __init__(self, recipe: Recipe, paths: InputPaths, runs_folder: Path, out: Path) -> None:
        self.runs, self.out = runs_folder, out
        for name in ("features", "cmvn", "vocab"):
            if bool(given := getattr(paths, name)) == (name in recipe.unused):
                remedy = "has no use for it. Leave it out" if given else "needs it. Give it"
                raise StapesError(f"--{name}: this model of the family {recipe.family} {remedy}.")
        named = {
            ".".join(key): (name, mark)
            for key, name, mark in named_models(recipe)
            if key[0] in STAGES["train"].sections
        }
        places = {setting: locate(setting, name) for setting, (name, _) in named.items()}
        for setting, place in places.items():
            refuse_own_output(setting, place, [out], "Give --out another folder.")
        bundles = {setting: places[setting] for setting in named if named[setting][1].families}
        self.inputs = Inputs(recipe, replace(paths, bundles=bundles))
        self.recipe = self.inputs.recipe
        self.recipe.check_for_training()

        parts = _earlier_origins(self.inputs)
        parts["train"] = training_origin(self.recipe, Origin.asked).adding(
            revisions=revisions_of("train", self.recipe)
        )
        if self.recipe.augment.noise.folder or self.recipe.augment.reverb.folder:
            sounds = {"augment": _sounds_digest(self.recipe.augment)}
            parts["train"] = parts["train"].adding(sources=sounds)
        for setting, (name, mark) in named.items():
            parts[setting] = _origin_of_model(
                setting, places[setting], content_digest(setting, name, mark)
            )
        start = places.get("train.warm_start.path")
        self.start = start and runs.weights_in(start)
        self.request = Request(self.recipe, parts)
        self.code = source_digest()

    @property
    def has_corpus_features(self) -> bool:
        """Whether the corpus gave features, and no audio from which we computed them."""
        train = read_split(self.inputs.paths.data, "train")
        return self.recipe.hears and any(utterance.matrix is not None for utterance in train)


def training_origin(recipe: Recipe, of: Callable[[Mapping[str, Settings]], Origin]) -> Origin:
    """The settings that shape the weights. Paths are left out: what counts is their content."""
    sections = [name for name in STAGES["train"].sections if name != "family"]
    whole = of({name: getattr(recipe, name) for name in sections})
    paths = {".".join(key) for key, _, _ in named_models(recipe)} | set(SOUND_FOLDERS)
    settings = {
        key: "" if key in paths else value
        for key, value in whole.settings.items()
        if not (key.startswith("train.") and key.split(".")[1] in HOW_TO_RUN)
    }
    chosen = [key for key in whole.chosen if key in settings and key not in paths]
    return Origin(settings={"family": recipe.family, **settings}, chosen=["family", *chosen])


def _sounds_digest(augment: AugmentSettings) -> str:
    """Of the noises and impulse responses, which can be many gigabytes."""
    with ThreadPoolExecutor() as pool:
        return digest([list(pool.map(file_digest, files)) for files in libraries(augment)])


def _earlier_origins(inputs: Inputs) -> Parts:
    paths = inputs.paths
    data = read_origin(paths.data, origins.manifests_digest(paths.data))
    used = digest([inputs.digests[split] for split in inputs.splits])
    parts = {"prepare": Origin.unknown(used) if data.is_unknown else data.adding(made=used)}
    if inputs.store and inputs.cmvn and paths.cmvn:
        features = read_origin(inputs.store.folder)
        stored = Origin.stored({"features": inputs.store.settings})
        parts["features"] = features if features.settings == stored.settings else stored
        made_from = origins.features_digest(inputs.store)
        parts["cmvn"] = read_origin(paths.cmvn, inputs.cmvn.digest, made_from)
    if paths.vocab:
        made_from = origins.transcripts_digest(paths.data)
        parts["vocab"] = read_origin(paths.vocab, inputs.vocabulary.digest, made_from)
    return parts


def _origin_of_model(setting: str, place: Path, content: str) -> Origin:
    """A bundle says what it was trained for, so it is known again after it was trained anew."""
    index = read_json(place / INDEX) if (place / INDEX).is_file() else {}
    is_as_trained = index.get("weights") == content
    request = index.get("provenance", {}).get("request", content) if is_as_trained else content
    return Origin(sources={setting: request}, made=content)
