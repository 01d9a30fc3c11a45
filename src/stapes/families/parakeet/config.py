"""The Parakeet family's settings and declaration."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from stapes.config import NamesPublished, Settings
from stapes.errors import StapesError
from stapes.families.base import RecogniserFamily
from stapes.nn.config import SpeechModelSettings
from stapes.pretrained.config import PretrainedEncoderSettings
from stapes.search.config import SearchSettings

if TYPE_CHECKING:
    from stapes.families.building import Materials, RecogniserBuilder


class ModelSettings(SpeechModelSettings):
    pretrained: Annotated[str, NamesPublished()] = ""
    """The Parakeet TDT or RNN-T model to start from: a name on the Hugging Face hub, which may end
    in `@REVISION`, or a folder in that format."""
    encoder: PretrainedEncoderSettings = PretrainedEncoderSettings()
    predictor_dropout: float = Field(0.1, ge=0, lt=1)
    """Dropout on the output of the prediction network's LSTM."""
    joiner_dropout: float = Field(0.1, ge=0, lt=1)
    """Dropout after the joint network's activation."""


class LossSettings(Settings):
    sigma: float = Field(0.05, ge=0)
    """TDT's logit under-normalisation: each step of an alignment costs this much more, which
    favours long durations, and so a fast search. The dev loss is measured without it."""
    omega: float = Field(0.1, ge=0, lt=1)
    """The share of a TDT's training steps that use the RNN-T loss instead, on the tokens alone."""
    memory_mb: float = Field(256, gt=0)
    """Working memory for the joint network while the loss is computed, in MiB."""
    skip_below: float = Field(1e-8, ge=0, lt=1)
    """The loss skips the lattice cells whose occupancy (the posterior probability that an alignment
    passes through them) is below this; 0 for none."""


class DecodeSettings(SearchSettings):
    int8: bool = False
    """On a CPU, run the linear layers of the encoder's blocks in 8-bit integers (dynamic
    quantisation), which changes some transcripts. On a GPU they stay as they are."""


class ParakeetFamily(RecogniserFamily[ModelSettings, LossSettings, DecodeSettings]):
    """ASR with a published Parakeet transducer: TDT (Xu et al., 2023) or RNN-T."""

    head = "transducer"
    input_stages = ()
    fine_tunes_whole_model = True
    export_formats = ("onnx", "onnx_int8")

    @property
    def searches(self) -> Mapping[str, Mapping[str, str | int]]:
        return {"greedy": {"beam": 1}, "beam": {"beam": 8}}

    def fewest_frames(self, tokens: Sequence[int]) -> int:
        """A token may take no time, so any audio can be aligned with any text."""
        return 1

    def check(self) -> None:
        if self.model.encoder.pretrained:
            raise StapesError(
                "model.encoder.pretrained does nothing for this model, which is published whole. "
                f"Set model.pretrained={self.model.encoder.pretrained} instead."
            )
        if not self.model.pretrained:
            raise StapesError(
                "model.pretrained is empty. Name a model, such as nvidia/parakeet-tdt-0.6b-v3."
            )
        self.refuse("model.splice")
        super().check()

    def build(self, materials: Materials) -> RecogniserBuilder[DecodeSettings]:
        from stapes.families.parakeet.builder import ParakeetBuilder

        return ParakeetBuilder(self, materials)
