"""The request made of the `train` stage. It imports no torch, so a run is found at once."""

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

from pydantic import JsonValue

from stapes.batching.config import AugmentSettings
from stapes.batching.libraries import libraries_digest
from stapes.config import Settings, named_models, published_models
from stapes.corpus.manifest import read_split
from stapes.errors import StapesError
from stapes.io.digests import digest
from stapes.io.files import read_json
from stapes.io.layout import INDEX, model_in
from stapes.io.stamps import remembering
from stapes.pretrained.base import Base
from stapes.recipe import Recipe
from stapes.recipe import origin as origins
from stapes.recipe.named import (
    UNFINISHED,
    WARM_START,
    content_digest,
    locate,
    refuse_own_output,
    weights_in,
)
from stapes.recipe.origin import Origin, read_origin
from stapes.recipe.resolved import Resolved
from stapes.recipe.revisions import code_of, plugins_of, revisions_of
from stapes.recipe.sections import SECTIONS
from stapes.runs.inputs import InputPaths, Inputs
from stapes.runs.record import Parts, Request
from stapes.training.config import says_how_to_run
from stapes.training.status import run_named_by

SOUND_FOLDERS = ("augment.noise.folder", "augment.reverb.folder")


class RunDefinition:
    """The `train` stage's recipe and inputs, checked against each other, and their request.

    Attributes:
        runs: The folder that holds every run.
        out: The stage's output folder.
        name: What the user calls the run. By default, the name of the folder that holds `out`, or
            of `out` itself unless that is `train`.
        inputs: The earlier stages' outputs, opened.
        recipe: The recipe, with the earlier stages' sections read from their outputs.
        resolved: What the `resolve` stage decided for `auto` settings, by dotted key.
        start: The weights file of a warm start, or None.
        base: The published model that it starts from, or None.
        request: What is compared with each run's record.
        code: The digest of the source code that would train it.
        plugins: The digests of the plugins among that code.

    Raises:
        StapesError: If an input is missing, is not needed, or does not match the others.
    """

    def __init__(
        self, recipe: Recipe, paths: InputPaths, runs_folder: Path, out: Path, name: str = ""
    ) -> None:
        self.runs, self.out = runs_folder, out
        self.name = name or Path(os.path.abspath(out.parent if out.name == "train" else out)).name
        for name in ("features", "cmvn", "vocab"):
            if (is_given := bool(getattr(paths, name))) == (name in recipe.spec.skipped_sections):
                remedy = "has no use for it. Leave it out" if is_given else "needs it. Give it"
                raise StapesError(f"--{name}: this model of the family {recipe.family} {remedy}.")
        named = {
            ".".join(key): (name, mark)
            for key, name, mark in named_models(recipe)
            if key[0] in SECTIONS["train"]
        }
        places = {setting: locate(setting, name) for setting, (name, _) in named.items()}
        for setting, place in places.items():
            refuse_own_output(setting, place, [out], "Give --out another folder.")
        bundles = {setting: places[setting] for setting in named if named[setting][1].roles}
        self.inputs = Inputs(recipe, replace(paths, bundles=bundles))
        self.recipe = self.inputs.recipe
        self.recipe.check_for_training()
        self.resolved: dict[str, JsonValue] = {}
        if paths.resolved:
            self.resolved = Resolved.load_for(paths.resolved, paths.data, recipe, "train").values

        parts = _earlier_origins(self.inputs)
        parts["train"] = training_origin(self.recipe, Origin.asked).adding(
            revisions=revisions_of("train", self.recipe)
        )
        if self.recipe.augment.noise.folder or self.recipe.augment.reverb.folder:
            sounds = {"augment": _sounds_digest(self.recipe.augment, runs_folder)}
            parts["train"] = parts["train"].adding(sources=sounds)
        for setting, (name, mark) in named.items():
            parts[setting] = _origin_of_model(
                setting, places[setting], content_digest(setting, name, mark), self.name
            )
        self.base: Base | None = None
        for setting, name in self.recipe.base_models().items():
            with remembering(runs_folder / f".{digest(name)}.stamps"):
                self.base = Base.find(name, setting)
            parts["train"] = parts["train"].adding(
                sources={**parts["train"].sources, setting: self.base.digest}
            )
        start = places.get(WARM_START)
        self.start = start and weights_in(start)
        if self.start and parts[WARM_START].made.startswith(UNFINISHED):
            self.inputs.paths = replace(self.inputs.paths, start=self.start)
        self.request = Request(self.recipe, parts)
        self.code, self.plugins = code_of("train", self.recipe), plugins_of("train", self.recipe)

    @property
    def has_corpus_features(self) -> bool:
        """Whether the model learns from features that came with the corpus, and not from audio."""
        train = read_split(self.inputs.paths.data, "train")
        return self.recipe.spec.uses_features and any(
            utterance.matrix is not None for utterance in train
        )


