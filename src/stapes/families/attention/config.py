"""The attention family's sections of a recipe."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from stapes.config import NamesModel, Settings
from stapes.errors import StapesError
from stapes.families import FOR_ANY_ORDER, NOT_FOR_RECOGNISERS
from stapes.losses.config import CtcLossSettings, ctc_frames
from stapes.nn.config import SpeechModelSettings
from stapes.nn.decoders.config import DecoderSettings, TransformerDecoderSettings
from stapes.search.config import SearchSettings

METRIC = "wer"
SUBTASKS = ("sub1", "sub2")

Share = Annotated[float, Field(ge=0, le=1)]


class SubtaskSettings(Settings):
    layer: int = Field(0, ge=0)
    """The task reads this layer of the encoder, from 1, and has the tokens of the same section of
    `vocab`; 0 for no such task."""
    private_layer: bool = False
    """It has a BLSTM layer of its own."""


class SubtaskWeights(Settings):
    attention: Share = 0
    """The share of the loss that the task's decoder has. With 0 it has no decoder."""
    ctc: Share = 0
    """Likewise for its CTC head."""


class ModelSettings(SpeechModelSettings):
    decoder: DecoderSettings = TransformerDecoderSettings()
    reverse_layers: int = Field(0, ge=0)
    """Layers of a second decoder, otherwise like the first, that reads from right to left."""
    sub1: SubtaskSettings = SubtaskSettings()
    sub2: SubtaskSettings = SubtaskSettings()
    fused_lm: Annotated[str, NamesModel(("lm",))] = ""
    """Cold fusion: this language model, a recipe or a bundle, is a frozen part of the decoder."""
    fused_part: Literal["hidden", "logits"] = "hidden"
    """What the decoder takes from it."""
    initial_lm: Annotated[str, NamesModel(("lm",))] = ""
    """An LSTM decoder starts from this language model's embedding and layers."""


class LossSettings(CtcLossSettings):
    ctc_weight: float = Field(0.3, ge=0, lt=1)
    """CTC's share of the loss. The decoders have what it and the subtasks leave. With 0 the model
    has no CTC head."""
    reverse_weight: float = Field(0, ge=0, lt=1)
    """The right-to-left decoder's share of that rest."""
    sub1: SubtaskWeights = SubtaskWeights()
    sub2: SubtaskWeights = SubtaskWeights()
    lm_weight: float = Field(0, ge=0)
    """Weight of the decoder's loss when it hears nothing, as a language model."""
    separately: bool = False
    """Each objective has an update of its own, unweighted, in place of one for their sum."""
    smoothing: float = Field(0.1, ge=0, lt=1)
    """The probability that the decoders' targets share among the wrong tokens."""
    sampling: Share = 0
    """Scheduled sampling: the chance that the decoder is given its own best guess for a token."""
    teacher: Annotated[str, NamesModel(("attention", "lm"))] = ""
    """Distil this recogniser or language model, a recipe or a bundle."""
    teacher_weight: float = Field(0.1, gt=0, le=1)
    """The teacher's share of the decoder's loss."""
    teacher_temperature: float = Field(5, gt=0)
    """Divides the teacher's logits."""

    @property
    def decoders_share(self) -> float:
        subtasks = sum(own.attention + own.ctc for own in (self.sub1, self.sub2))
        return 1 - self.ctc_weight - subtasks

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.consistency_weight and not self.ctc_weight:
            raise ValueError("loss.consistency_weight needs a CTC head. Set it to 0 too.")
        if self.decoders_share < 1e-9:
            raise ValueError("keep loss.ctc_weight plus the weights in sub1 and sub2 below 1.")
        if not self.teacher and self.is_unusual("teacher_weight", "teacher_temperature"):
            raise ValueError("loss.teacher_weight and teacher_temperature need loss.teacher.")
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
}


def unused(model: ModelSettings) -> Sequence[str]:
    return NOT_FOR_RECOGNISERS + FOR_ANY_ORDER * model.decoder.remembers


def idle(recipe: Any) -> Mapping[str, str]:
    loss = recipe.loss
    if loss.decoders_share < 1 or loss.reverse_weight or loss.lm_weight:
        return {}
    return {"loss.separately": "the loss has a single objective. Remove it."}


def check(recipe: Any) -> None:
    """Refuse combinations in which a setting would do nothing."""
    model, loss = recipe.model, recipe.loss
    if bool(model.reverse_layers) != bool(loss.reverse_weight):
        raise StapesError("set both model.reverse_layers and loss.reverse_weight, or neither.")
    if model.fused_part != "hidden" and not model.fused_lm:
        raise StapesError("model.fused_part needs a language model. Set model.fused_lm.")
    if model.initial_lm and model.decoder.type != "lstm":
        raise StapesError("model.initial_lm is for LSTMs. Set model.decoder.type=lstm.")
    for name in SUBTASKS:
        _check_subtask(name, recipe)
    _check_searches(model, loss, recipe.decode)


def _check_subtask(name: str, recipe: Any) -> None:
    own, weights = getattr(recipe.model, name), getattr(recipe.loss, name)
    parts = own.layer, weights.attention + weights.ctc, name in recipe.vocab.others
    if (any(parts) or own.private_layer) and not all(parts):
        raise StapesError(
            f"the task {name} needs all of model.{name}.layer, vocab.{name}.type, and "
            f"loss.{name}.attention or ctc. Set those."
        )
    if own.layer > (levels := recipe.model.encoder.levels):
        raise StapesError(
            f"model.{name}.layer is {own.layer}, and this encoder has {levels} layers that a task "
            "can read. Lower it, or use a blstm, transformer or conformer encoder."
        )


def _check_searches(model: ModelSettings, loss: LossSettings, decode: DecodeSettings) -> None:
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
        ignored = getattr(decode, key) != default and set(methods).isdisjoint(users)
        for name, method in zip(decode.also, methods[1:], strict=True):
            ignored |= key in decode.changes_of(name) and method not in users
        if ignored:
            raise StapesError(
                f"decode.{key} is for {', '.join(users)}, and is set for another search. Leave it "
                f"at {default} there."
            )


def fewest_frames(model: ModelSettings, loss: LossSettings, tokens: Sequence[int]) -> int:
    """The decoder's searches, too, give no more than a token for each frame."""
    return model.fewest_frames(ctc_frames(tokens) if loss.ctc_weight else len(tokens))
