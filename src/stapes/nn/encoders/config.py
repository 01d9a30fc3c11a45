"""Settings of the encoders."""

from __future__ import annotations

import inspect
import math
from abc import abstractmethod
from typing import TYPE_CHECKING, Annotated, Literal, NamedTuple, Self

from pydantic import Field, model_validator

from stapes.config import ByType, Settings, has_plain_defaults
from stapes.config.plugins import PLUGIN_ADVICE, Registry
from stapes.config.spans import Span
from stapes.nn.stack_config import StackSettings

if TYPE_CHECKING:
    from torch.nn import Module

    from stapes.nn.encoders.base import Encoder

Share = Annotated[float, Field(ge=0, lt=1)]
Size = Annotated[int, Field(ge=1)]
Unit = tuple[Size, Size, Share]  # a convolution's channels, kernel and dropout


class EncoderSettings(Settings):
    """The `model.encoder` section. Each encoder has a subclass, which builds it.

    A subclass declares `type: Literal["name"] = "name"` and its own fields, each with a default and
    a docstring, and defines `build` and `fewest_inputs`. The defaults of the other members describe
    an encoder that reads whole utterances and offers only its last layer's output. The subclass's
    module must not import torch, since planning a pipeline imports it.
    """

    type: str
    """The encoder's name in recipes. A subclass gives it as the default."""

    @abstractmethod
    def build(self, input_size: int) -> Encoder:
        """Build the encoder for inputs (B, frames, input_size). Import its module in here."""

    @abstractmethod
    def fewest_inputs(self, outputs: int) -> int:
        """The fewest input frames from which the encoder makes `outputs` frames, for 1 or more.

        It must agree with `Encoder.output_lengths`: for the default, it is `(outputs - 1) * factor
        + 1`. Training uses it to leave out the utterances that are too short for their transcripts.
        """

    def build_new_layers(self, width: int) -> Module | None:
        """For a pretrained encoder: any layers above it, from its output and lengths to frames."""
        return None

    @property
    def takes_waveform(self) -> bool:
        """Whether its input is the samples, as frames of one value, and not features."""
        return False

    @property
    def attends(self) -> bool:
        """Whether it has self-attention that `decode.chunk` can limit."""
        return False

    @property
    def chunk_multiple(self) -> int:
        """What `decode.chunk` must be a multiple of."""
        return 1

    def why_not_streamable(self) -> str:
        """Why the encoder cannot stream, with the remedy. Empty if it can, with `Encoder.step`."""
        return "its encoder reads whole utterances. Use another model.encoder.type"

    @property
    def exports_streams(self) -> bool:
        """Whether it has `Encoder.step_streams`, which the format `onnx_streaming` needs."""
        return False

    @property
    def readable_layers(self) -> int:
        """How many layers of `Encoder.layer_outputs` auxiliary losses may read; 0 for none."""
        return 0


