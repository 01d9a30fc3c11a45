"""The transducer family's settings and declaration."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import Field, model_validator

from stapes.config import ByType, Formerly, Settings
from stapes.config.spans import Span
from stapes.errors import StapesError
from stapes.families.base import RecogniserFamily
from stapes.losses.config import CtcLossSettings, ctc_frames
from stapes.nn.config import SpeechModelSettings
from stapes.search.config import SearchSettings

if TYPE_CHECKING:
    from stapes.families.building import Materials, RecogniserBuilder


class StatelessSettings(Settings):
    type: Literal["stateless"] = "stateless"
    """A stateless prediction network (icefall's decoder), which sees only the last few tokens."""
    context: int = Field(2, ge=1, le=16)
    """The context size: how many of the last tokens the prediction network sees."""


class LstmPredictorSettings(Settings):
    type: Literal["lstm"] = "lstm"
    """An LSTM prediction network, which reads all the tokens emitted so far."""
    width: int = Field(256, ge=1)
    """Width of the prediction network's embedding, and hidden size of each LSTM layer."""
    layers: int = Field(1, ge=1)
    """Number of LSTM layers in the prediction network."""
    dropout: float = Field(0.1, ge=0, lt=1)
    """Dropout after each LSTM layer."""
    initial_scale: float = Field(1, gt=0)
    """Multiplies the LSTM's initial weights and biases, which are torch's defaults with a forget
    gate bias of 1."""


class SymbolCaps(Settings):
    """Limits on the number of tokens that greedy search emits."""

    max_symbols: int = Field(1, ge=1, le=100)
    """Max symbols per frame: the most tokens that greedy search emits at one encoder frame. Beam
    search and sherpa-onnx emit at most one."""
    max_tokens: int = Field(0, ge=0)
    """The most tokens that greedy search emits for a whole utterance; 0 for no limit."""


class ModelSettings(SpeechModelSettings):
    predictor: Annotated[StatelessSettings | LstmPredictorSettings, ByType()] = StatelessSettings()
    joiner: int = Field(256, ge=1)
    """Hidden width of the joint network (the joiner)."""
    activation: Literal["relu", "tanh"] = "relu"
    """The joint network's activation function."""
    joiner_dropout: float = Field(0, ge=0, lt=1)
    """Dropout after the joint network's activation."""
    monotonic: bool = False
    """Monotonic RNN-T: training too allows at most one token per frame, as the searches do. Every
    utterance then needs at least as many encoder frames as tokens."""
    initial_blank_share: Annotated[float, Field(ge=0, lt=1), Formerly(0.0)] = 0.0
    """The blank's probability in the untrained joiner and CTC head, as set by their biases; 0 for
    no more than any token's. Otherwise the encoder must first learn that most frames are blank."""
    validation: SymbolCaps = SymbolCaps()


class LossSettings(CtcLossSettings):
    type: Literal["exact", "pruned", "ctc_guided"] = "exact"
    """The exact RNN-T loss sums over every alignment. The pruned RNN-T loss, as in icefall, sums
    over those in a narrow band, which a simple joiner chooses. In `ctc_guided` the CTC head chooses
    the band, which needs `model.monotonic`."""
    ctc_weight: float = Field(0.3, ge=0)
    """The CTC weight. The loss is `transducer + ctc_weight × CTC`, with an auxiliary CTC head on
    the encoder. With 0 the model has no CTC head."""
    delay_penalty: Annotated[float, Field(ge=0), Formerly(0.0)] = 0.0
    """Makes the model emit its tokens sooner, as icefall's `delay_penalty` does. In training, an
    alignment's log-probability falls by this much for each encoder frame that it delays a token."""
    delay_penalty_after: Annotated[Span, Formerly(0.4)] = 0.4
    """When that penalty begins: a fraction of the run, or a length such as `2000steps`. A model
    that has a strong one from the start may never find the alignment."""
    memory_mb: float = Field(256, gt=0)
    """Working memory for the joint network while the loss is computed, in MiB."""
    skip_below: float = Field(1e-8, ge=0, lt=1)
    """The backward pass skips the lattice cells whose occupancy (the posterior probability that an
    alignment passes through them) is below this. A GPU skips none if the logits fit in half of
    `memory_mb`."""
    band: int = Field(5, ge=2)
    """The prune range (icefall's `prune_range`): the number of label positions that are kept at
    each frame, unless the loss is exact."""
    simple_weight: float = Field(0.5, gt=0)
    """Pruned: the simple loss scale (icefall's `simple_loss_scale`). After the warm-up, the
    transducer loss is `pruned + simple_weight × simple`."""
    language_smoothing: float = Field(0.25, ge=0, lt=1)
    """Pruned: the LM scale (icefall's `lm_scale`). The simple loss's log-probabilities are `(1 -
    language_smoothing - acoustic_smoothing) × joint + language_smoothing × prediction network alone
    + acoustic_smoothing × encoder alone`."""
    acoustic_smoothing: float = Field(0, ge=0, lt=1)
    """Pruned: the AM scale (icefall's `am_scale`), the weight of the encoder alone in the simple
    loss. See `language_smoothing` for the formula."""
    warmup_steps: int = Field(2000, ge=0)
    """Pruned: steps of the loss's warm-up, which is needed because the first prune ranges are poor.
    The simple loss's weight falls linearly from 1 to `simple_weight`, and the pruned loss's rises
    from 0.1 to 1."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.language_smoothing + self.acoustic_smoothing >= 1:
            raise ValueError("keep loss.language_smoothing plus acoustic_smoothing below 1.")
        if self.consistency_weight and not self.ctc_weight:
            raise ValueError("loss.consistency_weight needs a CTC head. Set it to 0 too.")
        if self.is_unusual("delay_penalty_after") and not self.delay_penalty:
            raise ValueError("loss.delay_penalty_after does nothing here. Set loss.delay_penalty.")
        for name, field in type(self).model_fields.items():
            pruned_only = (field.description or "").startswith("Pruned:")
            is_idle = (
                self.type == "exact" if name == "band" else pruned_only and self.type != "pruned"
            )
            if is_idle and self.is_unusual(name):
                raise ValueError(f"loss.{name} does nothing here. Set loss.type=pruned with it.")
        return self


class DecodeSettings(SymbolCaps, SearchSettings):
    ctc_weight: Annotated[float, Field(ge=0, le=1)] | Literal["auto"] = "auto"
    """The CTC weight for rescoring the final beam. A hypothesis scores `(1 - ctc_weight) ×
    transducer + ctc_weight × CTC`. `auto` is 0.5 if the model has a CTC head."""
    blank_penalty: Annotated[float, Field(ge=0), Formerly(0.0)] = 0.0
    """Subtracted from the blank's logit in every search, as in icefall and sherpa-onnx. It trades
    deletions for insertions."""


class TransducerFamily(RecogniserFamily[ModelSettings, LossSettings, DecodeSettings]):
    """ASR with a transducer (RNN-T; Graves, 2012), and optionally an auxiliary CTC head."""

    head = "transducer"

    @property
    def searches(self) -> Mapping[str, Mapping[str, str | int]]:
        return {"greedy": {"beam": 1, "max_symbols": self.max_symbols}, "beam": {"beam": 8}}

    @property
    def max_symbols(self) -> int:
        return self.decode.max_symbols

    @property
    def has_stateless_predictor(self) -> bool:
        return isinstance(self.model.predictor, StatelessSettings)

    def fewest_frames(self, tokens: Sequence[int]) -> int:
        if self.loss.ctc_weight:
            return self.model.fewest_frames(ctc_frames(tokens))
        return self.model.fewest_frames(len(tokens) if self.model.monotonic else 1)

    def check(self) -> None:
        if self.model.monotonic and self.model.validation.max_symbols > 1:
            raise StapesError("model.validation.max_symbols above 1 needs model.monotonic=false.")
        if self.loss.type == "ctc_guided" and not (self.model.monotonic and self.loss.ctc_weight):
            raise StapesError(
                "loss.type=ctc_guided needs loss.ctc_weight and model.monotonic=true."
            )
        searches = self.decode.checked_searches(self.model)
        for search in searches:
            _check_search(self.model, self.loss, search, searches)

    def build(self, materials: Materials) -> RecogniserBuilder[DecodeSettings]:
        from stapes.families.transducer.builder import TransducerBuilder

        return TransducerBuilder(self, materials)


def _check_search(
    model: ModelSettings, loss: LossSettings, decode: DecodeSettings, searches: list[DecodeSettings]
) -> None:
    """Refuse a setting of `decode` that none of the recipe's `searches` would use."""
    if decode.ctc_weight not in ("auto", 0):
        if not loss.ctc_weight:
            raise StapesError(
                "decode.ctc_weight needs a CTC head. Set it to 0, or loss.ctc_weight."
            )
        if all(search.is_greedy for search in searches):
            raise StapesError(
                "decode.ctc_weight ranks a beam. Set it to auto, or raise decode.beam."
            )
    no_greedy = not any(search.is_greedy for search in searches)
    if decode.max_symbols > 1 and (no_greedy or model.monotonic):
        raise StapesError(
            "decode.max_symbols above 1 needs decode.beam=1 and model.monotonic=false. Set it to 1."
        )
    if decode.max_tokens and no_greedy:
        raise StapesError("decode.max_tokens is for greedy search. Set it to 0, or decode.beam=1.")
