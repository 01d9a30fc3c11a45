"""Settings of a language model."""

from typing import Annotated, Literal

from pydantic import Field

from stapes.config import ByType, Formerly, NamesPublished, Settings
from stapes.nn.stack_config import StackSettings


class LstmNetworkSettings(Settings):
    type: Literal["lstm"] = "lstm"
    """A stack of LSTM layers."""
    width: int = Field(256, ge=1)
    """Width of the embedding and of each layer."""
    layers: int = Field(1, ge=1)
    """Number of layers."""
    residual: bool = False
    """Add each layer's input to its output."""
    glu: bool = False
    """End with a gated linear unit."""
    dropout: float = Field(0.2, ge=0, lt=1)
    """Dropout on the embedding and after each layer."""


class TransformerNetworkSettings(StackSettings):
    type: Literal["transformer"] = "transformer"
    """A Transformer with rotary positions, which carries its keys and values between batches."""
    context: int = Field(64, ge=1)
    """Earlier tokens that each layer attends to."""


class LanguageModelSettings(Settings):
    network: Annotated[LstmNetworkSettings | TransformerNetworkSettings, ByType()] = (
        LstmNetworkSettings()
    )
    tied: bool = True
    """Weight tying: the output layer shares the embedding's weights."""
    backward: bool = False
    """Read from the last token to the first."""
    tokenizer_of: Annotated[str, NamesPublished(), Formerly("")] = ""
    """A published model, by its name or its folder, whose tokenizer is used in place of the `vocab`
    stage's. The language model can then be that model's `decode.lm`."""