class ConformerSettings(EncoderSettings):
    type: Literal["conformer"] = "conformer"
    """A Conformer (Gulati et al., 2020), after convolutional subsampling."""
    front_end: Literal["light", "wenet"] = "light"
    """The convolutional subsampling. `light` is padded, and each of its convolutions has half the
    channels of the next. `wenet` is WeNet's and ESPnet's: unpadded, and equally wide throughout."""
    subsampling: Literal[2, 4, 8] = 4
    """Feature frames per encoder frame."""
    pool_bins: int = Field(1, ge=1, le=8)
    """Average this many neighbouring mel bins first. That blurs the harmonics of the pitch, which
    a small corpus cannot teach the model to ignore, and makes the front end cheaper."""
    channels: int = Field(32, ge=4)
    """Channels of the front end's last convolution."""
    width: int = Field(144, ge=2)
    """Width of the blocks (the model dimension, d_model)."""
    layers: Size = 4
    """Number of blocks."""
    heads: int = Field(4, ge=0)
    """Self-attention heads. With 0 the blocks are purely convolutional."""
    positions: Literal["rotary", "wenet"] = "rotary"
    """The positional encoding. `rotary` (RoPE) depends on distances alone, so it suits streams of
    any length. `wenet` is WeNet's `rel_pos`: it scores each key's absolute position, with two
    learnt biases."""
    feed_forward: Size = 576
    """Inner width of the feed-forward modules."""
    macaron: bool = True
    """Macaron style: two half-weight feed-forward modules in each block, as in the Conformer paper.
    If false, a block has one."""
    kernel: Size = 15
    """Size of the depthwise convolution, in encoder frames; odd, unless it is causal."""
    convolution_norm: Literal["layer", "batch"] = "layer"
    """The normalisation after the depthwise convolution: layer norm or batch norm."""
    causal: bool = False
    """Make the depthwise convolution causal (no look-ahead), which streaming needs."""
    largest_chunk: int = Field(0, ge=0)
    """Dynamic chunk training: in about half the batches, limit attention to chunks of a random size
    up to this many encoder frames. U2 uses 25; 0 turns it off."""
    dropout: Share = 0.1
    """Dropout on each module's output."""

    def build(self, input_size: int) -> Encoder:
        from stapes.nn.encoders.conformer import ConformerEncoder

        return ConformerEncoder(input_size, self)

    @property
    def readable_layers(self) -> int:
        return self.layers

    def fewest_inputs(self, outputs: int) -> int:
        unpadded = self.front_end == "wenet" and outputs > 1  # a single frame gets padding
        return (outputs - 1) * self.subsampling + (2 * self.subsampling - 1 if unpadded else 1)

    @property
    def attends(self) -> bool:
        return self.heads > 0

    @property
    def exports_streams(self) -> bool:
        return True

    def why_not_streamable(self) -> str:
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


class ZipformerStack(NamedTuple):
    """The sizes of one of a Zipformer's stacks."""

    downsampling: int
    layers: int
    width: int
    feed_forward: int
    heads: int
    kernel: int


