"""A bundle without its weights: all that it takes to build the model."""

from copy import copy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import torch

from stapes.assignments import Tree, read_assignments, to_yaml
from stapes.audio.cmvn import CmvnStatistics
from stapes.bundle_files import RECIPE
from stapes.config import build_stored
from stapes.families import Materials, load_family
from stapes.files import write_text
from stapes.nn.cmvn import Cmvn
from stapes.nn.language.config import LanguageModelSettings
from stapes.pipeline.recipe import Recipe
from stapes.pipeline.stored import carry_search, load_stored
from stapes.provenance import portable
from stapes.text import vocabulary as vocabulary_files
from stapes.text.vocabulary import Vocabulary

CMVN, FUSED_LM = "cmvn.json", "fused_lm.yaml"
FILES = (RECIPE, CMVN, FUSED_LM, *vocabulary_files.FILES)
# What a model was made with.
SECTIONS = ("family", "features", "cmvn", "vocab", "model", "loss", "batch", "augment", "train")


@dataclass(frozen=True)
class Blueprint:
    recipe: Recipe
    vocabulary: Vocabulary
    cmvn: CmvnStatistics | None = None  # for speech
    fused_lm: LanguageModelSettings | None = None

    @classmethod
    def load(cls, folder: Path) -> Self:
        recipe, fused = load_stored(folder), None
        if getattr(recipe.model, "fused_lm", ""):
            fused = build_stored(LanguageModelSettings, read_assignments(folder / FUSED_LM))
        cmvn = CmvnStatistics.load(folder / CMVN) if recipe.hears else None
        return cls(recipe, Vocabulary.load(folder), cmvn, fused)

    def save(self, folder: Path, as_bundle: bool = False) -> None:
        """A bundle also carries the search, and tells nothing of this machine's paths."""
        recipe = self.recipe
        tree = recipe.sections(*(name for name in SECTIONS if name not in recipe.unused))
        tree["prepare"] = {"text": recipe.prepare.text.model_dump(exclude={"lexicon"})}
        if as_bundle:
            tree = _without_paths(tree) | {"decode": carry_search(recipe, folder)}
        write_text(folder / RECIPE, to_yaml(tree))
        (self.vocabulary.portable() if as_bundle else self.vocabulary).save(folder)
        if self.cmvn:
            replace(self.cmvn, speakers={}).save(folder / CMVN)
        if self.fused_lm:
            write_text(folder / FUSED_LM, to_yaml(self.fused_lm.model_dump()))

    @property
    def input_vocabulary(self) -> Vocabulary:
        """That of what a model of text reads."""
        return self.vocabulary.others.get("source", self.vocabulary)

    def build_model(self) -> Any:
        recipe, cmvn = self.recipe, None
        if statistics := self.cmvn:
            overall = statistics.overall
            mean, deviation = map(torch.from_numpy, (overall.mean, overall.deviation))
            cmvn = Cmvn(mean, deviation, statistics.utterance_mean, statistics.scope)
        materials = Materials(self.vocabulary, cmvn, self.fused_lm, recipe.features)
        return load_family(recipe.family).build_model(recipe.model, recipe.loss, materials)

    def tensors_unlike(self, theirs: Vocabulary) -> set[str]:
        """The weights with a row for each token or voice, where that vocabulary has other ones."""
        larger = copy(self.vocabulary)
        larger.others = {key: copy(other) for key, other in larger.others.items()}
        for name, own in {"": larger, **larger.others}.items():
            other = theirs.others.get(name) if name else theirs
            own.tokens = own.tokens + [""] * (not other or other.tokens != own.tokens)
        larger.voices = larger.voices + [""] * (theirs.voices != larger.voices)
        with torch.device("meta"):
            own, other = (
                b.build_model().state_dict() for b in (self, replace(self, vocabulary=larger))
            )
        return {name for name in own if own[name].shape != other[name].shape}


def _without_paths(tree: Tree) -> Tree:
    sections = {name: _without_paths(tree[name]) for name in tree if isinstance(tree[name], dict)}
    texts = {key: portable(value) for key, value in tree.items() if isinstance(value, str)}
    return tree | sections | texts
