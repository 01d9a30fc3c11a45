"""The attention family's sections of a recipe."""

from collections.abc import Sequence
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from stapes.errors import StapesError
from stapes.losses.config import CtcLossSettings, ctc_frames
from stapes.nn.config import DecoderSettings, SpeechModelSettings
from stapes.search.config import SearchSettings

Share = Annotated[float, Field(ge=0, le=1)]


class ModelSettings(SpeechModelSettings):
    decoder: DecoderSettings = DecoderSettings()
    reverse_layers: int = Field(0, ge=0)
    """Layers of a second decoder, otherwise like the first, that reads from right to left."""


class LossSettings(CtcLossSettings):
    ctc_weight: float = Field(0.3, ge=0, lt=1)
    """CTC's share of the loss; the decoders have the rest. With 0 the model has no CTC head."""
    reverse_weight: float = Field(0, ge=0, lt=1)
    """The right-to-left decoder's share of that rest."""
    smoothing: float = Field(0.1, ge=0, lt=1)
    """The probability that the decoders' targets share among the wrong tokens."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.consistency_weight and not self.ctc_weight:
            raise ValueError("loss.consistency_weight needs a CTC head. Set it to 0 too.")
        return self


class DecodeSettings(SearchSettings):
    method: Literal["auto", "ctc_greedy", "ctc_prefix_beam", "attention", "joint", "rescoring"] = (
        "auto"
    )
    """`auto` is `rescoring`, or `attention` if the model has no CTC head."""
    ctc_weight: Share = 0.5
    """`joint`: CTC's share of the score. `rescoring`: likewise, with the decoders' as the rest."""
    reverse_weight: Share | Literal["auto"] = "auto"
    """`rescoring`: the right-to-left decoder's share of the decoders' score. `auto` is as in
    training."""
    length_bonus: float = 0
    """`attention`, `joint`: added to the score for each token."""

    @property
    def is_greedy(self) -> bool:
        return self.beam == 1 or self.method == "ctc_greedy"

    @property
    def takes_hotwords(self) -> bool:
        return not self.is_greedy and self.method != "attention"

    def method_for(self, has_ctc: bool) -> str:
        return self.method if self.method != "auto" else "rescoring" if has_ctc else "attention"


USED_BY = {
    "beam": ("ctc_prefix_beam", "attention", "joint", "rescoring"),
    "ctc_weight": ("joint", "rescoring"),
    "reverse_weight": ("rescoring",),
    "length_bonus": ("attention", "joint"),
}


def check(model: ModelSettings, loss: LossSettings, decode: DecodeSettings) -> None:
    """Refuse combinations in which a setting would do nothing."""
    if bool(model.reverse_layers) != bool(loss.reverse_weight):
        raise StapesError("set both model.reverse_layers and loss.reverse_weight, or neither.")
    searches, has_ctc = decode.checked_searches(model), loss.ctc_weight > 0
    methods = [search.method_for(has_ctc) for search in searches]
    for search, method in zip(searches, methods, strict=True):
        if not has_ctc and method != "attention":
            raise StapesError(
                f"the search {method} needs a CTC head. Set decode.method=attention and "
                "decode.also=off, or loss.ctc_weight."
            )
        if search.has_hotwords and method == "attention":
            raise StapesError(
                "the decoder alone would hear hotwords anywhere. Use decode.method=joint or "
                "rescoring, in which CTC holds it to the audio."
            )
        if search.reverse_weight not in ("auto", 0) and not model.reverse_layers:
            raise StapesError("decode.reverse_weight needs model.reverse_layers. Set it to auto.")
    for key, users in USED_BY.items():
        default = DecodeSettings.model_fields[key].default
        idle = getattr(decode, key) != default and set(methods).isdisjoint(users)
        for name, method in zip(decode.also, methods[1:], strict=True):
            idle |= key in decode.changes_of(name) and method not in users
        if idle:
            raise StapesError(
                f"decode.{key} is for {', '.join(users)}, and is set for another search. Leave it "
                f"at {default} there."
            )


def fewest_frames(model: ModelSettings, loss: LossSettings, tokens: Sequence[int]) -> int:
    """The decoder's searches, too, give no more than a token for each frame."""
    return model.fewest_frames(ctc_frames(tokens) if loss.ctc_weight else len(tokens))
