"""The transducer's sections of a recipe."""

from collections.abc import Sequence
from operator import eq
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from stapes.config import Settings
from stapes.errors import StapesError
from stapes.nn.config import EncoderSettings, SpliceSettings


class ModelSettings(Settings):
    splice: SpliceSettings = SpliceSettings()
    encoder: EncoderSettings = EncoderSettings()
    context: int = Field(2, ge=1, le=16)
    """How many of the latest tokens the stateless predictor sees."""
    joiner: int = Field(256, ge=1)
    """Width of the joiner."""
    activation: Literal["relu", "tanh"] = "relu"
    """The joiner's activation."""
    monotonic: bool = False
    """Emit at most one token a frame in training too, as the searches do. Every utterance then
    needs at least as many encoder frames as tokens."""


class LossSettings(Settings):
    type: Literal["exact", "pruned"] = "exact"
    """Sum over every alignment, or over those in a narrow band."""
    ctc_weight: float = Field(0.3, ge=0)
    """Weight of the auxiliary CTC loss. With 0 the model has no CTC head."""
    consistency_weight: float = Field(0, ge=0)
    """Above 0, each utterance is in its batch twice, distorted differently, and the CTC head's two
    outputs are pulled together with this weight. A step then costs twice as much."""
    memory_mb: float = Field(256, gt=0)
    """Working memory for the joiner, in MiB."""
    skip_below: float = Field(1e-8, ge=0, lt=1)
    """The backward pass skips lattice cells whose occupancy is below this."""
    band: int = Field(5, ge=2)
    """Pruned: lattice cells kept in each row."""
    simple_weight: float = Field(0.5, gt=0)
    """Pruned: weight of the simple loss after the warm-up."""
    language_smoothing: float = Field(0.25, ge=0, lt=1)
    """Pruned: the predictor's own share in the simple loss."""
    acoustic_smoothing: float = Field(0, ge=0, lt=1)
    """Pruned: the encoder's own share in the simple loss."""
    warmup_steps: int = Field(2000, ge=0)
    """Pruned: over these steps the simple loss's weight falls from 1, and the pruned loss's rises
    from 0.1 to 1, because the first bands are poor."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.language_smoothing + self.acoustic_smoothing >= 1:
            raise ValueError("keep loss.language_smoothing plus acoustic_smoothing below 1.")
        if self.consistency_weight and not self.ctc_weight:
            raise ValueError("loss.consistency_weight needs a CTC head. Set it to 0 too.")
        for name, field in type(self).model_fields.items():
            pruned_only = (field.description or "").startswith("Pruned:")
            if pruned_only and self.type != "pruned" and getattr(self, name) != field.default:
                raise ValueError(f"loss.{name} does nothing here. Set loss.type=pruned with it.")
        return self


class DecodeSettings(Settings):
    beam: int = Field(8, ge=1, le=256)
    """Hypotheses kept at each frame. 1 is greedy search."""
    ctc_weight: Annotated[float, Field(ge=0, le=1)] | Literal["auto"] = "auto"
    """The CTC head's share in the score that ranks the final beam. `auto` is 0.5 if the model has
    such a head."""
    max_symbols: int = Field(1, ge=1, le=100)
    """Most tokens that greedy search emits at one frame. Beam search and sherpa-onnx emit one."""


def check(model: ModelSettings, loss: LossSettings, decode: DecodeSettings) -> None:
    """Refuse combinations in which a setting would do nothing."""
    if decode.ctc_weight not in ("auto", 0):
        if not loss.ctc_weight:
            raise StapesError(
                "decode.ctc_weight needs a CTC head. Set it to 0, or loss.ctc_weight."
            )
        if decode.beam == 1:
            raise StapesError(
                "decode.ctc_weight ranks a beam. Set it to auto, or raise decode.beam."
            )
    if decode.max_symbols > 1 and (decode.beam > 1 or model.monotonic):
        raise StapesError(
            "decode.max_symbols above 1 needs decode.beam=1 and model.monotonic=false."
        )


def fewest_frames(model: ModelSettings, loss: LossSettings, tokens: Sequence[int]) -> int:
    needed = len(tokens) if model.monotonic else 1
    if loss.ctc_weight:  # CTC also needs a blank between equal tokens
        needed = len(tokens) + sum(map(eq, tokens, tokens[1:]))
    return (max(needed, 1) - 1) * model.encoder.subsampling * model.splice.every + 1
