"""What a bundle of any family does: loading, and joining its model with a search."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from pydantic import JsonValue
from torch import nn

from stapes.bundle.blueprint import Blueprint
from stapes.bundle.searches import search_with
from stapes.bundle.snapshot import as_model
from stapes.config import named_models
from stapes.config.assignments import Assignment
from stapes.errors import StapesError
from stapes.families.base import Family, Output
from stapes.families.building import Builder, Helpers, VocoderBuilder
from stapes.io.bundle_index import verify_bundle
from stapes.io.layout import RECIPE, WEIGHTS
from stapes.io.tensor_files import load_weights
from stapes.nn.inference import InferenceModel
from stapes.nn.language.model import LanguageModel
from stapes.pretrained.base import Base
from stapes.pretrained.hub import is_published
from stapes.recipe.named import check_bundle, locate
from stapes.recipe.published import recipe_as_published
from stapes.recipe.stored import load_stored
from stapes.search.config import BeamSettings, DecodingSettings, SearchSettings
from stapes.search.hotwords import hotword_tokens
from stapes.search.ngram import load_ngrams
from stapes.text.normalise import Normaliser
from stapes.text.vocabulary import Vocabulary


@dataclass(frozen=True)
class BundleCore:
    """The part of `Bundle` that does not depend on the kind of model.

    Attributes:
        blueprint: The recipe, the tokenizer and the CMVN statistics.
        builder: The family's builder, which holds the network.
        provenance: What was recorded about the training run.
    """

    blueprint: Blueprint
    builder: Builder
    provenance: Mapping[str, JsonValue]

    @classmethod
    def load(cls, folder: str | Path, *, language: str = "") -> Self:
        """Open a bundle, after comparing its files with their checksums, or a published model.

        Args:
            folder: The bundle's folder, such as an experiment's `model/`, or the experiment's own.
                Or that of an unfinished run, for its latest checkpoint. Or a Hugging Face folder,
                or as a string, a name on its hub such as `openai/whisper-tiny`.
            language: The language of the speech, as `prepare.text.language` takes it, in place of
                the one that the model was trained on.

        Returns:
            The bundle, with its network on the CPU and in evaluation mode.

        Raises:
            StapesError: The folder is no bundle, is damaged, or is from a newer Stapes.
        """
        if is_published(folder):
            return cls.as_published(Base.find(str(folder)), language)
        folder = as_model(Path(folder))
        index = verify_bundle(folder)
        blueprint = Blueprint.load(folder)
        if language:
            blueprint = replace(blueprint, recipe=load_stored(folder, _spoken_in(language)))
        builder = blueprint.build()
        blueprint.check_weights_fit(builder.model)
        try:
            builder.model.eval().load_state_dict(load_weights(folder / WEIGHTS))
        except RuntimeError as error:
            raise StapesError(
                f"{folder / WEIGHTS}: does not fit {RECIPE} and the vocabulary beside it. Restore "
                f"the bundle's own files. {str(error).splitlines()[1].strip()}"
            ) from None
        return cls(blueprint, builder, index.provenance)

    @classmethod
    def as_published(cls, base: Base, language: str = "") -> Self:
        """Open a published ASR model with its own heads and search. `language` is as for `load`."""
        recipe = recipe_as_published(base, _spoken_in(language))
        blueprint = Blueprint(recipe, Vocabulary.empty(), base=base)
        (builder := blueprint.build_pretrained()).model.eval()
        return cls(blueprint, builder, {"base": dict(base.identity)})

    @property
    def model(self) -> nn.Module:
        """The network, with its trained weights."""
        return self.builder.model

    @property
    def spec(self) -> Family:
        """The declaration of the model's family, which gives its input and its output."""
        return self.blueprint.recipe.spec

    @property
    def sample_rate(self) -> int:
        """The sample rate of the model's input or output audio, in Hz."""
        return self.spec.sample_rate

    @property
    def longest_seconds(self) -> float | None:
        """The duration of the longest training utterance in seconds, if that is known."""
        seconds = self.provenance.get("longest_seconds")
        return seconds if isinstance(seconds, int | float) else None

    def encode(self, sentences: Sequence[str]) -> list[list[int]]:
        """Normalise sentences as the training corpus was, and tokenize them.

        Args:
            sentences: A list of texts, even if there is only one.

        Returns:
            The token ids of each. A translation model uses its source tokenizer.
        """
        if isinstance(sentences, str):
            raise StapesError("give a list of sentences, even if it has only one.")
        normalise = Normaliser(self.blueprint.recipe.prepare.text)
        return self.blueprint.input_tokenizer.encode_all(list(map(normalise, sentences)))

    def search_settings(
        self, decode: DecodingSettings | None, changes: Mapping[str, object]
    ) -> DecodingSettings:
        """Apply changes to a `decode` section, by default the bundle's, and check the result."""
        return search_with(self.blueprint.recipe, decode, changes)

    def for_inference(
        self, decode: DecodingSettings | None = None, /, **changes: object
    ) -> InferenceModel:
        """Join the model with its search or vocoder. The result decodes, and is exported."""
        decode = self.search_settings(decode, changes)
        return self.with_helpers(decode, self.load_helpers(decode))

    def searches(self, decode: DecodingSettings) -> dict[str, InferenceModel]:
        """Return an inference model for `decode`, named "", and one for each of `decode.also`."""
        searches = {"": self.search_settings(decode, {}), **decode.variants()}
        shared, models = self.load_helpers(decode), {}
        for name, search in searches.items():
            is_alike = self._hotwords(search) == self._hotwords(decode)
            models[name] = self.with_helpers(
                search, shared if is_alike else self.load_helpers(search)
            )
        return models

    def named_bundle(self, decode: DecodingSettings, setting: str) -> Self | None:
        """Load the bundle that a setting of `decode` names, such as `lm` or `vocoder`.

        Returns:
            That bundle, or None if the setting is empty.

        Raises:
            StapesError: Its family, features or tokenizer do not suit this model.
        """
        for key, name, mark in named_models(decode, ("decode",)):
            if key[-1] == setting:
                path, recipe = locate(".".join(key), name), self.blueprint.recipe
                vocabulary = self.blueprint.vocabulary
                check_bundle(".".join(key), path, mark, recipe.with_search(decode), vocabulary)
                named = self.load(path)
                if mark.same_tokens:
                    self.blueprint.require_same_tokenizer(named.blueprint, ".".join(key), path)
                return named
        return None

    def why_no_audio(self, decode: DecodingSettings) -> str:
        """Return why the model cannot take audio with these settings, or "" if it can."""
        features_agree = isinstance(decode, BeamSettings) and decode.features_agree
        if features_agree or not self.provenance.get("corpus_features"):
            return ""
        return (
            "this model learnt from its corpus's own features, which may differ from those that "
            "its `features` settings compute from audio. Train it on the corpus's audio, or if you "
            "know that they agree, set decode.features_agree=true."
        )

    def require_audio(self, decode: DecodingSettings) -> None:
        """Raise StapesError if the model cannot be given audio under those settings."""
        if reason := self.why_no_audio(decode):
            raise StapesError(reason)

    def require_output(self, kind: str, *outputs: Output) -> None:
        """Raise StapesError unless the model has one of `outputs`. The message asks for `kind`."""
        self._require(self.spec.output in outputs, kind)

    def _require(self, is_suitable: bool, kind: str) -> None:
        if not is_suitable:
            raise StapesError(f"this model is of the family {self.spec.name}. Name {kind}.")

    def with_helpers(self, decode: DecodingSettings, helpers: Helpers) -> InferenceModel:
        """Like `for_inference`, with what `load_helpers` gave for a search with the same LM."""
        device = next(self.model.parameters()).device
        return self.builder.for_inference(decode, helpers).to(device).eval()

    def load_helpers(self, decode: DecodingSettings) -> Helpers:
        """Load the language model (ARPA or neural) or the vocoder that `decode` names."""
        lm_name = decode.lm if isinstance(decode, BeamSettings) else ""
        if lm_name and (path := locate("decode.lm", lm_name)).is_file():
            return Helpers(lm=load_ngrams(path, self.blueprint.tokenizer, self._hotwords(decode)))
        # Each setting's `NamesModel` mark has refused a family that does not declare the role.
        if lm := self.named_bundle(decode, "lm"):
            assert isinstance(lm.model, LanguageModel)
            return Helpers(lm=lm.model)
        if vocoder := self.named_bundle(decode, "vocoder"):
            assert isinstance(vocoder.builder, VocoderBuilder)
            return Helpers(vocoder=vocoder.builder)
        return Helpers()

    def _hotwords(self, decode: DecodingSettings) -> list[str]:
        """The words of a search's hotwords, which an n-gram model must not take for unknown."""
        if not isinstance(decode, SearchSettings):
            return []
        tokenizer = self.blueprint.tokenizer
        phrases = map(tokenizer.decode, hotword_tokens(decode, tokenizer))
        return [word for phrase in phrases for word in phrase.split()]


def _spoken_in(language: str) -> list[Assignment]:
    return [Assignment(("prepare", "text", "language"), language, "language")] if language else []
