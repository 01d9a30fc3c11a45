"""The bundle: a trained model and everything needed to use it, in one movable folder."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Self, cast

import torch
from numpy.typing import ArrayLike
from pydantic import JsonValue
from torch import Tensor, nn

from stapes.audio.samples import Samples
from stapes.audio.waveforms import checked_waveform
from stapes.bundle.blueprint import Blueprint
from stapes.bundle.searches import search_with, stream_settings
from stapes.config import build, named_models
from stapes.config.assignments import Assignment
from stapes.errors import StapesError, suggest
from stapes.families.base import Family, Output
from stapes.families.building import Builder, Helpers, RecogniserBuilder, VocoderBuilder
from stapes.io.bundle_index import verify_bundle
from stapes.io.layout import RECIPE, WEIGHTS
from stapes.io.tensor_files import load_weights, save_weights
from stapes.nn.inference import (
    Enhancer,
    InferenceModel,
    SentenceEncoder,
    SpeechGenerator,
    TextScorer,
    Translator,
)
from stapes.nn.language.model import LanguageModel
from stapes.pretrained.base import Base
from stapes.pretrained.hub import is_published
from stapes.recipe.bundling import writing_bundle
from stapes.recipe.named import check_bundle, locate
from stapes.recipe.published import recipe_as_published
from stapes.recipe.stored import load_stored
from stapes.recognition.heads import Heads
from stapes.recognition.recogniser import Recogniser
from stapes.recognition.stream import Pacing, Stream
from stapes.search.config import BeamSettings, DecodingSettings
from stapes.search.ngram import load_ngrams
from stapes.synthesis.recordings import Speech, converted, rendered
from stapes.synthesis.script import script_of
from stapes.synthesis.voices import checked_voice
from stapes.text.normalise import Normaliser
from stapes.text.vocabulary import Vocabulary


@dataclass(frozen=True)
class Bundle:
    """A trained model of any family, with its recipe, tokenizer and CMVN statistics.

    Open one with `Bundle.load`. Each method serves one kind of model, such as ASR or TTS, and
    raises `StapesError` for any other kind.

    A method's `**changes` are settings of the `decode` section, such as `beam=4`. They change the
    search that the bundle carries, for that call only.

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
            folder: The bundle's folder, such as an experiment's `model/`. Or a Hugging Face folder,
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
        folder = Path(folder)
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

    # Speech recognition

    def recogniser(self, decode: DecodingSettings | None = None, **changes: object) -> Recogniser:
        """Join an ASR model with its front end and its search.

        The result decodes each waveform in one pass. For files and long recordings, use
        `stapes.load`.

        Args:
            decode: A whole `decode` section to use in place of the bundle's.
            **changes: Settings of the search, which change that section or the bundle's.

        Returns:
            A torch module from waveforms at `sample_rate` to text.
        """
        self.require_output("a recogniser", "transcript")
        self.require_audio(decode := self.search_settings(decode, changes))
        recogniser = self.for_inference(decode)
        assert isinstance(recogniser, Recogniser)
        return recogniser

    def stream(
        self,
        sample_rate: int | None = None,
        pause_seconds: float = Pacing().pause_seconds,
        segment_seconds: float = Pacing().segment_seconds,
        **changes: object,
    ) -> Stream:
        """Start streaming ASR of one recording that arrives in chunks.

        Args:
            sample_rate: The rate of the audio in Hz, by default the model's.
            pause_seconds: Endpointing: a segment ends after this long without a token. 0 for never.
            segment_seconds: A segment that gets this long ends at its longest recent pause.
            **changes: Settings of the search. `chunk` is 16 encoder frames unless they or the
                bundle set it.

        Returns:
            A new `Stream`. Give it samples with `accept`, and end it with `close`.

        Raises:
            StapesError: The model was not trained for streaming.
        """
        builder, recipe = self._recogniser_builder, self.blueprint.recipe
        decode = stream_settings(recipe, changes)
        pacing = {
            "sample_rate": self.sample_rate if sample_rate is None else sample_rate,
            "pause_seconds": pause_seconds,
            "segment_seconds": segment_seconds,
        }
        return Stream(
            self.recogniser(decode),
            partial(builder.streaming_search, decode),
            self.spec.front_end,
            build(Pacing, [Assignment((key,), value, "stream") for key, value in pacing.items()]),
        )

    @property
    def heads(self) -> Heads:
        """An ASR model's CTC head and transducer, for forced alignment and exported graphs."""
        return self._recogniser_builder.heads

    @property
    def frame_seconds(self) -> float:
        """The frame shift of an ASR model's encoder output, after subsampling, in seconds."""
        hop = self.spec.front_end.hop_samples
        return self._recogniser_builder.model.factor * hop / self.sample_rate

    @property
    def _recogniser_builder(self) -> RecogniserBuilder:
        self.require_output("a recogniser", "transcript")
        assert isinstance(self.builder, RecogniserBuilder)
        return self.builder

    # Text

    @torch.inference_mode()
    def translate(
        self, sentences: Sequence[str] | Sequence[Tensor], language: str = "", **changes: object
    ) -> list[str]:
        """Translate text (MT) or speech (ST).

        Args:
            sentences: Texts, or for speech translation, waveforms in [-1, 1] at `sample_rate`,
                each shaped (samples,) or (channels, samples). A model with a memory of earlier
                sentences reads them as one document, in order.
            language: The target language, if the model has several.
            **changes: Settings of the search, such as `beam=4`.

        Returns:
            The best translation of each sentence.
        """
        self.require_output("a translator", "translation")
        self.check_language(language)
        is_text = self.spec.input == "text"
        sources = self.encode(cast(Sequence[str], sentences)) if is_text else list(sentences)
        self.require_audio(decode := self.search_settings(None, changes))
        translator = self.for_inference(decode)
        assert isinstance(translator, Translator)
        return translator.translate(sources, language)

    @torch.inference_mode()
    def score(self, sentences: Sequence[str], **changes: object) -> list[float]:
        """Score sentences with a language model.

        Args:
            sentences: The sentences of one document, in order.
            **changes: Settings of the `decode` section.

        Returns:
            The natural log-probability of each sentence, including its end-of-sentence token.
        """
        self.require_output("a language model", "log_probability", "embedding")
        scorer = self.for_inference(**changes)
        assert isinstance(scorer, TextScorer)
        return scorer.score_documents([self.encode(sentences)])[0]

    @torch.inference_mode()
    def embed(self, sentences: Sequence[str]) -> Tensor:
        """Embed sentences with a sentence encoder.

        Args:
            sentences: The texts to embed.

        Returns:
            One vector for each, as a tensor shaped (sentences, width).
        """
        self.require_output("a sentence encoder", "embedding")
        encoder = self.for_inference()
        assert isinstance(encoder, SentenceEncoder)
        return encoder.embed(self.encode(sentences))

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

    def check_language(self, language: str) -> None:
        """Raise StapesError for an unknown target language, or none if the model has several."""
        known = list(self.blueprint.vocabulary.languages)
        if language not in known and (language or len(known) > 1):
            advice = suggest(language, known) if known else "It has only one, so name none."
            raise StapesError(f"this model does not translate into '{language}'. {advice}")

    # Audio

    def synthesize(self, text: str, voice: str = "", **changes: object) -> Speech:
        """Speak a text with a text-to-speech (TTS) model.

        Args:
            text: What to say. It may have any length, and is spoken a sentence at a time.
            voice: The name of a speaker or an accent, if the model has several.
            **changes: Settings of the `decode` section, such as `seed=1`.

        Returns:
            A float32 NumPy array shaped (samples,), at `sample_rate`. Its attribute `cut_off` is
            true if the decoder did not stop by itself, and was stopped at `decode.max_ratio`.

        Raises:
            StapesError: The text has no words, or has characters or words that the tokenizer
                lacks, or the voice is unknown.
        """
        return Speech.joined(self.speech(text, voice, self.synthesizer(**changes)))

    def convert(self, waveform: ArrayLike | Tensor, voice: str = "", **changes: object) -> Speech:
        """Resynthesise speech with an autoencoder (voice conversion) or a vocoder.

        Args:
            waveform: Floating-point samples in [-1, 1] at `sample_rate`, shaped (samples,) or
                (channels, samples). Channels are downmixed, and long audio is cut at its pauses.
            voice: The name of the target speaker or accent, if the model has several.
            **changes: Settings of the `decode` section, such as `seed=1`.

        Returns:
            A float32 NumPy array shaped (samples,), at `sample_rate`, with `cut_off` as for
            `synthesize`.
        """
        converter, blocks = self.converter(**changes), [checked_waveform(waveform).numpy()]
        return Speech.joined(self.conversion(blocks, voice, converter))

    @torch.inference_mode()
    def denoise(self, waveform: ArrayLike | Tensor) -> Samples:
        """Remove noise with a speech enhancement model.

        Args:
            waveform: Floating-point samples in [-1, 1] at `sample_rate`, shaped (samples,) or
                (channels, samples). Channels are downmixed.

        Returns:
            The enhanced audio, as a float32 NumPy array shaped (samples,), of the same length.
        """
        return self.enhancer()(checked_waveform(waveform)).cpu().numpy()

    def synthesizer(self, **changes: object) -> SpeechGenerator[list[int]]:
        """Return the TTS model as a module from one sentence's tokens to its waveform."""
        self._require(self.spec.output == "speech" and self.spec.input == "text", "a TTS model")
        generator = self.for_inference(**changes)
        assert isinstance(generator, SpeechGenerator)
        return generator

    def converter(self, **changes: object) -> SpeechGenerator[Tensor]:
        """Return the autoencoder or vocoder as a module from one waveform to another."""
        converts = self.spec.output == "speech" and self.spec.input != "text"
        self._require(converts, "an autoencoder or a vocoder")
        generator = self.for_inference(**changes)
        assert isinstance(generator, SpeechGenerator)
        return generator

    def enhancer(self) -> Enhancer:
        """Return the denoiser as a module from a noisy waveform to a clean one."""
        self.require_output("a denoiser", "clean_speech")
        enhancer = self.for_inference()
        assert isinstance(enhancer, Enhancer)
        return enhancer

    def speech(
        self,
        text: str,
        voice: str,
        synthesizer: SpeechGenerator[list[int]],
        place: str = "the text",
    ) -> Iterator[Speech]:
        """Check a whole text, and then synthesise it lazily, a sentence at a time.

        Args:
            text: What to say.
            voice: The name of a speaker or an accent, or an empty string.
            synthesizer: The result of `Bundle.synthesizer`.
            place: What error messages call the text, such as its file and line.

        Returns:
            The samples of each sentence, at `sample_rate`.
        """
        settings, tokenizer = self.blueprint.recipe.prepare.text, self.blueprint.tokenizer
        script = script_of(text, settings, tokenizer, synthesizer.longest_input, place)
        return rendered(synthesizer, script, checked_voice(voice, synthesizer))

    def conversion(
        self, blocks: Iterable[Samples], voice: str, converter: SpeechGenerator[Tensor]
    ) -> Iterator[Speech]:
        """Convert a recording of any length lazily, in pieces that are cut at its pauses.

        Args:
            blocks: Consecutive blocks of mono samples at `sample_rate`.
            voice: The name of the target speaker or accent, or an empty string.
            converter: The result of `Bundle.converter`.

        Returns:
            The converted samples of each piece, at `sample_rate`.
        """
        longest = converter.longest_input * self.spec.front_end.hop_ms / 1000
        return converted(converter, blocks, checked_voice(voice, converter), longest)

    # Any family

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
        return self._inference_model(decode, self._load_helpers(decode))

    def searches(self, decode: DecodingSettings) -> dict[str, InferenceModel]:
        """Return an inference model for `decode`, named "", and one for each of `decode.also`."""
        searches = {"": self.search_settings(decode, {}), **decode.variants()}
        helpers = self._load_helpers(decode)
        return {name: self._inference_model(search, helpers) for name, search in searches.items()}

    def named_bundle(self, decode: DecodingSettings, setting: str) -> "Bundle | None":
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
                named = Bundle.load(path)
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

    def _inference_model(self, decode: DecodingSettings, helpers: Helpers) -> InferenceModel:
        device = next(self.model.parameters()).device
        return self.builder.for_inference(decode, helpers).to(device).eval()

    def _load_helpers(self, decode: DecodingSettings) -> Helpers:
        """Load the language model (ARPA or neural) or the vocoder that `decode` names."""
        lm_name = decode.lm if isinstance(decode, BeamSettings) else ""
        if lm_name and (path := locate("decode.lm", lm_name)).is_file():
            return Helpers(lm=load_ngrams(path, self.blueprint.tokenizer))
        # Each setting's `NamesModel` mark has refused a family that does not declare the role.
        if lm := self.named_bundle(decode, "lm"):
            assert isinstance(lm.model, LanguageModel)
            return Helpers(lm=lm.model)
        if vocoder := self.named_bundle(decode, "vocoder"):
            assert isinstance(vocoder.builder, VocoderBuilder)
            return Helpers(vocoder=vocoder.builder)
        return Helpers()


def _spoken_in(language: str) -> list[Assignment]:
    return [Assignment(("prepare", "text", "language"), language, "language")] if language else []


def write_bundle(
    folder: Path,
    blueprint: Blueprint,
    weights: Mapping[str, Tensor],
    provenance: Mapping[str, object],
) -> None:
    """Write a bundle atomically, replacing an earlier one in that folder."""
    with writing_bundle(folder, blueprint.recipe, provenance) as scratch:
        blueprint.save_in_bundle(scratch)
        save_weights(scratch / WEIGHTS, weights)
