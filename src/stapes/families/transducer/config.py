"""The transducer's sections of a recipe."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from stapes.config import ByType, Settings
from stapes.errors import StapesError
from stapes.families import FOR_SUBTASKS, NO_PICTURES, NOT_FOR_RECOGNISERS
from stapes.losses.config import CtcLossSettings, ctc_frames
from stapes.nn.config import SpeechModelSettings
from stapes.search.config import SearchSettings

METRIC = "wer"


class StatelessSettings(Settings):
    type: Literal["stateless"] = "stateless"
    """A predictor that sees only the latest tokens."""
    context: int = Field(2, ge=1, le=16)
    """How many it sees."""


class LstmPredictorSettings(Settings):
    type: Literal["lstm"] = "lstm"
    """A predictor that reads all the tokens so far."""
    width: int = Field(256, ge=1)
    """Width of its embedding and of each layer."""
    layers: int = Field(1, ge=1)
    """Number of layers."""
    dropout: float = Field(0.1, ge=0, lt=1)
    """Dropout after each layer."""
    initial_scale: float = Field(1, gt=0)
    """Multiplies the layers' initial weights and biases: torch's, with a forget bias of 1."""


class SymbolCaps(Settings):
    max_symbols: int = Field(1, ge=1, le=100)
    """Most tokens that greedy search emits at one frame. Beam search and sherpa-onnx emit one."""
    max_tokens: int = Field(0, ge=0)
    """Most tokens that greedy search emits for an utterance; 0 for no limit."""


class ModelSettings(SpeechModelSettings):
    predictor: Annotated[StatelessSettings | LstmPredictorSettings, ByType()] = StatelessSettings()
    joiner: int = Field(256, ge=1)
    """Width of the joiner."""
    activation: Literal["relu", "tanh"] = "relu"
    """The joiner's activation."""
    joiner_dropout: float = Field(0, ge=0, lt=1)
    """Dropout after it."""
    monotonic: bool = False
    """Emit at most one token a frame in training too, as the searches do. Every utterance then
    needs at least as many encoder frames as tokens."""
    validation: SymbolCaps = SymbolCaps()


class LossSettings(CtcLossSettings):
    type: Literal["exact", "pruned"] = "exact"
    """Sum over every alignment, or over those in a narrow band."""
    ctc_weight: float = Field(0.3, ge=0)
    """Weight of the auxiliary CTC loss. With 0 the model has no CTC head."""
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
            if pruned_only and self.type != "pruned" and self.is_unusual(name):
                raise ValueError(f"loss.{name} does nothing here. Set loss.type=pruned with it.")
        return self


class DecodeSettings(SymbolCaps, SearchSettings):
    ctc_weight: Annotated[float, Field(ge=0, le=1)] | Literal["auto"] = "auto"
    """The CTC head's share in the score that ranks the final beam. `auto` is 0.5 if the model has
    such a head."""


def unused(model: ModelSettings) -> Sequence[str]:
    return *NOT_FOR_RECOGNISERS, *FOR_SUBTASKS


def idle(recipe: Any) -> Mapping[str, str]:
    return NO_PICTURES


def check(recipe: Any) -> None:
    """Refuse combinations in which a setting would do nothing."""
    model, loss, decode = recipe.model, recipe.loss, recipe.decode
    if model.monotonic and model.validation.max_symbols > 1:
        raise StapesError("model.validation.max_symbols above 1 needs model.monotonic=false.")
    searches = decode.checked_searches(model)
    for search in searches:
        _check_search(model, loss, search, searches)


def _check_search(
    model: ModelSettings, loss: LossSettings, decode: DecodeSettings, every: list[DecodeSettings]
) -> None:
    """A setting may serve just one of the searches that inherit it."""
    if decode.ctc_weight not in ("auto", 0):
        if not loss.ctc_weight:
            raise StapesError(
                "decode.ctc_weight needs a CTC head. Set it to 0, or loss.ctc_weight."
            )
        if all(search.is_greedy for search in every):
            raise StapesError(
                "decode.ctc_weight ranks a beam. Set it to auto, or raise decode.beam."
            )
    no_greedy = not any(search.is_greedy for search in every)
    if decode.max_symbols > 1 and (no_greedy or model.monotonic):
        raise StapesError(
            "decode.max_symbols above 1 needs decode.beam=1 and model.monotonic=false. Set it to 1."
        )
    if decode.max_tokens and no_greedy:
        raise StapesError("decode.max_tokens is for greedy search. Set it to 0, or decode.beam=1.")


def fewest_frames(model: ModelSettings, loss: LossSettings, tokens: Sequence[int]) -> int:
    needed = ctc_frames(tokens) if loss.ctc_weight else len(tokens) if model.monotonic else 1
    return model.fewest_frames(needed)
