"""The CTC family's settings and declaration."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Literal

from stapes.config import Formerly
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
