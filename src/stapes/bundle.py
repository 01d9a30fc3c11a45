"""The bundle: a trained model and everything needed to use it, in one movable folder."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn

from stapes.audio.cmvn import CmvnStatistics
from stapes.audio.front_end import build_front_end
from stapes.config import to_yaml
from stapes.errors import StapesError
from stapes.families import family_config, load_family
from stapes.files import read_json, replacing_folder, write_json, write_text
from stapes.nn.cmvn import Cmvn
from stapes.nn.recogniser import Recogniser
from stapes.pipeline.recipe import Recipe, load_recipe
from stapes.tensor_files import load_weights, save_weights
from stapes.text import vocabulary as vocabulary_files
from stapes.text.vocabulary import Vocabulary

VERSION = 1
INDEX, WEIGHTS, RECIPE, CMVN = "bundle.json", "model.safetensors", "recipe.yaml", "cmvn.json"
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

    def build_model(self) -> nn.Module:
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
    model: nn.Module
    provenance: Mapping[str, Any]

    @classmethod
    def load(cls, folder: Path) -> Self:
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

    def recogniser(self, decode: Any = None) -> Recogniser:
        """Waveform to text, with the given `decode` section or else the family's default."""
        recipe, config = self.blueprint.recipe, family_config(self.blueprint.recipe.family)
        decode = decode or recipe.decode
        config.check(recipe.model, recipe.loss, decode)
        search = load_family(recipe.family).build_search(self.model, decode)
        spellings, features = self.blueprint.vocabulary.spellings, recipe.features
        front_end, per_speaker = build_front_end(features), self.blueprint.cmvn.scope == "speaker"
        return Recogniser(front_end, search, spellings, features.sample_rate, per_speaker).eval()


def write_bundle(
    folder: Path, blueprint: Blueprint, weights: Mapping[str, Tensor], provenance: Mapping[str, Any]
) -> None:
    with replacing_folder(
        folder, (INDEX, WEIGHTS, RECIPE, CMVN, *vocabulary_files.FILES)
    ) as scratch:
        blueprint.save(scratch)
        save_weights(scratch / WEIGHTS, weights)
        write_json(scratch / INDEX, {"version": VERSION, "provenance": provenance})
