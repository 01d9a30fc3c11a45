"""The translation family's settings and declaration."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import Field, model_validator

from stapes.batching.config import SentenceBatchSettings, UtteranceBatchSettings
from stapes.config import ByType, Settings
from stapes.config.export import Format
from stapes.config.plugins import PLUGIN_ADVICE
from stapes.errors import StapesError
from stapes.families.base import Family, Input
from stapes.nn.config import SpeechModelSettings, SpliceSettings
from stapes.nn.decoders.config import TransformerDecoderSettings
from stapes.nn.encoders.config import ENCODERS, EncoderSettings
from stapes.nn.stack_config import StackSettings
from stapes.pretrained.config import PretrainedEncoderSettings
from stapes.search.config import BeamSettings, EndingSettings

if TYPE_CHECKING:
    from stapes.families.building import Builder, Materials


Weight = Annotated[float, Field(ge=0)]


class TextEncoderSettings(StackSettings):
    type: Literal["text"] = "text"
    """A Transformer encoder of text, with rotary position embeddings (RoPE). Only the translation
    family can use it."""
    memory: int = Field(0, ge=0)
    """Document context, as in Transformer-XL: each layer also attends to this many tokens of the
    document's earlier sentences."""


# The speech encoders, and the one for text. Nothing writes to it, as a ChainMap would allow.
SOURCES = ChainMap[str, type[Settings]](ENCODERS, {"text": TextEncoderSettings})  # type: ignore[arg-type]


class ModelSettings(Settings):
    splice: SpliceSettings = SpliceSettings()
    encoder: Annotated[TextEncoderSettings | EncoderSettings, ByType(SOURCES, PLUGIN_ADVICE)] = (
        TextEncoderSettings()
    )
    decoder: TransformerDecoderSettings = TransformerDecoderSettings()
    bayesian: bool = False
    """Bayes by backprop: learn a mean and a standard deviation for each weight of the attention and
    feed-forward matrices, and sample the weights for each training batch."""
    language_bottleneck: int = Field(64, ge=1)
    """Width of the bottleneck layer in the language identification (LID) head that
    `loss.language_weight` trains."""

    @property
    def speech(self) -> SpeechModelSettings | None:
        """The settings of its speech encoder. None if it translates text."""
        if isinstance(self.encoder, TextEncoderSettings):
            return None
        return SpeechModelSettings(splice=self.splice, encoder=self.encoder)

    @property
    def remembers(self) -> bool:
        """Whether a sentence's translation depends on the earlier ones of its document."""
        in_encoder = isinstance(self.encoder, TextEncoderSettings) and self.encoder.memory > 0
        return in_encoder or self.decoder.remembers


class LossSettings(Settings):
    smoothing: float = Field(0.1, ge=0, lt=1)
    """Label smoothing, in training only. The correct token's target is `1 - smoothing`, and the
    other tokens share the rest evenly."""
    ctc_weight: Weight = 0
    """The CTC weight: the loss gains `ctc_weight × CTC`, from an auxiliary head on the encoder. Its
    target is the translation, or the transcript if the input is speech and `vocab.source` is
    set."""
    mirror_weight: Weight = 0
    """Weight of an auxiliary right-to-left (R2L) decoder. The loss gains `mirror_weight × (its
    cross-entropy + the mean squared distance between its states and the main decoder's)`."""
    reconstruction_weight: Weight = 0
    """Weight of source reconstruction. The loss gains `reconstruction_weight × cross-entropy` of a
    further decoder, which predicts the source text from the main decoder's states."""
    language_weight: Weight = 0
    """Weight of language identification (LID). The loss gains `language_weight × cross-entropy` of
    predicting the target language from each decoder layer's cross-attention output."""
    noise_samples: int = Field(0, ge=0)
    """Train by noise-contrastive estimation (NCE), with this many noise samples for each token; 0
    for the full softmax."""
    noise_offset: float = 8
    """The fixed log-normaliser of noise-contrastive estimation, which takes `logit - noise_offset`
    as a token's log-probability."""
    text_only_weight: Weight = 0
    """Weight of training on monolingual target text. Each step has a further update, with the loss
    `text_only_weight × cross-entropy` on `prepare.more_text` and the encoder's output set to
    zero."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.is_unusual("noise_offset") and not self.noise_samples:
            raise ValueError("loss.noise_offset does nothing alone. Set loss.noise_samples.")
        return self


class DecodeSettings(BeamSettings, EndingSettings):
    max_ratio: float = Field(2, gt=0)
    """The maximum length ratio. A translation has at most `max_ratio × the length of the encoder's
    output + 10` tokens."""
    own_tokens: bool = False
    """Vocabulary masking, for a multilingual model: emit only the tokens that occurred in the
    target language's training text."""


class BatchSettings(UtteranceBatchSettings, SentenceBatchSettings):
    """The settings of both utterances and sentences, since speech translation can use both."""


class TranslationFamily(Family[ModelSettings, LossSettings, DecodeSettings, BatchSettings]):
    """Machine translation (MT) of text, or end-to-end speech translation (ST)."""

    output = "translation"
    metric = "bleu"
    extra_vocabularies = ("source",)
    plots_attention = True

    @property
    def input(self) -> Input:
        if not (speech := self.model.speech):
            return "text"
        return "waveform" if speech.encoder.takes_waveform else "features"

    @property
    def export_formats(self) -> Sequence[Format]:
        is_pretrained = isinstance(self.model.encoder, PretrainedEncoderSettings)
        return [] if is_pretrained else super().export_formats

    def fewest_frames(self, tokens: Sequence[int]) -> int:
        """A waveform must be long enough for one frame of the encoder's output."""
        speech = self.model.speech
        return speech.fewest_frames(1) if speech and self.input == "waveform" else 1

    @property
    def searches(self) -> Mapping[str, Mapping[str, str | int]]:
        return {"greedy": {"beam": 1}, "beam": {"beam": 8}}

    def check(self) -> None:
        model, loss, has_source = self.model, self.loss, "source" in self.vocab.others
        if self.vocab.of != "translation":
            raise StapesError("a translator writes the translations. Set vocab.of=translation.")
        if not model.speech and not has_source:
            raise StapesError("a translator of text needs its tokens. Set vocab.source.type.")
        if model.speech and has_source and not loss.ctc_weight:
            raise StapesError(
                "with speech, vocab.source is for CTC. Set loss.ctc_weight, or it to none."
            )
        if model.speech and not loss.text_only_weight and self.batch.is_unusual("tokens", "fewest"):
            raise StapesError(
                "for speech, batch.tokens and batch.fewest need loss.text_only_weight."
            )
        if model.speech and loss.reconstruction_weight:
            raise StapesError("speech cannot be reconstructed. Set loss.reconstruction_weight=0.")
        if model.is_unusual("language_bottleneck") and not loss.language_weight:
            raise StapesError("model.language_bottleneck needs loss.language_weight. Set that.")
        if not model.speech:
            for_speech = UtteranceBatchSettings.model_fields.keys()
            for_speech_only = sorted(for_speech - SentenceBatchSettings.model_fields.keys())
            self.refuse("model.splice", *(f"batch.{name}" for name in for_speech_only))
        if model.remembers:  # its batches follow documents, in order
            self.refuse("batch.buckets", "batch.sorted_epochs", "batch.mix")

    def build(self, materials: Materials) -> Builder[DecodeSettings]:
        from stapes.families.translation.builder import TranslationBuilder

        return TranslationBuilder(self, materials)
