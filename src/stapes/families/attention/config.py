"""The attention family's settings and declaration."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import Field, model_validator

from stapes.config import Formerly, NamesModel, Settings
from stapes.config.export import Format
from stapes.config.spans import Ramp, Span
from stapes.errors import StapesError
from stapes.families.base import RecogniserFamily
from stapes.losses.config import CtcLossSettings, ctc_frames
from stapes.nn.config import SpeechModelSettings
from stapes.nn.decoders.config import DecoderSettings, TransformerDecoderSettings
from stapes.pretrained.config import PretrainedEncoderSettings
from stapes.search.config import EndingSettings, SearchSettings

if TYPE_CHECKING:
    from stapes.families.building import Materials, RecogniserBuilder

SUBTASKS = ("sub1", "sub2")

Share = Annotated[float, Field(ge=0, le=1)]


class SubtaskSettings(Settings):
    """An auxiliary task on an intermediate encoder layer, for hierarchical multi-task learning."""

    layer: int = Field(0, ge=0)
    """The encoder layer, counted from 1, that this auxiliary task reads (hierarchical multi-task
    learning). Its tokens are those of the `vocab` subsection of the same name. 0 turns the task
    off."""
    private_layer: bool = False
    """Put a task-specific BLSTM layer between that encoder layer and the task's heads."""


class SubtaskWeights(Settings):
    attention: Share = 0
    """Weight of the auxiliary task's attention decoder loss. It is one of the subtask weights,
    which are taken from the main decoders' share. With 0 the task has no decoder."""
    ctc: Share = 0
    """Weight of the auxiliary task's CTC loss (intermediate CTC), another of the subtask weights.
    With 0 the task has no CTC head."""


class ModelSettings(SpeechModelSettings):
    decoder: DecoderSettings = TransformerDecoderSettings()
    reverse_layers: int = Field(0, ge=0)
    """Layers of the right-to-left (R2L) decoder, as in U2++; 0 for none. It is otherwise like the
    left-to-right decoder, and needs `loss.reverse_weight`."""
    sub1: SubtaskSettings = SubtaskSettings()
    sub2: SubtaskSettings = SubtaskSettings()
    fused_lm: Annotated[str, NamesModel(("lm",), becomes_part=True)] = ""
    """Cold fusion: a language model (a recipe or a bundle) that becomes a frozen part of the
    decoder."""
    fused_part: Literal["hidden", "logits"] = "hidden"
    """What cold fusion takes from the language model: its last hidden layer, or its logits."""
    initial_lm: Annotated[str, NamesModel(("lm",))] = ""
    """Initialise an LSTM decoder's embedding and layers from this LSTM language model (a recipe or
    a bundle)."""


class LossSettings(CtcLossSettings):
    ctc_weight: float = Field(0.3, ge=0, lt=1)
    """The CTC weight in joint CTC/attention training. The loss is `ctc_weight × CTC + (1 -
    ctc_weight - subtask weights) × attention`, plus the subtasks' losses. With 0 the model has no
    CTC head."""
    reverse_weight: float = Field(0, ge=0, lt=1)
    """The right-to-left (R2L) decoder's share of the attention loss. Its weight is `reverse_weight
    × (1 - ctc_weight - subtask weights)`, and the left-to-right decoder has the rest."""
    sub1: SubtaskWeights = SubtaskWeights()
    sub2: SubtaskWeights = SubtaskWeights()
    lm_weight: float = Field(0, ge=0)
    """Weight of a language model (LM) objective: the decoder's cross-entropy when the encoder's
    output is replaced by zeros. The loss gains `lm_weight × that cross-entropy`."""
    separately: bool = False
    """Make a separate, unweighted optimizer update for each objective, in place of one update for
    their weighted sum."""
    smoothing: float = Field(0.1, ge=0, lt=1)
    """Label smoothing for the decoders. The correct token's target is `1 - smoothing`, and the
    other tokens share the rest evenly."""
    sampling: Share = 0
    """Scheduled sampling: the probability that an input token of the decoder is replaced by its own
    prediction. 0 is teacher forcing."""
    sampling_after: Annotated[Span, Formerly(0.0)] = 0.0
    """When scheduled sampling starts: a fraction of the run, or a length such as `6epochs`."""
    sampling_over: Annotated[Span, Formerly(0.0)] = 0.0
    """How long it then takes to rise from 0 to `sampling`, in the same units."""
    teacher: Annotated[str, NamesModel(("attention_teacher", "lm"))] = ""
    """Knowledge distillation: the teacher, an attention model or a language model (a recipe or a
    bundle). An attention teacher turns off the left-to-right decoder's label smoothing."""
    teacher_weight: float = Field(0.1, gt=0, le=1)
    """The distillation weight. The left-to-right decoder's loss becomes `(1 - teacher_weight) × its
    loss on the transcript + teacher_weight × its cross-entropy with the teacher`."""
    teacher_temperature: float = Field(5, gt=0)
    """The distillation temperature. The soft targets are `softmax(teacher's logits /
    teacher_temperature)`."""

    @property
    def sampling_ramp(self) -> Ramp:
        """The probability of scheduled sampling through the run."""
        if not self.sampling:
            return Ramp()
        return Ramp(value=self.sampling, after=self.sampling_after, over=self.sampling_over)

    @property
    def decoders_share(self) -> float:
        """The two main decoders' total weight: `1 - ctc_weight - subtask weights`."""
        subtasks = sum(weights.attention + weights.ctc for weights in (self.sub1, self.sub2))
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


