"""The bundle: a trained model and everything needed to use it, in one movable folder."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from stapes.audio.cmvn import CmvnStatistics
from stapes.config import Assignment, build, to_yaml
from stapes.errors import StapesError
from stapes.families import family_config, load_family
from stapes.files import read_json, replacing_folder, write_json, write_text
from stapes.nn.cmvn import Cmvn
from stapes.nn.speech_model import SpeechModel
from stapes.pipeline.recipe import RECIPE, Recipe, load_recipe
from stapes.recognition.recogniser import Recogniser
from stapes.recognition.stream import Pacing, Stream
from stapes.search.hotwords import load_hotwords
from stapes.tensor_files import load_weights, save_weights
from stapes.text import vocabulary as vocabulary_files
from stapes.text.vocabulary import Vocabulary

VERSION = 1
INDEX, WEIGHTS, CMVN = "bundle.json", "model.safetensors", "cmvn.json"
STREAM_CHUNK = 16
# What a model was made with. How to search is left to whoever decodes.
SECTIONS = ("family", "features", "cmvn", "vocab", "model", "loss", "batch", "augment", "train")


@dataclass(frozen=True)
class Blueprint:
    """A bundle without its weights."""

    recipe: Recipe
    vocabulary: Vocabulary
    cmvn: CmvnStatistics

    @classmethod
    def load(cls, folder: Path) -> Self:
        if not (folder / RECIPE).is_file():
            raise StapesError(f"{folder}: has no {RECIPE}. Copy the whole folder again.")
        cmvn = CmvnStatistics.load(folder / CMVN)
        return cls(load_recipe(folder / RECIPE), Vocabulary.load(folder), cmvn)

    def save(self, folder: Path) -> None:
        write_text(folder / RECIPE, to_yaml(self.recipe.sections(*SECTIONS)))
        self.vocabulary.save(folder)
        replace(self.cmvn, speakers={}).save(folder / CMVN)

    def build_model(self) -> SpeechModel:
        statistics, recipe = self.cmvn, self.recipe
        mean, deviation = map(
            torch.from_numpy, (statistics.overall.mean, statistics.overall.deviation)
        )
        cmvn = Cmvn(mean, deviation, statistics.utterance_mean, statistics.scope)
        return load_family(recipe.family).build_model(
            recipe.model, recipe.loss, cmvn, len(self.vocabulary)
        )

    def token_tensors(self) -> set[str]:
        """The names of the weights that have a row for each token."""
        larger = Vocabulary("word", [*self.vocabulary.tokens, ""])
        with torch.device("meta"):
            own, other = (
                b.build_model().state_dict() for b in (self, replace(self, vocabulary=larger))
            )
        return {name for name in own if own[name].shape != other[name].shape}


@dataclass(frozen=True)
class Bundle:
    blueprint: Blueprint
    model: SpeechModel
    provenance: Mapping[str, Any]

    @classmethod
    def load(cls, folder: str | Path) -> Self:
        folder = Path(folder)
        if not (folder / INDEX).is_file():
            raise StapesError(
                f"{folder}: has no {INDEX}. Name a bundle: the model/ folder of an experiment."
            )
        provenance = read_json(folder / INDEX, VERSION)["provenance"]
        blueprint = Blueprint.load(folder)
        model = blueprint.build_model().eval()
        try:
            model.load_state_dict(load_weights(folder / WEIGHTS))
        except RuntimeError as error:
            raise StapesError(
                f"{folder / WEIGHTS}: does not fit {RECIPE} and the vocabulary beside it. Restore "
                f"the bundle's own files. {str(error).splitlines()[1].strip()}"
            ) from None
        return cls(blueprint, model, provenance)

    def recogniser(self, decode: Any = None, **changes: Any) -> Recogniser:
        """Waveform to text. `changes` are `decode` settings, such as `beam=4`.

        They apply to the given section, or else to the family's defaults.
        """
        return self._assemble(self._checked(decode, changes))

    def recognisers(self, decode: Any) -> dict[str, Recogniser]:
        """For the section itself, under an empty name, and for each search in `decode.also`."""
        searches = {"": self._checked(decode, {}), **decode.variants()}
        return {name: self._assemble(search) for name, search in searches.items()}

    def stream(
        self,
        sample_rate: int | None = None,
        pause_seconds: float = Pacing().pause_seconds,
        segment_seconds: float = Pacing().segment_seconds,
        **changes: Any,
    ) -> Stream:
        """For one recording that arrives in pieces. `chunk` is 16 unless `changes` gives it."""
        recipe, cmvn = self.blueprint.recipe, self.blueprint.cmvn
        obstacle = recipe.model.encoder.obstacle_to_streaming()
        if cmvn.scope != "global" or cmvn.utterance_mean:
            obstacle = (
                "its CMVN needs whole utterances. Set cmvn.scope=global and no utterance_mean"
            )
        if obstacle:
            raise StapesError(
                f"this model cannot stream: {obstacle}, and train it again; see u2pp."
            )
        attends = recipe.model.encoder.attends
        decode = self._checked(None, {"chunk": STREAM_CHUNK * attends} | changes)
        if attends and not decode.chunk:
            raise StapesError(
                f"a stream attends in chunks. Give it a chunk such as {STREAM_CHUNK}."
            )
        if decode.nbest > 1 or decode.also:
            raise StapesError("a stream gives one text. Leave out nbest and also.")
        given = {
            "sample_rate": recipe.features.sample_rate if sample_rate is None else sample_rate,
            "pause_seconds": pause_seconds,
            "segment_seconds": segment_seconds,
        }
        pacing = build(Pacing, [Assignment((key,), own, "stream") for key, own in given.items()])
        follower = partial(load_family(recipe.family).build_follower, self.model, decode)
        return Stream(self._assemble(decode), follower, recipe.features, pacing)

    def _checked(self, decode: Any, changes: dict[str, Any]) -> Any:
        recipe = self.blueprint.recipe
        decode = decode or recipe.decode
        decode = decode.changed(changes, "decode") if changes else decode
        family_config(recipe.family).check(recipe.model, recipe.loss, decode)
        return decode

    def _assemble(self, decode: Any) -> Recogniser:
        recipe, vocabulary = self.blueprint.recipe, self.blueprint.vocabulary
        family = load_family(recipe.family)
        search = family.build_search(self.model, decode, load_hotwords(decode, vocabulary))
        kind = Recogniser
        if choose := getattr(family, "recogniser_class", None):
            kind = choose(recipe)
        recogniser = kind(recipe.features, self.model, search, vocabulary.spellings, decode)
        return recogniser.to(self.model.cmvn.mean.device).eval()


def write_bundle(
    folder: Path, blueprint: Blueprint, weights: Mapping[str, Tensor], provenance: Mapping[str, Any]
) -> None:
    with replacing_folder(
        folder, (INDEX, WEIGHTS, RECIPE, CMVN, *vocabulary_files.FILES)
    ) as scratch:
        blueprint.save(scratch)
        save_weights(scratch / WEIGHTS, weights)
        write_json(scratch / INDEX, {"version": VERSION, "provenance": provenance})