def training_origin(
    recipe: Recipe, make_origin: Callable[[Mapping[str, Settings]], Origin]
) -> Origin:
    """The `train` part of a request: the settings that decide what the weights become.

    Settings that only say how to run, such as the number of workers, are left out. Paths are
    blanked, because the request identifies those files by their content.

    Args:
        recipe: The run's recipe.
        make_origin: `Origin.asked` for a request made now, or `Origin.stored` for a run of 0.1.
    """
    sections = [name for name in SECTIONS["train"] if name != "family"]
    whole = make_origin({name: getattr(recipe, name) for name in sections})
    paths = {".".join(key) for key, _, _ in named_models(recipe)} | set(SOUND_FOLDERS)
    paths |= published_models(recipe).keys()
    settings = {
        key: "" if key in paths else value
        for key, value in whole.settings.items()
        if not says_how_to_run(key)
    }
    chosen = [key for key in whole.chosen if key in settings and key not in paths]
    return Origin(settings={"family": recipe.family, **settings}, chosen=["family", *chosen])


def _sounds_digest(augment: AugmentSettings, runs_folder: Path) -> str:
    """A digest of the noise and RIR files. They can be many gigabytes, so each is read once."""
    memo = runs_folder / f".{digest(augment.noise.folder, augment.reverb.folder)}.stamps"
    with remembering(memo):
        return libraries_digest(augment)


def _earlier_origins(inputs: Inputs) -> Parts:
    """The parts of the request for the stages before `train`, read from their outputs."""
    paths = inputs.paths
    data = read_origin(paths.data, origins.manifests_digest(paths.data))
    used = digest([inputs.digests[split] for split in inputs.splits])
    parts = {"prepare": Origin.unknown(used) if data.is_unknown else data.adding(made=used)}
    if inputs.store:
        features = read_origin(inputs.store.folder)
        stored = Origin.stored({"features": inputs.store.settings})
        parts["features"] = features if features.settings == stored.settings else stored
    if inputs.store and inputs.cmvn and paths.cmvn:
        made_from = origins.features_digest(inputs.store)
        parts["cmvn"] = read_origin(paths.cmvn, inputs.cmvn.digest, made_from)
    if paths.vocab:
        made_from = origins.transcripts_digest(paths.data)
        parts["vocab"] = read_origin(paths.vocab, inputs.vocabulary.digest, made_from)
    return parts


def _origin_of_model(setting: str, place: Path, content: str, experiment: str) -> Origin:
    """The part of the request for a named model, whose weights have the digest `content`.

    A bundle records the request that it was trained for. It is identified by that, so it still
    matches after being retrained. Any other model is identified by its weights.

    A start from an unfinished run belongs to the `experiment` that took it: another one is to get
    the weights of its own time. Once that run has finished, `made_from` still names it in this way.
    """
    if content.startswith(UNFINISHED):
        return Origin(sources={setting: (made := f"{content} for {experiment}")}, made=made)
    file = model_in(place) / INDEX
    index = read_json(file) if file.is_file() else {}
    provenance = index.get("provenance", {}) if index.get("weights") == content else {}
    key = provenance.get("key")
    if not index and (run := run_named_by(place)):
        key = run.resolve().name
    made_from = f"{UNFINISHED}{key} for {experiment}" if key and setting == WARM_START else ""
    sources = {setting: provenance.get("request", content)}
    return Origin(sources=sources, made=content, made_from=made_from)
