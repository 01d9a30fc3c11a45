"""A bundle without its weights: all that it takes to build the model."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import torch
from torch import nn

from stapes.audio.cmvn import CmvnStatistics
from stapes.config import build_stored, named_models, published_models
from stapes.config.assignments import read_assignments, to_yaml
from stapes.errors import StapesError
from stapes.families.building import Builder, Materials
from stapes.io.files import write_text
from stapes.io.layout import BASE, CMVN, FUSED_LM, RECIPE
from stapes.io.memory import gigabytes, host_memory
from stapes.nn.cmvn import Cmvn
from stapes.nn.language.config import LanguageModelSettings
from stapes.pretrained.base import Base
from stapes.pretrained.tokenizer import published_tokenizer
from stapes.pretrained.weights import PublishedWeights
from stapes.recipe import Recipe
from stapes.recipe.published import bound_to
from stapes.recipe.stored import load_stored, stored_tree
from stapes.text import vocabulary as vocabulary_files
from stapes.text.tokenizer import Tokenizer, check_tokenizer, special_ids, symbol_table
from stapes.text.vocabulary import Vocabulary


@dataclass(frozen=True)
class Blueprint:
    """Everything but the weights that is needed to build a model.

    Attributes:
        recipe: The settings that it is trained with.
        vocabulary: The output of the `vocab` stage. The model's token ids are those of `tokenizer`.
        cmvn: The CMVN statistics, if the family uses the `cmvn` stage.
        fused_lm: The settings of a language model that is a part of the network, if it has one.
        base: The published model that it starts from, if there is one.
    """

    recipe: Recipe
    vocabulary: Vocabulary
    cmvn: CmvnStatistics | None = None
    fused_lm: LanguageModelSettings | None = None
    base: Base | None = None

    def __post_init__(self) -> None:
        if self.base:
            self.recipe.spec.check_base(self.base)

    @classmethod
    def load(cls, folder: Path) -> Self:
        """Read a blueprint from a bundle, or from any other folder that `save` wrote."""
        recipe, fused = load_stored(folder), None
        if any(mark.becomes_part for _, _, mark in named_models(recipe.model)):
            fused = build_stored(LanguageModelSettings, read_assignments(folder / FUSED_LM))
        cmvn = CmvnStatistics.load(folder / CMVN) if "cmvn" in recipe.spec.input_stages else None
        if not (base := Base.load(folder)) and published_models(recipe):
            raise StapesError(f"{folder}: has no {BASE}/. Copy the whole folder again.")
        return cls(recipe, Vocabulary.load(folder), cmvn, fused, base)

    def save(self, folder: Path) -> None:
        """Write the recipe, the vocabulary and the CMVN statistics, as a run stores them."""
        write_text(folder / RECIPE, to_yaml(stored_tree(self.recipe)))
        self._save_materials(folder, self.vocabulary)
        if self.base:
            self.base.save(folder)

    def save_in_bundle(self, folder: Path) -> None:
        """Write all but the recipe, which a bundle stores with its search, and no local path."""
        self._save_materials(folder, self.vocabulary.portable())
        if self.base:
            self.base.save(folder, is_portable=True)

    def _save_materials(self, folder: Path, vocabulary: Vocabulary) -> None:
        vocabulary.save(folder)
        if self.tokenizer is not self.vocabulary:  # the table must list the ids that the model uses
            write_text(folder / vocabulary_files.TABLE, symbol_table(self.tokenizer))
        if self.cmvn:
            replace(self.cmvn, speakers={}).save(folder / CMVN)
        if self.fused_lm:
            write_text(folder / FUSED_LM, to_yaml(self.fused_lm.model_dump()))

    @cached_property
    def tokenizer(self) -> Tokenizer:
        """The model's tokenizer: the vocabulary, unless its family declares another.

        A model that starts from a published one, and skips the `vocab` stage, has that model's.
        """
        if self.base and "vocab" not in self.recipe.spec.input_stages:
            return published_tokenizer(self.base)
        tokenizer = self.recipe.spec.tokenizer(self.vocabulary)
        if tokenizer is not self.vocabulary:
            check_tokenizer(tokenizer, self.recipe.spec.name)
        return tokenizer

    @property
    def input_tokenizer(self) -> Tokenizer:
        """The tokenizer of the model's input text. For translation, that is the source side's."""
        return self.vocabulary.others.get("source", self.tokenizer)

    def require_same_tokenizer(self, other: "Blueprint", setting: str, path: Path) -> None:
        """Raise StapesError unless the model that a setting names has this one's token ids."""
        tokenizer, other_tokenizer = self.tokenizer, other.tokenizer
        same_tokens = list(tokenizer.tokens) == list(other_tokenizer.tokens)
        if not same_tokens or special_ids(tokenizer) != special_ids(other_tokenizer):
            raise StapesError(
                f"{setting}: {path} has another tokenizer than this model, whose family is "
                f"{self.recipe.spec.name}, so its ids would mean other tokens. Name a model with "
                "the same tokenizer, or for decode.lm an ARPA file."
            )

    def build(self) -> Builder:
        """Return the family's builder, which holds a new model with random weights."""
        return self._build(self.vocabulary, self.tokenizer)

    def build_pretrained(self, check: Callable[[nn.Module], object] | None = None) -> Builder:
        """Return the builder with the model as training starts it: from the base model's weights.

        Any new weights are drawn from `train.seed`, so every call gives the same model.

        Args:
            check: Is given the model before its weights are read, and may raise an error to refuse
                it. By default, that is `check_weights_fit`.
        """
        assert self.base
        torch.manual_seed(self.recipe.train.seed)
        builder = self.build()
        (check or self.check_weights_fit)(builder.model)
        builder.load_base(PublishedWeights(self.base.snapshot()))
        return builder

    def check_weights_fit(self, model: nn.Module) -> None:
        """Raise StapesError if loading a published or fine-tuned model would exhaust the memory.

        The published part of a model that `build` returns takes no memory until it is loaded.
        """
        needed = sum(parameter.nbytes for parameter in model.parameters())
        if self.base and needed > (memory := host_memory()).size:
            raise StapesError(
                f"{self.base.name}: its weights need {gigabytes(needed)} of memory, and "
                f"{memory.owner} has {gigabytes(memory.size)}. Name a smaller model, or "
                f"{memory.for_more}."
            )

    def _build(self, vocabulary: Vocabulary, tokenizer: Tokenizer) -> Builder:
        recipe, cmvn = self.recipe, None
        if statistics := self.cmvn:
            overall = statistics.overall
            mean, deviation = map(torch.from_numpy, (overall.mean, overall.deviation))
            cmvn = Cmvn(mean, deviation, statistics.utterance_mean, statistics.scope)
        spec = bound_to(recipe, self.base).spec
        parts = vocabulary, tokenizer, spec.front_end, cmvn, self.fused_lm, self.base
        return spec.build(Materials(*parts))

    def tensors_unlike(self, vocabulary: Vocabulary, table: str | None = None) -> set[str]:
        """Name the weights whose rows stand for other tokens or voices in another model.

        A warm start must not copy them, even if their shapes agree. They are found by adding an
        entry to each list that differs, and seeing which weights change shape.

        Args:
            vocabulary: The output of the other model's `vocab` stage.
            table: The symbol table of its tokenizer, if that is not its vocabulary.

        Returns:
            Keys of this model's state dict.
        """
        larger, tokenizer = copy(self.vocabulary), self.tokenizer
        if symbol_table(tokenizer) != (table or symbol_table(vocabulary)):
            tokenizer = _dummy_vocabulary(len(tokenizer) + 1)
        larger.others = dict(larger.others)
        for name, auxiliary in self.vocabulary.others.items():
            if name not in vocabulary.others or vocabulary.others[name].tokens != auxiliary.tokens:
                larger.others[name] = _dummy_vocabulary(len(auxiliary) + 1)
        if vocabulary.voices != larger.voices:
            larger.voices = [*larger.voices, ""]
        with torch.device("meta"):
            weights = self.build().model.state_dict()
            changed = self._build(larger, tokenizer).model.state_dict()
        return {name for name in weights if weights[name].shape != changed[name].shape}


def _dummy_vocabulary(size: int) -> Vocabulary:
    """A vocabulary of empty tokens, for building a model whose shapes alone matter."""
    return Vocabulary("word", [""] * size)
