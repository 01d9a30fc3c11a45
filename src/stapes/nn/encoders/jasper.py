"""Jasper (Li et al., 2019): a deep stack of 1-D convolutions with residual connections.

Shapes: B utterances, T frames, C channels.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stapes.nn.encoders.base import Encoder
from stapes.nn.encoders.config import JasperSettings, Unit
from stapes.nn.layers import Dropout, MaskedBatchNorm, as_frames, as_image
from stapes.nn.padding import valid_frames


class NormedConvolution(nn.Module):
    """A convolution over time, then batch norm."""

    def __init__(
        self, inputs: int, outputs: int, kernel: int, stride: int = 1, dilation: int = 1
    ) -> None:
        super().__init__()
        padding = (kernel // 2 * dilation, 0)
        self.convolution = nn.Conv2d(
            inputs, outputs, (kernel, 1), (stride, 1), padding, (dilation, 1), bias=False
        )
        nn.init.xavier_uniform_(self.convolution.weight)
        self.norm = MaskedBatchNorm(outputs, eps=1e-3)

    def forward(self, hidden: Tensor, valid: Tensor) -> Tensor:
        """Convolve (B, T, C), which is padded with zeros. `valid` masks the output's frames."""
        return self.norm(as_frames(self.convolution(as_image(hidden))), valid)


class Layer(nn.Module):
    """The paper's sub-block: convolution, batch norm, any residual, ReLU and dropout."""

    def __init__(self, inputs: int, unit: Unit, stride: int = 1, dilation: int = 1) -> None:
        super().__init__()
        channels, kernel, dropout = unit
        self.normed = NormedConvolution(inputs, channels, kernel, stride, dilation)
        self.dropout = Dropout(dropout)

    def forward(self, hidden: Tensor, valid: Tensor, residual: Tensor | None = None) -> Tensor:
        """Map (B, T, C) to the layer's channels, and set the padding to zero again."""
        hidden = self.normed(hidden, valid)
        if residual is not None:
            hidden = hidden + residual
        return self.dropout(F.relu(hidden) * valid[:, :, None].to(hidden.dtype))


class Block(nn.Module):
    """`repeat` sub-blocks. Residual connections join the last one through 1×1 convolutions."""

    def __init__(self, sources: list[int], unit: Unit, repeat: int) -> None:
        """`sources` has the channels of each residual input. The last is also the main input."""
        super().__init__()
        inputs = [sources[-1], *[unit[0]] * (repeat - 1)]
        self.layers = nn.ModuleList(Layer(channels, unit) for channels in inputs)
        self.residuals = nn.ModuleList(NormedConvolution(source, unit[0], 1) for source in sources)

    def forward(self, sources: list[Tensor], valid: Tensor) -> Tensor:
        projected = [path(sources[index], valid) for index, path in enumerate(self.residuals)]
        hidden, residual = sources[-1], torch.stack(projected).sum(0)
        for index, layer in enumerate(self.layers):
            hidden = layer(hidden, valid, residual if index == len(self.layers) - 1 else None)
        return hidden


class JasperEncoder(Encoder):
    """A strided convolution (the prologue), residual blocks, and the epilogue's convolutions."""

    def __init__(self, bins: int, settings: JasperSettings) -> None:
        super().__init__()
        self.factor, self.dense = settings.subsampling, settings.dense
        self.prologue = Layer(bins, settings.prologue, stride=self.factor)
        self.blocks, self.epilogue = nn.ModuleList(), nn.ModuleList()
        widths = [settings.prologue[0]]
        for unit in settings.blocks:
            self.blocks.append(Block(widths if self.dense else widths[-1:], unit, settings.repeat))
            widths.append(unit[0])
        for index, unit in enumerate(settings.epilogue):
            self.epilogue.append(Layer(widths[-1], unit, dilation=2 if index == 0 else 1))
            widths.append(unit[0])
        self.width = widths[-1]

    def forward(
        self, features: Tensor, lengths: Tensor, chunk: int = 0, left_chunks: int = -1
    ) -> tuple[Tensor, Tensor]:
        lengths = self.output_lengths(lengths)
        valid = valid_frames(lengths, (features.size(1) - 1) // self.factor + 1, features.device)
        outputs = [self.prologue(features, valid)]
        for block in self.blocks:
            outputs.append(block(outputs if self.dense else outputs[-1:], valid))
        hidden = outputs[-1]
        for layer in self.epilogue:
            hidden = layer(hidden, valid)
        return hidden, lengths

    def hidden_matrices(self) -> list[nn.Parameter]:
        return [weight for weight in self.parameters() if weight.dim() > 1]

    def layer_stack(self) -> list[nn.Module]:
        return [self.prologue, *self.blocks, *self.epilogue]

    def compilable(self) -> list[nn.Module]:
        """Only the batch norms, since a convolution would be recompiled for every shape."""
        return [module for module in self.modules() if isinstance(module, MaskedBatchNorm)]
