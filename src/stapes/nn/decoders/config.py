"""Settings of the decoders."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from stapes.config import ByType, Settings
from stapes.nn.stack_config import StackSettings

Size = Annotated[int, Field(ge=1)]


class TransformerDecoderSettings(StackSettings):
    type: Literal["transformer"] = "transformer"
    """A pre-norm Transformer decoder."""
    positions: Literal["sinusoid", "rotary"] = "sinusoid"
    """The tokens' positional encoding: `sinusoid` is absolute, as in WeNet and ESPnet; `rotary`
    (RoPE) is relative."""
    source_positions: bool = False
    """Add sinusoids to the encoder's output, which tell the decoder where each frame is."""
    tied: bool = False
    """Weight tying: the output layer shares the embedding's weights."""
    memory: int = Field(0, ge=0)
    """Each layer also attends to this many tokens of the document's earlier utterances."""

    @property
    def remembers(self) -> bool:
        """Whether it carries a state from one utterance of a document to the next."""
        return self.memory > 0

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.memory and self.positions != "rotary":
            raise ValueError("a memory needs distances. Set model.decoder.positions=rotary.")
        return self


class LstmDecoderSettings(Settings):
    type: Literal["lstm"] = "lstm"
    """LSTM layers with location-aware attention."""
    embedding: Size = 128
    """Width of the tokens' embedding."""
    width: Size = 256
    """Width of each layer."""
    layers: Size = 1
    """Number of layers. The first queries the attention."""
    attention: Size = 128
    """The attention dimension, in which the query is compared with each frame."""
    filters: Size = 10
    """Number of convolution filters over the previous step's attention weights."""
    kernel: Size = 31
    """Kernel size of those filters, in encoder frames; odd."""
    bottleneck: Size = 256
    """Width before the output layer."""
    dropout: float = Field(0.1, ge=0, lt=1)
    """Dropout on the embedding and on each layer's output."""
    discourse: bool = False
    """Start each utterance from the final state of the previous utterance in its document."""

    @property
    def remembers(self) -> bool:
        """Whether it carries a state from one utterance of a document to the next."""
        return self.discourse

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.kernel % 2 == 0:
            raise ValueError(f"model.decoder.kernel is {self.kernel}. Make it odd.")
        return self


DecoderSettings = Annotated[TransformerDecoderSettings | LstmDecoderSettings, ByType()]


def plain(settings: DecoderSettings, layers: int) -> DecoderSettings:
    """Settings for an auxiliary decoder: a copy with `layers` layers and no document memory."""
    no_memory = {"memory": 0} if settings.type == "transformer" else {"discourse": False}
    return settings.model_copy(update={"layers": layers, **no_memory})