class DecodeSettings(SearchSettings, EndingSettings):
    method: Literal["auto", "ctc_greedy", "ctc_prefix_beam", "attention", "joint", "rescoring"] = (
        "auto"
    )
    """The decoding method: CTC greedy search, CTC prefix beam search, attention beam search, joint
    CTC/attention beam search, or attention rescoring of CTC's n-best list. `auto` is `rescoring`,
    or `attention` if the model has no CTC head."""
    ctc_weight: Share = 0.5
    """The CTC weight in `joint` and `rescoring`. A hypothesis scores `ctc_weight × CTC + (1 -
    ctc_weight) × attention`."""
    reverse_weight: Share | Literal["auto"] = "auto"
    """The right-to-left (R2L) decoder's weight in `rescoring`. The attention score is `(1 -
    reverse_weight) × L2R + reverse_weight × R2L`. `auto` is `loss.reverse_weight`."""

    @property
    def is_greedy(self) -> bool:
        return self.beam == 1 or self.method == "ctc_greedy"

    @property
    def takes_hotwords(self) -> bool:
        return not self.is_greedy and self.method != "attention"

    def method_for(self, has_ctc: bool) -> str:
        """The decoding method, with `auto` resolved for a model with or without a CTC head."""
        if self.method != "auto":
            return self.method
        return "rescoring" if has_ctc else "attention"


# The decoding methods that read each setting of `decode`.
USED_BY = {
    "beam": ("ctc_prefix_beam", "attention", "joint", "rescoring"),
    "ctc_weight": ("joint", "rescoring"),
    "reverse_weight": ("rescoring",),
    **dict.fromkeys(EndingSettings.model_fields, ("attention", "joint")),
}


class AttentionFamily(RecogniserFamily[ModelSettings, LossSettings, DecodeSettings]):
    """ASR with an attention-based encoder-decoder (AED), usually trained jointly with CTC."""

    roles = ("recogniser", "attention_teacher")
    extra_vocabularies = SUBTASKS
    plots_attention = True

    @property
    def head(self) -> Literal["ctc"] | None:
        return "ctc" if self.loss.ctc_weight else None

    @property
    def searches(self) -> Mapping[str, Mapping[str, str | int]]:
        if not self.head:
            return {"greedy": {"beam": 1}, "attention": {"method": "attention"}}
        methods = ("ctc_prefix_beam", "attention", "joint", "rescoring")
        return {"greedy": {"method": "ctc_greedy"}} | {name: {"method": name} for name in methods}

    def why_not_exportable(self, format: Format) -> str:
        if self.head or format in self.export_formats:
            return super().why_not_exportable(format)
        return "the graphs of this model would end in its CTC head, and loss.ctc_weight is 0"

    def fewest_frames(self, tokens: Sequence[int]) -> int:
        """Without CTC it is one encoder frame a token, since the searches emit no more."""
        return self.model.fewest_frames(ctc_frames(tokens) if self.head else len(tokens))

    def idle(self) -> Mapping[str, str]:
        loss, idle = self.loss, dict[str, str]()
        if not (loss.decoders_share < 1 or loss.reverse_weight or loss.lm_weight):
            idle["loss.separately"] = "the loss has a single objective. Remove it."
        if not loss.sampling:
            reason = "there is no scheduled sampling. Remove it, or set loss.sampling."
            idle |= dict.fromkeys(("loss.sampling_after", "loss.sampling_over"), reason)
        return idle

    def check(self) -> None:
        if isinstance(self.model.encoder, PretrainedEncoderSettings):
            self.model.encoder.refuse_in(self.name)
        model, loss = self.model, self.loss
        if bool(model.reverse_layers) != bool(loss.reverse_weight):
            raise StapesError("set both model.reverse_layers and loss.reverse_weight, or neither.")
        if model.fused_part != "hidden" and not model.fused_lm:
            raise StapesError("model.fused_part needs a language model. Set model.fused_lm.")
        if model.initial_lm and model.decoder.type != "lstm":
            raise StapesError("model.initial_lm is for LSTMs. Set model.decoder.type=lstm.")
        self._check_subtask("sub1", model.sub1, loss.sub1)
        self._check_subtask("sub2", model.sub2, loss.sub2)
        _check_searches(model, loss, self.decode)
        if model.decoder.remembers:  # its batches follow conversations, in order
            self.refuse("batch.buckets", "batch.sorted_epochs", "batch.mix", "decode.tune")

    def _check_subtask(self, name: str, subtask: SubtaskSettings, weights: SubtaskWeights) -> None:
        parts = subtask.layer, weights.attention + weights.ctc, name in self.vocab.others
        if (any(parts) or subtask.private_layer) and not all(parts):
            raise StapesError(
                f"the task {name} needs all of model.{name}.layer, vocab.{name}.type, and "
                f"loss.{name}.attention or ctc. Set those."
            )
        if subtask.layer > (layers := self.model.encoder.readable_layers):
            raise StapesError(
                f"model.{name}.layer is {subtask.layer}, and this encoder has {layers} layers that "
                "a task can read. Lower it, or use a blstm, transformer or conformer encoder."
            )

    def build(self, materials: Materials) -> RecogniserBuilder[DecodeSettings]:
        from stapes.families.attention.builder import AttentionBuilder

        return AttentionBuilder(self, materials)


def _check_searches(model: ModelSettings, loss: LossSettings, decode: DecodeSettings) -> None:
    """Refuse a search that the model cannot run, and a setting that its search would ignore."""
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
