"""The language model family's settings and declaration."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Literal

from pydantic import Field

from stapes.batching.config import RunningTextBatchSettings
from stapes.config import Settings
from stapes.config.export import Format
from stapes.families.base import Family, InputStage
from stapes.nn.language.config import LanguageModelSettings
from stapes.search.config import DecodingSettings

if TYPE_CHECKING:
    from stapes.families.building import Builder, Materials


class LossSettings(Settings):
    smoothing: float = Field(0, ge=0, lt=1)
    """Label smoothing, in training only. The correct token's target is `1 - smoothing`, and the
    other tokens share the rest evenly."""


class DecodeSettings(DecodingSettings):
    context: Literal["document", "sentence"] = "document"
    """Whether a sentence is scored with the earlier sentences of its document as context, or
    alone."""


class LanguageModelFamily(
    Family[LanguageModelSettings, LossSettings, DecodeSettings, RunningTextBatchSettings]
):
    """A neural language model (LM), for shallow fusion, rescoring, or scoring text."""

    input = "text"
    output = "log_probability"
    metric = "perplexity"
    roles = ("lm",)
    plots_attention = True

    def idle(self) -> Mapping[str, str]:
        if self.model.network.type == "transformer":
            return {}
        return {"train.log.picture_epochs": "an LSTM has no attention to plot. Remove it."}

    @property
    def input_stages(self) -> Sequence[InputStage]:
        return () if self.model.tokenizer_of else ("vocab",)

    @property
    def export_formats(self) -> Sequence[Format]:
        return [] if self.model.tokenizer_of else ["torchscript"]

    def build(self, materials: Materials) -> Builder[DecodeSettings]:
        from stapes.families.lm.builder import LanguageModelBuilder

        return LanguageModelBuilder(self, materials)