class ZipformerSettings(EncoderSettings):
    type: Literal["zipformer"] = "zipformer"
    """A Zipformer (Yao et al., 2024): stacks of blocks at several frame rates. Each of the six
    lists from `downsampling` to `kernels` has a number for each stack, or one for all. The defaults
    are the paper's Zipformer-M."""
    downsampling: tuple[Literal[1, 2, 4, 8], ...] = Field((1, 2, 4, 8, 4, 2), min_length=1)
    """By what factor each stack lowers the front end's frame rate, which is half the features'."""
    layers: tuple[Size, ...] = (2, 2, 3, 4, 3, 2)
    """Blocks in each stack."""
    widths: tuple[Annotated[int, Field(ge=4)], ...] = (192, 256, 384, 512, 384, 256)
    """Width of each stack (icefall's `encoder_dim`). The output has the largest."""
    feed_forward: tuple[Annotated[int, Field(ge=4)], ...] = (512, 768, 1024, 1536, 1024, 768)
    """Inner width of a block's second feed-forward module. The others have 3/4 and 5/4 of it."""
    heads: tuple[Size, ...] = (4, 4, 4, 8, 4, 4)
    """Attention heads in each stack."""
    kernels: tuple[Size, ...] = (31, 31, 15, 15, 15, 31)
    """Size of each stack's depthwise convolutions, in its own frames; odd."""
    query_width: Size = 32
    """Width of each head's queries and keys."""
    value_width: Size = 12
    """Width of each head's values."""
    subsampling: Literal[2, 4, 8] = 4
    """Feature frames per encoder frame."""
    pool_bins: int = Field(1, ge=1, le=8)
    """Average this many neighbouring mel bins first."""
    channels: tuple[Size, Size, Size] = (8, 32, 128)
    """Channels of the front end's three convolutions."""
    causal: bool = False
    """Train on chunks, as streaming needs. Only the front end looks past one, by 9 frames."""
    chunks: tuple[Annotated[int, Field(ge=0)], ...] = Field((8, 16, 32, 0), min_length=1)
    """If `causal`, each batch draws one of these chunk sizes, in encoder frames; 0 is unlimited."""
    left_contexts: tuple[Annotated[int, Field(ge=0)], ...] = Field((32, 64, 128, 0), min_length=1)
    """If `causal`, each batch draws one of these numbers of earlier encoder frames to attend to,
    which is rounded to whole chunks; 0 is unlimited."""
    dropout: float = Field(0.1, ge=0, le=0.3)
    """Dropout in the front end and the feed-forward modules. It starts at three times this."""
    regularisers: tuple[Literal["whitener", "balancer", "skipping"], ...] = (
        "whitener",
        "balancer",
        "skipping",
    )
    """The paper's other regularisers. The whitener and the balancer keep activations in a useful
    range. Skipping leaves out modules and blocks for some utterances (layer drop)."""
    initial_scale: float = Field(1, gt=0)
    """Multiplies the initial weights of the layers before each Swoosh, which is nearly linear for
    small inputs. ScaledAdam soon finds their scale itself; other optimizers learn sooner from 4."""
    settle: Span = 0.2
    """How long the regularisers, the dropout and the limits on the bypasses take to reach their
    final values: a fraction of the run, or a length such as `3000steps`. The paper's is 3,300 hours
    of speech. An encoder that starts from trained weights has the final values throughout."""

    def build(self, input_size: int) -> Encoder:
        from stapes.nn.encoders.zipformer import ZipformerEncoder

        return ZipformerEncoder(input_size, self)

    @property
    def stacks(self) -> list[ZipformerStack]:
        """Each stack's sizes."""
        count = len(self.downsampling)
        columns = (sizes * (count // len(sizes)) for sizes in self._by_stack().values())
        return list(map(ZipformerStack, self.downsampling, *columns))

    def _by_stack(self) -> dict[str, tuple[int, ...]]:
        names = "layers", "widths", "feed_forward", "heads", "kernels"
        return {name: getattr(self, name) for name in names}

    def fewest_inputs(self, outputs: int) -> int:
        return (outputs - 1) * self.subsampling + 1

    @property
    def attends(self) -> bool:
        return True

    @property
    def chunk_multiple(self) -> int:
        return max(2 * max(self.downsampling) // self.subsampling, 1)

    @property
    def exports_streams(self) -> bool:
        return True

    def why_not_streamable(self) -> str:
        if not self.causal:
            return "its convolutions read ahead. Set model.encoder.causal=true"
        if not any(self.chunks):
            return "it has not been trained on chunks. Set model.encoder.chunks=[8,16,32,0]"
        return ""

    @model_validator(mode="after")
    def _check(self) -> Self:
        for name, sizes in self._by_stack().items():
            if len(sizes) not in (1, len(self.downsampling)):
                raise ValueError(
                    f"model.encoder.{name} has {len(sizes)} numbers, and downsampling has "
                    f"{len(self.downsampling)}. Give one for each stack, or one for all."
                )
        if any(kernel % 2 == 0 for kernel in self.kernels):
            raise ValueError(f"model.encoder.kernels is {list(self.kernels)}. Make each odd.")
        if not self.causal and self.is_unusual("chunks", "left_contexts"):
            raise ValueError(
                "model.encoder.chunks and left_contexts do nothing without "
                "model.encoder.causal=true. Set it."
            )
        if not any(self.chunks) and self.is_unusual("left_contexts"):
            raise ValueError("model.encoder.left_contexts needs model.encoder.chunks above 0.")
        if self.causal and any(chunk % self.chunk_multiple for chunk in self.chunks):
            raise ValueError(
                f"make each of model.encoder.chunks a multiple of {self.chunk_multiple}, so that "
                "it has whole frames in every stack."
            )
        return self


class LstmSettings(EncoderSettings):
    type: Literal["lstm"] = "lstm"
    """The encoder of MLPerf's RNN-T: two unidirectional LSTM stacks, with time reduction
    between."""
    width: Size = 256
    """Width of each layer."""
    layers_before: Size = 1
    """Layers at the input's frame rate."""
    subsampling: int = Field(2, ge=1, le=16)
    """The time reduction factor: this many frames are concatenated between the two stacks."""
    layers_after: Size = 2
    """Layers at the lower rate."""
    dropout: Share = 0.1
    """Dropout after each layer."""
    initial_scale: float = Field(1, gt=0)
    """Multiplies the initial weights and biases, which are torch's with a forget-gate bias of 1."""

    def build(self, input_size: int) -> Encoder:
        from stapes.nn.encoders.lstm import LstmEncoder

        return LstmEncoder(input_size, self)

    @property
    def exports_streams(self) -> bool:
        return True

    def why_not_streamable(self) -> str:
        return ""

    def fewest_inputs(self, outputs: int) -> int:
        return (outputs - 1) * self.subsampling + 1


class JasperSettings(EncoderSettings):
    type: Literal["jasper"] = "jasper"
    """Jasper's convolutions. Each is given as `[channels, kernel, dropout]`, with an odd kernel."""
    prologue: Unit = (128, 11, 0.1)
    """The first convolution."""
    subsampling: int = Field(2, ge=1, le=16)
    """The stride of the first convolution."""
    blocks: tuple[Unit, ...] = Field(((128, 11, 0.1),) * 3, min_length=1)
    """The residual blocks."""
    repeat: Size = 2
    """Convolutions in each block."""
    dense: bool = True
    """Dense residual connections: from the prologue and every earlier block, not just the last."""
    epilogue: tuple[Unit, ...] = ((192, 15, 0.2), (256, 1, 0.2))
    """The last convolutions. The first of them has a dilation of 2."""

    def build(self, input_size: int) -> Encoder:
        from stapes.nn.encoders.jasper import JasperEncoder

        return JasperEncoder(input_size, self)

    def fewest_inputs(self, outputs: int) -> int:
        return (outputs - 1) * self.subsampling + 1

    def why_not_streamable(self) -> str:
        return "Jasper reads ahead. Use another model.encoder.type"

    @model_validator(mode="after")
    def _check(self) -> Self:
        for unit in (self.prologue, *self.blocks, *self.epilogue):
            if unit[1] % 2 == 0:
                raise ValueError(
                    f"model.encoder has the convolution {list(unit)}. Make {unit[1]} odd."
                )
        return self


class WholeUtteranceSettings(EncoderSettings):
    """The convolutional subsampling of the encoders that read only whole utterances."""

    front_end: Literal["light", "vgg"] = "light"
    """`light` is the same as the Conformer's. `vgg` has two 3×3 convolutions and a 2×2 max pooling
    for each halving of the frame rate."""
    subsampling: Literal[1, 2, 4, 8] = 4
    """The front end's subsampling factor. With 1, the front end is a linear layer."""
    pool_bins: int = Field(1, ge=1, le=8)
    """Average this many neighbouring mel bins first."""
    channels: int = Field(32, ge=4)
    """Channels of the front end's last convolution."""

    @property
    def factor(self) -> int:
        """The whole encoder's subsampling factor."""
        return self.subsampling

    def fewest_inputs(self, outputs: int) -> int:
        return (outputs - 1) * self.factor + 1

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
    """The subsampling factor before each layer, such as `[1, 2, 2]` for a pyramidal BLSTM."""
    reduction: Literal["drop", "concat", "max_pool"] = "concat"
    """How a stride merges frames: keep the first, concatenate them, or take their maximum."""
    dropout: Share = 0.1
    """Dropout after each layer."""

    def build(self, input_size: int) -> Encoder:
        from stapes.nn.encoders.blstm import BlstmEncoder

        return BlstmEncoder(input_size, self)

    @property
    def readable_layers(self) -> int:
        return self.layers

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

    def build(self, input_size: int) -> Encoder:
        from stapes.nn.encoders.transformer import TransformerEncoder

        return TransformerEncoder(input_size, self)

    @property
    def readable_layers(self) -> int:
        return self.layers


def _is_encoder(name: str, member: object) -> bool:
    return (
        isinstance(member, type)
        and issubclass(member, EncoderSettings)
        and not inspect.isabstract(member)
        and member.model_fields["type"].default == name
        and has_plain_defaults(member)
    )


ENCODERS: Registry[type[EncoderSettings]] = Registry(
    "encoders",
    {
        "conformer": f"{__name__}:ConformerSettings",
        "zipformer": f"{__name__}:ZipformerSettings",
        "lstm": f"{__name__}:LstmSettings",
        "jasper": f"{__name__}:JasperSettings",
        "blstm": f"{__name__}:BlstmSettings",
        "transformer": f"{__name__}:TransformerSettings",
        "pretrained": "stapes.pretrained.config:PretrainedEncoderSettings",
    },
    "a subclass of EncoderSettings with `build` and `fewest_inputs`, whose `type` is that name, "
    "and which has a plain default for each setting",
    _is_encoder,
)
ChosenEncoder = Annotated[EncoderSettings, ByType(ENCODERS, PLUGIN_ADVICE)]
