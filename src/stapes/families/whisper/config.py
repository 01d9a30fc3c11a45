"""The Whisper family's settings and declaration."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import Field, model_validator

from stapes.batching.config import Chance, UtteranceBatchSettings
from stapes.config import Formerly, NamesPublished, Settings
from stapes.errors import StapesError
from stapes.families.base import RecogniserFamily
from stapes.families.whisper.controls import Controls
from stapes.nn.config import SpeechModelSettings
from stapes.pretrained.config import PretrainedEncoderSettings
from stapes.search.config import SearchSettings

if TYPE_CHECKING:
    from stapes.families.building import Materials, RecogniserBuilder
    from stapes.pretrained.base import Base
    from stapes.text.tokenizer import Tokenizer

WindowChoice = Literal["auto", "padded", "cut"]


class ModelSettings(SpeechModelSettings):
    pretrained: Annotated[str, NamesPublished()] = Field("openai/whisper-base", min_length=1)
    """The Whisper checkpoint to fine-tune: a name on the Hugging Face hub, which may end in
    `@REVISION`, or a folder in that format."""
    encoder: PretrainedEncoderSettings = PretrainedEncoderSettings()


class LossSettings(Settings):
    """The windows that training makes of the utterances, drawn anew for each epoch."""

    long_form_share: Chance = 0.06
    """The share of the utterances that are joined into full windows with timestamps, which end in
    the middle of an utterance. Whisper's sequential long-form decoding sees such windows."""
    joined_share: Chance = 0.1
    """The share of the utterances that are joined into windows of random lengths, so that the model
    goes on after the end of a sentence."""
    timestamp_share: Chance = 0.2
    """The share of the windows, besides the long-form ones, whose text has timestamps. A model that
    trains without any forgets them."""
    earlier_text_share: Chance = 0.2
    """The share of the batches in which each prompt has the text that came before its window."""
    padded_share: Chance = 0.1
    """The share of the batches, besides those of long-form windows, that are padded to 30 seconds
    as other runtimes pad all audio. The rest are cut to their length, which is faster."""
    padding_stride: Annotated[int, Field(ge=1), Formerly(1)] = 8
    """In training, one frame in this many of a window's padding is encoded, and has the weight of
    them all in attention. 1 is exact, and for short utterances several times slower."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.long_form_share + self.joined_share > 1:
            raise ValueError("keep loss.long_form_share plus loss.joined_share within 1.")
        return self


class DecodeSettings(SearchSettings):
    beam: int = Field(5, ge=1, le=256)
    """The beam size. 1 is greedy search. Hypotheses are ranked by their mean score per token."""
    window: WindowChoice = "auto"
    """Whether audio is `padded` to 30 seconds or `cut` to its length. `auto` cuts it if the model
    was fine-tuned on cut windows. A model that was not repeats itself on them."""
    loop_tokens: int = Field(32, ge=0)
    """The guard against loops: once a phrase has come four or more times in a row, over this many
    tokens, the hypothesis ends and keeps one copy of it. 0 for no guard."""
    no_speech: Chance = 0.6
    """A window yields no text if the model gives its no-speech token a higher probability than
    this, and the best hypothesis has a mean log-probability below -1. 1 turns that off."""


class WithinWindow(UtteranceBatchSettings):
    """A recipe's limits on training utterances, and the checkpoint's own."""

    window_seconds: float
    text_tokens: int

    def reason_to_drop(self, seconds: float, tokens: int) -> str:
        if seconds > self.window_seconds:
            return f"it has {seconds:g} seconds, and Whisper's window {self.window_seconds:g}"
        if tokens > self.text_tokens:
            return f"it has {tokens} tokens, and Whisper's decoder takes {self.text_tokens}"
        return super().reason_to_drop(seconds, tokens)


class WhisperFamily(RecogniserFamily[ModelSettings, LossSettings, DecodeSettings]):
    """A Whisper checkpoint with its own decoder and tokenizer (Radford et al., 2022)."""

    head = None
    input_stages = ()
    fine_tunes_whole_model = True
    export_formats = ("transformers", "ctranslate2", "onnx", "onnx_int8")

    @property
    def searches(self) -> Mapping[str, Mapping[str, str | int]]:
        return {"greedy": {"beam": 1}, "beam": {"beam": 5}}

    def fewest_frames(self, tokens: Sequence[int]) -> int:
        return 1

    def batch_for(self, base: Base | None, tokenizer: Tokenizer) -> UtteranceBatchSettings:
        assert base
        controls = Controls(base, tokenizer)
        controls.language_token(self.prepare.text.language)  # refuses one that it does not know
        return WithinWindow(
            **dict(self.batch),
            window_seconds=controls.window_samples / self.sample_rate,
            text_tokens=controls.most_text_tokens,
        )

    def check(self) -> None:
        if self.model.encoder.pretrained:
            raise StapesError(
                "model.encoder.pretrained: this family takes its encoder from the whole model. "
                "Name that as model.pretrained."
            )
        if self.model.encoder.store_frozen:
            raise StapesError(
                "model.encoder.store_frozen: Whisper's windows differ in each epoch, so no output "
                "can be stored. Set it to false."
            )
        self.refuse("decode.tune")
        self.refuse(
            "model.splice", "model.encoder.new_layers", "batch.pad_seconds", "batch.pad_multiple"
        )
        if any(search.length_bonus for search in self.decode.checked_searches(self.model)):
            raise StapesError(
                "decode.length_bonus: Whisper's hypotheses are ranked by their mean score per "
                "token, which needs no bonus. Set it to 0."
            )

    def build(self, materials: Materials) -> RecogniserBuilder[DecodeSettings]:
        from stapes.families.whisper.builder import WhisperBuilder

        return WhisperBuilder(self, materials)
