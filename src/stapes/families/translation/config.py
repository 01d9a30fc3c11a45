"""The translation family's sections of a recipe."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from stapes.config import ByType, Settings
from stapes.errors import StapesError
from stapes.families import FOR_ANY_ORDER, FOR_RUNNING_TEXT, FOR_SPEECH, FOR_SUBTASKS
from stapes.nn.config import SpeechModelSettings, SpliceSettings
from stapes.nn.decoders.config import TransformerDecoderSettings
from stapes.nn.encoders.config import SpeechEncoders
from stapes.nn.stack_config import StackSettings
from stapes.search.config import BeamSettings

METRIC = "bleu"

Weight = Annotated[float, Field(ge=0)]


class TextEncoderSettings(StackSettings):
    type: Literal["text"] = "text"
    """A Transformer with rotary positions that reads text. Only a translator can have it."""
    memory: int = Field(0, ge=0)
    """Each layer also attends to this many tokens of the document's earlier sentences."""


class ModelSettings(Settings):
    splice: SpliceSettings = SpliceSettings()
    encoder: Annotated[TextEncoderSettings | SpeechEncoders, ByType()] = TextEncoderSettings()
    decoder: TransformerDecoderSettings = TransformerDecoderSettings()
    bayesian: bool = False
    """Bayes by backprop: learn a mean and a deviation for each weight of the layers' matrices."""
    language_bottleneck: int = Field(64, ge=1)
    """The narrowest layer of the network that `loss.language_weight` trains."""

    @property
    def speech(self) -> SpeechModelSettings | None:
        if self.encoder.type == "text":
            return None
        return SpeechModelSettings(splice=self.splice, encoder=self.encoder)

    @property
    def remembers(self) -> bool:
        return self.decoder.remembers or getattr(self.encoder, "memory", 0) > 0


class LossSettings(Settings):
    smoothing: float = Field(0.1, ge=0, lt=1)
    """The probability that the targets share among the wrong tokens, in training."""
    ctc_weight: Weight = 0
    """Weight of a CTC loss on the encoder. It spells the translation, or with speech and
    `vocab.source` the transcript."""
    mirror_weight: Weight = 0
    """Weight of a right-to-left decoder's loss, and of the distance between its states and the
    main decoder's."""
    reconstruction_weight: Weight = 0
    """Weight of another decoder's loss, which predicts the source from the main one's states."""
    language_weight: Weight = 0
    """Weight of telling the target language from what each decoder layer reads of the source."""
    noise_samples: int = Field(0, ge=0)
    """Train by noise-contrastive estimation, with this many samples for each token; 0 for the full
    softmax."""
    noise_offset: float = 8
    """It takes a token's score less this for its log-probability."""
    text_only_weight: Weight = 0
    """Weight of a further update in each step, on `prepare.more_text` with the encoder zeroed."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.is_unusual("noise_offset") and not self.noise_samples:
            raise ValueError("loss.noise_offset does nothing alone. Set loss.noise_samples.")
        return self


class DecodeSettings(BeamSettings):
    max_ratio: float = Field(2, gt=0)
    """A translation has at most 10 tokens more than this times the encoder's length."""
    own_tokens: bool = False
    """Use only the tokens that the target language had in training."""


def unused(model: ModelSettings) -> Sequence[str]:
    by_source = () if model.speech else (*FOR_SPEECH, "model.splice")
    return *by_source, *FOR_RUNNING_TEXT, *FOR_SUBTASKS, *FOR_ANY_ORDER * model.remembers


def check(recipe: Any) -> None:
    model, loss, has_source = recipe.model, recipe.loss, "source" in recipe.vocab.others
    recipe.decode.variants()
    if recipe.vocab.of != "translation":
        raise StapesError("a translator writes the translations. Set vocab.of=translation.")
    if not model.speech and not has_source:
        raise StapesError("a translator of text needs its tokens. Set vocab.source.type.")
    if model.speech and has_source and not loss.ctc_weight:
        raise StapesError(
            "with speech, vocab.source is for CTC. Set loss.ctc_weight, or it to none."
        )
    if model.speech and not loss.text_only_weight and recipe.batch.is_unusual("tokens", "fewest"):
        raise StapesError("for speech, batch.tokens and batch.fewest need loss.text_only_weight.")
    if model.speech and loss.reconstruction_weight:
        raise StapesError("speech cannot be reconstructed. Set loss.reconstruction_weight=0.")
    if model.is_unusual("language_bottleneck") and not loss.language_weight:
        raise StapesError("model.language_bottleneck needs loss.language_weight. Set that.")


def fewest_frames(model: ModelSettings, loss: LossSettings, tokens: Sequence[int]) -> int:
    """CTC is only a help here, and passes over an utterance that is too short for it."""
    return 1
