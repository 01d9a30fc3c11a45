"""Settings of the encoders."""

import math
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from stapes.config import ByType, Settings
from stapes.nn.stack_config import StackSettings

Share = Annotated[float, Field(ge=0, lt=1)]
Size = Annotated[int, Field(ge=1)]
Unit = tuple[Size, Size, Share]  # a convolution's channels, kernel and dropout


class CommonSettings(Settings):
    def fewest_inputs(self, outputs: int) -> int:
        """The fewest frames from which the encoder makes this many."""
        raise NotImplementedError

    @property
    def attends(self) -> bool:
        """Whether it has self-attention, which chunks can limit."""
        return False

    def obstacle_to_streaming(self) -> str:
        """Empty if there is none."""
        return ""

    @property
    def levels(self) -> int:
        """How many layers' outputs other tasks can read."""
        return getattr(self, "layers", 0)


class ConformerSettings(CommonSettings):
    type: Literal["conformer"] = "conformer"
    """A Conformer behind a convolutional front end."""
    front_end: Literal["light", "wenet"] = "light"
    """`light` is padded, and each of its convolutions has half the channels of the next. `wenet` is
    WeNet's and ESPnet's: unpadded, and equally wide throughout."""
    subsampling: Literal[2, 4, 8] = 4
    """Feature frames per encoder frame."""
    pool_bins: int = Field(1, ge=1, le=8)
    """Average this many neighbouring mel bins first. That blurs the harmonics of the pitch, which
    a small corpus cannot teach the model to ignore, and makes the front end cheaper."""
    channels: int = Field(32, ge=4)
    """Channels of the front end's last convolution."""
    width: int = Field(144, ge=2)
    """Width of the blocks."""
    layers: Size = 4
    """Number of blocks."""
    heads: int = Field(4, ge=0)
    """Self-attention heads. With 0 the blocks are purely convolutional."""
    positions: Literal["rotary", "wenet"] = "rotary"
    """`rotary` depends on distances alone, so it suits streams of any length. `wenet` scores each
    key's absolute position, with two learnt biases."""
    feed_forward: Size = 576
    """Inner width of the feed-forward modules."""
    macaron: bool = True
    """Two half-weight feed-forward modules in a block, as in the Conformer paper, or one."""
    kernel: Size = 15
    """Size of the depthwise convolution, in encoder frames; odd, unless it is causal."""
    convolution_norm: Literal["layer", "batch"] = "layer"
    """The normalisation after that convolution."""
    causal: bool = False
    """That convolution reads no later frames, which streaming needs."""
    largest_chunk: int = Field(0, ge=0)
    """Train about half the batches with attention limited to chunks of a random size up to this, as
    U2 does with 25; 0 for never."""
    dropout: Share = 0.1
    """Dropout on each module's output."""

    def fewest_inputs(self, outputs: int) -> int:
        unpadded = self.front_end == "wenet" and outputs > 1
        return (outputs - 1) * self.subsampling + (2 * self.subsampling - 1 if unpadded else 1)

    @property
    def attends(self) -> bool:
        return self.heads > 0

    def obstacle_to_streaming(self) -> str:
        if not self.causal:
            return "its convolutions read ahead. Set model.encoder.causal=true"
        if self.heads and not self.largest_chunk:
            return "it has not been trained on chunks. Set model.encoder.largest_chunk=25"
        return ""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.kernel % 2 == 0 and not self.causal:
            raise ValueError(f"model.encoder.kernel is {self.kernel}. Make it odd.")
        if self.heads and self.width % (2 * self.heads):
            raise ValueError(
                f"model.encoder.width is {self.width}. Make it a multiple of {2 * self.heads}, "
                "so that each head has an even share."
            )
        if not self.heads and (self.largest_chunk or self.positions != "rotary"):
            raise ValueError(
                "model.encoder.largest_chunk and positions are for attention. Set "
                "model.encoder.heads, or leave them at 0 and rotary."
            )
        return self


