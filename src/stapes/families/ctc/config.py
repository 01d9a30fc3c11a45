"""The CTC family's settings and declaration."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import BaseModel

from stapes.config import Formerly
from stapes.config.export import Format
from stapes.errors import StapesError
from stapes.families.base import InputStage, RecogniserFamily
from stapes.losses.config import CtcLossSettings
from stapes.nn.config import SpeechModelSettings
from stapes.pretrained.architectures import OWN_BUNDLE
from stapes.pretrained.base import Base
from stapes.pretrained.config import PretrainedEncoderSettings
from stapes.search.config import SearchSettings

if TYPE_CHECKING:
    from stapes.families.building import Materials, RecogniserBuilder

WAV2VEC2_KIN = ("wav2vec2", "hubert", "wavlm", "wav2vec2-bert")


class _Level(BaseModel):
    """Of a published model's files: what decides whether the level of a waveform matters to it."""

    do_normalize: bool = True
    conv_bias: bool = False


class ModelSettings(SpeechModelSettings):
    predicts_unknown: bool = True
    """Whether the CTC head has an output for the unknown token, `<unk>`. If it has none, as in
    Jasper, that token is dropped from the targets."""
    tokenizer: Annotated[Literal["vocab", "published"], Formerly("vocab")] = "vocab"
    """`vocab` learns the tokens from the corpus. `published` keeps the tokenizer and the whole CTC
    head of `model.encoder.pretrained`, and skips the `vocab` stage."""


class CtcFamily(RecogniserFamily[ModelSettings, CtcLossSettings, SearchSettings]):
    """ASR with connectionist temporal classification (Graves et al., 2006)."""

    @property
    def fine_tunes_whole_model(self) -> bool:
        return self.model.tokenizer == "published"

    @property
    def input_stages(self) -> Sequence[InputStage]:
        return () if self.fine_tunes_whole_model else super().input_stages

    @property
    def export_formats(self) -> Sequence[Format]:
        if isinstance(self.model.encoder, PretrainedEncoderSettings):
            return "transformers", "onnx", "onnx_int8"
        return super().export_formats

    def check_exports(self, base: Base, formats: Collection[Format]) -> None:
        for name in formats:
            why_not = self._why_not_transformers if name == "transformers" else self._why_not_onnx
            if reason := why_not(base):
                raise StapesError(f"export.formats: {name} is impossible, since {reason}.")

    def _why_not_transformers(self, base: Base) -> str:
        encoder = self.model.encoder
        assert isinstance(encoder, PretrainedEncoderSettings)
        if base.model_type not in (*WAV2VEC2_KIN, "parakeet_ctc"):
            return f"transformers has no CTC model with the encoder of {base.name}. Leave it out"
        if encoder.new_layers if encoder.new_layers != "auto" else not base.has_ctc_head:
            return "transformers has no place for new layers. Set model.encoder.new_layers=0"
        if self.fine_tunes_whole_model:
            return ""
        if base.model_type == "parakeet_ctc":
            return "transformers takes only Parakeet's own tokens. Set model.tokenizer=published"
        is_spelt = self.vocab.type == "char"
        return "" if is_spelt else "transformers decodes CTC by characters. Set vocab.type=char"

    def _why_not_onnx(self, base: Base) -> str:
        if base.model_type.startswith("parakeet"):
            return ""
        if base.model_type not in WAV2VEC2_KIN:
            return f"sherpa-onnx has no CTC model with the encoder of {base.name}. Leave it out"
        if base.read(_Level).conv_bias and not base.read_preprocessing(_Level).do_normalize:
            return f"sherpa-onnx normalises the waveform, and {base.name} must not. Leave it out"
        return ""

    def idle(self) -> Mapping[str, str]:
        reason = "the published tokenizer is used. Remove it, or set model.tokenizer=vocab."
        return {"vocab.type": reason} if self.fine_tunes_whole_model else {}

    def check(self) -> None:
        super().check()
        if isinstance(self.model.encoder, PretrainedEncoderSettings):
            self.refuse("model.predicts_unknown")
        elif self.fine_tunes_whole_model:
            raise StapesError(
                "model.tokenizer=published needs a published model. Use the recipe ctc_pretrained, "
                "or set it to vocab."
            )

    def check_base(self, base: Base) -> None:
        if self.fine_tunes_whole_model and (base.model_type == OWN_BUNDLE or not base.has_ctc_head):
            raise StapesError(f"{base.name}: is no published CTC model. Set model.tokenizer=vocab.")

    def build(self, materials: Materials) -> RecogniserBuilder[SearchSettings]:
        from stapes.families.ctc.builder import CtcBuilder

        return CtcBuilder(self, materials)
