"""A pyramidal BLSTM encoder: the listener of Listen, Attend and Spell (Chan et al., 2016)."""

import math

from torch import Tensor, nn
from torch.nn import functional as F

from stapes.nn.encoders.base import Encoder
from stapes.nn.encoders.config import BlstmSettings
from stapes.nn.encoders.subsampling import whole_front_end
from stapes.nn.lstm import Blstm
from stapes.nn.padding import valid_frames


class Layer(nn.Module):
    """Time reduction by `stride`, then a bidirectional LSTM layer."""

    def __init__(self, stride: int, settings: BlstmSettings) -> None:
        super().__init__()
        self.stride, self.reduction = stride, settings.reduction
        inputs = settings.width * (stride if self.reduction == "concat" else 1)
        self.lstm = Blstm(inputs, settings.width, settings.dropout)

    def forward(self, hidden: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        if self.stride > 1:
            hidden, lengths = self._reduce(hidden, lengths), (lengths - 1) // self.stride + 1
        return self.lstm(hidden, lengths), lengths

    def _reduce(self, hidden: Tensor, lengths: Tensor) -> Tensor:
        if self.reduction == "drop":
            return hidden[:, :: self.stride]
        hidden = hidden * valid_frames(lengths, hidden.size(1), hidden.device)[:, :, None]
        groups = F.pad(hidden, (0, 0, 0, -hidden.size(1) % self.stride)).unflatten(
            1, (-1, self.stride)
        )
        return groups.flatten(2) if self.reduction == "concat" else groups.amax(2)


class BlstmEncoder(Encoder):
    """Convolutional subsampling, a layer norm, and BLSTM layers that may subsample further."""

    def __init__(self, bins: int, settings: BlstmSettings) -> None:
        super().__init__()
        self.width, self.factor = settings.width, settings.factor
        self.front_end, self.norm = whole_front_end(bins, settings), nn.LayerNorm(self.width)
        strides = self.strides = list(settings.strides or (1,) * settings.layers)
        self.layers = nn.ModuleList(Layer(stride, settings) for stride in strides)

    def layer_outputs(self, features: Tensor, lengths: Tensor) -> list[tuple[Tensor, Tensor]]:
        hidden, lengths = self.front_end(features, lengths)
        layer_outputs = [(self.norm(hidden), lengths)]
        for layer in self.layers:
            layer_outputs.append(layer(layer_outputs[-1][0], layer_outputs[-1][1]))
        return layer_outputs[1:]

    def layer_stack(self) -> list[nn.Module]:
        return [nn.ModuleList([self.front_end, self.norm]), *self.layers]

    def factor_at(self, level: int) -> int:
        return self.factor // math.prod(self.strides[level:])