class LstmSettings(CommonSettings):
    type: Literal["lstm"] = "lstm"
    """MLPerf's: two stacks of LSTM layers that read forwards, with frames joined between."""
    width: Size = 256
    """Width of each layer."""
    layers_before: Size = 1
    """Layers at the input's frame rate."""
    subsampling: int = Field(2, ge=1, le=16)
    """This many of their frames are joined into one."""
    layers_after: Size = 2
    """Layers at the lower rate."""
    dropout: Share = 0.1
    """Dropout after each layer."""
    initial_scale: float = Field(1, gt=0)
    """Multiplies the initial weights and biases: torch's, with a forget bias of 1."""

    def fewest_inputs(self, outputs: int) -> int:
        return (outputs - 1) * self.subsampling + 1


class JasperSettings(CommonSettings):
    type: Literal["jasper"] = "jasper"
    """Jasper's convolutions. Each is given as `[channels, kernel, dropout]`, with an odd kernel."""
    prologue: Unit = (128, 11, 0.1)
    """The first convolution."""
    subsampling: int = Field(2, ge=1, le=16)
    """Its stride."""
    blocks: tuple[Unit, ...] = Field(((128, 11, 0.1),) * 3, min_length=1)
    """The residual blocks."""
    repeat: Size = 2
    """Convolutions in each block."""
    dense: bool = True
    """A block's residual comes from the prologue and every earlier block, not just the last."""
    epilogue: tuple[Unit, ...] = ((192, 15, 0.2), (256, 1, 0.2))
    """The last convolutions. The first of them has a dilation of 2."""

    def fewest_inputs(self, outputs: int) -> int:
        return (outputs - 1) * self.subsampling + 1

    def obstacle_to_streaming(self) -> str:
        return "Jasper reads ahead. Use another model.encoder.type"

    @model_validator(mode="after")
    def _check(self) -> Self:
        for unit in (self.prologue, *self.blocks, *self.epilogue):
            if unit[1] % 2 == 0:
                raise ValueError(
                    f"model.encoder has the convolution {list(unit)}. Make {unit[1]} odd."
                )
        return self


class WholeUtteranceSettings(CommonSettings):
    front_end: Literal["light", "vgg"] = "light"
    """`light` is as the Conformer's. `vgg` has two 3×3 convolutions and a 2×2 pooling for each
    halving."""
    subsampling: Literal[1, 2, 4, 8] = 4
    """Feature frames for each that the front end gives. With 1 it is a linear layer."""
    pool_bins: int = Field(1, ge=1, le=8)
    """Average this many neighbouring mel bins first."""
    channels: int = Field(32, ge=4)
    """Channels of the front end's last convolution."""

    @property
    def factor(self) -> int:
        return self.subsampling

    def fewest_inputs(self, outputs: int) -> int:
        return (outputs - 1) * self.factor + 1

    def obstacle_to_streaming(self) -> str:
        return "its encoder reads whole utterances. Use another model.encoder.type"

    @model_validator(mode="after")
    def _check_front_end(self) -> Self:
        if self.subsampling == 1 and self.is_unusual("channels", "front_end"):
            raise ValueError(
                "model.encoder.subsampling=1 has no convolutions. Remove channels and front_end."
            )
        return self


class BlstmSettings(WholeUtteranceSettings):
    type: Literal["blstm"] = "blstm"
    """Bidirectional LSTM layers, whose directions are summed, behind a convolutional front end."""
    width: Size = 256
    """Width of each direction."""
    layers: Size = 2
    """Number of layers."""
    strides: tuple[Size, ...] = ()
    """Lower the frame rate by so much before each layer, such as `[1, 2, 2]`."""
    reduction: Literal["drop", "concat", "max_pool"] = "concat"
    """How those frames become one."""
    dropout: Share = 0.1
    """Dropout after each layer."""

    @property
    def factor(self) -> int:
        return self.subsampling * math.prod(self.strides)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.strides and len(self.strides) != self.layers:
            raise ValueError(f"give model.encoder.strides {self.layers} numbers, one for a layer.")
        if self.reduction != "concat" and math.prod(self.strides) == 1:
            raise ValueError("model.encoder.reduction needs model.encoder.strides above 1.")
        return self


class TransformerSettings(StackSettings, WholeUtteranceSettings):
    type: Literal["transformer"] = "transformer"
    """A Transformer with rotary positions, behind a convolutional front end."""


SpeechEncoders = (
    ConformerSettings | LstmSettings | JasperSettings | BlstmSettings | TransformerSettings
)
EncoderSettings = Annotated[SpeechEncoders, ByType()]
