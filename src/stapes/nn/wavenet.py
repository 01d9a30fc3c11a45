"""A non-causal WaveNet (van den Oord et al., 2016), as in WaveGlow (Prenger et al., 2019).

Signals are (B, channels, T).
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.jit import is_scripting  # type: ignore[attr-defined]
from torch.nn import functional as F


class WeightNormed(nn.Module):
    """A convolution of odd kernel under weight normalisation (Salimans and Kingma, 2016).

    torch's own is a parametrisation, which cannot be exported.
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: int = 1,
        dilation: int = 1,
        stride: int = 1,
        groups: int = 1,
    ) -> None:
        super().__init__()
        self.stride, self.dilation, self.groups = stride, dilation, groups
        self.padding = dilation * (kernel // 2)
        plain = nn.Conv1d(inputs, outputs, kernel, groups=groups)
        self.direction, self.bias = nn.Parameter(plain.weight.detach()), plain.bias
        self.gain = nn.Parameter(plain.weight.detach().norm(dim=(1, 2)))

    def forward(self, signal: Tensor) -> Tensor:
        scales = self.gain / torch.linalg.vector_norm(self.direction, dim=(1, 2))
        weight = self.direction * scales[:, None, None]
        return F.conv1d(
            signal, weight, self.bias, self.stride, self.padding, self.dilation, self.groups
        )


class Head(nn.Conv1d):
    """A 1×1 output convolution that is never autocast, since audio needs more than 8 bits."""

    def __init__(self, inputs: int, outputs: int, starts_at_zero: bool) -> None:
        super().__init__(inputs, outputs, 1)
        if starts_at_zero:
            for weight in self.parameters():
                nn.init.zeros_(weight)

    def forward(self, signal: Tensor) -> Tensor:
        signal = signal.to(self.weight.dtype)
        if is_scripting():  # an older torch cannot load a script with autocast in it
            output = F.conv1d(signal, self.weight, self.bias)
        elif signal.is_cuda:
            with torch.autocast("cuda", enabled=False):  # cuDNN's convolution would round to TF32
                output = F.linear(signal.mT, self.weight[:, :, 0], self.bias).mT
        else:
            with torch.autocast("cpu", enabled=False):
                output = F.conv1d(signal, self.weight, self.bias)
        return output


class GatedLayer(nn.Module):
    """A dilated convolution, a gated activation (tanh × sigmoid) and a 1×1 convolution."""

    def __init__(self, width: int, dilation: int, last: bool) -> None:
        super().__init__()
        self.dilated = WeightNormed(width, 2 * width, 3, dilation)
        self.mix = WeightNormed(width, width if last else 2 * width)

    def forward(self, hidden: Tensor, condition: Tensor | None) -> Tensor:
        """The residual channels, then the skip channels. The last layer has only the skip."""
        gated = self.dilated(hidden)
        content, gate = (gated if condition is None else gated + condition).chunk(2, 1)
        return self.mix(content.tanh() * gate.sigmoid())


class WaveNet(nn.Module):
    """Gated layers with residual and skip connections, one for each dilation.

    Attributes:
        reach: The receptive field on each side of an output, in time steps.
    """

    def __init__(self, inputs: int, width: int, dilations: Sequence[int]) -> None:
        super().__init__()
        self.width, self.depth, self.reach = width, len(dilations), sum(dilations)
        self.start = WeightNormed(inputs, width)
        self.layers = nn.ModuleList(
            GatedLayer(width, dilation, index == self.depth)
            for index, dilation in enumerate(dilations, 1)
        )

    def forward(self, signal: Tensor, condition: Tensor | None = None) -> Tensor:
        """Map (B, inputs, T) to the sum of the skip connections, (B, width, T).

        `condition` is (B, 2 * width * layers, T): each layer adds its part before the gate.
        """
        hidden = self.start(signal)
        skips = torch.zeros_like(hidden)
        conditions: list[Tensor] = []
        if condition is not None:
            conditions = list(condition.chunk(self.depth, 1))
        for index, layer in enumerate(self.layers):
            parts = layer(hidden, None if condition is None else conditions[index]).split(
                self.width, 1
            )
            skips = skips + parts[-1]
            if len(parts) == 2:
                hidden = hidden + parts[0]
        return skips


def fold(waveforms: Tensor, group: int) -> Tensor:
    """Group consecutive samples as channels: (B, samples) to (B, group, samples / group)."""
    return waveforms.unflatten(1, (-1, group)).mT


def unfold(signal: Tensor) -> Tensor:
    """The inverse of `fold`: (B, group, T) to (B, group * T)."""
    return signal.mT.flatten(1)


def directions_in(module: nn.Module) -> list[nn.Parameter]:
    """The weight directions of all gated layers in `module`: its hidden matrices, for Muon."""
    layers = (part for part in module.modules() if isinstance(part, GatedLayer))
    return [conv.direction for layer in layers for conv in (layer.dilated, layer.mix)]
